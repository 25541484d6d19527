"""NumPy's operators, and the elementwise functions that have an op, on tracers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._trace import integers
from rltools_py._trace.broadcasting import (
    elementwise,
    float_storage,
    joint_integers,
    joint_kind,
    joint_storage,
    tracers,
)
from rltools_py._trace.operands import owner_of
from rltools_py._trace.trace import FLOAT64, INT64, PRECISE, UINT64
from rltools_py._trace.tracer import FUNCTIONS, Tracer
from rltools_py._trace.views import View

Traced = Callable[..., Any]


def keeping_kind(name: str, on_integers: Traced | None = None) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        kind, storage = joint_kind(operands)
        if kind == "i" and on_integers:
            return on_integers(*operands)
        if kind == "b" and name in ("subtract", "negative"):
            raise TypeError(f"np.{name} does not take bools. Use ^ or ~.")
        on_bools = {"add": "maximum", "multiply": "minimum"}.get(name, name)
        return elementwise(on_bools if kind == "b" else name, operands, kind, storage)

    return traced


def on_floats(name: str) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        return elementwise(name, operands, "f", float_storage(operands))

    return traced


def comparison(name: str, swapped: bool = False) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given[::-1] if swapped else given)
        if all(x.kind != "f" for x in operands) and any(x.has_all_bits for x in operands):
            return integers.compare(name, *operands)
        return elementwise(name, operands, "b", joint_kind(operands)[1])

    return traced


def truth(x: Tracer) -> Tracer:
    return x if x.kind == "b" else x != 0


def where(condition: Any, x: Any, y: Any) -> Tracer:
    test, *choices = tracers([condition, x, y])
    made = elementwise("where", [truth(test), *choices], *joint_storage(choices))
    made.is_array = True
    return made


def _integer_extreme(name: str, x: Any, y: Any) -> Tracer:
    integers.require_in_range([x, y], joint_integers([x, y]))
    if not x.has_all_bits and not y.has_all_bits:
        return elementwise(name, [x, y], "i", FLOAT64)
    chosen = where(x < y if name == "minimum" else y < x, x, y)
    return chosen.like(chosen.value)


def _integer_absolute(x: Any) -> Tracer:
    if x.dtype == np.int64 and not x.has_all_bits:
        return elementwise("absolute", [x], "i", FLOAT64)
    chosen = where(x < 0, integers.negative(x), x)
    return chosen.like(chosen.value)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    operands = tracers([a, -np.inf if low is None else low, np.inf if high is None else high])
    given = [x for x, each in zip(operands, (a, low, high), strict=True) if each is not None]
    return elementwise("clip", operands, *joint_kind(given))


def logical(name: str, on_integers: Traced | None = None) -> Traced:
    """With `on_integers`, it is one of the operators `& | ^ ~`."""

    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        if on_integers and joint_kind(operands)[0] != "b":
            return bitwise(on_integers)(*operands)
        truths = [truth(x) for x in operands]
        return elementwise(name, tracers([*truths, False]) if name == "equal" else truths, "b", None)

    return traced


def bitwise(function: Traced) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        if joint_kind(operands)[0] == "f":
            raise TypeError("&, |, ^, ~, << and >> take bools, or integers that one dtype holds. Use astype.")
        return function(*operands)

    return traced


def power(x: Any, y: Any) -> Any:
    is_fixed = isinstance(y, int | float) or (isinstance(y, np.ndarray) and not y.ndim and owner_of(y) is None)
    if joint_kind(tracers([x, y]))[0] != "f":
        return integers.power(*tracers([x, y]))
    if is_fixed and y in (0.5, 1, 2, 3, 4):
        base = x.astype(float)
        if y in (2, 4):
            return np.square(base if y == 2 else np.square(base))
        return np.sqrt(base) if y == 0.5 else base if y == 1 else base * np.square(base)
    return on_floats("power")(x, y)


def floor(x: Tracer) -> Tracer:
    return on_floats("floor")(x) if x.kind == "f" else x


def divmod(x: Any, y: Any) -> tuple[Tracer, Tracer]:
    x, y = tracers([x, y])
    if joint_kind([x, y])[0] != "f":
        quotient, rest = integers.divmod(x, y)
        return quotient.like(quotient.value), rest.like(rest.value)
    rest = on_floats("remainder")(x, y)
    quotient = where(y == 0, x, x - rest) / y
    return floor(where(abs(rest) == np.inf, -1.0, quotient) + 0.5), rest


def logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + softplus(-np.abs(np.where(x == y, 0.0, x - y)))  # equal infinities differ by NaN


def _rounded_to_float16(x: Any) -> Tracer:
    fixed = stop_gradient(x)
    spacing = np.exp2(np.floor(np.log2(abs(fixed))).clip(-14, 15) - 10)
    change = np.where(abs(fixed) < 65520, np.rint(fixed / spacing) * spacing - fixed, np.sign(fixed) * np.inf)
    return x + change


def astype(x: Tracer, dtype: Any, *, copy: bool = True) -> Tracer:
    """All floats are the trace's, unless they are PRECISE."""
    target = np.dtype(dtype)
    if target.kind not in "biuf":
        raise TypeError(f"jit: an array of {target} cannot be traced, expected real numbers.")
    if target == x.dtype and not copy:
        return x.as_view(View(x, lambda base: base[...], lambda _, numbers: numbers))
    made = _to_floats(x, target) if target.kind == "f" else truth(x) if target.kind == "b" else _to_integers(x, target)
    is_narrow = made.storage is not None and made.storage.kind in "biu" and made.storage is not INT64
    made = (made.promoted() if is_narrow and not made.is_in_own_dtype else made).alias()
    made.is_array = x.is_array
    return made


