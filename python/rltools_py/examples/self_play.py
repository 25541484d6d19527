"""PPO on Connect Four against its own earlier weights. It is scored against random moves."""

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

    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(3_000_000, "steps, rounded up to whole rollouts")
    num_envs: int = option(256, "environments that step together")
    steps: int = option(16, "steps of each environment in a rollout")
    batch_size: int = option(512, "rows in a minibatch")
    epochs: int = option(4, "passes over each rollout")
    hidden: tuple[int, ...] = option((128, 128), "hidden widths of the actor and of the critic")
    lr: float = option(1e-3, "Adam's learning rate, which falls to 0")
    gamma: float = option(0.95, "the discount")
    lam: float = option(0.95, "GAE's lambda")
    clip: float = option(0.2, "how far a probability ratio may move from 1")
    entropy_bonus: float = option(0.01, "the entropy's weight in the loss")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=500_000)
    opponent_every: int = option(200_000, "steps between two copies of the weights to the opponent")
    temperature: float = option(10.0, "divides the opponent's logits, so that it also plays unusual moves")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "epochs", "opponent_every", "temperature", "eval_episodes")


def build(config: Config) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    policy = nn.CategoricalPolicy(nn.MLP(84, config.hidden, 7, seed=2 * config.seed))
    critic, opponent = nn.MLP(84, config.hidden, 1, seed=2 * config.seed + 1), copy.deepcopy(policy)
    env = envs.ConnectFour(config.num_envs, opponent)  # which reads the opponent's weights at each step
    runner = rlt.OnPolicyRunner(env, policy, config.steps, critic=critic, seed=config.seed)
    models = {"policy": policy, "critic": critic, "opponent": opponent}
    return models | {"optimizer": optim.Adam([policy, critic], config.lr), "runner": runner, "curve": []}


def train(config: Config, *, callback: experiment.Callback | None = None) -> experiment.Agent:
    """Train an agent. `callback(agent, steps)` follows each round, and stops it by True."""
    parts, size = experiment.resume(config) or build(config), config.steps * config.num_envs
    policy, critic, optimizer, runner = (parts[name] for name in ("policy", "critic", "optimizer", "runner"))

    @rlt.jit
    def learn(batch: rlt.Minibatch) -> None:
        distribution = policy.distribution(batch.observations, mask=batch.masks)
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        ratios = np.exp(distribution.log_prob(batch.actions) - batch.log_probs)
        gains = np.minimum(ratios * advantages, ratios.clip(1 - config.clip, 1 + config.clip) * advantages)
        errors = (critic(batch.observations)[:, 0] - batch.returns) ** 2
        loss = 0.5 * errors.mean() - gains.mean() - config.entropy_bonus * distribution.entropy().mean()
        optimizer.minimize(loss, max_grad_norm=1.0)

    @rlt.jit
    def renew_the_opponent() -> None:
        parts["opponent"].model.copy_from(policy.model)
        for parameter in list(parts["opponent"].parameters().values())[-2:]:  # of the last layer
            parameter.value[...] /= config.temperature

    def iteration(steps: float) -> None:
        optimizer.lr = config.lr * (1 - steps / config.total_steps)
        rollout = runner.collect()
        advantages, returns = rollout.gae(config.gamma, config.lam)
        for _ in range(config.epochs):
            learn.map(rollout.minibatches(config.batch_size, advantages=advantages, returns=returns))
        is_due = (steps + size) % config.opponent_every < size
        rlt.cond(is_due, renew_the_opponent, lambda: None)

    against_random = envs.ConnectFour(100)
    agent = experiment.Agent(config, envs.describe(against_random), policy, parts["curve"], env=against_random)
    with experiment.Run(config, parts, agent=agent, callback=callback) as run:
        run.repeat(iteration, size)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
