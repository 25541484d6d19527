"""Scoring a policy."""

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runner import check_parts
from rltools_py.envs import NativeEnv
from rltools_py.nn._policy import Policy


def evaluate(
    env: NativeEnv,
    policy: Policy,
    episodes: int,
    *,
    normalizer: RunningNormalizer | None = None,
    seed: int | None = None,
) -> Array:
    """The return of each of `episodes` new episodes, without noise. The normalizer is not updated.

    Each environment plays a fixed share of the episodes, so that short ones are not counted more often.
    """
    call = "evaluate"
    episodes = _checks.size(call, "episodes", episodes)
    seed = _seeds.resolve(call, seed)
    check_parts(call, env, policy, normalizer)
    _checks.fits_in_memory(call, 8 * episodes)
    count = min(env.num_envs, episodes)
    world = env._instances(call, policy.dtype, count, env.step_limit, seed)

    returns = np.zeros(episodes, policy.dtype)
    playing = np.arange(count)  # each environment's episode; it plays every count-th
    totals = np.zeros(count)
    observations, state = world.reset(call, None)[0], None
    while playing.min() < episodes:
        seen = normalizer.normalize(observations) if normalizer else observations
        actions, state = policy.step(seen, state)
        (observations, _), _, rewards, terminated, truncated = world.step(call, actions)
        totals += rewards
        ended = np.flatnonzero(terminated + truncated)
        if len(ended):
            counted = ended[playing[ended] < episodes]
            returns[playing[counted]] = totals[counted]
            totals[ended] = state[ended] = 0
            playing[ended] += count
    return returns
