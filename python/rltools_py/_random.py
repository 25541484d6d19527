"""Random numbers that a traced function draws afresh at each call."""

import math
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._generator import Generator
from rltools_py._moving import Movable
from rltools_py._saving.component import saveable
from rltools_py._trace.broadcasting import checked, expanded
from rltools_py._trace.creation import array
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.functions import numbers
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import active
from rltools_py._trace.tracer import Shape, Tracer, holds_a_tracer, leading_axes
from rltools_py._types import Size


def _shape(call: str, size: Any, *parameters: Any) -> Shape:
    joint = np.broadcast_shapes(*(each.shape for each in parameters))
    if size is None:
        return joint
    shape = tuple(_checks.size(call, "size", each, 0) for each in (size if isinstance(size, tuple | list) else [size]))
    if np.broadcast_shapes(shape, joint) != shape:
        raise _checks.wrong_value(call, "size", size, f"one that the arguments' shape {joint} broadcasts to")
    return shape


def _required(call: str, name: str, x: Any, is_valid: Any, expected: str) -> Any:
    if isinstance(x, Tracer):
        return checked(x, is_valid, f"{call}: {name} is wrong, expected {expected}.")
    if not is_valid.all():
        raise _checks.wrong_value(call, name, x.tolist(), expected)
    return x


def _scale(call: str, given: Any) -> Any:
    scale = numbers(call, "scale", given)
    return _required(call, "scale", scale, ~(scale < 0), "no number below 0")


def _probabilities(call: str, given: Any, count: int, least: int) -> Any:
    shares = numbers(call, "p", given)
    if shares.shape != (count,):
        raise ValueError(f"{call}: p has shape {shares.shape}, expected ({count},).")
    is_valid = (shares >= 0) & (abs(shares.sum() - 1) < 1e-3) & ((shares > 0).sum() >= least)
    return _required(call, "p", shares, is_valid, f"probabilities that add up to 1, with at least {least} above 0")


def _population(call: str, name: str, given: Any) -> Any:
    if isinstance(given, Tracer) and not given.ndim:
        raise TypeError(f"{call}: {name} is a traced number, expected an integer or an array. Use integers().")
    if not holds_a_tracer(given) and not np.ndim(given):
        _checks.fits_in_memory(call, 32 * _checks.size(call, name, given, 0))
        return array(np.arange(given))
    return array(given)


