"""An array that traced functions keep from one call to the next."""

from typing import Any

import numpy as np

from rltools_py import _checks, _devices
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import residency
from rltools_py._moving import Movable
from rltools_py._native import core, zeros
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable_as
from rltools_py._trace.operands import snapshot
from rltools_py._trace.storing import as_tracer, write_view
from rltools_py._trace.trace import active, refuse_in_a_trace

_KINDS = "bifc"  # each takes those before it


@saveable_as("State")
class State(Movable):
    """An array that lasts from one call of a `jit` function to the next. It has no gradient.

    In a trace, its floats are read in the trace's dtype, and `assign` casts them back.

    Args:
        value: Its first numbers, of any shape and dtype. They are copied.
    """

    def __init__(self, value: ArrayLike) -> None:
        refuse_in_a_trace("Making a State")
        start = _checks.array("State", "value", value, "biufc")
        dtype = _checks.dtype("State", start.dtype.name, "the value's dtype", _checks.DTYPES)
        _checks.fits_in_memory("State", start.nbytes)
        self._lock, memory = core.Lock(), zeros((max(start.nbytes, 1),), np.uint8)
        vars(self._lock)["_memory"] = memory  # so that a trace finds the lock of any view
        self._array = core.bytes_at(self._lock, memory.ctypes.data, start.nbytes).view(dtype).reshape(start.shape)
        self._array[...] = start

    @property
    def value(self) -> Array:
        """A view. In a trace, it has the numbers as they are at that line. Setting it is `assign`."""
        traced: Any = snapshot(active.trace, self._array) if active.trace and self._array.size else None
        return residency.current_view(self._array[...]) if traced is None else traced

    @value.setter
    def value(self, new: ArrayLike) -> None:
        self.assign(new)

    def assign(self, value: ArrayLike) -> None:
        """Copies numbers in.

        Args:
            value: Is broadcast to its shape. Floats do not go into integers, nor integers into bools.
        """
        call, own, trace = "State.assign", self._array, active.trace
        if trace and own.size:
            given: Any = as_tracer(trace, value)
        else:
            given = _devices.any_array(call, "value", value) if own.dtype.kind != "c" else np.asarray(value)
        if _KINDS.find(given.dtype.kind.replace("u", "i")) > _KINDS.index(own.dtype.kind.replace("u", "i")):
            raise TypeError(f"{call}: value holds {given.dtype}, expected what fits in {own.dtype}. Use astype.")
        if given.ndim > own.ndim or any(
            n not in (1, m) for n, m in zip(given.shape[::-1], own.shape[::-1], strict=False)
        ):
            raise ValueError(f"{call}: value has shape {given.shape}, expected {own.shape}.")
        if type(value) is int and own.dtype.kind in "iu":
            _checks.size(call, "value", value, np.iinfo(own.dtype).min, np.iinfo(own.dtype).max)
        if not own.size:
            return
        if trace:
            return write_view(trace, own, given)
        with core.Locks(call, [], [self._lock]):
            residency.current_view(own)[...] = given

    def _host_arrays(self) -> residency.HostArrays:
        return [(self._lock, [self._array])]

    def _settings(self) -> dict[str, Any]:
        return {"shape": self._array.shape, "dtype": self._array.dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        dtype = _checks.dtype("State", settings["dtype"], "dtype", _checks.DTYPES)
        State.__init__(self, np.broadcast_to(np.zeros((), dtype), settings["shape"]))

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {"value": tuple(settings["shape"])})

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {"value": self._array}

    def _state_locks(self) -> list[Any]:
        return [self._lock]

    def __repr__(self) -> str:
        return f"State({self._array.dtype}, shape={self._array.shape})"
