"""Native environments."""

import abc
from typing import Any

import numpy as np

from rltools_py import _checks, _compile, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import shapes
from rltools_py._native import typed

__all__ = ["NativeEnv", "Pendulum"]


class NativeEnv(abc.ABC):
    """`num_envs` native environments, as a Gymnasium vector environment in same-step mode.

    Actions are clipped to [-1, 1]. A runner, and `evaluate`, work on instances of their own, so they never
    disturb this object's episodes or each other's.
    """

    def __init__(self, num_envs: int, *, dtype: Any = "float32", seed: int | None = None) -> None:
        self._name = type(self).__name__
        self._num_envs = _checks.size(self._name, "num_envs", num_envs)
        self._dtype = _checks.dtype(self._name, dtype)
        seed = _seeds.resolve(self._name, seed)
        self._info = typed(self._dtype).environment_info(_compile.load(self._shape(self._dtype.name)))
        self._native = self._instances(self._name, self._dtype, self._num_envs, self.step_limit, seed)
        self._started = False

    @abc.abstractmethod
    def _shape(self, dtype: str) -> shapes.Shape: ...

    def _instances(self, call: str, dtype: np.dtype[Any], count: int, step_limit: int, seed: int) -> Any:
        _checks.fits_in_memory(call, count * self._info.instance_bytes)
        shape = _compile.load(self._shape(dtype.name))
        return typed(dtype).Environments(shape, count, step_limit, _seeds.derive(seed, "episodes"))

    @property
    def num_envs(self) -> int:
        """How many step together."""
        return self._num_envs

    @property
    def observation_dim(self) -> int:
        """The width of an observation."""
        return self._info.observation_dim

    @property
    def action_dim(self) -> int:
        """The width of an action."""
        return self._info.action_dim

    @property
    def step_limit(self) -> int:
        """The number of steps after which an episode is truncated."""
        return self._info.step_limit

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[Array, dict[str, Any]]:
        """Start new episodes; returns `(observations, infos)`. With no seed, the random stream runs on."""
        call = f"{self._name}.reset"
        if options:
            raise _checks.wrong_value(call, "options", options, "None")
        derived = None if seed is None else _seeds.derive(_seeds.resolve(call, seed), "episodes")
        observations, _ = self._native.reset(call, derived)
        self._started = True
        return observations, {}

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Returns `(observations, rewards, terminated, truncated, infos)` for `[num_envs, action_dim]`.

        Where an episode ends, the observation is the next episode's first. The last one is then in
        `infos["final_obs"]`, an object array that `infos["_final_obs"]` masks.
        """
        call = f"{self._name}.step"
        if not self._started:
            raise ValueError(f"{call}: no episode has started: call reset first.")
        (observations, _), (final, _), rewards, terminated, truncated = self._native.step(call, actions)
        terminated, truncated = terminated.astype(bool), truncated.astype(bool)
        ended = terminated | truncated
        infos: dict[str, Any] = {}
        if np.count_nonzero(ended):
            last = np.full(self._num_envs, None, object)
            for index in np.flatnonzero(ended):
                last[index] = final[index]
            infos = {"final_obs": last, "_final_obs": ended, "final_info": {}, "_final_info": ended.copy()}
        return observations, rewards, terminated, truncated, infos

    def close(self) -> None:  # noqa: B027
        """Does nothing: there is nothing to release."""

    def __repr__(self) -> str:
        return f"{self._name}(num_envs={self._num_envs})"


class Pendulum(NativeEnv):
    """Gymnasium's Pendulum-v1, with a torque of `2 * action`. Observations are `(cos, sin, speed)`."""

    def _shape(self, dtype: str) -> shapes.Shape:
        return shapes.pendulum(dtype)

    @property
    def state(self) -> Array:
        """A view, `[num_envs, 2]`, of each angle and speed."""
        return self._native.states.view(self._dtype)
