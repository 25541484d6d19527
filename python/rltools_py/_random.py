"""Random numbers that a traced function draws afresh at each call."""

from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._generator import Generator
from rltools_py._moving import Movable
from rltools_py._saving.component import saveable
from rltools_py._trace.broadcasting import expanded
from rltools_py._trace.functions import numbers
from rltools_py._trace.jit import eagerly
from rltools_py._trace.stand_in import Shape, StandIn, constant, leading_axes
from rltools_py._trace.trace import active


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

    @property
    def _is_eager_on_a_gpu(self) -> bool:
        return not active.trace and hasattr(self, "_native") and self._native._home

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """`loc + scale * noise`, through which gradients flow."""
        if self._is_eager_on_a_gpu:
            return eagerly(Random.normal, self, loc, scale, size)
        call = "Random.normal"
        loc, scale = numbers(call, "loc", loc), numbers(call, "scale", scale)
        if not isinstance(scale, StandIn) and (scale < 0).any():
            raise _checks.wrong_value(call, "scale", scale.tolist(), "no number below 0")
        return loc + scale * self._draw(_shape(call, size, loc, scale))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Evenly from `low` to `high`."""
        if self._is_eager_on_a_gpu:
            return eagerly(Random.uniform, self, low, high, size)
        call = "Random.uniform"
        low, high = numbers(call, "low", low), numbers(call, "high", high)
        return low + (high - low) * self._draw(_shape(call, size, low, high), normal=False)

    def random(self, size: Any = None) -> Any:
        """Evenly from 0 to below 1."""
        if self._is_eager_on_a_gpu:
            return eagerly(Random.random, self, size)
        return self._draw(_shape("Random.random", size), normal=False)

    def integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        """Evenly from `low` to below `high`, or from 0 to below `low`."""
        if self._is_eager_on_a_gpu:
            return eagerly(Random.integers, self, low, high, size)
        call = "Random.integers"
        low, high = (
            each if isinstance(each, StandIn) else _checks.indices(call, "a bound", each)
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
        (drawn,) = trace.effect("integers", [spans.value], 1, lambda graph, x: graph.draw_below(x[0], self._native))
        return spans.like(drawn)

    def __repr__(self) -> str:
        return "Random()"
