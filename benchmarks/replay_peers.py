"""Other libraries' replay buffers, filled, each behind `add`, `sample` and perhaps `update`."""

import logging
from types import SimpleNamespace
from typing import Any

import cpprb
import gymnasium
import numpy as np
import stable_baselines3.common.buffers as sb3
import tianshou.data
import torchrl.data
from tensordict import TensorDict

logging.getLogger("torchrl").setLevel(logging.WARNING)

BATCH, CAPACITY, CHUNK = 256, 10**6, 50_000
STEP = {
    **{"obs": np.ones(17, np.float32), "act": np.ones(6, np.float32), "rew": 1.0},
    **{"next_obs": np.ones(17, np.float32), "terminated": False, "truncated": False},
}
ROW = {name: np.asarray(value, bool if value is False else np.float32) for name, value in STEP.items()}  # as stored
CHUNKS = [{name: np.repeat(array[None], CHUNK, 0) for name, array in ROW.items()}] * (CAPACITY // CHUNK)


class NumpyRing:
    """What one writes by hand."""

    def __init__(self) -> None:
        self.columns = [np.ones((CAPACITY, *a.shape), a.dtype) for a in ROW.values()]
        self.obs, self.act, self.rew, self.next_obs, self.terminated, self.truncated = self.columns
        self.size, self.position, self.random = CAPACITY, 0, np.random.default_rng(0)

    def add(self, obs: Any, act: Any, rew: Any, next_obs: Any, terminated: Any, truncated: Any) -> None:
        i = self.position
        self.obs[i], self.act[i], self.rew[i], self.next_obs[i] = obs, act, rew, next_obs
        self.terminated[i], self.truncated[i] = terminated, truncated
        self.position = (i + 1) % CAPACITY

    def sample(self) -> list[np.ndarray]:
        rows = self.random.integers(0, self.size, BATCH)
        return [column.take(rows, axis=0) for column in self.columns]


def numpy_ring() -> SimpleNamespace:
    ring, (obs, act, rew, next_obs, terminated, truncated) = NumpyRing(), STEP.values()
    return SimpleNamespace(add=lambda: ring.add(obs, act, rew, next_obs, terminated, truncated), sample=ring.sample)


def cpprb_buffer(priorities: np.ndarray | None = None) -> SimpleNamespace:
    fields = {name: {"shape": a.shape or 1, "dtype": a.dtype} for name, a in ROW.items()}
    buffer = (cpprb.ReplayBuffer if priorities is None else cpprb.PrioritizedReplayBuffer)(CAPACITY, fields)
    for chunk in CHUNKS:
        buffer.add(**chunk)
    return SimpleNamespace(
        add=lambda: buffer.add(**STEP),
        sample=lambda: buffer.sample(BATCH),
        update=lambda: buffer.update_priorities(buffer.sample(BATCH, beta=0.4)["indexes"], priorities),
    )


def sb3_buffer() -> SimpleNamespace:
    spaces = (gymnasium.spaces.Box(0, 1, ROW[name].shape, ROW[name].dtype) for name in ("obs", "act"))
    buffer = sb3.ReplayBuffer(CAPACITY, *spaces, device="cpu")
    for column in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards, buffer.dones):
        column[...] = 1
    buffer.full = True
    arguments = STEP["obs"], STEP["next_obs"], STEP["act"], STEP["rew"], STEP["terminated"], [{}]
    return SimpleNamespace(add=lambda: buffer.add(*arguments), sample=lambda: buffer.sample(BATCH))


def torchrl_buffer() -> SimpleNamespace:
    buffer = torchrl.data.ReplayBuffer(storage=torchrl.data.LazyTensorStorage(CAPACITY), batch_size=BATCH)
    for chunk in CHUNKS:
        buffer.extend(TensorDict(chunk, batch_size=[CHUNK]))
    row = TensorDict(ROW)
    return SimpleNamespace(add=lambda: buffer.add(row), sample=buffer.sample)


def tianshou_buffer(priorities: np.ndarray | None = None) -> SimpleNamespace:
    data = tianshou.data
    buffer = data.ReplayBuffer(CAPACITY) if priorities is None else data.PrioritizedReplayBuffer(CAPACITY, 0.6, 0.4)
    row = data.Batch({"obs_next" if name == "next_obs" else name: a[()] for name, a in ROW.items()})
    buffer.add(row)
    # Adding a million rows one by one would take a minute, so its storage is filled in place.
    for column in (buffer.obs, buffer.obs_next, buffer.act, buffer.rew):
        column[...] = 1
    buffer._size = CAPACITY
    if priorities is not None:
        buffer.init_weight(np.arange(CAPACITY))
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
