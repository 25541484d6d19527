"""Implicit Q-learning (Kostrikov et al., 2022): offline, from a file of transitions."""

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

    data: str | None = option(None, "an .npz or .hdf5 file of transitions; unset, it records random steps")
    env: str = option("pendulum", "the data's environment, for its sizes and for evaluation alone")
    seed: int = option(0, "sets the weights and the draws")
    total_steps: int = option(20_000, "updates, rounded up to whole rounds")
    eval_every: int = option(1000, "updates in a round, which ends with a few episodes for the log")
    batch_size: int = option(256, "rows in an update")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of all networks")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.95, "the discount")
    tau: float = option(0.02, "how far the target critics follow at each update")
    expectile: float = option(0.9, "of the actions' values, which the state's value learns")
    inverse_temperature: float = option(3.0, "how strongly the policy prefers the better actions")
    reward_scale: float = option(1.0, "multiplies the rewards that the agent learns from")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "eval_every", "eval_episodes")


class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the `policy` and the learning `curve`."""


def random_steps(config: Config, spec: envs.Spec, count: int = 50_000, env: Any = None) -> rlt.ReplayBuffer:
    """Data to try it on, in which no episode is any good."""
    env, rings = (envs.make(config.env, 1), None) if env is None else (env, spec.num_envs)
    buffer = rlt.ReplayBuffer(spec.observation_dim, spec.action_dim, count, num_envs=rings, seed=config.seed)
    rlt.OffPolicyRunner(env, np.zeros_like, buffer, seed=config.seed).collect(count // (rings or 1), random=True)
    return buffer


def build(config: Config, spec: envs.Spec, env: Any = None) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    observed, acted, seed = spec.observation_dim, spec.action_dim, 4 * config.seed
    policy = nn.GaussianPolicy(nn.MLP(observed, config.hidden, acted, seed=seed))
    critics = nn.Ensemble([nn.MLP(observed + acted, config.hidden, 1, seed=seed + twin) for twin in (1, 2)])
    value = nn.MLP(observed, config.hidden, 1, seed=seed + 3)
    return {
        "networks": [policy, value, critics, copy.deepcopy(critics)],
        "optimizer": optim.Adam([policy, value, critics], config.lr),
        "buffer": experiment.load_transitions(config.data, spec, config.seed)
        if config.data
        else random_steps(config, spec, env=env),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, 5) if env is None else env
    spec = experiment.continuous_spec(config, env)
    parts = experiment.resume(config) or build(config, spec, given)
    (policy, value, critics, targets), optimizer, buffer = parts["networks"], parts["optimizer"], parts["buffer"]

    @rlt.jit
    def update() -> Any:
        batch = buffer.sample(config.batch_size, gamma=config.gamma)
        inputs = np.concatenate([batch.observations, batch.actions], -1)
        advantages = targets(inputs)[..., 0].min(0) - value(batch.observations)[:, 0]
        value_losses = np.abs(config.expectile - (advantages < 0)) * advantages**2

        following = rlt.stop_gradient(value(batch.next_observations)[:, 0])
        goals = config.reward_scale * batch.rewards + batch.discounts * (1 - batch.terminated) * following
        critic_losses = ((critics(inputs)[..., 0] - goals) ** 2).sum(0)

        weights = np.minimum(np.exp(config.inverse_temperature * rlt.stop_gradient(advantages)), 100)
        policy_losses = -weights * policy.distribution(batch.observations).log_prob(batch.actions)
        optimizer.minimize((value_losses + critic_losses + policy_losses).mean())
        targets.copy_from(critics, config.tau)
        return critic_losses.mean()

    agent = Agent(config, spec, policy, parts["curve"], env=given)
    with experiment.Run(config, parts, "critic_loss", agent=agent, callback=callback) as run:
        for _ in run.rounds(config.eval_every):
            loss = update.repeat(config.eval_every)
            run.record(rlt.evaluate(env, policy, 5, seed=config.seed), loss)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
