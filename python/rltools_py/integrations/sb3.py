"""A replay buffer for Stable-Baselines3: `SAC(..., replay_buffer_class=ReplayBuffer)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._replay.dict_buffer import DictReplayBuffer

_checks.extra("rltools_py.integrations.sb3", "stable_baselines3", "sb3")

from stable_baselines3.common import buffers, type_aliases  # noqa: E402

__all__ = ["ReplayBuffer"]


def _view(name: str) -> Any:
    def get(self: "ReplayBuffer") -> Any:
        return self._as_given(_each(self._storage[name], lambda a: a.reshape(-1, self.n_envs, *a.shape[1:])))

    return property(get, doc=f"A view of the {name}, `[buffer_size, n_envs, ...]`.")


def _each(field: Any, function: Any) -> Any:
    return {key: function(array) for key, array in field.items()} if isinstance(field, Mapping) else function(field)


def _shaped(value: Any, *shape: int, dtype: Any = None) -> Array:
    return np.asarray(value, dtype).reshape(shape)


class ReplayBuffer(buffers.ReplayBuffer):
    """Stands in for SB3's `ReplayBuffer`, `DictReplayBuffer` and `NStepReplayBuffer`.

    For n-step returns, pass `replay_buffer_kwargs={"n_steps": ..., "gamma": ...}`. `optimize_memory_usage` is
    accepted, but next observations are always stored. With no `seed`, sampling follows SB3's.
    """

    observations, next_observations, actions = _view("observations"), _view("next_observations"), _view("actions")
    rewards, dones, timeouts = _view("rewards"), _view("dones"), _view("timeouts")

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        seed: int | None = None,
    ) -> None:
        call = "sb3.ReplayBuffer"
        n_envs = _checks.size(call, "n_envs", n_envs)
        steps = max(_checks.size(call, "buffer_size", buffer_size) // n_envs, 1)
        buffers.BaseBuffer.__init__(self, steps, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        self.n_steps, self.gamma = _checks.size(call, "n_steps", n_steps), _checks.real(call, "gamma", gamma, 0, 1)
        self._storage = DictReplayBuffer(steps * n_envs, seed=np.random.randint(2**31) if seed is None else seed)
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

    def _as_given(self, field: Any) -> Any:
        if self._keys is None or not isinstance(field, Mapping):
            return field
        return {key: field[str(place)] for place, key in enumerate(self._keys)}

    def _as_stored(self, observations: Any) -> Any:
        if self._keys is None:
            return _shaped(observations, self.n_envs, *self._shapes)
        return {str(i): _shaped(observations[k], self.n_envs, *self._shapes[k]) for i, k in enumerate(self._keys)}

    def add(self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[Any]) -> None:
        """Store one step of each environment."""
        timeouts = [self.handle_timeout_termination and info.get("TimeLimit.truncated", False) for info in infos]
        count = self.n_envs
        fields = {
            "observations": self._as_stored(obs),
            "next_observations": self._as_stored(next_obs),
            "actions": _shaped(action, count, self.action_dim),
            "rewards": _shaped(reward, count, dtype=np.float32),
            "dones": _shaped(done, count, dtype=np.float32),
            "timeouts": _shaped(timeouts, count, dtype=np.float32),
        }
        self._storage._table.write("sb3.ReplayBuffer.add", fields, count, None)
        self.pos = (self.pos + 1) % self.buffer_size
        self.full |= self.pos == 0

    def reset(self) -> None:
        """Forget every step."""
        self._storage.clear()
        super().reset()

    def _follow(self, batch: Any, env: Any) -> tuple[Array, Array]:
        """Move the batch's ends up to `n_steps` on; returns the summed rewards and the discounts."""
        storage, rows = self._storage, batch.indices
        newest = (self.pos - 1) % self.buffer_size
        rewards = self._normalize_reward(batch["rewards"], env)
        discounts = np.full(len(rows), self.gamma, np.float32)
        for _ in range(self.n_steps - 1):
            going = (storage["dones"][rows] + storage["timeouts"][rows] == 0) & (rows // self.n_envs != newest)
            if not going.any():
                break
            rows = np.where(going, (rows + self.n_envs) % storage.capacity, rows)
            rewards = rewards + np.where(going, discounts * self._normalize_reward(storage["rewards"][rows], env), 0)
            discounts[going] *= self.gamma
        for name in ("next_observations", "dones", "timeouts"):
            batch[name] = _each(storage[name], lambda column: column[rows])
        return rewards, discounts

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Draw steps as torch tensors, normalized by `env` if it is a `VecNormalize`."""
        batch = self._storage.sample(batch_size)
        if self.n_steps > 1:
            rewards, discounts = self._follow(batch, env)
        else:
            rewards, discounts = self._normalize_reward(batch["rewards"], env), None
        fields = (
            self._normalize_obs(self._as_given(batch["observations"]), env),
            batch["actions"],
            self._normalize_obs(self._as_given(batch["next_observations"]), env),
            (batch["dones"] * (1 - batch["timeouts"]))[:, None],
            rewards[:, None],
            *([] if discounts is None else [discounts[:, None]]),
        )
        kind = type_aliases.ReplayBufferSamples if self._keys is None else type_aliases.DictReplayBufferSamples
        return kind(*(_each(field, lambda array: self.to_torch(array, copy=False)) for field in fields))
