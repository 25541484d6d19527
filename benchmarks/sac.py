"""The SAC example, beside Stable-Baselines3 with the same settings."""

from collections.abc import Iterator
from functools import partial

import stable_baselines3 as sb3
from benchmarks.harness import Row
from benchmarks.ppo import Callback, beside_sb3, unit_pendulum

from rltools_py.examples import sac


def train_sb3(config: sac.Config, callback: Callback | None = None) -> None:
    sb3.SAC(
        "MlpPolicy",
        unit_pendulum(),
        learning_rate=config.lr,
        buffer_size=config.total_steps,
        learning_starts=config.warmup_steps,
        batch_size=config.batch_size,
        tau=config.tau,
        gamma=config.gamma,
        policy_kwargs={"net_arch": list(config.hidden)},
        seed=config.seed,
        device="cpu",
    ).learn(config.total_steps, callback)


def rows() -> Iterator[Row]:
    config = sac.Config(progress=False)
    train_sb3(sac.Config(total_steps=110))
    yield beside_sb3("the SAC example, 10,000 steps", lambda: sac.train(config), partial(train_sb3, config), 25)
