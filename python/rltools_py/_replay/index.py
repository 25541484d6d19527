"""What the buffers know about their rows, and the sampler's settings."""

import math
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._native import zeros
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._trace.functions import get_number, set_number
from rltools_py._trace.operands import as_traced
from rltools_py._trace.trace import active, refuse_in_a_trace


@saveable
class Prioritized(Component):
    """Prioritized replay, for a buffer's `sampler=`.

    Args:
        alpha: Row i is drawn with a probability P(i) that is proportional to `priority**alpha`.
        beta: A batch's `weights` are `P(i)**-beta`, divided by the largest. It can be set at any time.
    """

    def __init__(self, alpha: float = 0.6, beta: float = 0.4) -> None:
        self._alpha = _checks.real("Prioritized", "alpha", alpha, 0)
        self._live_beta = zeros((), np.float64)  # which traced functions read
        self.beta = beta

    @property
    def alpha(self) -> float:
        """How much priorities count: 0 is uniform."""
        return self._alpha

    @property
    def beta(self) -> float:
        """How much of the bias the weights undo: 1 is all."""
        return get_number(active.trace, self._live_beta) if active.trace else self._beta

    @beta.setter
    def beta(self, beta: float) -> None:
        if active.trace:
            return set_number(active.trace, "Prioritized", "beta", self._live_beta, beta)
        self._live_beta[...] = _checks.real("Prioritized", "beta", beta, 0)

    @property
    def _beta(self) -> float:
        return self._live_beta.item()

    def _settings(self) -> dict[str, Any]:
        return {"alpha": self._alpha}

    def _construct(self, settings: dict[str, Any]) -> None:
        Prioritized.__init__(self, **settings)

    def _kind(self) -> Any:
        return {"alpha": self._alpha}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {"beta": np.array(self._beta)}

    def _validate(self, incoming: Peek) -> None:
        _checks.real("the state", "beta", incoming("beta"), 0)

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self.beta = memory["beta"]

    def __repr__(self) -> str:
        return f"Prioritized(alpha={self._alpha}, beta={self._beta})"


class Drawn:
    """A batch. One that was drawn by priority knows which writes its rows were from: see `Index.stamp`."""

    __slots__ = ("_stamp",)
    _stamp: Any


def checked_sampler(call: str, sampler: object) -> Prioritized | None:
    if not isinstance(sampler, Prioritized | None):
        raise _checks.wrong_type(call, "sampler", sampler, "rlt.Prioritized() or None")
    return sampler


def require_priorities(call: str, sampler: Prioritized | None) -> None:
    if sampler is None:
        raise ValueError(f"{call}: the buffer samples uniformly. Make it with sampler=rlt.Prioritized().")


def checked_rings(call: str, capacity: object, num_envs: object) -> tuple[int | None, int]:
    """The number of environments, and the length of each one's ring."""
    count = None if num_envs is None else _checks.size(call, "num_envs", num_envs)
    return count, _checks.size(call, "capacity", capacity, count or 1) // (count or 1)


Allocator = Callable[[tuple[int, ...], Any], Array]


class Index:
    """The memory behind bindings/rl/rings.h: a ring of `length` rows for each environment."""

    def __init__(
        self, num_envs: int | None, length: int, prioritized: bool, seed: int, allocate: Allocator = zeros
    ) -> None:
        rings = num_envs or 1
        self.rings, self.length, self.is_vector = rings, length, num_envs is not None
        self.cursors = allocate((rings, 2), np.uint64)  # the oldest row's number, and the next one's
        self.heaviest = allocate((1,), np.float32)
        self.ends = allocate((math.ceil(rings * length / 64),), np.uint64)
        self.weights = allocate((8 * math.ceil(rings * length / 8),), np.float32) if prioritized else None
        self.random = np.array([_seeds.derive(seed, f"replay {word}") for word in range(4)], np.uint64)

        self._name, self.clears = secrets.randbits(64), zeros((), np.int64)

    def stamp(self, serials: Array) -> tuple[Array, int, Array]:
        """Serials start again when the buffer is cleared or loaded, so that is noted with them."""
        return serials, self._name, as_traced(self.clears).copy()

    def rows_of(self, given: Any) -> tuple[Any, Array | None]:
        """The indices that were given, or a batch's, with its serials if it has any."""
        if not isinstance(given, Drawn | dict) or not hasattr(given, "indices"):
            return given, None
        indices, stamp = given.indices, getattr(given, "_stamp", None)
        if stamp is None:
            return indices, None
        serials, name, clears = stamp
        return indices, np.where(clears == as_traced(self.clears), serials, -1) if name == self._name else serials

    @property
    def leading(self) -> tuple[int, ...]:
        """The leading axes of a column's view."""
        return (self.rings, self.length) if self.is_vector else (self.length,)

    def position(self) -> Any:
        refuse_in_a_trace("A buffer's position")
        positions = (self.cursors[:, 1] % np.uint64(self.length)).astype(np.int64)
        return positions if self.is_vector else int(positions[0])

    def memory(self, columns: dict[str, Array], incoming: Peek | None) -> dict[str, Pieces]:
        """A buffer's state: of each column, only the rows that have been written."""
        cursors = self.cursors if incoming is None else incoming("cursors")
        if (cursors.shape, cursors.dtype) != (self.cursors.shape, self.cursors.dtype):
            raise ValueError(f"cursors has shape {cursors.shape}, expected {self.cursors.shape}")
        starts = range(0, self.rings * self.length, self.length)
        spans = [
            (first, first + min(used, self.length)) for first, used in zip(starts, cursors[:, 1].tolist(), strict=True)
        ]
        columns = columns if self.weights is None else columns | {"weights": self.weights}
        return {
            "cursors": self.cursors,
            "heaviest": self.heaviest,
            "random": self.random,
            "ends": [self.ends[first // 64 : -(-end // 64)] for first, end in spans],
            **{name: [column[first:end] for first, end in spans] for name, column in columns.items()},
        }

    def stored(self) -> Array:
        """The storage rows that hold steps: ring by ring, the oldest first."""
        parts = [
            ring * self.length + (oldest % self.length + np.arange(min(end - oldest, self.length))) % self.length
            for ring, (oldest, end) in enumerate(self.cursors.tolist())
        ]
        return np.concatenate(parts)

    def ends_at(self, rows: Array) -> Array:
        return (self.ends[rows // 64] >> (rows % 64).astype(np.uint64) & np.uint64(1)).astype(bool)

    def mark_ends(self, rows: Array) -> None:
        np.bitwise_or.at(self.ends, rows // 64, np.uint64(1) << (rows % 64).astype(np.uint64))

    def episode_starts(self) -> Array:
        rows = self.stored()
        opens = np.ones(len(rows), bool)
        opens[1:] = self.ends_at(rows[:-1]) | (rows[1:] // self.length != rows[:-1] // self.length)
        starts = np.full(self.rings * self.length, -1)
        starts[rows] = rows[opens][np.cumsum(opens) - 1]
        return starts

    def priorities(self, alpha: float) -> Array | None:
        if self.weights is None:
            return None
        weights = self.weights[: self.rings * self.length].astype(np.float64)
        return weights ** (1 / alpha) if alpha else weights
