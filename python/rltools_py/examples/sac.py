"""Soft actor-critic. The loop is Python; the update is NumPy, which `rlt.jit` replays natively."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import _checkpoints, _cli, _training
from rltools_py.examples._cli import option


@dataclass(frozen=True)
class Config(_cli.Placement):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("pendulum", "a native name or a Gymnasium id, with bounded, continuous actions")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(15_000, "environment steps, each with one update after the warm-up")
    warmup_steps: int = option(100, "steps with random actions at the start")
    capacity: int = option(1_000_000, "the most steps that the replay buffer keeps")
    batch_size: int = option(100, "rows in an update")
    hidden: tuple[int, ...] = option((64, 64), "hidden widths of the actor and of the critics")
    activation: str = option("relu", "of the hidden layers")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.99, "the discount")
    tau: float = option(0.005, "how far the target critics follow at each update")
    initial_temperature: float = option(1.0, "the entropy's weight at the start")
    eval_episodes: int = _cli.setting("eval_episodes")
    progress: bool = _cli.setting("progress")
    checkpoint: str | None = _cli.setting("checkpoint")
    checkpoint_every: int = _cli.setting("checkpoint_every")
    resume: str | None = _cli.setting("resume")
    csv: str | None = _cli.setting("csv")
    tensorboard: str | None = _cli.setting("tensorboard")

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

    def __post_init__(self) -> None:
        low, high = self.spec.action_low.ravel(), self.spec.action_high.ravel()
        self._half_range, self._middle = (high - low) / 2, (high + low) / 2

    def act(self, observations: Any) -> NDArray[Any]:
        """Noiseless actions for raw observations, in the environment's bounds."""
        return self.spec.to_env(self.stretch(self.policy(self.spec.flatten(observations))))

    def stretch(self, actions: NDArray[Any]) -> NDArray[Any]:
        """From the policy's range, -1 to 1, to the environment's."""
        return actions * self._half_range + self._middle

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        return _training.evaluate(self.config, nn.GaussianPolicy(lambda x: self.stretch(self.policy(x))))


FROZEN = nn.All()  # for `skip=`, in a backward pass by hand


@functools.lru_cache(8)
def learner(
    policy: nn.SquashedGaussianPolicy,
    temperature: nn.Temperature,
    actor_optimizer: optim.Adam,
    critic_optimizer: optim.Adam,
    *networks: nn.Sequential,
) -> Callable[..., None]:
    """The update of these parts. `networks` are the critics, and then their targets."""
    count = len(networks) // 2
    critics, targets = nn.Ensemble(networks[:count]), nn.Ensemble(networks[count:])

    def values(ensemble: nn.Ensemble, observations: Any, actions: Any) -> Any:
        return ensemble(np.concatenate([observations, actions], -1))[..., 0]

    @rlt.jit
    def learn(
        observations: Any, actions: Any, rewards: Any, reached: Any, ended: Any, discounts: Any, tau: float
    ) -> None:
        alpha = rlt.stop_gradient(temperature())
        next_actions, next_log_probs = policy.distribution(reached).sample()
        soft_values = values(targets, reached, next_actions).min(0) - alpha * next_log_probs
        goals = rewards + discounts * (1 - ended) * soft_values
        critic_optimizer.minimize(0.5 * ((values(critics, observations, actions) - goals) ** 2).sum(0).mean())

        chosen, log_probs = policy.distribution(observations).sample()
        actor_losses = alpha * log_probs - values(critics, observations, chosen).min(0)
        temperature_losses = -temperature.value * rlt.stop_gradient(log_probs + temperature.target_entropy)
        actor_optimizer.minimize((actor_losses + temperature_losses).mean())
        targets.copy_from(critics, tau)

    return learn


def update(agent: Agent, batch: rlt.Batch, actor_optimizer: optim.Adam, critic_optimizer: optim.Adam) -> None:
    """One step for the critics, one for the actor and the temperature, and one for the targets."""
    learn = learner(agent.policy, agent.temperature, actor_optimizer, critic_optimizer, *agent.critics, *agent.targets)
    steps = batch.observations, batch.actions, batch.rewards, batch.next_observations, batch.terminated
    learn(*steps, batch.discounts, agent.config.tau)


def build(config: Config, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    observed, acted, hidden, seed = spec.observation_dim, spec.action_dim, config.hidden, 3 * config.seed
    policy = nn.SquashedGaussianPolicy(nn.MLP(observed, hidden, 2 * acted, config.activation, seed=seed))
    critics = [nn.MLP(observed + acted, hidden, 1, config.activation, seed=seed + twin) for twin in (1, 2)]
    temperature = nn.Temperature(-acted, config.initial_temperature)
    return {
        "policy": policy,
        "critics": critics,
        "targets": copy.deepcopy(critics),
        "temperature": temperature,
        "curve": [],
        "optimizers": [optim.Adam([policy, temperature], lr=config.lr), optim.Adam(critics, lr=config.lr)],
        "buffer": rlt.ReplayBuffer(observed, acted, config.capacity, num_envs=1, seed=config.seed),
        "random": np.random.default_rng(config.seed),
        "steps": 0,
    }


def train(config: Config) -> Agent:
    """Train an agent."""
    env = envs.make(config.env, 1)
    spec = _training.continuous_spec(config, env)
    parts = _checkpoints.resume(config, env=env) or build(config, spec)
    agent = Agent(config, spec, *(parts[name] for name in ("policy", "critics", "targets", "temperature", "curve")))
    buffer = parts["buffer"]

    if "env" not in parts:  # only a native environment is saved, and can go on in mid-episode
        buffer.end_episode()
        parts |= {"observations": spec.flatten(env.reset(seed=config.seed + parts["steps"])[0]), "score": 0.0}
        parts |= {"env": env} if isinstance(env, envs.NativeEnv) else {}
    env, observations, score = parts.get("env", env), parts["observations"], parts["score"]
    is_native = isinstance(env, envs.NativeEnv)

    @rlt.jit
    def explore(observations: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        actions, _ = agent.policy.distribution(observations).sample()
        return actions, agent.stretch(actions)

    with _training.Training(config, parts, "temperature") as training:
        for steps in training.rounds(1):
            warm = steps > config.warmup_steps
            if warm:
                actions, stretched = map(np.asarray, explore(observations))
            else:
                actions = parts["random"].uniform(-1, 1, (1, spec.action_dim))
                stretched = agent.stretch(actions)
            following, rewards, terminated, truncated, infos = env.step(
                stretched if is_native else spec.to_env(stretched)
            )
            ended, following = terminated[0] or truncated[0], spec.flatten(following)
            outcomes = spec.flatten(infos["final_obs"][0])[None] if ended else following
            buffer.add(observations, actions, rewards, outcomes, terminated, truncated)
            observations, score = following, score + rewards.item()
            if ended:
                training.record([score], agent.temperature())
                score = 0.0
            if warm:
                update(agent, buffer.sample(config.batch_size, gamma=config.gamma), *parts["optimizers"])
            parts["observations"], parts["score"] = observations, score
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    _cli.run(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
