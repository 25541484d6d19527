"""Proximal policy optimization. It is NumPy, and on a native environment a whole iteration is traced."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option


@dataclass(frozen=True)
class Config(experiment.Placement):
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
    eval_episodes: int = experiment.setting("eval_episodes")
    progress: bool = experiment.setting("progress")
    checkpoint: str | None = experiment.setting("checkpoint")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=100_000)
    resume: str | None = experiment.setting("resume")
    csv: str | None = experiment.setting("csv")
    tensorboard: str | None = experiment.setting("tensorboard")
    _: KW_ONLY
    anneal_lr: bool = option(False, "lower the learning rate to 0 in a straight line")
    value_clip: float | None = option(None, "how far a value may move from the rollout's", type=float)
    target_kl: float | None = option(None, "end a rollout's epochs once the policy has moved this far", type=float)
    normalize_rewards: bool = option(False, "divide the rewards by the deviation of the discounted return")
    mask_key: str | None = option(None, "the entry of the observations or infos that marks the legal actions")

    def __post_init__(self) -> None:
        experiment.require_positive(
            self, "total_steps", "epochs", "initial_std", "eval_episodes", "value_clip", "target_kl"
        )


@dataclass
class Agent:
    """A trained policy. `curve` holds (steps, mean return) for each rollout in which episodes ended."""

    config: Config
    spec: envs.Spec
    policy: nn.GaussianPolicy | nn.CategoricalPolicy
    critic: Any
    normalizer: rlt.RunningNormalizer | None
    curve: list[tuple[int, float]] = field(default_factory=list)
    env: Any = None  # that the training was given, if it did not make its own

    def act(self, observations: Any, mask: Any = None) -> NDArray[Any]:
        """Noiseless actions for raw observations, in the environment's bounds. `mask` marks the legal ones."""
        rows = self.spec.flatten(observations)
        seen = self.normalizer.normalize(rows) if self.normalizer else rows
        return self.spec.to_env(self.policy(seen) if mask is None else self.policy.distribution(seen, mask=mask).mode())

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        options = {"normalizer": self.normalizer, "mask_key": self.config.mask_key}
        return experiment.evaluate(self.config, self.policy, self.env, **options)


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
    options: dict[str, Any] = {
        "normalize_rewards": config.gamma if config.normalize_rewards else None,
        "mask_key": config.mask_key,
    }
    return {
        "policy": policy,
        "critic": critic,
        "normalizer": normalizer,
        "optimizer": optim.Adam([policy, critic], lr=config.lr),
        "runner": rlt.OnPolicyRunner(
            env, policy, config.steps, critic=critic, normalizer=normalizer, seed=config.seed, **options
        ),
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
    value_clip: float | None = None,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """One step on a minibatch, or with no `max_grad_norm` only its gradient. Gives log-probabilities and entropies."""
    distribution = policy.distribution(batch.observations, mask=batch.masks)
    log_probs, entropies = distribution.log_prob(batch.actions), distribution.entropy()
    advantages = batch.advantages
    if advantages.size > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
    ratios = np.exp(log_probs - batch.log_probs)
    gains = np.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages)

    seen = batch.observations if batch.privileged is None else batch.privileged
    values = critic(seen.reshape(len(seen), -1))[:, 0]
    errors = (values - batch.returns) ** 2
    if value_clip is not None and batch.values is not None:
        held = batch.values + (values - batch.values).clip(-value_clip, value_clip)
        errors = np.maximum(errors, (held - batch.returns) ** 2)
    loss = -gains.mean() - entropy_bonus * entropies.mean() + value_weight * errors.mean()
    if max_grad_norm is None:
        optimizer.zero_grad()
        rlt.backward(loss, policy, critic)
    else:
        optimizer.minimize(loss, max_grad_norm=max_grad_norm)
    return log_probs, entropies


scaled = rlt.jit(lambda rewards, scale: rewards * scale)  # traced, so that it also works on a GPU


def targets(agent: Agent, rollout: rlt.Rollout) -> dict[str, Any]:
    """The rollout's advantages and returns."""
    config = agent.config
    if config.reward_scale != 1:
        rollout.rewards[...] = scaled(rollout.rewards, float(config.reward_scale))
    advantages, returns = rollout.gae(config.gamma, config.lam)
    if agent.spec.num_agents > 1:  # each agent gets the team's advantage
        advantages = advantages[..., None].repeat(agent.spec.num_agents, axis=-1)
    return {"advantages": advantages, "returns": returns}


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    spec = envs.describe(env, mask_key=config.mask_key)
    parts = experiment.resume(config, env=env) or build(config, env, spec)
    policy, critic, optimizer, runner = (parts[name] for name in ("policy", "critic", "optimizer", "runner"))
    agent = Agent(config, spec, policy, critic, parts["normalizer"], parts["curve"], given)

    @rlt.jit
    def step(batch: rlt.Minibatch) -> tuple[Any, Any]:
        """Gives how far the policy had moved: an estimate of the KL divergence, and the share of clipped ratios."""
        weights = config.clip, config.entropy_bonus, config.value_weight, config.max_grad_norm, config.value_clip
        changes = learn(policy, critic, optimizer, batch, *weights)[0] - batch.log_probs
        excess = np.expm1(changes)
        return (excess - changes).mean(), (np.abs(excess) > config.clip).mean()

    def iteration(steps: float) -> tuple[Any, ...]:
        if config.anneal_lr:
            optimizer.lr = config.lr * (1 - steps / config.total_steps)
        rollout = run.collect(runner)
        extras = targets(agent, rollout)

        def epoch(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
            divergences, clipped = step.map(rollout.minibatches(config.batch_size, **extras))
            return state[0] + 1, divergences[-1], clipped[-1]

        def goes_on(state: tuple[Any, Any, Any]) -> Any:
            return (state[0] < config.epochs) & (state[1] <= (config.target_kl or np.inf))

        return rlt.while_loop(goes_on, epoch, (0, np.float32(0), np.float32(0)))[1:]

    with experiment.Run(config, parts, "approx_kl", "clip_fraction", agent=agent, callback=callback) as run:
        run.repeat(iteration, config.steps * spec.num_envs)
    return agent


def update(
    agent: Agent, optimizer: optim.Adam, rollout: rlt.Rollout, after_backward: Callable[[], None] | None = None
) -> rlt.PPOLoss:
    """The epochs on one rollout from Python; gives the last loss. `after_backward` may change the gradients."""
    config, extras = agent.config, targets(agent, rollout)
    limit = None if after_backward else config.max_grad_norm
    weights = config.clip, config.entropy_bonus, config.value_weight, limit, config.value_clip
    for _ in range(config.epochs):
        for batch in rollout.minibatches(config.batch_size, **extras):
            log_probs, entropies = learn(agent.policy, agent.critic, optimizer, batch, *weights)
            if after_backward:
                after_backward()
                optimizer.clip_grad_norm(config.max_grad_norm)
                optimizer.step()
        last = map(np.asarray, (log_probs, batch.log_probs, batch.advantages, entropies))
        loss = rlt.ppo_loss(*last, clip=config.clip, entropy_bonus=config.entropy_bonus)
        if config.target_kl and loss.approx_kl > config.target_kl:
            break
    return loss


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
