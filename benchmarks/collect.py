"""`collect` on Pendulum, beside a jitted JAX scan that fills the same rollout."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import jax_mlp
from benchmarks.harness import Row, Work, compare

import rltools_py as rlt
from rltools_py import envs, nn


def observe(angle: jax.Array, speed: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), speed], axis=-1)


def jax_collector(model: nn.Sequential, count: int, steps: int) -> Work:
    @jax.jit
    def collect(layers: jax_mlp.Layers, log_std: jax.Array, state: Any, key: jax.Array) -> Any:
        def step(state: Any, draws: Any) -> Any:
            (angle, speed, age), (noise, start) = state, draws
            observations = observe(angle, speed)
            means = jax_mlp.apply(layers, observations)
            actions = means + jnp.exp(log_std) * noise
            log_probs = (-0.5 * noise**2 - log_std - 0.5 * jnp.log(2 * jnp.pi)).sum(-1)
            torque = 2 * jnp.clip(actions[:, 0], -1, 1)
            cost = ((angle + jnp.pi) % (2 * jnp.pi) - jnp.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
            speed = jnp.clip(speed + (15 * observations[:, 1] + 3 * torque) * 0.05, -8, 8)
            angle, ended = angle + 0.05 * speed, age + 1 >= 200
            state = (
                jnp.where(ended, jnp.pi * start[0], angle),
                jnp.where(ended, start[1], speed),
                jnp.where(ended, 0, age + 1),
            )
            return state, (observations, means, actions, log_probs, -cost, ended, observe(angle, speed))

        # Drawing everything ahead of the scan is faster in JAX than drawing at each step.
        key, for_noise, for_starts = jax.random.split(key, 3)
        noise = jax.random.normal(for_noise, (steps, count, 1))
        starts = jax.random.uniform(for_starts, (steps, 2, count), minval=-1)
        return *jax.lax.scan(step, state, (noise, starts)), key

    layers, log_std, key = jax_mlp.copy_of(model), jnp.zeros(1), jax.random.key(0)
    state = (jnp.linspace(-3, 3, count), jnp.zeros(count), jnp.zeros(count, jnp.int32))

    def work() -> None:
        nonlocal state, key
        state, rollout, key = collect(layers, log_std, state, key)
        jax.block_until_ready(rollout)

    return work


def on_gymnasium() -> Row:
    bare, actions = gymnasium.make_vec("Pendulum-v1", 16), np.zeros((16, 1), np.float32)
    runner = rlt.OnPolicyRunner(gymnasium.make_vec("Pendulum-v1", 16), nn.GaussianPolicy(nn.MLP(3, [64, 64], 1)), 201)
    bare.reset()

    def step_alone() -> None:
        for _ in range(201):
            bare.step(actions)

    name = "`collect`, 16 Gymnasium Pendulums; a step of all"
    return compare(name, runner.collect, {"stepping them with no policy": step_alone}, 1 / 1.1, per=201)


def rows() -> Iterator[Row]:
    for count, steps, target in ((64, 128, 1.5), (1024, 32, 1.3), (4, 1024, None)):
        model = nn.MLP(3, [64, 64], 1, seed=0)
        runner = rlt.OnPolicyRunner(envs.Pendulum(count), nn.GaussianPolicy(model), steps, seed=0)
        peers = {"JAX scan": jax_collector(model, count, steps)}
        name = f"`collect`, Pendulum, 3-64-64-1, {count:,} x {steps:,}; a step"
        yield compare(name, runner.collect, peers, target, per=count * steps, flops=2 * 64 * (3 + 64 + 1))
    yield on_gymnasium()
