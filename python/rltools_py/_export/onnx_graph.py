"""An ONNX graph that is being built, from basic operators alone, so that every runtime takes it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class OnnxGraph:
    """A value is a name, `[batch, width]` or `[1, width]`, or an array, which becomes a constant where it is used."""

    def __init__(self, onnx: Any, dtype: np.dtype[Any], first_input: str) -> None:
        self.onnx, self._first_input = onnx, first_input
        self.dtype = dtype  # of the op that is being written, which plain numbers take on
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        name = name or f"value_{len(self.nodes)}"
        outputs = [f"{name}_values", name] if kind == "TopK" else [name]  # of which the indices are wanted
        self.nodes.append(self.onnx.helper.make_node(kind, [*map(self._named, inputs)], outputs, **attributes))
        return name

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: Any, dtype: Any) -> str:
        return self.op("Cast", x, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shaped(self, x: Any, shape: Sequence[int]) -> str:
        """With rows of that shape."""
        return self.op("Reshape", x, integers(0, *shape))

    def reshaped(self, x: Any, *shape: int) -> Any:
        return x.reshape(shape) if isinstance(x, np.ndarray) else self.op("Reshape", x, integers(*shape))

    def columns(self, x: Any, columns: Any) -> Any:
        listed = integers(*columns)
        if isinstance(x, np.ndarray):
            return x[:, listed]
        if (np.diff(listed) == 1).all():
            return self.op("Slice", x, listed[:1], listed[-1:] + 1, integers(1))
        return self.op("Gather", x, listed, axis=1)

    def expanded(self, x: Any, *shape: int) -> str:
        """Broadcast to the batch's rows, each of that shape."""
        batch = self.op("Shape", self._first_input, end=1)
        return self.op("Expand", x, self.op("Concat", batch, integers(*shape), axis=0))


def integers(*numbers: int) -> Any:
    return np.array(numbers, np.int64)


class OnnxOp(NamedTuple):
    """One of our ops, for its rule. `widths` and `shared` describe its inputs."""

    name: str
    inputs: list[Any]
    attributes: dict[str, Any]
    widths: list[int]
    shared: list[bool]
    output_width: int
    output_dtype: np.dtype[Any]

    def sizes(self, *names: str) -> list[int]:
        return [int(self.attributes[name]) for name in names]

    def axis_shape(self) -> list[int]:
        """Of a row of its first input, if it works along an axis: [outer, length, inner]."""
        sizes = self.sizes("length", "inner")
        return [self.widths[0] // math.prod(sizes), *sizes]


# Gives the op's output, or a list of them.
OnnxRule = Callable[[OnnxGraph, OnnxOp], Any]
ONNX_RULES: dict[str, OnnxRule] = {}


def rule(*names: str) -> Callable[[OnnxRule], OnnxRule]:
    def register(function: OnnxRule) -> OnnxRule:
        ONNX_RULES.update(dict.fromkeys(names, function))
        return function

    return register
