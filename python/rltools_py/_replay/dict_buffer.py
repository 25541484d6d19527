"""The replay buffer for fields of any name, shape and dtype."""

import copy
import json
import math
import os
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._errors import CheckpointError
from rltools_py._native import core, zeros
from rltools_py._replay import episodes, schema, tracing
from rltools_py._replay.dict_batch import DictBatch as DictBatch  # pickles name it here
from rltools_py._replay.dict_batch import arrays_of, traced_arrays
from rltools_py._replay.files import Folder, FolderLayout
from rltools_py._replay.index import Index, Prioritized, checked_rings, checked_sampler, require_priorities
from rltools_py._replay.tracing import SampleRequest
from rltools_py._saving.component import Component, Peek, Pieces, construct, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace import trees
from rltools_py._trace.operands import as_traced
from rltools_py._trace.trace import Trace, active, untraced
from rltools_py._trace.tracer import Tracer

Fields = Mapping[str, Any]


@saveable
class DictReplayBuffer(Component):
    """A replay buffer for named fields of any shape and dtype. The first write fixes the names, shapes and dtypes.

    Fields named "terminated" or "truncated" end episodes. So do "terminals", "terminations", "timeouts" and
    "truncations".

    Args:
        capacity: How many rows it keeps. After that, a new row replaces the oldest.
        num_envs: Gives each of that many environments a ring of `capacity // num_envs` rows.
        sampler: `Prioritized(...)`. By default all rows are equally likely.
        path: A folder in which the rows and priorities are memory-mapped. A later buffer with that path goes on with
            them.
        seed: Sets its random numbers. With None, they differ from run to run.
    """

    def __init__(
        self,
        capacity: int,
        *,
        num_envs: int | None = None,
        sampler: Prioritized | None = None,
        path: str | os.PathLike[str] | None = None,
        seed: int | None = None,
    ) -> None:
        call = "DictReplayBuffer"
        self._num_envs, self._length = checked_rings(call, capacity, num_envs)
        self._capacity = self._length * (self._num_envs or 1)
        self._step_axes = () if self._num_envs is None else (self._num_envs,)
        self._sampler, self._seed = checked_sampler(call, sampler), _seeds.resolve(call, seed)
        self._alpha = None if sampler is None else sampler.alpha
        self._folder = None if path is None else Folder(_checks.path(call, "path", path))
        self._lock = core.Lock()
        self._first_write = host_locks(call, [], [self._lock])
        self._table: core.Fields | None = None
        self._fields: list[schema.Field] = []
        self._unclear_flag: str | None = None
        self._columns: dict[schema.Path, Array] = {}
        if self._folder and (found := self._folder.read()):
            self._reopen(self._folder, found)

    def _reopen(self, folder: Folder, found: FolderLayout) -> None:
        alpha = self._alpha if found.alpha is None else found.alpha  # priorities are kept up even if not used now
        given = {
            "capacity": self._capacity,
            "num_envs": self._num_envs,
            "alpha": alpha if self._alpha is None else self._alpha,
        }
        for (name, value), there in zip(given.items(), (found.capacity, found.num_envs, alpha), strict=True):
            if value != there:
                raise _checks.wrong_value("DictReplayBuffer", name, value, f"{there}, as in {folder.path}")
        self._alpha = alpha
        folder.map(found, create=False)
        self._adopt(found.fields, *self._allocate(found.fields))
        self._mark_offline_ends()
        if found.alpha != alpha:
            folder.describe(found._replace(alpha=alpha))

    def _mark_offline_ends(self) -> None:
        """Rows that were saved before those names counted have no mark of their ends."""
        for field in self._fields:
            if field.path[-1] in schema.OFFLINE_FLAGS and schema.ends_episodes(field):
                rows = np.flatnonzero(self._columns[field.path])
                self._index.mark_ends(rows[~self._index.ends_at(rows)])

    def _claim(self, call: str) -> None:
        if self._folder and self._folder.claim(call) and self._table is not None:
            self._table._rebuild()

    def _allocate(self, fields: list[schema.Field]) -> tuple[Index, list[Array], core.Fields]:
        allocate = self._folder.take if self._folder else zeros
        columns = [allocate((self._capacity, *field.shape), field.dtype) for field in fields]
        index = Index(self._num_envs, self._length, self._alpha is not None, self._seed, allocate)
        return index, columns, self._table_on(index, fields, columns, (), 0)

    def _table_on(
        self, index: Index, fields: list[schema.Field], columns: list[Array], ends: Collection[str], interleaved: int
    ) -> core.Fields:
        tree = schema.nest((field.path, place) for place, field in enumerate(fields))
        listed = [
            (schema.subscripts(f.path), column, schema.role(f, ends)) for f, column in zip(fields, columns, strict=True)
        ]
        return core.Fields(index, self._alpha or 0.0, listed, tree, interleaved)

    def _adopt(self, fields: list[schema.Field], index: Index, columns: list[Array], table: core.Fields) -> None:
        self._fields, self._index, self._unclear_flag = fields, index, schema.unclear_flag(fields)
        self._columns = {field.path: column for field, column in zip(fields, columns, strict=True)}
        self._table = table

    def _create(self, call: str, fields: list[schema.Field], *first_write: Any) -> None:
        """The fields are fixed only once the first write has succeeded."""
        layout = FolderLayout(self._capacity, self._num_envs, self._alpha, fields)
        if self._folder:
            self._claim(call)
            self._folder.map(layout, create=True)
        else:
            _checks.fits_in_memory(call, self._capacity * sum(field.nbytes for field in fields))
        index, columns, table = self._allocate(fields)
        if first_write:
            table.write(call, *first_write)
        with uninterrupted():
            if self._folder:
                self._folder.describe(layout)
            self._adopt(fields, index, columns, table)

    def _write(self, call: str, fields: Fields, many: bool, mask: ArrayLike | None, ends: Array | None = None) -> None:
        if active.trace and ends is None:
            return self._emit_write(active.trace, call, fields, many, mask)
        if self._folder:
            self._claim(call)
        if self._table is not None and self._table.write(call, fields, many, mask, ends):
            return
        leaves = schema.flatten(call, fields)
        tree = schema.nest(leaves.items())
        with self._first_write:
            if self._table is None:
                self._create(call, schema.infer(call, leaves, many + len(self._step_axes)), tree, many, mask, ends)
                return
        schema.require_same_names(call, self._fields, leaves)
        self._table.write(call, tree, many, mask, ends)

    def _emit_write(self, trace: Trace, call: str, fields: Fields, many: bool, mask: ArrayLike | None) -> None:
        """A first write fixes the fields as it is traced."""
        leaves = schema.flatten(call, fields)
        if self._table is None:
            examples = {
                path: np.broadcast_to(x.dtype.type(0), x.shape) if isinstance(x, Tracer) else x
                for path, x in leaves.items()
            }
            with untraced(), self._first_write:
                self._create(call, schema.infer(call, examples, many + len(self._step_axes)))
        schema.require_same_names(call, self._fields, leaves)
        steps = np.shape(next(iter(leaves.values())))[: int(many)]
        columns = [tracing.GivenColumn(schema.label(path), leaves[path], like) for path, like in self._columns.items()]
        trace.afterwards(lambda: self._claim(call))
        tracing.add_rows(trace, self._stored(call), call, columns, (*steps, *self._step_axes), math.prod(steps), mask)

    def add(self, fields: Fields, mask: ArrayLike | None = None) -> None:
        """Stores one step.

        Args:
            fields: A dict of arrays, which may be nested. With `num_envs`, each array starts with that axis.
            mask: `[num_envs]` bools, which say whose steps to store. By default all are stored.
        """
        self._write("DictReplayBuffer.add", fields, False, mask)

    def extend(self, fields: Fields, mask: ArrayLike | None = None) -> None:
        """Stores many steps.

        Args:
            fields: As for `add`, with a time axis of any length in front.
            mask: `[steps, num_envs]` bools, which say which steps to store.
        """
        self._write("DictReplayBuffer.extend", fields, True, mask)

    def push(self, trajectories: Fields, lengths: ArrayLike | None = None) -> None:
        """Stores trajectories, each as an episode of its own.

        With `num_envs`, each goes to the ring that has had the fewest rows.

        Args:
            trajectories: A dict of `[count, steps, ...]` arrays.
            lengths: `[count]`: how many steps of each to keep. By default all are kept.
        """
        call = "DictReplayBuffer.push"
        leaves, (count, steps) = schema.with_leading_axes(call, trajectories, 2)
        kept = np.full(count, steps) if lengths is None else np.atleast_1d(_checks.indices(call, "lengths", lengths))
        if kept.shape != (count,):
            raise ValueError(f"{call}: lengths has shape {kept.shape}, expected ({count},).")
        if ((kept < 0) | (kept > steps)).any():
            raise _checks.wrong_value(call, "lengths", kept.tolist(), f"numbers from 0 to {steps}")
        real = np.arange(steps) < kept[:, None]
        rows = {
            path: array.reshape(real.size, *array.shape[2:]) if lengths is None else array[real]
            for path, array in leaves.items()
        }
        self._write_episodes(call, rows, (np.arange(1, steps + 1) == kept[:, None])[real])

    def _write_episodes(self, call: str, rows: dict[schema.Path, Array], ends: Array) -> None:
        mask = None
        if self._num_envs is not None:
            taken, mask = episodes.deal(
                ends, [0] * self._num_envs if self._table is None else self._index.cursors[:, 1].tolist()
            )
            rows, ends = {path: array[taken] for path, array in rows.items()}, ends[taken]
        self._write(call, schema.nest(rows.items()), True, mask, ends)
        self._unclear_flag = None  # the caller says where episodes end

    def extend_from(self, other: "DictReplayBuffer") -> None:
        """Stores all rows of another buffer, episode by episode. No field changes.

        Args:
            other: A `DictReplayBuffer` with the same fields, and any `num_envs` and capacity.
        """
        call = "DictReplayBuffer.extend_from"
        if not isinstance(other, DictReplayBuffer) or other is self:
            raise _checks.wrong_type(call, "other", other, "another DictReplayBuffer")
        if other._table is None:
            return
        if self._fields and set(self._fields) != set(other._fields):
            raise ValueError(f"{call}: other has the fields {other._fields}, expected {self._fields}.")

        def write(rows: Array, mask: Array, ends: Array) -> None:
            self._write(
                call, schema.nest((path, column[rows]) for path, column in other._columns.items()), True, mask, ends
            )

        with host_locks(call, [], self._state_locks() + other._state_locks()), uninterrupted():
            if self._table is None:
                self._create(call, other._fields)
            row_bytes, prioritize = (
                sum(f.nbytes for f in self._fields),
                self.update_priorities if self._sampler else None,
            )
            episodes.copy_all(other._index, other._alpha, self._index, row_bytes, write, prioritize)

    def end_episode(self, mask: ArrayLike | None = None) -> None:
        """Ends the episode with the newest row. No field changes.

        Args:
            mask: `[num_envs]` bools, which pick the environments. By default all are picked.
        """
        if self._table is not None:
            self._claim("DictReplayBuffer.end_episode")
            self._table.end_episode("DictReplayBuffer.end_episode", mask)
            self._unclear_flag = None

    def _stored(self, call: str) -> core.Fields:
        if self._table is None:
            raise ValueError(f"{call}: the buffer is empty.")
        return self._table

    def _sample(
        self, call: str, request: SampleRequest, out: DictBatch | None = None, rows: Array | None = None
    ) -> DictBatch:
        if self._unclear_flag and (request.length is not ... or request.n_step != 1):
            warnings.warn(
                f"{call}: {self._unclear_flag} is not taken to end episodes, since libraries differ in its use, "
                "so steps may cross them. Name the flags 'terminated' and 'truncated', or call end_episode.",
                stacklevel=3,
            )
        table, targets = self._stored(call), None if out is None else arrays_of(call, self._fields, out)
        width = len(self._columns)
        if active.trace and out is None:
            results = traced_arrays(active.trace, table, call, self._columns, self._sampler, request)
        else:
            results = request.drawn(table, call, self._sampler, targets, rows)
        batch = DictBatch(schema.nest(zip(self._columns, results, strict=False))) if out is None else out
        batch.indices, batch.discounts, batch.weights = results[width : width + 3]
        batch.is_first = results[-1] if request.cross_episodes else None
        batch._stamp = self._index.stamp(results[width + 4]) if self._sampler else None
        return batch

    def sample(
        self, batch_size: int, *, n_step: int = 1, gamma: float = 0.99, out: DictBatch | None = None
    ) -> DictBatch:
        """Draws rows, with replacement.

        With `n_step`, the field "rewards" is a discounted sum. That stops early at the episode's end, or at the newest
        row. The flags that end episodes, and the fields named "next_*", come from the last step of the sum.

        Args:
            batch_size: How many to draw.
            n_step: How many rewards to sum for each step, at most.
            gamma: The discount.
            out: An earlier batch of the same size, to be filled again.

        Returns:
            A `DictBatch`, whose fields are `[batch_size, ...]`.
        """
        return self._sample("DictReplayBuffer.sample", SampleRequest(batch_size, ..., n_step, gamma), out)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        time_first: bool = False,
        cross_episodes: bool = False,
    ) -> DictBatch:
        """Draws sequences of successive rows, each within one episode.

        Args:
            batch_size: How many to draw.
            length: The steps in a sequence.
            n_step: How many rewards to sum for each step, at most.
            gamma: The discount.
            time_first: Gives `[length, batch_size, ...]`, as recurrent models take it.
            cross_episodes: Lets a sequence run from one episode into the next. The batch's `is_first` then marks the
                starts.

        Returns:
            A `DictBatch`, whose fields are `[batch_size, length, ...]`.
        """
        call = "DictReplayBuffer.sample_sequences"
        return self._sample(
            call, tracing.sequences(call, batch_size, length, n_step, gamma, time_first, cross_episodes)
        )

    # These four are for Stable-Baselines3's buffer, whose one ring holds its environments' steps in turn.

    def _interleave(self, count: int, ends: Collection[str]) -> None:
        self._table = self._table_on(self._index, self._fields, list(self._columns.values()), ends, count)
        self._unclear_flag = None

    def _seek(self, position: int, full: bool) -> None:
        position = position % self._capacity if full else position
        self._index.cursors[0] = (position, position + self._capacity) if full else (0, position)

    def _take(self, rows: Array, n_step: int, gamma: float) -> DictBatch:
        return self._sample("DictReplayBuffer.sample", SampleRequest(len(rows), ..., n_step, gamma), None, rows)

    def _count_steps(self, rows: Array, n_step: int) -> Array:
        return self._stored("DictReplayBuffer.sample")._count_steps(rows, n_step)

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of stored rows, as `ReplayBuffer.update_priorities` does.

        Args:
            indices: A batch, or its `indices`.
            priorities: `[batch]`, none of them negative.
        """
        call = "DictReplayBuffer.update_priorities"
        require_priorities(call, self._sampler)
        table = self._stored(call)
        if active.trace:
            active.trace.afterwards(lambda: self._claim(call))
            return tracing.update_priorities(active.trace, table, call, self._index, indices, priorities)
        rows, serials = self._index.rows_of(indices)
        self._claim(call)
        table._update_priorities(call, rows, priorities, serials)

    def clear(self) -> None:
        """Forget every row. The fields stay fixed."""
        if self._table is not None:
            self._claim("DictReplayBuffer.clear")
            self._index.clears += 1
            self._table._clear()

    def flush(self) -> None:
        """With a `path`, wait until the rows are on the disk. Only a crash of the machine needs this."""
        if self._folder:
            self._folder.flush()

    def __getitem__(self, name: str | tuple[str, ...]) -> Any:
        """A field's view in storage order, `[capacity, ...]` or `[num_envs, capacity // num_envs, ...]`.

        For nested fields, it is a dict of views.
        """
        leading = (*self._step_axes, self._length)
        found: Any = schema.nest((path, a.reshape(*leading, *a.shape[1:])) for path, a in self._columns.items())
        for part in name if isinstance(name, tuple) else (name,):
            if not isinstance(found, dict) or part not in found:
                raise KeyError(f"DictReplayBuffer has no field {name!r}; it has {list(self._columns)}")
            found = found[part]
        return trees.mapped(found, as_traced)

    def keys(self) -> list[str]:
        """The outermost names of the fields."""
        return list(dict.fromkeys(path[0] for path in self._columns))

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def __len__(self) -> int:
        return 0 if self._table is None else len(self._table)

    @property
    def capacity(self) -> int:
        """The rows that it can hold."""
        return self._capacity

    @property
    def position(self) -> int | Array:
        """The row that is written next; with `num_envs`, an array of each ring's."""
        if self._table is None:
            return np.zeros(self._num_envs, np.int64) if self._num_envs else 0
        return self._index.position()

    @property
    def full(self) -> bool:
        """Whether every row is in use."""
        return len(self) == self._capacity

    @property
    def sampler(self) -> Prioritized | None:
        """As it was given."""
        return self._sampler

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes a saved state, in place. A buffer that has had no write takes the state's fields too.

        Args:
            state: The result of a `state_dict`.
        """
        call = "DictReplayBuffer.load_state_dict"
        with self._first_write, uninterrupted():
            if self._table is None and isinstance(state, Mapping):
                try:
                    settings = self._settings() | {"fields": json.loads(str(state["kind"]))[0]["fields"]}
                    trial = construct(DictReplayBuffer, copy.deepcopy(settings))
                except (ValueError, TypeError, LookupError) as error:
                    raise CheckpointError(f"{call}: the state is not a DictReplayBuffer's: {error}") from None
                Component.load_state_dict(trial, state)
                if trial._fields:
                    self._create(call, trial._fields)
            super().load_state_dict(state)

    def _settings(self) -> dict[str, Any]:
        return {"sampler": self._sampler, "seed": self._seed, **self._kind()}

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {"num_envs": settings.get("num_envs"), "sampler": settings["sampler"], "seed": settings["seed"]}
        DictReplayBuffer.__init__(self, settings["capacity"], **options)
        if self._alpha is None and settings["alpha"] is not None:
            self._alpha = Prioritized(settings["alpha"]).alpha
        if settings["fields"]:
            self._create("DictReplayBuffer", schema.from_json(settings["fields"]))

    def _kind(self) -> Any:
        kind = {"capacity": self._capacity, "alpha": self._alpha, "fields": schema.to_json(self._fields)}
        return kind | ({"num_envs": self._num_envs} if self._num_envs else {})

    def _members(self) -> dict[str, Component]:
        return {"sampler": self._sampler} if self._sampler else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        columns = {f"field{place}": column for place, column in enumerate(self._columns.values())}
        return self._index.memory(columns, incoming) if columns else {}

    def _loading(self) -> None:
        self.clear()

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        if self._table is not None:
            self._mark_offline_ends()
            self._table._rebuild()

    def _state_locks(self) -> list[Any]:
        return [self._lock] if self._table is None else [self._lock, self._table]

    def __repr__(self) -> str:
        return f"DictReplayBuffer({self._capacity}, fields={self.keys()})"
