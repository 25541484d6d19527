"""The replay buffer for fields of any name, shape and dtype."""

import copy
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._errors import CheckpointError
from rltools_py._native import core, zeros
from rltools_py._replay import schema
from rltools_py._replay.files import Folder
from rltools_py._replay.index import Index, Prioritized, checked_sampler, require_priorities
from rltools_py._saving.component import Component, Peek, Pieces, construct

Fields = Mapping[str, Any]


class DictBatch(dict[str, Any]):
    """Sampled fields, nested as they were written, with the storage rows' `indices` and their `weights`."""

    indices: Array
    weights: Array


class DictReplayBuffer(Component):
    """Keeps the newest `capacity` rows of named fields. The first write fixes their shapes and dtypes.

    Fields named "terminated" or "truncated" end episodes. With `path`, a folder, the rows and priorities are
    memory-mapped there, and a later buffer with that path goes on with them.
    """

    def __init__(
        self,
        capacity: int,
        *,
        sampler: Prioritized | None = None,
        path: str | os.PathLike[str] | None = None,
        seed: int | None = None,
    ) -> None:
        call = "DictReplayBuffer"
        self._capacity = _checks.size(call, "capacity", capacity)
        self._sampler, self._seed = checked_sampler(call, sampler), _seeds.resolve(call, seed)
        self._alpha = None if sampler is None else sampler.alpha
        self._folder = None if path is None else Folder(_checks.path(call, "path", path))
        self._lock = core.Lock()
        self._first_write = core.Locks(call, [], [self._lock])
        self._table: Any = None
        self._fields: list[schema.Field] = []
        self._columns: dict[schema.Path, Array] = {}
        if self._folder and (found := self._folder.read()):
            self._reopen(self._folder, *found)

    def _reopen(self, folder: Folder, capacity: int, alpha: float | None, fields: list[schema.Field]) -> None:
        if capacity != self._capacity:
            raise _checks.wrong_value(
                "DictReplayBuffer", "capacity", self._capacity, f"{capacity}, as in {folder.path}"
            )
        if alpha is not None and self._alpha not in (None, alpha):
            raise _checks.wrong_value("DictReplayBuffer", "alpha", self._alpha, f"{alpha}, as in {folder.path}")
        self._alpha = self._alpha if alpha is None else alpha  # priorities are kept up even if not used now
        folder.map(capacity, fields, create=False)
        self._adopt(fields, *self._allocate(fields))
        if alpha != self._alpha:
            folder.describe(capacity, self._alpha, fields)

    def _allocate(self, fields: list[schema.Field]) -> tuple[Index, list[Array], Any]:
        allocate = self._folder.take if self._folder else zeros
        columns = [allocate((self._capacity, *field.shape), field.dtype) for field in fields]
        index = Index(1, self._capacity, self._alpha is not None, self._seed, allocate)
        tree = schema.nest((field.path, place) for place, field in enumerate(fields))
        labels = [schema.label(field.path) for field in fields]
        flags = [place for place, field in enumerate(fields) if field.path[-1] in ("terminated", "truncated")]
        return (
            index,
            columns,
            core.Table(vars(index), self._capacity, self._alpha or 0.0, columns, tree, labels, flags),
        )

    def _adopt(self, fields: list[schema.Field], index: Index, columns: list[Array], table: Any) -> None:
        self._fields, self._index = fields, index
        self._columns = {field.path: column for field, column in zip(fields, columns, strict=True)}
        self._table = table

    def _create(self, call: str, fields: list[schema.Field], *first_write: Any) -> None:
        """The fields are fixed only once the first write has succeeded."""
        if self._folder:
            self._folder.map(self._capacity, fields, create=True)
        else:
            _checks.fits_in_memory(call, self._capacity * sum(field.nbytes for field in fields))
        index, columns, table = self._allocate(fields)
        if first_write:
            table.write(call, *first_write)
        if self._folder:
            self._folder.describe(self._capacity, self._alpha, fields)
        self._adopt(fields, index, columns, table)

    def _write(self, call: str, leaves: Mapping[schema.Path, Any], count: int | None, ends: Array | None) -> None:
        tree = schema.nest(leaves.items())
        with self._first_write:
            if self._table is None:
                self._create(call, schema.infer(call, leaves, 0 if count is None else 1), tree, count, ends)
                return
        schema.require_same_names(call, self._fields, leaves)
        self._table.write(call, tree, count, ends)

    def add(self, fields: Fields) -> None:
        """Store one row."""
        call = "DictReplayBuffer.add"
        if self._table is None or not self._table.write(call, fields, None, None):
            self._write(call, schema.flatten(call, fields), None, None)

    def extend(self, fields: Fields) -> None:
        """Store rows that lie on a leading axis, of any length."""
        call = "DictReplayBuffer.extend"
        leaves, (count,) = _with_leading_axes(call, fields, 1)
        self._write(call, leaves, count, None)

    def push(self, trajectories: Fields, lengths: ArrayLike | None = None) -> None:
        """Store trajectories, `[B, T, ...]`, each as an episode of its own. Row b keeps `lengths[b]` steps."""
        call = "DictReplayBuffer.push"
        leaves, (count, steps) = _with_leading_axes(call, trajectories, 2)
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
        self._write(call, rows, int(kept.sum()), (np.arange(1, steps + 1) == kept[:, None])[real])

    def end_episode(self) -> None:
        """End the episode with the newest row. No field changes."""
        if self._table is not None:
            self._table.end_episode()

    def _stored(self, call: str) -> Any:
        if self._table is None:
            raise ValueError(f"{call}: the buffer is empty.")
        return self._table

    def _sample(self, call: str, batch_size: int, length: object) -> DictBatch:
        beta = self._sampler and self._sampler.beta
        columns, indices, weights = self._stored(call).sample(call, batch_size, length, beta)
        batch = DictBatch(schema.nest(zip(self._columns, columns, strict=True)))
        batch.indices, batch.weights = indices, weights
        return batch

    def sample(self, batch_size: int) -> DictBatch:
        """Draw rows, with replacement."""
        return self._sample("DictReplayBuffer.sample", batch_size, ...)

    def sample_sequences(self, batch_size: int, length: int) -> DictBatch:
        """Draw whole windows within one episode, as `[batch_size, length, ...]`."""
        return self._sample("DictReplayBuffer.sample_sequences", batch_size, length)

    def update_priorities(self, indices: ArrayLike, priorities: ArrayLike) -> None:
        """As `ReplayBuffer.update_priorities`."""
        call = "DictReplayBuffer.update_priorities"
        require_priorities(call, self._sampler)
        self._stored(call)._update_priorities(call, indices, priorities)

    def clear(self) -> None:
        """Forget every row. The fields stay fixed."""
        if self._table is not None:
            self._table._clear()

    def flush(self) -> None:
        """With a `path`, wait until the rows are on the disk. Only a crash of the machine needs this."""
        if self._folder:
            self._folder.flush()

    def __getitem__(self, name: str | tuple[str, ...]) -> Any:
        """A field's view, `[capacity, ...]`, in storage order; for nested fields, a dict of views."""
        found: Any = schema.nest((path, column.view()) for path, column in self._columns.items())
        for part in name if isinstance(name, tuple) else (name,):
            if not isinstance(found, dict) or part not in found:
                raise KeyError(f"DictReplayBuffer has no field {name!r}; it has {list(self._columns)}")
            found = found[part]
        return found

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
    def position(self) -> int:
        """The row that is written next."""
        return 0 if self._table is None else int(self._index.positions()[0])

    @property
    def full(self) -> bool:
        """Whether every row is in use."""
        return len(self) == self._capacity

    @property
    def sampler(self) -> Prioritized | None:
        """As it was given."""
        return self._sampler

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a `state_dict` in place. A buffer that has had no write takes the state's fields too."""
        call = "DictReplayBuffer.load_state_dict"
        with self._first_write:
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
        DictReplayBuffer.__init__(self, settings["capacity"], sampler=settings["sampler"], seed=settings["seed"])
        if self._alpha is None and settings["alpha"] is not None:
            self._alpha = Prioritized(settings["alpha"]).alpha
        if settings["fields"]:
            self._create("DictReplayBuffer", schema.from_json(settings["fields"]))

    def _kind(self) -> Any:
        return {"capacity": self._capacity, "alpha": self._alpha, "fields": schema.to_json(self._fields)}

    def _members(self) -> dict[str, Component]:
        return {"sampler": self._sampler} if self._sampler else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        columns = {f"field{place}": column for place, column in enumerate(self._columns.values())}
        return self._index.memory(columns, incoming) if columns else {}

    def _loading(self) -> None:
        self.clear()

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        if self._table is not None:
            self._table._rebuild()

    def _state_locks(self) -> list[Any]:
        return [self._lock] if self._table is None else [self._lock, self._table]

    def __repr__(self) -> str:
        return f"DictReplayBuffer({self._capacity}, fields={self.keys()})"


def _with_leading_axes(call: str, fields: Fields, axes: int) -> tuple[dict[schema.Path, Array], tuple[int, ...]]:
    leaves = schema.flatten(call, fields)
    arrays = {path: _checks.array(call, schema.label(path), value, "biufc") for path, value in leaves.items()}
    leading = next(iter(arrays.values())).shape[:axes]
    for path, array in arrays.items():
        if array.ndim < axes or array.shape[:axes] != leading:
            expected = f"it to start with {leading}" if len(leading) == axes else f"{axes} leading axes"
            raise ValueError(f"{call}: {schema.label(path)} has shape {array.shape}, expected {expected}.")
    return arrays, leading
