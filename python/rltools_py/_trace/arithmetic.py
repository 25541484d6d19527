"""NumPy's elementwise functions on tracers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import elementwise, joint_kind, tracers
from rltools_py._trace.trace import FLOAT64
from rltools_py._trace.tracer import FUNCTIONS, Tracer, owner_of

Traced = Callable[..., Any]


def keeping_kind(name: str) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        kind, storage = joint_kind(operands)
        if kind == "b" and name in ("subtract", "negative"):
            raise TypeError(f"np.{name} does not take bools. Use ^ or ~.")
        return elementwise("maximum" if (name, kind) == ("add", "b") else name, operands, kind, storage)

    return traced


def on_floats(name: str) -> Traced:
    return lambda *given: elementwise(name, tracers(given), "f", None)


def comparison(name: str, swapped: bool = False) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given[::-1] if swapped else given)
        return elementwise(name, operands, "b", joint_kind(operands)[1])

    return traced


def truth(x: Tracer) -> Tracer:
    return x if x.kind == "b" else x != 0


def where(condition: Any, x: Any, y: Any) -> Tracer:
    test, *choices = tracers([condition, x, y])
    return elementwise("where", [truth(test), *choices], *joint_kind(choices))


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    operands = tracers([a, -np.inf if low is None else low, np.inf if high is None else high])
    given = [x for x, each in zip(operands, (a, low, high), strict=True) if each is not None]
    return elementwise("clip", operands, *joint_kind(given))


def logical(name: str, takes_numbers: bool) -> Traced:
    def traced(*given: Any) -> Tracer:
        operands = tracers(given)
        if not takes_numbers and joint_kind(operands)[0] != "b":
            raise TypeError("jit: &, |, ^ and ~ can be traced on bools alone.")
        truths = [truth(x) for x in operands]
        return elementwise(name, tracers([*truths, False]) if name == "equal" else truths, "b", None)

    return traced


def power(x: Any, y: Any) -> Any:
    is_fixed = isinstance(y, int | float) or (isinstance(y, np.ndarray) and not y.ndim and owner_of(y) is None)
    if is_fixed and y in (0.5, 1, 2, 3, 4):
        base = x.astype(float) if np.asarray(y).dtype.kind == "f" else x.astype(int) if x.kind == "b" else x
        if y in (2, 4):
            return np.square(base if y == 2 else np.square(base))
        return np.sqrt(base) if y == 0.5 else base.copy() if y == 1 else base * np.square(base)
    return keeping_kind("power")(x, y)


def floor(x: Tracer) -> Tracer:
    return keeping_kind("floor")(x)


def remainder(x: Any, y: Any) -> Tracer:
    rest = keeping_kind("remainder")(x, y)
    return rest if rest.kind == "f" else where(rest == rest, rest, 0)  # NumPy's integers give 0 for a divisor of 0


def floor_divide(x: Any, y: Any) -> Tracer:
    whole, divisor = tracers([x - remainder(x, y), y])
    quotient = elementwise("divide", [whole, divisor], whole.kind, whole.storage)
    return floor(quotient + 0.5) if whole.kind == "f" else where(divisor == 0, 0, quotient)


def logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + softplus(-np.abs(np.where(x == y, 0.0, x - y)))  # equal infinities differ by NaN


def astype(x: Tracer, dtype: Any, *, copy: bool = True) -> Tracer:
    """Only the kind counts: floats are the trace's, and integers int64."""
    kind = np.dtype(dtype).kind.replace("u", "i")
    if kind not in "bif":
        raise TypeError(f"jit: an array of {np.dtype(dtype)} cannot be traced, expected real numbers.")
    if kind == "b":
        return truth(x).copy()
    if (x.kind, kind) == ("f", "i"):
        whole = stop_gradient(where(x < 0, -floor(-x), floor(x))).cast(FLOAT64)
        return Tracer(x.trace, whole.value, x.shape, whole.row_axes, "i", FLOAT64)
    return Tracer(x.trace, x.value, x.shape, x.row_axes, kind, x.storage)


stop_gradient, softplus = keeping_kind("stop_gradient"), on_floats("softplus")

for _name in ("add", "subtract", "multiply", "negative", "absolute", "sign", "square", "minimum", "maximum"):
    FUNCTIONS[getattr(np, _name)] = keeping_kind(_name)
for _name in ("divide", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "arctan2"):
    FUNCTIONS[getattr(np, _name)] = on_floats(_name)
for _name in ("less", "less_equal", "equal", "not_equal"):
    FUNCTIONS[getattr(np, _name)] = comparison(_name)
FUNCTIONS |= {
    np.greater: comparison("less", swapped=True),
    np.greater_equal: comparison("less_equal", swapped=True),
    np.where: where,
    np.clip: clip,
    np.power: power,
    np.floor: floor,
    np.ceil: lambda x: -floor(-x),
    np.remainder: remainder,
    np.floor_divide: floor_divide,
    np.logaddexp: logaddexp,
    np.positive: Tracer.copy,
    np.copy: Tracer.copy,
    np.reciprocal: lambda x: (1 / x).astype(x.dtype),
    np.isnan: lambda x: x != x,
    np.isfinite: lambda x: abs(x) < np.inf,
    "astype": astype,
    getattr(np, "astype", "astype"): astype,  # since NumPy 2
}
for _name, _on_numbers, _on_bools in (
    ("minimum", np.logical_and, np.bitwise_and),
    ("maximum", np.logical_or, np.bitwise_or),
    ("not_equal", np.logical_xor, np.bitwise_xor),
    ("equal", np.logical_not, np.invert),
):
    FUNCTIONS |= {_on_numbers: logical(_name, True), _on_bools: logical(_name, False)}
