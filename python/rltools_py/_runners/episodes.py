"""The episodes that have ended, until a runner is asked for them."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._runners.collection import Loop

_MOST_PENDING_STEPS = 1 << 22


class Episodes(NamedTuple):
    """The episodes that ended, in order: `returns` and `lengths`, `[episodes]`, and each one's last `infos`."""

    returns: Array
    lengths: Array
    infos: Sequence[dict[str, Any]]


class EpisodeLog:
    """The collector keeps its episodes. This adds Gymnasium's infos, and the episodes of a GPU.

    `names` are those of a native environment's infos to give, or None for all.
    """

    def __init__(self, loop: Loop, names: Sequence[str] | None) -> None:
        self._loop, self._names = loop, names
        self._collector = collector = loop.native
        self._infos = collections.deque[dict[str, Any]](maxlen=core.MOST_LOGGED_EPISODES)
        self.count: Array = collector.episode_count  # a view of how many have ever ended
        self._with_infos = 0  # of those
        self._pending: list[tuple[Any, Any]] = []
        self._pending_steps = 0

    def add_infos(self, infos: Sequence[dict[str, Any]]) -> None:
        """Of a call's episodes. After an error, the collector may have logged only the first of them."""
        if infos:
            self._infos.extend(infos[: int(self.count) - self._with_infos])
            self._with_infos = int(self.count)

    def add_from_device(self, returns: Any, lengths: Any, steps: int) -> None:
        """They are fetched only when they have piled up, since that waits for the device."""
        self._pending.append((returns, lengths))
        self._pending_steps += max(steps, 4096)
        if self._pending_steps > _MOST_PENDING_STEPS:
            self.fetch()

    def fetch(self) -> None:
        pending, self._pending, self._pending_steps = self._pending, [], 0
        for returns, lengths in pending:
            self._collector.log_episodes(np.asarray(returns).tolist(), np.asarray(lengths).tolist())

    def take(self) -> Episodes:
        self.fetch()
        returns, lengths, rows = self._collector.take_episodes()
        infos = list(self._infos) or self._loop.infos_of(rows, self._names)
        self._infos.clear()
        return Episodes(returns, lengths, infos)
