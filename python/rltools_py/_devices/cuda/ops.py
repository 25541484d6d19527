"""CUDA's rules for the general ops. A rule emits the instructions that do what the CPU's kernel does."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda.graph import CudaGraph
from rltools_py._devices.cuda.instructions import MOST_NUMBERS, Instruction, Matrix, Slot, Space, Work
from rltools_py._devices.interface import columns_of_view
from rltools_py._native import core

FLOAT64 = np.dtype("float64")


class PlannedOp(NamedTuple):
    name: str
    inputs: list[Slot]
    outputs: list[Slot]
    attributes: dict[str, Any]
    source_line: str

    def error(self, message: str) -> str:
        """The message, with the user's line."""
        return f"{message} {self.source_line}".rstrip()

    def sizes(self, *names: str) -> list[int]:
        return [int(self.attributes[name]) for name in names]


class Emitter:
    """Collects the work of one stage. `before` and `after` are for what is not row by row."""

    def __init__(self, graph: CudaGraph, rows: int, *, trains: bool, tf32: bool) -> None:
        self.graph, self.call, self.gpu = graph, graph.call, graph.gpu
        self.rows, self.trains, self.tf32 = rows, trains, tf32
        self.before: list[Work] = []
        self.work: list[Work] = []
        self.after: list[Work] = []

    def matrix(self, dtype: Any, rows: int, width: int) -> Slot:
        if rows * width > MOST_NUMBERS:
            raise ValueError(f"{self.call}: an array has {rows * width:,} numbers, expected under 2**31 on a GPU.")
        return Matrix(np.dtype(dtype), rows, width).whole

    def like(self, slot: Slot, width: int | None = None) -> Slot:
        return self.matrix(slot.dtype, slot.matrix.rows, width or slot.width)

    def constant(self, numbers: Any, dtype: Any, rows: int = 1) -> Slot:
        dense = np.ascontiguousarray(numbers, dtype)
        return Matrix(dense.dtype, rows, dense.size // rows, numbers=dense).whole

    def instruction(self, kind: str, *slots: Slot, **more: Any) -> Instruction:
        """By default it has its last slot's rows, and works in its first slot's floats."""
        options: dict[str, Any] = {"rows": slots[-1].matrix.rows, "is_double": slots[0].dtype == FLOAT64} | more
        return Instruction(kind, slots, **options)

    def add(self, kind: str, *slots: Slot, **more: Any) -> None:
        self.work.append(self.instruction(kind, *slots, **more))

    def copy(self, source: Slot, target: Slot) -> None:
        self.add("copy", source, target)

    def map(self, function: str, *slots: Slot) -> None:
        self.add("map", *slots, function=core.CUDA_FUNCTIONS.index(function))

    def select(self, x: Slot, columns: Any, y: Slot) -> None:
        self.add("select", x, self.constant(columns, np.int64), y)

    def scatter(self, d: Slot, columns: Array, y: Slot) -> None:
        """Adds each column of `d` to that one of `y`, or with -1 to none."""
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(y.width + 1))
        self.add("scatter", d, self.constant(starts, np.int64), self.constant(order, np.int64), y)

    def reduce(self, function: str, x: Slot, y: Slot, length: int, inner: int = 1) -> None:
        self.add("reduce", x, y, function=core.CUDA_FUNCTIONS.index(function), attributes=(length, inner))

    def sum(self, kind: str, *slots: Slot, **more: Any) -> None:
        """An instruction that adds its rows up into the last slot, to which it adds if that is a component's."""
        *inputs, total = slots
        partials = Matrix(total.dtype, 1, total.width, space=Space.PARTIAL)
        each = Slot(partials, 0, total.width, partials.row_bytes, False)
        self.add(kind, *inputs, each, rows=inputs[0].matrix.rows, **more)
        self.add_up(each._replace(follows_rows=True), total)

    def add_up(self, parts: Slot, total: Slot) -> None:
        """After the stage, sums the rows of `parts`, which it leaves at 0."""
        adds = int(total.matrix.at is not None and not total.matrix.is_bound)
        self.after.append(self.instruction("add_up", parts, total, function=adds, written=(parts, total)))

    def check(self, x: Slot, message: str, bounds: tuple[float, float] | None = None) -> None:
        """Fails unless every number is within the bounds, or with none is finite."""
        most = float(np.finfo(x.dtype).max)
        limits = [float(each) for each in bounds or (-most, most)]
        self.add("check", x, attributes=limits, fault=self.gpu.fault(message), written=())

    def refuse(self, what: str) -> ValueError:
        return ValueError(f"{self.call}: {what} cannot run on {self.gpu}.")


