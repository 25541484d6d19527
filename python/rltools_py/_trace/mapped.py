"""A function that is traced on one environment, and then runs on any number of them, each in a row."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.operands import constant, new_input
from rltools_py._trace.source_lines import name_the_line
from rltools_py._trace.trace import INT64, StorageDtype, Trace, tracing
from rltools_py._trace.tracer import Shape, Tracer

# Other ops with several inputs take a shared one as it is.
_TAKING_ROWS_ALONE = ("join", "put", "choose", "matmul", "checked")


class MappedTrace(Trace):
    """Its tracers have no row axes, so every op stays within a row, and no environment can touch another."""

    is_mapped = True
    subject = "an environment's function"

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(dtype)
        self._with_rows: set[int] = set()
        self._inputs: list[int] = []
        self.drawn = 0  # random numbers, in each row

    def use(self, lock: core.Lock, dtype: np.dtype[Any] | None = None) -> None:
        raise TypeError("An environment's function cannot use a component, such as a model. Give it plain arrays.")

    def effect(self, name: str, inputs: Sequence[int] = (), outputs: int = 0, /, **attributes: Any) -> range:
        raise TypeError("An environment's function cannot use a component. To draw numbers, use its argument `random`.")

    def can_share(self, value: int) -> bool:
        return False  # a GPU has no dense layer on several tokens in a row

    def suggest(self, dtype: np.dtype[Any]) -> None:
        pass

    def input(self, storage: StorageDtype, rows: int, width: int) -> int:
        self._inputs.append(super().input(storage, core.ANY_ROWS, width))
        self._with_rows.add(self._inputs[-1])
        return self._inputs[-1]

    def argument(self, shape: Shape, storage: StorageDtype = None) -> Tracer:
        """The next input, for a batch of one environment."""
        return new_input(self, (1, *shape), (), storage)

    def keys(self) -> int:
        return self.input(INT64, 1, 1)

    def uniform(self, keys: int, shape: Shape, storage: StorageDtype) -> Tracer:
        first, self.drawn = self.drawn, self.drawn + math.prod(shape)
        (value,) = self.emit("uniform", [keys], first=first, width=self.drawn - first, dtype=storage)
        return Tracer(self, value, shape, (), "f", storage)

    def _in_every_row(self, value: int) -> int:
        return value if value in self._with_rows else super().emit("repeat_rows", [value], rows=core.ANY_ROWS)[0]

    def emit(self, name: str, inputs: Sequence[int], outputs: int = 1, /, **attributes: Any) -> range:
        if not self._with_rows.intersection(inputs):
            return super().emit(name, inputs, outputs, **attributes)
        given = [*map(self._in_every_row, inputs)] if name in _TAKING_ROWS_ALONE else inputs
        if name == "take":  # whose table may be shared
            given = [inputs[0], self._in_every_row(inputs[1])]
        if name == "attention":  # and so may its mask
            given = [*map(self._in_every_row, inputs[:3]), *inputs[3:]]
        made = super().emit(name, given, outputs, **attributes)
        self._with_rows.update(made)
        return made

    def program(self, write: Callable[[], Sequence[tuple[Any, StorageDtype]]]) -> core.Program:
        """`write` gives the results, each with the floats to store it in."""
        try:
            with tracing(self):
                results = [constant(self, x).astype(float).promoted().cast(storage) for x, storage in write()]
                outputs = [self._in_every_row(x.value) for x in results]
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            name_the_line(error)
            raise
        return self.compile(CPU, [*map(Port, self._inputs)], [*map(Port, outputs)])
