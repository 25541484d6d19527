"""`update` and `normalize`, beside what Stable-Baselines3's VecNormalize does to observations."""

from collections.abc import Iterator

import numpy as np
from benchmarks.harness import Row, compare
from stable_baselines3.common.running_mean_std import RunningMeanStd

import rltools_py as rlt


def measure(count: int, dim: int) -> Row:
    x = np.random.default_rng(0).normal(3, 2, (count, dim)).astype(np.float32)
    normalizer, theirs = rlt.RunningNormalizer(dim, clip=10), RunningMeanStd(shape=(dim,))

    def ours() -> np.ndarray:
        normalizer.update(x)
        return normalizer.normalize(x)

    def sb3() -> np.ndarray:
        theirs.update(x)
        return np.clip((x - theirs.mean) / np.sqrt(theirs.var + 1e-8), -10, 10).astype(np.float32)

    return compare(f"normalizer, update and normalize; {count:,} x {dim}", ours, {"SB3": sb3}, 6, moved=3 * x.nbytes)


def rows() -> Iterator[Row]:
    yield measure(64, 17)
    yield measure(4096, 48)
