"""Replay buffers of transitions."""

import copy
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from rltools_py import _checks, _compile, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import templates
from rltools_py._native import core, native_dtype, zeros
from rltools_py._replay import episodes, tracing
from rltools_py._replay.index import Drawn, Index, Prioritized, checked_rings, checked_sampler, require_priorities
from rltools_py._saving.component import Component, Peek, Pieces, Shapes, as_component, require_shapes, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.stand_in import as_traced
from rltools_py._trace.trace import active

if TYPE_CHECKING:

    class Replay(core.Replay, Component):  # as `as_component` makes it
        pass

else:
    Replay = core.Replay

# Each column's role in an n-step sample, in the order of rl/replay_row.h.
_ROLES = {
    "observations": core.Role.START,
    "actions": core.Role.START,
    "rewards": core.Role.REWARD,
    "next_observations": core.Role.OUTCOME,
    "terminated": core.Role.END,
    "truncated": core.Role.END,
    "privileged": core.Role.START,
    "next_privileged": core.Role.OUTCOME,
    "states": core.Role.START,
    "next_states": core.Role.OUTCOME,
}
_ROWS_AT_ONCE = 65536


@dataclass(slots=True, eq=False)
class Batch(Drawn):
    """Sampled steps: `[batch, ...]`, or `[batch, length, ...]` for sequences. An absent field is None.

    `indices` are storage rows and `weights` importance weights; both are `[batch]`. The target of a step is
    `rewards + discounts * (1 - terminated) * value(next_observations)`.
    """

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    truncated: Array
    privileged: Array | None
    next_privileged: Array | None
    states: Array | None
    next_states: Array | None
    indices: Array
    discounts: Array
    weights: Array
    horizon_returns: Array | None


_FIELD_COUNT = len(fields(Batch))
_arrays_of = operator.attrgetter(*(field.name for field in fields(Batch)))


def _view(name: str) -> Any:
    def get(self: "ReplayBuffer") -> Array | None:
        column = self._columns[name]
        return as_traced(column.reshape(*self._leading, *column.shape[1:])) if column.size else None

    return property(get, doc="A view in storage order: `[capacity, ...]`, or `[num_envs, capacity // num_envs, ...]`.")


