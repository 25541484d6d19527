"""rl-tools' ReplayBuffer."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import objects
from rltools_py._native import core, native_dtype
from rltools_py._replay import buffer as ours
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable_as
from rltools_py._signals import uninterrupted
from rltools_py._types import DTypeLike
from rltools_py.templates._object import WholeObject, field

_COLUMNS = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"


@saveable_as("templates.ReplayBuffer")
class ReplayBuffer(WholeObject):
    """rl-tools' own `ReplayBuffer`.

    Its `truncated` marks any end of an episode, so set it on a terminated step too. Only that flag starts a new one.

    Args:
        observation_dim: The width of an observation.
        action_dim: The width of an action.
        capacity: How many steps it keeps.
        dtype: "float32" or "float64".
    """

    data: Array = field("data", "`[capacity, 2 * observation_dim + action_dim + 3]`. The six below are its columns.")
    observations: Array = field("observations", "A view, `[capacity, observation_dim]`.")
    actions: Array = field("actions", "A view, `[capacity, action_dim]`.")
    rewards: Array = field("rewards", "A view, `[capacity, 1]`.")
    next_observations: Array = field("next_observations", "A view, `[capacity, observation_dim]`.")
    terminated: Array = field("terminated", "A view, `[capacity, 1]`, of 0 and 1.")
    truncated: Array = field("truncated", "A view, `[capacity, 1]`, which is 1 wherever an episode ended.")

    def __init__(self, observation_dim: int, action_dim: int, capacity: int, *, dtype: DTypeLike = "float32") -> None:
        call = "templates.ReplayBuffer"
        observed, acted = (
            _checks.width(call, "observation_dim", observation_dim),
            _checks.width(call, "action_dim", action_dim),
        )
        capacity, kind = _checks.size(call, "capacity", capacity), _checks.dtype(call, dtype)
        _checks.fits_in_memory(call, capacity * ((2 * observed + acted + 3) * kind.itemsize + 8))
        self._sizes = observed, acted, capacity
        self._create(objects.replay_buffer(kind.name, *self._sizes), kind)
        self._add = core.TemplateAdder(self._native, native_dtype(kind), observed, acted, self.data).add

    @property
    def episode_start(self) -> Array:
        """A view, `[capacity]`, of the row at which each row's episode began, which may hold a later step by now."""
        return self._fields["episode_start"].view()

    @property
    def capacity(self) -> int:
        """The rows that it can hold."""
        return self._sizes[2]

    @property
    def position(self) -> int:
        """The row that is written next."""
        return self._fields["position"].item()

    @property
    def full(self) -> bool:
        """Whether every row holds a step."""
        return bool(self._fields["full"].item())

    def __len__(self) -> int:
        return self.capacity if self.full else self.position

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None:
        """Stores one step.

        Args:
            observation: `[observation_dim]`.
            action: `[action_dim]`.
            reward: A number.
            next_observation: `[observation_dim]`.
            terminated: Whether the episode has reached a terminal state.
            truncated: True at any end of an episode: Gymnasium's `terminated or truncated`.
        """
        self._add(observation, action, reward, next_observation, terminated, truncated)

    def extend_from(self, other: "ours.ReplayBuffer | ReplayBuffer") -> None:
        """Adds all steps of another buffer, episode by episode and the oldest first.

        Every end of an episode becomes `truncated`. So does an episode that is still open, there or here.

        Args:
            other: An `rlt.ReplayBuffer`, or another of these.
        """
        call = self._name("extend_from")
        if not isinstance(other, ours.ReplayBuffer | ReplayBuffer) or other is self:
            raise _checks.wrong_type(call, "other", other, "another ReplayBuffer")
        source = other._as_replay_buffer(call) if isinstance(other, ReplayBuffer) else other
        settings = source._settings()
        if [settings[name] for name in ("observation_dim", "action_dim", "privileged_dim", "state_dim")] != [
            *self._sizes[:2],
            None,
            None,
        ]:
            raise ValueError(f"{call}: other is {other!r}, expected the widths of {self!r}, and no further fields.")
        in_order = self._like_ours(len(source))
        in_order.extend_from(source)
        *steps, terminated, truncated = (
            np.ascontiguousarray(getattr(in_order, name)[: len(in_order)]) for name in _COLUMNS
        )
        with self._locked("extend_from"), uninterrupted():
            if len(self):
                self.truncated[self.position - 1], self._fields["current_episode_start"][...] = 1, self.position
            count = np.array(len(terminated), np.uint64)
            self._run("extend_from", "add", count, *steps, terminated, np.maximum(terminated, truncated))

    def _like_ours(self, steps: int) -> ours.ReplayBuffer:
        return ours.ReplayBuffer(*self._sizes[:2], max(steps, 1), dtype=self._dtype, seed=0)

    def _as_replay_buffer(self, call: str) -> ours.ReplayBuffer:
        with core.Locks(call, [], [self._native]):
            rows = np.arange(self.position - len(self), self.position)
            *steps, terminated, ended = (self._fields[name][rows] for name in _COLUMNS)
        buffer, is_terminated = self._like_ours(len(rows)), terminated[:, 0] != 0
        observations, actions, rewards, following = steps
        buffer.extend(
            observations, actions, rewards[:, 0], following, is_terminated, (ended[:, 0] != 0) & ~is_terminated
        )
        return buffer

    def _settings(self) -> dict[str, Any]:
        return dict(
            zip(("observation_dim", "action_dim", "capacity"), self._sizes, strict=True), dtype=self._dtype.name
        )

    def _construct(self, settings: dict[str, Any]) -> None:
        ReplayBuffer.__init__(self, **settings)

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(
            shapes, {"data": (settings["capacity"], 2 * settings["observation_dim"] + settings["action_dim"] + 3)}
        )

    def _kind(self) -> Any:
        return ["templates.ReplayBuffer", *self._sizes]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {
            name: self._fields[name] for name in ("data", "episode_start", "current_episode_start", "position", "full")
        }

    def _validate(self, incoming: Peek) -> None:
        position, full = incoming("position"), incoming("full")
        if (position >= self.capacity).any() or (full > 1).any():
            raise ValueError(f"its position is {position} and full is {full}, for a capacity of {self.capacity}")

    def __repr__(self) -> str:
        return f"templates.ReplayBuffer({', '.join(f'{name}={value!r}' for name, value in self._settings().items())})"
