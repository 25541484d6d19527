"""A random stream, which a runner shares with its rollouts."""

from typing import Any

from rltools_py._native import core
from rltools_py._saving.component import Component, Peek, Pieces, saveable


@saveable
class Generator(Component):
    def __init__(self, seed: int) -> None:
        self._native = core.Generator(seed)

    def _settings(self) -> dict[str, Any]:
        return {}

    def _construct(self, settings: dict[str, Any]) -> None:
        Generator.__init__(self, 0)

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._native.state

    def _state_locks(self) -> list[Any]:
        return [self._native]
