"""`collect` on the native environments, beside JAX scans that fill the same rollout, Gymnasium and EnvPool."""

from collections.abc import Iterator
from typing import Any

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


def jax_cart_poles(model: nn.Sequential, count: int, steps: int) -> Work:
    @jax.jit
    def collect(layers: jax_mlp.Layers, state: Any, key: jax.Array) -> Any:
        def step(state: Any, draws: Any) -> Any:
            (observations, age), (noise, start) = state, draws
            logits = jax_mlp.apply(layers, observations)
            actions = (logits + noise).argmax(-1)
            log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), actions[:, None], -1)[:, 0]
            _, speed, angle, spin = observations.T
            push = (20 * actions - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
            turning = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 / 1.1 * jnp.cos(angle) ** 2))
            reached = observations + 0.02 * jnp.stack(
                [speed, push - 0.05 / 1.1 * turning * jnp.cos(angle), spin, turning], -1
            )
            fell = (jnp.abs(reached[:, 0]) > 2.4) | (jnp.abs(reached[:, 2]) > np.pi / 15)
            ended = fell | (age + 1 >= 500)
            state = jnp.where(ended[:, None], start, reached), jnp.where(ended, 0, age + 1)
            return state, (observations, logits, actions, log_probs, jnp.ones(count), fell, ended, reached)

        key, for_noise, for_starts = jax.random.split(key, 3)
        noise = jax.random.gumbel(for_noise, (steps, count, 2))
        starts = jax.random.uniform(for_starts, (steps, count, 4), minval=-0.05, maxval=0.05)
        return *jax.lax.scan(step, state, (noise, starts)), key

    layers, key, state = jax_mlp.copy_of(model), jax.random.key(0), (jnp.zeros((count, 4)), jnp.zeros(count, jnp.int32))

    def work() -> None:
        nonlocal state, key
        state, rollout, key = collect(layers, state, key)
        jax.block_until_ready(rollout)

    return work


def cart_pole() -> Row:
    model = nn.MLP(4, [64, 64], 2, seed=0)
    runner = rlt.OnPolicyRunner(envs.CartPole(64), nn.CategoricalPolicy(model), 128, seed=0)
    name = "`collect`, CartPole, 4-64-64-2, 64 x 128; a step"
    return compare(name, runner.collect, {"JAX scan": jax_cart_poles(model, 64, 128)}, 2, per=64 * 128)


def in_numpy() -> Row:
    def reset(random: rlt.Random, count: int) -> Any:
        return random.uniform([-np.pi, -1], [np.pi, 1], (count, 2))

    def step(states: Any, actions: Any, random: rlt.Random) -> tuple[Any, Any, Any]:
        angle, speed, torque = states[:, 0], states[:, 1], 2 * actions[:, 0]
        costs = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
        return np.stack([angle + 0.05 * speed, speed], -1), -costs, np.zeros(len(states), bool)

    def observe(states: Any) -> Any:
        return np.stack([np.cos(states[:, 0]), np.sin(states[:, 0]), states[:, 1]], -1)

    written = envs.Functional(reset, step, (-1, 1), 64, observe=observe, step_limit=200)
    policy = nn.GaussianPolicy(nn.MLP(3, [64, 64], 1, seed=0))
    ours, built_in = (rlt.OnPolicyRunner(env, policy, 128, seed=0).collect for env in (written, envs.Pendulum(64)))
    name = "`collect`, a Pendulum written in NumPy, 64 x 128; a step"
    return compare(name, ours, {"our built-in one": built_in}, 0.9, per=64 * 128)


def pendulum() -> Row:
    model = nn.MLP(3, [64, 64], 1, seed=0)
    runner = rlt.OnPolicyRunner(envs.Pendulum(64), nn.GaussianPolicy(model), 128, seed=0)
    name, peers = "`collect`, Pendulum, 3-64-64-1, 64 x 128; a step", {"JAX scan": jax_collector(model, 64, 128)}
    return compare(name, runner.collect, peers, 1.5, per=64 * 128, flops=2 * 64 * (3 + 64 + 1))


def cheetah() -> Row:
    import envpool  # only here: the GPU's benchmarks use this file, also where there is no EnvPool

    name, policy = "HalfCheetah-v5", nn.GaussianPolicy(nn.MLP(17, [64, 64], 6, "tanh", seed=0), -1.0)
    kinds = envs.MuJoCo(name, 8), envs.make(name, 8), envpool.make_gymnasium(name, num_envs=8, num_threads=1)
    ours, on_gymnasium, on_envpool = (rlt.OnPolicyRunner(env, policy, 125, seed=0).collect for env in kinds)
    peers = {"our runner on Gymnasium's": on_gymnasium, "on EnvPool's": on_envpool}
    return compare("`collect`, 8 HalfCheetahs; a step", ours, peers, 1.9, per=8 * 125)


def rows() -> Iterator[Row]:
    yield from (make() for make in (pendulum, cart_pole, in_numpy, cheetah))
