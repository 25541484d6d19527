"""A replay buffer for Stable-Baselines3: `SAC(..., replay_buffer_class=ReplayBuffer)`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._replay.dict_buffer import DictReplayBuffer
from rltools_py._types import DeviceLike

_checks.extra("rltools_py.integrations.sb3", "stable_baselines3", "sb3")

import gymnasium  # noqa: E402
from stable_baselines3.common import buffers, type_aliases  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

__all__ = ["ReplayBuffer"]

_CALL = "sb3.ReplayBuffer"


class _DefaultGamma(float):
    """Tells a gamma that was left out from one that was given."""


_DEFAULT_GAMMA = _DefaultGamma(0.99)


def _assign(name: str, view: Array, new: Any) -> None:
    given = _checks.array(_CALL, name, new)
    if given.shape != view.shape:
        raise ValueError(f"{_CALL}: {name} has shape {given.shape}, expected the buffer's own {view.shape}.")
    view[...] = given


class _Views(dict[str, Array]):
    """A Dict observation's entries. Assigning one copies into it."""

    def __setitem__(self, key: str, new: Any) -> None:
        _assign(repr(key), self[key], new)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _view(name: str) -> Any:
    def get(self: "ReplayBuffer") -> Any:
        views = self._as_given(_each(self._storage[name], lambda a: a.reshape(-1, self.n_envs, *a.shape[1:])))
        return _Views(views) if isinstance(views, dict) else views

    def set(self: "ReplayBuffer", new: Any) -> None:
        views = get(self)
        if not isinstance(views, dict):
            return _assign(name, views, new)
        if not isinstance(new, Mapping) or new.keys() != views.keys():
            raise _checks.wrong_value(_CALL, name, new, f"a dict with the keys {list(views)}")
        for key, array in new.items():
            views[key] = array

    return property(get, set, doc=f"A view of the {name}, `[buffer_size, n_envs, ...]`. Assigning copies into it.")


def _each(field: Any, function: Any) -> Any:
    return {key: function(array) for key, array in field.items()} if isinstance(field, dict) else function(field)


def _shaped(value: Any, shape: tuple[int, ...]) -> Array:
    return value if type(value) is np.ndarray and value.shape == shape else np.asarray(value).reshape(shape)


