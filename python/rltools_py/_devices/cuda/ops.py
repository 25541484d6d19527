"""CUDA's rules for the general ops."""

import numpy as np

from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.instructions import Space
from rltools_py._devices.interface import columns_of_view
from rltools_py._native import core

_BYTE_FUNCTIONS = ("minimum", "maximum", "equal", "not_equal", "less", "less_equal")


@rule(*core.CUDA_FUNCTIONS)
def _function(emit: Emitter, op: PlannedOp) -> None:
    emit.map(op.name, *op.inputs, *op.outputs)


@rule("copy", "repeat_rows", "reinterpret")
def _copy(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(*op.inputs, *op.outputs)


@rule("reshape")
def _reshape(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(op.inputs[0].as_rows(op.outputs[0].width), op.outputs[0])


@rule("cast")
def _cast(emit: Emitter, op: PlannedOp) -> None:
    is_exact = np.int64 not in (op.inputs[0].dtype, op.outputs[0].dtype)
    fault = 0 if is_exact else emit.gpu.fault(f"{emit.call}: an integer is NaN, or not within 2**53 of 0.")
    emit.add("cast", *op.inputs, *op.outputs, fault=fault, is_double=False)


@rule("decode", "encode")
def _recode(emit: Emitter, op: PlannedOp) -> None:
    """Between numbers and the bytes of a narrow integer."""
    (x,), (y,) = op.inputs, op.outputs
    dtype = op.attributes["like"].dtype if op.name == "decode" else np.dtype(f"i{op.attributes['item_bytes']}")
    if dtype.kind == "f" or x.dtype.kind == "f":
        raise emit.refuse("an array of float16")
    x, y = (x.as_dtype(dtype), y) if op.name == "decode" else (x, y.as_dtype(dtype))
    emit.add("cast", x, y, is_double=False)


@rule(*(f"byte_{name}" for name in _BYTE_FUNCTIONS))
def _byte_function(emit: Emitter, op: PlannedOp) -> None:
    (y,), inputs = op.outputs, [emit.cast(x, np.float32) for x in op.inputs]
    floats = emit.matrix(np.float32, y.rows, y.width)
    emit.map(op.name.removeprefix("byte_"), *inputs, floats)
    emit.add("cast", floats, y, is_double=False)


@rule("byte_where", "pick")
def _pick(emit: Emitter, op: PlannedOp) -> None:
    emit.add("pick", *op.inputs, *op.outputs, is_double=False)


@rule("byte_sum")
def _byte_sum(emit: Emitter, op: PlannedOp) -> None:
    emit.reduce("add", emit.cast(op.inputs[0], FLOAT64), op.outputs[0], *op.sizes("length", "inner"))


@rule("select")
def _select(emit: Emitter, op: PlannedOp) -> None:
    (x,), (y,), columns = op.inputs, op.outputs, np.asarray(op.attributes["columns"])
    first, is_run = int(columns[0]), (np.diff(columns) == 1).all()
    if x.width == 1 or (is_run and x.matrix.space is not Space.ARGUMENT):
        emit.copy(x if x.width == 1 else x.columns(first, y.width), y)
    else:
        emit.select(x, columns, y)


@rule("scatter")
def _scatter(emit: Emitter, op: PlannedOp) -> None:
    (d,), (y,) = op.inputs, op.outputs
    emit.reduce("add", d, y, d.width) if y.width == 1 else emit.scatter(d, np.array(op.attributes["columns"]), y)


@rule("view")
def _view(emit: Emitter, op: PlannedOp) -> None:
    _select(emit, op._replace(attributes={"columns": columns_of_view(**op.attributes)}))


@rule("unview")
def _unview(emit: Emitter, op: PlannedOp) -> None:
    columns = np.add.outer(
        op.attributes["offsets"], columns_of_view(0, op.attributes["sizes"], op.attributes["strides"])
    )
    joined = emit.like(op.inputs[0], columns.size)
    _join(emit, op._replace(outputs=[joined]))
    _scatter(emit, op._replace(inputs=[joined], attributes={"columns": columns.ravel()}))


@rule("checked")
def _checked(emit: Emitter, op: PlannedOp) -> None:
    emit.check(op.inputs[1], op.attributes["message"], (1, 1))
    emit.copy(op.inputs[0], *op.outputs)


@rule("join")
def _join(emit: Emitter, op: PlannedOp) -> None:
    (y,), first = op.outputs, 0
    whole = emit.like(y) if y.matrix.space is Space.ARGUMENT else y
    for x in op.inputs:
        emit.copy(x, whole.columns(first, x.width))
        first += x.width
    if whole is not y:
        emit.copy(whole, y)


@rule("sum", "max", "min")
def _reduce(emit: Emitter, op: PlannedOp) -> None:
    function = {"sum": "add", "max": "maximum", "min": "minimum"}[op.name]
    emit.reduce(function, op.inputs[0], op.outputs[0], *op.sizes("length", "inner"))


@rule("sum_rows")
def _sum_rows(emit: Emitter, op: PlannedOp) -> None:
    emit.sum("column_sums", *op.inputs, *op.outputs, attributes=[1])


# The ops that have an instruction of their own name, with the attributes that it takes.
_SAME = {
    "argmax": ("length", "inner"),
    "argsort": ("length", "inner"),
    "cumsum": ("length", "inner", "reverse"),
    "choose": (),
    "dropout": ("threshold",),
}


@rule(*_SAME)
def _same(emit: Emitter, op: PlannedOp) -> None:
    emit.add(op.name, *op.inputs, *op.outputs, attributes=op.sizes(*_SAME[op.name]))


@rule("uniform")
def _uniform(emit: Emitter, op: PlannedOp) -> None:
    emit.add("uniform", *op.inputs, *op.outputs, attributes=op.sizes("first"), is_double=op.outputs[0].dtype == FLOAT64)


@rule("count_rows")
def _count_rows(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(emit.constant(emit.graph.count(op.attributes["rows"]), op.outputs[0].dtype), op.outputs[0])
