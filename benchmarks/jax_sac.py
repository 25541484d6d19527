"""The SAC example as one JAX program."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from benchmarks.jax_mlp import apply
from benchmarks.jax_pendulum import evaluate, mlp, observe, starts, step

from rltools_py.examples import sac


def sample(actor: Any, x: jax.Array, noise: jax.Array) -> Any:
    out = apply(actor, x)
    log_std = jnp.clip(out[..., 1:], -20, 2)
    action = jnp.tanh(out[..., :1] + jnp.exp(log_std) * noise)
    return action, (-0.5 * noise**2 - log_std - 0.9189385 - jnp.log(1 - action**2 + 1e-6)).sum(-1)


def values(critics: Any, x: jax.Array, actions: jax.Array) -> Any:
    return [apply(critic, jnp.concatenate([x, actions], -1))[:, 0] for critic in critics]


def descend(c: sac.Config, loss: Any, weights: Any, adam: Any) -> Any:
    changes, adam = optax.adam(c.lr).update(jax.grad(loss)(weights), adam)
    return optax.apply_updates(weights, changes), adam


def update(c: sac.Config, learner: Any, batch: jax.Array, noise: jax.Array) -> Any:
    (actor, log_alpha), critics, targets, actor_adam, critic_adam = learner
    x, actions, rewards, following, alpha = batch[:, :3], batch[:, 3:4], batch[:, 4], batch[:, 5:], jnp.exp(log_alpha)
    chosen, log_probs = sample(actor, following, noise[0])
    goals = rewards + c.gamma * (jnp.minimum(*values(targets, following, chosen)) - alpha * log_probs)

    def critic_loss(critics: Any) -> Any:
        return sum(0.5 * ((q - goals) ** 2).mean() for q in values(critics, x, actions))

    critics, critic_adam = descend(c, critic_loss, critics, critic_adam)

    def actor_loss(weights: Any) -> Any:
        chosen, log_probs = sample(weights[0], x, noise[1])
        excess = jax.lax.stop_gradient(log_probs.mean() - 1)
        return (alpha * log_probs - jnp.minimum(*values(critics, x, chosen))).mean() - weights[1] * excess

    weights, actor_adam = descend(c, actor_loss, (actor, log_alpha), actor_adam)
    return weights, critics, optax.incremental_update(critics, targets, c.tau), actor_adam, critic_adam


def train(c: sac.Config, key: jax.Array) -> Any:
    keys = jax.random.split(key, 8)
    weights = mlp(keys[0], 3, *c.hidden, 2), jnp.zeros(())
    critics = [mlp(key, 4, *c.hidden, 1) for key in keys[1:3]]
    learner = weights, critics, critics, optax.adam(c.lr).init(weights), optax.adam(c.lr).init(critics)
    draws = (  # all at once, which is faster than in the loop
        jnp.arange(c.total_steps),
        starts(keys[3], c.total_steps),
        jax.random.uniform(keys[4], (c.total_steps, c.batch_size)),
        jax.random.normal(keys[5], (c.total_steps, 2, c.batch_size + 1, 1)),
    )

    def advance(warm: bool) -> Any:
        def body(carry: Any, draw: Any) -> Any:
            (learner, buffer, state), (index, fresh, uniform, noise) = carry, draw
            x = observe(state)
            action = sample(learner[0][0], x, noise[0, -1])[0] if warm else 2 * uniform[:1] - 1
            reached, reward = step(state, action)
            buffer = buffer.at[index].set(jnp.concatenate([x, action, reward[None], observe(reached)]))
            if warm:
                learner = update(c, learner, buffer[(uniform * (index + 1)).astype(int)], noise[:, :-1])
            return (learner, buffer, jnp.where(index % 200 == 199, fresh, reached)), None

        return body

    carry = learner, jnp.zeros((c.total_steps, 8)), starts(keys[6])
    carry, _ = jax.lax.scan(advance(False), carry, [a[: c.warmup_steps] for a in draws])
    return jax.lax.scan(advance(True), carry, [a[c.warmup_steps :] for a in draws])[0][0][0][0]


def score(actor: Any) -> float:
    return evaluate(lambda x: sample(actor, x, 0.0)[0])
