"""MuJoCo's HalfCheetah: collecting beside Gymnasium's and EnvPool's, and a whole PPO beside Stable-Baselines3."""

import dataclasses
import os
import time
from collections.abc import Iterator

import envpool
import numpy as np
from benchmarks.gymnasium_tasks import SHARED, TASKS
from benchmarks.harness import ALL_CORES, Row, compare, timed
from benchmarks.ppo import train_sb3

import rltools_py as rlt
from rltools_py import envs, nn
from rltools_py.examples import ppo

NAME = "HalfCheetah-v5"


def collecting() -> Iterator[Row]:
    policy = nn.GaussianPolicy(nn.MLP(17, [64, 64], 6, "tanh", seed=0), -1.0)
    ours = rlt.OnPolicyRunner(envs.MuJoCo(NAME, 8), policy, 125, seed=0)
    peers = {
        "Gymnasium's": (envs.make(NAME, 8), 1.9),
        "EnvPool's": (envpool.make_gymnasium(NAME, num_envs=8, num_threads=1), 1.7),
    }
    for name, (env, target) in peers.items():
        theirs = {f"our runner on {name}": rlt.OnPolicyRunner(env, policy, 125, seed=0).collect}
        yield compare(f"`collect`, 8 HalfCheetahs, beside {name}; a step", ours.collect, theirs, target, per=1000)


def training() -> Iterator[Row]:
    config = ppo.Config(env=NAME, eval_episodes=20, progress=False, **SHARED, **TASKS[NAME])
    peer = timed(lambda: train_sb3(config))
    for cores, target in ((1, 7), (2, 12))[: len(ALL_CORES)]:
        os.sched_setaffinity(0, ALL_CORES[-cores:])
        rlt.set_num_threads(cores)
        start = time.perf_counter()
        agent = ppo.train(dataclasses.replace(config, env=f"mujoco/{NAME}"))
        seconds = time.perf_counter() - start
        note = f"mean return on Gymnasium's {np.mean(dataclasses.replace(agent, config=config).evaluate()):.0f}"
        yield Row(
            f"PPO on the native HalfCheetah, {config.total_steps:,} steps, {cores} cores",
            seconds,
            {"SB3": peer},
            target,
            note,
        )
    rlt.set_num_threads(1)
    os.sched_setaffinity(0, ALL_CORES[-1:])


def rows() -> Iterator[Row]:
    yield from collecting()
    yield from training()
