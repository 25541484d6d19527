"""Writes a trace's ops as an ONNX file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._export import onnx_layers, onnx_ops  # noqa: F401  These fill the table of rules.
from rltools_py._export.onnx_graph import ONNX_RULES, OnnxGraph, OnnxOp, integers
from rltools_py._files import replacing
from rltools_py._native import core
from rltools_py._trace.scope import TracedOp
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import Tracer

Outputs = Mapping[str, Tracer | list[Tracer] | None]


class OnnxTrace(Trace):
    is_for_onnx = True


def _needed_for(trace: Trace, outputs: Outputs, given: set[int]) -> list[TracedOp]:
    listed = (x if isinstance(x, list) else [x] for x in outputs.values() if x is not None)
    needed, ops = {x.value for tracers in listed for x in tracers}, []
    for op in reversed(trace.scope.ops):
        if needed.intersection(op.outputs):
            needed.update(op.inputs)
            ops.append(op)
    for op in reversed(ops):  # without those on an input that is left out
        if op.name != "input" and (not op.inputs or given.intersection(op.inputs)):
            given.update(op.outputs)
    return [op for op in reversed(ops) if op.name != "input" and op.outputs[0] in given]


class _Converter:
    """The extension's graph works out each value's type."""

    def __init__(self, call: str, trace: Trace, graph: OnnxGraph) -> None:
        self._call, self._scope, self._graph = call, trace.scope, graph
        self.values: dict[int, Any] = {}
        trace.lower(trace.scope, core.Graph())

    def type(self, value: int) -> tuple[np.dtype[Any], int, int]:
        dtype, rows, width = self._scope.graph.type(self._scope.lowered[value])
        return np.dtype(dtype.name.lower()), rows, width

    def add(self, op: TracedOp) -> None:
        dtype, _, width = self.type(op.outputs[0])
        if op.name in ("memory", "constant"):
            with np.errstate(over="ignore"):
                made: Any = op.attributes["array"].astype(dtype).reshape(1, width)
        elif op.name in ONNX_RULES:
            dtypes, rows, widths = zip(*map(self.type, op.inputs), strict=True)
            inputs, shared = [*map(self.values.get, op.inputs)], [count == 1 for count in rows]
            self._graph.dtype = dtypes[0]
            made = ONNX_RULES[op.name](
                self._graph, OnnxOp(op.name, inputs, op.attributes, list(widths), shared, width, dtype)
            )
        else:
            raise ValueError(f"{self._call}: the model uses the op {op.name!r}, which has no form in ONNX.")
        self.values.update(zip(op.outputs, made if isinstance(made, list) else [made], strict=True))

    def result(self, x: Tracer) -> str:
        value = self.values[x.value]
        value = value if self.type(x.value)[0] == x.dtype else self._graph.cast(value, x.dtype)
        return value if x.ndim == 2 else self._graph.shaped(value, x.shape[1:])


def write(call: str, path: object, inputs: Mapping[str, Tracer | None], outputs: Outputs) -> None:
    """An end that is None is left out, and so is an input of the trace that is not among these. A list is stacked."""
    target, onnx = _checks.path(call, "path", path), _checks.extra(call, "onnx", "onnx")
    given = {name: x for name, x in inputs.items() if x is not None}
    trace, helper = next(iter(given.values())).trace, onnx.helper
    graph = OnnxGraph(onnx, trace.dtype, next(iter(given)))
    ops = _needed_for(trace, outputs, {x.value for x in given.values()})
    converter = _Converter(call, trace, graph)

    def declared(name: str, x: Tracer, *stacked: int) -> Any:
        number = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor_value_info(name, number, [*stacked, "batch", *x.shape[1:]])

    converter.values |= {x.value: name if x.ndim == 2 else graph.op("Flatten", name) for name, x in given.items()}
    for op in ops:
        converter.add(op)
    results = []
    for name, made in outputs.items():
        if isinstance(made, list):
            parts = [graph.op("Unsqueeze", converter.result(x), integers(0)) for x in made]
            results.append(declared(graph.op("Concat", *parts, axis=0, name=name), made[0], len(made)))
        elif made is not None:
            results.append(declared(graph.op("Identity", converter.result(made), name=name), made))
    whole = helper.make_graph(graph.nodes, "model", [declared(*end) for end in given.items()], results, graph.constants)
    model = helper.make_model(
        whole, producer_name="rltools_py", opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    with replacing(target) as file:
        file.write(model.SerializeToString())
