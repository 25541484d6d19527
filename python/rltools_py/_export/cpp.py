"""rl-tools' C++ checkpoint, written by rl-tools' own `save_code`."""

import hashlib
import re
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._compile import templates
from rltools_py._export.cpp_names import checked_namespace
from rltools_py._export.records import Record
from rltools_py._export.their_layers import for_rl_tools, network_type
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
    lines = ["#pragma once"]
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
    with replacing(target) as file:
        file.write("\n".join([*lines, code]).encode())
