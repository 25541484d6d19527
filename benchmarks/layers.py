"""Whole training steps of dense layers, convolutions, normalized critics, ensembles and bfloat16."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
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

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def our_step(model: Any, x: Any, targets: Any) -> Work:
    optimizer = optim.Adam(model, 1e-5)
    step = rlt.jit(lambda x, targets: optimizer.minimize(((model(x, training=True) - targets) ** 2).mean()))
    return lambda: step(x, targets)


def torch_step(module: Any, x: Any, targets: Any) -> Work:
    adam = torch.optim.Adam(module.parameters(), 1e-5, fused=True)

    def step() -> None:
        adam.zero_grad()
        torch.nn.functional.mse_loss(module(x.float()), targets).backward()
        adam.step()

    return step


def jax_step(parameters: Any, apply: Callable[..., jax.Array], x: Any, targets: Any) -> Work:
    """`apply` takes the parameters, the inputs and a key, which costs nothing if it goes unused."""
    adam, given = optax.adam(1e-5), (jnp.array(x), jnp.array(targets))

    def update(state: Any, x: jax.Array, targets: jax.Array) -> Any:
        key = jax.random.fold_in(jax.random.key(0), state[1][0].count)
        changes, moments = adam.update(
            jax.grad(lambda p: ((apply(p, x, key) - targets) ** 2).mean())(state[0]), state[1]
        )
        return optax.apply_updates(state[0], changes), moments

    state, jitted = (parameters, adam.init(parameters)), jax.jit(update, donate_argnums=0)

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(jitted(state, *given))

    return step


def dense() -> Row:
    model, x, targets = nn.MLP(17, [256, 256], 6, seed=0), normal(256, 17), normal(256, 6)
    peers = {
        "JAX with optax": jax_step(jax_mlp.copy_of(model), lambda layers, x, _: jax_mlp.apply(layers, x), x, targets),
        "torch": torch_step(copy.deepcopy(model.to_torch()), torch.tensor(x), torch.tensor(targets)),
    }
    flops = 2 * 256 * (2 * 17 * 256 + 3 * 256 * (256 + 6))
    return compare("a training step of 17-256-256-6, batch 256", our_step(model, x, targets), peers, 1.25, flops=flops)


def convolutional(name: str, model: nn.Sequential, highest: int, target: float) -> Row:
    x, targets = RANDOM.integers(0, highest + 1, (32, *model.input_dim), np.uint8), normal(32, model.output_dim)
    peers = {}
    for label, layout in {"torch": torch.contiguous_format, "torch, channels last": torch.channels_last}.items():
        module = copy.deepcopy(model.to_torch()).to(memory_format=layout)
        peers[label] = torch_step(module, torch.tensor(x).contiguous(memory_format=layout), torch.tensor(targets))
    return compare(f"a training step of {name}", our_step(model, x, targets), peers, target)


def stacked(members: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)


def droq() -> Row:
    critics = nn.Ensemble([nn.MLP(23, [256, 256], 1, norm="layer", dropout=0.01, seed=seed) for seed in range(2)])
    x, targets = normal(256, 23), normal(256, 1)

    def critic(layers: jax_mlp.Layers, x: jax.Array, key: jax.Array) -> jax.Array:
        for (weights, biases), (scale, shift), own in zip(
            layers[:-1:2], layers[1::2], jax.random.split(key), strict=True
        ):
            x = x @ weights + biases
            x = jnp.where(jax.random.bernoulli(own, 0.99, x.shape), x / 0.99, 0)
            x = jax.nn.relu(jax.nn.standardize(x, epsilon=1e-5) * scale + shift)
        return x @ layers[-1][0] + layers[-1][1]

    def one_by_one(members: Any, x: jax.Array, key: jax.Array) -> jax.Array:
        return jnp.stack([critic(layers, x, own) for layers, own in zip(members, jax.random.split(key), strict=True)])

    def mapped(layers: Any, x: jax.Array, key: jax.Array) -> jax.Array:
        return jax.vmap(critic, (0, None, 0))(layers, x, jax.random.split(key))

    peers = {
        "JAX": jax_step([*map(jax_mlp.copy_of, critics)], one_by_one, x, targets),
        "JAX with vmap": jax_step(stacked([*map(jax_mlp.copy_of, critics)]), mapped, x, targets),
    }
    name = "a DroQ critic update; two of 23-256-256-1 with dropout and LayerNorm, batch 256"
    return compare(name, our_step(critics, x, targets), peers, 1.4)


def ensemble() -> Row:
    critics, x, targets = (
        nn.Ensemble([nn.MLP(23, [64, 64], 1, seed=s) for s in range(10)]),
        normal(256, 23),
        normal(256, 1),
    )
    layers = stacked([*map(jax_mlp.copy_of, critics)])
    theirs = jax_step(layers, lambda layers, x, _: jax.vmap(jax_mlp.apply, (0, None))(layers, x), x, targets)
    name = "a training step of ten 23-64-64-1 critics, batch 256"
    return compare(name, our_step(critics, x, targets), {"JAX with vmap": theirs}, 2)


def bfloat16() -> Row:
    x, targets, info = normal(1024, 64), normal(1024, 1), Path("/proc/cpuinfo")
    ours, theirs = (our_step(nn.MLP(64, [1024, 1024], 1, precision=p, seed=0), x, targets) for p in ("bfloat16", None))
    has_it = info.exists() and "avx512_bf16" in info.read_text()
    row = compare("a training step in bfloat16; 64-1024-1024-1, batch 1,024", ours, {"our float32": theirs}, None)
    row.target, row.note = (1.3, "") if has_it else (None, "this CPU has no bfloat16 instructions")
    return row


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    yield dense()
    windows = [nn.Conv2d(*sizes, activation="relu") for sizes in ((32, 8, 4), (64, 4, 2), (64, 3, 1))]
    layers = nn.Scale(1 / 255), *windows, nn.Flatten(), nn.Dense(512, "relu"), nn.Dense(6)
    yield convolutional("the Nature CNN, 32 stacks of 4x84x84", nn.Sequential((4, 84, 84), *layers, seed=0), 255, 1)
    layers = nn.Conv2d(16, 3, activation="relu"), nn.Flatten(), nn.Dense(128, "relu"), nn.Dense(6)
    yield convolutional("a MinAtar CNN, 32 of 4x10x10", nn.Sequential((4, 10, 10), *layers, seed=0), 1, 2.5)
    yield from (make() for make in (droq, ensemble, bfloat16))
