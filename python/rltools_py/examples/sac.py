"""Soft actor-critic (Haarnoja et al., 2018). It is NumPy, and on a native environment the whole loop is traced."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option


@dataclass(frozen=True)
class Config(experiment.Placement):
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
    eval_episodes: int = experiment.setting("eval_episodes")
    progress: bool = experiment.setting("progress")
    checkpoint: str | None = experiment.setting("checkpoint")
    checkpoint_every: int = experiment.setting("checkpoint_every")
    resume: str | None = experiment.setting("resume")
    csv: str | None = experiment.setting("csv")
    tensorboard: str | None = experiment.setting("tensorboard")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "eval_episodes")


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
    env: Any = None  # that the training was given, if it did not make its own

    def __post_init__(self) -> None:
        low, high = self.spec.action_low.ravel(), self.spec.action_high.ravel()
        self._half_range, self._middle = (high - low) / 2, (high + low) / 2

    def act(self, observations: Any) -> NDArray[Any]:
        """Noiseless actions for raw observations, in the environment's bounds."""
        return self.spec.to_env(self.stretch(self.policy(self.spec.flatten(observations))))

    def stretch(self, actions: NDArray[Any]) -> NDArray[Any]:
        """From the policy's range, -1 to 1, to the environment's."""
        return actions * self._half_range + self._middle

    def shrink(self, actions: NDArray[Any]) -> NDArray[Any]:
        """The reverse."""
        return (actions - self._middle) / np.where(self._half_range > 0, self._half_range, 1)

    def evaluate(self) -> NDArray[Any]:
        """The returns of new episodes, without noise."""
        return experiment.evaluate(self.config, nn.GaussianPolicy(lambda x: self.stretch(self.policy(x))), self.env)


@rlt.jit
def learn(
    policy: nn.SquashedGaussianPolicy,
    temperature: nn.Temperature,
    critics: list[nn.Sequential],
    targets: list[nn.Sequential],
    optimizers: Sequence[optim.Adam],
    batch: Any,
    tau: float,
) -> None:
    """One step for the critics, one for the actor and the temperature, and one for the targets."""
    actor_optimizer, critic_optimizer = optimizers
    alpha = rlt.stop_gradient(temperature())

    def values(networks: list[nn.Sequential], observations: Any, actions: Any) -> Any:
        inputs = np.concatenate([observations, actions], -1)
        return np.stack([network(inputs)[:, 0] for network in networks])

    next_actions, next_log_probs = policy.distribution(batch.next_observations).sample()
    soft_values = values(targets, batch.next_observations, next_actions).min(0) - alpha * next_log_probs
    goals = batch.rewards + batch.discounts * (1 - batch.terminated) * soft_values
    critic_optimizer.minimize(0.5 * ((values(critics, batch.observations, batch.actions) - goals) ** 2).sum(0).mean())

    actions, log_probs = policy.distribution(batch.observations).sample()
    actor_losses = alpha * log_probs - values(critics, batch.observations, actions).min(0)
    temperature_losses = -temperature.value * rlt.stop_gradient(log_probs + temperature.target_entropy)
    actor_optimizer.minimize((actor_losses + temperature_losses).mean())

    for target, critic in zip(targets, critics, strict=True):
        target.copy_from(critic, tau)


def build(config: Config, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of but its runner, and so all else that a checkpoint holds."""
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
        "buffer": rlt.ReplayBuffer(observed, acted, config.capacity, num_envs=spec.num_envs, seed=config.seed),
        "random": np.random.default_rng(config.seed),
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, 1) if env is None else env
    spec = experiment.continuous_spec(config, env)
    parts = experiment.resume(config, env=env) or build(config, spec)
    policy, critics, targets, temperature = (parts[name] for name in ("policy", "critics", "targets", "temperature"))
    agent = Agent(config, spec, policy, critics, targets, temperature, parts["curve"], given)
    if "runner" not in parts:
        add_runner(parts, agent, env)
    runner, buffer = parts["runner"], parts["buffer"]

    @rlt.jit
    def update_once() -> None:
        batch = buffer.sample(config.batch_size, gamma=config.gamma)
        batch.actions = agent.shrink(batch.actions)
        learn(policy, temperature, critics, targets, parts["optimizers"], batch, config.tau)

    def warm_up(steps: float) -> Any:
        runner.collect(1, random=True)
        return temperature()

    def iteration(steps: float) -> Any:
        runner.collect(1)
        update_once.repeat(spec.num_envs)
        return temperature()

    with experiment.Run(config, parts, "temperature", agent=agent, callback=callback) as run:
        run.repeat(warm_up, spec.num_envs, until=config.warmup_steps)
        run.repeat(iteration, spec.num_envs)
    return agent


def add_runner(parts: dict[str, Any], agent: Agent, env: Any) -> None:
    """The runner acts, and fills the buffer, in the environment's units.

    Parts without one have their actions in [-1, 1], and may hold a native environment in the middle of an episode.
    """
    buffer, spec = parts["buffer"], agent.spec
    if len(buffer):
        stored = buffer.episode_starts >= 0
        buffer.actions[stored] = agent.stretch(buffer.actions[stored])
    actor = nn.SquashedGaussianPolicy(agent.policy.model, bounds=(spec.action_low.ravel(), spec.action_high.ravel()))
    parts["actor"] = actor
    parts["runner"] = runner = rlt.OffPolicyRunner(env, actor, buffer, seed=agent.config.seed + parts["steps"])
    stepped, observations, score, _ = (parts.pop(name, None) for name in ("env", "observations", "score", "random"))
    if stepped is not None:
        state, theirs = runner.state_dict(), stepped.state_dict()
        state |= {name: theirs[name] for name in state.keys() & theirs.keys() - {"kind"}}
        state["running"][...], state["next_observations"][...], state["running_returns"][...] = (
            True,
            observations,
            score,
        )
        state["running_lengths"][...] = theirs["episode_steps"].view(np.int64)[:, 0]
        runner.load_state_dict(state)


def update(agent: Agent, batch: rlt.Batch, actor_optimizer: optim.Adam, critic_optimizer: optim.Adam) -> None:
    """`learn` for an agent, on a batch whose actions are in [-1, 1]."""
    optimizers = actor_optimizer, critic_optimizer
    learn(agent.policy, agent.temperature, agent.critics, agent.targets, optimizers, batch, agent.config.tau)


def learner(
    policy: nn.SquashedGaussianPolicy,
    temperature: nn.Temperature,
    actor_optimizer: optim.Adam,
    critic_optimizer: optim.Adam,
    *networks: nn.Sequential,
) -> Callable[..., None]:
    """`learn` for these parts, as a function of arrays. `networks` are the critics, and then their targets."""
    critics, targets = list(networks[: len(networks) // 2]), list(networks[len(networks) // 2 :])

    @rlt.jit
    def on_arrays(
        observations: Any, actions: Any, rewards: Any, reached: Any, ended: Any, discounts: Any, tau: float
    ) -> None:
        batch = SimpleNamespace(observations=observations, actions=actions, rewards=rewards, discounts=discounts)
        batch.next_observations, batch.terminated = reached, ended
        learn(policy, temperature, critics, targets, (actor_optimizer, critic_optimizer), batch, tau)

    return on_arrays


FROZEN = nn.All()  # for `skip=`, in a backward pass by hand


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
