"""Environments whose images have their channels last, as most have."""

from typing import Any

import numpy as np

from rltools_py import _checks, envs


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """There are fewer channels than lines."""
    return len(shape) == 3 and shape[-1] < shape[0]


def make(name: str, count: int) -> Any:
    """As `envs.make`, with the channels first."""
    env = envs.make(name, count)
    if isinstance(env, envs.NativeEnv) or not has_channels_last(envs.describe(env).observation_shape):
        return env
    gymnasium, space = _checks.extra("dqn", "gymnasium", "gym"), env.single_observation_space
    env.close()
    turned = gymnasium.spaces.Box(*(np.moveaxis(end, -1, 0) for end in (space.low, space.high)), dtype=space.dtype)

    def wrapper(one: Any) -> Any:
        return gymnasium.wrappers.TransformObservation(one, lambda image: np.moveaxis(image, -1, 0), turned)

    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    return gymnasium.make_vec(name, count, "sync", mode, [wrapper])
