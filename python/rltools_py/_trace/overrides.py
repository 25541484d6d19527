"""Takes NumPy's calls on tracers to the functions that trace them, with the keywords that many of those share."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._trace import aliasing
from rltools_py._trace.broadcasting import broadcast
from rltools_py._trace.operands import constant
from rltools_py._trace.source_lines import users_frame
from rltools_py._trace.tracer import FUNCTIONS, Tracer, is_empty

# With `dtype=`, these convert their operand first.
_CONVERTING = {np.sum, np.prod, np.mean, np.var, np.std, np.cumsum, np.cumprod, np.nansum, np.nanmean, np.trace}
# If an operand of these is empty, the numbers of the others do not matter.
_SETTLED_BY_EMPTY = {np.where, np.clip, np.dot, np.einsum, np.outer, np.tensordot, np.take_along_axis, np.isclose}
_SETTLED_BY_EMPTY |= {np.isin, np.searchsorted, np.digitize, np.interp}
_WARNED_LINES: dict[str, dict[Any, Any]] = {}


def _traced(key: Any, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if key not in FUNCTIONS:
        raise TypeError(f"jit: {name} cannot be traced. The manual lists the functions that can.")
    try:
        result = FUNCTIONS[key](*arguments, **options)
    except TypeError:
        _require_arguments(FUNCTIONS[key], name, arguments, options)
        raise
    if not isinstance(result, Tracer):
        return result
    if any(result is each for each in arguments):
        return result.alias()
    if result.source is None and any(isinstance(x, Tracer) and x._value == result._value for x in arguments):
        result.value = result.trace.alias(result.value)
    return result


def _require_arguments(
    traced: Callable[..., Any], name: str, arguments: Sequence[Any], options: dict[str, Any]
) -> None:
    try:
        inspect.signature(traced).bind(*arguments, **options)
    except TypeError as error:
        raise TypeError(f"jit: {name} cannot be traced with these arguments ({error}).") from None


def _called_on_zeros(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    plain = [np.broadcast_to(x.dtype.type(0), x.shape) if isinstance(x, Tracer) else x for x in arguments]
    return function(*plain, **options)


def _store(out: Any, result: Any, mask: Any = True) -> Tracer:
    target = aliasing.target(out)
    numbers = constant(target.trace, result)
    aliasing.require_fit(target, numbers)
    numbers = broadcast(numbers.astype(target.dtype), target.shape)
    aliasing.overwrite(target, numbers if mask is True else FUNCTIONS[np.where](mask, numbers, target))
    return target


def _warn_of_wrapping(ufunc: np.ufunc, result: Any) -> None:
    if ufunc not in (np.add, np.subtract, np.multiply) or result.kind != "i" or result.dtype.itemsize > 2:
        return
    if line := users_frame():
        message = (
            f"jit: this result is {result.dtype}, and wraps around as in NumPy. To widen it, use astype(int) first."
        )
        file = line[0].co_filename
        warnings.warn_explicit(message, UserWarning, file, line[1], registry=_WARNED_LINES.setdefault(file, {}))


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name, (out, *more) = f"np.{ufunc.__name__}", options.pop("out", [None])
    if method == "at":
        return _traced((ufunc, method), f"{name}.at", (aliasing.target(inputs[0]), *inputs[1:]), options)
    if any(map(is_empty, inputs)):
        result = _called_on_zeros(getattr(ufunc, method), inputs, options)
        return result if out is None else out if is_empty(out) else _store(out, result)
    dtype, mask = options.pop("dtype", None), options.pop("where", True) if method == "__call__" else True
    if more or (out is None and mask is not True):
        raise TypeError(f"jit: {name} can be traced with one array for out=, which where= needs too.")
    if dtype is not None:
        trace = next(x.trace for x in (*inputs, out, mask) if isinstance(x, Tracer))
        inputs = [constant(trace, x).astype(dtype) for x in inputs]
    elif not any(isinstance(x, Tracer) for x in inputs):
        trace = next(x.trace for x in (out, mask, *options.values()) if isinstance(x, Tracer))
        inputs = [constant(trace, x) for x in inputs]
    if method == "outer":
        first = inputs[0] if isinstance(inputs[0], Tracer) else np.asarray(inputs[0])
        inputs, method = [first[(..., *[None] * np.ndim(inputs[1]))], inputs[1]], "__call__"
    if method != "__call__":
        result = _traced((ufunc, method), f"{name}.{method}", inputs, options)
        result = result if dtype is None else result.astype(dtype)
    else:
        result = _traced(ufunc, name, inputs, options)
        if out is None and dtype is None:
            _warn_of_wrapping(ufunc, result)
    return result if out is None else _store(out, result, mask)


def in_place(ufunc: np.ufunc, x: Tracer, other: Any) -> Any:
    """For `+=` and the like, which give a scalar's name a new value."""
    if x.is_scalar and not is_empty(other):
        return _traced(ufunc, f"np.{ufunc.__name__}", (x, other), {})
    return ufunc(x, other) if x.is_scalar else ufunc(x, other, out=x)


def call_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    name, options = f"np.{function.__name__}", dict(options)
    if function in _SETTLED_BY_EMPTY and any(map(is_empty, arguments)):
        return _called_on_zeros(function, arguments, options)
    out = options.pop("out", None)
    dtype = options.pop("dtype", None) if function in _CONVERTING else None
    if dtype is not None:
        arguments = [arguments[0].astype(dtype), *arguments[1:]]
    result = _traced(function, name, arguments, options)
    result = result if dtype is None else result.astype(dtype)
    return result if out is None else _store(out, result)


FUNCTIONS |= {"ufunc": call_ufunc, "function": call_function, "in place": in_place}
