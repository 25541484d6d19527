"""The PPO example, beside Stable-Baselines3 with the same settings."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from benchmarks.harness import Row, Work, timed
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rltools_py.examples import ppo

Callback = Callable[..., bool]  # SB3 calls it at each step


def unit_pendulum() -> gymnasium.Env:
    """Pendulum-v1 with the native one's actions, from -1 to 1."""
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))


def train_sb3(config: ppo.Config, callback: Callback | None = None) -> sb3.PPO:
    def make() -> gymnasium.Env:
        env = unit_pendulum() if config.env == "pendulum" else gymnasium.make(config.env)
        return (
            env
            if config.reward_scale == 1
            else gymnasium.wrappers.TransformReward(env, lambda r: r * config.reward_scale)
        )

    env = VecNormalize(make_vec_env(make, config.num_envs, seed=config.seed), norm_reward=False)
    return sb3.PPO(
        "MlpPolicy",
        env,
        learning_rate=config.lr,
        n_steps=config.steps,
        batch_size=config.batch_size,
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.lam,
        clip_range=config.clip,
        ent_coef=config.entropy_bonus,
        vf_coef=config.value_weight,
        max_grad_norm=config.max_grad_norm,
        policy_kwargs={
            "net_arch": {"pi": list(config.hidden), "vf": list(config.hidden)},
            "activation_fn": {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[config.activation],
            "log_std_init": math.log(config.initial_std),
        },
        seed=config.seed,
        device="cpu",
    ).learn(config.total_steps, callback)


def beside_sb3(name: str, ours: Work, theirs: Callable[[Callback], object], target: float) -> Row:
    """SB3 trains once, and waits for a training of ours every three seconds, so that both meet the same conditions."""
    times: list[float] = []
    due = 0.0

    def take_a_turn(*_: object) -> bool:
        nonlocal due
        if time.perf_counter() > due:
            times.append(timed(ours))
            due = time.perf_counter() + 3
        return True

    peer = timed(lambda: theirs(take_a_turn)) - sum(times)
    note = "SB3 steps Gymnasium's Pendulum, and we the native one"
    return Row(name, statistics.mean(times), {"SB3": peer}, target, note)


def rows() -> Iterator[Row]:
    config = ppo.Config(progress=False)
    train_sb3(ppo.Config(total_steps=1))  # torch loads much at its first use
    yield beside_sb3("the PPO example, 300,000 steps", lambda: ppo.train(config), partial(train_sb3, config), 100)
