"""Scoring a policy."""

from typing import Any

import numpy as np

from rltools_py import _checks, _seeds, _worlds
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runner import check_parts
from rltools_py.nn._policy import Policy


def evaluate(
    env: Any,
    policy: Policy,
    episodes: int,
    *,
    normalizer: RunningNormalizer | None = None,
    privileged_key: str | None = None,
    seed: int | None = None,
) -> Array:
    """The return of each of `episodes` new episodes, without noise. The normalizer is not updated.

    Each environment plays a fixed share of the episodes, so that short ones are not counted more often.
    """
    call = "evaluate"
    episodes, seed = _checks.size(call, "episodes", episodes), _seeds.resolve(call, seed)
    count = check_parts(call, env, policy, normalizer, privileged_key).num_envs
    _checks.fits_in_memory(call, 8 * episodes)
    world = _worlds.world_for(call, env, policy.dtype, privileged_key, None, seed)

    returns, totals, step = np.zeros(episodes, policy.dtype), np.zeros(count), 0
    playing = np.arange(count)  # each environment's episode; it plays every count-th
    with core.Locks(call, world.locks, []):
        try:
            observations, state = world.reset()[0], None
            while playing.min() < episodes:
                actions, state = policy.step(normalizer.normalize(observations) if normalizer else observations, state)
                _require_finite("action", actions, step)
                (observations, _), _, rewards, terminated, truncated, valid = world.step(actions)
                _require_finite("reward", rewards, step)
                totals += rewards
                if valid is not None:  # the step only reset these
                    totals[~valid] = state[~valid] = 0
                if len(ended := np.flatnonzero(terminated + truncated)):
                    counted = ended[playing[ended] < episodes]
                    returns[playing[counted]] = totals[counted]
                    totals[ended] = state[ended] = 0
                    playing[ended] += count
                step += 1
        except Exception as error:
            _worlds.locate(error, call, world, step)
            raise
    return returns


def _require_finite(name: str, rows: Array, step: int) -> None:
    if not (finite := np.isfinite(rows)).all():
        index = np.argwhere(~finite)[0, 0]
        raise ValueError(f"evaluate: the {name} of environment {index} at step {step} is not finite.")
