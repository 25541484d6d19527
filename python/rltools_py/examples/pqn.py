"""Parallelised Q-networks (Gallici et al., 2025): Q(lambda) on fresh rollouts, with LayerNorm and no target network."""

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

    env: str = option("minatar/Breakout", "a native name, with one choice as an action and no masks")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(3_000_000, "environment steps, rounded up to whole rollouts")
    num_envs: int = option(128, "environments that step together")
    steps: int = option(32, "steps of each environment in a rollout")
    minibatches: int = option(32, "into which a rollout is cut")
    epochs: int = option(2, "passes over each rollout")
    lr: float = option(5e-4, "Adam's learning rate, which falls to 0")
    gamma: float = option(0.99, "the discount")
    lam: float = option(0.65, "the lambda of the returns")
    final_epsilon: float = option(0.05, "the share of random actions, which starts at 1")
    exploration: float = option(0.1, "the share of the steps until it is that")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=1_000_000)

    def __post_init__(self) -> None:
        experiment.require_positive(
            self, "total_steps", "steps", "minibatches", "epochs", "exploration", "eval_episodes"
        )
        if self.num_envs * self.steps % self.minibatches:
            raise ValueError(f"Config: minibatches is {self.minibatches}, expected a divisor of num_envs * steps.")


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    first = [nn.Conv2d(16, 3), nn.Flatten()] if len(spec.observation_shape) == 3 else [nn.Dense(128)]
    hidden = [*first, nn.LayerNorm(), nn.Activation("relu"), nn.Dense(128), nn.LayerNorm(), nn.Activation("relu")]
    model = nn.Sequential(spec.observation_shape, *hidden, nn.Dense(spec.action_dim), seed=config.seed)
    return {
        "model": model,
        "optimizer": optim.Adam(model, config.lr),
        "environments": env,
        "observations": rlt.State(env.reset(seed=config.seed)[0]),
        "scores": rlt.State(np.zeros(spec.num_envs, np.float32)),  # of the running episodes
        "random": rlt.Random(config.seed),
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> experiment.Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    spec = envs.describe(env)
    if not isinstance(env, envs.NativeEnv) or not spec.discrete or spec.action_sizes or env.num_agents > 1:
        raise ValueError(f"Config: env is {config.env!r}, expected a native one with one choice as an action.")
    parts = experiment.resume(config, env=env) or build(config, env, spec)
    model, optimizer, random, scores = (parts[name] for name in ("model", "optimizer", "random", "scores"))
    env, count, size = parts["environments"].to(config.device), spec.num_envs, config.steps * spec.num_envs

    def act(epsilon: Any, _: None) -> tuple[Any, Any]:
        seen = parts["observations"].value.copy()
        values, drawn = model(seen), random.integers(spec.action_dim, size=count)
        actions = np.where(random.random(count) < epsilon, drawn, values.argmax(-1))
        parts["observations"].value, rewards, terminated, truncated, _ = env.step(actions)
        ended, totals = terminated | truncated, scores.value + rewards
        scores.value = np.where(ended, 0, totals)
        return epsilon, (seen, actions, values.max(-1), rewards, ended, totals)

    def learn(_: None, batch: tuple[Any, ...]) -> tuple[None, Any]:
        seen, actions, goals = batch
        loss = 0.5 * ((model(seen)[np.arange(len(seen)), actions] - goals) ** 2).mean()
        optimizer.minimize(loss, max_grad_norm=10.0)
        return None, loss

    @rlt.jit
    def iteration(progress: float) -> tuple[Any, ...]:
        optimizer.lr = config.lr * (1 - progress)
        epsilon = 1 - (1 - config.final_epsilon) * np.minimum(progress / config.exploration, 1.0)
        seen, actions, values, rewards, ended, totals = rlt.scan(act, epsilon, length=config.steps)[1]
        values = np.concatenate([values, model(parts["observations"].value).max(-1)[None]])
        goals = rlt.gae(rewards, values, ended, np.zeros_like(ended), gamma=config.gamma, lam=config.lam)[1]
        rows = [rlt.stop_gradient(x).reshape(size, *x.shape[2:]) for x in (seen, actions, goals)]
        order = np.concatenate([random.permutation(size) for _ in range(config.epochs)])
        batches = order.reshape(config.epochs * config.minibatches, -1)
        losses = rlt.scan(lambda _, chosen: learn(None, tuple(x[chosen] for x in rows)), None, batches)[1]
        return totals, ended, losses.mean()

    agent = experiment.Agent(config, spec, nn.CategoricalPolicy(model), parts.setdefault("curve", []), env=given)
    with experiment.Run(config, parts, "loss", agent=agent, callback=callback) as run:
        for steps in run.rounds(size):
            totals, ended, loss = iteration((steps - size) / config.total_steps)
            run.record(np.asarray(totals)[np.asarray(ended)], loss)
    env.to("cpu")
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
