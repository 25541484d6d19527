"""GAE, beside loops that numba compiles. Both sides make new arrays for the results."""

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


@numba.njit
def numba_packed(
    rewards: np.ndarray, values: np.ndarray, offsets: np.ndarray, bootstrap: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    advantages, returns = np.empty_like(rewards), np.empty_like(rewards)
    for b in range(len(bootstrap)):
        later, following = ZERO, values[offsets[b + 1] + b] if bootstrap[b] else ZERO
        for t in range(offsets[b + 1] - 1, offsets[b] - 1, -1):
            later = rewards[t] + GAMMA * following - values[t + b] + TRACE * later
            following = values[t + b]
            advantages[t], returns[t] = later, later + following
    return advantages, returns


def time_first(steps: int, columns: int, target: float) -> Row:
    random = np.random.default_rng(0)
    rewards, final, values = (random.random((steps + more, columns), np.float32) for more in (0, 0, 1))
    given = rewards, values, *(random.random((2, steps, columns)) < 0.005)
    ours, theirs = lambda: rlt.gae(*given, final_values=final), lambda: numba_gae(*given, final)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    return compare(f"`gae`; {steps:,} x {columns:,}", ours, {"numba": theirs}, target, moved=18 * rewards.size)


def packed() -> Row:
    random = np.random.default_rng(0)
    offsets = np.concatenate([[0], random.integers(1, 4097, 512).cumsum()])
    given = *(random.random(offsets[-1] + more, np.float32) for more in (0, 512)), offsets, random.random(512) < 0.5
    ours, theirs = lambda: rlt.gae_packed(*given), lambda: numba_packed(*given)
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    return compare(
        "`gae_packed`; 512 sequences of 1 to 4,096 steps", ours, {"numba": theirs}, 2, moved=16 * offsets[-1]
    )


def rows() -> Iterator[Row]:
    for steps, columns, target in ((2048, 1, 2), (128, 64, 2), (24, 4096, 2), (1024, 1024, 1.5)):
        yield time_first(steps, columns, target)
    yield packed()
