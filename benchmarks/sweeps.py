"""Sixteen seeds of the PPO example: a sweep on two cores, beside a loop over them and beside JAX's `vmap`."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import harness
from benchmarks.harness import Row, duration, timed

SEEDS = 16


def ours() -> dict[str, float]:
    from rltools_py import experiment
    from rltools_py.examples import ppo

    def train(seed: int, **changes: int) -> ppo.Agent:
        return ppo.train(ppo.Config(seed=seed, progress=False, **changes))

    start_up = timed(lambda: experiment.sweep(train, seeds=4, settings={"total_steps": [1]}, workers=2))
    works = {
        "sweep": lambda: experiment.sweep(train, seeds=SEEDS, workers=2),
        "in a row": lambda: [train(seed) for seed in range(SEEDS)],
    }
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(3)]
    return {name: sorted(each[name] for each in rounds)[1] for name in works} | {"start-up": start_up}


def jaxs() -> dict[str, float]:
    import jax
    from benchmarks import jax_ppo

    from rltools_py.examples import ppo

    keys, compiled = jax.random.split(jax.random.key(0), SEEDS), []
    train = jax.jit(jax.vmap(functools.partial(jax_ppo.train, ppo.Config())))
    compiling = timed(lambda: compiled.append(train.lower(keys).compile()))
    return {
        "vmap": min(timed(lambda: jax.block_until_ready(compiled[0](keys))) for _ in range(2)),
        "compiling": compiling,
    }


def rows() -> Iterator[Row]:
    """Both sides run in a new process, since JAX sizes its pool of threads by the cores that it starts on."""
    if len(harness.ALL_CORES) < 2:
        return
    with harness.cores(2):
        unlimited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
        times = json.loads(subprocess.check_output([sys.executable, "-m", __name__], env=unlimited))
    work, share = f"a `sweep` of {SEEDS} seeds of PPO on two cores", times["sweep"] / times["in a row"]
    note = f"{share:.2f} of their time in a row. Starting the workers takes {duration(times['start-up'])} more"
    yield Row(work, times["sweep"], {"the seeds in a row": times["in a row"]}, 1 / 0.6, note)
    note = f"JAX has both cores too, and compiles for {duration(times['compiling'])} more"
    yield Row(
        "that `sweep`, beside one program for all seeds", times["sweep"], {"JAX with vmap": times["vmap"]}, None, note
    )


if __name__ == "__main__":
    print(json.dumps(ours() | jaxs()))