Rule = Callable[[Emitter, PlannedOp], None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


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


@rule("select")
def _select(emit: Emitter, op: PlannedOp) -> None:
    (x,), (y,), columns = op.inputs, op.outputs, op.attributes["columns"]
    first = columns[0]
    is_run = columns == list(range(first, first + y.width))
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
    columns = columns_of_view(**op.attributes)
    _select(emit, op._replace(attributes={"columns": columns.tolist()}))


@rule("unview")
def _unview(emit: Emitter, op: PlannedOp) -> None:
    columns = np.add.outer(
        op.attributes["offsets"], columns_of_view(0, op.attributes["sizes"], op.attributes["strides"])
    )
    joined = emit.like(op.inputs[0], columns.size)
    _join(emit, op._replace(outputs=[joined]))
    _scatter(emit, op._replace(inputs=[joined], attributes={"columns": columns.ravel()}))


@rule("matmul")
def _matmul(emit: Emitter, op: PlannedOp) -> None:
    """Row by row, one term of each sum at a time."""
    (a, b), (y,), (lines, depth, columns) = op.inputs, op.outputs, op.sizes("lines", "depth", "columns")
    sizes = [y.width // (lines * columns), lines, columns]
    a_line, a_step = (1, lines) if op.attributes["transpose_a"] else (depth, 1)
    b_column, b_step = (depth, 1) if op.attributes["transpose_b"] else (1, columns)
    left, right, term, total = (emit.like(y) for _ in range(4))
    for k in range(depth):
        emit.select(a, columns_of_view(k * a_step, sizes, [lines * depth, a_line, 0]), left)
        emit.select(b, columns_of_view(k * b_step, sizes, [depth * columns, 0, b_column]), right)
        emit.map("multiply", left, right, term if k else total)
        if k:
            emit.map("add", total, term, total)
    emit.copy(total, y)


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


@rule("take", "put")
def _take(emit: Emitter, op: PlannedOp) -> None:
    (x, indices), (length, inner) = op.inputs, op.sizes("length", "inner")
    if op.attributes["blocks"] and inner > 1:
        indices = emit.like(indices, indices.width * inner)
        emit.select(op.inputs[1], np.arange(indices.width) // inner, indices)
    last = op.attributes["output_length"] if op.name == "put" else indices.width * length // x.width
    size = last if op.name == "put" else length
    fault = emit.gpu.fault(f"{emit.call}: an index is out of bounds for an axis of size {size}.", IndexError)
    if "shared" not in op.attributes:
        emit.add(op.name, x, indices, *op.outputs, attributes=(length, inner, last), fault=fault)
        return
    if x.width != length * inner:
        raise emit.refuse("the gradient of a lookup in several tables that all rows share")
    (total,), sizes = op.outputs, (length * x.matrix.rows, inner, last)
    sums = emit.like(total)
    emit.after.append(emit.instruction("put", x.flat, indices.flat, sums, attributes=sizes, fault=fault))
    emit.add_up(sums, total)


@rule("uniform")
def _uniform(emit: Emitter, op: PlannedOp) -> None:
    emit.add("uniform", *op.inputs, *op.outputs, attributes=op.sizes("first"), is_double=op.outputs[0].dtype == FLOAT64)


@rule("count_rows")
def _count_rows(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(emit.constant(emit.graph.count(op.attributes["rows"]), op.outputs[0].dtype), op.outputs[0])
