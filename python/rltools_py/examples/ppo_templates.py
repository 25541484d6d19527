"""PPO on Pendulum with rl-tools' own objects: its runner, its advantages, and models whose first layer is frozen.

The advantages are C++, in advantages.h among the examples, and so the first run needs a compiler.
"""

import importlib.resources
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, experiment, nn, templates
from rltools_py.experiment import option

HEADER = Path(str(importlib.resources.files("rltools_py.examples") / "advantages.h"))
NUM_ENVS, STEPS, BATCH_SIZE = 4, 1024, 256  # the package has rl-tools' types for these sizes built in
FROZEN = nn.Only("features")


@dataclass(frozen=True)
class Config:
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "the name of one of rl-tools' environments")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(300_000, "environment steps, rounded up to whole rollouts")
    epochs: int = option(4, "passes over each rollout")
    lr: float = option(3e-3, "Adam's learning rate at the start; it falls to 0")
    initial_std: float = option(1.0, "the actions' deviation at the start")
    final_std: float = option(0.3, "and at the end")
    eval_episodes: int = experiment.setting("eval_episodes")
    progress: bool = experiment.setting("progress")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "epochs", "initial_std", "final_std", "eval_episodes")


def make_model(inputs: int, outputs: int, seed: int) -> templates.Model:
    """Its first layer keeps its random weights."""
    layers = nn.Group("features", nn.Dense(32, "relu")), nn.Dense(32, "relu"), nn.Dense(outputs)
    return templates.Model(nn.Sequential(inputs, *layers, seed=seed), BATCH_SIZE)


def learn(model: templates.Model, x: NDArray[Any], d_output: NDArray[Any]) -> None:
    """One step, after `model.forward(x)`."""
    model.zero_grad()
    model.backward(x, d_output, skip=FROZEN)
    model.step(freeze=FROZEN)


def update(
    actor: templates.Model, critic: templates.Model, log_std: NDArray[Any], data: templates.Dataset, rows: NDArray[Any]
) -> None:
    """One step for each model, on those rows of the dataset."""
    x, actions = data.observations[rows], data.actions[rows]
    means = actor.forward(x)
    loss = rlt.ppo_loss(
        nn.Gaussian(means, log_std).log_prob(actions), data.action_log_probs[rows, 0], data.advantages[rows, 0]
    )
    learn(actor, x, loss.d_log_probs[:, None] * (actions - means) * np.exp(-2 * log_std))
    learn(critic, x, rlt.mse_loss(critic.forward(x), data.target_values[rows]).d_predictions)


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> experiment.Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, NUM_ENVS) if env is None else env
    spec, shuffler = experiment.continuous_spec(config, env), np.random.default_rng(config.seed)
    actor = make_model(spec.observation_dim, spec.action_dim, 2 * config.seed)
    critic = make_model(spec.observation_dim, 1, 2 * config.seed + 1)
    runner = templates.OnPolicyRunner(env, actor, STEPS, seed=config.seed)
    agent = experiment.Agent(config, spec, nn.GaussianPolicy(actor.to_sequential()), env=given)
    size = STEPS * spec.num_envs

    with experiment.Run(config, {"curve": agent.curve}, agent=agent, callback=callback) as run:
        for steps in run.rounds(size):
            done = (steps - size) / config.total_steps
            actor.lr = critic.lr = config.lr * (1 - done)
            runner.log_std = (1 - done) * math.log(config.initial_std) + done * math.log(config.final_std)
            data = runner.collect()
            data.all_values = critic.to_sequential()(data.all_observations)  # ours takes any number of rows
            data.bootstrap_values = data.all_values[spec.num_envs :]
            templates.call(HEADER, "example::estimate_advantages", data)
            for _ in range(config.epochs):
                for rows in shuffler.permutation(size).reshape(-1, BATCH_SIZE):
                    update(actor, critic, runner.log_std, data, rows)
            agent.policy.model.copy_from(actor.to_sequential())
            run.record([data.rewards.sum() / max(data.truncated.sum(), 1)])  # about an episode's return
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