@saveable
class Random(Generator, Movable):
    """Random numbers that can be traced. It gives the same ones in and out of `jit`.

    Its methods follow NumPy's `Generator`, but its stream is its own. Floats have float32's resolution.

    Args:
        seed: Sets its random numbers. With None, they differ from run to run.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(_seeds.derive(_seeds.resolve("Random", seed), "random"))

    @traced_as()
    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """Draws from a normal distribution.

        Args:
            loc: The mean.
            scale: The standard deviation.
            size: The result's shape. By default it is that of the arguments, broadcast together.

        Returns:
            `loc + scale * noise`, through which gradients flow.
        """
        call = "Random.normal"
        loc, scale = numbers(call, "loc", loc), _scale(call, scale)
        return loc + scale * self._draw(_shape(call, size, loc, scale))

    @traced_as()
    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Array:
        """Draws floats uniformly.

        Args:
            low: The lower bound.
            high: The upper bound.
            size: The result's shape. By default it is that of the arguments, broadcast together.

        Returns:
            An array of that size.
        """
        call = "Random.uniform"
        low, high = numbers(call, "low", low), numbers(call, "high", high)
        return low + (high - low) * self._draw(_shape(call, size, low, high), normal=False)

    @traced_as()
    def random(self, size: Size = None) -> Array:
        """Draws floats uniformly, from 0 to below 1.

        Args:
            size: The result's shape. By default it is one number.

        Returns:
            An array of that size.
        """
        return self._draw(_shape("Random.random", size), normal=False)

    @traced_as()
    def integers(self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None) -> Array:
        """Draws integers uniformly.

        Args:
            low: The lowest. Without `high`, they go from 0 to below this.
            high: One more than the highest.
            size: The result's shape. By default it is that of the arguments, broadcast together.

        Returns:
            An array of that size.
        """
        call = "Random.integers"
        low, high = (
            each if isinstance(each, Tracer) else _checks.indices(call, "a bound", each)
            for each in ((0, low) if high is None else (low, high))
        )
        if low.dtype.kind != "i" or high.dtype.kind != "i":
            raise TypeError(f"{call}: a bound is {low.dtype} or {high.dtype}, expected integers.")
        return low + self._below(call, high - low, _shape(call, size, low, high))

    @traced_as()
    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """Draws from an exponential distribution.

        Args:
            scale: The mean.
            size: The result's shape. By default it is that of the arguments, broadcast together.

        Returns:
            An array of that size.
        """
        scale = _scale("Random.exponential", scale)
        return scale * -np.log1p(-self._draw(_shape("Random.exponential", size, scale), normal=False))

    @traced_as()
    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """Draws from a Gumbel distribution. The `argmax` of logits plus this noise samples from them.

        Args:
            loc: The mode.
            scale: The width.
            size: The result's shape. By default it is that of the arguments, broadcast together.

        Returns:
            `loc + scale * noise`, which is always finite.
        """
        call = "Random.gumbel"
        loc, scale = numbers(call, "loc", loc), _scale(call, scale)
        shares = np.maximum(self._draw(_shape(call, size, loc, scale), normal=False), 2.0**-25)
        return loc - scale * np.log(-np.log(shares))

    @traced_as()
    def permutation(self, x: ArrayLike, axis: int = 0) -> Array:
        """Shuffles.

        Args:
            x: An array, or an integer, which stands for `np.arange(x)`.
            axis: The axis to work along.

        Returns:
            A shuffled copy.
        """
        given = _population("Random.permutation", "x", x)
        return np.take(given, self._order(np.size(given, axis)), axis)

    @traced_as()
    def choice(self, a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike | None = None) -> Array:
        """Draws rows of an array.

        Args:
            a: The array, or an integer, which stands for `np.arange(a)`.
            size: The shape of the draws. By default there is one.
            replace: Whether a row can be drawn twice.
            p: `[len(a)]`: the probabilities. By default they are equal.

        Returns:
            `[*size, ...]`: the rows.
        """
        call = "Random.choice"
        given, shape = _population(call, "a", a), _shape(call, size)
        count, wanted = len(given), math.prod(shape)
        if wanted > count and not (count and _checks.flag(call, "replace", replace)):
            raise _checks.wrong_value(call, "size", size, f"at most the {count} that there are to choose from")
        if p is None:
            return given[
                self._below(call, np.array(count), shape) if replace else self._order(count)[:wanted].reshape(shape)
            ]
        shares = _probabilities(call, p, count, 1 if replace else wanted)
        if not replace:  # each arrives after an exponential time
            times = np.where(shares > 0, self.exponential(size=count) / np.where(shares > 0, shares, 1.0), np.inf)
            return given[np.argsort(times, kind="stable")[:wanted].reshape(shape)]
        ends = np.cumsum(shares)
        return given[np.searchsorted(ends / ends[-1], self._draw(shape, normal=False), "right")]

    def _order(self, count: int) -> Any:
        """Two keys for each, since 24 bits would often tie."""
        first, second = (np.argsort(self._draw((count,), normal=False), kind="stable") for _ in range(2))
        return first[second]

    def _below(self, call: str, spans: Any, shape: Shape) -> Any:
        trace = active.trace
        if trace is None:
            _checks.fits_in_memory(call, 24 * np.prod(shape, dtype=float))
            return self._native.draw_below(np.broadcast_to(spans, shape)).astype(np.int64)
        spans = expanded(constant(trace, spans), shape, leading_axes(shape))
        (drawn,) = trace.effect("draw_integers", [spans.value], 1, generator=self._native)
        return spans.like(drawn)

    def __repr__(self) -> str:
        return "Random()"
