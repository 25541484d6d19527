"""Indexing that costs only the cells which it names, where a trace keeps dtypes. See ops/cells.cpp."""

import math
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._trace.broadcasting import broadcast, expanded, joint_shape, moving_storage
from rltools_py._trace.tracer import Shape, Tracer


def _fixed(x: Tracer) -> Array | None:
    numbers = x.trace.constants.get(x.value)
    return None if numbers is None else numbers.reshape(x.shape).astype(np.int64)


def _as_shift(x: Tracer) -> tuple[int, Array] | None:
    """One float64 value, and the fixed numbers that are added to it, if that is what these integers are."""
    if x.size == 1:
        return x.promoted().value, np.zeros(x.shape, np.int64)
    found = x.trace.shifts.get(x.value)
    return found and (found[0], found[1].reshape(x.shape))


def note_shift(made: Tracer, name: str, x: Tracer, y: Tracer) -> None:
    """For the result of `add` or `subtract`. A window such as `place + np.arange(7)` then needs one check, not 7."""
    if not made.trace.keeps_dtypes or made.size == 1:
        return
    if name == "add" and _fixed(y) is None:
        x, y = y, x
    if (added := _fixed(y)) is not None and (shift := _as_shift(x)):
        made.trace.shifts[made.value] = shift[0], shift[1] + (added if name == "add" else -added)


class Cells:
    """Those of `x` that a key names. `entries` and `adjoin` are as `spelled_out` gives them."""

    def __init__(self, x: Tracer, entries: list[Any], adjoin: bool) -> None:
        self._x, axes = x, iter(zip(x.shape, x.strides, strict=True))
        slices: list[Array] = []  # the offsets along each of the result's other axes
        picks: list[tuple[Any, int, int]] = []
        before = 0  # how many of those axes come before the picked ones
        for entry in entries:
            size, stride = (1, 0) if entry is None else next(axes)
            if entry is None or isinstance(entry, slice):
                slices.append(np.arange(size)[entry or slice(None)] * stride)
            else:
                before = len(slices) if adjoin and not picks else before
                fixed = _fixed(entry) if isinstance(entry, Tracer) else entry
                picks.append((entry if fixed is None else fixed, size, stride))
        try:
            picked = joint_shape([(), *(np.shape(entry) for entry, *_ in picks)])
        except ValueError as error:
            raise IndexError(f"in the indices, {error}") from None
        sizes, self._after = [len(each) for each in slices], len(slices) - before
        self.shape: Shape = (*sizes[:before], *picked, *sizes[before:])
        in_slices = sum(np.ix_(*slices), np.zeros((), np.int64))
        in_slices = in_slices.reshape([*sizes[:before], *[1] * len(picked), *sizes[before:]])
        offsets = np.broadcast_to(in_slices, self.shape).ravel()
        for entry, size, stride in picks:
            if not isinstance(entry, Tracer):
                offsets = offsets + self._spread(np.arange(size)[entry] * stride)
        self._attributes: dict[str, Any] = {"offsets": offsets.tolist()}
        self._indices = self._traced_indices([pick for pick in picks if isinstance(pick[0], Tracer)])

    def _spread(self, picked: Any) -> Array:
        """For each cell, its number in an array that broadcasts to the picked axes."""
        return np.broadcast_to(np.asarray(picked)[(..., *[None] * self._after)], self.shape).ravel()

    def _traced_indices(self, picks: list[tuple[Tracer, int, int]]) -> list[int]:
        shifts = [_as_shift(index) for index, *_ in picks]
        joint = joint_shape([(), *(pick[0].shape for pick, shift in zip(picks, shifts, strict=True) if not shift)])
        found = [shift or (expanded(pick[0], joint, ()).value, 0) for pick, shift in zip(picks, shifts, strict=True)]
        if picks:
            self._attributes |= {
                "sources": self._spread(np.arange(math.prod(joint)).reshape(joint)).tolist(),
                "shifts": np.concatenate([self._spread(added) for _, added in found]).tolist(),
                "lengths": [size for _, size, _ in picks],
                "strides": [stride for *_, stride in picks],
            }
        return [value for value, _ in found]

    def read(self) -> Tracer:
        x = self._x.movable()
        return x.like(x.trace.emit("read_cells", [x.value, *self._indices], **self._attributes)[0], self.shape)

    def written(self, values: Tracer) -> Tracer:
        """A new array. The `values` have the dtype of `x`, and broadcast to the cells."""
        storage = moving_storage([self._x, values])[1]
        x, values = self._x.cast(storage), values.cast(storage)
        if values.size > 1 or values.ndim > len(self.shape):
            values = broadcast(values, self.shape)
        return x.like(x.trace.emit("write_cells", [x.value, values.value, *self._indices], **self._attributes)[0])
