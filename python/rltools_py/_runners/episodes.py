"""The episodes that have ended, until a runner is asked for them."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._runners.collection import Loop


class Episodes(NamedTuple):
    """The episodes that have ended, in order.

    Attributes:
        returns: `[episodes]`: the sums of their raw rewards.
        lengths: `[episodes]`: their steps.
        infos: A dict for each episode, from its last step.
    """

    returns: Array
    lengths: Array
    infos: Sequence[dict[str, Any]]


class EpisodeLog:
    """The collector keeps its episodes. This adds Gymnasium's infos.

    `names` are those of a native environment's infos to give, or None for all.
    """

    def __init__(self, loop: Loop, names: Sequence[str] | None) -> None:
        self._loop, self._names = loop, names
        self._collector = collector = loop.native
        self._infos = collections.deque[dict[str, Any]](maxlen=core.MOST_LOGGED_EPISODES)
        self.count: Array = collector.episode_count  # a view of how many have ever ended
        self._with_infos = 0  # of those

    def add_infos(self, infos: Sequence[dict[str, Any]]) -> None:
        """Of a call's episodes. After an error, the collector may have logged only the first of them."""
        if infos:
            self._infos.extend(infos[: int(self.count) - self._with_infos])
            self._with_infos = int(self.count)

    def take(self) -> Episodes:
        returns, lengths, rows = self._collector.take_episodes()
        infos = list(self._infos) or self._loop.infos_of(rows, self._names)
        self._infos.clear()
        return Episodes(returns, lengths, infos)
