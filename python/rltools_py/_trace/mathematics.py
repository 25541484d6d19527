"""NumPy's other elementwise functions, written on those of `arithmetic`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.arithmetic import stop_gradient
from rltools_py._trace.broadcasting import joint_kind, tracers
from rltools_py._trace.reductions import root
from rltools_py._trace.tracer import FUNCTIONS, Tracer


def _floats(*given: Any) -> list[Any]:
    return [x.astype(float) for x in tracers(given)]


def rint(x: Any) -> Any:
    """A half goes to the even side."""
    (x,) = _floats(x)
    below = np.floor(x)
    rest, is_odd = x - below, np.floor(below / 2) * 2 != below
    return below + ((rest > 0.5) | ((rest == 0.5) & is_odd))


def round_to(a: Any, decimals: int = 0) -> Any:
    if a.kind != "f" and decimals >= 0:
        return a
    scale = 10.0 ** abs(decimals)
    return (rint(a * scale) / scale if decimals > 0 else rint(a / scale) * scale).astype(a.dtype)


def logarithm(base: float, x: Any) -> Any:
    """Exact at the powers of the base, so that `floor(log2(8))` is 3."""
    (x,) = _floats(x)
    near = np.log(x) / math.log(base)
    whole = np.floor(stop_gradient(near) + 0.5)
    return near + np.where((base**whole == x) & np.isfinite(whole), whole - stop_gradient(near), 0.0)


def hypot(x: Any, y: Any) -> Any:
    """Scaled where a square would overflow or vanish in float32."""
    x, y = _floats(x, y)
    larger = stop_gradient(np.maximum(abs(x), abs(y)))
    scale = np.where(((larger > 1e18) & (larger < np.inf)) | ((larger < 1e-18) & (larger > 0)), larger, 1.0)
    length = root(np.square(x / scale) + np.square(y / scale))
    return scale * np.where(np.isinf(x) | np.isinf(y), np.inf, length)


def fmod(x: Any, y: Any) -> Any:
    """With the sign of `x`."""
    x, y = tracers([x, y])
    if joint_kind([x, y])[0] == "f":
        return np.where(x < 0, -1.0, 1.0) * (abs(x.astype(float)) % abs(y.astype(float)))
    rest = x % y
    return np.subtract(rest, np.where((rest != 0) & ((x < 0) != (y < 0)), y, np.zeros_like(rest)), dtype=rest.dtype)


def signbit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0) if x.kind == "f" else x < 0


def copysign(x: Any, y: Any) -> Any:
    x, y = _floats(x, y)
    return abs(x) * np.where(signbit(y), -1.0, 1.0)


def heaviside(x: Any, y: Any) -> Any:
    x, y = _floats(x, y)
    return np.where(x == 0, y, np.maximum(np.sign(x), 0.0))


def _largest_float(x: Tracer) -> Tracer:
    """Of the trace's dtype, which a later component may still change."""
    trace = x.trace
    (value,) = trace.record(
        "constant", lambda graph, _: [graph.number(trace.native(None), float(np.finfo(trace.dtype).max))]
    )
    return Tracer(trace, value, (), ())


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x
    if x.kind == "f":
        highest: Any = _largest_float(x)
        result = np.where(x == np.inf, highest if posinf is None else posinf, x)
        result = np.where(x == -np.inf, -highest if neginf is None else neginf, result)
        result = np.where(np.isnan(x), nan, result)
    if not copy and not x.is_scalar:
        x[...] = result
    return result.like(result.value)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = _floats(a, b)
    result = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return result | (np.isnan(x) & np.isnan(y)) if equal_nan else result


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    result, *given = tracers([default, *condlist, *choicelist])
    for condition, choice in reversed([*zip(given, given[len(condlist) :], strict=False)]):
        if condition.kind != "b":
            raise TypeError(f"np.select: a condition is {condition.dtype}, expected bools.")
        result = FUNCTIONS[np.where](condition, choice, result)
    return result


def _cosine_of(sine: Any) -> Any:
    return np.sqrt((1.0 - sine) * (1.0 + sine))


def _scaled(factor: float, x: Any) -> Any:
    return x * factor


FUNCTIONS |= {np.rint: rint, np.round: round_to, np.around: round_to, np.hypot: hypot, np.fmod: fmod, np.select: select}
FUNCTIONS |= {np.copysign: copysign, np.heaviside: heaviside, np.nan_to_num: nan_to_num, np.isclose: isclose}
FUNCTIONS |= dict.fromkeys((np.deg2rad, np.radians), functools.partial(_scaled, math.pi / 180))
FUNCTIONS |= dict.fromkeys((np.rad2deg, np.degrees), functools.partial(_scaled, 180 / math.pi))
FUNCTIONS |= {
    np.trunc: lambda x: np.sign(x) * np.floor(abs(x)) if x.kind == "f" else x,
    np.tan: lambda x: np.sin(x) / np.cos(x),
    np.arctan: lambda x: np.arctan2(x, 1.0),
    np.arcsin: lambda x: np.arctan2(x, _cosine_of(x)),
    np.arccos: lambda x: np.arctan2(_cosine_of(x), x),
    np.sinh: lambda x: (np.expm1(x) - np.expm1(-1.0 * x)) / 2,
    np.cosh: lambda x: (np.exp(x) + np.exp(-1.0 * x)) / 2,
    np.arctanh: lambda x: (np.log1p(x) - np.log1p(-1.0 * x)) / 2,
    np.log2: functools.partial(logarithm, 2.0),
    np.log10: functools.partial(logarithm, 10.0),
    np.exp2: lambda x: 2.0**x,
    np.fabs: lambda x: abs(x.astype(float)),
    np.isinf: lambda x: abs(x.astype(float)) == np.inf,
    np.allclose: lambda *arguments, **options: isclose(*arguments, **options).all(),
}
