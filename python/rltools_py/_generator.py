"""A random stream, which a runner shares with its rollouts."""

import math
from typing import Any

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._trace.stand_in import Shape, StandIn, leading_axes
from rltools_py._trace.trace import active


@saveable
class Generator(Component):
    def __init__(self, seed: int) -> None:
        self._native = core.Generator(seed)

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        """Standard normal numbers, or even ones in [0, 1): float64, or in a trace a stand-in."""
        _checks.fits_in_memory("Random", 8 * math.prod(shape))
        trace = active.trace
        if trace is None:
            return self._native.draw(normal, math.prod(shape)).reshape(shape)[()]
        made = StandIn(trace, -1, shape, leading_axes(shape))
        sizes = made.rows, made.width
        (made.value,) = trace.effect(
            "draw", [], 1, lambda graph, _: graph.draw(self._native, normal, trace.native(None), *sizes)
        )
        return made

    def _settings(self) -> dict[str, Any]:
        return {}

    def _construct(self, settings: dict[str, Any]) -> None:
        Generator.__init__(self, 0)

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._native.state

    def _state_locks(self) -> list[Any]:
        return [self._native]
