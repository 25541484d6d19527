"""PPO on Gymnasium's environments, beside Stable-Baselines3 with the same settings and environments."""

import time
from collections.abc import Iterator

import numpy as np
from benchmarks.harness import Row
from benchmarks.ppo import train_sb3
from stable_baselines3.common.evaluation import evaluate_policy

from rltools_py.examples import ppo

SHARED = {"num_envs": 8, "batch_size": 256, "epochs": 10, "activation": "tanh", "gamma": 0.98, "reward_scale": 0.1}
TASKS = {
    "CartPole-v1": {"total_steps": 100_000, "steps": 128},
    "HalfCheetah-v5": {"total_steps": 997_376, "steps": 256, "lr": 3e-4, "initial_std": 0.3},
}


def rows() -> Iterator[Row]:
    for name, settings in TASKS.items():
        config = ppo.Config(env=name, eval_episodes=20, progress=False, **SHARED, **settings)
        start = time.perf_counter()
        agent = ppo.train(config)
        middle = time.perf_counter()
        theirs = train_sb3(config)
        end = time.perf_counter()
        theirs.env.training = False
        their_score = np.mean(evaluate_policy(theirs, theirs.env, 20)[0]) / config.reward_scale
        note = f"mean return {agent.evaluate().mean():.0f}; SB3's {their_score:.0f}"
        yield Row(f"PPO on {name}, {config.total_steps:,} steps", middle - start, {"SB3": end - middle}, None, note)
