"""PPO with a memory: the actor and the critic each have a GRU, and learn from whole sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option


@dataclass(frozen=True, kw_only=True)
class Config(experiment.Settings):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    env: str = option("memory", "a native name or a Gymnasium id, with one agent")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(100_000, "environment steps, rounded up to whole rollouts")
    num_envs: int = option(16, "environments that step together")
    steps: int = option(32, "steps of each environment in a rollout, and so in a sequence")
    batch_envs: int = option(8, "sequences in a minibatch")
    epochs: int = option(4, "passes over each rollout")
    memory: int = option(32, "the width of a GRU")
    hidden: tuple[int, ...] = option((32,), "hidden widths after it")
    lr: float = option(3e-3, "Adam's learning rate")
    gamma: float = option(0.5, "the discount")
    lam: float = option(0.8, "GAE's lambda")
    clip: float = option(0.2, "how far a probability ratio may move from 1")
    entropy_bonus: float = option(0.0, "the entropy's weight in the loss")
    max_grad_norm: float = option(0.5, "the limit on the joint gradient norm")
    initial_std: float = option(0.2, "the actions' deviation at the start")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=100_000)

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "epochs", "initial_std", "eval_episodes")


@dataclass
class Agent(experiment.Agent):
    """What `train` gives: `act`, `evaluate`, the `policy` and the learning `curve`. `state` is its memory."""

    state: NDArray[Any] | None = field(default=None, repr=False)

    def act(self, observations: Any, reset: Any = None) -> NDArray[Any]:
        """Noiseless actions for the next step. `reset` marks the rows whose episode starts; True is all of them."""
        rows = self.spec.flatten(observations)
        if reset is True or (self.state is not None and self.state.shape[:-1] != rows.shape[:-1]):
            self.state = reset = None
        actions, self.state = self.policy.step(rows, self.state, reset=reset)
        return self.spec.to_env(actions)


def build(config: Config, env: Any, spec: envs.Spec) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""

    def network(inputs: int, outputs: int, seed: int) -> nn.Sequential:
        hidden = (nn.Dense(width, "tanh") for width in config.hidden)
        return nn.Sequential(inputs, nn.GRU(config.memory), *hidden, nn.Dense(outputs), seed=seed)

    actor = network(spec.observation_dim, spec.action_dim, 2 * config.seed)
    critic = network(spec.critic_dim, 1, 2 * config.seed + 1)
    policy = (
        nn.CategoricalPolicy(actor, sizes=spec.action_sizes)
        if spec.discrete
        else nn.GaussianPolicy(actor, math.log(config.initial_std))
    )
    return {
        "networks": [policy, critic],
        "optimizer": optim.Adam([policy, critic], config.lr),
        "runner": rlt.OnPolicyRunner(env, policy, config.steps, critic=critic, seed=config.seed),
        "curve": [],
        "steps": 0,
    }


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    spec = envs.describe(env)
    if spec.num_agents > 1:
        raise ValueError(f"Config: env is {config.env!r}, expected one with one agent.")
    parts = experiment.resume(config, env=env) or build(config, env, spec)
    (policy, critic), optimizer = parts["networks"], parts["optimizer"]

    @rlt.jit
    def learn(batch: rlt.Minibatch) -> Any:
        """A batch is `[steps, batch_envs, ...]`. Each sequence starts from the state that it had in the rollout."""
        distribution = policy.distribution(batch.observations, state=batch.policy_state, reset=batch.reset)
        changes = distribution.log_prob(batch.actions) - batch.log_probs
        ratios = np.exp(changes)
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        gains = np.minimum(ratios * advantages, ratios.clip(1 - config.clip, 1 + config.clip) * advantages)

        seen = batch.observations if batch.privileged is None else batch.privileged
        errors = critic(seen, state=batch.critic_state, reset=batch.reset)[..., 0] - batch.returns
        losses = 0.5 * errors**2 - gains - config.entropy_bonus * distribution.entropy()
        optimizer.minimize((batch.valid * losses).mean(), max_grad_norm=config.max_grad_norm)
        return (ratios - 1 - changes).mean()

    def iteration(steps: float) -> Any:
        rollout = run.collect(parts["runner"])
        advantages, returns = rollout.gae(config.gamma, config.lam)

        def epoch(carry: None, _: None) -> tuple[None, Any]:
            return None, learn.map(rollout.sequences(config.batch_envs, advantages=advantages, returns=returns))

        return rlt.scan(epoch, None, length=config.epochs)[1][-1, -1]

    agent = Agent(config, spec, policy, parts["curve"], env=given)
    with experiment.Run(config, parts, "approx_kl", agent=agent, callback=callback) as run:
        run.repeat(iteration, config.steps * spec.num_envs)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
