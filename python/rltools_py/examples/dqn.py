"""Double deep Q-learning (van Hasselt et al., 2016), with n-step returns and priorities as flags."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option


@dataclass(frozen=True, kw_only=True)
class Config(experiment.Settings):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("cartpole", "a native name or a Gymnasium id, with Discrete actions")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(50_000, "environment steps, rounded up to whole rounds")
    warmup_steps: int = option(1000, "steps before the first update")
    train_every: int = option(256, "steps of each environment in a round")
    updates: int = option(128, "updates after each round")
    target_every: int = option(256, "steps between two copies to the target network")
    capacity: int = option(100_000, "the most steps that the replay buffer keeps")
    batch_size: int = option(64, "rows in an update")
    hidden: tuple[int, ...] = option((256, 256), "hidden widths, after the convolutions if there are any")
    lr: float = option(2.3e-3, "Adam's learning rate")
    gamma: float = option(0.99, "the discount")
    n_step: int = option(1, "rewards in a target")
    prioritized: bool = option(False, "draw the steps by their errors")
    final_epsilon: float = option(0.04, "the share of random actions, which starts at 1")
    exploration_steps: int = option(8000, "steps until it is that")
    max_grad_norm: float = option(10.0, "the limit on the gradient's norm")

    def __post_init__(self) -> None:
        experiment.require_positive(
            self, "total_steps", "train_every", "updates", "target_every", "exploration_steps", "eval_episodes"
        )


class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the learning `curve`, and the `policy`, whose model gives the values."""

    def act(self, observations: Any) -> NDArray[Any]:
        """The best actions for the environment's own observations."""
        shape = self.spec.observation_shape
        if len(shape) < 3:
            return super().act(observations)
        images = np.asarray(observations)
        return self.spec.to_env(self.policy(images if images.shape[-3:] == shape else np.moveaxis(images, -1, -3)))

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        env = make(self.config.env, min(self.config.eval_episodes, 20)) if self.env is None else self.env
        return experiment.evaluate(self.config, self.policy, env)


def make(name: str, count: int) -> Any:
    """As `envs.make`. Images that have their channels last, as most do, get them first."""
    env = envs.make(name, count)
    shape = envs.describe(env).observation_shape
    if isinstance(env, envs.NativeEnv) or len(shape) != 3 or shape[-1] >= shape[0]:
        return env
    import gymnasium

    space = env.single_observation_space
    env.close()
    turned = gymnasium.spaces.Box(np.moveaxis(space.low, -1, 0), np.moveaxis(space.high, -1, 0), dtype=space.dtype)

    def wrapper(one: Any) -> Any:
        return gymnasium.wrappers.TransformObservation(one, lambda image: np.moveaxis(image, -1, 0), turned)

    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    return gymnasium.make_vec(name, count, "sync", mode, [wrapper])


@rlt.jit
def explore(observations: Any, model: nn.Sequential, random: rlt.Random, epsilon: float) -> Any:
    """Epsilon-greedy actions."""
    count = len(observations)
    drawn = random.integers(model.output_dim, size=count)
    return np.where(random.random(count) < epsilon, drawn, model(observations).argmax(-1))


@rlt.jit
def explore_legally(observations: Any, model: nn.Sequential, random: rlt.Random, epsilon: float, *, mask: Any) -> Any:
    """The same, among the actions that an environment's masks allow."""
    scores = np.where(random.random((len(mask), 1)) < epsilon, random.random(mask.shape), model(observations))
    return np.where(mask, scores, -np.inf).argmax(-1)


def has_masks(env: Any) -> bool:
    """Whether it is a native environment with masks, which the runner then uses."""
    return isinstance(env, envs.Functional) and "action_mask" in copy.deepcopy(env).reset()[1]


def network(config: Config, spec: envs.Spec, pixel: np.dtype[Any]) -> nn.Sequential:
    """For images, DQN's own convolutions, or for small ones MinAtar's."""
    shape, layers = spec.observation_shape, list[Any]()
    if len(shape) == 3:
        windows = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if min(shape[1:]) >= 36 else [(16, 3, 1)]
        layers += [nn.Scale(1 / 255)] if pixel == np.uint8 else []
        layers += [*(nn.Conv2d(*sizes, activation="relu") for sizes in windows), nn.Flatten()]
    layers += [*(nn.Dense(width, "relu") for width in config.hidden), nn.Dense(spec.action_dim)]
    return nn.Sequential(shape if len(shape) == 3 else spec.observation_dim, *layers, seed=config.seed)


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    is_image = len(spec.observation_shape) == 3
    pixel = getattr(env, "single_observation_space", env.observation_space).dtype if is_image else np.dtype("float32")
    model, sampler = network(config, spec, pixel), rlt.Prioritized() if config.prioritized else None
    stored = "uint8" if pixel.itemsize == 1 and pixel.kind != "i" else None
    rings = spec.num_envs if spec.num_envs > 1 else None
    options: dict[str, Any] = {"sampler": sampler, "observation_dtype": stored, "seed": config.seed}
    act, extras, mask_dim = (explore_legally, ["mask"], spec.action_dim) if has_masks(env) else (explore, [], None)
    buffer = rlt.ReplayBuffer(model.input_dim, 1, config.capacity, num_envs=rings, mask_dim=mask_dim, **options)
    return {
        "model": model,
        "target": copy.deepcopy(model),
        "optimizer": optim.Adam(model, config.lr),
        "buffer": buffer,
        "runner": rlt.OffPolicyRunner(env, act, buffer, extras=extras, seed=config.seed),
        "random": rlt.Random(config.seed),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, make(config.env, 1) if env is None else env
    spec = envs.describe(env)
    if not spec.discrete or spec.action_sizes:
        raise ValueError(f"Config: env is {config.env!r}, expected one with Discrete actions.")
    parts = experiment.resume(config, env=env, act=explore_legally if has_masks(env) else explore) or build(
        config, env, spec
    )
    model, target, optimizer, buffer = (parts[name] for name in ("model", "target", "optimizer", "buffer"))

    @rlt.jit
    def update() -> Any:
        batch = buffer.sample(config.batch_size, n_step=config.n_step, gamma=config.gamma)
        rows, values = np.arange(config.batch_size), model(batch.next_observations)
        best = (values if batch.next_masks is None else np.where(batch.next_masks, values, -np.inf)).argmax(-1)
        goals = batch.rewards + batch.discounts * (1 - batch.terminated) * target(batch.next_observations)[rows, best]
        errors = model(batch.observations)[rows, batch.actions[:, 0].astype(int)] - goals
        loss = (batch.weights * rlt.huber(errors)).mean()
        optimizer.minimize(loss, max_grad_norm=config.max_grad_norm)
        if config.prioritized:
            buffer.update_priorities(batch, np.abs(errors) + 1e-6)
        return loss

    def iteration(steps: float) -> tuple[Any, Any]:
        epsilon = 1 - (1 - config.final_epsilon) * np.minimum(steps / config.exploration_steps, 1.0)
        parts["runner"].collect(config.train_every, model, parts["random"], epsilon)
        rlt.cond((steps + size) % config.target_every < size, lambda: target.copy_from(model), lambda: None)
        return rlt.cond(
            steps + size > config.warmup_steps, lambda: update.repeat(config.updates), lambda: np.nan
        ), epsilon

    agent = Agent(config, spec, nn.CategoricalPolicy(model), parts["curve"], env=given)
    size = config.train_every * spec.num_envs
    with experiment.Run(config, parts, "loss", "epsilon", agent=agent, callback=callback) as run:
        run.repeat(iteration, size)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
