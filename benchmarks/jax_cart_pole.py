"""Small trainings on CartPole, each as one JAX program. Each gives the mean length of its late episodes.

JAX gets every break: its noise is drawn outside the loops, and Adam works on one flat vector.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from benchmarks.jax_mlp import Layers, apply

Q_STEPS, LATE_STEPS, PPO_ITERATIONS = 20_000, 5000, 977


def mlp(key: jax.Array, *widths: int) -> Layers:
    sizes = zip(jax.random.split(key, len(widths) - 1), itertools.pairwise(widths), strict=True)
    return [(jax.random.uniform(k, (i, o), minval=-1) * i**-0.5, jnp.zeros(o)) for k, (i, o) in sizes]


def starts(key: jax.Array, *shape: int) -> jax.Array:
    return jax.random.uniform(key, (*shape, 4), minval=-0.05, maxval=0.05)


def cart_pole(state: jax.Array, age: jax.Array, action: jax.Array, fresh: jax.Array) -> Any:
    """The next state, its age, the state that was reached, whether the pole fell, and whether the episode ended."""
    _, speed, angle, spin = jnp.moveaxis(state, -1, 0)
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = (20.0 * action - 10 + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    reached = state + 0.02 * jnp.stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn], -1)
    fell = (jnp.abs(reached[..., 0]) > 2.4) | (jnp.abs(reached[..., 2]) > 0.20944)
    ended = fell | (age >= 499)
    return jnp.where(ended[..., None], fresh, reached), jnp.where(ended, 0, age + 1), reached, fell, ended


def ppo_loss(weights: Any, x: Any, actions: Any, old: Any, advantages: Any, returns: Any, before: Any) -> Any:
    logs, values = jax.nn.log_softmax(apply(weights[0], x, jnp.tanh)), apply(weights[1], x, jnp.tanh)[:, 0]
    ratio = jnp.exp(jnp.where(actions, logs[:, 1], logs[:, 0]) - old)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
    errors = jnp.maximum((values - returns) ** 2, (before + (values - before).clip(-0.2, 0.2) - returns) ** 2)
    return (0.25 * errors - gain + 0.01 * (jnp.exp(logs) * logs).sum(-1)).mean()


def ppo(key: jax.Array) -> Any:
    """With purejaxrl's settings: 4 x 128 steps, 4 epochs of 4 minibatches, and 64-64 tanh networks."""
    adam = optax.adam(lambda count: 2.5e-4 * (1 - count // 16 / PPO_ITERATIONS))
    adam = optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), adam))

    def iteration(carry: Any, key: jax.Array) -> Any:
        (weights, moments, state, age), keys = carry, jax.random.split(key, 6)

        def act(carry: Any, drawn: Any) -> Any:
            logits = apply(weights[0], carry[0], jnp.tanh)
            action = logits[:, 1] - logits[:, 0] > drawn[0]
            state, age, _, _, ended = cart_pole(carry[0], carry[1], action, drawn[1])
            return (state, age), (carry[0], action, logits, ended)

        def back(later: Any, row: Any) -> Any:
            return (row[0] + 0.99 * 0.95 * ~row[1] * later,) * 2

        def update(carry: Any, rows: jax.Array) -> Any:
            changes, moments = adam.update(jax.grad(ppo_loss)(carry[0], *(a[rows] for a in data)), carry[1])
            return (optax.apply_updates(carry[0], changes), moments), None

        drawn = jax.random.logistic(keys[0], (128, 4)), starts(keys[1], 128, 4)
        (state, age), (x, actions, logits, ended) = jax.lax.scan(act, (state, age), drawn)
        values = apply(weights[1], jnp.concatenate([x, state[None]]), jnp.tanh)[..., 0]
        deltas, logs = 1 + 0.99 * ~ended * values[1:] - values[:-1], jax.nn.log_softmax(logits)
        advantages = jax.lax.scan(back, jnp.zeros(4), (deltas, ended), reverse=True)[1]
        old = jnp.where(actions, logs[..., 1], logs[..., 0])
        columns = x, actions, old, advantages, advantages + values[:-1], values[:-1]
        data = [a.reshape(512, *a.shape[2:]) for a in columns]
        order = jax.vmap(lambda key: jax.random.permutation(key, 512))(keys[2:]).reshape(16, 128)
        return (*jax.lax.scan(update, (weights, moments), order)[0], state, age), ended.sum()

    keys = jax.random.split(key, 4)
    weights = mlp(keys[0], 4, 64, 64, 2), mlp(keys[1], 4, 64, 64, 1)
    carry = weights, adam.init(weights), starts(keys[2], 4), jnp.zeros(4, int)
    return 512 * 50 / jax.lax.scan(iteration, carry, jax.random.split(keys[3], PPO_ITERATIONS))[1][-50:].sum()


def q_loss(weights: Layers, target: Layers, rows: jax.Array) -> Any:
    goals = 1 + 0.99 * (1 - rows[:, 9]) * apply(target, rows[:, 4:8]).max(-1)
    values = apply(weights, rows[:, :4])
    return ((jnp.where(rows[:, 8], values[:, 1], values[:, 0]) - goals) ** 2).mean()


def q_learning(hidden: Sequence[int], batch: int, key: jax.Array) -> Any:
    """One environment, and an update at each step. With a batch of 1, it learns from the newest step."""
    adam, keys = optax.flatten(optax.adam(2.5e-4)), jax.random.split(key, 6)

    def step(carry: Any, drawn: Any) -> Any:
        (weights, target, moments, table, state, age), (t, coin, guess, fresh, picks) = carry, drawn
        action = jnp.where(coin < jnp.maximum(0.05, 1 - t / 10_000), guess, apply(weights, state).argmax())
        following, age, reached, fell, ended = cart_pole(state, age, action, fresh)
        row = jnp.concatenate([state, reached, jnp.array([action, fell], float)])
        table = table.at[t].set(row) if batch > 1 else table
        rows = table[(picks * (t + 1)).astype(int)] if batch > 1 else row[None]
        changes, moments = adam.update(jax.grad(q_loss)(weights, target, rows), moments)
        weights = optax.apply_updates(weights, changes)
        return (weights, optax.incremental_update(weights, target, 0.01), moments, table, following, age), ended

    weights = mlp(keys[0], 4, *hidden, 2)
    carry = weights, weights, adam.init(weights), jnp.zeros((Q_STEPS, 10)), starts(keys[1]), 0
    coins, guesses = jax.random.uniform(keys[2], (Q_STEPS,)), jax.random.randint(keys[3], (Q_STEPS,), 0, 2)
    drawn = jnp.arange(Q_STEPS), coins, guesses, starts(keys[4], Q_STEPS), jax.random.uniform(keys[5], (Q_STEPS, batch))
    return LATE_STEPS / jax.lax.scan(step, carry, drawn)[1][-LATE_STEPS:].sum()
