"""The policies' distributions, as NumPy on arrays or stand-ins. An action's parts lie on the last axis."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._trace.functions import log_softmax as log_softmax
from rltools_py._trace.functions import softplus
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import FLOAT64

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
SQUASHED_LOG_STD = (-20.0, 2.0)

Bounds = tuple[Array, Array] | None


def gaussian_draw(means: Any, log_std: Any, noise: Any) -> Any:
    return means + np.exp(log_std) * noise


def gaussian_log_probs(means: Any, log_std: Any, actions: Any) -> Any:
    # A deviation that underflowed leaves the action at the mean, and 0 * inf would be NaN.
    largest = math.floor(math.log(np.finfo(means.dtype).max))
    scores = (actions - means) * np.exp(np.minimum(-log_std, largest))
    return -0.5 * np.square(scores).sum(-1) - (log_std + HALF_LOG_TWO_PI).sum(-1)


def gaussian_entropies(means: Any, log_std: Any) -> Any:
    return (log_std + (HALF_LOG_TWO_PI + 0.5)).sum(-1) + np.zeros_like(means[..., 0])


def gaussian_kl(means: Any, log_std: Any, other_means: Any, other_log_std: Any) -> Any:
    log_ratios, scores = log_std - other_log_std, (means - other_means) * np.exp(-other_log_std)
    return (0.5 * (np.expm1(2 * log_ratios) + np.square(scores)) - log_ratios).sum(-1)


def squashed_parts(outputs: Any) -> tuple[Any, Any]:
    """The means and the log deviations in a model's outputs."""
    dim = outputs.shape[-1] // 2
    return outputs[..., :dim], outputs[..., dim:].clip(*SQUASHED_LOG_STD)


def checked_bounds(call: str, bounds: object) -> tuple[Array, Array]:
    low, high = (
        _checks.array(call, "bounds", each).astype(np.float64).ravel() for each in _checks.pair(call, "bounds", bounds)
    )
    fits = low.size and high.size and (low.size == high.size or 1 in (low.size, high.size))
    if not fits or not ((low >= -_checks.LARGEST) & (low < high) & (high <= _checks.LARGEST)).all():
        raise _checks.wrong_value(call, "bounds", bounds, "(low, high) of one width, finite, with low < high")
    return low + 0 * high, high + 0 * low


def squash(draws: Any, bounds: Bounds) -> Any:
    if bounds is None:
        return np.tanh(draws)
    low, high = bounds
    return ((high + low) / 2 + (high - low) / 2 * np.tanh(draws)).clip(low, high)


def unsquash(actions: Any, bounds: Bounds, dtype: np.dtype[Any]) -> Any:
    inside = 1 - float(np.finfo(dtype).eps)
    unit = actions if bounds is None else (2 * actions - (bounds[1] + bounds[0])) / (bounds[1] - bounds[0])
    unit = unit.clip(-inside, inside)
    return 0.5 * (np.log1p(unit) - np.log1p(-unit))


def squashed_log_probs(draws: Any, log_std: Any, noise: Any, bounds: Bounds) -> Any:
    """Of `squash(draws)`. `log(1 - tanh(u)**2)` is `2 (log 2 - u - softplus(-2 u))`, also where tanh is flat."""
    terms = 2 * (draws + softplus(-2 * draws)) - log_std - 0.5 * np.square(noise)
    stretch = 0.0 if bounds is None else float(np.log((bounds[1] - bounds[0]) / 2).mean())
    return terms.sum(-1) - draws.shape[-1] * (HALF_LOG_TWO_PI + math.log(4) + stretch)


def squashed_draw(means: Any, log_std: Any, noise: Any, bounds: Bounds) -> tuple[Any, Any]:
    """Actions, and their log-probabilities."""
    draws = gaussian_draw(means, log_std, noise)
    return squash(draws, bounds), squashed_log_probs(draws, log_std, noise, bounds)


def categorical_draw(probabilities: Any, noise: Any) -> Any:
    """From standard normal noise, `[..., 1]`. A row that holds a NaN gives NaN, which no integer is."""
    return StandIn(noise.trace, probabilities.op("choose", noise), noise.shape[:-1], noise.row_axes, "i", FLOAT64)


def categorical_parts(logits: Any, sizes: tuple[int, ...] | None) -> list[Any]:
    """The logits of each of an action's choices. The functions below take the `log_softmax` of these."""
    if sizes is None:
        return [logits]
    return [logits[..., start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def categorical_log_probs(parts: list[Any], actions: Any) -> Any:
    """`actions` is `[..., parts]`."""
    ndim = max(actions.ndim, parts[0].ndim)
    actions, *parts = (x[(None,) * (ndim - x.ndim)] for x in (actions, *parts))
    return _total(np.take_along_axis(part, actions[..., i : i + 1], -1)[..., 0] for i, part in enumerate(parts))


def _expectation(log_probs: Any, values: Any) -> Any:
    """A choice that is never made counts for nothing, even if its value is infinite."""
    probabilities = np.exp(log_probs)
    return (probabilities * np.where(probabilities == 0, 0.0, values)).sum(-1)


def categorical_entropies(parts: list[Any]) -> Any:
    return -_total(_expectation(part, part) for part in parts)


def categorical_kl(parts: list[Any], others: list[Any]) -> Any:
    with np.errstate(invalid="ignore"):
        return _total(_expectation(part, part - other) for part, other in zip(parts, others, strict=True))
