"""Saving and loading a 2 GB buffer, beside a plain write and read of as many bytes."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.harness import Row, timed

import rltools_py as rlt


def rows() -> Iterator[Row]:
    buffer, chunk = rlt.ReplayBuffer(17, 6, 11_700_000), np.random.default_rng(0).random((10_000, 17), np.float32)
    while not buffer.full:
        buffer.extend(chunk, chunk[:, :6], chunk[:, 0], chunk, chunk[:, 0] < 0.01)
    data = np.ones(buffer.capacity * 43, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        ours, plain = Path(folder, "ours"), Path(folder, "plain")

        def write() -> None:
            with plain.open("wb") as file:
                file.write(data.data)
                os.fsync(file.fileno())

        writes = [lambda: rlt.save(ours, buffer=buffer), write]
        saving, writing = np.median([[timed(work) for work in writes] for _ in range(3)], axis=0)
        # Each read is repeated at once, so that both find their file in the page cache.
        reads = [lambda: rlt.load(ours), lambda: np.fromfile(plain, np.uint8)]
        loading, reading = (min(timed(work) for _ in range(4)) for work in reads)
    yield Row("`save`, a 2 GB buffer", saving, {"a plain write and sync": writing}, 0.5)
    yield Row("`load`, the same", loading, {"a plain read": reading}, 0.5)
