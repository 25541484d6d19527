"""Pendulum and a new network, for the trainings that are jitted in JAX."""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
from benchmarks.jax_mlp import Layers


def mlp(key: jax.Array, *widths: int) -> Layers:
    def layer(key: jax.Array, inputs: int, outputs: int) -> tuple[jax.Array, jax.Array]:
        first, second = jax.random.split(key)
        bound = inputs**-0.5
        return (
            jax.random.uniform(first, (inputs, outputs), minval=-bound, maxval=bound),
            jax.random.uniform(second, (outputs,), minval=-bound, maxval=bound),
        )

    keys = jax.random.split(key, len(widths) - 1)
    return [layer(key, *sizes) for key, sizes in zip(keys, pairwise(widths), strict=True)]


def starts(key: jax.Array, *shape: int) -> jax.Array:
    return jax.random.uniform(key, (*shape, 2), minval=-1) * jnp.array([jnp.pi, 1.0])


def observe(state: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(state[..., 0]), jnp.sin(state[..., 0]), state[..., 1]], -1)


def step(state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Pendulum-v1 with a torque of 2 * action: (next state, reward)."""
    angle, speed, torque = state[..., 0], state[..., 1], 2 * jnp.clip(action[..., 0], -1, 1)
    cost = ((angle + jnp.pi) % (2 * jnp.pi) - jnp.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = jnp.clip(speed + (15 * jnp.sin(angle) + 3 * torque) * 0.05, -8, 8)
    return jnp.stack([angle + speed * 0.05, speed], -1), -cost


def evaluate(policy: Callable[[jax.Array], jax.Array]) -> float:
    """The mean return of 100 episodes."""
    first = starts(jax.random.key(99), 100)
    return float(jax.lax.scan(lambda s, _: step(s, policy(observe(s))), first, length=200)[1].sum(0).mean())
