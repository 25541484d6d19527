"""NumPy's reductions, and other functions along an axis, on tracers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import elementwise, expanded, has_bytes, joint_rows, joint_shape, tracers
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import FLOAT64, PRECISE
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer


def axes_of(ndim: int, axis: Any) -> Shape:
    """Each of the axes as a number from 0. None is all of them."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple | list | range | np.ndarray) else [axis]
    for each in given:
        if not -ndim <= each < ndim:
            raise np.exceptions.AxisError(each, ndim)
    axes = tuple(int(each) % ndim for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {axis}")
    return axes


def along(x: Tracer, axis: int) -> dict[str, int]:
    """The attributes of an op on an axis within the rows."""
    return {"length": x.shape[axis], "inner": math.prod(x.row_shape[axis + 1 :])}


def resized(shape: Shape, axes: Sequence[int], size: int = 1) -> Shape:
    return tuple(size if axis in axes else old for axis, old in enumerate(shape))


def dropped(x: Tracer, axes: Sequence[int]) -> Tracer:
    """Without these axes, which are 1 long."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x.like(x.value, tuple(x.shape[axis] for axis in kept), tuple(map(kept.index, x.row_axes)))


def _within_rows(name: str, x: Tracer, axes: Sequence[int]) -> Tracer:
    """Keeps the axes. Adjoining ones go in one op."""
    pending = sorted(axis for axis in axes if x.row_shape[axis] != 1)
    while pending:
        run = [pending.pop()]
        while pending and math.prod(x.row_shape[pending[-1] + 1 : run[-1]]) == 1:
            run.append(pending.pop())
        sizes = along(x, run[0]) | {"length": math.prod(x.shape[axis] for axis in run)}
        if has_bytes(x):
            x = Tracer(x.trace, x.op("byte_sum", **sizes), resized(x.shape, run), (), "i", FLOAT64)
        else:
            x = x.like(x.op(name, **sizes), resized(x.shape, run))
    return x


def _counted(a: Tracer, axes: Shape, keepdims: bool) -> Any:
    """The sum of bytes, as int64."""
    total = _within_rows("sum", a, axes)
    total = total.astype(int) if has_bytes(total) else total  # if the axes are 1 long
    return total if keepdims else dropped(total, axes)


def _total(x: Tracer, axes: Shape) -> Tracer:
    """Keeps the axes. A sum over the rows is stored in float64."""
    over_rows = bool(x.row_axes) and all(axis in axes for axis in x.row_axes)
    x = _within_rows("sum", x if over_rows else x.without_rows_on(axes), axes)
    if not over_rows:
        return x
    total = x.like(x.op("sum_rows", dtype=FLOAT64), resized(x.shape, axes), ())
    total.storage = PRECISE if x.storage is PRECISE else FLOAT64
    return total


def widened(a: Tracer) -> Tracer:
    """In the dtype of NumPy's sums and products."""
    return a if a.kind == "f" else a.astype(np.uint64 if a.dtype.kind == "u" else int)


def count(x: Tracer, axes: Shape) -> Tracer:
    """How many numbers lie along these axes, even if only a call gives the rows."""
    if not x.row_axes or not all(axis in axes for axis in x.row_axes):
        return constant(x.trace, math.prod(x.shape[axis] for axis in axes))
    rows = Tracer(x.trace, x.trace.emit("count_rows", [], rows=x.rows, dtype=FLOAT64)[0], (), (), "i", FLOAT64)
    each = math.prod(x.row_shape[axis] for axis in axes)
    return rows if each == 1 else rows * each


def sum(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    axes = axes_of(a.ndim, axis)
    if has_bytes(a):
        return _counted(a, axes, keepdims).astype(int if a.kind == "b" else np.uint64)
    total = _total(widened(a).promoted(), axes).promoted()
    return total if keepdims else dropped(total, axes)


def _average(x: Tracer, axes: Shape, keepdims: bool, ddof: float = 0) -> Tracer:
    total = _total(x.promoted(), axes)
    divisor = count(x, axes) - ddof if ddof else count(x, axes)
    average = elementwise("divide", [total, divisor], "f", total.storage).promoted()
    return average if keepdims else dropped(average, axes)


def mean(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _average(a, axes_of(a.ndim, axis), keepdims)


def var(a: Tracer, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tracer:
    squares: Any = np.square(a - mean(a, axis, keepdims=True))
    return _average(squares, axes_of(a.ndim, axis), keepdims, ddof)


def root(x: Any) -> Any:
    """The square root, with a gradient of 0 at 0, as torch's `std` and `norm` have."""
    made: Any = np.where(x == 0, 0.0, np.sqrt(np.where(x == 0, 1.0, x)))
    return made.like(made.value)


def extreme(name: str) -> Any:
    def traced(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        axes = axes_of(a.ndim, axis)
        result = _within_rows(name, a.promoted().without_rows_on(axes), axes)
        return result if keepdims else dropped(result, axes)

    return traced


def on_one_axis(a: Tracer, axis: int | None) -> tuple[Tracer, int]:
    """`a` with no rows on that axis, or flattened for None."""
    if axis is None:
        flat = a.promoted().with_rows(())
        return flat.like(flat.value, (a.size,)), 0
    axes = axes_of(a.ndim, axis)
    return a.promoted().without_rows_on(axes), axes[0]


def argmax(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    x, place = on_one_axis(a, axis)
    shape = resized(a.shape, axes_of(a.ndim, axis))
    found = Tracer(x.trace, x.op("argmax", **along(x, place)), shape, x.row_axes, "i", FLOAT64)
    return found if keepdims else dropped(found, axes_of(a.ndim, axis))


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tracer:
    source, positions = tracers([arr, indices])
    is_lookup = source.trace.keeps_dtypes and axis is not None
    x, axis = (source, axes_of(source.ndim, axis)[0]) if is_lookup else on_one_axis(source, axis)
    if positions.kind != "i":
        raise IndexError("indices must be integers")
    if positions.ndim != x.ndim:
        raise ValueError(f"indices of shape {positions.shape} do not have the axes of an array of shape {x.shape}")
    if is_lookup:
        key: list[Any] = list(np.indices(x.shape, sparse=True))
        return x[(*key[:axis], positions, *key[axis + 1 :])]
    others = joint_shape([resized(x.shape, [axis]), resized(positions.shape, [axis])])
    row_axes = joint_rows([x, positions.without_rows_on([axis])])
    x, positions = (expanded(each, resized(others, [axis], each.shape[axis]), row_axes) for each in (x, positions))
    return x.like(x.op("take", positions, **along(x, axis), blocks=False), positions.shape)


def argmin(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
    x = a.promoted()
    return argmax(x.like(x.op("negative")), axis, keepdims=keepdims)


def any_of(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    if has_bytes(a):
        return _counted(a, axes_of(a.ndim, axis), keepdims) > 0
    return mean(a.astype(bool), axis, keepdims=keepdims) > 0


def all_of(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    if has_bytes(a):
        return _counted(~a.astype(bool), axes_of(a.ndim, axis), keepdims) == 0
    return mean(~a.astype(bool), axis, keepdims=keepdims) == 0


def cumsum(a: Tracer, axis: int | None = None) -> Tracer:
    x, axis = on_one_axis(widened(a), axis)
    return x.like(x.op("cumsum", **along(x, axis), reverse=False))


def argsort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    x, axis = on_one_axis(a, axis)
    return Tracer(x.trace, x.op("argsort", **along(x, axis)), x.shape, x.row_axes, "i", FLOAT64)


def sort(a: Tracer, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    x, axis = on_one_axis(a, axis)
    return take_along_axis(x, argsort(x, axis), axis)


FUNCTIONS |= {np.argmax: argmax, np.argmin: argmin, np.cumsum: cumsum, np.sort: sort, np.argsort: argsort}
FUNCTIONS[np.take_along_axis] = take_along_axis
