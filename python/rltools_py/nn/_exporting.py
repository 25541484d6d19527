"""A model in the plain forms that the exporters take."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._export import onnx_graph
from rltools_py._export.records import Record
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.stand_in import StandIn, constant
from rltools_py._trace.trace import Trace
from rltools_py.nn._layers.base import Node, shown
from rltools_py.nn._layers.standardize import standardized
from rltools_py.nn._plan import Plan


def _records(chain: list[Node]) -> Iterator[Record]:
    for node in chain:
        if node.kind == "shared":
            yield from _records(node.branches[0][1])
        elif node.kind != "copy":
            arrays = {name: array.copy() for name, array in node.arrays.items()}
            branches = [(columns, list(_records(inner))) for columns, inner in node.branches]
            described = node.layer._options(), node.input_shape, f"layer {node}"
            yield Record(node.kind, arrays, node.activation, node.role, node.groups, branches, *described)


def records(call: str, plan: Plan, dtype: np.dtype[Any], normalizer: RunningNormalizer | None) -> list[Record]:
    """With copies of the numbers."""
    found = list(_records(plan.chain))
    if normalizer is None:
        return found
    arrays = {name: a.astype(dtype) for name, a in RunningNormalizer._constants(call, normalizer, plan.inputs).items()}
    return [Record("standardize", arrays, label="a normalizer"), *found]


def _normalized(call: str, x: StandIn, normalizer: RunningNormalizer | None) -> StandIn:
    if normalizer is None:
        return x
    constants = RunningNormalizer._constants(call, normalizer, x.width)
    return standardized(x, *(constant(x.trace, array) for array in constants.values()))


def _with_rows_of(x: StandIn, shape: tuple[int, ...]) -> StandIn:
    return x.like(x.value, (core.ANY_ROWS, *shape))


def write_onnx(
    call: str,
    plan: Plan,
    dtype: np.dtype[Any],
    path: object,
    normalizer: RunningNormalizer | None,
    finish: Callable[[StandIn], StandIn] | None = None,
) -> None:
    """With `finish`, the output is what that makes of the model's."""
    x, state, reset = plan.ends(Trace(dtype), core.ANY_ROWS)
    outputs, next_state = plan.emit(_normalized(call, x, normalizer), state, reset)
    outputs = finish(outputs) if finish else _with_rows_of(outputs, plan.output_shape)
    inputs = {"input": _with_rows_of(x, plan.input_shape), "state": state}
    onnx_graph.write(call, path, inputs, {"output": outputs, "next_state": next_state})


def write_stacked_onnx(
    call: str, plans: Sequence[Plan], dtype: np.dtype[Any], path: object, normalizer: RunningNormalizer | None
) -> None:
    if plans[0].state_dim:
        raise ValueError(f"{call}: the members are recurrent, and each has a state of its own. Export them one by one.")
    x = plans[0].ends(Trace(dtype), core.ANY_ROWS).x
    seen = _normalized(call, x, normalizer)
    outputs = [_with_rows_of(plan.emit(seen, None, None)[0], plan.output_shape) for plan in plans]
    onnx_graph.write(call, path, {"input": _with_rows_of(x, plans[0].input_shape)}, {"output": outputs})


def torch_module(plan: Plan, made: dict[Any, Any] | None = None) -> Any:
    """`made` has the tensors so far, so that a layer that is used again gets the same ones."""
    from rltools_py._export import pytorch

    known = {} if made is None else made

    def modules(chain: list[Node]) -> Iterator[Any]:
        for node in chain:
            if node.memory not in known:
                parameters = [pytorch.shared(node.arrays[n], node.gradient(n)) for n in node.parameter_shapes]
                known[node.memory] = parameters + [
                    pytorch.torch.from_numpy(node.arrays[n]) for n in node.constant_shapes
                ]
            branches = [list(modules(branch)) for _, branch in node.branches]
            yield from node.layer._to_torch(node, known[node.memory] + branches, pytorch)

    is_plain = not plan.state_dim and not any(node.kind == "parallel" for node in plan.nodes)
    module: Any = (pytorch.torch.nn.Sequential if is_plain else pytorch.Chain)(*modules(plan.chain))
    module.input_dim, module.state_dim = shown(plan.input_shape), plan.state_dim
    return module


def analytics(plan: Plan) -> str:
    def listed(array: Array) -> Any:
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()

    def entry(node: Node) -> dict[str, Any]:
        found: dict[str, Any] = {name: {"parameters": listed(array)} for name, array in node.arrays.items()}
        for name in node.parameter_shapes:
            found[name]["gradient"] = listed(node.gradient(name))
        return found | ({"branches": [layers(chain) for _, chain in node.branches]} if node.branches else {})

    def layers(chain: list[Node]) -> dict[str, Any]:
        return {"layers": [entry(node) for node in chain]}

    return json.dumps(layers(plan.chain))
