"""A program on a GPU: the CPU's own plan of it, lowered to launches and recorded as a CUDA graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import rltools_py._cuda.layers  # noqa: F401, for its rules
from rltools_py._cuda import array, homes
from rltools_py._cuda.array import DeviceArray, Shape
from rltools_py._cuda.card import Recording
from rltools_py._cuda.code import Instruction, Matrix, Place, Slot, Step
from rltools_py._cuda.graph import FOREIGN, DeviceGraph
from rltools_py._cuda.launches import Launches, Stretch
from rltools_py._cuda.lowering import FLOAT64, RULES, Emitter, Op
from rltools_py._native import core, numpy_dtype

_LAYER_NAMES = {"gru": "a GRU", "lstm": "an LSTM", "decode": "an array of a dtype that programs lack"}


class _Lowered:
    """A plan's stages as steps. `rows` stands for ANY_ROWS, and `given` has the matrices of its inputs and outputs."""

    def __init__(self, graph: DeviceGraph, plan: core.Program, rows: int, given: Mapping[int, Matrix]) -> None:
        self._graph, self._plan, self._rows = graph, plan, rows
        self._slots = {value: matrix.whole for value, matrix in given.items()}
        stages = plan.stages()
        trains = any(op[0].endswith("_weights") for *_, ops in stages for op in ops)
        precisions = {lock._home.precision for lock in graph.components if lock._home} | graph.precisions
        self.parts: list[Step | Stretch] = []
        for stage_rows, _, ops in stages:
            emit = Emitter(
                graph.call, graph.card, self._count(stage_rows), trains=trains, tf32=precisions - {None} == {"tf32"}
            )
            for op in ops:
                self._lower(emit, *op)
                if stage_rows == 1:
                    self.parts += [*emit.before, *emit.steps, *emit.after]
                    emit.before, emit.steps, emit.after = [], [], []
            if stage_rows > 1:
                self.parts += [*emit.before, Stretch(self._count(stage_rows), emit.steps, emit.after)]

    def _count(self, rows: int) -> int:
        return self._rows if rows >= core.ANY_ROWS else rows

    def _lower(self, emit: Emitter, name: str, inputs: list[int], outputs: list[int], attributes: list[int]) -> None:
        rule = self._graph.rules[attributes[0]] if name.startswith(FOREIGN) else RULES.get(name)
        if rule is None:
            raise emit.refuse(_LAYER_NAMES.get(name.partition("_")[0], f"the op {name}"))
        operands = [[self._slot(emit, value) for value in values] for values in (inputs, outputs)]
        if name == "accumulate":
            operands[1] = [self._fixed(emit, operands[0][0].dtype, 1, operands[0][0].width, attributes[0])]
        rule(emit, Op(name, *operands, [self._count(attributes[0])] if name == "count_rows" else attributes))  # type: ignore[call-arg,arg-type]

    def _slot(self, emit: Emitter, value: int) -> Slot:
        if value not in self._slots:
            native, rows, width, address = self._plan.describe(value)
            sizes = numpy_dtype(native), self._count(rows), width
            self._slots[value] = self._fixed(emit, *sizes, address) if address else emit.matrix(*sizes)
        return self._slots[value]

    def _fixed(self, emit: Emitter, dtype: np.dtype[Any], rows: int, width: int, address: int) -> Slot:
        """A component's twin on the GPU, or else a copy of the host's numbers."""
        numbers = core.bytes_at(self._plan, address, rows * width * dtype.itemsize).view(dtype)
        twin = homes.twin_of(numbers)
        return (
            emit.constant(numbers, dtype, rows)
            if twin is None
            else Matrix(dtype, rows, width, twin._address, owner=twin).whole
        )


def _type_of(plan: core.Program, value: int) -> tuple[np.dtype[Any], int, int]:
    dtype, rows, width, _ = plan.describe(value)
    return numpy_dtype(dtype), rows, width


