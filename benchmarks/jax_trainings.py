"""The examples, beside the same trainings as single JAX programs."""

import functools
import time
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import jax
import numpy as np
from benchmarks import jax_ppo, jax_sac
from benchmarks.harness import Row, duration

from rltools_py.examples import ppo, sac


def beside_jax(name: str, example: ModuleType, peer: ModuleType, config: Any, seeds: int, target: float) -> Row:
    """The ratio leaves out JAX's compiling, and the note gives it with that. Our time includes the tracing."""
    start = time.perf_counter()
    compiled = jax.jit(functools.partial(peer.train, config)).lower(jax.random.key(0)).compile()
    compiling, rounds = time.perf_counter() - start, []
    for seed in range(seeds):
        start = time.perf_counter()
        trained = jax.block_until_ready(compiled(jax.random.key(seed)))
        middle = time.perf_counter()
        agent = example.train(replace(config, seed=seed))
        rounds.append((middle - start, time.perf_counter() - middle, peer.score(trained), agent.evaluate().mean()))
    theirs, ours, their_score, score = np.median(rounds, axis=0)
    note = f"{(theirs + compiling) / ours:.3g} with JAX's {duration(compiling)} of compiling. "
    return Row(name, ours, {"JAX": theirs}, target, f"{note}Median return {score:.0f}; JAX's {their_score:.0f}")


def rows() -> Iterator[Row]:
    for name, example, peer, seeds, target in ("PPO", ppo, jax_ppo, 7, 2.7), ("SAC", sac, jax_sac, 5, 1.6):
        config = example.Config(progress=False)
        yield beside_jax(
            f"{name} on Pendulum, whole; {config.total_steps:,} steps", example, peer, config, seeds, target
        )
