"""The list of ops that some Python code has emitted."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._native import core, native_dtype

# How a value's numbers are held. None is the trace's float dtype, which may be settled only at its end.
Held = np.dtype[Any] | None
FLOAT64, INT64, BOOL = np.dtype("float64"), np.dtype("int64"), np.dtype("bool")

# Emits a step into the extension's graph, given its inputs there; returns its outputs.
Lowering = Callable[[core.Graph, list[int]], Sequence[int]]


class Step(NamedTuple):
    name: str
    inputs: Sequence[int]
    attributes: Any  # an op's integers; a memory's or a constant's array; a cast's Held
    outputs: range
    lowering: Lowering | None  # for all but plain ops


class Trace:
    """Values are numbered. Each is a matrix to the extension; a stand-in says which array that is.

    With `on_copies`, the program reads copies of the components' memory, which `refresh` renews.
    """

    def __init__(self, dtype: np.dtype[Any], *, on_copies: bool = False) -> None:
        self.dtype = dtype
        self.steps: list[Step] = []
        self._count = 0
        self._copies: list[tuple[Array, Array]] | None = [] if on_copies else None
        self._memory: dict[tuple[int, int], int] = {}

    def emit(
        self, name: str, inputs: Sequence[int], attributes: Any = (), outputs: int = 1, how: Lowering | None = None
    ) -> range:
        made = range(self._count, self._count + outputs)
        self._count += outputs
        self.steps.append(Step(name, inputs, attributes, made, how))
        return made

    def resolve(self, held: Held) -> np.dtype[Any]:
        return self.dtype if held is None else held

    def native(self, held: Held) -> core.Dtype:
        return native_dtype(self.resolve(held))

    def input(self, held: Held, rows: int, width: int) -> int:
        return self.emit("input", (), how=lambda graph, _: [graph.input(self.native(held), rows, width)])[0]

    def memory(self, view: Array) -> int:
        """A component's contiguous array as one row, which is read at each call."""
        key = view.ctypes.data, view.nbytes
        if key not in self._memory:
            read = view
            if self._copies is not None:
                read = view.copy()
                self._copies.append((read, view))
            self._memory[key] = self.emit("memory", (), read, how=lambda graph, _: [graph.memory(read, 1)])[0]
        return self._memory[key]

    def refresh(self) -> None:
        for copy, view in self._copies or ():
            copy[...] = view

    def constant(self, array: Array, held: Held, rows: int) -> int:
        def how(graph: core.Graph, _: list[int]) -> list[int]:
            if array.size == 1:
                return [graph.number(self.native(held), float(array.item()))]
            with np.errstate(over="ignore"):
                return [graph.constant(np.ascontiguousarray(array, self.resolve(held)), rows)]

        return self.emit("constant", (), array, how=how)[0]

    def typed(self, name: str, inputs: Sequence[int], held: Held, *sizes: int) -> int:
        """An op whose last attribute is the dtype of its result."""
        return self.emit(name, inputs, held, how=lambda graph, x: graph.apply(name, x, [*sizes, self.native(held)]))[0]

    def lower(self) -> tuple[core.Graph, list[int]]:
        """The extension's graph, and each value's number in it."""
        graph = core.Graph()
        values: list[int] = []
        for step in self.steps:
            inputs = [values[value] for value in step.inputs]
            values += step.lowering(graph, inputs) if step.lowering else graph.apply(step.name, inputs, step.attributes)
        return graph, values