class ReplayBuffer(buffers.ReplayBuffer):
    """Stands in for SB3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    Pass it as `replay_buffer_class`. SB3 then gives the first arguments, and `replay_buffer_kwargs` the others.

    Args:
        buffer_size: How many steps it keeps, of all environments together.
        observation_space: The environment's.
        action_space: The environment's.
        device: Of the sampled tensors.
        n_envs: How many environments step at once.
        optimize_memory_usage: Is accepted, but next observations are always stored.
        handle_timeout_termination: Keeps a time-out from counting as a termination.
        n_steps: How many rewards to sum for each step, at most.
        gamma: The discount of that sum.
        seed: Sets the sampling. By default that follows SB3's seed.
    """

    observations, next_observations, actions = _view("observations"), _view("next_observations"), _view("actions")
    rewards, dones, timeouts = _view("rewards"), _view("dones"), _view("timeouts")

    def __init__(
        self,
        buffer_size: int,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        device: DeviceLike = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = _DEFAULT_GAMMA,
        seed: int | None = None,
    ) -> None:
        n_envs = _checks.size(_CALL, "n_envs", n_envs)
        steps = max(_checks.size(_CALL, "buffer_size", buffer_size) // n_envs, 1)
        self._storage = DictReplayBuffer(steps * n_envs, seed=np.random.randint(2**31) if seed is None else seed)
        self.buffer_size, self.n_envs = steps, n_envs  # SB3 sets `pos`, which needs them, before it sets these
        buffers.BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        self.n_steps, self.gamma = _checks.size(_CALL, "n_steps", n_steps), _checks.real(_CALL, "gamma", gamma, 0, 1)
        if self.n_steps > 1 and gamma is _DEFAULT_GAMMA:
            warnings.warn(
                f"{_CALL}: n_steps is {n_steps} and gamma is left at 0.99. SB3 does not pass the algorithm's gamma "
                "to its buffer, so give it in replay_buffer_kwargs too.",
                stacklevel=2,
            )
        # A Dict's entries are stored by their place, since some names mean something to the storage.
        self._shapes: Any = self.obs_shape
        self._keys = list(self._shapes) if isinstance(self._shapes, dict) else None
        blank: Any = (
            np.zeros(self._shapes, observation_space.dtype)
            if self._keys is None
            else {str(i): np.zeros(self._shapes[key], observation_space[key].dtype) for i, key in enumerate(self._keys)}
        )
        action = np.zeros(self.action_dim, self._maybe_cast_dtype(action_space.dtype))
        scalars = dict.fromkeys(("rewards", "dones", "timeouts"), np.float32(0))
        self._storage.add({"observations": blank, "next_observations": blank, "actions": action, **scalars})
        self._storage.clear()
        self._storage._interleave(n_envs, ("dones", "timeouts"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name not in ("pos", "full")})
        self._storage._interleave(self.n_envs, ("dones", "timeouts"))

    @property
    def pos(self) -> int:
        """The step that is written next. It can be set."""
        return int(self._storage.position) // self.n_envs

    @pos.setter
    def pos(self, pos: int) -> None:
        self._seek(_checks.size(_CALL, "pos", pos, 0, self.buffer_size), self.full)

    @property
    def full(self) -> bool:
        """Whether every step is in use. It can be set."""
        return self._storage.full

    @full.setter
    def full(self, full: bool) -> None:
        self._seek(self.pos, _checks.flag(_CALL, "full", full))

    def _seek(self, pos: int, full: bool) -> None:
        if self._storage.keys():  # SB3's constructor sets both before there is any storage
            self._storage._seek(pos * self.n_envs, full)

    def _as_given(self, field: Any) -> Any:
        if self._keys is None or not isinstance(field, dict):
            return field
        return {key: field[str(place)] for place, key in enumerate(self._keys)}

    def _as_stored(self, observations: Any) -> Any:
        if self._keys is None:
            return _shaped(observations, (self.n_envs, *self._shapes))
        return {str(i): _shaped(observations[k], (self.n_envs, *self._shapes[k])) for i, k in enumerate(self._keys)}

    def add(
        self, obs: ArrayLike, next_obs: ArrayLike, action: Array, reward: Array, done: Array, infos: list[Any]
    ) -> None:
        """Stores one step of each environment.

        Args:
            obs: `[n_envs, ...]`, or a dict of such arrays.
            next_obs: The same, after the step.
            action: `[n_envs, ...]`.
            reward: `[n_envs]`.
            done: `[n_envs]`: true at any end of an episode.
            infos: A dict for each environment, whose "TimeLimit.truncated" marks a time-out.
        """
        each = (self.n_envs,)
        timeouts = np.zeros(each, np.float32)
        if self.handle_timeout_termination:
            for index, info in enumerate(infos):
                if info.get("TimeLimit.truncated"):
                    timeouts[index] = 1
        self._storage.extend(
            {
                "observations": self._as_stored(obs),
                "next_observations": self._as_stored(next_obs),
                "actions": _shaped(action, (self.n_envs, self.action_dim)),
                "rewards": _shaped(reward, each),
                "dones": _shaped(done, each),
                "timeouts": timeouts,
            }
        )

    def reset(self) -> None:
        """Forget every step."""
        self._storage.clear()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> type_aliases.ReplayBufferSamples:
        """Draws steps.

        Args:
            batch_size: How many to draw.
            env: A `VecNormalize`, by which they are normalized.

        Returns:
            SB3's own kind of samples, with torch tensors of `[batch_size, ...]`.
        """
        return self._samples(self._storage.sample(batch_size, n_step=self.n_steps, gamma=self.gamma), env)

    def _get_samples(self, batch_inds: Array, env: VecNormalize | None = None) -> type_aliases.ReplayBufferSamples:
        """These steps, each of an environment that NumPy's global generator picks, as SB3 does it."""
        steps = np.arange(self.buffer_size)[_checks.indices(_CALL, "batch_inds", batch_inds)]
        rows = steps * self.n_envs + np.random.randint(0, self.n_envs, len(steps))
        return self._samples(self._storage._take(rows, self.n_steps, self.gamma), env)

    def _normalized_rewards(self, batch: Any, env: Any) -> Array:
        if env is None or self.n_steps == 1:
            return self._normalize_reward(batch["rewards"], env)
        # VecNormalize clips each reward, so they are gathered one by one. The table says how many count.
        steps = self._storage._count_steps(batch.indices, self.n_steps)
        later = np.arange(self.n_steps)
        rewards = self._storage["rewards"][(batch.indices[:, None] + later * self.n_envs) % self._storage.capacity]
        terms = self._normalize_reward(rewards, env) * self.gamma**later
        return terms.sum(1, where=later < steps[:, None]).astype(np.float32)

    def _samples(self, batch: Any, env: Any) -> Any:
        fields = (
            self._normalize_obs(self._as_given(batch["observations"]), env),
            batch["actions"],
            self._normalize_obs(self._as_given(batch["next_observations"]), env),
            (batch["dones"] * (1 - batch["timeouts"]))[:, None],
            self._normalized_rewards(batch, env)[:, None],
            *([batch.discounts[:, None]] if self.n_steps > 1 else []),
        )
        kind = type_aliases.ReplayBufferSamples if self._keys is None else type_aliases.DictReplayBufferSamples
        return kind(*(_each(field, lambda array: self.to_torch(array, copy=False)) for field in fields))
