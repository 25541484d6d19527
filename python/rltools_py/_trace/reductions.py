"""NumPy's reductions, and other functions along an axis, on stand-ins."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import elementwise, expanded, joint_rows, joint_shape, stand_ins
from rltools_py._trace.stand_in import FUNCTIONS, Shape, StandIn, constant
from rltools_py._trace.trace import FLOAT64


def axes_of(ndim: int, axis: Any) -> Shape:
    """Each of the axes as a number from 0. None is all of them."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    for each in given:
        if not -ndim <= each < ndim:
            raise np.exceptions.AxisError(each, ndim)
    axes = tuple(int(each) % ndim for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {axis}")
    return axes


def along(x: StandIn, axis: int) -> list[int]:
    """The attributes of an op on an axis within the rows."""
    return [x.shape[axis], math.prod(x.row_shape[axis + 1 :])]


def resized(shape: Shape, axes: Sequence[int], size: int = 1) -> Shape:
    return tuple(size if axis in axes else old for axis, old in enumerate(shape))


def dropped(x: StandIn, axes: Sequence[int]) -> StandIn:
    """Without these axes, which are 1 long."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.like(x.value, tuple(x.shape[axis] for axis in kept), tuple(map(kept.index, x.row_axes)))


def _within_rows(name: str, x: StandIn, axes: Sequence[int]) -> StandIn:
    """Keeps the axes. Adjoining ones go in one op."""
    pending = sorted(axis for axis in axes if x.row_shape[axis] != 1)
    while pending:
        run = [pending.pop()]
        while pending and math.prod(x.row_shape[pending[-1] + 1 : run[-1]]) == 1:
            run.append(pending.pop())
        sizes = [math.prod(x.shape[axis] for axis in run), along(x, run[0])[1]]
        x = x.like(x.op(name, attributes=sizes), resized(x.shape, run))
    return x


def _total(x: StandIn, axes: Shape) -> StandIn:
    """Keeps the axes. A sum over the rows is held in float64."""
    over_rows = bool(x.row_axes) and all(axis in axes for axis in x.row_axes)
    x = _within_rows("sum", x if over_rows else x.without_rows_on(axes), axes)
    if not over_rows:
        return x
    return StandIn(x.trace, x.trace.typed("sum_rows", [x.value], FLOAT64), resized(x.shape, axes), (), x.kind, FLOAT64)


def count(x: StandIn, axes: Shape) -> StandIn:
    """How many numbers lie along these axes, even if only a call gives the rows."""
    if not x.row_axes or not all(axis in axes for axis in x.row_axes):
        return constant(x.trace, math.prod(x.shape[axis] for axis in axes))
    rows = StandIn(x.trace, x.trace.typed("count_rows", [], FLOAT64, x.rows), (), (), "i", FLOAT64)
    each = math.prod(x.row_shape[axis] for axis in axes)
    return rows if each == 1 else rows * each


def sum(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    axes = axes_of(a.ndim, axis)
    counted = StandIn(a.trace, a.value, a.shape, a.row_axes, "i", a.held) if a.kind == "b" else a
    total = _total(counted.workable(), axes).workable()
    return total if keepdims else dropped(total, axes)


def _average(x: StandIn, axes: Shape, keepdims: bool, ddof: float = 0) -> StandIn:
    total = _total(x.held_as(FLOAT64 if x.kind == "i" else None), axes)
    divisor = count(x, axes) - ddof if ddof else count(x, axes)
    average = elementwise("divide", [total, divisor], "f", total.held).workable()
    return average if keepdims else dropped(average, axes)


def mean(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return _average(a, axes_of(a.ndim, axis), keepdims)


def var(a: StandIn, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> StandIn:
    squares: Any = np.square(a - mean(a, axis, keepdims=True))
    return _average(squares, axes_of(a.ndim, axis), keepdims, ddof)


def root(x: Any) -> Any:
    """The square root, with a gradient of 0 at 0, as torch's `std` and `norm` have."""
    return np.where(x == 0, 0.0, np.sqrt(np.where(x == 0, 1.0, x)))


def std(a: StandIn, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> StandIn:
    return root(var(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(name: str) -> Any:
    def traced(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
        axes = axes_of(a.ndim, axis)
        result = _within_rows(name, a.workable().without_rows_on(axes), axes)
        return result if keepdims else dropped(result, axes)

    return traced


def on_one_axis(a: StandIn, axis: int | None) -> tuple[StandIn, int]:
    """`a` with no rows on that axis, or flattened for None."""
    if axis is None:
        flat = a.workable().with_rows(())
        return flat.like(flat.value, (a.size,)), 0
    axes = axes_of(a.ndim, axis)
    return a.workable().without_rows_on(axes), axes[0]


def argmax(a: StandIn, axis: int | None = None, *, keepdims: bool = False) -> StandIn:
    x, place = on_one_axis(a, axis)
    shape = resized(a.shape, axes_of(a.ndim, axis))
    found = StandIn(x.trace, x.op("argmax", attributes=along(x, place)), shape, x.row_axes, "i", FLOAT64)
    return found if keepdims else dropped(found, axes_of(a.ndim, axis))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> StandIn:
    source, places = stand_ins([arr, indices])
    x, axis = on_one_axis(source, axis)
    if places.kind != "i":
        raise IndexError("indices must be integers")
    if places.ndim != x.ndim:
        raise ValueError(f"indices of shape {places.shape} do not have the axes of an array of shape {x.shape}")
    others = joint_shape([resized(x.shape, [axis]), resized(places.shape, [axis])])
    row_axes = joint_rows([x, places.without_rows_on([axis])])
    x, places = (expanded(each, resized(others, [axis], each.shape[axis]), row_axes) for each in (x, places))
    return x.like(x.op("take", places, attributes=along(x, axis)), places.shape)


def argmin(a: StandIn, axis: int | None = None, *, keepdims: bool = False) -> StandIn:
    return argmax(0 - a, axis, keepdims=keepdims)


def any_of(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return mean(a.astype(bool), axis, keepdims=keepdims) > 0


def all_of(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return mean(~a.astype(bool), axis, keepdims=keepdims) == 0


def cumsum(a: StandIn, axis: int | None = None) -> StandIn:
    x, axis = on_one_axis(a.astype(int) if a.kind == "b" else a, axis)
    return x.like(x.op("cumsum", attributes=[*along(x, axis), False]))


def argsort(a: StandIn, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> StandIn:
    x, axis = on_one_axis(a, axis)
    return StandIn(x.trace, x.op("argsort", attributes=along(x, axis)), x.shape, x.row_axes, "i", FLOAT64)


def sort(a: StandIn, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> StandIn:
    x, axis = on_one_axis(a, axis)
    return take_along_axis(x, argsort(x, axis), axis)


FUNCTIONS |= {np.argmin: argmin, np.any: any_of, np.all: all_of, np.cumsum: cumsum, np.sort: sort, np.argsort: argsort}
FUNCTIONS |= {np.sum: sum, np.mean: mean, np.var: var, np.std: std, np.argmax: argmax}
FUNCTIONS |= {np.max: _extreme("max"), np.amax: _extreme("max"), np.min: _extreme("min"), np.amin: _extreme("min")}
FUNCTIONS[np.take_along_axis] = take_along_axis
