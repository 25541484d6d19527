"""NumPy's other functions along an axis, and the reductions' keywords, written on those of `reductions`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._trace import reductions
from rltools_py._trace.broadcasting import checked, tracers
from rltools_py._trace.reductions import axes_of, resized, widened
from rltools_py._trace.shapes import picked
from rltools_py._trace.tracer import FUNCTIONS, Tracer


def _last(a: Any, axis: Any) -> Any:
    """With those axes as one, at the end."""
    axes = axes_of(a.ndim, axis)
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: a.ndim - len(axes)], -1)


def _kept(result: Any, a: Any, axis: Any, keepdims: bool, leading: tuple[int, ...] = ()) -> Any:
    return result.reshape(*leading, *resized(a.shape, axes_of(a.ndim, axis))).copy() if keepdims else result


def _product(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Half by half, so that its gradient is right at zeros too."""
    x = _last(widened(a), axis)
    while (half := x.shape[-1] // 2) > 0:
        x = np.concatenate([x[..., :half] * x[..., half : 2 * half], x[..., 2 * half :]], -1)
    return _kept(x[..., 0].copy() if x.ndim > 1 else x[0], a, axis, keepdims)


def _reduction(function: Callable[..., Any], combine: Callable[..., Any], identity: Any) -> Callable[..., Any]:
    def traced(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
        if where is not True:
            if identity is None and initial is None:
                raise ValueError("this reduction has no identity, so to use a where mask one has to specify 'initial'")
            a, where = tracers([a, where])
            filling = FUNCTIONS["array"](initial if identity is None else identity, a.dtype)
            a = np.where(np.broadcast_to(where, a.shape), a, filling)
        result = function(a, axis, keepdims=keepdims)
        return result if initial is None else combine(result, FUNCTIONS["array"](initial, result.dtype))

    return traced


def mean(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    if where is True:
        return reductions.mean(a, axis, keepdims=keepdims)
    a, where = tracers([a, where])
    count = np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)
    return a.astype(float).sum(axis, keepdims=keepdims, where=where) / count


def var(
    a: Any,
    axis: Any = None,
    *,
    ddof: float = 0,
    correction: float | None = None,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    if correction is not None and ddof:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    ddof = ddof if correction is None else correction
    if where is True:
        return reductions.var(a, axis, ddof=ddof, keepdims=keepdims)
    a, where = tracers([a, where])
    deviations = np.where(where, a - mean(a, axis, keepdims=True, where=where), 0.0)
    count = np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)
    return np.square(deviations).sum(axis, keepdims=keepdims) / np.maximum(count - ddof, 0)


def accumulate(combine: Callable[[Any, Any], Any], a: Any, axis: int | None = 0) -> Any:
    """Each of a logarithmic number of steps doubles the span that a number covers."""
    x, (axis,) = (a.ravel(), (0,)) if axis is None else (a, axes_of(a.ndim, axis))
    span = 1
    while span < x.shape[axis]:
        joined = combine(picked(x, slice(-span), axis), picked(x, slice(span, None), axis))
        x, span = np.concatenate([picked(x, slice(span), axis), joined], axis), 2 * span
    return x.copy()


def _later_unless(wins: Callable[[Any, Any], Any], earlier: Any, later: Any) -> Any:
    """A tie's gradient goes to the later one, as in torch's `cummax`."""
    return np.where(wins(earlier, later) | np.isnan(earlier), earlier, later)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    (axis,) = axes_of(np.ndim(a), axis)
    edge = resized(np.shape(a), [axis])
    parts = [x if np.ndim(x) else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None]
    x = np.concatenate(parts, axis) if n and len(parts) > 1 else a
    for _ in range(n):
        later, earlier = picked(x, slice(1, None), axis), picked(x, slice(-1), axis)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


_POSITIONS: dict[str, Callable[[Any], Any]] = {"linear": np.positive, "lower": np.floor, "higher": np.ceil}
_POSITIONS |= {"nearest": np.rint, "midpoint": lambda at: (np.floor(at) + np.ceil(at)) / 2}


def quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    if method not in _POSITIONS:
        raise TypeError(f"jit: a quantile with method={method!r} cannot be traced, but {', '.join(_POSITIONS)}.")
    a, q = tracers([a, q])[0], q if isinstance(q, Tracer) else np.asarray(q, float)
    is_valid, message = (q >= 0) & (q <= 1), "Quantiles must be in the range [0, 1], and percentiles in [0, 100]."
    if isinstance(q, Tracer):
        q = checked(q, is_valid, message)
    elif not is_valid.all():
        raise ValueError(message)
    ordered = np.moveaxis(np.sort(_last(a, axis)), -1, 0)
    position = _POSITIONS[method](q * (len(ordered) - 1))
    result, above = (ordered[each(position).astype(int)] for each in (np.floor, np.ceil))
    if method in ("linear", "midpoint"):
        share = (position - np.floor(position))[(..., *[None] * (ordered.ndim - 1))]
        result, above = result.astype(float), above.astype(float)
        result = result + np.where(above == result, 0.0, above - result) * share
    if a.kind == "f":
        result = np.where(np.isnan(ordered[-1]), np.nan, result)
    return _kept(result.like(result.value), a, axis, keepdims, q.shape)


def percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return quantile(a, np.divide(q, 100), axis, method=method, keepdims=keepdims)


def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        return (result, np.full_like(result, a.size / result.size)) if returned else result
    x, w = (each.astype(float) for each in tracers([a, weights]))
    if w.shape != x.shape:
        axes = axes_of(x.ndim, axis)
        if axis is None or w.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"weights of shape {w.shape} fit neither an array of shape {x.shape} nor its axis {axis}")
        w = w.transpose(np.argsort(axes)).reshape([size if each in axes else 1 for each, size in enumerate(x.shape)])
    total: Any = np.broadcast_to(w, x.shape).sum(axis, keepdims=keepdims)
    total = checked(total, total != 0, "np.average: the weights sum to zero, and cannot be normalized.")
    result = (x * w).sum(axis, keepdims=keepdims) / total
    return (result, total) if returned else result


def _ignoring_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    def traced(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
        return function(a, axis, keepdims=keepdims, where=~np.isnan(a) & where)

    return traced


def _along_the_first_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda array, axis=0, **options: function(array, axis, **options)


for _names, _ufunc, _function, _identity in (
    ((np.sum,), np.add, reductions.sum, 0),
    ((np.prod,), np.multiply, _product, 1),
    ((np.max, np.amax), np.maximum, reductions.extreme("max"), None),
    ((np.min, np.amin), np.minimum, reductions.extreme("min"), None),
    ((np.any,), np.logical_or, reductions.any_of, False),
    ((np.all,), np.logical_and, reductions.all_of, True),
):
    FUNCTIONS |= dict.fromkeys(_names, _reduction(_function, _ufunc, _identity))
    FUNCTIONS[_ufunc, "reduce"] = _along_the_first_axis(FUNCTIONS[_names[0]])
FUNCTIONS |= {np.mean: mean, np.var: var, np.diff: diff, np.quantile: quantile, np.percentile: percentile}
FUNCTIONS |= {np.average: average, np.nansum: _ignoring_nan(np.sum), np.nanmean: _ignoring_nan(np.mean)}
FUNCTIONS |= {
    np.std: functools.wraps(var)(lambda *arguments, **options: reductions.root(var(*arguments, **options))),
    np.cumprod: lambda a, axis=None: accumulate(np.multiply, widened(a), axis),
    np.median: lambda a, axis=None, *, keepdims=False: quantile(a, 0.5, axis, keepdims=keepdims),
    np.ptp: lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims),
    (np.add, "accumulate"): _along_the_first_axis(np.cumsum),
    (np.multiply, "accumulate"): _along_the_first_axis(np.cumprod),
    (np.maximum, "accumulate"): functools.partial(accumulate, functools.partial(_later_unless, np.greater)),
    (np.minimum, "accumulate"): functools.partial(accumulate, functools.partial(_later_unless, np.less)),
    (np.logical_or, "accumulate"): lambda array, axis=0: accumulate(np.logical_or, array != 0, axis),
    (np.logical_and, "accumulate"): lambda array, axis=0: accumulate(np.logical_and, array != 0, axis),
}
