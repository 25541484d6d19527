"""PPO with networks and a loss in plain torch, on the native runner, normalizer and GAE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tqdm import tqdm

import rltools_py as rlt
from rltools_py import envs, experiment, nn
from rltools_py.examples import ppo
from rltools_py.experiment import option


@dataclass(frozen=True)
class Config:
    """The settings of a training. Each is also a flag."""

    env: str = option("pendulum", "a native name or a Gymnasium id, with continuous actions and one agent")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(300_000, "environment steps")
    device: str = option("cpu", "where the networks run")
    lr: float = option(1e-3, "Adam's learning rate")
    gamma: float = option(0.9, "the discount")
    progress: bool = option(True, "show a progress bar")
    threads: int | None = experiment.setting("threads")


def mlp(inputs: int, outputs: int) -> torch.nn.Module:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    return torch.nn.Sequential(linear(inputs, 64), relu(), linear(64, 64), relu(), linear(64, outputs))


def train(config: Config, *, env: Any = None, callback: experiment.Callback | None = None) -> ppo.Agent:
    """Train an agent, on `env` if it is given. `callback(agent, steps)` follows each round, and stops it by True."""
    if config.threads is not None:
        rlt.set_num_threads(config.threads)
        torch.set_num_threads(config.threads)
    torch.manual_seed(config.seed)
    given, env = env, envs.make(config.env, 16) if env is None else env
    spec, device = envs.describe(env), config.device
    actor, critic = mlp(spec.observation_dim, spec.action_dim).to(device), mlp(spec.critic_dim, 1).to(device)
    log_std = torch.full((spec.action_dim,), math.log(2), device=device, requires_grad=True)
    tensors = [*actor.parameters(), *critic.parameters(), log_std]
    optimizer = torch.optim.Adam(tensors, config.lr)

    # The runner draws the noise, so the policy needs a copy of log_std before each rollout.
    policy, normalizer = nn.GaussianPolicy(actor), rlt.RunningNormalizer(spec.observation_dim)
    runner = rlt.OnPolicyRunner(env, policy, 256, critic=critic, normalizer=normalizer, seed=config.seed)
    agent = ppo.Agent(ppo.Config(env=config.env, seed=config.seed), spec, policy, critic, normalizer, env=given)

    size = 256 * spec.num_envs
    for steps in tqdm(range(size, config.total_steps + size, size), unit="rollout", disable=not config.progress):
        policy.parameters()["log_std"].value = log_std.cpu()
        rollout = runner.collect_hybrid(device)
        advantages, returns = rollout.gae(config.gamma, 0.95)
        for _ in range(2):
            for rows in rollout.minibatches(256, advantages=advantages, returns=returns):
                batch = {name: torch.from_numpy(a).to(device) for name, a in vars(rows).items() if a is not None}
                normal: Any = torch.distributions.Normal(
                    actor(batch["observations"]), log_std.exp(), validate_args=False
                )
                ratios = (normal.log_prob(batch["actions"]).sum(-1) - batch["log_probs"]).exp()
                gains = (batch["advantages"] - batch["advantages"].mean()) / (
                    batch["advantages"].std(correction=0) + 1e-8
                )
                errors = critic(batch.get("privileged", batch["observations"]))[:, 0] - batch["returns"]
                loss = (errors**2 / 2 - torch.minimum(ratios * gains, ratios.clamp(0.8, 1.2) * gains)).mean()
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(tensors, 0.5)
                optimizer.step()
        if len(rollout.episode_returns):
            agent.curve.append((steps, float(rollout.episode_returns.mean())))
        if callback and callback(agent, steps):
            break
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
