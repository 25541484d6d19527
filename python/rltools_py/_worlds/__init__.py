"""Environments of every kind behind one set of methods, for the runner and for `evaluate`."""

from typing import Any, TypeAlias

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._worlds import gym
from rltools_py._worlds.gym import GymWorld
from rltools_py._worlds.native import NativeEnv, NativeWorld
from rltools_py._worlds.spaces import Spec

World: TypeAlias = GymWorld | NativeWorld


def describe(call: str, env: Any, privileged_key: str | None) -> Spec:
    if isinstance(env, NativeEnv):
        if privileged_key is not None:
            raise _checks.wrong_value(call, "privileged_key", privileged_key, "None for a native environment")
        return env._spec
    if not gym.is_one(env):
        raise _checks.wrong_type(
            call, "env", env, "a native environment, such as envs.Pendulum(16), or a Gymnasium one"
        )
    return GymWorld(call, env, privileged_key, 0).spec


def world_for(
    call: str, env: Any, dtype: np.dtype[Any], privileged_key: str | None, step_limit: int | None, seed: int
) -> World:
    if isinstance(env, NativeEnv):
        limit = env.step_limit if step_limit is None else _checks.size(call, "step_limit", step_limit)
        return NativeWorld(call, env, dtype, limit, seed)
    if step_limit is not None:
        raise _checks.wrong_value(call, "step_limit", step_limit, "None: a Gymnasium environment has its own TimeLimit")
    return GymWorld(call, env, privileged_key, _seeds.derive(seed, "episodes") >> 34)


def locate(error: BaseException, call: str, world: World, step: int) -> None:
    """Add to an error where it happened, and keep its type."""
    if not isinstance(error, Exception) or f" at step {step} " in str(error):
        return
    index = world.culprit(error)
    place = f"{call}, in {'the environments or the policy' if index is None else f'environment {index}'} at step {step}"
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        error.args = (f"{error.args[0]} ({place})",)
    else:
        error.__dict__.setdefault("__notes__", []).append(place)
