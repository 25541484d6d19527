"""rl-tools' C++ checkpoint, written by rl-tools' own `save_code`."""

import hashlib
import math
import re
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import templates
from rltools_py._export.cpp_names import checked_namespace
from rltools_py._export.records import Record
from rltools_py._export.their_layers import for_rl_tools, network_type, their_shape
from rltools_py._files import replacing
from rltools_py._native import core, native_dtype

_KEEP_MEMORY = """
// rl-tools' evaluate_step clears a GRU's state every SEQUENCE_LENGTH steps. This one keeps it until `reset`.
#ifndef RLTOOLS_PY_KEEP_MEMORY_{guard}
#define RLTOOLS_PY_KEEP_MEMORY_{guard}
namespace rl_tools {{
template <class DEVICE, class INPUT, class STATE, class OUTPUT, class BUFFER, class RNG, class MODE = mode::Default<>,
          utils::typing::enable_if_t<!mode::is<MODE, nn::layers::gru::NoAutoResetMode>, int> = 0>
RL_TOOLS_FUNCTION_PLACEMENT void evaluate_step(DEVICE& device, const ::{model}::TYPE& model, const INPUT& input,
                                               STATE& state, OUTPUT& output, BUFFER& buffer, RNG& rng,
                                               const Mode<MODE>& given = Mode<mode::Default<>>{{}}) {{
    Mode<nn::layers::gru::NoAutoResetMode<MODE>> keeping;
    static_cast<MODE&>(keeping) = given;
    evaluate_step(device, model, input, state, output, buffer, rng, keeping);
}}
}}
#endif
"""
_CHOOSE = """
// The likeliest action for one row of the model's outputs: a number for each of its parts.
namespace {namespace} {{
template <class T>
RL_TOOLS_FUNCTION_PLACEMENT void choose(const T* logits, int* action) {{
    constexpr int SIZES[] = {{{sizes}}};
    for (const int size : SIZES) {{
        int best = 0;
        for (int i = 1; i < size; i++) best = logits[i] > logits[best] ? i : best;
        *action++ = best;
        logits += size;
    }}
}}
}}
"""
_ACT = """
// One step on plain arrays, which allocates nothing. Inputs are in the order that Python has them.
namespace {namespace} {{
constexpr size_t OBSERVATION_DIM = {inputs}, ACTION_DIM = {outputs};
// What a recurrent model remembers, and room to compute in. Each caller needs its own.
struct State {{
    using STEP = TYPE::template CHANGE_BATCH_SIZE<size_t, 1>;
    STEP::Buffer<false> buffer;
    STEP::State<false> memory;
    bool has_started = false;  // clear it to start a new episode
}};
inline void act(State& state, const {T}* observation, {T}* action) {{
    namespace rlt = ::rl_tools;
    rlt::devices::DefaultCPU device;
    int rng = 0;
    rlt::Tensor<rlt::tensor::Specification<{T}, size_t, rlt::tensor::Shape<size_t, 1, {shape}>, false>> input;
    rlt::Tensor<rlt::tensor::Specification<{T}, size_t, rlt::tensor::Shape<size_t, 1, ACTION_DIM>, false>> output;
    if (!state.has_started) rlt::reset(device, module, state.memory, rng);
    state.has_started = true;
    for (size_t i = 0; i < OBSERVATION_DIM; i++)
        rlt::data(input)[i] = observation[i % {channels} * {pixels} + i / {channels}];
    rlt::evaluate_step(device, module, input, state.memory, output, state.buffer, rng);
    for (size_t i = 0; i < ACTION_DIM; i++) action[i] = rlt::data(output)[i];{clip}
}}
// The same with one State for the whole program, and so for one thread.
inline void act(const {T}* observation, {T}* action) {{
    static State state;
    act(state, observation, action);
}}
}}
"""
_CLIP = """
    constexpr {T} LOW[] = {{{low}}}, HIGH[] = {{{high}}};
    for (size_t i = 0; i < ACTION_DIM; i++)
        action[i] = action[i] < LOW[i] ? LOW[i] : action[i] > HIGH[i] ? HIGH[i] : action[i];"""
_HEADERS = "dense", "gru", "standardize", "conv2d", "flatten"


