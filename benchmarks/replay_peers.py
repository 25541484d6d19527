"""Other libraries' replay buffers, filled, each behind `add`, `sample` and perhaps `update`."""

import logging
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import cpprb
import gymnasium
import numpy as np
import stable_baselines3.common.buffers as sb3
import tianshou.data
import torchrl.data
from tensordict import TensorDict

BATCH = 256
logging.getLogger("torchrl").setLevel(logging.WARNING)
Step = Mapping[str, Any]  # obs, act, rew, next_obs, terminated, truncated


def _like(step: Step) -> dict[str, np.ndarray]:
    """Arrays of the shapes and dtypes to store."""
    arrays = {name: np.asarray(value) for name, value in step.items()}
    return {name: a.astype(np.float32) if a.dtype == np.float64 else a for name, a in arrays.items()}


class NumpyRing:
    """What one writes by hand."""

    def __init__(self, step: Step, capacity: int) -> None:
        self.columns = [np.ones((capacity, *a.shape), a.dtype) for a in _like(step).values()]
        self.obs, self.act, self.rew, self.next_obs, self.terminated, self.truncated = self.columns
        self.capacity, self.size, self.position, self.random = capacity, capacity, 0, np.random.default_rng(0)

    def add(self, obs: Any, act: Any, rew: Any, next_obs: Any, terminated: Any, truncated: Any) -> None:
        i = self.position
        self.obs[i], self.act[i], self.rew[i], self.next_obs[i] = obs, act, rew, next_obs
        self.terminated[i], self.truncated[i] = terminated, truncated
        self.position = (i + 1) % self.capacity

    def sample(self) -> list[np.ndarray]:
        rows = self.random.integers(0, self.size, BATCH)
        return [column.take(rows, axis=0) for column in self.columns]


def numpy_ring(step: Step, capacity: int) -> SimpleNamespace:
    ring, (obs, act, rew, next_obs, terminated, truncated) = NumpyRing(step, capacity), step.values()
    return SimpleNamespace(add=lambda: ring.add(obs, act, rew, next_obs, terminated, truncated), sample=ring.sample)


def _chunks(step: Step, capacity: int) -> list[dict[str, np.ndarray]]:
    size = capacity // 20
    return [{name: np.ones((size, *a.shape), a.dtype) for name, a in _like(step).items()}] * 20


def cpprb_buffer(step: Step, capacity: int, priorities: np.ndarray | None = None) -> SimpleNamespace:
    fields = {name: {"shape": a.shape or 1, "dtype": a.dtype} for name, a in _like(step).items()}
    buffer = (cpprb.ReplayBuffer if priorities is None else cpprb.PrioritizedReplayBuffer)(capacity, fields)
    for chunk in _chunks(step, capacity):
        buffer.add(**chunk)
    return SimpleNamespace(
        add=lambda: buffer.add(**step),
        sample=lambda: buffer.sample(BATCH),
        update=lambda: buffer.update_priorities(buffer.sample(BATCH, beta=0.4)["indexes"], priorities),
    )


def sb3_buffer(step: Step, capacity: int) -> SimpleNamespace:
    like = _like(step)
    spaces = (gymnasium.spaces.Box(0, 1, like[name].shape or (1,), like[name].dtype) for name in ("obs", "act"))
    buffer = sb3.ReplayBuffer(capacity, *spaces, device="cpu")
    for column in (
        buffer.observations,
        buffer.next_observations,
        buffer.actions,
        buffer.rewards,
        buffer.dones,
    ):
        column[...] = 1
    buffer.full = True
    action = step["act"] if like["act"].shape else like["act"]
    arguments = step["obs"], step["next_obs"], action, step["rew"], step["terminated"], [{}]
    return SimpleNamespace(add=lambda: buffer.add(*arguments), sample=lambda: buffer.sample(BATCH))


def torchrl_buffer(step: Step, capacity: int) -> SimpleNamespace:
    buffer = torchrl.data.ReplayBuffer(storage=torchrl.data.LazyTensorStorage(capacity), batch_size=BATCH)
    for chunk in _chunks(step, capacity):
        buffer.extend(TensorDict(chunk, batch_size=[capacity // 20]))
    row = TensorDict(_like(step))
    return SimpleNamespace(add=lambda: buffer.add(row), sample=buffer.sample)


def tianshou_buffer(step: Step, capacity: int, priorities: np.ndarray | None = None) -> SimpleNamespace:
    data = tianshou.data
    buffer = data.ReplayBuffer(capacity) if priorities is None else data.PrioritizedReplayBuffer(capacity, 0.6, 0.4)
    like = _like(step)
    row = data.Batch({"obs_next" if name == "next_obs" else name: a[()] for name, a in like.items()})
    buffer.add(row)
    # Adding a million rows one by one would take a minute, so its storage is filled in place.
    for column in (buffer.obs, buffer.obs_next, buffer.act, buffer.rew):
        column[...] = 1
    buffer._size = capacity
    if priorities is not None:
        buffer.init_weight(np.arange(capacity))
    return SimpleNamespace(
        add=lambda: buffer.add(row),
        sample=lambda: buffer.sample(BATCH),
        update=lambda: buffer.update_weight(buffer.sample(BATCH)[1], priorities),
    )


UNIFORM = {
    "NumPy": numpy_ring,
    "cpprb": cpprb_buffer,
    "SB3": sb3_buffer,
    "TorchRL": torchrl_buffer,
    "Tianshou": tianshou_buffer,
}
# TorchRL's sum tree is an extension that loads only beside the torch it was built for, and not the pinned one.
PRIORITIZED = {"cpprb": cpprb_buffer, "Tianshou": tianshou_buffer}
