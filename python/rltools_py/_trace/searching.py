"""NumPy's functions that look numbers up, on tracers."""

import math
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import checked, tracers
from rltools_py._trace.operands import constant
from rltools_py._trace.reductions import axes_of
from rltools_py._trace.shapes import picked
from rltools_py._trace.tracer import FUNCTIONS, Tracer


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x, (axis,) = (a.ravel(), (0,)) if axis is None else (a, axes_of(a.ndim, axis))
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is {mode!r}, expected 'raise', 'wrap' or 'clip'")
    given, size = FUNCTIONS["array"](indices), x.shape[axis]
    given = given.astype(int) if given.dtype == bool or not given.size else given
    return picked(x, given if mode == "raise" else given % size if mode == "wrap" else given.clip(0, size - 1), axis)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    """A binary search, in which NaN comes last."""
    ordered: Any
    values: Any
    ordered, values = tracers([a, v])
    if side not in ("left", "right") or ordered.ndim != 1:
        raise ValueError(
            f"np.searchsorted takes one sorted axis and 'left' or 'right', not {ordered.shape} and {side!r}"
        )
    count, size = np.zeros_like(values, int), len(ordered)
    for step in 2 ** np.arange(size.bit_length())[::-1]:
        seen = ordered[np.minimum(count + step, size) - 1]
        is_before = ~(seen >= values) & ~np.isnan(seen) if side == "left" else (seen <= values) | np.isnan(values)
        count = count + (is_before & (count + step <= size)) * int(step)
    return count


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values: Any
    edges: Any
    values, edges = tracers([x, bins])
    side, steps = "left" if right else "right", np.diff(edges.astype(float))
    rises = (steps >= 0).all()
    edges = checked(edges, rises | (steps <= 0).all(), "np.digitize: the bins must rise or fall throughout.")
    found = searchsorted(np.where(rises, edges, edges[::-1]), values, side)
    return found + np.where(rises, 0, len(edges) - 2 * found)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (each.astype(float) for each in tracers([x, xp, fp]))
    if xp.ndim != 1 or xp.shape != fp.shape:
        raise ValueError(
            f"np.interp: xp and fp have shapes {xp.shape} and {fp.shape}, expected one axis of one length."
        )
    below = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    above = np.minimum(below + 1, len(xp) - 1)
    share = (x.clip(xp[0], xp[-1]) - xp[below]) / np.where(above == below, 1.0, xp[above] - xp[below])
    within = fp[below] + share * (fp[above] - fp[below])
    result: Any = np.where(x > xp[-1], fp[-1] if right is None else right, within)
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    return result.like(result.value)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    values: Any = tracers([x, 0 if weights is None else weights])[0]
    if isinstance(minlength, Tracer) or minlength < 1:
        raise TypeError("jit: np.bincount needs a fixed minlength, which no value may reach, since that is its shape.")
    if values.ndim != 1 or values.kind == "f" or (weights is not None and np.shape(weights) != values.shape):
        raise ValueError("np.bincount takes integers on one axis, and as many weights.")
    message = f"np.bincount: a value is not from 0 to below the minlength of {minlength}."
    counts = FUNCTIONS["array"](np.zeros(minlength, int if weights is None else float))
    values = checked(values.astype(int), (values >= 0) & (values < minlength), message)
    np.add.at(counts, values, 1 if weights is None else weights)
    return counts


def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    values, tests = tracers([element, test_elements if np.size(test_elements) else np.nan])
    found = (values[..., None] == tests.ravel()).any(-1)
    return ~found if invert else found


def unravel_index(indices: Tracer, shape: Any, order: str = "C") -> tuple[Any, ...]:
    sizes, given = np.ravel(shape).tolist(), constant(indices.trace, indices).astype(int)
    if indices.kind == "f":
        raise TypeError("only int indices permitted")
    if order == "F":
        return unravel_index(indices, sizes[::-1])[::-1]
    message = f"np.unravel_index: an index is out of bounds for an array of size {math.prod(sizes)}."
    valid: Any = checked(given, (given >= 0) & (given < math.prod(sizes)), message)
    return tuple(valid // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


FUNCTIONS |= {np.take: take, np.searchsorted: searchsorted, np.digitize: digitize, np.interp: interp}
FUNCTIONS |= {np.bincount: bincount, np.isin: isin, np.unravel_index: unravel_index}
