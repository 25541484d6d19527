"""ONNX, from basic operators alone, so that every runtime takes it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rltools_py import _checks
from rltools_py._export import snapshot
from rltools_py._export.snapshot import Record
from rltools_py._files import replacing
from rltools_py._normalizer import RunningNormalizer

if TYPE_CHECKING:
    from rltools_py.nn._sequential import Sequential

CALL = "Sequential.export_onnx"


class _Graph:
    """Values are names; any other input of an operator becomes a constant."""

    def __init__(self, onnx: Any, dtype: np.dtype[Any]) -> None:
        self.onnx, self.dtype = onnx, dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.states: list[str] = []
        self.state_width = 0

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(np.asarray(value, self.dtype)) for value in inputs]
        name = name or f"value_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def constant(self, array: Any) -> str:
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def columns(self, x: str, first: int, end: int) -> str:
        return self.op("Slice", x, *(self.constant(np.array([n], np.int64)) for n in (first, end, 1)))

    def chain(self, x: str, records: list[Record]) -> str:
        for record in records:
            x = getattr(self, record.kind)(x, record)
        return x

    def dense(self, x: str, record: Record) -> str:
        op, x = self.op, self.op("Gemm", x, *record.arrays.values(), transB=1)
        if record.activation == "fast_tanh":
            x = op("Clip", x, -3, 3)
            square = op("Mul", x, x)
            return op("Div", op("Mul", x, op("Add", square, 27)), op("Add", op("Mul", square, 9), 27))
        if record.activation == "rl_tools_gelu":
            inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), 1 / math.sqrt(2 * math.pi))
            return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1))
        return x if record.activation == "identity" else op(record.activation.title(), x)

    def standardize(self, x: str, record: Record) -> str:
        mean, precision, (clip,) = record.arrays.values()
        x = self.op("Mul", self.op("Sub", x, mean), precision)
        return self.op("Clip", x, -clip, clip) if np.isfinite(clip) else x

    def parallel(self, x: str, record: Record) -> str:
        outputs = [self.chain(self.columns(x, c.start, c.stop), chain) for c, chain in record.branches]
        return self.op("Concat", *outputs, axis=1)

    def gru(self, x: str, record: Record) -> str:
        op, arrays = self.op, list(record.arrays.values())
        width = arrays[2].shape[1]
        state = self.columns("state", self.state_width, self.state_width + width)
        sums = op("Gemm", x, *arrays[:2], transB=1), op("Gemm", state, *arrays[2:], transB=1)
        reset, update, new = ([self.columns(s, i * width, (i + 1) * width) for s in sums] for i in range(3))
        candidate = op("Tanh", op("Add", new[0], op("Mul", op("Sigmoid", op("Add", *reset)), new[1])))
        state = op("Add", candidate, op("Mul", op("Sigmoid", op("Add", *update)), op("Sub", state, candidate)))
        self.states.append(state)
        self.state_width += width
        return state


def write_onnx(model: "Sequential", path: object, normalizer: RunningNormalizer | None) -> None:
    target, onnx = _checks.path(CALL, "path", path), _checks.extra(CALL, "onnx", "onnx")
    graph, helper = _Graph(onnx, model.dtype), onnx.helper
    graph.op("Identity", graph.chain("input", snapshot.take(CALL, model, normalizer)), name="output")
    inputs, outputs = {"input": model.input_dim}, {"output": model.output_dim}
    if graph.states:
        graph.op("Concat", *graph.states, name="next_state", axis=1)
        inputs["state"] = outputs["next_state"] = model.state_dim
    number = helper.np_dtype_to_tensor_dtype(model.dtype)
    ends = (
        [helper.make_tensor_value_info(n, number, ["batch", w]) for n, w in end.items()] for end in (inputs, outputs)
    )
    whole = helper.make_graph(graph.nodes, "model", *ends, graph.constants)
    made = helper.make_model(
        whole, producer_name="rltools_py", opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )
    with replacing(target) as file:
        file.write(made.SerializeToString())
