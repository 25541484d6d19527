"""ONNX's rules for the general ops."""

import math
from typing import Any

import numpy as np

from rltools_py._devices.interface import columns_of_view
from rltools_py._export.onnx_graph import OnnxGraph, OnnxOp, integers, rule

_SAME = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs"}
_SAME |= {"minimum": "Min", "maximum": "Max", "power": "Pow"}
_SAME |= {name: name.title() for name in ("sqrt", "tanh", "exp", "log", "sign", "sigmoid", "sin", "cos", "floor")}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "not_equal": "Equal"}
# An integer that is computed on all its bits is an int64 here.
_SAME |= {"integer_add": "Add", "integer_subtract": "Sub", "integer_multiply": "Mul"}
_COMPARISONS |= {"integer_less": "Less", "integer_equal": "Equal"}


@rule(*_SAME)
def _same(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.op(_SAME[op.name], *op.inputs)


@rule("copy", "reinterpret", "stop_gradient", "checked")
def _copy(graph: OnnxGraph, op: OnnxOp) -> Any:
    """ONNX cannot raise an error, so a check is left out."""
    return op.inputs[0]


@rule("cast", "integer_to_float")
def _cast(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.cast(op.inputs[0], op.output_dtype)


@rule(*_COMPARISONS)
def _compare(graph: OnnxGraph, op: OnnxOp) -> Any:
    flags = graph.op(_COMPARISONS[op.name], *op.inputs)
    return graph.cast(graph.op("Not", flags) if op.name == "not_equal" else flags, op.output_dtype)


@rule("where")
def _where(graph: OnnxGraph, op: OnnxOp) -> Any:
    condition, yes, no = op.inputs
    return graph.op("Where", graph.cast(condition, bool), yes, no)


def clipped(graph: OnnxGraph, x: Any, low: Any, high: Any) -> str:
    return graph.op("Min", graph.op("Max", x, low), high)


@rule("clip")
def _clip(graph: OnnxGraph, op: OnnxOp) -> Any:
    return clipped(graph, *op.inputs)


@rule("square")
def _square(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.op("Mul", *op.inputs, *op.inputs)


@rule("expm1")
def _expm1(graph: OnnxGraph, op: OnnxOp) -> Any:
    """As `tanh(x / 2) * (exp(x) + 1)`, which keeps its digits near 0."""
    return graph.op(
        "Mul", graph.op("Tanh", graph.op("Mul", *op.inputs, 0.5)), graph.op("Add", graph.op("Exp", *op.inputs), 1)
    )


@rule("log1p")
def _log1p(graph: OnnxGraph, op: OnnxOp) -> Any:
    (x,) = op.inputs
    near = graph.op("Mul", x, graph.op("Sub", 1, graph.op("Mul", x, graph.op("Sub", 0.5, graph.op("Div", x, 3)))))
    is_near = graph.op("Less", graph.op("Abs", x), float(np.finfo(graph.dtype).eps) ** 0.25)
    return graph.op("Where", is_near, near, graph.op("Log", graph.op("Add", x, 1)))


@rule("softplus")
def _softplus(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.op("Softplus", *op.inputs)


@rule("huber")
def _huber(graph: OnnxGraph, op: OnnxOp) -> Any:
    size = graph.op("Abs", op.inputs[0])
    near = graph.op("Min", size, op.inputs[1])
    return graph.op("Mul", near, graph.op("Sub", size, graph.op("Mul", near, 0.5)))


@rule("truncate")
def _truncate(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.op("Mul", graph.op("Sign", *op.inputs), graph.op("Floor", graph.op("Abs", *op.inputs)))


@rule("remainder")
def _remainder(graph: OnnxGraph, op: OnnxOp) -> Any:
    x, y = op.inputs
    rest = graph.op("Mod", x, y, fmod=1)
    has_other_sign = graph.op("Less", graph.op("Mul", graph.op("Sign", rest), y), 0)
    return graph.op("Where", has_other_sign, graph.op("Add", rest, y), rest)


@rule("integer_divide")
def _integer_divide(graph: OnnxGraph, op: OnnxOp) -> Any:
    """It rounds down, and gives 0 for a divisor of 0."""
    (x, y), zero, one = op.inputs, integers(0), integers(1)
    is_zero = graph.op("Equal", y, zero)
    divisor = graph.op("Where", is_zero, one, y)
    return graph.op("Where", is_zero, zero, graph.op("Div", graph.op("Sub", x, graph.op("Mod", x, divisor)), divisor))


@rule("repeat_rows")
def _repeat_rows(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.expanded(op.inputs[0], op.output_width)


@rule("join")
def _join(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.op("Concat", *op.inputs, axis=1)


@rule("select")
def _select(graph: OnnxGraph, op: OnnxOp) -> Any:
    return graph.columns(op.inputs[0], op.attributes["columns"])


@rule("view")
def _view(graph: OnnxGraph, op: OnnxOp) -> Any:
    """A transposition or a broadcast stays one. Any other view lists its columns."""
    (x,), columns = op.inputs, columns_of_view(**op.attributes)
    axes = [pair for pair in zip(op.attributes["sizes"], op.attributes["strides"], strict=True) if pair[0] > 1]
    order = sorted(range(len(axes)), key=lambda axis: -axes[axis][1])
    shape = [axes[axis][0] if axes[axis][1] else 1 for axis in order]
    is_whole = all(axes[axis][1] in (0, math.prod(shape[place + 1 :])) for place, axis in enumerate(order))
    if isinstance(x, np.ndarray) or not is_whole or math.prod(shape) != op.widths[0]:
        return graph.columns(x, columns)
    moved = graph.op("Transpose", graph.shaped(x, shape), perm=[0, *(np.argsort(order) + 1).tolist()])
    if 1 in shape:
        moved = graph.op("Expand", moved, integers(1, *(size for size, _ in axes)))
    return graph.op("Flatten", moved)


@rule("sum", "max", "min", "argmax", "argsort", "cumsum")
def _along_an_axis(graph: OnnxGraph, op: OnnxOp) -> Any:
    x = graph.shaped(op.inputs[0], op.axis_shape())
    if op.name == "sum":
        y = graph.op("ReduceSum", x, integers(2))
    elif op.name == "cumsum":
        y = graph.op("CumSum", x, np.array(2, np.int64), reverse=int(op.attributes["reverse"]))
    elif op.name == "argmax":
        y = graph.cast(graph.op("ArgMax", x, axis=2), op.output_dtype)
    elif op.name == "argsort":
        y = graph.cast(graph.op("TopK", x, integers(*op.sizes("length")), axis=2, largest=0), op.output_dtype)
    else:
        y = graph.op(f"Reduce{op.name.title()}", x, axes=[2])
    return graph.op("Flatten", y)


def _indices(graph: OnnxGraph, op: OnnxOp) -> str:
    """Those of a `take` or a `put`, one for each number: `[rows, outer, taken, inner]`."""
    outer, _, inner = op.axis_shape()
    own = 1 if op.attributes["blocks"] else inner
    indices = graph.shaped(graph.cast(op.inputs[1], np.int64), [outer, op.widths[1] // (outer * own), own])
    return indices if own == inner else graph.op("Expand", indices, integers(inner))


@rule("take")
def _take(graph: OnnxGraph, op: OnnxOp) -> Any:
    (x, indices), (outer, length, inner) = op.inputs, op.axis_shape()
    if op.shared[0] and outer == 1 and (op.attributes["blocks"] or inner == 1):  # a lookup in one table
        return graph.op("Flatten", graph.op("Gather", graph.reshaped(x, length, inner), graph.cast(indices, np.int64)))
    tables = graph.shaped(x, op.axis_shape())
    if op.shared[0] and not op.shared[1]:
        tables = graph.expanded(tables, outer, length, inner)
    return graph.op("Flatten", graph.op("GatherElements", tables, _indices(graph, op), axis=2))


@rule("put")
def _put(graph: OnnxGraph, op: OnnxOp) -> Any:
    outer, _, inner = op.axis_shape()
    shape = outer, *op.sizes("output_length"), inner
    zeros = np.zeros((1, *shape), graph.dtype) if op.shared[0] else graph.expanded(0, *shape)
    terms = graph.shaped(op.inputs[0], op.axis_shape())
    return graph.op("Flatten", graph.op("ScatterElements", zeros, _indices(graph, op), terms, axis=2, reduction="add"))


@rule("matmul")
def _matmul(graph: OnnxGraph, op: OnnxOp) -> Any:
    lines, depth, columns = op.sizes("lines", "depth", "columns")
    count = op.output_width // (lines * columns)

    def matrices(x: Any, height: int, width: int, is_transposed: bool) -> str:
        if not is_transposed:
            return graph.shaped(x, [count, height, width])
        return graph.op("Transpose", graph.shaped(x, [count, width, height]), perm=[0, 1, 3, 2])

    left = matrices(op.inputs[0], lines, depth, op.attributes["transpose_a"])
    return graph.op(
        "Flatten", graph.op("MatMul", left, matrices(op.inputs[1], depth, columns, op.attributes["transpose_b"]))
    )
