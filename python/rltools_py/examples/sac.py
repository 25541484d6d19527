"""Soft actor-critic. The loop is Python; each call in it is native."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import _cli
from rltools_py.examples._cli import option


@dataclass(frozen=True)
class Config:
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "a native name or a Gymnasium id, with bounded, continuous actions")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(10_000, "environment steps, each with one update after the warm-up")
    warmup_steps: int = option(100, "steps with random actions at the start")
    capacity: int = option(1_000_000, "the most steps that the replay buffer keeps")
    batch_size: int = option(100, "rows in an update")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of the actor and of the critics")
    activation: str = option("relu", "of the hidden layers")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.99, "the discount")
    tau: float = option(0.005, "how far the target critics follow at each update")
    initial_temperature: float = option(1.0, "the entropy's weight at the start")
    eval_episodes: int = option(100, "episodes in the final evaluation")
    progress: bool = option(True, "show a progress bar")

    def __post_init__(self) -> None:
        _cli.require_positive(self, "total_steps", "eval_episodes")


@dataclass
class Agent:
    """What is trained. `curve` holds (steps, return) for each episode."""

    config: Config
    spec: envs.Spec
    policy: nn.SquashedGaussianPolicy
    critics: list[nn.Sequential]
    targets: list[nn.Sequential]
    temperature: nn.Temperature
    curve: list[tuple[int, float]] = field(default_factory=list)

    def act(self, observations: Any) -> NDArray[Any]:
        """Noiseless actions for raw observations, in the environment's bounds."""
        return self.spec.to_env(self.stretch(self.policy(self.spec.flatten(observations))))

    def stretch(self, actions: NDArray[Any]) -> NDArray[Any]:
        """From the policy's range, -1 to 1, to the environment's."""
        low, high = self.spec.action_low.ravel(), self.spec.action_high.ravel()
        return actions * ((high - low) / 2) + (high + low) / 2

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        episodes, noiseless = self.config.eval_episodes, nn.GaussianPolicy(lambda x: self.stretch(self.policy(x)))
        return rlt.evaluate(
            envs.make(self.config.env, min(episodes, 20)), noiseless, episodes, seed=self.config.seed + 1
        )


FROZEN = nn.All()


def update(agent: Agent, batch: rlt.Batch, actor_optimizer: optim.Adam, critic_optimizer: optim.Adam) -> None:
    """One step for the critics, one for the actor and the temperature, and one for the targets."""
    policy, temperature = agent.policy, agent.temperature()

    next_actions, next_log_probs = policy.sample(batch.next_observations)
    inputs = np.concatenate((batch.next_observations, next_actions), axis=1)
    next_values = [target(inputs) for target in agent.targets]
    goals = rlt.sac_target(batch.rewards, batch.terminated, batch.discounts, next_values, next_log_probs, temperature)
    inputs = np.concatenate((batch.observations, batch.actions), axis=1)
    critic_optimizer.zero_grad()
    for critic in agent.critics:
        critic.backward(rlt.mse_loss(critic.forward(inputs), goals, weight=0.5).d_predictions)
    critic_optimizer.step()

    # The actor learns through the critics' input gradient; their own gradients are skipped.
    actions, log_probs = policy.forward(batch.observations)
    action_columns = np.s_[:, batch.observations.shape[1] :]
    inputs[action_columns] = actions
    loss = rlt.sac_actor_loss([critic.forward(inputs) for critic in agent.critics], log_probs, temperature)
    first, second = (
        critic.backward(d_values, skip=FROZEN, input_gradient=True)
        for critic, d_values in zip(agent.critics, loss.d_values, strict=True)
    )
    actor_optimizer.zero_grad()
    policy.backward((first + second)[action_columns], loss.d_log_probs)
    agent.temperature.backward(log_probs)
    actor_optimizer.step()

    for target, critic in zip(agent.targets, agent.critics, strict=True):
        target.copy_from(critic, agent.config.tau)


def train(config: Config) -> Agent:
    """Train an agent."""
    env = envs.make(config.env, 1)
    spec = envs.describe(env)
    if spec.discrete or spec.num_agents > 1 or not np.isfinite([spec.action_low, spec.action_high]).all():
        raise ValueError(f"Config: env is {config.env!r}, expected one agent with bounded, continuous actions.")
    observed, acted, hidden = spec.observation_dim, spec.action_dim, config.hidden
    policy = nn.SquashedGaussianPolicy(nn.MLP(observed, hidden, 2 * acted, config.activation, seed=3 * config.seed))
    # A target starts as its critic does, because it has the same seed.
    critics, targets = (
        [nn.MLP(observed + acted, hidden, 1, config.activation, seed=3 * config.seed + twin) for twin in (1, 2)]
        for _ in range(2)
    )
    agent = Agent(config, spec, policy, [*critics], [*targets], nn.Temperature(-acted, config.initial_temperature))
    actor_optimizer = optim.Adam([policy, agent.temperature], lr=config.lr)
    critic_optimizer = optim.Adam(critics, lr=config.lr)
    buffer = rlt.ReplayBuffer(observed, acted, min(config.capacity, config.total_steps), num_envs=1, seed=config.seed)
    random = np.random.default_rng(config.seed)

    observations, score = spec.flatten(env.reset(seed=config.seed)[0]), 0.0
    with tqdm(range(1, config.total_steps + 1), unit="step", disable=not config.progress) as bar:
        for step in bar:
            warm = step > config.warmup_steps
            actions = policy.sample(observations)[0] if warm else random.uniform(-1, 1, (1, acted))
            following, rewards, terminated, truncated, infos = env.step(spec.to_env(agent.stretch(actions)))
            ended, following = terminated[0] or truncated[0], spec.flatten(following)
            outcomes = spec.flatten(infos["final_obs"][0])[None] if ended else following
            buffer.add(observations, actions, rewards, outcomes, terminated, truncated)
            observations, score = following, score + rewards.item()
            if ended:
                agent.curve.append((step, score))
                bar.set_postfix_str(f"return {score:.0f}", refresh=False)
                score = 0.0
            if warm:
                update(
                    agent,
                    buffer.sample(config.batch_size, gamma=config.gamma),
                    actor_optimizer,
                    critic_optimizer,
                )
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    _cli.run(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
