"""Updates that are written in NumPy and traced, beside JAX, torch and our own backward passes by hand."""

import copy
import statistics
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from benchmarks import jax_mlp
from benchmarks.harness import Row, compare, timed

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import ppo, sac

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def quantile_huber() -> Row:
    model, x, targets = nn.MLP(11, [64, 64], 25, seed=0), normal(256, 11), normal(256, 46)
    levels = ((np.arange(25, dtype=np.float32) + 0.5) / 25)[:, None]
    optimizer, adam = optim.Adam(model), optax.adam(1e-3)

    @rlt.jit
    def ours(x: Any, targets: Any) -> None:
        errors = targets[:, None, :] - model(x)[:, :, None]
        optimizer.minimize((np.abs(levels - (errors < 0)) * rlt.huber(errors)).mean())

    def loss(layers: jax_mlp.Layers, x: jax.Array, targets: jax.Array) -> jax.Array:
        errors = targets[:, None, :] - jax_mlp.apply(layers, x)[:, :, None]
        return (jnp.abs(levels - (errors < 0)) * optax.huber_loss(errors)).mean()

    def update(state: Any, x: jax.Array, targets: jax.Array) -> Any:
        changes, moments = adam.update(jax.grad(loss)(state[0], x, targets), state[1])
        return optax.apply_updates(state[0], changes), moments

    layers, given, jitted = (
        jax_mlp.copy_of(model),
        (jnp.array(x), jnp.array(targets)),
        jax.jit(update, donate_argnums=0),
    )
    state = layers, adam.init(layers)

    def theirs() -> None:
        nonlocal state
        state = jax.block_until_ready(jitted(state, *given))

    name = "a quantile Huber update; 11-64-64-25, 46 targets, batch 256"
    return compare(name, lambda: ours(x, targets), {"JAX with optax": theirs}, 1.5)


def double_dqn() -> Row:
    rows, model, target = 10_000, nn.MLP(4, [64, 64], 2, seed=0), nn.MLP(4, [64, 64], 2, seed=1)
    steps = normal(rows, 4), RANDOM.integers(2, size=(rows, 1)), normal(rows), normal(rows, 4), normal(rows) > 2
    buffer, optimizer = rlt.ReplayBuffer(4, 1, rows, seed=0), optim.Adam(model)
    buffer.extend(*steps)

    @rlt.jit
    def ours() -> None:
        batch, each = buffer.sample(64), np.arange(64)
        following = target(batch.next_observations)[each, model(batch.next_observations).argmax(-1)]
        goals = batch.rewards + batch.discounts * (1 - batch.terminated) * following
        optimizer.minimize(rlt.huber(model(batch.observations)[each, batch.actions[:, 0].astype(int)] - goals).mean())

    def in_torch() -> torch.nn.Module:
        hidden = torch.nn.Linear(4, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.ReLU()
        return torch.nn.Sequential(*hidden, torch.nn.Linear(64, 2))

    network, lagging, columns = in_torch(), in_torch(), [torch.from_numpy(column) for column in steps]
    adam = torch.optim.Adam(network.parameters(), fused=True)

    def theirs() -> None:
        chosen = torch.randint(rows, (64,))
        observations, actions, rewards, reached, ended = (column[chosen] for column in columns)
        with torch.no_grad():
            following = lagging(reached).gather(1, network(reached).argmax(1, keepdim=True))[:, 0]
            goals = rewards + 0.99 * ~ended * following
        adam.zero_grad()
        torch.nn.functional.huber_loss(network(observations).gather(1, actions)[:, 0], goals).backward()
        adam.step()

    return compare("a double DQN update with its sample; 4-64-64-2, batch 64", ours, {"torch": theirs}, 20)


def ppo_update() -> Row:
    env = envs.Pendulum(4)
    parts = ppo.build(ppo.Config(lr=1e-6), env, envs.describe(env))
    rollout = parts["runner"].collect()
    advantages, returns = rollout.gae()
    batch = next(rollout.minibatches(256, advantages=advantages, returns=returns))
    traced = parts["policy"], parts["critic"], parts["optimizer"]
    policy, critic, optimizer = copy.deepcopy(traced)

    def by_hand() -> None:
        optimizer.zero_grad()
        log_probs, entropies = policy.forward(batch.observations, batch.actions)
        loss = rlt.ppo_loss(log_probs, batch.log_probs, batch.advantages, entropies)
        policy.backward(loss.d_log_probs, loss.d_entropies)
        critic.backward(rlt.mse_loss(critic.forward(batch.observations), batch.returns, weight=0.5).d_predictions)
        optimizer.clip_grad_norm(0.5)
        optimizer.step()

    name = "the PPO example's traced update"
    return compare(name, lambda: ppo.learn(*traced, batch, 0.2, 0.0, 0.5, 0.5), {"ours by hand": by_hand}, 1)


def sac_updates() -> Iterator[Row]:
    config, spec = sac.Config(capacity=100, lr=1e-6), envs.describe(envs.Pendulum(1))

    def build() -> tuple[Any, ...]:
        parts = sac.build(config, spec)
        agent = sac.Agent(config, spec, *(parts[name] for name in ("policy", "critics", "targets", "temperature")))
        parts["buffer"].extend(
            normal(100, 1, 3), normal(100, 1, 1), normal(100, 1), normal(100, 1, 3), np.zeros((100, 1))
        )
        return agent, parts["buffer"].sample(100), *parts["optimizers"]

    traced, (agent, batch, actor_optimizer, critic_optimizer) = build(), build()

    def by_hand() -> None:
        policy, alpha = agent.policy, agent.temperature()
        actions, log_probs = policy.sample(batch.next_observations)
        inputs = np.concatenate((batch.next_observations, actions), axis=1)
        following = [target(inputs) for target in agent.targets]
        goals = rlt.sac_target(batch.rewards, batch.terminated, batch.discounts, following, log_probs, alpha)
        inputs = np.concatenate((batch.observations, batch.actions), axis=1)
        critic_optimizer.zero_grad()
        for critic in agent.critics:
            critic.backward(rlt.mse_loss(critic.forward(inputs), goals, weight=0.5).d_predictions)
        critic_optimizer.step()
        inputs[:, 3:], log_probs = policy.forward(batch.observations)
        loss = rlt.sac_actor_loss([critic.forward(inputs) for critic in agent.critics], log_probs, alpha)
        first, second = (
            critic.backward(d_values, skip=sac.FROZEN, input_gradient=True)
            for critic, d_values in zip(agent.critics, loss.d_values, strict=True)
        )
        actor_optimizer.zero_grad()
        policy.backward((first + second)[:, 3:], loss.d_log_probs)
        agent.temperature.backward(log_probs)
        actor_optimizer.step()
        for target, critic in zip(agent.targets, agent.critics, strict=True):
            target.copy_from(critic, config.tau)

    yield compare("the SAC example's traced update", lambda: sac.update(*traced), {"ours by hand": by_hand}, 1)
    first_calls = [timed(lambda parts=parts: sac.update(*parts)) for parts in [build() for _ in range(9)]]
    yield Row("tracing and planning that update", statistics.median(first_calls), {"the limit": 0.02}, 1)


def rows() -> Iterator[Row]:
    yield ppo_update()
    yield from sac_updates()
    yield quantile_huber()
    yield double_dqn()
