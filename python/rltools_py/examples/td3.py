"""Twin delayed DDPG (Fujimoto et al., 2018)."""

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
    policy_delay: int = option(2, "steps between two updates of the actor and of the targets")
    exploration_noise: float = option(0.1, "the actions' deviation, as a share of half their range")
    target_noise: float = option(0.2, "the same for the target's actions")
    target_noise_clip: float = option(0.5, "the limit on that noise")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "update_ratio", "policy_delay", "eval_episodes")


class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the `policy` and the learning `curve`."""


@rlt.jit
def explore(observations: Any, policy: nn.SquashedGaussianPolicy, random: rlt.Random, deviations: Any) -> Any:
    """Noisy actions. The runner clips them to their bounds."""
    actions = policy(observations)
    return actions + deviations * random.normal(size=actions.shape)


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    observed, acted, seed = spec.observation_dim, spec.action_dim, 3 * config.seed
    # Only this policy's mode is used: the tanh of its model's means, scaled to the bounds.
    actor = nn.MLP(observed, config.hidden, 2 * acted, seed=seed)
    policy = nn.SquashedGaussianPolicy(actor, bounds=(spec.action_low.ravel(), spec.action_high.ravel()))
    droq: dict[str, Any] = {"dropout": config.dropout, "norm": "layer" if config.dropout else None}
    critics = nn.Ensemble([nn.MLP(observed + acted, config.hidden, 1, **droq, seed=seed + twin) for twin in (1, 2)])
    rings = spec.num_envs if spec.num_envs > 1 else None
    buffer = rlt.ReplayBuffer(observed, acted, config.capacity, num_envs=rings, seed=config.seed)
    return {
        "networks": [policy, critics],
        "targets": copy.deepcopy([policy, critics]),
        "optimizers": [optim.Adam(policy, config.lr), optim.Adam(critics, config.lr)],
        "buffer": buffer,
        "runner": rlt.OffPolicyRunner(env, explore, buffer, seed=config.seed),
        "random": rlt.Random(config.seed),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, 1) if env is None else env
    spec = experiment.continuous_spec(config, env)
    parts = experiment.resume(config, env=env, act=explore) or build(config, env, spec)
    (policy, critics), (target_policy, target_critics) = parts["networks"], parts["targets"]
    (actor_optimizer, critic_optimizer), buffer, random = parts["optimizers"], parts["buffer"], parts["random"]
    low, high = spec.action_low.ravel(), spec.action_high.ravel()
    half_range, runner, size = (high - low) / 2, parts["runner"], config.policy_delay * spec.num_envs

    def values(ensemble: nn.Ensemble, observations: Any, actions: Any) -> Any:
        return ensemble(np.concatenate([observations, actions], -1), training=True)[..., 0]

    @rlt.jit
    def update_critics() -> Any:
        batch = buffer.sample(config.batch_size, gamma=config.gamma)
        noise = random.normal(0, config.target_noise, batch.actions.shape)
        noise = half_range * noise.clip(-config.target_noise_clip, config.target_noise_clip)
        smoothed = (target_policy(batch.next_observations) + noise).clip(low, high)
        following = values(target_critics, batch.next_observations, smoothed).min(0)
        goals = batch.rewards + batch.discounts * (1 - batch.terminated) * following
        loss = ((values(critics, batch.observations, batch.actions) - goals) ** 2).sum(0).mean()
        critic_optimizer.minimize(loss)
        return loss

    @rlt.jit
    def update_actor() -> None:
        observations = buffer.sample(config.batch_size).observations
        inputs = np.concatenate([observations, policy(observations)], -1)
        actor_optimizer.minimize(-critics[0](inputs, training=True).mean())
        target_policy.model.copy_from(policy.model, config.tau)
        target_critics.copy_from(critics, config.tau)

    def warm_up(steps: float) -> None:
        runner.collect(config.policy_delay, random=True)

    def iteration(steps: float) -> Any:
        runner.collect(config.policy_delay, policy, random, config.exploration_noise * half_range)
        loss = update_critics.repeat(size * config.update_ratio)
        update_actor()
        return loss

    agent = Agent(config, spec, policy, parts["curve"], env=given)
    with experiment.Run(config, parts, "critic_loss", agent=agent, callback=callback) as run:
        run.repeat(warm_up, size, until=config.warmup_steps)
        run.repeat(iteration, size)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