class DeviceProgram:
    """As `core.Program`. Each call sends a table of its arrays' addresses and its floats, and replays one graph."""

    def __init__(
        self, graph: DeviceGraph, inputs: Sequence[int], outputs: Sequence[int], shapes: Sequence[Shape]
    ) -> None:
        self.card, self._shapes = graph.card, shapes
        self.plan = plan = core.Program(graph, inputs, outputs, [])
        ends = [*inputs, *plan.outputs()]
        self._types = [_type_of(plan, value) for value in ends]
        self._table = np.zeros(2 * len(ends), np.int64)  # the addresses, and then room for as many floats
        self._sent = array.empty(self.card, self._table.shape, np.int64)
        given = {
            value: Matrix(*kind, place, Place.ARGUMENT, is_bound=True)
            for place, (value, kind) in enumerate(zip(ends, self._types, strict=True))
        }
        launches = Launches(self.card, _Lowered(graph, plan, 0, given).parts, [], 0, self._sent._address)
        self._recording = Recording(self.card, launches.commands, launches)
        self._locked = core.Locks(graph.call, [plan], graph.components, on_device=True)

    def run(self, call: str, count: int, leaves: Sequence[Any]) -> list[DeviceArray]:
        types, size = self._types, len(self._types)
        arrays = [
            leaf
            if type(leaf) is float and kind == (FLOAT64, 1, 1)
            else array.on_card(call, "an argument", leaf, self.card, kind[0])
            for leaf, kind in zip(leaves, types, strict=False)
        ]
        results = [
            array.empty(self.card, shape, kind[0])
            for shape, kind in zip(self._shapes, types[len(leaves) :], strict=True)
        ]
        with self._locked:
            floats = self._table.view(FLOAT64)
            for place, each in enumerate([*arrays, *results]):
                if isinstance(each, float):
                    floats[size + place] = each
                self._table[place] = (
                    self._sent._address + 8 * (size + place) if isinstance(each, float) else each._address
                )
            self.card.native.upload(self._sent._address, self._table)
            for _ in range(count):
                self._recording.replay()
        return results


class BoundProgram:
    """A program for any number of rows, on fixed arrays: each is `[rows, ...]`, or `[steps, rows, ...]` and `stepped`.

    Its stretch runs for each of the steps. An output that is an input too is carried from one to the next.
    """

    def __init__(
        self,
        graph: DeviceGraph,
        inputs: Sequence[tuple[int, DeviceArray, bool]],
        outputs: Sequence[tuple[int, DeviceArray, bool]],
        rows: int,
        steps: int,
    ) -> None:
        plan = core.Program(graph, [value for value, *_ in inputs], [value for value, *_ in outputs], [])
        read = {each._address for _, each, _ in inputs}
        given, carried = {}, []
        for place, (value, each, stepped) in enumerate([*inputs, *outputs]):
            value = value if place < len(inputs) else plan.outputs()[place - len(inputs)]
            dtype, _, width = _type_of(plan, value)
            assert each.size * each.dtype.itemsize == (steps if stepped else 1) * rows * width * dtype.itemsize
            step_bytes = rows * width * dtype.itemsize if stepped else 0
            given[value] = Matrix(dtype, rows, width, each._address, step_bytes=step_bytes, owner=each, is_bound=True)
            if place >= len(inputs) and each._address in read:
                carried.append((Matrix(dtype, rows, width), given[value]))
                given[value] = carried[-1][0]
        parts = _Lowered(graph, plan, rows, given).parts
        start = next((place for place, part in enumerate(parts) if isinstance(part, Stretch)), len(parts))
        for new, kept in carried:
            last = next(part for part in reversed(parts) if isinstance(part, Stretch))
            last.steps.append(Instruction("copy", (new.whole, kept.whole), rows, False))
        self._launches = launches = Launches(graph.card, parts[:start], parts[start:], steps, 0)
        self.replay, self.refresh = Recording(graph.card, launches.commands, launches).replay, launches.refresh