def _to_floats(x: Tracer, dtype: np.dtype[Any]) -> Tracer:
    if x.kind != "f":
        x = x.rounded_to_float64() if x.has_all_bits else x
        x = Tracer(x.trace, x.value, x.shape, x.row_axes, "f", x.storage)
    if x.storage is PRECISE and dtype.itemsize < 8:
        x = x.cast(None)
    return _rounded_to_float16(x) if dtype.itemsize == 2 else x


def _to_integers(x: Tracer, dtype: np.dtype[Any]) -> Tracer:
    if x.is_in_own_dtype and x.dtype == dtype:
        return x
    keeps_numbers = np.can_cast(x.dtype, dtype) or (x.kind == "f" and dtype == np.int64)
    if x.kind == "f":
        whole = on_floats("truncate")(x).cast(FLOAT64)
        x = Tracer(x.trace, whole.value, x.shape, whole.row_axes, "i", FLOAT64)
    if not keeps_numbers or dtype == UINT64:
        return integers.wrapped(x, np.dtype(dtype.name))
    made = Tracer(x.trace, x.value, x.shape, x.row_axes, "i", x.storage)
    made.integer_dtype = np.dtype(dtype.name)
    return made


def _exactly(name: str) -> Traced:
    return functools.partial(integers.exactly, name)


stop_gradient, softplus = keeping_kind("stop_gradient", lambda x: x.copy()), on_floats("softplus")

for _name in ("divide", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "arctan2"):
    FUNCTIONS[getattr(np, _name)] = on_floats(_name)
for _name in ("less", "less_equal", "equal", "not_equal"):
    FUNCTIONS[getattr(np, _name)] = comparison(_name)
for _name in ("add", "subtract", "multiply", "negative"):
    FUNCTIONS[getattr(np, _name)] = keeping_kind(_name, getattr(integers, _name))
for _name in ("minimum", "maximum"):
    FUNCTIONS[getattr(np, _name)] = keeping_kind(_name, functools.partial(_integer_extreme, _name))
FUNCTIONS |= {
    np.absolute: keeping_kind("absolute", _integer_absolute),
    np.sign: keeping_kind("sign", lambda x: ((x > 0).astype(int) - (x < 0)).astype(x.dtype)),
    np.square: keeping_kind("square", lambda x: integers.multiply(x, x)),
    np.greater: comparison("less", swapped=True),
    np.greater_equal: comparison("less_equal", swapped=True),
    np.where: where,
    np.clip: clip,
    np.power: power,
    np.floor: floor,
    np.ceil: lambda x: -floor(-x) if x.kind == "f" else x,
    np.divmod: divmod,
    np.remainder: lambda x, y: divmod(x, y)[1],
    np.floor_divide: lambda x, y: divmod(x, y)[0],
    np.logaddexp: logaddexp,
    np.positive: lambda x: x,
    np.reciprocal: lambda x: (1 / x).astype(x.dtype),
    np.isnan: lambda x: x != x,
    np.isfinite: lambda x: abs(x.astype(float)) < np.inf,
    np.logical_and: logical("minimum"),
    np.logical_or: logical("maximum"),
    np.logical_xor: logical("not_equal"),
    np.logical_not: logical("equal"),
    np.bitwise_and: logical("minimum", _exactly("bitwise_and")),
    np.bitwise_or: logical("maximum", _exactly("bitwise_or")),
    np.bitwise_xor: logical("not_equal", _exactly("bitwise_xor")),
    np.invert: logical("equal", integers.invert),
    np.left_shift: bitwise(_exactly("left_shift")),
    np.right_shift: bitwise(integers.right_shift),
    "astype": astype,
    getattr(np, "astype", "astype"): astype,  # since NumPy 2
}
