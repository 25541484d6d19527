"""The JAX peers' network."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from rltools_py import nn

Layers = list[tuple[jax.Array, jax.Array]]


def copy_of(model: nn.Sequential) -> Layers:
    arrays = [parameter.value for parameter in model.parameters().values()]
    return [(jnp.array(w.T), jnp.array(b)) for w, b in zip(arrays[::2], arrays[1::2], strict=True)]


def apply(layers: Layers, x: jax.Array, activation: Callable[[jax.Array], jax.Array] = jax.nn.relu) -> jax.Array:
    for weights, biases in layers[:-1]:
        x = activation(x @ weights + biases)
    return x @ layers[-1][0] + layers[-1][1]