@saveable
@as_component
class ReplayBuffer(Replay):
    """Keeps the newest `capacity` steps, and samples them with replacement.

    With `num_envs`, each environment has its own ring of `capacity // num_envs` rows. `privileged_dim` and
    `state_dim` add a critic's observation and a simulator's state to each step, before and after it.
    """

    observations: Array = _view("observations")
    actions: Array = _view("actions")
    rewards: Array = _view("rewards")
    next_observations: Array = _view("next_observations")
    terminated: Array = _view("terminated")
    truncated: Array = _view("truncated")
    privileged: Array | None = _view("privileged")
    next_privileged: Array | None = _view("next_privileged")
    states: Array | None = _view("states")
    next_states: Array | None = _view("next_states")

    _horizon = 0

    def __init__(
        self,
        observation_dim: int,
        action_dim: int,
        capacity: int,
        *,
        privileged_dim: int | None = None,
        state_dim: int | None = None,
        num_envs: int | None = None,
        sampler: Prioritized | None = None,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        self._name = call = type(self).__name__
        observed, acted = (
            _checks.width(call, "observation_dim", observation_dim),
            _checks.width(call, "action_dim", action_dim),
        )
        privileged = 0 if privileged_dim is None else _checks.width(call, "privileged_dim", privileged_dim)
        state = 0 if state_dim is None else _checks.width(call, "state_dim", state_dim)
        num_envs, length = checked_rings(call, capacity, num_envs)
        self._sampler, self._dtype = checked_sampler(call, sampler), _checks.dtype(call, dtype)
        seed = _seeds.resolve(call, seed)
        # rl-tools' row, in its order. None is a scalar.
        widths = {
            "observations": observed, "privileged": privileged, "actions": acted, "rewards": None,
            "next_observations": observed, "next_privileged": privileged, "terminated": None, "truncated": None,
        }  # fmt: skip
        rows, row_width = (num_envs or 1) * length, 2 * (observed + privileged) + acted + 3
        _checks.fits_in_memory(call, rows * (row_width + 2 * state) * self._dtype.itemsize)
        memory = zeros((rows * (row_width + 2 * state),), self._dtype)
        self._rows = memory[: rows * row_width].reshape(rows, row_width)
        self._states = memory[self._rows.size :].reshape(2, rows, state)
        self._columns, start = {"states": self._states[0], "next_states": self._states[1]}, 0
        for name, width in widths.items():
            self._columns[name] = self._rows[:, start] if width is None else self._rows[:, start : start + width]
            start += 1 if width is None else width
        self._index = Index(num_envs, length, sampler is not None, seed)
        self._leading = self._index.leading
        super().__init__(
            call,
            native_dtype(self._dtype),
            self._index,
            sampler.alpha if sampler else 0.0,
            [(f".{name}", self._columns[name], role) for name, role in _ROLES.items()],
            self._horizon,
            _compile.find(templates.replay(self._dtype.name, observed, acted, privileged)),
        )
        self._sample_call = f"{call}.sample"

    @property
    def capacity(self) -> int:
        """The rows that it can hold: with `num_envs`, a multiple of that."""
        return math.prod(self._leading)

    @property
    def position(self) -> Any:
        """The row that is written next; with `num_envs`, an array of each ring's."""
        return self._index.position()

    @property
    def full(self) -> bool:
        """Whether every row holds a step."""
        return len(self) == self.capacity

    @property
    def sampler(self) -> Prioritized | None:
        """As it was given."""
        return self._sampler

    @property
    def episode_starts(self) -> Array:
        """For each row, the storage row of its episode's oldest stored step; -1 if it is empty. A copy."""
        with self._locked("episode_starts"):
            return self._index.episode_starts().reshape(self._leading)

    @property
    def priorities(self) -> Array | None:
        """Each row's priority, 0 if it is empty; None without a sampler. A copy."""
        with self._locked("priorities"):
            priorities = self._index.priorities(self._sampler.alpha if self._sampler else 0)
        return None if priorities is None else priorities.reshape(self._leading)

    def _locked(self, method: str, *others: "ReplayBuffer") -> Any:
        return core.Locks(f"{self._name}.{method}", [self, *others], [])

    def end_episode(self, mask: ArrayLike | None = None) -> None:
        """Say that the environment was reset: the newest row becomes truncated, unless it ended its episode."""
        self._end_episode(f"{self._name}.end_episode", mask)

    def sample(self, batch_size: int, *, n_step: int = 1, gamma: float = 0.99, out: Batch | None = None) -> Batch:
        """Draw steps. `out` is an earlier batch of the same size, to be filled again.

        `rewards` is the discounted sum over the k <= `n_step` steps up to the episode's end or the newest
        row. The next observations and the flags are those of the k-th step, and `discounts` is `gamma**k`.
        """
        if out is None and self._sampler is None and not active.trace:
            return Batch(*self._sample(self._sample_call, batch_size, ..., n_step, gamma, None, None, None))
        return self._draw(self._sample_call, batch_size, ..., n_step, gamma, out)

    def _draw(self, call: str, count: int, length: object, n_step: int, gamma: float, out: Batch | None) -> Batch:
        if out is not None and not isinstance(out, Batch):
            raise _checks.wrong_type(call, "out", out, "a Batch from an earlier call")
        if active.trace and out is None:
            active.trace.use(self, self._dtype)
            columns, request = [self._columns[name] for name in _ROLES], (count, length, n_step, gamma)
            results = tracing.sample(
                active.trace, self, call, columns, self._dtype, self._dtype, self._sampler, request, None
            )
            results[-2] = results[-2] if self._horizon else None
        else:
            beta = self._sampler._beta if self._sampler else None
            results = self._sample(call, count, length, n_step, gamma, beta, out and _arrays_of(out), None)
        batch: Any = out or Batch(*results[:_FIELD_COUNT])
        batch._stamp = self._index.stamp(results[-1]) if self._sampler else None
        return batch

    def sample_sequences(self, batch_size: int, length: int, *, n_step: int = 1, gamma: float = 0.99) -> Batch:
        """Draw windows of `length` steps within one episode. `n_step` acts on each step, as in `sample`.

        Every whole window is as likely as any other, or as its first row's priority makes it.
        """
        return self._draw(f"{self._name}.sample_sequences", batch_size, length, n_step, gamma, None)

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Set stored rows' priorities. 0 counts as 1e-12, and with a repeated index the last one wins.

        `indices` may be the batch itself. Rows that have been overwritten since it was drawn are then skipped.
        """
        call = f"{self._name}.update_priorities"
        require_priorities(call, self._sampler)
        if active.trace:
            return tracing.update_priorities(active.trace, self, call, self._index, indices, priorities)
        rows, serials = self._index.rows_of(indices)
        self._update_priorities(call, rows, priorities, serials)

    def extend_from(self, other: "ReplayBuffer") -> None:
        """Store all of another buffer's steps, episode by episode, whatever its `num_envs` and capacity.

        Episodes that are open, there or here, become truncated. Priorities come along if both have them.
        """
        call = f"{self._name}.extend_from"
        if not isinstance(other, ReplayBuffer) or other is self:
            raise _checks.wrong_type(call, "other", other, "another ReplayBuffer")
        if any(other._columns[name].shape[1:] != column.shape[1:] for name, column in self._columns.items()):
            raise ValueError(f"{call}: other is {other!r}, expected the widths of {self!r}.")

        def write(rows: Array, mask: Array, ends: Array) -> None:
            steps = [other._columns[name][rows] if other._columns[name].size else None for name in _ROLES]
            *first, terminated, truncated, privileged, next_privileged, state, next_state = steps
            truncated = (truncated != 0) | (ends & (terminated == 0))
            more = {
                "privileged": privileged,
                "next_privileged": next_privileged,
                "state": state,
                "next_state": next_state,
            }
            self.extend(*first, terminated != 0, truncated, **more, mask=mask)  # type: ignore[call-arg]

        with core.Locks(call, [], [self, other]), uninterrupted():
            self.end_episode()
            alpha, prioritize = (
                other._sampler.alpha if other._sampler else None,
                self.update_priorities if self._sampler else None,
            )
            episodes.copy_all(other._index, alpha, self._index, self._rows[0].nbytes, write, prioritize)

    def recalculate_rewards(self, function: Callable[..., ArrayLike], *, use_states: bool = False) -> None:
        """Replace every reward by `function(observations, actions, next_observations)`.

        With `use_states` it is `function(states, actions, next_states)`. It gets copies of the stored rows,
        `[rows, ...]`, in several calls if there are many. If it fails, no reward changes.
        """
        call = f"{self._name}.recalculate_rewards"
        if not callable(function):
            raise _checks.wrong_type(call, "function", function, "a function")
        source = "states" if _checks.flag(call, "use_states", use_states) else "observations"
        if not self._columns[source].size:
            raise ValueError(f"{call}: use_states is set, but the buffer has no state_dim.")
        with self._locked("recalculate_rewards"):
            stored = np.sort(self._index.stored())
            rewards = np.empty(len(stored), self._dtype)
            for first in range(0, len(stored), _ROWS_AT_ONCE):
                rows = stored[first : first + _ROWS_AT_ONCE]
                result = function(*(self._columns[name][rows] for name in (source, "actions", f"next_{source}")))
                result = _checks.array(call, "the function's result", result)
                if result.shape not in ((len(rows),), (len(rows), 1)):
                    raise ValueError(
                        f"{call}: the function's result has shape {result.shape}, expected ({len(rows)},)."
                    )
                rewards[first : first + _ROWS_AT_ONCE] = result.ravel()
            self._columns["rewards"][stored] = rewards

    def clear(self) -> None:
        """Forget every step and priority."""
        with core.Locks(f"{self._name}.clear", [], [self]):
            self._index.clears += 1
            self._clear()

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        width = {name: column.shape[-1] for name, column in self._columns.items()}
        return {
            "observation_dim": width["observations"],
            "action_dim": width["actions"],
            "capacity": self.capacity,
            "privileged_dim": width["privileged"] or None,
            "state_dim": width["states"] or None,
            "num_envs": self._index.rings if len(self._leading) == 2 else None,
            "sampler": self._sampler,
            "dtype": self._dtype.name,
        } | ({"horizon": self._horizon} if self._horizon else {})

    def _construct(self, settings: dict[str, Any]) -> None:
        (FiniteHorizonReplayBuffer if "horizon" in settings else ReplayBuffer).__init__(self, **settings)  # type: ignore[arg-type]

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        width = 2 * (settings["observation_dim"] + (settings["privileged_dim"] or 0)) + settings["action_dim"] + 3
        require_shapes(shapes, {"rows": (shapes["rows"][0], width), "cursors": (settings["num_envs"] or 1, 2)})

    def _kind(self) -> Any:
        return self._settings() | {"sampler": self._sampler and self._sampler.alpha}

    def _members(self) -> dict[str, Component]:
        return {"sampler": self._sampler} if self._sampler else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._index.memory(
            {"rows": self._rows, "states": self._states[0], "next_states": self._states[1]}, incoming
        )

    def _loading(self) -> None:
        ReplayBuffer.clear(self)

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._rebuild()

    def _state_locks(self) -> list[Any]:
        return [self]

    def copy(self) -> "ReplayBuffer":
        """A buffer with memory of its own, that holds and will sample the same."""
        return copy.deepcopy(self)

    def __eq__(self, other: object) -> bool:
        """Whether both are of one kind and hold the same steps, episodes and priorities in the same rows."""
        if not isinstance(other, ReplayBuffer):
            return NotImplemented
        with self._locked("__eq__", other):
            stored = self._index.stored()
            if self._kind() != other._kind() or not np.array_equal(stored, other._index.stored()):
                return False
            chunks = (stored[first : first + _ROWS_AT_ONCE] for first in range(0, len(stored), _ROWS_AT_ONCE))
            return all(self._contents(rows) == other._contents(rows) for rows in chunks)

    def _contents(self, rows: Array) -> list[bytes]:
        weights = [] if self._index.weights is None else [self._index.weights[rows]]
        parts = (self._rows[rows], self._states[:, rows], self._index.ends_at(rows), *weights)
        return [part.tobytes() for part in parts]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items() if value)
        return f"{self._name}({settings})"


@saveable
class FiniteHorizonReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` whose batches have `horizon_returns`: the plain sum of `horizon` rewards from each step.

    An episode's last reward is repeated past its end. A row is sampled only once its sum is known.
    """

    def __init__(self, observation_dim: int, action_dim: int, capacity: int, horizon: int, **options: Any) -> None:
        self._horizon = _checks.size(type(self).__name__, "horizon", horizon)
        super().__init__(observation_dim, action_dim, capacity, **options)

    @property
    def horizon(self) -> int:
        """The number of rewards in a sum."""
        return self._horizon
