"""The on-policy buffer for one environment that the caller steps."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._advantages import gae
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._native import core, native_dtype, zeros
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._types import DTypeLike


@saveable
class TrajectoryBuffer(Component):
    """Takes one environment's steps, and gives them back as trajectories with returns and advantages.

    Args:
        observation_dim: The width of an observation.
        action_dim: The width of an action.
        capacity: How many steps it takes before a `get`.
        gamma: The discount.
        lam: GAE's lambda.
        min_length: `get` drops any shorter trajectory.
        keep_incomplete: Makes `get` keep the last trajectory even if it is unfinished.
        allow_partial: Lets `get` be called before the buffer is full.
        dtype: "float32" or "float64".
    """

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        capacity: int,
        *,
        gamma: float = 0.99,
        lam: float = 0.95,
        min_length: int = 1,
        keep_incomplete: bool = False,
        allow_partial: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        call = "TrajectoryBuffer"
        observed, acted = (
            _checks.width(call, "observation_dim", observation_dim),
            _checks.width(call, "action_dim", action_dim),
        )
        self._capacity = _checks.size(call, "capacity", capacity)
        self._gamma, self._lam = (
            _checks.real(call, "gamma", gamma, 0, 1),
            _checks.real(call, "lam", lam, 0, 1),
        )
        self._min_length = _checks.size(call, "min_length", min_length)
        self._keep_incomplete = _checks.flag(call, "keep_incomplete", keep_incomplete)
        self._allow_partial = _checks.flag(call, "allow_partial", allow_partial)
        self._dtype = _checks.dtype(call, dtype)
        _checks.fits_in_memory(call, self._capacity * (2 * observed + acted + 6) * self._dtype.itemsize)
        rows = {"observations": (observed,), "actions": (acted,), "next_observations": (observed,)}
        scalars = ("rewards", "terminated", "values", "log_probs", "cut", "last_values")
        self._columns = {name: zeros((self._capacity, *rows.get(name, ())), self._dtype) for name in (*rows, *scalars)}
        self._size = 0
        self._given = (False, False)  # whether the steps have values, and log-probabilities
        self._lock = core.Lock()
        self._locked = host_locks(call, [self._lock], [])

    @property
    def capacity(self) -> int:
        """The steps that it can hold."""
        return self._capacity

    @property
    def full(self) -> bool:
        """Whether it holds that many."""
        return self._size == self._capacity

    def __len__(self) -> int:
        return self._size

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: ArrayLike,
        terminated: ArrayLike,
        *,
        value: ArrayLike | None = None,
        log_prob: ArrayLike | None = None,
    ) -> None:
        """Stores one step. Give `value` and `log_prob` always or never.

        Args:
            observation: `[observation_dim]`.
            action: `[action_dim]`.
            reward: A number.
            next_observation: `[observation_dim]`.
            terminated: True ends the trajectory.
            value: The critic's value of `observation`, which the advantages need.
            log_prob: The action's log-probability.
        """
        call, dtype = "TrajectoryBuffer.add", native_dtype(self._dtype)
        arguments = {
            "observation": observation, "action": action, "reward": reward, "next_observation": next_observation,
            "value": 0.0 if value is None else value, "log_prob": 0.0 if log_prob is None else log_prob,
        }  # fmt: skip
        row = {
            f"{name}s": core.shaped(call, name, given, dtype, self._columns[f"{name}s"].shape[1:])
            for name, given in arguments.items()
        }
        row |= {"terminated": _checks.flag(call, "terminated", terminated), "cut": 0}
        given = (value is not None, log_prob is not None)
        with self._locked:
            if self.full:
                raise ValueError(f"{call}: the buffer is full, with {self._capacity} steps. Call get first.")
            for name, now, before in zip(("value", "log_prob"), given, self._given, strict=True):
                if self._size and now != before:
                    raise ValueError(f"{call}: {name} is {'given' if now else 'None'}, unlike in the steps before.")
            for name, numbers in row.items():
                self._columns[name][self._size] = numbers
            self._size, self._given = self._size + 1, given

    def finish_path(self, last_value: float = 0.0) -> None:
        """Ends a trajectory that was cut short. If none is open, it does nothing.

        Args:
            last_value: The value of its last next observation, from which it bootstraps.
        """
        last_value = _checks.real("TrajectoryBuffer.finish_path", "last_value", last_value)
        with self._locked:
            last = self._size - 1
            if self._size and not self._columns["terminated"][last] and not self._columns["cut"][last]:
                self._columns["cut"][last], self._columns["last_values"][last] = 1, last_value

    def get(self, flat: bool = False) -> dict[str, Any]:
        """Takes the trajectories out of the buffer.

        Args:
            flat: Joins them end to end, so that each key has one array in place of a list of arrays.

        Returns:
            A dict with the keys "observations", "actions", "rewards", "next_observations", "terminated",
            "rewards_to_go" and "lengths". If the steps have what they need, it also has "advantages" and "log_probs".
            "lengths" is always one array.
        """
        call = "TrajectoryBuffer.get"
        flat = _checks.flag(call, "flat", flat)
        with self._locked:
            if not self.full and not self._allow_partial:
                raise ValueError(
                    f"{call}: the buffer has {self._size} of {self._capacity} steps, and is not full. "
                    "To get them, pass allow_partial=True."
                )
            columns = {name: column[: self._size] for name, column in self._columns.items()}
            ends = np.flatnonzero(columns["terminated"] + columns["cut"]) + 1
            bounds = np.unique([0, *ends, self._size])
            lengths = np.diff(bounds)
            kept = (lengths >= self._min_length) & (np.isin(bounds[1:], ends) | self._keep_incomplete)
            rows, lengths = np.repeat(kept, lengths), lengths[kept]
            result: dict[str, Any] = {name: column[rows] for name, column in self._outputs(columns).items()}
            if not flat:
                result = {name: np.split(column, np.cumsum(lengths))[:-1] for name, column in result.items()}
            result["lengths"] = lengths
            self._size = 0
        return result

    def _outputs(self, columns: dict[str, Array]) -> dict[str, Array]:
        def advantages(values: Array, lam: float) -> Array:
            ends = columns["terminated"], columns["cut"]
            values = np.append(values, self._dtype.type(0))
            return gae(
                columns["rewards"],
                values,
                *ends,
                final_values=columns["last_values"],
                gamma=self._gamma,
                lam=lam,
            )[0]

        outputs = {
            name: columns[name] for name in ("observations", "actions", "rewards", "next_observations", "terminated")
        }
        outputs["rewards_to_go"] = advantages(np.zeros_like(columns["values"]), 1.0)
        if self._given[0]:
            outputs["advantages"] = advantages(columns["values"], self._lam)
        if self._given[1]:
            outputs["log_probs"] = columns["log_probs"]
        return outputs

    def _settings(self) -> dict[str, Any]:
        widths = {f"{name}_dim": self._columns[f"{name}s"].shape[1] for name in ("observation", "action")}
        options = ("capacity", "gamma", "lam", "min_length", "keep_incomplete", "allow_partial")
        return widths | {name: getattr(self, f"_{name}") for name in options} | {"dtype": self._dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        TrajectoryBuffer.__init__(self, **settings)

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        size = self._size if incoming is None else len(incoming("rewards"))
        return {"given": np.array(self._given), **{name: column[:size] for name, column in self._columns.items()}}

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._size, self._given = len(memory["rewards"]), (bool(memory["given"][0]), bool(memory["given"][1]))

    def _state_locks(self) -> list[Any]:
        return [self._lock]
