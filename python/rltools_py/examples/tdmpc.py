"""A latent world model that acts by planning, after TD-MPC2 (Hansen et al., 2024)."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option

SIMPLEX = 8  # the latent state is a row of softmaxes of this width
BINS = np.linspace(-8, 8, 41)  # rewards and values are distributions over these, in symlog's units
LEAST_STD, MOST_STD = 0.05, 2.0  # of the planner's actions


@dataclass(frozen=True, kw_only=True)
class Config(experiment.Settings):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "a native name or a Gymnasium id, with bounded, continuous actions")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(10_000, "environment steps")
    warmup_steps: int = option(1000, "steps with random actions at the start")
    capacity: int = option(1_000_000, "the most steps that the replay buffer keeps")
    batch_size: int = option(64, "sequences in an update")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of every network")
    simplices: int = option(4, f"the width of the latent state, in runs of {SIMPLEX}")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.975, "the discount")
    tau: float = option(0.02, "how far the target critics follow at each update")
    horizon: int = option(3, "steps in a plan, and in a sequence that the model learns from")
    rho: float = option(0.5, "the weight of each step's loss, relative to the one before")
    entropy_weight: float = option(1e-3, "in the policy's loss")
    iterations: int = option(3, "of the planner, at each step")
    samples: int = option(64, "action sequences that the planner tries in an iteration")
    policy_samples: int = option(8, "how many of those come from the policy")
    elites: int = option(8, "how many of the best ones set the next iteration's mean and deviation")
    temperature: float = option(0.5, "how much better ones among those count more")

    def __post_init__(self) -> None:
        positive = "total_steps", "simplices", "horizon", "iterations", "policy_samples", "elites", "eval_episodes"
        experiment.require_positive(self, *positive)
        if self.samples <= max(self.policy_samples, self.elites):
            raise ValueError(f"Config: samples is {self.samples}, expected more than policy_samples and elites.")


def simplicial(x: Any, network: Any) -> Any:
    """SimNorm: the network's outputs as a row of softmaxes."""
    return rlt.softmax(network(x).reshape(len(x), -1, SIMPLEX)).reshape(len(x), -1)


def two_hot_loss(logits: Any, targets: Any) -> Any:
    """The cross-entropy to a target that is shared between its two nearest bins."""
    squashed = (np.sign(targets) * np.log1p(np.abs(targets))).clip(BINS[0], BINS[-1])
    shares = np.maximum(1 - np.abs(squashed[..., None] - BINS) / (BINS[1] - BINS[0]), 0)
    return -(rlt.stop_gradient(shares) * rlt.log_softmax(logits)).sum(-1)


def expectation(logits: Any) -> Any:
    squashed = (rlt.softmax(logits) * BINS).sum(-1)
    return np.sign(squashed) * np.expm1(np.abs(squashed))


def joined(latents: Any, actions: Any) -> Any:
    return np.concatenate([latents, actions], -1)


class World(NamedTuple):
    """The networks. Their actions lie in [-1, 1], and the environment's are `center + scale * actions`."""

    encoder: nn.Functional
    dynamics: nn.Functional
    reward: nn.MLP
    critics: nn.Ensemble
    policy: nn.SquashedGaussianPolicy
    center: Any
    scale: Any


def returns_of(config: Config, world: World, random: rlt.Random, latents: Any, actions: Any) -> Any:
    """What the model expects of `actions`, `[horizon, ...]`, and of the policy after them."""
    total = 0.0
    for step, action in enumerate(actions):
        inputs = joined(latents, action)
        total, latents = total + config.gamma**step * expectation(world.reward(inputs)), world.dynamics(inputs)
    last = joined(latents, world.policy.distribution(latents).sample(random)[0])
    return total + config.gamma ** len(actions) * expectation(world.critics(last)).mean(0)


