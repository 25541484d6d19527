"""Two threads on two cores, beside one thread."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from benchmarks.harness import ALL_CORES, Row, Work, calls_in_a_round, timed, use_one_core

import rltools_py as rlt
from rltools_py import _native, envs, nn, optim
from rltools_py.examples import ppo


def collecting() -> Work:
    return rlt.OnPolicyRunner(
        envs.Pendulum(1024), nn.GaussianPolicy(nn.MLP(3, [64, 64], 1, seed=0)), 32, seed=0
    ).collect


def updating() -> Work:
    model, random = nn.MLP(17, [256, 256], 6, seed=0), np.random.default_rng(0)
    optimizer, x, y = optim.Adam(model), random.random((256, 17), np.float32), random.random((256, 6), np.float32)

    def update() -> None:
        optimizer.zero_grad()
        model.backward(rlt.mse_loss(model.forward(x), y).d_predictions)
        optimizer.step()

    return update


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


def on_two_cores(name: str, make: Callable[[], Work], target: float, count: int = 150) -> Row:
    """The note gives what the host lends meanwhile: the joint speed of two copies that share nothing."""
    copies = make(), make()
    calls = calls_in_a_round(copies[0])

    def on(threads: int) -> float:
        rlt.set_num_threads(threads)
        return timed(copies[0], calls)

    def speed(core: int, work: Work) -> float:
        os.sched_setaffinity(0, [core])
        return 1 / timed(work, calls)

    with ThreadPoolExecutor(2) as pool:
        rounds = [(on(2), on(1), sum(pool.map(speed, ALL_CORES[-2:], copies))) for _ in range(count)]
    two, one, joint_speed = np.median(rounds, axis=0)
    note = f"two separate copies gain {one * joint_speed:.3g}"
    return Row(f"two threads: {name}", two, {"one thread": one}, target, note)


def rows() -> Iterator[Row]:
    if len(ALL_CORES) < 2:
        return
    os.sched_setaffinity(0, ALL_CORES[-2:])
    yield on_two_cores("`collect`, Pendulum, 1,024 x 32", collecting, 1.7)
    yield on_two_cores("an update of 17-256-256-6, batch 256", updating, 1.5)
    row = on_two_cores("PPO, 4,096 x 32, batches of 4,096", training, 1.6, 30)
    row.note += f"; {unshared_seconds(training()) / row.peers['one thread']:.1%} of one thread's time is not shared"
    yield row
    use_one_core()
