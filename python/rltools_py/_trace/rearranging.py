"""NumPy's other functions that rearrange an array, written on those of `shapes` and on indexing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._trace.reductions import axes_of, resized
from rltools_py._trace.shapes import picked, reshape, shapes_alone
from rltools_py._trace.tracer import FUNCTIONS, Tracer, holds_a_tracer
from rltools_py._trace.views import View


def _fixed(name: str, value: Any) -> Any:
    if holds_a_tracer(value):
        raise TypeError(f"jit: {name} sets a shape, and so cannot be a traced value. Pass it as an integer.")
    return value


def ravel(a: Tracer, order: str = "C") -> Tracer:
    """Unlike a reshape, it copies whatever is not contiguous."""
    made = reshape(a, -1, order)
    if made.view and order == "C":
        made.view = made.view._replace(read=np.ravel, may_copy=True)
    return made


def split(function: Callable[..., Any], ary: Tracer, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    (axis,) = axes_of(ary.ndim, axis)
    parts = function(np.arange(ary.shape[axis]), _fixed("where to split", indices_or_sections))
    return [picked(ary, slice(part[0], part[-1] + 1) if len(part) else slice(0), axis) for part in parts]


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    x, (axis,) = (a.ravel(), (0,)) if axis is None else (a, axes_of(a.ndim, axis))
    if np.ndim(_fixed("repeats", repeats)) or repeats < 1:
        return picked(x, np.arange(x.shape[axis]).repeat(repeats), axis)
    wide = np.expand_dims(x, axis + 1)
    wide = np.broadcast_to(wide, resized(wide.shape, [axis + 1], repeats))
    return wide.reshape(resized(x.shape, [axis], -1)).copy()


def tile(A: Any, reps: Any) -> Any:
    counts = np.atleast_1d(_fixed("reps", reps)).tolist()
    ndim = max(A.ndim, len(counts))
    sizes, counts = [1] * (ndim - A.ndim) + [*A.shape], [1] * (ndim - len(counts)) + counts
    pairs = [*zip(counts, sizes, strict=True)]
    wide = np.broadcast_to(A.reshape([each for _, size in pairs for each in (1, size)]), np.ravel(pairs))
    return wide.reshape([count * size for count, size in pairs]).copy()


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """The shift may be a traced value."""
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape).copy()
    shifts, axes = (
        list(shift) if isinstance(shift, tuple | list) or np.ndim(shift) else [shift],
        np.ravel(axis).tolist(),
    )
    count = np.broadcast_shapes((len(shifts),), (len(axes),))[0]
    for steps, each in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        (each,) = axes_of(a.ndim, each)
        size = a.shape[each]
        if isinstance(steps, Tracer):
            a = picked(a, (np.arange(size) - steps) % size, each)
        else:
            cut = -steps % size
            a = np.concatenate([picked(a, slice(cut, None), each), picked(a, slice(cut), each)], each)
    return a


def flip(m: Tracer, axis: Any = None) -> Any:
    axes = axes_of(m.ndim, axis)
    return m[tuple(slice(None, None, -1 if each in axes else None) for each in range(m.ndim))]


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    first, second = axes_of(m.ndim, axes)
    turns = _fixed("k", k) % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return flipped.swapaxes(first, second) if turns % 2 else flipped


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise TypeError(
            f"jit: np.pad with mode={mode!r} cannot be traced, but constant, edge, wrap, reflect and symmetric."
        )
    fills = np.broadcast_to(FUNCTIONS["array"](constant_values).astype(array.dtype), (array.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(_fixed("pad_width", pad_width), (array.ndim, 2)).tolist()):
        positions = np.pad(np.arange(array.shape[axis]), widths, mode)  # type: ignore[call-overload]
        if mode != "constant":
            array = picked(array, positions, axis) if any(widths) else array.copy()
            continue
        before, after = (np.broadcast_to(fills[axis, i], resized(array.shape, [axis], widths[i])) for i in (0, 1))
        array = np.concatenate([before, array, after], axis)
    return array


def _triangle(keeps_lower: bool, m: Any, k: int = 0) -> Any:
    is_lower = np.tri(m.shape[-2:][0], m.shape[-1], _fixed("k", k) - (not keeps_lower), bool)
    return np.where(is_lower == keeps_lower, m, m.dtype.type(0))


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    steps = np.arange(np.diagonal(shapes_alone(a), offset, axis1, axis2).shape[-1])

    def read(base: Any) -> Any:
        return np.moveaxis(base, (axis1, axis2), (-2, -1))[..., steps + max(-offset, 0), steps + max(offset, 0)]

    return read(a).as_view(View(a, read, None)) if steps.size else read(a)


def diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if v.ndim == 2:
        return diagonal(v, k)
    return np.where(np.eye(len(v) + abs(k), k=k, dtype=bool), pad(v, (max(k, 0), max(-k, 0))), v.dtype.type(0))


def _at_least(ndim: int, *arrays: Any) -> Any:
    given = [x if isinstance(x, Tracer | np.ndarray) else FUNCTIONS["array"](x) for x in arrays]
    made = tuple(x[(*[None] * (ndim - x.ndim), ...)] for x in given)
    return made[0] if len(made) == 1 else made


def hstack(tup: Sequence[Any], *, dtype: Any = None) -> Any:
    parts = [_at_least(1, part) for part in tup]
    return np.concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


def column_stack(tup: Sequence[Any]) -> Any:
    return np.concatenate([part if np.ndim(part) > 1 else _at_least(2, part).T for part in tup], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate([_at_least(0, arr), _at_least(0, values)], axis)


def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(x, shape) for x in args)


FUNCTIONS |= {np.ravel: ravel, np.repeat: repeat, np.tile: tile, np.roll: roll, np.flip: flip, np.rot90: rot90}
FUNCTIONS |= {np.pad: pad, np.diagonal: diagonal, np.diag: diag, np.append: append}
FUNCTIONS |= {
    np.hstack: hstack,
    np.column_stack: column_stack,
    np.broadcast_arrays: broadcast_arrays,
    np.split: functools.partial(split, np.split),
    np.array_split: functools.partial(split, np.array_split),
    np.tril: functools.partial(_triangle, True),
    np.triu: functools.partial(_triangle, False),
    np.atleast_1d: functools.partial(_at_least, 1),
    np.atleast_2d: functools.partial(_at_least, 2),
    np.vstack: lambda tup, *, dtype=None: np.concatenate([_at_least(2, part) for part in tup], dtype=dtype),
    np.trace: lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1),
    np.flipud: lambda m: flip(m, 0),
    np.fliplr: lambda m: flip(m, 1),
}