def plan(
    config: Config,
    observations: Any,
    world: World,
    means: rlt.State,
    random: rlt.Random,
    noise: float,
    *,
    is_first: Any,
) -> Any:
    """MPPI. `means`, `[horizon, environments, 1, actions]`, keeps each plan as the start of the next."""
    latents = np.repeat(world.encoder(observations)[:, None], config.samples, 1)
    imagined, proposals = latents[:, : config.policy_samples], []
    for _ in range(config.horizon):
        proposals.append(world.policy.distribution(imagined).sample(random)[0])
        imagined = world.dynamics(joined(imagined, proposals[-1]))

    mean = np.where(is_first[:, None, None], 0.0, np.concatenate([means.value[1:], 0 * means.value[:1]]))
    std, shape = MOST_STD, (*mean.shape[:2], config.samples - config.policy_samples, mean.shape[-1])
    for _ in range(config.iterations):
        actions = np.concatenate([np.stack(proposals), (mean + std * random.normal(size=shape)).clip(-1, 1)], 2)
        returns = returns_of(config, world, random, latents, actions)
        is_elite = returns >= np.sort(returns)[:, -config.elites, None]
        weights = rlt.softmax(np.where(is_elite, config.temperature * returns, -np.inf))[..., None]
        mean = (weights * actions).sum(2, keepdims=True)
        std = np.sqrt((weights * (actions - mean) ** 2).sum(2, keepdims=True)).clip(LEAST_STD, MOST_STD)
    means.assign(mean)
    first = (mean + noise * std * random.normal(size=mean.shape))[0, :, 0]
    return world.center + world.scale * first.clip(-1, 1)


def new_plans(config: Config, spec: envs.Spec, count: int) -> rlt.State:
    return rlt.State(np.zeros((config.horizon, count, 1, spec.action_dim), np.float32))


def new_buffer(spec: envs.Spec, capacity: int, seed: int) -> rlt.ReplayBuffer:
    rings = spec.num_envs if spec.num_envs > 1 else None
    return rlt.ReplayBuffer(spec.observation_dim, spec.action_dim, capacity, num_envs=rings, seed=seed)


