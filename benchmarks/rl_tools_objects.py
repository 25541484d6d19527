"""rl-tools' own objects from Python, beside the same calls in plain C++, with the same compiler flags."""

import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.harness import Row, duration, timed

from rltools_py import _native, envs, nn, templates
from rltools_py._compile import toolchain

MOST_SECONDS_MORE = 0.3e-6


def rows() -> Iterator[Row]:
    names = {"buffer": templates.ReplayBuffer(3, 1, 10_000), "seen": np.zeros(3, "f"), "action": np.zeros(1, "f")}
    adding = timeit.Timer("buffer.add(seen, action, 1.0, seen, False, False)", globals=names)
    runner = templates.OnPolicyRunner(envs.Pendulum(4), nn.GaussianPolicy(nn.MLP(3, [32, 32], 1, seed=0)), 1024)
    with tempfile.TemporaryDirectory() as folder:
        code, program = Path(__file__).with_suffix(".cpp"), Path(folder, "objects")
        flags = "-std=c++17", "-O3", *_native.core.FLAGS.split(), "-I", toolchain.INCLUDE / "third_party"
        subprocess.check_call([*toolchain.compiler(), *flags, code, "-o", program])
        with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
            rounds = []
            for _ in range(15):
                print(file=peer.stdin, flush=True)
                theirs = map(float, peer.stdout.readline().split())
                rounds.append([*theirs, adding.timeit(100_000) / 100_000, timed(runner.collect, 10)])
    their_add, their_collect, add, collect = np.median(rounds, axis=0)
    target = their_add / (their_add + MOST_SECONDS_MORE)
    note = f"The call from Python costs {duration(add - their_add)}; the target is {duration(MOST_SECONDS_MORE)}"
    yield Row("`templates`: `add`; 3 observations, 1 action", add, {"plain C++": their_add}, target, note)
    yield Row("`templates`: `collect`, Pendulum, 3-32-32-1, 4 x 1,024", collect, {"plain C++": their_collect}, 0.95)
