"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics learn quantiles, less the highest few."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option


@dataclass(frozen=True, kw_only=True)
class Config(experiment.Settings):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "a native name or a Gymnasium id, with bounded, continuous actions")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(15_000, "environment steps")
    warmup_steps: int = option(1000, "steps with random actions at the start")
    capacity: int = option(1_000_000, "the most steps that the replay buffer keeps")
    batch_size: int = option(100, "rows in an update")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of the actor and of the critics")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.99, "the discount")
    tau: float = option(0.005, "how far the targets follow at each update")
    dropout: float = option(0.0, "DroQ: the critics' dropout, which also gives them LayerNorm")
    update_ratio: int = option(1, "DroQ: the critics' updates for each step")
    critics: int = option(2, "how many there are")
    quantiles: int = option(25, "of each critic")
    dropped: int = option(2, "the highest target quantiles to leave out, for each critic")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "update_ratio", "critics", "eval_episodes")
        if not 0 <= self.dropped < self.quantiles:
            raise ValueError(f"Config: dropped is {self.dropped}, expected from 0 to below quantiles.")


class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the `policy` and the learning `curve`."""


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    observed, acted, seed = spec.observation_dim, spec.action_dim, (config.critics + 1) * config.seed
    low, high = spec.action_low.ravel(), spec.action_high.ravel()
    policy = nn.SquashedGaussianPolicy(nn.MLP(observed, config.hidden, 2 * acted, seed=seed), bounds=(low, high))
    droq: dict[str, Any] = {"dropout": config.dropout, "norm": "layer" if config.dropout else None}
    sizes = observed + acted, config.hidden, config.quantiles
    critics = nn.Ensemble([nn.MLP(*sizes, **droq, seed=seed + 1 + each) for each in range(config.critics)])
    temperature = nn.Temperature(float(np.sum(np.log((high - low) / 2) - 1)))  # -1 for each action, in [-1, 1]
    rings = spec.num_envs if spec.num_envs > 1 else None
    buffer = rlt.ReplayBuffer(observed, acted, config.capacity, num_envs=rings, seed=config.seed)
    return {
        "networks": [policy, temperature, critics, copy.deepcopy(critics)],
        "optimizers": [optim.Adam([policy, temperature], config.lr), optim.Adam(critics, config.lr)],
        "buffer": buffer,
        "runner": rlt.OffPolicyRunner(env, policy, buffer, seed=config.seed),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, 1) if env is None else env
    spec = experiment.continuous_spec(config, env)
    parts = experiment.resume(config, env=env) or build(config, env, spec)
    policy, temperature, critics, targets = parts["networks"]
    (actor_optimizer, critic_optimizer), buffer, runner = parts["optimizers"], parts["buffer"], parts["runner"]
    levels = np.tile((np.arange(config.quantiles) + 0.5) / config.quantiles, config.critics)[:, None]

    def quantiles(ensemble: nn.Ensemble, observations: Any, actions: Any) -> Any:
        """All critics' side by side."""
        inputs = np.concatenate([observations, actions], -1)
        return np.concatenate([critic(inputs, training=True) for critic in ensemble], -1)

    @rlt.jit
    def update_critics() -> None:
        batch = buffer.sample(config.batch_size, gamma=config.gamma)
        actions, log_probs = policy.distribution(batch.next_observations).sample()
        following = np.sort(quantiles(targets, batch.next_observations, actions), -1)
        kept = following[:, : config.critics * (config.quantiles - config.dropped)] - temperature() * log_probs[:, None]
        goals = batch.rewards[:, None] + (batch.discounts * (1 - batch.terminated))[:, None] * kept
        errors = goals[:, None, :] - quantiles(critics, batch.observations, batch.actions)[:, :, None]
        critic_optimizer.minimize((np.abs(levels - (errors < 0)) * rlt.huber(errors)).mean())
        targets.copy_from(critics, config.tau)

    @rlt.jit
    def update_actor() -> Any:
        observations = buffer.sample(config.batch_size).observations
        actions, log_probs = policy.distribution(observations).sample()
        losses = rlt.stop_gradient(temperature()) * log_probs - quantiles(critics, observations, actions).mean(-1)
        losses -= temperature.value * rlt.stop_gradient(log_probs + temperature.target_entropy)
        actor_optimizer.minimize(losses.mean())
        return temperature()

    def warm_up(steps: float) -> None:
        runner.collect(1, random=True)

    def iteration(steps: float) -> Any:
        runner.collect(1)
        update_critics.repeat(config.update_ratio * spec.num_envs)
        return update_actor()

    agent = Agent(config, spec, policy, parts["curve"], env=given)
    with experiment.Run(config, parts, "temperature", agent=agent, callback=callback) as run:
        run.repeat(warm_up, spec.num_envs, until=config.warmup_steps)
        run.repeat(iteration, spec.num_envs)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
