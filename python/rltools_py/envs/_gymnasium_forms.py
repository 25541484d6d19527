"""The native environments as Gymnasium's, which `integrations.gymnasium` makes public."""

from typing import Any

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py.envs import _registry

_checks.extra("rltools_py.integrations.gymnasium", "gymnasium", "gym")

import gymnasium  # noqa: E402

_registry.register(gymnasium)


def _native(call: str, name: Any, num_envs: int, dtype: Any, render_mode: None) -> Any:
    if render_mode is not None:
        raise _checks.wrong_value(call, "render_mode", render_mode, "None")
    if hasattr(name, "to_gymnasium"):
        return name
    return _registry.BUILT_IN[_checks.choice(call, "name", name, _registry.BUILT_IN)](num_envs, dtype=dtype)


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Native environments that step in one call, in same-step mode.

    `name` is that of a native environment to make with `num_envs` and `dtype`, or the environment itself.
    """

    def __init__(self, name: Any, num_envs: int = 1, *, dtype: Any = "float32", render_mode: None = None) -> None:
        self._native = native = _native("VectorEnv", name, num_envs, dtype, render_mode)
        self.metadata, self.num_envs = native.metadata, native.num_envs
        self.single_observation_space, self.observation_space = (
            native.single_observation_space,
            native.observation_space,
        )
        self.single_action_space, self.action_space = native.single_action_space, native.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """As `NativeEnv.reset`."""
        started = self._native.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return started

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """As `NativeEnv.step`."""
        return self._native.step(actions)


class Env(gymnasium.Env[Any, Any]):
    """One native environment. `name` is as for `VectorEnv`.

    `info["privileged"]` is there if it has one, but not on an episode's last step.
    """

    def __init__(self, name: Any, *, dtype: Any = "float32", render_mode: None = None) -> None:
        self._native = native = _native("Env", name, 1, dtype, render_mode)
        if native.num_envs != 1:
            raise _checks.wrong_value("Env", "name", native, "one with num_envs=1")
        self.observation_space, self.action_space = native.single_observation_space, native.single_action_space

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
