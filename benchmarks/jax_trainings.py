"""The examples, beside the same trainings as single JAX programs. JAX's compile time is not counted."""

import time
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import jax
import numpy as np
from benchmarks import jax_ppo, jax_sac
from benchmarks.harness import Row

from rltools_py.examples import ppo, sac


def beside_jax(name: str, example: ModuleType, peer: ModuleType, seeds: int, target: float) -> Row:
    compiled = jax.jit(peer.train).lower(jax.random.key(0)).compile()
    rounds = []
    for seed in range(seeds):
        start = time.perf_counter()
        trained = jax.block_until_ready(compiled(jax.random.key(seed)))
        middle = time.perf_counter()
        agent = example.train(replace(peer.C, seed=seed))
        rounds.append((middle - start, time.perf_counter() - middle, peer.score(trained), agent.evaluate().mean()))
    theirs, ours, their_score, score = np.median(rounds, axis=0)
    return Row(name, ours, {"JAX": theirs}, target, f"median return {score:.0f}; JAX's {their_score:.0f}")


def rows() -> Iterator[Row]:
    yield beside_jax("the PPO example, whole", ppo, jax_ppo, 7, 2.7)
    yield beside_jax("the SAC example, whole", sac, jax_sac, 5, 1.5)
