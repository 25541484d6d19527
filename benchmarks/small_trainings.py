"""Trainings on CartPole in which the cost of a call counts, beside single JAX programs."""

import copy
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from benchmarks import jax_cart_pole
from benchmarks.harness import Row
from benchmarks.jax_cart_pole import LATE_STEPS, Q_STEPS

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import ppo


def q_learning(hidden: Sequence[int], batch: int, seed: int) -> float:
    """With a batch of 1, the buffer holds only the newest step."""
    q, random = nn.MLP(4, hidden, 2, seed=seed), rlt.Random(seed)
    buffer = rlt.ReplayBuffer(4, 1, Q_STEPS if batch > 1 else 1, seed=seed)
    target, optimizer = copy.deepcopy(q), optim.Adam(q, 2.5e-4)

    @rlt.jit
    def act(observations: Any, epsilon: float) -> Any:
        return np.where(random.random(1) < epsilon, random.integers(2, size=1), q(observations).argmax(-1))

    @rlt.jit
    def step(epsilon: float) -> None:
        runner.collect(1, epsilon)
        rows = buffer.sample(batch)
        goals = rows.rewards + 0.99 * (1 - rows.terminated) * target(rows.next_observations).max(-1)
        values = q(rows.observations)[np.arange(batch), rows.actions[:, 0].astype(int)]
        optimizer.minimize(((values - goals) ** 2).mean())
        target.copy_from(q, 0.01)

    runner = rlt.OffPolicyRunner(envs.CartPole(1), act, buffer, seed=seed)
    train = rlt.jit(step.map)
    for epsilons in np.maximum(0.05, 1 - np.arange(Q_STEPS) / 10_000).reshape(-1, LATE_STEPS):
        train(epsilons)
        late = runner.episodes()
    return LATE_STEPS / len(late.returns)


def cart_pole_ppo(seed: int) -> float:
    sizes: dict[str, Any] = {"total_steps": 500_000, "steps": 128, "batch_size": 128, "epochs": 4}
    loss: dict[str, Any] = {"gamma": 0.99, "entropy_bonus": 0.01, "value_weight": 0.25, "value_clip": 0.2}
    config = ppo.Config(
        "cartpole", seed, activation="tanh", lr=2.5e-4, anneal_lr=True, normalize=False, progress=False, **sizes, **loss
    )
    return float(np.mean([score for _, score in ppo.train(config).curve[-40:]]))


def beside_jax(name: str, ours: Callable[[int], float], theirs: Callable[[jax.Array], Any], target: float) -> Row:
    """Without JAX's compiling, and with our tracing."""
    compiled, rounds = jax.jit(theirs).lower(jax.random.key(0)).compile(), []
    for seed in range(5):
        start = time.perf_counter()
        their_score = float(compiled(jax.random.key(seed)))
        middle = time.perf_counter()
        score = ours(seed)
        rounds.append((middle - start, time.perf_counter() - middle, their_score, score))
    their_time, our_time, their_score, score = np.median(rounds, axis=0)
    return Row(name, our_time, {"JAX": their_time}, target, f"Late episodes last {score:.0f}; JAX's {their_score:.0f}")


def rows() -> Iterator[Row]:
    for method, hidden, batch, target in (
        ("Q-learning", (64, 64), 1, 1.3),
        ("DQN", (32, 32), 32, 1.6),
        ("DQN", (120, 84), 128, 1.6),
    ):
        name = f"{method} on CartPole, whole; 4-{hidden[0]}-{hidden[1]}-2, batch {batch}, {Q_STEPS:,} updates"
        sides = (functools.partial(side, hidden, batch) for side in (q_learning, jax_cart_pole.q_learning))
        yield beside_jax(name, next(sides), next(sides), target)
    yield beside_jax("PPO on CartPole, whole; purejaxrl's settings", cart_pole_ppo, jax_cart_pole.ppo, 2)
