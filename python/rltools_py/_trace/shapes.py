"""NumPy's functions that rearrange an array, on tracers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import expanded, joint_kind, joint_rows, tracers, with_ndim
from rltools_py._trace.reductions import axes_of, dropped, on_one_axis, resized
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer, constant, leading_axes


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tracer:
    parts = tracers(list(arrays))
    if axis is None:
        return concatenate([reshape(part, -1) for part in parts])
    (axis,) = axes_of(parts[0].ndim, axis)
    if len({resized(part.shape, [axis]) for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ on an axis other than {axis}")
    kind, storage = joint_kind(parts)
    row_axes = tuple(each for each in joint_rows(parts) if each != axis)
    parts = [expanded(part, part.shape, row_axes).cast(storage) for part in parts]
    shape = resized(parts[0].shape, [axis], sum(part.shape[axis] for part in parts))
    joined = Tracer(parts[0].trace, parts[0].op("join", *parts[1:]), shape, row_axes, kind, storage)
    if math.prod(joined.row_shape[:axis]) == 1:
        return joined
    starts = np.cumsum([0, *(part.width for part in parts)])
    columns = np.concatenate([part.columns() + start for part, start in zip(parts, starts, strict=False)], axis)
    return joined.selected(columns, shape, row_axes)


def stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    parts = tracers(list(arrays))
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ")
    return concatenate([expand_dims(part, axis) for part in parts], axis)


def split(ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Tracer]:
    (axis,) = axes_of(ary.ndim, axis)
    cuts = np.cumsum([0, *map(len, np.split(np.arange(ary.shape[axis]), indices_or_sections))]).tolist()
    return [ary[(*[slice(None)] * axis, slice(start, end))] for start, end in itertools.pairwise(cuts)]


def _axes_of_size(shape: Shape, before: int, size: int) -> Shape | None:
    """Adjoining axes that hold `size` numbers, after axes that hold `before`."""
    products = [math.prod(shape[:end]) for end in range(len(shape) + 1)]
    if before not in products or before * size not in products:
        return None
    return tuple(range(products.index(before), products.index(before * size)))


def reshape(a: Tracer, shape: Any = None, *, newshape: Any = None) -> Tracer:
    shape = np.broadcast_to(0, a.shape).reshape(newshape if shape is None else shape).shape
    x, row_axes = a, None
    long_axes = [axis for axis in range(a.ndim) if a.shape[axis] != 1]
    if a.row_axes and a.row_axes == tuple(axis for axis in long_axes if a.row_axes[0] <= axis <= a.row_axes[-1]):
        row_axes = _axes_of_size(shape, math.prod(a.shape[: a.row_axes[0]]), a.rows)
    if row_axes is not None:  # the rows stay what they are
        return x.like(x.value, shape, row_axes).as_view_of(a)
    x = a.with_rows(())
    return x.like(x.value, shape).with_rows(leading_axes(shape) if a.row_axes else ()).as_view_of(a)


def transpose(a: Tracer, axes: Any = None) -> Tracer:
    order = tuple(range(a.ndim))[::-1] if axes is None else axes_of(a.ndim, axes)
    columns = a.columns().transpose(order)
    shape, row_axes = tuple(a.shape[axis] for axis in order), tuple(map(order.index, a.row_axes))
    return a.selected(columns, shape, row_axes).as_view_of(a)


def swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    order = list(range(a.ndim))
    (first,), (second,) = axes_of(a.ndim, axis1), axes_of(a.ndim, axis2)
    order[first], order[second] = second, first
    return transpose(a, order)


def squeeze(a: Tracer, axis: Any = None) -> Tracer:
    axes = [each for each in axes_of(a.ndim, axis) if axis is not None or a.shape[each] == 1]
    if any(a.shape[each] != 1 for each in axes):
        raise ValueError(f"the axis {axis} of the shape {a.shape} is not 1 long")
    return dropped(a, axes).as_view_of(a)


def expand_dims(a: Tracer, axis: Any) -> Tracer:
    ndim = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    return a[tuple(None if each in axes_of(ndim, axis) else slice(None) for each in range(ndim))]


def broadcast_to(array: Tracer, shape: Any) -> Tracer:
    shape = np.broadcast_to(np.broadcast_to(0, array.shape), shape).shape
    x = with_ndim(array, len(shape))
    return expanded(x, shape, x.row_axes or leading_axes(shape)[:1]).as_view_of(array)


def repeat(a: Tracer, repeats: Any, axis: int | None = None) -> Tracer:
    x, axis = on_one_axis(a, axis)
    columns = x.columns().repeat(repeats, axis)
    return x.selected(columns, resized(x.shape, [axis], columns.shape[axis]), x.row_axes)


def full_like(a: Tracer, fill_value: Any, dtype: Any = None) -> Tracer:
    return expanded(constant(a.trace, fill_value).astype(dtype or a.dtype), a.shape, a.row_axes)


FUNCTIONS |= {np.concatenate: concatenate, np.stack: stack, np.split: split, np.repeat: repeat}
FUNCTIONS |= {np.reshape: reshape, np.ravel: lambda a: reshape(a, -1), np.transpose: transpose, np.swapaxes: swapaxes}
FUNCTIONS |= {np.squeeze: squeeze, np.expand_dims: expand_dims, np.broadcast_to: broadcast_to, np.full_like: full_like}
FUNCTIONS |= {np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim}
FUNCTIONS[np.zeros_like] = lambda a, dtype=None: full_like(a, 0, dtype)
FUNCTIONS[np.ones_like] = lambda a, dtype=None: full_like(a, 1, dtype)
