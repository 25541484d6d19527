"""Traces for any number of rows, whose inputs and outputs are fixed arrays on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._cuda.array import DeviceArray
from rltools_py._cuda.card import Card
from rltools_py._cuda.graph import DeviceGraph
from rltools_py._cuda.program import BoundProgram
from rltools_py._native import core
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import Held, Trace


class BoundTrace(Trace):
    """An array has the `rows`, or is `stepped` and has them for each of the `steps`. Its methods take plain values."""

    def __init__(self, call: str, card: Card, dtype: np.dtype[Any], rows: int, steps: int) -> None:
        super().__init__(dtype)
        self.graph, self.rows, self._steps = DeviceGraph(call, card, only_reads=True), rows, steps
        self._inputs: list[tuple[int, DeviceArray, bool]] = []
        self._outputs: list[tuple[int, DeviceArray, bool]] = []

    def read(self, array: DeviceArray, *, stepped: bool = False) -> int:
        width = array.size // (self.rows * (self._steps if stepped else 1))
        self._inputs.append((self.input(array.dtype, core.ANY_ROWS, width), array, stepped))
        return self._inputs[-1][0]

    def write(self, value: int, array: DeviceArray, *, stepped: bool = False) -> None:
        self._outputs.append((self.cast(value, array.dtype), array, stepped))

    def op(self, name: str, *inputs: int) -> int:
        return self.emit(name, inputs)[0]

    def cast(self, value: int, held: Held) -> int:
        return self.typed("cast", [value], held)

    def number(self, numbers: Any, held: Held = None) -> int:
        return self.constant(np.asarray(numbers), held, 1)

    def where(self, condition: int, yes: int, no: int, held: Held = None) -> int:
        return self.op("where", self.cast(condition, held), yes, no)

    def stand_in(self, value: int, *row: int) -> StandIn:
        return StandIn(self, value, (core.ANY_ROWS, *row), (0,))

    def on_graph(
        self, inputs: Sequence[int], outputs: int, how: Callable[[DeviceGraph, list[int]], Sequence[int]]
    ) -> range:
        return self.emit("on a GPU", inputs, (), outputs, lambda _, values: how(self.graph, values))

    def require_finite(self, value: int, message: str) -> None:
        self.on_graph([value], 0, lambda graph, x: graph.check(x[0], message))

    def program(self) -> BoundProgram:
        _, values = self.lower(self.graph)
        ends = ([(values[value], *rest) for value, *rest in each] for each in (self._inputs, self._outputs))
        return BoundProgram(self.graph, *ends, self.rows, self._steps)  # type: ignore[call-arg,arg-type]
