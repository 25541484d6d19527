"""The functions that all rearranging is made of, on tracers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._trace.broadcasting import broadcast, joint_integers, joint_rows, moving_storage, tracers, with_ndim
from rltools_py._trace.reductions import axes_of, dropped, resized
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer, is_empty, leading_axes
from rltools_py._trace.views import View

_MOST_LISTED_COLUMNS = 2048


def shapes_alone(x: Any) -> Array:
    """An array of that shape which takes no memory, on which NumPy checks arguments and works out shapes."""
    return np.broadcast_to(False, x.shape)


def picked(x: Any, positions: Any, axis: int) -> Any:
    """`x` indexed on one axis, by a slice or an array."""
    return x[(*[slice(None)] * axis, positions)]


def concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Tracer:
    if axis is None:
        return concatenate([np.ravel(part) for part in arrays], dtype=dtype)
    trace = next(part.trace for part in arrays if isinstance(part, Tracer))
    given = [part if isinstance(part, Tracer | np.ndarray) else FUNCTIONS["array"](part) for part in arrays]
    (axis,) = axes_of(given[0].ndim, axis)
    if len({(part.ndim, resized(part.shape, [axis])) for part in given}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in given]} differ on an axis other than {axis}")
    examples = tracers([Tracer(trace, -1, (), (), "b"), *(np.ones(1, x.dtype) if is_empty(x) else x for x in given)])[
        1:
    ]
    parts = [part for part, each in zip(examples, given, strict=True) if not is_empty(each)]
    kind, storage = moving_storage(examples)
    shape = resized(parts[0].shape, [axis], sum(part.shape[axis] for part in parts))
    made = Tracer(trace, -1, shape, tuple(each for each in joint_rows(parts) if each != axis), kind, storage)
    if made.width > _MOST_LISTED_COLUMNS and made.rows < core.ANY_ROWS and len({part.shape for part in parts}) > 1:
        made = made.like(-1, shape, (*range(axis), *(each for each in made.row_axes if each > axis)))
    made.integer_dtype = joint_integers(examples) if kind == "i" else made.integer_dtype
    parts = [part.cast(storage) for part in parts]
    parts = parts if trace.is_mapped else [broadcast(part, part.shape, made.row_axes) for part in parts]
    made.value = parts[0].op("join", *parts[1:])
    made = _interleaved(made, [part.width for part in parts], math.prod(made.row_shape[:axis]))
    return made if dtype is None else made.astype(dtype)


def _interleaved(joined: Tracer, widths: list[int], outer: int) -> Tracer:
    """Each part is `outer` runs, which must alternate with those of the others."""
    if outer == 1:
        return joined
    if len(set(widths)) == 1:
        run = widths[0] // outer
        return joined.like(joined.op("view", offset=0, sizes=[outer, len(widths), run], strides=[run, widths[0], 1]))
    runs = [part.reshape(outer, -1) for part in np.split(np.arange(joined.width), np.cumsum(widths[:-1]))]
    return joined.like(joined.op("select", columns=np.concatenate(runs, 1).ravel().tolist()))


def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tracer:
    parts = tracers(list(arrays))
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"the shapes {[part.shape for part in parts]} differ")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


def _axes_of_size(shape: Shape, before: int, size: int) -> Shape | None:
    """Adjoining axes that hold `size` numbers, after axes that hold `before`."""
    products = [math.prod(shape[:end]) for end in range(len(shape) + 1)]
    if before not in products or before * size not in products:
        return None
    return tuple(range(products.index(before), products.index(before * size)))


def _reshaped(a: Tracer, shape: Shape) -> Tracer:
    long_axes = [axis for axis in range(a.ndim) if a.shape[axis] != 1]
    new_long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    if [a.shape[axis] for axis in long_axes] == [shape[axis] for axis in new_long_axes]:
        return a.like(a.value, shape, tuple(new_long_axes[long_axes.index(axis)] for axis in a.row_axes))
    if a.row_axes and a.row_axes == tuple(axis for axis in long_axes if a.row_axes[0] <= axis <= a.row_axes[-1]):
        row_axes = _axes_of_size(shape, math.prod(a.shape[: a.row_axes[0]]), a.rows)
        if row_axes is not None:  # the rows stay what they are
            return a.like(a.value, shape, row_axes)
    x = a.in_order()
    made = x.like(-1, shape, leading_axes(shape) if a.row_axes else ())
    made.value = x.op("reshape", rows=made.rows) if made.rows != x.rows else x.value
    return made


def reshape(a: Tracer, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Tracer:
    shape = shapes_alone(a).reshape(newshape if shape is None else shape).shape
    if order == "F":
        return reshape(a.T, shape[::-1]).T
    if order != "C":
        raise TypeError(f"jit: order={order!r} cannot be traced, since a traced array has no strides. Use 'C' or 'F'.")
    may_copy = [size for size in shape if size != 1] != [size for size in a.shape if size != 1]
    view = View(a, lambda base: base.reshape(shape), lambda base, numbers: _reshaped(numbers, base.shape), may_copy)
    return _reshaped(a, shape).as_view(view)


def transpose(a: Tracer, axes: Any = None) -> Tracer:
    order = tuple(range(a.ndim))[::-1] if axes is None else axes_of(a.ndim, axes)
    if len(order) != a.ndim:
        raise ValueError(f"the axes {axes} do not match an array of shape {a.shape}")
    shape, row_axes = tuple(a.shape[axis] for axis in order), tuple(map(order.index, a.row_axes))
    back = tuple(map(order.index, range(a.ndim)))
    view = View(a, lambda base: base.transpose(order), lambda _, numbers: numbers.transpose(back), axes=order)
    return a.viewed([a.strides[axis] for axis in order], shape, row_axes).as_view(view)


def swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    order = list(range(a.ndim))
    (first,), (second,) = axes_of(a.ndim, axis1), axes_of(a.ndim, axis2)
    order[first], order[second] = second, first
    return transpose(a, order)


def moveaxis(a: Tracer, source: Any, destination: Any) -> Any:
    numbered = np.broadcast_to(False, range(1, a.ndim + 1))  # each axis has a size of its own
    return transpose(a, [size - 1 for size in np.moveaxis(numbered, source, destination).shape])


def squeeze(a: Tracer, axis: Any = None) -> Tracer:
    axes = [each for each in axes_of(a.ndim, axis) if axis is not None or a.shape[each] == 1]
    if any(a.shape[each] != 1 for each in axes):
        raise ValueError(f"the axis {axis} of the shape {a.shape} is not 1 long")
    return reshape(a, dropped(a, axes).shape)


def expand_dims(a: Tracer, axis: Any) -> Tracer:
    return reshape(a, np.expand_dims(shapes_alone(a), axis).shape)


def broadcast_to(array: Tracer, shape: Any) -> Any:
    shape = np.broadcast_to(shapes_alone(array), shape).shape
    if not all(shape):
        return np.empty(shape, array.dtype)
    made = broadcast(array, shape, with_ndim(array, len(shape)).row_axes or leading_axes(shape)[:1])
    return made.as_view(View(array, lambda base: np.broadcast_to(base, shape), None))


FUNCTIONS |= {np.concatenate: concatenate, np.stack: stack, np.reshape: reshape, np.transpose: transpose}
FUNCTIONS |= {np.swapaxes: swapaxes, np.squeeze: squeeze, np.expand_dims: expand_dims, np.broadcast_to: broadcast_to}
FUNCTIONS |= {np.shape: lambda a: a.shape, np.ndim: lambda a: a.ndim, np.moveaxis: moveaxis}
FUNCTIONS[np.size] = lambda a, axis=None: np.size(shapes_alone(a), axis)
