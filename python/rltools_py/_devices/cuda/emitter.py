"""What a CUDA rule works with. A rule emits the instructions that do what the CPU's kernel of an op does."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda.graph import CudaGraph
from rltools_py._devices.cuda.instructions import MOST_NUMBERS, Instruction, Matrix, Slot, Space
from rltools_py._devices.cuda.work import Work
from rltools_py._native import core

FLOAT64 = np.dtype("float64")


class PlannedOp(NamedTuple):
    """A rule may replace an output that is only ever read by other rules."""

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


def is_a_components(total: Slot) -> bool:
    """For the output of a sum, which is then added to."""
    return total.matrix.at is not None and not total.matrix.is_bound


@dataclasses.dataclass
class Emitter:
    """Collects the work of one stage. `before` and `after` are for what is not row by row."""

    graph: CudaGraph
    rows: int
    trains: bool
    tf32: bool
    preparations: list[Callable[[], None]]  # that the host runs before each call of the whole program

    def __post_init__(self) -> None:
        self.call, self.gpu = self.graph.call, self.graph.gpu
        self.before: list[Work] = []
        self.work: list[Work] = []
        self.after: list[Work] = []

    def matrix(self, dtype: Any, rows: int, width: int) -> Slot:
        if rows * width > MOST_NUMBERS:
            raise ValueError(f"{self.call}: an array has {rows * width:,} numbers, expected under 2**31 on a GPU.")
        return Matrix(np.dtype(dtype), rows, width).whole

    def like(self, slot: Slot, width: int | None = None) -> Slot:
        return self.matrix(slot.dtype, slot.rows, width or slot.width)

    def constant(self, numbers: Any, dtype: Any, rows: int = 1) -> Slot:
        dense = np.ascontiguousarray(numbers, dtype)
        return Matrix(dense.dtype, rows, dense.size // rows, numbers=dense).whole

    def instruction(self, kind: str, *slots: Slot, **more: Any) -> Instruction:
        """By default it has its last slot's rows, and works in its first slot's floats."""
        options: dict[str, Any] = {"rows": slots[-1].rows, "is_double": slots[0].dtype == FLOAT64} | more
        return Instruction(kind, slots, **options)

    def add(self, kind: str, *slots: Slot, **more: Any) -> None:
        self.work.append(self.instruction(kind, *slots, **more))

    def copy(self, source: Slot, target: Slot) -> None:
        self.add("copy", source, target)

    def _from_input(self, kind: str, x: Slot, dtype: Any) -> Slot:
        y = self.matrix(dtype, x.rows, x.width)
        (self.work if x.rows == self.rows else self.before).append(self.instruction(kind, x, y, is_double=False))
        return y

    def cast(self, x: Slot, dtype: Any) -> Slot:
        """Of an op's input, whose numbers the dtype holds."""
        return self._from_input("cast", x, dtype)

    def own(self, x: Slot) -> Slot:
        """A copy, if it is the caller's memory. That has no fixed address, and may be slow to read many times."""
        return self._from_input("copy", x, x.dtype) if x.matrix.is_bound else x

    @contextlib.contextmanager
    def own_output(self, slot: Slot) -> Iterator[Slot]:
        """The same for a slot that is written."""
        own = self.like(slot) if slot.matrix.is_bound else slot
        yield own
        if own is not slot:
            self.copy(own, slot)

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
        self.add(kind, *inputs, each, rows=inputs[0].rows, **more)
        self.add_up(each._replace(follows_rows=True), total)

    def add_up(self, parts: Slot, total: Slot) -> None:
        """After the stage, sums the rows of `parts`, which it leaves at 0."""
        adds = int(is_a_components(total))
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
