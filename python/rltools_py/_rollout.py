"""What a runner collects."""

import dataclasses
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._advantages import gae
from rltools_py._checks import Array, ArrayLike


class Minibatch(SimpleNamespace):
    """Some rows of a rollout, and of each extra array. `indices` holds `step * num_envs + environment`."""

    observations: Array
    privileged: Array | None
    actions: Array
    log_probs: Array
    values: Array | None
    indices: Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Rollout:
    """Views, `[steps, num_envs, ...]`, that the runner's next `collect` overwrites.

    `observations` are as the policy saw them, and `actions` as they were drawn, before any clipping. `reset`
    marks an episode's first step, and `valid` is false on a row that only reset an environment. A categorical
    policy's `action_means` are its logits. `final_observations` and `final_values` are 0 but where an episode ended.
    `values` is one step longer. `episode_returns` and `episode_lengths` list the episodes that ended.
    `policy_state` and `critic_state` are a recurrent model's state before the first step, for its `forward`.
    """

    observations: Array
    privileged: Array | None
    actions: Array
    action_means: Array
    log_probs: Array
    rewards: Array
    terminated: Array
    truncated: Array
    reset: Array
    final_observations: Array
    valid: Array
    values: Array | None
    final_values: Array | None
    episode_returns: Array
    episode_lengths: Array
    policy_state: Array | None
    critic_state: Array | None
    _generator: Any

    def copy(self) -> "Rollout":
        """A rollout with memory of its own."""
        arrays = {name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return dataclasses.replace(self, **arrays)

    def gae(self, gamma: float = 0.99, lam: float = 0.95) -> tuple[Array, Array]:
        """`(advantages, returns)`, each `[steps, num_envs]`. A time-out bootstraps from its final value."""
        if self.values is None:
            raise ValueError("Rollout.gae: the rollout has no values. Give the runner a critic, or use rlt.gae.")
        return gae(
            self.rewards,
            self.values,
            self.terminated,
            self.truncated,
            final_values=self.final_values,
            mask=self.valid,
            gamma=gamma,
            lam=lam,
        )

    def minibatches(self, batch_size: int, **extra: ArrayLike) -> Iterator[Minibatch]:
        """The valid rows, shuffled, in batches of which the last may be short.

        Each extra array, `[steps, num_envs, ...]`, becomes an attribute of the batches. The rows are copied
        at this call, so a later `collect` does not change them.
        """
        call = "Rollout.minibatches"
        batch_size = _checks.size(call, "batch_size", batch_size)
        shape = self.valid.shape
        fields = {
            "observations": self.observations,
            "privileged": self.privileged,
            "actions": self.actions,
            "log_probs": self.log_probs,
            "values": None if self.values is None else self.values[:-1],
        }
        for name, value in extra.items():
            if name in fields or name == "indices":
                raise ValueError(f"{call}: a batch has its own {name!r}, expected another name for the extra.")
            fields[name] = array = _checks.array(call, name, value)
            if array.shape[:2] != shape:
                raise ValueError(f"{call}: {name} has shape {array.shape}, expected it to start with {shape}.")
        order = self._generator.shuffled(np.flatnonzero(self.valid))
        absent = {name: None for name, array in fields.items() if array is None}
        shuffled = {
            name: array.reshape(self.valid.size, *array.shape[2:]).take(order, axis=0)
            for name, array in fields.items()
            if array is not None
        } | {"indices": order}
        return (
            Minibatch(**absent, **{name: rows[first : first + batch_size] for name, rows in shuffled.items()})
            for first in range(0, len(order), batch_size)
        )

    def __repr__(self) -> str:
        return f"Rollout(steps={self.valid.shape[0]}, num_envs={self.valid.shape[1]})"
