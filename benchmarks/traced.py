"""Updates that are written in NumPy and traced, beside JAX and torch."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from benchmarks import jax_mlp
from benchmarks.harness import Row, compare
from benchmarks.layers import RANDOM, normal

import rltools_py as rlt
from rltools_py import nn, optim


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


def rows() -> Iterator[Row]:
    yield double_dqn()
    yield quantile_huber()
