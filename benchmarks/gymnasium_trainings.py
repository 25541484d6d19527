"""The examples beside Stable-Baselines3, on the same Gymnasium environment and on its native form."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from benchmarks import sb3_trainings
from benchmarks.harness import ALL_CORES, Row, cores, duration, timed
from benchmarks.learning import PPO_ON_MUJOCO, score

import rltools_py as rlt
from rltools_py.examples import ppo, sac


def on_pendulum(name: str, example: ModuleType) -> Row:
    """SB3 trains once, and waits for ours every ten seconds, so that both meet the same conditions."""
    native = example.Config(progress=False)
    config, due, turns = replace(native, env="Pendulum-v1"), 0.0, []

    def take_a_turn(*_: object) -> bool:
        nonlocal due
        if time.perf_counter() > due:
            turns.append((timed(lambda: example.train(config)), timed(lambda: example.train(native))))
            due = time.perf_counter() + 10
        return True

    peer = timed(lambda: sb3_trainings.train(config, take_a_turn)) - sum(map(sum, turns))
    ours, natively = map(statistics.mean, zip(*turns, strict=True))
    note = f"With our native Pendulum instead: {duration(natively)}, a ratio of {peer / natively:.3g}"
    return Row(f"{name} on Gymnasium's Pendulum, whole; {config.total_steps:,} steps", ours, {"SB3": peer}, None, note)


def on_cheetah() -> Iterator[Row]:
    name = "HalfCheetah-v5"
    config = ppo.Config(env=name, progress=False, **PPO_ON_MUJOCO | {"total_steps": 997_376})
    start = time.perf_counter()
    model = sb3_trainings.train(config)
    peer = {"SB3": time.perf_counter() - start}
    their_score = score(sb3_trainings.gymnasium_env(name), sb3_trainings.actor(model))

    def row(work: str, env: str, target: float | None) -> Row:
        start = time.perf_counter()
        agent = ppo.train(replace(config, env=env))
        seconds = time.perf_counter() - start
        ours = score(sb3_trainings.gymnasium_env(name), lambda observation, _: agent.act(observation))
        return Row(work, seconds, peer, target, f"Return on Gymnasium's {ours:,.0f}; SB3's {their_score:,.0f}")

    yield row(f"PPO on Gymnasium's HalfCheetah, whole; {config.total_steps:,} steps", name, None)
    yield row("that PPO, but we step our native HalfCheetah", f"mujoco/{name}", 7)
    if len(ALL_CORES) > 1:
        with cores(2):
            rlt.set_num_threads(2)
            yield row("that PPO, on our native HalfCheetah and two cores", f"mujoco/{name}", 12)
            rlt.set_num_threads(1)


def rows() -> Iterator[Row]:
    sb3_trainings.warm_up()
    yield on_pendulum("PPO", ppo)
    yield on_pendulum("SAC", sac)
    yield from on_cheetah()
