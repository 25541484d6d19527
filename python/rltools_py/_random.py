"""Random numbers that a traced function draws afresh at each call."""

from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._generator import Generator
from rltools_py._moving import Movable
from rltools_py._saving.component import saveable
from rltools_py._trace.broadcasting import expanded
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.functions import numbers
from rltools_py._trace.trace import active
from rltools_py._trace.tracer import Shape, Tracer, constant, leading_axes
from rltools_py._types import Size


def _shape(call: str, size: Any, *parameters: Any) -> Shape:
    joint = np.broadcast_shapes(*(each.shape for each in parameters))
    if size is None:
        return joint
    shape = tuple(_checks.size(call, "size", each, 0) for each in (size if isinstance(size, tuple | list) else [size]))
    if np.broadcast_shapes(shape, joint) != shape:
        raise _checks.wrong_value(call, "size", size, f"one that the arguments' shape {joint} broadcasts to")
    return shape


@saveable
class Random(Generator, Movable):
    """NumPy's `normal`, `uniform`, `integers` and `random`, with the same numbers in and out of `jit`.

    Floats have float32's resolution. The stream is not NumPy's.
    """

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(_seeds.derive(_seeds.resolve("Random", seed), "random"))

    @traced_as()
    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """`loc + scale * noise`, through which gradients flow."""
        call = "Random.normal"
        loc, scale = numbers(call, "loc", loc), numbers(call, "scale", scale)
        if not isinstance(scale, Tracer) and (scale < 0).any():
            raise _checks.wrong_value(call, "scale", scale.tolist(), "no number below 0")
        return loc + scale * self._draw(_shape(call, size, loc, scale))

    @traced_as()
    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Array:
        """Uniformly from `low` to `high`."""
        call = "Random.uniform"
        low, high = numbers(call, "low", low), numbers(call, "high", high)
        return low + (high - low) * self._draw(_shape(call, size, low, high), normal=False)

    @traced_as()
    def random(self, size: Size = None) -> Array:
        """Uniformly from 0 to below 1."""
        return self._draw(_shape("Random.random", size), normal=False)

    @traced_as()
    def integers(self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None) -> Array:
        """Uniformly from `low` to below `high`, or from 0 to below `low`."""
        call = "Random.integers"
        low, high = (
            each if isinstance(each, Tracer) else _checks.indices(call, "a bound", each)
            for each in ((0, low) if high is None else (low, high))
        )
        if low.dtype.kind != "i" or high.dtype.kind != "i":
            raise TypeError(f"{call}: a bound is {low.dtype} or {high.dtype}, expected integers.")
        return low + self._below(call, high - low, _shape(call, size, low, high))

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
