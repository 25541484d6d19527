"""Proximal policy optimization. The loop is Python; the update is NumPy, which `rlt.jit` replays natively."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import _checkpoints, _cli, _logs
from rltools_py.examples._cli import option


@dataclass(frozen=True)
class Config:
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "a native name, or a Gymnasium id such as CartPole-v1")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(300_000, "environment steps, rounded up to whole rollouts")
    num_envs: int = option(4, "environments that step together")
    steps: int = option(1024, "steps of each environment in a rollout")
    batch_size: int = option(256, "rows in a minibatch")
    epochs: int = option(2, "passes over each rollout")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of the actor and of the critic")
    activation: str = option("relu", "of the hidden layers")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.9, "the discount")
    lam: float = option(0.95, "GAE's lambda")
    clip: float = option(0.2, "how far a probability ratio may move from 1")
    entropy_bonus: float = option(0.0, "the entropy's weight in the loss")
    value_weight: float = option(0.5, "the critic's weight in the loss")
    max_grad_norm: float = option(0.5, "the limit on the joint gradient norm")
    reward_scale: float = option(1.0, "multiplies the rewards that the agent learns from")
    initial_std: float = option(2.0, "the actions' deviation at the start")
    normalize: bool = option(True, "normalize the observations")
    eval_episodes: int = option(100, "episodes in the final evaluation")
    progress: bool = option(True, "show a progress bar")
    checkpoint: str | None = option(None, "a file to save to: now and then, at the end, and on Ctrl-C")
    checkpoint_every: int = option(100_000, "steps between two checkpoints")
    resume: str | None = option(None, "go on from this checkpoint, or from --checkpoint's", nargs="?", const="")
    csv: str | None = option(None, "a file to log to")
    tensorboard: str | None = option(None, "a folder to log to")

    def __post_init__(self) -> None:
        _cli.require_positive(self, "total_steps", "epochs", "initial_std", "eval_episodes")


@dataclass
class Agent:
    """A trained policy. `curve` holds (steps, mean return) for each rollout in which episodes ended."""

    config: Config
    spec: envs.Spec
    policy: nn.GaussianPolicy | nn.CategoricalPolicy
    critic: Any
    normalizer: rlt.RunningNormalizer | None
    curve: list[tuple[int, float]] = field(default_factory=list)

    def act(self, observations: Any) -> NDArray[Any]:
        """Noiseless actions for raw observations, in the environment's bounds."""
        rows = self.spec.flatten(observations)
        return self.spec.to_env(self.policy(self.normalizer.normalize(rows) if self.normalizer else rows))

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        episodes = self.config.eval_episodes
        env = envs.make(self.config.env, min(episodes, 20))
        return rlt.evaluate(env, self.policy, episodes, normalizer=self.normalizer, seed=self.config.seed + 1)


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    actor = nn.MLP(spec.observation_dim, config.hidden, spec.action_dim, config.activation, seed=2 * config.seed)
    critic = nn.MLP(spec.critic_dim, config.hidden, 1, config.activation, seed=2 * config.seed + 1)
    policy = (
        nn.CategoricalPolicy(actor, sizes=spec.action_sizes)
        if spec.discrete
        else nn.GaussianPolicy(actor, math.log(config.initial_std))
    )
    normalizer = rlt.RunningNormalizer(spec.observation_dim) if config.normalize else None
    return {
        "policy": policy,
        "critic": critic,
        "normalizer": normalizer,
        "optimizer": optim.Adam([policy, critic], lr=config.lr),
        "runner": rlt.OnPolicyRunner(env, policy, config.steps, critic=critic, normalizer=normalizer, seed=config.seed),
        "curve": [],
        "steps": 0,
    }


@rlt.jit
def learn(
    policy: nn.GaussianPolicy | nn.CategoricalPolicy,
    critic: nn.Sequential,
    optimizer: optim.Adam,
    batch: rlt.Minibatch,
    clip: float,
    entropy_bonus: float,
    value_weight: float,
    max_grad_norm: float | None,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """One step on a minibatch, or with no `max_grad_norm` only its gradient. Gives log-probabilities and entropies."""
    distribution = policy.distribution(batch.observations)
    log_probs, entropies = distribution.log_prob(batch.actions), distribution.entropy()
    advantages = batch.advantages
    if advantages.size > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
    ratios = np.exp(log_probs - batch.log_probs)
    gains = np.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages)

    seen = batch.observations if batch.privileged is None else batch.privileged
    errors = critic(seen.reshape(len(seen), -1))[:, 0] - batch.returns
    loss = -gains.mean() - entropy_bonus * entropies.mean() + value_weight * (errors**2).mean()
    if max_grad_norm is None:
        optimizer.zero_grad()
        rlt.backward(loss, policy, critic)
    else:
        optimizer.minimize(loss, max_grad_norm=max_grad_norm)
    return log_probs, entropies


def update(
    agent: Agent, optimizer: optim.Adam, rollout: rlt.Rollout, after_backward: Callable[[], None] | None = None
) -> rlt.PPOLoss:
    """The epochs on one rollout; returns the last minibatch's loss. `after_backward` may change the gradients."""
    config, policy, critic = agent.config, agent.policy, agent.critic
    rollout.rewards *= config.reward_scale
    advantages, returns = rollout.gae(config.gamma, config.lam)
    if agent.spec.num_agents > 1:  # each agent gets the team's advantage
        advantages = advantages[..., None].repeat(agent.spec.num_agents, axis=-1)

    weights = config.clip, config.entropy_bonus, config.value_weight
    for _ in range(config.epochs):
        for batch in rollout.minibatches(config.batch_size, advantages=advantages, returns=returns):
            limit = None if after_backward else config.max_grad_norm
            log_probs, entropies = learn(policy, critic, optimizer, batch, *weights, limit)
            if after_backward:
                after_backward()
                optimizer.clip_grad_norm(config.max_grad_norm)
                optimizer.step()
    return rlt.ppo_loss(
        log_probs, batch.log_probs, batch.advantages, entropies, clip=config.clip, entropy_bonus=config.entropy_bonus
    )


def train(config: Config) -> Agent:
    """Train an agent."""
    env = envs.make(config.env, config.num_envs)
    spec = envs.describe(env)
    parts = _checkpoints.resume(config, env) or build(config, env, spec)
    agent = Agent(config, spec, parts["policy"], parts["critic"], parts["normalizer"], parts["curve"])

    size, start = config.steps * config.num_envs, parts["steps"]
    end = math.ceil(config.total_steps / size) * size
    with (
        _checkpoints.Saver(config, parts) as saver,
        _logs.Log(config, start, "return", "approx_kl", "clip_fraction") as log,
        tqdm(initial=start, total=end, unit="step", unit_scale=True, disable=not config.progress) as bar,
    ):
        for steps in range(start + size, end + 1, size):
            rollout = parts["runner"].collect()
            loss = update(agent, parts["optimizer"], rollout)
            if len(rollout.episode_returns):
                score = float(rollout.episode_returns.mean())
                agent.curve.append((steps, score))
                log.write(steps, score, loss.approx_kl, loss.clip_fraction)
                bar.set_postfix_str(f"return {score:.0f}, KL {loss.approx_kl:.4f}", refresh=False)
            bar.update(size)
            saver.reached(steps)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    _cli.run(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
