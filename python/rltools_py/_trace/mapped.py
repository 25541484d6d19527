"""A function that is traced on one environment, and then runs on any number of them, each in a row."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.operands import new_input
from rltools_py._trace.source_lines import name_the_line, users_line
from rltools_py._trace.trace import INT64, StorageDtype, Trace, tracing
from rltools_py._trace.tracer import Shape, Tracer

# The inputs that must have a row for each environment if any has. The other ops take a shared one as it is.
_IN_EVERY_ROW = dict.fromkeys(("join", "put", "choose", "matmul", "checked"), slice(None))
_IN_EVERY_ROW |= dict.fromkeys(("attention", "gru", "lstm"), slice(3))
_IN_EVERY_ROW |= {"take": slice(1, 2), "mujoco": slice(1, None)}
_MAY_FAIL = ("take", "put", "checked", "cast", "read_cells", "write_cells", "mujoco")
_ONLY_READING = ("read", "statistics")


class MappedTrace(Trace):
    """Its tracers have no row axes, so every op stays within a row, and no environment can touch another."""

    is_mapped = True
    subject = "an environment's function"
    function = ""  # the name of the one that is being traced, for the errors of its ops

    def __init__(self, dtype: np.dtype[Any], *, keeps_dtypes: bool = False) -> None:
        super().__init__(dtype)
        self.keeps_dtypes = keeps_dtypes
        self._with_rows: set[int] = set()
        self.drawn = 0  # random numbers, in each row

    def use(self, lock: core.Lock, dtype: np.dtype[Any] | None = None) -> None:
        if dtype is not None and dtype != self.dtype:
            raise ValueError(f"{self.function} uses a {dtype} component, but is asked to compute in {self.dtype}.")
        super().use(lock)

    def effect(self, name: str, inputs: Sequence[int] = (), outputs: int = 0, /, **attributes: Any) -> range:
        if name not in _ONLY_READING:
            raise TypeError(
                "An environment's function can read a component, but cannot change one. To draw numbers, use its "
                "argument `random`."
            )
        return super().effect(name, inputs, outputs, **attributes)

    def can_share(self, value: int) -> bool:
        return self.keeps_dtypes and value not in self._with_rows  # one array of states keeps the order of its sums

    def suggest(self, dtype: np.dtype[Any]) -> None:
        pass

    def input(self, storage: StorageDtype, rows: int, width: int) -> int:
        value = super().input(storage, core.ANY_ROWS, width)
        self._with_rows.add(value)
        return value

    def argument(self, shape: Shape, storage: StorageDtype = None) -> Tracer:
        """An input, for a batch of one environment."""
        return new_input(self, (1, *shape), (), storage)

    def keys(self) -> int:
        return self.input(INT64, 1, 1)

    def uniform(self, keys: int, shape: Shape, storage: StorageDtype) -> Tracer:
        first, self.drawn = self.drawn, self.drawn + math.prod(shape)
        (value,) = self.emit("uniform", [keys], first=first, width=self.drawn - first, dtype=storage)
        return Tracer(self, value, shape, (), "f", storage)

    def in_every_row(self, value: int) -> int:
        if value not in self._with_rows:
            (value,) = super().emit("repeat_rows", [value], rows=core.ANY_ROWS)
            self._with_rows.add(value)
        return value

    def emit(self, name: str, inputs: Sequence[int], outputs: int = 1, /, **attributes: Any) -> range:
        given, has_rows = list(inputs), bool(self._with_rows.intersection(inputs))
        if has_rows and name in _IN_EVERY_ROW:
            given[_IN_EVERY_ROW[name]] = map(self.in_every_row, given[_IN_EVERY_ROW[name]])
        line = f"{self.function}\n{users_line()}" if self.function and name in _MAY_FAIL else ""
        made = self._append(name, given, outputs, attributes, line)
        self._with_rows.update(made if has_rows else ())
        return made

    def needed_for(self, outputs: Sequence[int]) -> set[int]:
        """Those values, and the ones that they are computed from."""
        needed = set(outputs)
        for op in reversed(self.scope.ops):
            if needed.intersection(op.outputs):
                needed.update(op.inputs)
        return needed

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        try:
            with tracing(self):
                yield
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            name_the_line(error)
            raise

    def program(self, inputs: Sequence[int], outputs: Sequence[int]) -> core.Program:
        return self.compile(CPU, [*map(Port, inputs)], [*map(Port, outputs)])
