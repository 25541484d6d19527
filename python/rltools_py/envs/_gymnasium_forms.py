"""The native environments as Gymnasium's, which `integrations.gymnasium` makes public."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._types import DTypeLike, EnvLike
from rltools_py.envs import _registry

_checks.extra("rltools_py.integrations.gymnasium", "gymnasium", "gym")

import gymnasium  # noqa: E402

_registry.register(gymnasium)

_RENDERING = {"render_modes": ["rgb_array"], "render_fps": 20}
_EXTRAS = "privileged", "action_mask"
_MODES = {"samestep": gymnasium.vector.AutoresetMode.SAME_STEP, "nextstep": gymnasium.vector.AutoresetMode.NEXT_STEP}


def _native(call: str, name: Any, num_envs: int, dtype: Any, step_limit: int | None) -> Any:
    if not hasattr(name, "to_gymnasium"):
        kind = _registry.BY_NAME[_checks.choice(call, "name", name, _registry.BY_NAME)].make
        return kind(num_envs, dtype=dtype, step_limit=step_limit)
    if step_limit is not None:
        raise ValueError(f"{call}: a limit on the steps was given with an environment that is made. Give it its own.")
    return name


def _render_mode(call: str, mode: str | None) -> str | None:
    return None if mode is None else _checks.choice(call, "render_mode", mode, ["rgb_array"])


def _rendering(native: Any) -> dict[str, Any]:
    return _RENDERING | {"render_fps": native._frames_per_second}


def _for_the_team(result: tuple[Any, ...]) -> Any:
    """Gymnasium has one reward for an environment, so those of several agents are added up."""
    return (result[0], result[1].sum(-1), *result[2:]) if result[1].ndim > 1 else result


def _frames(env: Any) -> list[Array]:
    if env._seen is None:
        raise ValueError("render: no episode has started: call reset first.")
    return [env._native._frame(index, row) for index, row in enumerate(env._seen)]


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Native environments that step in one call, as a `gymnasium.vector.VectorEnv`.

    Args:
        name: The name of a native environment, to make with `num_envs` and `dtype`. Or the environment itself.
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        render_mode: "rgb_array" makes `render` give pictures.
        autoreset_mode: "same_step" or "next_step", or Gymnasium's enum.
        max_episode_steps: Replaces its own limit on an episode's steps. With 0, there is none.
        step_limit: The same, if `max_episode_steps` is not given.
    """

    metadata = _RENDERING
    _seen: Array | None = None
    _waiting: tuple[Array, Array, dict[str, Any]] | None = None  # who ended, and how their next episodes start

    def __init__(
        self,
        name: str | EnvLike,
        num_envs: int = 1,
        *,
        dtype: DTypeLike = "float32",
        render_mode: str | None = None,
        autoreset_mode: "str | gymnasium.vector.AutoresetMode" = "same_step",
        max_episode_steps: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        call, limit = "VectorEnv", step_limit if max_episode_steps is None else max_episode_steps
        self._native = native = _native(call, name, num_envs, dtype, limit)
        mode = _MODES.get(_registry.plain_mode(autoreset_mode))
        if mode is None:
            raise _checks.wrong_value(call, "autoreset_mode", autoreset_mode, "'same_step' or 'next_step'")
        if mode is _MODES["nextstep"]:
            native._require_pausable(call)
        self.metadata, self.num_envs = _rendering(native) | {"autoreset_mode": mode}, native.num_envs
        self.render_mode = _render_mode(call, render_mode)
        self.single_observation_space, self.observation_space = (
            native.single_observation_space,
            native.observation_space,
        )
        self.single_action_space, self.action_space = native.single_action_space, native.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Starts new episodes.

        Args:
            seed: Sets the random streams. With None, they run on.
            options: Is there for the sake of Gymnasium, and must be None or empty.

        Returns:
            `(observations, infos)`, as from `NativeEnv.reset`.
        """
        started = self._native.reset(seed=seed, options=options)
        super().reset(seed=seed)
        self._seen, self._waiting = started[0], None
        return started

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Takes a step in every environment. In next-step mode, the step after an episode's end only starts the next.

        Args:
            actions: `[num_envs, ...]`, from the action space.

        Returns:
            `(observations, rewards, terminated, truncated, infos)`, as from `NativeEnv.step`.
        """
        is_same_step = self.metadata["autoreset_mode"] is _MODES["samestep"]
        result = self._native.step(actions) if is_same_step else self._step_with_pauses(actions)
        self._seen = result[0]
        return _for_the_team(result)

    def _step_with_pauses(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        if self._waiting is None:
            observations, rewards, terminated, truncated, infos = self._native.step(actions)
        else:
            paused, first, extras = self._waiting
            observations, rewards, terminated, truncated, infos = self._native._step_all_but(paused, actions)
            observations[paused] = first[paused]
            rewards[paused] = terminated[paused] = truncated[paused] = 0
            for key, rows in extras.items():
                infos[key][paused] = rows[paused]
        ended, kept = terminated | truncated, {key: infos[key] for key in _EXTRAS if key in infos}
        self._waiting = (
            (ended, observations.copy(), {key: rows.copy() for key, rows in kept.items()}) if ended.any() else None
        )
        for index in np.flatnonzero(ended):
            observations[index] = infos["final_obs"][index]
        kept |= {f"_{key}": ~ended for key in kept}
        for key, rows in infos.get("final_info", {}).items() if ended.any() else ():
            if key.removeprefix("_") not in _EXTRAS:
                kept[key] = rows & ended if key.startswith("_") else rows
        return observations, rewards, terminated, truncated, kept

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, a frame for each environment."""
        return tuple(_frames(self)) if self.render_mode else None


class Env(gymnasium.Env[Any, Any]):
    """One native environment, as a `gymnasium.Env`.

    `info["privileged"]` and `info["action_mask"]` are there if it has those. An episode's last step has the
    environment's own infos, and no "privileged".

    Args:
        name: A native environment's name, or such an environment with `num_envs=1`.
        dtype: "float32" or "float64".
        render_mode: "rgb_array" makes `render` give pictures.
        step_limit: Replaces its own limit on an episode's steps. With 0, there is none.
    """

    metadata = _RENDERING
    _seen: Array | None = None

    def __init__(
        self,
        name: str | EnvLike,
        *,
        dtype: DTypeLike = "float32",
        render_mode: str | None = None,
        step_limit: int | None = None,
    ) -> None:
        self._native = native = _native("Env", name, 1, dtype, step_limit)
        if native.num_envs != 1:
            raise _checks.wrong_value("Env", "name", native, "one with num_envs=1")
        self.observation_space, self.action_space = native.single_observation_space, native.single_action_space
        self.render_mode, self.metadata = _render_mode("Env", render_mode), _rendering(native)

    @staticmethod
    def _info(infos: dict[str, Any]) -> dict[str, Any]:
        return {key: rows[0] for key, rows in infos.get("final_info", infos).items() if not key.startswith("_")}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Starts an episode.

        Args:
            seed: Sets the random stream. With None, it runs on.
            options: Is there for the sake of Gymnasium, and must be None or empty.

        Returns:
            `(observation, info)`.
        """
        self._seen, infos = self._native.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return self._seen[0], self._info(infos)

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Takes one step.

        Args:
            action: One from the action space.

        Returns:
            `(observation, reward, terminated, truncated, info)`.
        """
        observations, rewards, terminated, truncated, infos = _for_the_team(self._native.step([action]))
        seen, info = infos.get("final_obs", observations)[0], self._info(infos)
        self._seen = seen[None]
        return seen, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, a picture. For most environments it has a bar for each observed number."""
        return _frames(self)[0] if self.render_mode else None
