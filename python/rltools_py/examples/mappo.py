"""Multi-agent PPO (Yu et al., 2022): the agents share a policy, and their critic sees what all of them do.

The runner makes a column of each agent, so steps and returns count for each.
"""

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

    env: str = option("spread", "a native name, with discrete actions and a privileged observation")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(3_000_000, "steps, rounded up to whole rollouts")
    num_envs: int = option(64, "environments that step together")
    steps: int = option(25, "steps of each environment in a rollout")
    batch_size: int = option(600, "rows in a minibatch")
    epochs: int = option(4, "passes over each rollout")
    hidden: tuple[int, ...] = option((128, 128), "hidden widths of the actor and of the critic")
    lr: float = option(1e-3, "Adam's learning rate, which falls to 0")
    gamma: float = option(0.95, "the discount")
    lam: float = option(0.95, "GAE's lambda")
    clip: float = option(0.2, "how far a probability ratio may move from 1")
    entropy_bonus: float = option(0.01, "the entropy's weight in the loss")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=500_000)

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "epochs", "eval_episodes")


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    actor = nn.MLP(spec.observation_dim, config.hidden, spec.action_dim, seed=2 * config.seed)
    policy = nn.CategoricalPolicy(actor, sizes=spec.action_sizes)
    critic = nn.MLP(spec.critic_dim, config.hidden, 1, seed=2 * config.seed + 1)
    runner = rlt.OnPolicyRunner(
        env, policy, config.steps, critic=critic, normalize_rewards=config.gamma, seed=config.seed
    )
    optimizer = optim.Adam([policy, critic], config.lr)
    return {"policy": policy, "critic": critic, "optimizer": optimizer, "runner": runner, "curve": []}


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> experiment.Agent:
    """Train an agent, on `env` if it is given, as from `envs.from_pettingzoo`. A `callback` stops it by True."""
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    spec = envs.describe(env)
    if not spec.discrete or not spec.privileged_dim:
        raise ValueError(f"Config: env is {config.env!r}, expected discrete actions and a privileged observation.")
    parts = experiment.resume(config, env=env) or build(config, env, spec)
    policy, critic, optimizer, runner = (parts[name] for name in ("policy", "critic", "optimizer", "runner"))

    @rlt.jit
    def learn(batch: rlt.Minibatch) -> None:
        distribution = policy.distribution(batch.observations, mask=batch.masks)
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        ratios = np.exp(distribution.log_prob(batch.actions) - batch.log_probs)  # one for each agent
        gains = np.minimum(ratios * advantages, ratios.clip(1 - config.clip, 1 + config.clip) * advantages)
        errors = (critic(batch.privileged)[:, 0] - batch.returns) ** 2
        loss = 0.5 * errors.mean() - gains.mean() - config.entropy_bonus * distribution.entropy().mean()
        optimizer.minimize(loss, max_grad_norm=1.0)

    def iteration(steps: float) -> None:
        optimizer.lr = config.lr * (1 - steps / config.total_steps)
        rollout = runner.collect()
        advantages, returns = rollout.gae(config.gamma, config.lam)
        for _ in range(config.epochs):
            learn.map(rollout.minibatches(config.batch_size, advantages=advantages, returns=returns))

    agent = experiment.Agent(config, spec, policy, parts["curve"], env=given)
    with experiment.Run(config, parts, agent=agent, callback=callback) as run:
        run.repeat(iteration, config.steps * spec.num_envs)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
