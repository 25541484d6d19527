"""The time to make and call a model of a size never seen, each in a new process."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Row

PROGRAM = """
import sys, time
from rltools_py import nn
start = time.perf_counter()
nn.MLP(13, [int(sys.argv[1]), 72], 5)([0.0] * 13)
print(time.perf_counter() - start)
"""


def first_use(width: int) -> float:
    return float(subprocess.run([sys.executable, "-c", PROGRAM, str(width)], capture_output=True, check=True).stdout)


def rows() -> Iterator[Row]:
    yield Row("a new model's first use", statistics.median(map(first_use, range(90, 95))), {"the limit": 0.005}, 1)
