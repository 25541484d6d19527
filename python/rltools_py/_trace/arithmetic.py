"""NumPy's elementwise functions on stand-ins."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import elementwise, joint_kind, stand_ins
from rltools_py._trace.stand_in import FUNCTIONS, StandIn

Traced = Callable[..., StandIn]


def keeping_kind(name: str) -> Traced:
    def traced(*given: Any) -> StandIn:
        operands = stand_ins(given)
        return elementwise(name, operands, *joint_kind(operands))

    return traced


def on_floats(name: str) -> Traced:
    return lambda *given: elementwise(name, stand_ins(given), "f", None)


def comparison(name: str, swapped: bool = False) -> Traced:
    def traced(*given: Any) -> StandIn:
        operands = stand_ins(given[::-1] if swapped else given)
        return elementwise(name, operands, "b", joint_kind(operands)[1])

    return traced


def truth(x: StandIn) -> StandIn:
    return x if x.kind == "b" else x != 0


def where(condition: Any, x: Any, y: Any) -> StandIn:
    test, *choices = stand_ins([condition, x, y])
    return elementwise("where", [truth(test), *choices], *joint_kind(choices))


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> StandIn:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    return keeping_kind("clip")(a, -np.inf if low is None else low, np.inf if high is None else high)


stop_gradient, softplus = keeping_kind("stop_gradient"), on_floats("softplus")

for _name in ("add", "subtract", "multiply", "negative", "absolute", "sign", "square", "minimum", "maximum"):
    FUNCTIONS[getattr(np, _name)] = keeping_kind(_name)
for _name in ("divide", "exp", "expm1", "log", "log1p", "sqrt", "tanh"):
    FUNCTIONS[getattr(np, _name)] = on_floats(_name)
for _name in ("less", "less_equal", "equal", "not_equal"):
    FUNCTIONS[getattr(np, _name)] = comparison(_name)
FUNCTIONS |= {
    np.greater: comparison("less", swapped=True),
    np.greater_equal: comparison("less_equal", swapped=True),
    np.where: where,
    np.clip: clip,
}
