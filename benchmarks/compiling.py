"""The time to make a model of a new shape, and of a cached one, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row

PROGRAM = """
import sys, time
from rltools_py import nn
start = time.perf_counter()
nn.MLP(13, [int(sys.argv[1]), 72], 5)([0.0] * 13)
print(time.perf_counter() - start)
"""


def first_use(cache: str, width: int) -> float:
    command = [sys.executable, "-c", PROGRAM, str(width)]
    done = subprocess.run(command, env=os.environ | {"RLTOOLS_PY_CACHE": cache}, capture_output=True, check=True)
    return float(done.stdout)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for name, limit in (("a new shape's first use", 3.0), ("a cached shape's first use", 0.02)):
            seconds = statistics.median(first_use(cache, width) for width in (90, 91, 92))
            yield Row(name, seconds, {"the limit": limit}, 1)
