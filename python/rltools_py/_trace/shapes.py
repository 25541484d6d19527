"""NumPy's functions that rearrange an array, on stand-ins."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import expanded, joint_kind, joint_rows, stand_ins
from rltools_py._trace.reductions import axes_of, resized
from rltools_py._trace.stand_in import FUNCTIONS, StandIn


def spelled_out(x: StandIn, key: Any) -> list[Any]:
    """The key with `...` as slices, and with one entry for each axis, besides the Nones."""
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [place for place, entry in enumerate(entries) if entry is ...]
    missing = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    if len(dots) > 1 or missing < 0:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    place = dots[0] if dots else len(entries)
    return [*entries[:place], *[slice(None)] * missing, *entries[place + 1 :]]


def index(x: StandIn, key: Any) -> StandIn:
    """Slices, integers, None and `...`."""
    entries = spelled_out(x, key)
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


def concatenate(arrays: Sequence[Any], axis: int = 0) -> StandIn:
    parts = stand_ins(list(arrays))
    (axis,) = axes_of(parts[0].ndim, axis)
    if len({resized(part.shape, [axis]) for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ on an axis other than {axis}")
    kind, held = joint_kind(parts)
    row_axes = tuple(each for each in joint_rows(parts) if each != axis)
    parts = [expanded(part, part.shape, row_axes).held_as(held) for part in parts]
    shape = resized(parts[0].shape, [axis], sum(part.shape[axis] for part in parts))
    joined = StandIn(parts[0].trace, parts[0].op("join", *parts[1:]), shape, row_axes, kind, held)
    if math.prod(joined.row_shape[:axis]) == 1:
        return joined
    starts = np.cumsum([0, *(part.width for part in parts)])
    columns = np.concatenate([part.columns() + start for part, start in zip(parts, starts, strict=False)], axis)
    return joined.selected(columns, shape, row_axes)


FUNCTIONS |= {"index": index, np.concatenate: concatenate}
