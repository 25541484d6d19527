"""Environments of every kind behind one set of methods, as sources of steps for the collector."""

from typing import Any, TypeAlias

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._native import core
from rltools_py.envs import _gym
from rltools_py.envs._gym import GymSource
from rltools_py.envs._native import NativeEnv, NativeSource
from rltools_py.envs._pettingzoo import PettingZoo
from rltools_py.envs._spaces import Keys, Spec

Source: TypeAlias = GymSource | NativeSource


def describe(call: str, env: Any, keys: Keys) -> Spec:
    if isinstance(env, NativeEnv):
        for name, key in {"privileged_key": keys.privileged, "mask_key": keys.mask}.items():
            if key is not None:
                raise _checks.wrong_value(call, name, key, "None for a native environment")
        return env._spec
    if isinstance(env, PettingZoo):
        env, keys = env._as_columns(call, keys)
    if not _gym.is_one(env):
        raise _checks.wrong_type(
            call, "env", env, "a native environment, such as envs.Pendulum(16), or a Gymnasium one"
        )
    return GymSource(call, env, keys, 0).spec


def source_for(
    call: str, env: Any, dtype: np.dtype[Any], keys: Keys, step_limit: int | None, seed: int, as_bytes: bool
) -> Source:
    """With `as_bytes`, a native environment's observations of uint8 or bool stay so."""
    if isinstance(env, NativeEnv):
        limit = env.step_limit if step_limit is None else _checks.size(call, "step_limit", step_limit)
        return NativeSource(call, env, dtype, limit, seed, as_bytes and env._spec._has_bytes)
    if isinstance(env, PettingZoo):
        env, keys = env._as_columns(call, keys)
    if step_limit is not None:
        raise _checks.wrong_value(call, "step_limit", step_limit, "None: a Gymnasium environment has its own TimeLimit")
    return GymSource(call, env, keys, _seeds.derive(seed, "episodes") >> 34)


def locate(error: Exception, source: Source, step: int) -> None:
    """Add to an error where it happened, and keep its type."""
    if isinstance(error, core.StepError):  # the collector's own say so already
        return
    index = source.culprit(error)
    culprit = "the environments or the policy" if index is None else f"environment {index}"
    place = f"{source.call}, in {culprit} at step {step}"
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        error.args = (f"{error.args[0]} ({place})",)
    else:
        error.__dict__.setdefault("__notes__", []).append(place)
