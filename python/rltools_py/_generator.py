"""A random stream, which a runner shares with its rollouts."""

import math
from typing import Any

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._native import core
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._trace.trace import FLOAT64, Trace, active
from rltools_py._trace.tracer import Shape, Tracer, leading_axes


@saveable
class Generator(Component):
    def __init__(self, seed: int) -> None:
        self._native = core.Generator(seed)

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        """Standard normal numbers, or uniform ones in [0, 1): float64, or in a trace a tracer."""
        _checks.fits_in_memory("Random", 8 * math.prod(shape))
        if active.trace:
            return self._emit_draw(active.trace, shape, normal)
        return self._native.draw(normal, core.Dtype.FLOAT64, math.prod(shape)).reshape(shape)[()]

    def _emit_draw(self, trace: Trace, shape: Shape, normal: bool) -> Tracer:
        made, op = Tracer(trace, -1, shape, leading_axes(shape)), "draw_normal" if normal else "draw_uniform"
        (made.value,) = trace.effect(op, [], 1, generator=self._native, dtype=None, rows=made.rows, width=made.width)
        return made

    def _emit_order(self, count: int, *valid: int) -> Tracer:
        """The numbers below `count`, shuffled. `valid` may be a value of flags, all of which must be set."""
        trace = active.trace
        assert trace is not None
        (value,) = trace.effect("shuffle", valid, 1, generator=self._native, count=count)
        return Tracer(trace, value, (count,), (0,), "i", FLOAT64)

    def _shuffled(self, call: str, items: Array) -> Array:
        with residency.host_locks(call, [], [self._native]):
            return self._native.shuffled(items)

    def _settings(self) -> dict[str, Any]:
        return {}

    def _construct(self, settings: dict[str, Any]) -> None:
        Generator.__init__(self, 0)

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._native.state

    def _state_locks(self) -> list[Any]:
        return [self._native]
