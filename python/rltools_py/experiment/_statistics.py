"""The interquartile mean and its bootstrap interval, as Agarwal et al. (2021) recommend them for few runs."""

from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike

_RESAMPLES, _AT_ONCE = 50_000, 500


def _scores(call: str, given: ArrayLike) -> Array:
    """As `[runs, tasks]`."""
    scores = _checks.array(call, "scores", given).astype(float)
    if scores.ndim not in (1, 2) or not scores.size:
        raise ValueError(f"{call}: scores has shape {scores.shape}, expected (runs,) or (runs, tasks), and not empty.")
    if not np.isfinite(scores).all():
        raise ValueError(f"{call}: scores holds NaN or infinity, expected finite numbers.")
    return scores.reshape(len(scores), -1)


def iqm_along(call: str, scores: Array, axis: int) -> Any:
    return _checks.extra(call, "scipy.stats", "sweep").trim_mean(scores, 0.25, axis)


def bootstrap(call: str, tasks: list[Array], confidence: float, seed: int, resamples: int = _RESAMPLES) -> Any:
    """`(low, high)` for the IQM. The last axis of each task's array is its runs, which are resampled apart."""

    def statistic(*resampled: Array, axis: int) -> Any:
        return iqm_along(call, np.concatenate(resampled, axis), axis)

    options = {"n_resamples": resamples, "batch": _AT_ONCE, "confidence_level": confidence, "method": "percentile"}
    stats = _checks.extra(call, "scipy.stats", "sweep")
    return stats.bootstrap(tasks, statistic, axis=-1, rng=np.random.default_rng(seed), **options).confidence_interval


def iqm(scores: ArrayLike) -> float:
    """The interquartile mean: the mean of the scores without their lowest and their highest quarter.

    It needs the `sweep` extra.

    Args:
        scores: `[runs]`, or `[runs, tasks]`, which are then pooled.

    Returns:
        One number. A quarter is rounded down, so with under four scores it is their mean.
    """
    return float(iqm_along("iqm", _scores("iqm", scores).ravel(), 0))


def interval(scores: ArrayLike, confidence: float = 0.95, seed: int = 0) -> tuple[float, float]:
    """A confidence interval for `iqm(scores)`, from the percentiles of 50,000 bootstrap samples.

    It needs the `sweep` extra.

    Args:
        scores: `[runs]`, or `[runs, tasks]`, with at least two runs. Each task's runs are resampled apart.
        confidence: The share of the samples that the interval covers, above 0 and below 1.
        seed: Sets the samples.

    Returns:
        `(low, high)`.
    """
    call, table = "interval", _scores("interval", scores)
    if len(table) < 2:
        raise ValueError(f"{call}: scores has one run, expected at least two.")
    if _checks.real(call, "confidence", confidence, 0, 1) in (0, 1):
        raise _checks.wrong_value(call, "confidence", confidence, "a number above 0 and below 1")
    low, high = bootstrap(call, list(table.T), confidence, _seeds.resolve(call, seed))
    return float(low), float(high)
