"""GAE, beside a loop that numba compiles. Both sides make new arrays for the results."""

from collections.abc import Iterator

import numba
import numpy as np
from benchmarks.harness import Row, compare

import rltools_py as rlt

GAMMA, TRACE, ZERO = np.float32(0.99), np.float32(0.99 * 0.95), np.float32(0)


@numba.njit
def numba_gae(
    rewards: np.ndarray, values: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, final: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    advantages, returns = np.empty_like(rewards), np.empty_like(rewards)
    later = np.zeros(rewards.shape[1], np.float32)
    for t in range(len(rewards) - 1, -1, -1):
        for i in range(rewards.shape[1]):
            following = ZERO if terminated[t, i] else final[t, i] if truncated[t, i] else values[t + 1, i]
            trace = ZERO if terminated[t, i] or truncated[t, i] else later[i]
            later[i] = rewards[t, i] + GAMMA * following - values[t, i] + TRACE * trace
            advantages[t, i], returns[t, i] = later[i], later[i] + values[t, i]
    return advantages, returns


def rows() -> Iterator[Row]:
    steps, columns, random = 128, 64, np.random.default_rng(0)
    rewards, final, values = (random.random((steps + more, columns), np.float32) for more in (0, 0, 1))
    given = rewards, values, *(random.random((2, steps, columns)) < 0.005)
    ours, theirs = lambda: rlt.gae(*given, final_values=final), lambda: numba_gae(*given, final)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    yield compare(f"`gae`; {steps:,} x {columns:,}", ours, {"numba": theirs}, 2, moved=18 * rewards.size)
