"""Functions that NumPy lacks, for tracers and plain arrays."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._trace import arithmetic
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.operands import as_traced, constant, owner_of
from rltools_py._trace.storing import write_view
from rltools_py._trace.trace import FLOAT64, Trace
from rltools_py._trace.tracer import Tracer
from rltools_py._types import Axes


def operand(call: str, name: str, x: Any) -> Any:
    """A tracer, also for a component's view in a trace, or else an array."""
    if isinstance(x, Tracer):
        return x
    array = _checks.array(call, name, x)
    return array if owner_of(array) is None else as_traced(array)


def numbers(call: str, name: str, x: Any) -> Any:
    """A tracer, or else an array of floats: float32 if it is that or narrower, and else float64."""
    array = operand(call, name, x)
    if isinstance(array, Tracer):
        return array if array.kind == "f" else array.astype(float)
    is_single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return array.astype(np.float32 if is_single else np.float64, copy=False)


def setting(call: str, name: str, given: Any, low: float, high: float) -> float | Tracer:
    """A number that an effect takes. The effect itself checks the range of a traced one."""
    if not isinstance(given, Tracer):
        return _checks.real(call, name, given, low, high)
    if given.size != 1:
        raise ValueError(f"{call}: {name} has shape {given.shape}, expected a number.")
    return given


def float64_value(trace: Trace, number: float | Tracer) -> int:
    if isinstance(number, Tracer):
        return constant(trace, number).cast(FLOAT64).value
    return trace.constant(np.array(number), FLOAT64, 1)


def set_number(trace: Trace, call: str, name: str, view: Array, given: Any) -> None:
    """Writes a finite number of at least 0 to a component's float64."""
    number: Any = setting(call, name, given, 0, _checks.LARGEST)
    if isinstance(number, Tracer):
        number = number.astype(float).cast(FLOAT64)
        number = checked(
            number,
            (number >= 0) & (number < np.inf),
            f"{call}: {name} is wrong, expected a finite number of at least 0.",
        )
    write_view(trace, view, number.reshape(view.shape) if isinstance(number, Tracer) else number)


def get_number(trace: Trace, view: Array) -> Any:
    """A component's float64, which acts as a Python float does."""
    x = constant(trace, view)
    made = x.like(x.value, ())
    made.is_python_float = True
    return made


def stop_gradient(x: ArrayLike) -> Array:
    """Makes a value count as a constant for gradients.

    Args:
        x: An array.

    Returns:
        The same numbers.
    """
    array = operand("stop_gradient", "x", x)
    return arithmetic.stop_gradient(array) if isinstance(array, Tracer) else array.copy()[()]


def log_softmax(x: ArrayLike, axis: Axes = -1) -> Array:
    """The logarithm of `softmax`.

    Args:
        x: An array.
        axis: The axis to work along.

    Returns:
        `x - logsumexp(x)`, in the shape of `x`.
    """
    x = numbers("log_softmax", "x", x)
    shifted = x - stop_gradient(x.max(axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x: ArrayLike, axis: Axes = -1) -> Array:
    """Turns logits into probabilities, without overflow.

    Args:
        x: An array.
        axis: The axis to work along.

    Returns:
        `exp(x) / exp(x).sum(axis)`, in the shape of `x`.
    """
    x = numbers("softmax", "x", x)
    weights = np.exp(x - stop_gradient(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


def logsumexp(x: ArrayLike, axis: Axes = -1, keepdims: bool = False) -> Array:
    """Works out `log(exp(x).sum(axis))` without overflow.

    Args:
        x: An array.
        axis: The axis to work along.
        keepdims: Keeps that axis, with a size of 1.

    Returns:
        An array without that axis.
    """
    x = numbers("logsumexp", "x", x)
    highest = stop_gradient(x.max(axis, keepdims=True))
    shift = np.where(np.isfinite(highest), highest, np.zeros_like(highest))
    with np.errstate(divide="ignore", over="ignore"):
        total = shift + np.log(np.exp(x - shift).sum(axis, keepdims=True))
    return total if keepdims else np.squeeze(total, axis)[()]


def softplus(x: ArrayLike) -> Array:
    """A smooth ReLU, without overflow.

    Args:
        x: An array.

    Returns:
        `log(1 + exp(x))`.
    """
    x = numbers("softplus", "x", x)
    return arithmetic.softplus(x) if isinstance(x, Tracer) else np.logaddexp(x, np.zeros_like(x))


def sigmoid(x: ArrayLike) -> Array:
    """The logistic function.

    Args:
        x: An array.

    Returns:
        `1 / (1 + exp(-x))`.
    """
    x = numbers("sigmoid", "x", x)
    return arithmetic.on_floats("sigmoid")(x) if isinstance(x, Tracer) else np.exp(-softplus(-x))


def huber(x: ArrayLike, delta: ArrayLike = 1.0) -> Array:
    """The Huber loss of each number.

    Args:
        x: Errors, of any shape.
        delta: Where the loss turns from a square into a line.

    Returns:
        `x**2 / 2` up to `abs(x) = delta`, and `delta * (abs(x) - delta / 2)` beyond.
    """
    x, delta = numbers("huber", "x", x), numbers("huber", "delta", delta)
    if not isinstance(delta, Tracer) and not (delta > 0).all():
        raise _checks.wrong_value("huber", "delta", delta.tolist(), "a number above 0")
    if isinstance(x, Tracer) or isinstance(delta, Tracer):
        return arithmetic.on_floats("huber")(x, delta)
    near = np.minimum(np.abs(x), delta.astype(x.dtype))
    return near * (np.abs(x) - near / 2)
