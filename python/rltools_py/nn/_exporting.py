"""A model in the plain forms that the exporters take."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._export import onnx_file
from rltools_py._export.records import Record
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.operands import constant
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._architecture import Architecture
from rltools_py.nn._layers.base import LayerNode, shown
from rltools_py.nn._layers.standardize import standardized


def _records(chain: list[LayerNode]) -> Iterator[Record]:
    for node in chain:
        if node.kind == "shared":
            yield from _records(node.branches[0][1])
        elif node.kind != "copy":
            arrays = {name: array.copy() for name, array in node.arrays.items()}
            branches = [(columns, list(_records(inner))) for columns, inner in node.branches]
            described = node.layer._options(), node.input_shape, f"layer {node}", node.name
            yield Record(node.kind, arrays, node.activation, node.role, node.groups, branches, *described)


def records(
    call: str, architecture: Architecture, dtype: np.dtype[Any], normalizer: RunningNormalizer | None
) -> list[Record]:
    """With copies of the numbers."""
    found = list(_records(architecture.chain))
    if normalizer is None:
        return found
    arrays = {
        name: a.astype(dtype) for name, a in RunningNormalizer._constants(call, normalizer, architecture.inputs).items()
    }
    return [Record("standardize", arrays, label="a normalizer"), *found]


def _normalized(call: str, x: Tracer, normalizer: RunningNormalizer | None) -> Tracer:
    if normalizer is None:
        return x
    constants = RunningNormalizer._constants(call, normalizer, x.width)
    return standardized(x, *(constant(x.trace, array) for array in constants.values()))


def _with_rows_of(x: Tracer, shape: tuple[int, ...]) -> Tracer:
    return x.like(x.value, (core.ANY_ROWS, *shape))


def write_onnx(
    call: str,
    architecture: Architecture,
    dtype: np.dtype[Any],
    path: object,
    normalizer: RunningNormalizer | None,
    finish: Callable[[Tracer], Any] | None = None,
) -> None:
    """With `finish`, the output is what that makes of the model's."""
    x, state, reset = architecture.declare_inputs(onnx_file.OnnxTrace(dtype), core.ANY_ROWS)
    outputs, next_state = architecture.emit(_normalized(call, x, normalizer), state, reset)
    outputs = finish(outputs) if finish else _with_rows_of(outputs, architecture.output_shape)
    inputs = {"input": _with_rows_of(x, architecture.input_shape), "state": state}
    onnx_file.write(call, path, inputs, {"output": outputs, "next_state": next_state})


def write_stacked_onnx(
    call: str,
    architectures: Sequence[Architecture],
    dtype: np.dtype[Any],
    path: object,
    normalizer: RunningNormalizer | None,
) -> None:
    if architectures[0].state_dim:
        raise ValueError(f"{call}: the members are recurrent, and each has a state of its own. Export them one by one.")
    x = architectures[0].declare_inputs(onnx_file.OnnxTrace(dtype), core.ANY_ROWS).x
    seen = _normalized(call, x, normalizer)
    outputs = [
        _with_rows_of(architecture.emit(seen, None, None)[0], architecture.output_shape)
        for architecture in architectures
    ]
    onnx_file.write(call, path, {"input": _with_rows_of(x, architectures[0].input_shape)}, {"output": outputs})


def torch_module(architecture: Architecture, made: dict[Any, Any] | None = None) -> Any:
    """`made` has the tensors so far, so that a layer that is used again gets the same ones."""
    from rltools_py._export import pytorch

    known = {} if made is None else made

    def modules(chain: list[LayerNode]) -> Iterator[Any]:
        for node in chain:
            if node.memory not in known:
                parameters = [pytorch.shared(node.arrays[n], node.gradient(n)) for n in node.parameter_shapes]
                known[node.memory] = parameters + [
                    pytorch.torch.from_numpy(node.arrays[n]) for n in node.constant_shapes
                ]
            branches = [list(modules(branch)) for _, branch in node.branches]
            yield from node.layer._to_torch(node, known[node.memory] + branches, pytorch)

    is_plain = not architecture.state_dim and not any(node.kind == "parallel" for node in architecture.nodes)
    module: Any = (pytorch.torch.nn.Sequential if is_plain else pytorch.Chain)(*modules(architecture.chain))
    module.input_dim, module.state_dim = shown(architecture.input_shape), architecture.state_dim
    return module


def analytics(architecture: Architecture) -> str:
    def listed(array: Array) -> Any:
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()

    def entry(node: LayerNode) -> dict[str, Any]:
        found: dict[str, Any] = {name: {"parameters": listed(array)} for name, array in node.arrays.items()}
        for name in node.parameter_shapes:
            found[name]["gradient"] = listed(node.gradient(name))
        return found | ({"branches": [layers(chain) for _, chain in node.branches]} if node.branches else {})

    def layers(chain: list[LayerNode]) -> dict[str, Any]:
        return {"layers": [entry(node) for node in chain]}

    return json.dumps(layers(architecture.chain))
