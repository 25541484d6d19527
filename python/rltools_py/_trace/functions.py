"""Functions that NumPy lacks, for stand-ins and plain arrays. Importing this makes NumPy's own traceable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._trace import arithmetic, indexing, products, shapes  # noqa: F401
from rltools_py._trace.stand_in import StandIn, as_traced, constant, owner_of
from rltools_py._trace.trace import FLOAT64, Trace


def _operand(call: str, name: str, x: Any) -> Any:
    """A stand-in, also for a component's view in a trace, or else an array."""
    if isinstance(x, StandIn):
        return x
    array = _checks.array(call, name, x)
    return array if owner_of(array) is None else as_traced(array)


def numbers(call: str, name: str, x: Any) -> Any:
    """A stand-in, or else an array of floats: float32 if it is that or narrower, and else float64."""
    array = _operand(call, name, x)
    if isinstance(array, StandIn):
        return array if array.kind == "f" else array.astype(float)
    is_single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return array.astype(np.float32 if is_single else np.float64, copy=False)


def setting(trace: Trace, call: str, name: str, given: Any, low: float, high: float) -> int:
    """The value of a float64 that an effect takes. The effect checks the range of a run-time one."""
    if not isinstance(given, StandIn):
        return trace.constant(np.array(_checks.real(call, name, given, low, high)), FLOAT64, 1)
    if given.size != 1:
        raise ValueError(f"{call}: {name} has shape {given.shape}, expected a number.")
    return constant(trace, given).held_as(FLOAT64).value


def stop_gradient(x: Any) -> Any:
    """The same numbers, through which no gradient flows."""
    array = _operand("stop_gradient", "x", x)
    return arithmetic.stop_gradient(array) if isinstance(array, StandIn) else array.copy()[()]


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """`x - logsumexp(x)` along the axis."""
    x = numbers("log_softmax", "x", x)
    shifted = x - stop_gradient(x.max(axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x: Any, axis: Any = -1) -> Any:
    """`exp(x) / exp(x).sum(axis)`, without overflow."""
    x = numbers("softmax", "x", x)
    weights = np.exp(x - stop_gradient(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


def logsumexp(x: Any, axis: Any = -1, keepdims: bool = False) -> Any:
    """`log(exp(x).sum(axis))`, without overflow."""
    x = numbers("logsumexp", "x", x)
    highest = stop_gradient(x.max(axis, keepdims=True))
    shift = np.where(np.isfinite(highest), highest, np.zeros_like(highest))
    with np.errstate(divide="ignore", over="ignore"):
        total = shift + np.log(np.exp(x - shift).sum(axis, keepdims=True))
    return total if keepdims else np.squeeze(total, axis)[()]


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, without overflow."""
    x = numbers("softplus", "x", x)
    return arithmetic.softplus(x) if isinstance(x, StandIn) else np.logaddexp(x, np.zeros_like(x))


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    x = numbers("sigmoid", "x", x)
    return arithmetic.on_floats("sigmoid")(x) if isinstance(x, StandIn) else np.exp(-softplus(-x))


def huber(x: Any, delta: Any = 1.0) -> Any:
    """For each number, `x**2 / 2` up to `abs(x) = delta`, and `delta * (abs(x) - delta / 2)` beyond."""
    x, delta = numbers("huber", "x", x), numbers("huber", "delta", delta)
    if not isinstance(delta, StandIn) and not (delta > 0).all():
        raise _checks.wrong_value("huber", "delta", delta.tolist(), "a number above 0")
    if isinstance(x, StandIn) or isinstance(delta, StandIn):
        return arithmetic.on_floats("huber")(x, delta)
    near = np.minimum(np.abs(x), delta.astype(x.dtype))
    return near * (np.abs(x) - near / 2)


def gradients(results: Sequence[StandIn], seeds: Sequence[StandIn], targets: Sequence[StandIn]) -> list[StandIn]:
    """Each target's gradient, given each result's. All are floats, and every target reaches a result."""
    count = len(results)

    def how(graph: core.Graph, values: list[int]) -> list[int]:
        return graph.gradient(values[:count], values[count : 2 * count], values[2 * count :], [])

    made = results[0].trace.emit("gradient", [x.value for x in (*results, *seeds, *targets)], (), len(targets), how)
    return [target.like(value) for target, value in zip(targets, made, strict=True)]
