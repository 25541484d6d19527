"""A DictReplayBuffer's folder. docs/buffers.md has the format."""

import json
import math
import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._errors import CheckpointError
from rltools_py._files import replacing
from rltools_py._replay import schema, writers

FORMAT = "rltools_py.DictReplayBuffer"


class FolderLayout(NamedTuple):
    """What a folder holds. With `num_envs` it is version 2, which has a cursor for each; without, version 1."""

    capacity: int
    num_envs: int | None
    alpha: float | None
    fields: list[schema.Field]


def _aligned(size: int) -> int:
    return -(-size // 64) * 64


class Folder:
    """`replay.json` says what `replay.bin` holds. It is written last, so without it there is no buffer."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"DictReplayBuffer: path is the file {path}, expected a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._description, self._data = self.path / "replay.json", self.path / "replay.bin"
        self._map: mmap.mmap | None = None
        self._taken = 0
        self._claim: writers.WriterLock | None = None

    def claim(self, call: str) -> bool:
        """Call it before each write. Returns whether this is the first: another process may have written before."""
        if self._claim and self._claim.release.alive:
            return False
        self._claim = writers.claim(call, self.path)
        return True

    def read(self) -> FolderLayout | None:
        """The buffer that is there, if one is."""
        if not self._description.exists():
            return None
        try:
            found = json.loads(self._description.read_bytes())
            if found["format"] != FORMAT or found["version"] not in (1, 2):
                raise ValueError(f"it is version {found['version']} of {found['format']}, expected 1 or 2")
            alpha = None if found["alpha"] is None else _checks.real("it", "alpha", found["alpha"], 0)
            num_envs = _checks.size("it", "num_envs", found["num_envs"]) if found["version"] == 2 else None
            capacity = _checks.size("it", "capacity", found["capacity"])
            return FolderLayout(capacity, num_envs, alpha, schema.from_json(found["fields"]))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise CheckpointError(f"DictReplayBuffer: {self._description} cannot be used: {error}") from None

    def describe(self, layout: FolderLayout) -> None:
        self.claim("DictReplayBuffer")
        version = {"version": 1} if layout.num_envs is None else {"version": 2, "num_envs": layout.num_envs}
        description = {"capacity": layout.capacity, "alpha": layout.alpha, "fields": schema.to_json(layout.fields)}
        with replacing(self._description) as file:
            file.write(json.dumps({"format": FORMAT, **version, **description}, indent=1).encode())

    def map(self, layout: FolderLayout, *, create: bool) -> None:
        capacity, rings = layout.capacity, layout.num_envs or 1
        parts = [16 * rings, 4, 8 * math.ceil(capacity / 64), *(capacity * field.nbytes for field in layout.fields)]
        size = sum(map(_aligned, [*parts, 32 * math.ceil(capacity / 8)]))
        if create:
            self._create(size)
        elif not self._data.is_file() or self._data.stat().st_size != size:
            raise CheckpointError(f"DictReplayBuffer: {self._data} is missing or cut short: expected {size} bytes.")
        with self._data.open("r+b") as file:
            self._map, self._taken = mmap.mmap(file.fileno(), size), 0

    def _create(self, size: int) -> None:
        if self._description.exists():
            raise ValueError(f"DictReplayBuffer: another buffer has been written to {self.path} meanwhile.")
        # Reserving the space now makes a full disk an error here, and not a crash at some later write.
        with replacing(self._data) as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)

    def take(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """The next array of the file."""
        assert self._map is not None
        array = np.frombuffer(self._map, dtype, math.prod(shape), self._taken).reshape(shape)
        self._taken += _aligned(array.nbytes)
        return array

    def flush(self) -> None:
        if self._map is not None:
            self._map.flush()
