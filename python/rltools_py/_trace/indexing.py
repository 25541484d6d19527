"""NumPy's indexing, on tracers."""

import math
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import expanded, joint_shape
from rltools_py._trace.reductions import dropped, take_along_axis
from rltools_py._trace.shapes import reshape
from rltools_py._trace.tracer import FUNCTIONS, Tracer


def _is_array(entry: Any) -> bool:
    return isinstance(entry, Tracer | np.ndarray)


def _spelled_out(x: Tracer, key: Any) -> list[Any]:
    """The key with `...` as slices and masks as integers: one entry for each axis, besides the Nones."""
    entries: list[Any] = []
    for given in key if isinstance(key, tuple) else [key]:
        entry = np.asarray(given) if isinstance(given, list | tuple | range | bool | np.bool_) else given
        if isinstance(entry, Tracer) and entry.kind == "b":
            raise TypeError("jit: a mask would give a shape that changes from call to call. Use np.where.")
        if _is_array(entry) and entry.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer type: use astype(int)")
        entries += entry.nonzero() if _is_array(entry) and entry.dtype.kind == "b" else [entry]
    dots = [place for place, entry in enumerate(entries) if entry is ...]
    missing = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    if len(dots) > 1 or missing < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    place = dots[0] if dots else len(entries)
    return [*entries[:place], *[slice(None)] * missing, *entries[place + 1 :]]


def _sliced(x: Tracer, entries: list[Any]) -> Tracer:
    """By slices, integers and None."""
    on_axes = [entry for entry in entries if entry is not None]

    def is_whole(axis: int) -> bool:
        entry, size = on_axes[axis], x.shape[axis]
        return isinstance(entry, slice) and entry.indices(size) == (0, size, 1)

    x = x.with_rows(tuple(filter(is_whole, x.row_axes)))
    columns = np.asarray(x.columns()[tuple(entries)])
    shape, moved, axis = list(columns.shape), {}, 0
    kept_entries = 0
    for entry in entries:
        if entry is not None and axis in x.row_axes:
            moved[axis], shape[kept_entries] = kept_entries, x.shape[axis]
        kept_entries += entry is None or isinstance(entry, slice)
        axis += entry is not None
    return x.selected(columns, tuple(shape), tuple(moved[axis] for axis in x.row_axes))


def _one_of_each_row(x: Tracer, entries: list[Any]) -> Tracer | None:
    """`x[np.arange(n), actions]`, perhaps among slices, which stays within the rows. None for any other key."""
    others = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
    if len(others) != 2 or others[1] != others[0] + 1:
        return None
    rows, choices = entries[others[0]], entries[others[1]]
    if not isinstance(rows, np.ndarray) or not _is_array(choices) or choices.shape != rows.shape:
        return None
    if not np.array_equal(rows, np.arange(x.shape[others[0]])):
        return None
    x = _sliced(x, [entry if isinstance(entry, slice) else slice(None) for entry in entries])
    positions = choices[tuple(slice(None) if axis == others[0] else None for axis in range(x.ndim))]
    return dropped(take_along_axis(x, positions, others[1]), [others[1]])


def _gathered(x: Tracer, key: Any, entries: list[Any]) -> Tracer:
    """By any arrays. NumPy says where each number is with the traced indices at 0; their offsets are added."""
    flat = x.promoted().with_rows(())
    given = key if isinstance(key, tuple) else (key,)
    at_zero = tuple(np.zeros(entry.shape, int) if isinstance(entry, Tracer) else entry for entry in given)
    positions: Any = np.asarray(flat.columns()[at_zero])
    shape = positions.shape
    if not any(isinstance(entry, Tracer) for entry in entries):
        return flat.selected(positions, shape, ())

    # The arrays' joint axes stand where the arrays do if those adjoin, and else first.
    picking = [i for i, entry in enumerate(given) if not isinstance(entry, slice | None) and entry is not ...]
    first = next(i for i, entry in enumerate(entries) if not isinstance(entry, slice | None))
    start = first if picking[-1] - picking[0] == len(picking) - 1 else 0
    after = len(shape) - start - len(joint_shape([entry.shape for entry in entries if _is_array(entry)]))
    for axis, entry in enumerate(entry for entry in entries if entry is not None):
        if isinstance(entry, Tracer):
            offsets = np.arange(x.shape[axis]) * math.prod(x.shape[axis + 1 :])
            chosen = take_along_axis(offsets, reshape(entry.with_rows(()), -1).with_rows(()), 0)
            positions = positions + chosen.like(chosen.value, (*entry.shape, *[1] * after))
    positions = expanded(positions, shape, ())
    return flat.like(flat.op("take", positions, length=x.size, inner=1), shape)


def index(x: Tracer, key: Any) -> Tracer:
    entries = _spelled_out(x, key)
    if not any(map(_is_array, entries)):
        return _sliced(x, entries).as_view_of(x)
    in_rows = _one_of_each_row(x, entries)
    return _gathered(x, key, entries) if in_rows is None else in_rows


FUNCTIONS["index"] = index
