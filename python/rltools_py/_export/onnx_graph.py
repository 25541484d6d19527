"""ONNX for a trace's ops, from basic operators alone, so that every runtime takes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._devices.interface import columns_of_view
from rltools_py._files import replacing
from rltools_py._native import core
from rltools_py._trace.scope import TracedOp
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import Tracer

_ELEMENTWISE = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"}
_ELEMENTWISE |= {"sqrt": "Sqrt", "tanh": "Tanh"}


class _OnnxGraph:
    """A value is a name, `[batch, width]`, or an array, which becomes a constant where it is used."""

    def __init__(self, call: str, onnx: Any, dtype: np.dtype[Any]) -> None:
        self.call, self.onnx, self.dtype = call, onnx, dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(np.asarray(value, self.dtype)) for value in inputs]
        name = name or f"value_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def constant(self, array: Any) -> str:
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def outputs(self, op: TracedOp, inputs: list[Any]) -> list[Any]:
        if op.name in ("memory", "constant"):
            return [op.attributes["array"]]
        if op.name in _ELEMENTWISE:
            return [self.op(_ELEMENTWISE[op.name], *inputs)]
        if not hasattr(self, f"_{op.name}"):
            raise ValueError(f"{self.call}: the model uses the op {op.name!r}, which has no form in ONNX.")
        made = getattr(self, f"_{op.name}")(op.attributes, *inputs)
        return made if isinstance(made, list) else [made]

    def _cast(self, _: Any, x: Any) -> Any:
        return x

    _copy = _cast

    def integers(self, numbers: Any) -> str:
        return self.constant(np.array(numbers, np.int64))

    def shaped(self, x: str, shape: Sequence[int]) -> str:
        """With rows of that shape."""
        return self.op("Reshape", x, self.integers([0, *shape]))

    def _select(self, attributes: Any, x: str) -> str:
        return self.columns(attributes["columns"], x)

    def _view(self, attributes: Any, x: str) -> str:
        return self.columns(columns_of_view(**attributes), x)

    def columns(self, columns: Any, x: str) -> str:
        return self.op("Gather", x, self.integers(columns), axis=-1)

    def _argmax(self, _: Any, x: str) -> str:
        return self.op("ArgMax", x, axis=1)

    def _activation(self, attributes: Any, x: str) -> str:
        return self.activated(attributes["activation"], x)

    def _window(self, kind: str, attributes: Any, x: str, *others: Any) -> str:
        kernel, strides, padding = (attributes[name] for name in ("kernel", "stride", "padding"))
        images = self.shaped(x, [attributes["channels"], *attributes["size"]])
        return self.op(
            "Flatten", self.op(kind, images, *others, kernel_shape=kernel, strides=strides, pads=2 * padding)
        )

    def _convolution(self, attributes: Any, x: str, weights: Any, biases: Any) -> str:
        y = self._window("Conv", attributes, x, weights, biases)
        return self.activated(attributes["activation"], y)

    def _max_pool(self, attributes: Any, x: str) -> str:
        return self._window("MaxPool", attributes, x)

    def _average_pool(self, attributes: Any, x: str) -> str:
        return self._window("AveragePool", attributes, x)

    def _layer_norm(self, _: Any, x: str, weights: Any, biases: Any, epsilon: Any) -> str:
        op = self.op
        centered = op("Sub", x, op("ReduceMean", x, axes=[1]))
        deviation = op("Sqrt", op("Add", op("ReduceMean", op("Mul", centered, centered), axes=[1]), epsilon))
        return op("Add", op("Mul", op("Div", centered, deviation), weights.ravel()), biases.ravel())

    def _join(self, _: Any, *parts: str) -> str:
        return self.op("Concat", *parts, axis=1)

    def _clip(self, _: Any, x: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", x, low), high)

    def _dense(self, attributes: Any, x: str, weights: Any, biases: Any) -> str:
        return self.activated(attributes["activation"], self.op("Gemm", x, weights, biases, transB=1))

    def activated(self, activation: core.Activation, x: str) -> str:
        op = self.op
        if activation == core.Activation.FAST_TANH:
            x = self._clip((), x, -3, 3)
            square = op("Mul", x, x)
            return op("Div", op("Mul", x, op("Add", square, 27)), op("Add", op("Mul", square, 9), 27))
        if activation == core.Activation.RL_TOOLS_GELU:
            inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), 1 / math.sqrt(2 * math.pi))
            return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1))
        if activation == core.Activation.GELU:
            return op("Mul", op("Mul", x, 0.5), op("Add", op("Erf", op("Mul", x, math.sqrt(0.5))), 1))
        if activation == core.Activation.SILU:
            return op("Mul", x, op("Sigmoid", x))
        if activation == core.Activation.MISH:
            return op("Mul", x, op("Tanh", op("Softplus", x)))
        if activation == core.Activation.LEAKY_RELU:
            return op("Max", x, op("Mul", x, 0.01))
        return x if activation == core.Activation.IDENTITY else op(activation.name.title(), x)

    def _gru(self, attributes: Any, gates: str, state: str, reset: None, weights: Any, biases: Any) -> list[str]:
        op, width, is_fast = self.op, weights.shape[1], attributes["fast_tanh"]
        sums = gates, op("Gemm", state, weights, biases, transB=1)
        forget, update, new = ([self.columns(range(i * width, (i + 1) * width), s) for s in sums] for i in range(3))

        def gate(parts: list[str]) -> str:
            total = op("Add", *parts)
            if not is_fast:
                return op("Sigmoid", total)
            return op("Add", op("Mul", self.activated(core.Activation.FAST_TANH, op("Mul", total, 0.5)), 0.5), 0.5)

        tanh = core.Activation.FAST_TANH if is_fast else core.Activation.TANH
        candidate = self.activated(tanh, op("Add", new[0], op("Mul", gate(forget), new[1])))
        return [op("Add", candidate, op("Mul", gate(update), op("Sub", state, candidate)))] * 2

    def _lstm(self, _: Any, gates: str, state: str, reset: None, weights: Any, biases: Any) -> list[str]:
        op, width = self.op, weights.shape[1]
        hidden, cell = (self.columns(range(i * width, (i + 1) * width), state) for i in range(2))
        sums = op("Add", gates, op("Gemm", hidden, weights, biases, transB=1))
        admit, keep, new, show = (
            op("Tanh" if i == 2 else "Sigmoid", self.columns(range(i * width, (i + 1) * width), sums)) for i in range(4)
        )
        cell = op("Add", op("Mul", keep, cell), op("Mul", admit, new))
        return [op("Concat", op("Mul", show, op("Tanh", cell)), cell, axis=1)] * 2


def _needed_for(trace: Trace, outputs: Mapping[str, Tracer | list[Tracer] | None]) -> list[TracedOp]:
    listed = (x if isinstance(x, list) else [x] for x in outputs.values() if x is not None)
    needed, ops = {x.value for tracers in listed for x in tracers}, []
    for op in reversed(trace.scope.ops):
        if needed.intersection(op.outputs):
            needed.update(op.inputs)
            ops.append(op)
    return ops[::-1]


def write(
    call: str, path: object, inputs: Mapping[str, Tracer | None], outputs: Mapping[str, Tracer | list[Tracer] | None]
) -> None:
    """An end that is None is left out, and so is an input of the trace that is not among these. A list is stacked."""
    target, onnx = _checks.path(call, "path", path), _checks.extra(call, "onnx", "onnx")
    given = {name: x for name, x in inputs.items() if x is not None}
    trace = next(iter(given.values())).trace
    graph, helper = _OnnxGraph(call, onnx, trace.dtype), onnx.helper

    def declared(name: str, x: Tracer, *stacked: int) -> Any:
        number = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor_value_info(name, number, [*stacked, "batch", *x.shape[1:]])

    def result(x: Tracer) -> str:
        return values[x.value] if x.ndim == 2 else graph.shaped(values[x.value], x.shape[1:])

    values: dict[int, Any] = {x.value: name if x.ndim == 2 else graph.op("Flatten", name) for name, x in given.items()}
    for op in _needed_for(trace, outputs):
        if op.name != "input":
            values.update(zip(op.outputs, graph.outputs(op, [*map(values.get, op.inputs)]), strict=True))
    results = []
    for name, made in outputs.items():
        if isinstance(made, list):
            parts = [graph.op("Unsqueeze", result(x), graph.integers([0])) for x in made]
            results.append(declared(graph.op("Concat", *parts, axis=0, name=name), made[0], len(made)))
        elif made is not None:
            results.append(declared(graph.op("Identity", result(made), name=name), made))
    whole = helper.make_graph(graph.nodes, "model", [declared(*end) for end in given.items()], results, graph.constants)
    model = helper.make_model(
        whole, producer_name="rltools_py", opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    with replacing(target) as file:
        file.write(model.SerializeToString())
