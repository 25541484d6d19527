"""Replay buffers of transitions."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from rltools_py import _checks, _compile, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import templates
from rltools_py._devices import residency
from rltools_py._devices.residency import host_locks
from rltools_py._moving import Movable
from rltools_py._native import core, native_dtype
from rltools_py._replay import bulk, tracing
from rltools_py._replay.batch import Batch as Batch  # pickles name it by this module
from rltools_py._replay.batch import names_in_table
from rltools_py._replay.hindsight import Hindsight
from rltools_py._replay.index import Index, Prioritized, checked_rings, checked_sampler, require_priorities
from rltools_py._replay.storage import Storage
from rltools_py._replay.tracing import SampleRequest
from rltools_py._saving.component import Component, Peek, Pieces, Shapes, mixing_in, require_shapes, saveable
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.operands import as_traced
from rltools_py._trace.trace import Trace, active, refuse_in_a_trace
from rltools_py._types import DTypeLike

if TYPE_CHECKING:

    class Replay(core.Replay, Movable):  # as `mixing_in` makes it
        pass

else:
    Replay = core.Replay

_OBSERVATION_DTYPES = [name for name in _checks.DTYPES if np.dtype(name).kind != "c" and np.dtype(name).itemsize <= 8]


@runtime_checkable
class StepSource(Protocol):
    """Another kind of buffer, whose steps `extend_from` takes."""

    def _as_replay_buffer(self, call: str) -> "ReplayBuffer": ...


def _view(name: str) -> Any:
    def get(self: "ReplayBuffer") -> Array | None:
        column = self._columns[name]
        if self._storage.is_stacked(name):  # no view can be had, so it is a copy that cannot be written
            refuse_in_a_trace(f"A stacked buffer's {name}")
            with self._locked(name):
                column = self._storage.take(name, slice(None))
            column.flags.writeable = False
        return as_traced(column.reshape(*self._leading, *column.shape[1:])) if column.size else None

    return property(get, doc="A view in storage order: `[capacity, ...]`, or `[num_envs, capacity // num_envs, ...]`.")


@saveable
@mixing_in(Movable)
class ReplayBuffer(Replay):
    """Keeps the newest steps, and samples them with replacement.

    Args:
        observation_dim: The width of an observation, or its shape.
        action_dim: The width of an action. A discrete choice has a width of 1.
        capacity: How many steps it keeps. After that, a new step replaces the oldest.
        privileged_dim: Adds a critic's observation of that width, before and after each step.
        state_dim: Adds a simulator's state in the same way.
        mask_dim: Adds that many bools in the same way, which mark the legal actions.
        num_envs: Gives each of that many environments a ring of `capacity // num_envs` rows.
        sampler: `Prioritized(...)`. By default all rows are equally likely.
        dtype: "float32" or "float64".
        observation_dtype: Another dtype for the observations, such as "uint8".
        frame_stack: Says that an observation's first axis is a stack of frames. A frame that is also in the stack
            before is then stored once. `add` still takes whole stacks, and `sample` gives back exactly those.
        seed: Sets its random numbers. With None, they differ from run to run.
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
    masks: Array | None = _view("masks")
    next_masks: Array | None = _view("next_masks")

    _horizon = 0

    def __init__(
        self,
        observation_dim: int | tuple[int, ...],
        action_dim: int,
        capacity: int,
        *,
        privileged_dim: int | None = None,
        state_dim: int | None = None,
        mask_dim: int | None = None,
        num_envs: int | None = None,
        sampler: Prioritized | None = None,
        dtype: DTypeLike = "float32",
        observation_dtype: DTypeLike | None = None,
        frame_stack: bool = False,
        seed: int | None = None,
    ) -> None:
        self._name = call = type(self).__name__
        shape, acted = (
            _checks.shape(call, "observation_dim", observation_dim),
            _checks.width(call, "action_dim", action_dim),
        )
        privileged = 0 if privileged_dim is None else _checks.width(call, "privileged_dim", privileged_dim)
        state = 0 if state_dim is None else _checks.width(call, "state_dim", state_dim)
        legal = 0 if mask_dim is None else _checks.width(call, "mask_dim", mask_dim)
        num_envs, length = checked_rings(call, capacity, num_envs)
        self._sampler, self._dtype = checked_sampler(call, sampler), _checks.dtype(call, dtype)
        seed = _seeds.resolve(call, seed)
        stored_dtype = self._dtype
        if observation_dtype is not None:
            stored_dtype = _checks.dtype(call, observation_dtype, "observation_dtype", _OBSERVATION_DTYPES)
        if is_stacked := _checks.flag(call, "frame_stack", frame_stack):
            if len(shape) < 2:
                raise _checks.wrong_value(call, "observation_dim", observation_dim, "(frames, ...) with frame_stack")
            _checks.warn_if_channels_last(call, "observation_dim", shape)
        self._storage = storage = Storage(
            call,
            (num_envs or 1) * length,
            shape,
            (acted, privileged, state, legal),
            self._dtype,
            stored_dtype,
            is_stacked,
        )
        self._columns = storage.columns
        self._index = Index(num_envs, length, sampler is not None, seed)
        self._leading = self._index.leading
        super().__init__(
            call,
            native_dtype(self._dtype),
            self._index,
            sampler.alpha if sampler else 0.0,
            [(f".{name}", column, role) for name, column, role in storage.columns_with_roles()],
            storage.whole,
            self._horizon,
            None
            if storage.is_separate
            else _compile.find(templates.replay(stored_dtype.name, math.prod(shape), acted, privileged)),
            storage.frames,
            storage.like if is_stacked else None,
        )
        self._sample_call, self._batch_names = f"{call}.sample", names_in_table(storage.roles)
        self._is_plain = sampler is None and not legal  # so that the table's results are a batch's fields

    @property
    def capacity(self) -> int:
        """The rows that it can hold: with `num_envs`, a multiple of that."""
        return math.prod(self._leading)

    @property
    def position(self) -> int | Array:
        """The row that is written next; with `num_envs`, an array of each ring's."""
        if residency.is_out_of_date(self) and not active.trace:
            len(self)  # which brings the cursors to the host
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
        return host_locks(f"{self._name}.{method}", [self, *others], [])

    def end_episode(self, mask: ArrayLike | None = None) -> None:
        """Tells the buffer that an environment was reset early. Its newest row becomes truncated, unless that ended an
        episode.

        Args:
            mask: `[num_envs]` bools, which pick the environments. By default all are picked.
        """
        with host_locks(call := f"{self._name}.end_episode", [], [self]):
            self._end_episode(call, mask)

    def _emit_sample(
        self, trace: Trace, batch_size: int, n_step: int, gamma: Any, hindsight: Hindsight | None
    ) -> Batch:
        return self._draw_steps(SampleRequest(batch_size, ..., n_step, gamma), hindsight, None)

    @traced_as(_emit_sample)
    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        out: Batch | None = None,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        """Draws steps, with replacement.

        With `n_step`, a reward is a discounted sum. That stops early at the episode's end, or at the newest row. The
        next observations and the flags come from the last step of the sum, and `discounts` says how far it went.

        Args:
            batch_size: How many to draw.
            n_step: How many rewards to sum for each step, at most.
            gamma: The discount.
            out: An earlier batch of the same size, to be filled again.
            hindsight: A `Hindsight`, which gives some of the rows other goals.

        Returns:
            A `Batch`, whose fields are `[batch_size, ...]`.
        """
        if out is None and self._is_plain and hindsight is None:
            return Batch(*self._sample(self._sample_call, batch_size, ..., n_step, gamma, None, None, None))
        return self._draw_steps(SampleRequest(batch_size, ..., n_step, gamma), hindsight, out)

    def _draw_steps(self, request: SampleRequest, hindsight: Hindsight | None, out: Batch | None) -> Batch:
        if hindsight is None:
            return self._draw(self._sample_call, request, out)[0]
        return self._draw_with(hindsight, request, out)

    def _draw(self, call: str, request: SampleRequest, out: Batch | None) -> tuple[Batch, Sequence[Any]]:
        """The batch, and all that the table gave."""
        if out is not None and not isinstance(out, Batch):
            raise _checks.wrong_type(call, "out", out, "a Batch from an earlier call")
        names = self._batch_names
        if active.trace and out is None:
            active.trace.use(self, self._dtype)
            columns, dtype = [*map(self._storage.sampled_like, self._storage.roles)], self._dtype
            results = tracing.sample(active.trace, self, call, columns, dtype, dtype, self._sampler, request, None)
            results[len(names) - 1] = results[len(names) - 1] if self._horizon else None
        else:
            results = request.drawn(self, call, self._sampler, out and [getattr(out, name) for name in names])
        batch: Any = out or Batch(**dict(zip(names, results, strict=False)))
        batch.is_first = results[-1] if request.cross_episodes else None
        batch._stamp = self._index.stamp(results[len(names)]) if self._sampler else None
        return batch, results

    def _draw_with(self, hindsight: Hindsight, request: SampleRequest, out: Batch | None) -> Batch:
        call = self._sample_call
        if not isinstance(hindsight, Hindsight):
            raise _checks.wrong_type(call, "hindsight", hindsight, "an rlt.Hindsight or None")
        if _checks.size(call, "n_step", request.n_step) > 1 or self._horizon:
            raise ValueError(f"{call}: hindsight was given with n_step or a horizon, expected single steps.")
        hindsight._check(call, self._storage.like.shape[1:])
        before = self._index.random.copy()
        batch, (*_, futures, chosen) = self._draw(call, request._replace(hindsight=hindsight._ratio), out)
        stored = batch.observations, batch.next_observations, batch.rewards
        try:
            relabelled = hindsight._relabel(call, *stored, futures, chosen)
        except BaseException:
            self._index.random[...] = before
            raise
        if out is None:
            batch.observations, batch.next_observations, batch.rewards = relabelled
        else:
            out.observations[...], out.next_observations[...], out.rewards[...] = relabelled
        return batch

    @traced_as()
    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        time_first: bool = False,
        cross_episodes: bool = False,
    ) -> Batch:
        """Draws sequences of successive steps, each within one episode.

        Every whole sequence is as likely as any other, or as its first row's priority makes it. So short episodes and
        their ends are rarely drawn, unless `cross_episodes` is set.

        Args:
            batch_size: How many to draw.
            length: The steps in a sequence.
            n_step: Acts on each step, as in `sample`.
            gamma: The discount.
            time_first: Gives `[length, batch_size, ...]`, as recurrent models take it.
            cross_episodes: Lets a sequence run from one episode into the next. The batch's `is_first` then marks the
                starts.

        Returns:
            A `Batch`, whose fields are `[batch_size, length, ...]`.
        """
        call = f"{self._name}.sample_sequences"
        request = tracing.sequences(call, batch_size, length, n_step, gamma, time_first, cross_episodes)
        return self._draw(call, request, None)[0]

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of stored rows. If an index is repeated, the last one wins.

        Args:
            indices: A batch, or its `indices`. Given the batch, it skips rows that were overwritten since that was
                drawn.
            priorities: `[batch]`, none of them negative. A 0 counts as 1e-12.
        """
        call = f"{self._name}.update_priorities"
        require_priorities(call, self._sampler)
        if active.trace:
            return tracing.update_priorities(active.trace, self, call, self._index, indices, priorities)
        rows, serials = self._index.rows_of(indices)
        self._update_priorities(call, rows, priorities, serials)

    def extend_from(self, other: "ReplayBuffer | StepSource") -> None:
        """Stores all steps of another buffer, episode by episode.

        Episodes that are open, there or here, become truncated. Priorities come along if both buffers have them.

        Args:
            other: A buffer with the same widths, and any `num_envs` and capacity. It may be a `templates.ReplayBuffer`,
                whose `truncated` is converted.
        """
        call = f"{self._name}.extend_from"
        if isinstance(other, StepSource):
            other = other._as_replay_buffer(call)
        if not isinstance(other, ReplayBuffer) or other is self:
            raise _checks.wrong_type(call, "other", other, "another ReplayBuffer")
        bulk.extend_from(call, self, other)

    def recalculate_rewards(self, function: Callable[..., ArrayLike], *, use_states: bool = False) -> None:
        """Replaces every stored reward. If the function fails, no reward changes.

        Args:
            function: Called as `function(observations, actions, next_observations)`, on copies of `[rows, ...]`. It
                returns `[rows]`. With many rows, it is called several times.
            use_states: Calls `function(states, actions, next_states)` instead.
        """
        call = f"{self._name}.recalculate_rewards"
        if not callable(function):
            raise _checks.wrong_type(call, "function", function, "a function")
        source = "states" if _checks.flag(call, "use_states", use_states) else "observations"
        if not self._columns[source].size:
            raise ValueError(f"{call}: use_states is set, but the buffer has no state_dim.")
        bulk.recalculate_rewards(call, self, function, source)

    def clear(self) -> None:
        """Forget every step and priority."""
        with host_locks(f"{self._name}.clear", [], [self]):
            self._index.clears += 1
            self._clear()

    def _features(self) -> dict[str, str]:
        has = {
            "priorities": self._sampler,
            "frame_stack": self._storage.frames,
            "a horizon": self._horizon,
            "masks": self._columns["masks"].size,
            "an observation_dtype other than uint8 and bool": self._storage.like.dtype
            not in (self._dtype, np.uint8, bool),
        }
        return {feature: f"a buffer with {feature}" for feature, present in has.items() if present}

    # The native `add`, `extend` and `len` call these two while the host's arrays are out of date.
    _write_in_python = tracing.write

    def _len_in_python(self) -> int:
        refuse_in_a_trace("len")
        cursors = self._index.cursors
        cursors[...] = residency.device_view(cursors).numpy()
        return int((cursors[:, 1] - cursors[:, 0]).sum())

    def _host_arrays(self) -> residency.HostArrays:
        return [(self, [self._storage.whole, self._index.cursors, self._index.ends, self._index.random])]

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain values."""
        width = {name: column.shape[-1] for name, column in self._columns.items()}
        like = self._storage.like
        given = {
            "horizon": self._horizon,
            "mask_dim": width["masks"],
            "observation_dtype": like.dtype != self._dtype and like.dtype.name,
            "frame_stack": self._storage.frames is not None,
        }
        return {
            "observation_dim": like.shape[1:] if like.ndim > 2 else like.size,
            "action_dim": width["actions"],
            "capacity": self.capacity,
            "privileged_dim": width["privileged"] or None,
            "state_dim": width["states"] or None,
            "num_envs": self._index.rings if len(self._leading) == 2 else None,
            "sampler": self._sampler,
            "dtype": self._dtype.name,
        } | {name: value for name, value in given.items() if value}

    def _construct(self, settings: dict[str, Any]) -> None:
        (FiniteHorizonReplayBuffer if "horizon" in settings else ReplayBuffer).__init__(self, **settings)  # type: ignore[arg-type]

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        is_separate = "observation_dtype" in settings or "frame_stack" in settings
        observed = 0 if is_separate else math.prod(_checks.shape("it", "observation_dim", settings["observation_dim"]))
        width = 2 * (observed + (settings["privileged_dim"] or 0)) + settings["action_dim"] + 3
        require_shapes(shapes, {"rows": (shapes["rows"][0], width), "cursors": (settings["num_envs"] or 1, 2)})

    def _kind(self) -> Any:
        return self._settings() | {"sampler": self._sampler and self._sampler.alpha}

    def _members(self) -> dict[str, Component]:
        return {"sampler": self._sampler} if self._sampler else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._index.memory(self._storage.saved_columns, incoming) | self._storage.saved_frames(incoming)

    def _validate(self, incoming: Peek) -> None:
        self._storage.validate(incoming)

    def _loading(self) -> None:
        ReplayBuffer.clear(self)

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._rebuild(int(memory.get("frame_count", 0)))

    def _state_locks(self) -> list[Any]:
        return [self]

    def copy(self) -> "ReplayBuffer":
        """A buffer with memory of its own, that holds and will sample the same."""
        return copy.deepcopy(self)

    def __eq__(self, other: object) -> bool:
        """Whether both are of one kind and hold the same steps, episodes and priorities in the same rows."""
        if not isinstance(other, ReplayBuffer):
            return NotImplemented
        return bulk.are_equal(self, other)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items() if value)
        return f"{self._name}({settings})"


@saveable
class FiniteHorizonReplayBuffer(ReplayBuffer):
    """A `ReplayBuffer` whose batches also have `horizon_returns`: the plain sum of `horizon` rewards from each step.

    An episode's last reward is repeated past its end. A row is sampled only once its sum is known.

    Args:
        observation_dim: The width of an observation, or its shape.
        action_dim: The width of an action.
        capacity: How many steps it keeps.
        horizon: How many rewards are summed.
        **options: The keywords of `ReplayBuffer`.
    """

    def __init__(
        self, observation_dim: int | tuple[int, ...], action_dim: int, capacity: int, horizon: int, **options: Any
    ) -> None:
        self._horizon = _checks.size(type(self).__name__, "horizon", horizon)
        super().__init__(observation_dim, action_dim, capacity, **options)

    @property
    def horizon(self) -> int:
        """The number of rewards in a sum."""
        return self._horizon
