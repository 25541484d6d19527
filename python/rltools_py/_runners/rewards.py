"""`normalize_rewards`: dividing rewards by the running deviation of the discounted return."""

from typing import Any

import numpy as np

from rltools_py._advantages import gae
from rltools_py._checks import Array
from rltools_py._normalizer import RunningNormalizer

_LEAST_DEVIATION = 1e-8


def normalize(arrays: dict[str, Array], gamma: float, statistics: RunningNormalizer) -> None:
    """Updates the statistics with the rollout's returns, and then divides all its rewards by one number.

    A step's return is `reward + gamma * the return before`, from its episode's start. That is GAE, backwards in time.
    """
    rewards, carried = arrays["rewards"], arrays["running_discounted"]
    before = np.zeros((len(rewards) + 1, len(carried)))
    before[-1] = carried
    returns = gae(rewards[::-1].astype(float), before, arrays["reset"][::-1], gamma=gamma, lam=1)[1][::-1]
    carried[...] = returns[-1]
    if arrays["valid"].any():
        statistics.update(returns[arrays["valid"], None])
    if statistics.std[0] > _LEAST_DEVIATION:
        rewards /= statistics.std[0]


def traced(statistics: RunningNormalizer, returns: Any, rewards: Any) -> Any:
    """The same for `jit`, given the returns."""
    statistics.update(returns)
    return rewards / np.where(statistics.std > _LEAST_DEVIATION, statistics.std, 1)
