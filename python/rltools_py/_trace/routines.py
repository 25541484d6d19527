"""Programs for any number of rows that are called on arrays: the losses, and the policies' distributions."""

from typing import Any

import numpy as np

from rltools_py._checks import LARGEST
from rltools_py._native import core
from rltools_py._trace.stand_in import Shape, StandIn, new_input
from rltools_py._trace.trace import Held, Trace


class Signature:
    """Declares the arguments, in order, and gives a stand-in for each. The first one sets the leading axes."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.trace = Trace(dtype)
        self._arguments: list[tuple[str, int, core.Form, float, float]] = []

    def _declare(
        self, name: str, form: core.Form, shape: Shape, dtype: Held = None, bounds: tuple[float, float] = (0, 0)
    ) -> Any:
        made = new_input(self.trace, shape, (0,) if shape[:1] == (core.ANY_ROWS,) else (), dtype)
        self._arguments.append((name, made.value, form, *bounds))
        return made

    def scalars(self, name: str, dtype: Held = None) -> Any:
        return self._declare(name, core.Form.SCALARS, (core.ANY_ROWS,), dtype)

    def column(self, name: str) -> Any:
        """Scalars, which may come with a last axis of 1."""
        return self._declare(name, core.Form.COLUMN, (core.ANY_ROWS,))

    def vectors(self, name: str, width: int, dtype: Held = None) -> Any:
        return self._declare(name, core.Form.VECTORS, (core.ANY_ROWS, width), dtype)

    def noise(self, width: int) -> Any:
        """The argument is a generator."""
        return self._declare("noise", core.Form.NOISE, (core.ANY_ROWS, width))

    def shared(self, name: str, width: int) -> Any:
        return self._declare(name, core.Form.SHARED, (width,))

    def number(self, name: str, low: float = -LARGEST, high: float = LARGEST) -> Any:
        return self._declare(name, core.Form.NUMBER, (), bounds=(low, high))

    def returning(self, *results: StandIn, needs_rows: bool = False) -> core.Routine:
        held = [result.held_as(None if result.kind == "f" else result.dtype) for result in results]
        graph, values = self.trace.lower()
        arguments = [(name, values[value], form, low, high) for name, value, form, low, high in self._arguments]
        return core.Routine(graph, arguments, [(values[x.value], _form(x)) for x in held], needs_rows)


def _form(result: StandIn) -> core.Form:
    if result.row_axes:
        return core.Form.SCALARS if result.ndim == 1 else core.Form.VECTORS
    return core.Form.SHARED if result.ndim else core.Form.NUMBER
