"""The examples, beside rl-tools' own loops in C++ with OpenBLAS, which must be installed with its headers."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.harness import Row, duration, timed

from rltools_py._compile import toolchain
from rltools_py.examples import ppo, sac

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-O3", "-march=native", "-ffast-math", "-DNDEBUG", "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS"]


def rows() -> Iterator[Row]:
    # These two would keep OpenBLAS from choosing the best kernels for this CPU.
    variables = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    for name, example in ("PPO", ppo), ("SAC", sac):
        with tempfile.TemporaryDirectory() as folder:
            program, headers = Path(folder, "loop"), HERE.parent / "vendor" / "rl-tools" / "include"
            command = [*toolchain.compiler(), *FLAGS, "-I", headers, HERE / "rl_tools_loop.cpp", "-o", program]
            compiling = timed(partial(subprocess.check_call, [*command, "-lopenblas", *["-DSAC"] * (name == "SAC")]))
            rounds = [
                (
                    float(subprocess.check_output([program, str(seed)], env=variables).split()[-1]),
                    timed(partial(example.train, example.Config(seed=seed, progress=False))),
                )
                for seed in range(5)
            ]
        theirs, ours = np.median(rounds, axis=0)
        note = f"Without its {duration(compiling)} of compiling"
        yield Row(f"{name} on Pendulum, whole, beside C++", ours, {"rl-tools with OpenBLAS": theirs}, 1.6, note)
