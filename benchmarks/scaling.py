"""Two threads on two cores, beside one thread."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from benchmarks.harness import ALL_CORES, Row, Work, cores, timed

import rltools_py as rlt
from rltools_py import _native, envs
from rltools_py.examples import ppo


def training() -> Work:
    """A whole iteration of the PPO example."""
    config = ppo.Config(num_envs=4096, steps=32, batch_size=4096)
    env = envs.make(config.env, config.num_envs)
    spec = envs.describe(env)
    parts = ppo.build(config, env, spec)
    agent = ppo.Agent(config, spec, parts["policy"], parts["critic"], parts["normalizer"])
    return lambda: ppo.update(agent, parts["optimizer"], parts["runner"].collect())


def unshared_seconds(work: Work) -> float:
    """The time outside the jobs that two threads share."""
    rlt.set_num_threads(2)
    times = []
    for _ in range(30):
        before = _native.core.shared_seconds()
        times.append(timed(work) - (_native.core.shared_seconds() - before))
    rlt.set_num_threads(1)
    return float(np.median(times))


def rows() -> Iterator[Row]:
    """The note gives what the host lends meanwhile: the joint speed of two copies that share nothing."""
    if len(ALL_CORES) < 2:
        return
    copies = training(), training()

    def on(threads: int) -> float:
        rlt.set_num_threads(threads)
        return timed(copies[0])

    def speed(core: int, work: Work) -> float:
        os.sched_setaffinity(0, [core])
        return 1 / timed(work)

    with cores(2), ThreadPoolExecutor(2) as pool:
        rounds = [(on(2), on(1), sum(pool.map(speed, ALL_CORES[-2:], copies))) for _ in range(30)]
        unshared = unshared_seconds(copies[0])
    two, one, joint_speed = np.median(rounds, axis=0)
    note = f"Two separate copies gain {one * joint_speed:.3g}; {unshared / one:.1%} of one thread's time is not shared"
    yield Row("two threads: a PPO iteration, 4,096 x 32, batches of 4,096", two, {"one thread": one}, 1.6, note)