def _act(
    namespace: str, records: list[Record], shape: tuple[int, ...], dtype: np.dtype[Any], bounds: Array | None
) -> str:
    number, last = templates.NUMBER_TYPES[dtype.name], [*records[-1].arrays.values()][-1]
    largest = np.finfo(dtype).max
    low, high = (
        ", ".join(map(repr, end.clip(-largest, largest).tolist()))
        for end in ([np.zeros(0)] * 2 if bounds is None else bounds)
    )
    channels = shape[0] if len(shape) == 3 else 1
    return _ACT.format(
        namespace=namespace,
        T=number,
        inputs=math.prod(shape),
        outputs=len(last),
        shape=", ".join(map(str, their_shape(shape))),
        channels=channels,
        pixels=math.prod(shape) // channels,
        clip="" if bounds is None else _CLIP.format(T=number, low=low, high=high),
    )


def _prepare(call: str, record: Record) -> None:
    if record.kind in ("max_pool2d", "avg_pool2d"):
        raise ValueError(
            f"{call}: rl-tools cannot write C++ for {record.label}. Its files can hold it: see save_rl_tools."
        )
    if record.kind in ("conv2d", "flatten"):  # rl-tools' code for these compiles only without a role and groups
        record.role, record.groups = "normal", ()


def _literal(text: str) -> str:
    """A C++ string that can hold any text, and is harmless in a comment too."""
    data = text.encode(errors="surrogatepass")
    return '"' + "".join(chr(b) if re.fullmatch(rb"[\w .,:-]", bytes([b])) else f"\\{b:03o}" for b in data) + '"'


def write(
    call: str,
    layers: list[Record],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    path: object,
    namespace: str,
    steps: int,
    choices: tuple[int, ...] = (),
    bounds: Array | None = None,
) -> None:
    """With the sizes of `choices`, the outputs are a categorical policy's logits."""
    target = _checks.path(call, "path", path)
    namespace = checked_namespace(call, namespace)
    steps = _checks.width(call, "sequence_length", steps)
    branches, head = for_rl_tools(call, layers, shape, dtype)
    records = [*(record for _, chain in branches for record in chain), *head]
    arrays = [array.ravel() for record in records for array in record.arrays.values()]
    numbers = np.concatenate([np.zeros(0, dtype), *arrays])
    if not np.isfinite(numbers).all():
        raise ValueError(f"{call}: the model holds NaN or infinity, expected finite numbers.")

    for record in records:
        _prepare(call, record)
    network = network_type(dtype, shape, branches, head)
    whole, tags = f"exported::Code<{templates.NUMBER_TYPES[dtype.name]}, {network.spelled(steps, 1)}>", network.tags()
    label = f"the C++ export of a {dtype} network of {len(records)} layers"
    template = templates.Template(whole, "exporter.h", label, True)
    code = core.write_code(_compile.load(template), native_dtype(dtype), numbers).decode()
    code = code.replace("@namespace@", namespace)
    has_act = not branches and records[-1].kind != "conv2d"
    if bounds is not None and not has_act:
        raise ValueError(f"{call}: bounds was given, but a model with a Parallel layer gets no `act`. Use export_onnx.")
    lines = ["#pragma once"]
    if has_act:
        layers_used = [f"nn/layers/{kind}" for kind in _HEADERS if any(record.kind == kind for record in records)]
        operations = (
            f"#include <rl_tools/{each}/operations_generic.h>" for each in (*layers_used, "nn_models/sequential")
        )
        lines += ["// A program that has included rl-tools before this gets `act` only by defining RLTOOLS_PY_ACT."]
        lines += ["#ifndef RL_TOOLS_RL_TOOLS_H", "#define RLTOOLS_PY_ACT", "#endif", "#ifdef RLTOOLS_PY_ACT"]
        lines += ["#include <rl_tools/operations/cpu.h>", *operations, "#endif"]
    lines += [f"// Input {i} is the columns from {c.start} up to {c.stop}." for i, (c, _) in enumerate(branches)]
    for name, tag in tags.items():
        struct = "_".join([f"Group{tag}", *re.findall(r"[A-Za-z0-9]+", name[:40])])
        lines.append(f"namespace {namespace}_groups {{ struct {struct} {{")
        lines.append(f"    static constexpr const char* NAME = {_literal(name)};\n}}; }}")
        code = code.replace(f"@{tag:03}@", f"::{namespace}_groups::{struct}")
    if any(record.kind == "gru" for record in records):
        # Exports of one type share one overload. Their groups make types differ.
        identity = template.type + (namespace if tags else "")
        code += _KEEP_MEMORY.format(model=namespace, guard=hashlib.sha256(identity.encode()).hexdigest()[:16].upper())
    if choices:
        code += _CHOOSE.format(namespace=namespace, sizes=", ".join(map(str, choices)))
    if has_act:
        code += f"\n#ifdef RLTOOLS_PY_ACT{_act(namespace, records, shape, dtype, bounds)}#endif\n"
    with replacing(target) as file:
        file.write("\n".join([*lines, code]).encode())
