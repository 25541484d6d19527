"""The native environments as Gymnasium's. Importing this registers "rltools_py/Pendulum-v0" and the others."""

from typing import Any

import numpy as np

from rltools_py import _checks, envs
from rltools_py._checks import Array

_checks.extra("rltools_py.integrations.gymnasium", "gymnasium", "gym")

import gymnasium  # noqa: E402
from gymnasium.vector.utils import batch_space  # noqa: E402

__all__ = ["Env", "VectorEnv"]


def _native(name: str, num_envs: int, dtype: Any, render_mode: None) -> envs.NativeEnv:
    if render_mode is not None:
        raise _checks.wrong_value(name, "render_mode", render_mode, "None")
    return envs._NATIVE[_checks.choice("make", "name", name, tuple(envs._NATIVE))](num_envs, dtype=dtype)


def _spaces(native: envs.NativeEnv) -> tuple[Any, Any]:
    agents, dtype = (native.num_agents,) * (native.num_agents > 1), native._dtype.type
    return (
        gymnasium.spaces.Box(-np.inf, np.inf, (*agents, native.observation_dim), dtype),
        gymnasium.spaces.Box(-1, 1, (*agents, native.action_dim), dtype),
    )


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Native environments that step in one call, in same-step mode. `name` is as for `envs.make`."""

    def __init__(self, name: str, num_envs: int = 1, *, dtype: Any = "float32", render_mode: None = None) -> None:
        self._native = _native(name, num_envs, dtype, render_mode)
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.num_envs = self._native.num_envs
        self.single_observation_space, self.single_action_space = _spaces(self._native)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """As `NativeEnv.reset`."""
        started = self._native.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return started

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """As `NativeEnv.step`."""
        return self._native.step(actions)


class Env(gymnasium.Env[Any, Any]):
    """One native environment. `info["privileged"]` is there if it has one, but not on an episode's last step."""

    def __init__(self, name: str, *, dtype: Any = "float32", render_mode: None = None) -> None:
        self._native = _native(name, 1, dtype, render_mode)
        self.observation_space, self.action_space = _spaces(self._native)

    @staticmethod
    def _info(infos: dict[str, Any]) -> dict[str, Any]:
        return {"privileged": infos["privileged"][0]} if "privileged" in infos else {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start an episode."""
        observations, infos = self._native.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return observations[0], self._info(infos)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Take one action."""
        observations, rewards, terminated, truncated, infos = self._native.step([action])
        seen, info = (infos["final_obs"][0], {}) if "final_obs" in infos else (observations[0], self._info(infos))
        return seen, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info


for _name, _kind in envs._NATIVE.items():
    gymnasium.register(
        f"rltools_py/{_kind.__name__}-v0",
        f"{__name__}:Env",
        vector_entry_point=f"{__name__}:VectorEnv",
        kwargs={"name": _name},
    )
