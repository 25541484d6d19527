"""The PPO example as one JAX program.

JAX gets every break: noise is drawn and the critic is run outside the step loop, and Adam works on one flat vector.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from benchmarks.jax_mlp import apply
from benchmarks.jax_pendulum import evaluate, mlp, observe, starts, step

from rltools_py.examples import ppo

C = ppo.Config(progress=False)
ROWS = C.steps * C.num_envs
ADAM = optax.flatten(optax.chain(optax.clip_by_global_norm(C.max_grad_norm), optax.adam(C.lr)))


def normalize(moments: Any, x: jax.Array) -> Any:
    return jnp.clip((x - moments[1]) * jax.lax.rsqrt(moments[2] + 1e-8), -10, 10)


def merge(moments: Any, x: jax.Array) -> Any:
    count, mean, variance = moments
    share, delta = len(x) / (count + len(x)), x.mean(0) - mean
    variance = (1 - share) * variance + share * x.var(0) + share * (1 - share) * delta**2
    return count + len(x), mean + share * delta, variance


def loss(
    weights: Any, x: jax.Array, actions: jax.Array, old: jax.Array, advantages: jax.Array, returns: jax.Array
) -> Any:
    z = (actions - apply(weights["actor"], x)) * jnp.exp(-weights["log_std"])
    ratio = jnp.exp((-0.5 * z**2 - weights["log_std"]).sum(-1) - old)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - C.clip, 1 + C.clip) * advantages).mean()
    return C.value_weight * ((apply(weights["critic"], x)[:, 0] - returns) ** 2).mean() - gain


def iteration(carry: Any, key: jax.Array) -> Any:
    weights, adam, moments, state, age = carry
    keys = jax.random.split(key, 2 + C.epochs)
    noise = jax.random.normal(keys[0], (C.steps, C.num_envs, 1))
    ended = (age + 1 + jnp.arange(C.steps)) % 200 == 0

    def act(state: jax.Array, inputs: Any) -> Any:
        noise, fresh, ended = inputs
        raw = observe(state)
        action = apply(weights["actor"], normalize(moments, raw)) + jnp.exp(weights["log_std"]) * noise
        reached, reward = step(state, action)
        return jnp.where(ended, fresh, reached), (raw, action, reward, reached)

    state, (raw, actions, rewards, reached) = jax.lax.scan(
        act, state, (noise, starts(keys[1], C.steps, C.num_envs), ended)
    )
    x = normalize(moments, raw)
    values = apply(weights["critic"], x)[..., 0]
    last = jnp.nonzero(ended.at[-1].set(True), size=C.steps // 200 + 2, fill_value=C.steps - 1)[0]
    following = (
        jnp.roll(values, -1, 0)
        .at[last]
        .set(apply(weights["critic"], normalize(moments, observe(reached[last])))[..., 0])
    )

    def back(later: Any, row: Any) -> Any:
        return (row[0] + C.gamma * C.lam * ~row[1] * later,) * 2

    advantages = jax.lax.scan(
        back, jnp.zeros(C.num_envs), (rewards + C.gamma * following - values, ended), reverse=True
    )[1]
    old = (-0.5 * noise**2 - weights["log_std"]).sum(-1)
    data = [a.reshape(ROWS, *a.shape[2:]) for a in (x, actions, old, advantages, advantages + values)]

    def update(carry: Any, rows: jax.Array) -> Any:
        changes, adam = ADAM.update(jax.grad(loss)(carry[0], *(a[rows] for a in data)), carry[1])
        return (optax.apply_updates(carry[0], changes), adam), None

    order = jax.vmap(lambda key: jax.random.permutation(key, ROWS))(keys[2:]).reshape(-1, C.batch_size)
    (weights, adam), _ = jax.lax.scan(update, (weights, adam), order)
    return (weights, adam, merge(moments, raw.reshape(ROWS, 3)), state, age + C.steps), None


def train(key: jax.Array) -> Any:
    keys = jax.random.split(key, 4)
    weights = {
        "actor": mlp(keys[0], 3, 64, 64, 1),
        "critic": mlp(keys[1], 3, 64, 64, 1),
        "log_std": jnp.log(jnp.full(1, C.initial_std)),
    }
    carry = weights, ADAM.init(weights), (0.0, jnp.zeros(3), jnp.ones(3)), starts(keys[2], C.num_envs), 0
    carry, _ = jax.lax.scan(iteration, carry, jax.random.split(keys[3], -(-C.total_steps // ROWS)))
    return carry[0]["actor"], carry[2]


def score(trained: Any) -> float:
    actor, moments = trained
    return evaluate(lambda x: apply(actor, normalize(moments, x)))
