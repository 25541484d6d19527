"""Programs for any number of rows that are called on arrays: the losses, and the policies' distributions."""

from typing import Any

import numpy as np

from rltools_py._checks import LARGEST
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import StorageDtype, Trace
from rltools_py._trace.tracer import Shape, Tracer


class Signature:
    """Declares the arguments, in order, and gives a tracer for each. The first one sets the leading axes."""

    def __init__(self, dtype: np.dtype[Any], *, needs_rows: bool = False) -> None:
        self.trace, self._needs_rows = Trace(dtype), needs_rows
        self._ports: list[Port] = []

    def _declare(
        self, name: str, form: core.Form, shape: Shape, dtype: StorageDtype = None, bounds: tuple[float, float] = (0, 0)
    ) -> Any:
        made = new_input(self.trace, shape, (0,) if shape[:1] == (core.ANY_ROWS,) else (), dtype)
        self._ports.append(Port(made.value, form, name, bounds=bounds, needs_rows=self._needs_rows))
        return made

    def scalars(self, name: str, dtype: StorageDtype = None) -> Any:
        return self._declare(name, core.Form.SCALARS, (core.ANY_ROWS,), dtype)

    def column(self, name: str) -> Any:
        """Scalars, which may come with a last axis of 1."""
        return self._declare(name, core.Form.COLUMN, (core.ANY_ROWS,))

    def vectors(self, name: str, width: int, dtype: StorageDtype = None) -> Any:
        return self._declare(name, core.Form.VECTORS, (core.ANY_ROWS, width), dtype)

    def shared(self, name: str, width: int) -> Any:
        return self._declare(name, core.Form.SHARED, (width,))

    def number(self, name: str, low: float = -LARGEST, high: float = LARGEST) -> Any:
        return self._declare(name, core.Form.NUMBER, (), bounds=(low, high))

    def like(self, name: str, example: Tracer) -> Any:
        return self._declare(name, _form(example), example.shape)

    def returning(self, *results: Tracer) -> core.Program:
        outputs = [Port(x.cast(None if x.kind == "f" else x.dtype).value, _form(x)) for x in results]
        return self.trace.compile(CPU, self._ports, outputs)


def _form(x: Tracer) -> core.Form:
    if x.row_axes:
        return core.Form.SCALARS if x.ndim == 1 else core.Form.VECTORS
    return core.Form.SHARED if x.ndim else core.Form.NUMBER
