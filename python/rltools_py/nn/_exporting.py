"""A model in the plain forms that the exporters take."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._export import onnx_graph
from rltools_py._export.records import Record
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.stand_in import constant
from rltools_py._trace.trace import Trace
from rltools_py.nn._layers.base import Node
from rltools_py.nn._layers.standardize import standardized
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._plan import Plan


def records(call: str, plan: Plan, dtype: np.dtype[Any], normalizer: RunningNormalizer | None) -> list[Record]:
    """With copies of the numbers."""

    def record(node: Node) -> Record:
        arrays = {name: array.copy() for name, array in node.arrays.items()}
        branches = [(columns, [record(n) for n in chain if n.kind != "copy"]) for columns, chain in node.branches]
        return Record(node.kind, arrays, node.activation, node.role, node.groups, branches)

    found = [record(node) for node in plan.chain]
    if normalizer is None:
        return found
    constants = RunningNormalizer._constants(call, normalizer, plan.inputs)
    return [Record("standardize", {name: array.astype(dtype) for name, array in constants.items()}), *found]


def write_onnx(plan: Plan, dtype: np.dtype[Any], path: object, normalizer: RunningNormalizer | None) -> None:
    trace = Trace(dtype)
    x, state, reset = plan.ends(trace, core.ANY_ROWS)
    seen = x
    if normalizer is not None:
        constants = RunningNormalizer._constants(onnx_graph.CALL, normalizer, plan.inputs)
        seen = standardized(x, *(constant(trace, array) for array in constants.values()))
    outputs, next_state = plan.emit(seen, state, reset)
    onnx_graph.write(path, {"input": x, "state": state}, {"output": outputs, "next_state": next_state})


def torch_module(plan: Plan, parameters: dict[str, Parameter]) -> Any:
    from rltools_py._export import pytorch

    def modules(chain: list[Node]) -> Iterator[Any]:
        for node in chain:
            tensors: list[Any] = [shared(parameters[f"{node.name}.{name}"]) for name in node.parameter_shapes]
            tensors += [pytorch.torch.from_numpy(node.arrays[name]) for name in node.constant_shapes]
            tensors += [list(modules(branch)) for _, branch in node.branches]
            yield from node.layer._to_torch(node, tensors, pytorch)

    is_plain = not plan.state_dim and not any(node.branches for node in plan.nodes)
    return (pytorch.torch.nn.Sequential if is_plain else pytorch.Chain)(*modules(plan.chain))


def shared(parameter: Parameter) -> Any:
    from rltools_py._export import pytorch

    return pytorch.shared(parameter.value, parameter.grad)


def analytics(plan: Plan, parameters: dict[str, Parameter]) -> str:
    def listed(array: Array) -> Any:
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()

    def entry(node: Node) -> dict[str, Any]:
        found: dict[str, Any] = {name: {"parameters": listed(array)} for name, array in node.arrays.items()}
        for name in node.parameter_shapes:
            found[name]["gradient"] = listed(parameters[f"{node.name}.{name}"].grad)
        return found | ({"branches": [layers(chain) for _, chain in node.branches]} if node.branches else {})

    def layers(chain: list[Node]) -> dict[str, Any]:
        return {"layers": [entry(node) for node in chain]}

    return json.dumps(layers(plan.chain))
