"""Two threads on two cores: in one training, and with a training each."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from benchmarks.harness import ALL_CORES, Row, Work, cores, timed

import rltools_py as rlt
from rltools_py import _native, envs
from rltools_py.examples import ppo, sac


def training() -> Work:
    """A whole iteration of PPO, with the example's parts and loss."""
    config = ppo.Config(num_envs=4096, steps=32, batch_size=4096)
    env = envs.make(config.env, config.num_envs)
    parts = ppo.build(config, env, envs.describe(env))
    policy, critic, optimizer, runner = (parts[name] for name in ("policy", "critic", "optimizer", "runner"))

    @rlt.jit
    def update(batch: rlt.Minibatch) -> None:
        weights = config.clip, config.entropy_bonus, config.value_weight, config.max_grad_norm
        ppo.learn(policy, critic, optimizer, batch, *weights)

    @rlt.jit
    def iteration() -> None:
        rollout = runner.collect()
        advantages, returns = rollout.gae(config.gamma, config.lam)
        for _ in range(config.epochs):
            update.map(rollout.minibatches(config.batch_size, advantages=advantages, returns=returns))

    return iteration


def unshared_seconds(work: Work) -> float:
    """The time outside the jobs that two threads share."""
    rlt.set_num_threads(2)
    times = []
    for _ in range(30):
        before = _native.core.shared_seconds()
        times.append(timed(work) - (_native.core.shared_seconds() - before))
    rlt.set_num_threads(1)
    return float(np.median(times))


def shared_iteration() -> Row:
    """The note gives what the host lends meanwhile: the joint speed of two copies that share nothing."""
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
    return Row("two threads: a PPO iteration, 4,096 x 32, batches of 4,096", two, {"one thread": one}, 1.6, note)


def train_on(core: int, name: str) -> None:
    """Each trains for a few seconds."""
    os.sched_setaffinity(0, [core])
    if name == "PPO":
        ppo.train(ppo.Config(total_steps=1_500_000, progress=False))
    else:
        sac.train(sac.Config(progress=False))


def share_with_the_gil(work: Work) -> float:
    """The share of the work's time in which another Python thread, on another core, could not run."""
    with ThreadPoolExecutor(1) as pool:
        os.sched_setaffinity(0, ALL_CORES[-2:-1])
        start = last = time.perf_counter()
        running, blocked = pool.submit(work), 0.0
        while not running.done():
            time.sleep(0)
            now = time.perf_counter()
            blocked, last = blocked + (now - last) * (now - last > 2e-4), now
        running.result()
    return blocked / (last - start)


def separate_trainings(name: str) -> Row:
    def both(pool: Executor) -> float:
        return timed(lambda: list(pool.map(train_on, ALL_CORES[-2:], [name] * 2)))

    spawn = multiprocessing.get_context("spawn")
    with cores(2), ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(2, spawn) as processes:
        both(processes)
        ours, theirs = np.median([(both(threads), both(processes)) for _ in range(3)], axis=0)
        note = f"One holds the GIL {share_with_the_gil(lambda: train_on(ALL_CORES[-1], name)):.1%} of its time"
    return Row(f"two {name} trainings on two Python threads", ours, {"two processes": theirs}, 0.9, note)


def rows() -> Iterator[Row]:
    if len(ALL_CORES) >= 2:
        yield shared_iteration()
        yield from map(separate_trainings, ("PPO", "SAC"))
