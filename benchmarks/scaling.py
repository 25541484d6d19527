"""Two threads on two cores, beside one thread."""

import os
from collections.abc import Iterator

import numpy as np
from benchmarks.harness import ALL_CORES, Row, Work, medians, use_one_core

import rltools_py as rlt
from rltools_py import envs, nn, optim


def on_two_cores(name: str, work: Work, target: float) -> Row:
    def on(threads: int) -> Work:
        return lambda: (rlt.set_num_threads(threads), work())

    times = medians({"": on(2), "one thread": on(1)}, rounds=150)
    return Row(f"two threads: {name}", times.pop(""), times, target)


def rows() -> Iterator[Row]:
    if len(ALL_CORES) < 2:
        return
    runner = rlt.OnPolicyRunner(envs.Pendulum(1024), nn.GaussianPolicy(nn.MLP(3, [64, 64], 1, seed=0)), 32, seed=0)
    model, random = nn.MLP(17, [256, 256], 6, seed=0), np.random.default_rng(0)
    optimizer, x, y = optim.Adam(model), random.random((256, 17), np.float32), random.random((256, 6), np.float32)

    def update() -> None:
        optimizer.zero_grad()
        model.backward(rlt.mse_loss(model.forward(x), y).d_predictions)
        optimizer.step()

    os.sched_setaffinity(0, ALL_CORES[-2:])
    yield on_two_cores("`collect`, Pendulum, 1,024 x 32", runner.collect, 1.7)
    yield on_two_cores("an update of 17-256-256-6, batch 256", update, 1.5)
    rlt.set_num_threads(1)
    use_one_core()
