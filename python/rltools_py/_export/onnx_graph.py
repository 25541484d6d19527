"""ONNX for a trace's ops, from basic operators alone, so that every runtime takes it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._files import replacing
from rltools_py._native import core
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import Step

CALL = "Sequential.export_onnx"
_ELEMENTWISE = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"}


class _Graph:
    """A value is a name, `[batch, width]`, or an array, which becomes a constant where it is used."""

    def __init__(self, onnx: Any, dtype: np.dtype[Any]) -> None:
        self.onnx, self.dtype = onnx, dtype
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

    def outputs(self, step: Step, inputs: list[Any]) -> list[Any]:
        if step.name in ("memory", "constant"):
            return [step.attributes]
        if step.name in _ELEMENTWISE:
            return [self.op(_ELEMENTWISE[step.name], *inputs)]
        if not hasattr(self, f"_{step.name}"):
            raise ValueError(f"{CALL}: the model uses the op {step.name!r}, which has no form in ONNX.")
        made = getattr(self, f"_{step.name}")(step.attributes, *inputs)
        return made if isinstance(made, list) else [made]

    def _cast(self, _: Any, x: Any) -> Any:
        return x

    def _select(self, columns: Any, x: str) -> str:
        return self.op("Gather", x, self.constant(np.array(columns, np.int64)), axis=1)

    def _join(self, _: Any, *parts: str) -> str:
        return self.op("Concat", *parts, axis=1)

    def _clip(self, _: Any, x: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", x, low), high)

    def _dense(self, attributes: Any, x: str, weights: Any, biases: Any) -> str:
        return self.activated(core.Activation(attributes[0]), self.op("Gemm", x, weights, biases, transB=1))

    def activated(self, activation: core.Activation, x: str) -> str:
        op = self.op
        if activation == core.Activation.FAST_TANH:
            x = self._clip((), x, -3, 3)
            square = op("Mul", x, x)
            return op("Div", op("Mul", x, op("Add", square, 27)), op("Add", op("Mul", square, 9), 27))
        if activation == core.Activation.RL_TOOLS_GELU:
            inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), 1 / math.sqrt(2 * math.pi))
            return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1))
        return x if activation == core.Activation.IDENTITY else op(activation.name.title(), x)

    def _gru(self, attributes: Any, gates: str, state: str, reset: None, weights: Any, biases: Any) -> list[str]:
        op, width, (is_fast,) = self.op, weights.shape[1], attributes
        sums = gates, op("Gemm", state, weights, biases, transB=1)
        forget, update, new = ([self._select(range(i * width, (i + 1) * width), s) for s in sums] for i in range(3))

        def gate(parts: list[str]) -> str:
            total = op("Add", *parts)
            if not is_fast:
                return op("Sigmoid", total)
            return op("Add", op("Mul", self.activated(core.Activation.FAST_TANH, op("Mul", total, 0.5)), 0.5), 0.5)

        tanh = core.Activation.FAST_TANH if is_fast else core.Activation.TANH
        candidate = self.activated(tanh, op("Add", new[0], op("Mul", gate(forget), new[1])))
        return [op("Add", candidate, op("Mul", gate(update), op("Sub", state, candidate)))] * 2


def write(path: object, inputs: Mapping[str, StandIn | None], outputs: Mapping[str, StandIn | None]) -> None:
    """An end that is None is left out, and so is an input of the trace that is not among these."""
    target, onnx = _checks.path(CALL, "path", path), _checks.extra(CALL, "onnx", "onnx")
    given, made = ({name: x for name, x in end.items() if x is not None} for end in (inputs, outputs))
    trace = next(iter(given.values())).trace
    graph, helper = _Graph(onnx, trace.dtype), onnx.helper
    values: dict[int, Any] = {x.value: name for name, x in given.items()}
    for step in trace.steps:
        if step.name != "input":
            values.update(zip(step.outputs, graph.outputs(step, [*map(values.get, step.inputs)]), strict=True))
    for name, x in made.items():
        graph.op("Identity", values[x.value], name=name)
    number = helper.np_dtype_to_tensor_dtype(trace.dtype)
    ends = ([helper.make_tensor_value_info(n, number, ["batch", x.width]) for n, x in e.items()] for e in (given, made))
    whole = helper.make_graph(graph.nodes, "model", *ends, graph.constants)
    model = helper.make_model(
        whole, producer_name="rltools_py", opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    with replacing(target) as file:
        file.write(model.SerializeToString())
