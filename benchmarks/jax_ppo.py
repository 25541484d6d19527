"""The PPO example as one JAX program.

JAX gets every break: noise is drawn and the critic is run outside the step loop, and Adam works on one flat vector.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from benchmarks.jax_mlp import apply
from benchmarks.jax_pendulum import evaluate, mlp, observe, starts, step

from rltools_py.examples import ppo


def adam_for(c: ppo.Config) -> Any:
    return optax.flatten(optax.chain(optax.clip_by_global_norm(c.max_grad_norm), optax.adam(c.lr)))


def normalize(moments: Any, x: jax.Array) -> Any:
    return jnp.clip((x - moments[1]) * jax.lax.rsqrt(moments[2] + 1e-8), -10, 10)


def merge(moments: Any, x: jax.Array) -> Any:
    count, mean, variance = moments
    share, delta = len(x) / (count + len(x)), x.mean(0) - mean
    variance = (1 - share) * variance + share * x.var(0) + share * (1 - share) * delta**2
    return count + len(x), mean + share * delta, variance


def loss(
    c: ppo.Config,
    weights: Any,
    x: jax.Array,
    actions: jax.Array,
    old: jax.Array,
    advantages: jax.Array,
    returns: jax.Array,
) -> Any:
    z = (actions - apply(weights["actor"], x)) * jnp.exp(-weights["log_std"])
    ratio = jnp.exp((-0.5 * z**2 - weights["log_std"]).sum(-1) - old)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - c.clip, 1 + c.clip) * advantages).mean()
    return c.value_weight * ((apply(weights["critic"], x)[:, 0] - returns) ** 2).mean() - gain


def update(c: ppo.Config, carry: Any, batch: Any) -> Any:
    changes, adam = adam_for(c).update(jax.grad(loss, 1)(c, carry[0], *batch), carry[1])
    return (optax.apply_updates(carry[0], changes), adam), None


def iteration(c: ppo.Config, carry: Any, key: jax.Array) -> Any:
    (weights, adam, moments, state, age), size = carry, c.steps * c.num_envs
    keys = jax.random.split(key, 2 + c.epochs)
    noise = jax.random.normal(keys[0], (c.steps, c.num_envs, 1))
    ended = (age + 1 + jnp.arange(c.steps)) % 200 == 0

    def act(state: jax.Array, inputs: Any) -> Any:
        noise, fresh, ended = inputs
        raw = observe(state)
        action = apply(weights["actor"], normalize(moments, raw)) + jnp.exp(weights["log_std"]) * noise
        reached, reward = step(state, action)
        return jnp.where(ended, fresh, reached), (raw, action, reward, reached)

    state, (raw, actions, rewards, reached) = jax.lax.scan(
        act, state, (noise, starts(keys[1], c.steps, c.num_envs), ended)
    )
    x = normalize(moments, raw)
    values = apply(weights["critic"], x)[..., 0]
    last = jnp.nonzero(ended.at[-1].set(True), size=c.steps // 200 + 2, fill_value=c.steps - 1)[0]
    following = (
        jnp.roll(values, -1, 0)
        .at[last]
        .set(apply(weights["critic"], normalize(moments, observe(reached[last])))[..., 0])
    )

    def back(later: Any, row: Any) -> Any:
        return (row[0] + c.gamma * c.lam * ~row[1] * later,) * 2

    advantages = jax.lax.scan(
        back, jnp.zeros(c.num_envs), (rewards + c.gamma * following - values, ended), reverse=True
    )[1]
    old = (-0.5 * noise**2 - weights["log_std"]).sum(-1)
    data = [a.reshape(size, *a.shape[2:]) for a in (x, actions, old, advantages, advantages + values)]

    order = jax.vmap(lambda key: jax.random.permutation(key, size))(keys[2:]).reshape(-1, c.batch_size)
    (weights, adam), _ = jax.lax.scan(
        lambda carry, rows: update(c, carry, [a[rows] for a in data]), (weights, adam), order
    )
    return (weights, adam, merge(moments, raw.reshape(size, 3)), state, age + c.steps), None


def train(c: ppo.Config, key: jax.Array) -> Any:
    keys = jax.random.split(key, 4)
    weights = {
        "actor": mlp(keys[0], 3, *c.hidden, 1),
        "critic": mlp(keys[1], 3, *c.hidden, 1),
        "log_std": jnp.log(jnp.full(1, c.initial_std)),
    }
    carry = weights, adam_for(c).init(weights), (0.0, jnp.zeros(3), jnp.ones(3)), starts(keys[2], c.num_envs), 0
    carry, _ = jax.lax.scan(
        functools.partial(iteration, c), carry, jax.random.split(keys[3], -(-c.total_steps // (c.steps * c.num_envs)))
    )
    return carry[0]["actor"], carry[2]


def score(trained: Any) -> float:
    actor, moments = trained
    return evaluate(lambda x: apply(actor, normalize(moments, x)))
