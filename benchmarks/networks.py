"""A training step on a squared error, beside JAX with optax and beside torch."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from benchmarks import jax_mlp
from benchmarks.harness import Row, Work, compare

import rltools_py as rlt
from rltools_py import nn, optim


def torch_mlp(sizes: list[int]) -> torch.nn.Sequential:
    pairs = ((torch.nn.Linear(a, b), torch.nn.ReLU()) for a, b in itertools.pairwise(sizes))
    return torch.nn.Sequential(*itertools.chain(*pairs))[:-1]


def our_step(model: nn.Sequential, x: np.ndarray, y: np.ndarray) -> Work:
    optimizer = optim.Adam(model)

    def work() -> None:
        optimizer.zero_grad()
        model.backward(rlt.mse_loss(model.forward(x), y).d_predictions)
        optimizer.step()

    return work


def jax_step(model: nn.Sequential, x: np.ndarray, y: np.ndarray) -> Work:
    adam = optax.adam(1e-3)

    def step(layers: jax_mlp.Layers, moments: Any, x: jax.Array, y: jax.Array) -> Any:
        gradients = jax.grad(lambda layers: jnp.mean((jax_mlp.apply(layers, x) - y) ** 2))(layers)
        updates, moments = adam.update(gradients, moments)
        return optax.apply_updates(layers, updates), moments

    jitted = jax.jit(step, donate_argnums=(0, 1))
    layers, data = jax_mlp.copy_of(model), (jnp.array(x), jnp.array(y))
    state = layers, adam.init(layers)

    def work() -> None:
        nonlocal state
        state = jitted(*state, *data)
        state[0][0][0].block_until_ready()

    return work


def torch_step(sizes: list[int], x: np.ndarray, y: np.ndarray) -> Work:
    model, inputs, targets = torch_mlp(sizes), torch.from_numpy(x), torch.from_numpy(y)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def work() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return work


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    small, large, odd = [3, 64, 64, 1], [17, 256, 256, 6], [11, 100, 37, 3]
    cases = [(small, 256, 2.5), (large, 256, 1.25), (odd, 256, None)]
    cases += [(small, batch, None) for batch in (100, 4, 1)]
    for sizes, batch, target in cases:
        x, y = (random.standard_normal((batch, width), np.float32) for width in (sizes[0], sizes[-1]))
        model = nn.MLP(sizes[0], sizes[1:-1], sizes[-1], seed=0)
        peers = {"JAX with optax": jax_step(model, x, y), "torch": torch_step(sizes, x, y)}
        name = f"forward, backward, Adam; {'-'.join(map(str, sizes))}; batch {batch}"
        row = compare(name, our_step(model, x, y), peers, target)
        products = [a * b for a, b in itertools.pairwise(sizes)]
        row.flops = 2 * batch * (3 * sum(products) - products[0])
        yield row