@dataclass
class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the `world` model, its `policy` on latent states, and the `curve`."""

    world: Any = None

    def __post_init__(self) -> None:
        self._plan, self._random = rlt.jit(functools.partial(plan, self.config)), rlt.Random(self.config.seed + 1)
        self._means: dict[int, rlt.State] = {}  # by the number of environments

    def act(self, observations: Any, reset: Any = None) -> Any:
        """Planned actions for raw observations. `reset` marks the episodes that start, whose plans are forgotten."""
        given = self.spec.flatten(observations)
        rows = np.atleast_2d(given).astype(np.float32)
        means = self._means.setdefault(len(rows), new_plans(self.config, self.spec, len(rows)))
        is_first = np.broadcast_to(False if reset is None else reset, len(rows)).astype(bool)
        actions = self._plan(rows, self.world, means, self._random, 0.0, is_first=is_first)
        return self.spec.to_env(actions.reshape(*given.shape[:-1], -1))

    def evaluate(self) -> Any:
        """The returns of new episodes, without noise on the planned actions."""
        config, env = self.config, envs.make(self.config.env, 1) if self.env is None else self.env
        spec, returns = envs.describe(env), list[float]()
        buffer, random = new_buffer(spec, spec.num_envs, 0), rlt.Random(config.seed + 1)
        runner = rlt.OffPolicyRunner(env, self._plan, buffer, extras=["is_first"], seed=config.seed + 1)
        means = new_plans(config, spec, spec.num_envs)
        while len(returns) < config.eval_episodes:
            returns.extend(runner.collect(100, self.world, means, random, 0.0).returns)
        return np.array(returns[: config.eval_episodes])


def build(config: Config, env: Any, spec: envs.Spec, act: Any) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    latent, acted, seeds = (
        SIMPLEX * config.simplices,
        spec.action_dim,
        iter(range(6 * config.seed, 6 * config.seed + 6)),
    )

    def mlp(inputs: int, outputs: int, **options: Any) -> nn.MLP:
        return nn.MLP(inputs, config.hidden, outputs, "mish", norm="layer", seed=next(seeds), **options)

    encoder, dynamics = (
        nn.Functional(simplicial, inputs, network=mlp(inputs, latent))
        for inputs in (spec.observation_dim, latent + acted)
    )
    reward, *twins = (mlp(latent + acted, len(BINS), output_init=nn.Orthogonal(0)) for _ in range(3))
    critics, policy = nn.Ensemble(twins), nn.SquashedGaussianPolicy(mlp(latent, 2 * acted))
    buffer = new_buffer(spec, config.capacity, config.seed)
    return {
        "networks": [encoder, dynamics, reward, critics, policy],
        "target_critics": copy.deepcopy(critics),
        "optimizers": [optim.Adam([encoder, dynamics, reward, critics], config.lr), optim.Adam(policy, config.lr)],
        "value_scale": rlt.State(np.float32(1)),
        "plans": new_plans(config, spec, spec.num_envs),
        "buffer": buffer,
        "runner": rlt.OffPolicyRunner(env, act, buffer, extras=["is_first"], seed=config.seed),
        "random": rlt.Random(config.seed),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, 1) if env is None else env
    spec, act = experiment.continuous_spec(config, env), rlt.jit(functools.partial(plan, config))
    parts = experiment.resume(config, env=env, act=act, functions=[simplicial]) or build(config, env, spec, act)
    low, high = (np.broadcast_to(bound.ravel(), spec.action_dim) for bound in (spec.action_low, spec.action_high))
    fields: list[Any] = [*parts["networks"], (high + low) / 2, (high - low) / 2]
    world = World(*fields)
    model_optimizer, policy_optimizer = parts["optimizers"]
    buffer, runner, random, value_scale = (parts[name] for name in ("buffer", "runner", "random", "value_scale"))
    step_weights = config.rho ** np.arange(config.horizon)[:, None]

    def update_model() -> tuple[Any, Any]:
        batch = buffer.sample_sequences(config.batch_size, config.horizon, time_first=True)
        following = rlt.stop_gradient(world.encoder(batch.next_observations))
        next_inputs = joined(following, world.policy.distribution(following).sample(random)[0])
        next_values = expectation(parts["target_critics"](next_inputs)).min(0)
        goals = batch.rewards + config.gamma * (1 - batch.terminated) * next_values

        actions, latents = (batch.actions - world.center) / world.scale, [world.encoder(batch.observations[0])]
        for action in actions:
            latents.append(world.dynamics(joined(latents[-1], action)))
        inputs = joined(np.stack(latents[:-1]), actions)
        consistency = ((np.stack(latents[1:]) - following) ** 2).mean(-1)
        predictions = two_hot_loss(world.reward(inputs), batch.rewards) + two_hot_loss(
            world.critics(inputs), goals
        ).mean(0)
        loss = (step_weights * (20 * consistency + 0.1 * predictions)).mean()
        model_optimizer.minimize(loss, max_grad_norm=20)
        return loss, rlt.stop_gradient(np.stack(latents[:-1]))

    @rlt.jit
    def update() -> Any:
        loss, latents = update_model()
        actions, log_probs = world.policy.distribution(latents).sample(random)
        values = expectation(world.critics(joined(latents, actions))).mean(0)
        least, most = np.quantile(rlt.stop_gradient(values[0]), [0.05, 0.95])
        value_scale.assign(value_scale.value + config.tau * (np.maximum(most - least, 1) - value_scale.value))
        gains = values / value_scale.value - config.entropy_weight * log_probs
        policy_optimizer.minimize(-(step_weights * gains).mean(), max_grad_norm=20)
        parts["target_critics"].copy_from(world.critics, config.tau)
        return loss

    def warm_up(steps: float) -> None:
        runner.collect(1, random=True)

    def iteration(steps: float) -> Any:
        runner.collect(1, world, parts["plans"], random, 1.0)
        return update.repeat(spec.num_envs)

    agent = Agent(config, spec, world.policy, parts["curve"], world, env=given)
    with experiment.Run(config, parts, "model_loss", agent=agent, callback=callback) as run:
        run.repeat(warm_up, spec.num_envs, until=config.warmup_steps)
        run.repeat(iteration, spec.num_envs)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
