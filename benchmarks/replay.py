"""Adding to and sampling from full buffers, at a batch of 256."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from benchmarks import replay_peers as peers
from benchmarks.harness import Row, compare
from benchmarks.replay_peers import BATCH, Step

import rltools_py as rlt
from rltools_py.integrations import sb3


def make_step(observation: np.ndarray, action: object) -> Step:
    flags = {"terminated": False, "truncated": False}
    return {"obs": observation, "act": action, "rew": 1.0, "next_obs": observation.copy(), **flags}


def vectors(observations: int, actions: int, dtype: str = "float32") -> Step:
    return make_step(np.ones(observations, dtype), np.ones(actions, dtype))


def row_bytes(step: Step) -> int:
    return sum(np.asarray(value).nbytes for value in step.values())


def filled(step: Step, capacity: int, sampler: rlt.Prioritized | None = None) -> rlt.ReplayBuffer:
    buffer = rlt.ReplayBuffer(len(step["obs"]), len(step["act"]), capacity, sampler=sampler, seed=0)
    chunk = [np.repeat(np.asarray(value)[None], 10_000, axis=0) for value in step.values()]
    while not buffer.full:
        buffer.extend(*chunk)
    return buffer


def ours(step: Step, capacity: int) -> SimpleNamespace:
    buffer, (obs, act, rew, next_obs, terminated, truncated) = filled(step, capacity), step.values()
    return SimpleNamespace(
        add=lambda: buffer.add(obs, act, rew, next_obs, terminated, truncated),
        sample=lambda: buffer.sample(BATCH),
    )


def ours_by_name(step: Step, capacity: int) -> SimpleNamespace:
    buffer = rlt.DictReplayBuffer(capacity, seed=0)
    while not buffer.full:
        buffer.add(step)
    return SimpleNamespace(add=lambda: buffer.add(step), sample=lambda: buffer.sample(BATCH))


def beside_all(name: str, our: SimpleNamespace, step: Step, capacity: int, **targets: float) -> Iterator[Row]:
    theirs = {peer: make(step, capacity) for peer, make in peers.UNIFORM.items()}
    for method, target in targets.items():
        works = {peer: getattr(buffer, method) for peer, buffer in theirs.items()}
        moved = 2 * row_bytes(step) * (BATCH if method == "sample" else 1)
        yield compare(f"`{method}`; {name}", getattr(our, method), works, target, moved=moved)


def prioritized() -> Row:
    step, priorities = vectors(17, 6), np.random.default_rng(0).random(BATCH) + 0.01
    buffer = filled(step, 10**6, rlt.Prioritized())
    works = {name: make(step, 10**6, priorities).update for name, make in peers.PRIORITIZED.items()}
    name = "prioritized `sample` and `update_priorities`; 17, 6, a million rows"

    def update() -> None:
        buffer.update_priorities(buffer.sample(BATCH).indices, priorities)

    return compare(name, update, works, 8, moved=2 * BATCH * row_bytes(step))


def inside_sb3(count: int = 8) -> Iterator[Row]:
    spaces = [gymnasium.spaces.Box(-1, 1, (width,)) for width in (17, 6)]
    obs, action, reward = (np.ones(shape, np.float32) for shape in ((count, 17), (count, 6), count))
    step = obs, obs, action, reward, np.zeros(count, bool), [{}] * count
    our, their = (kind(10**6, *spaces, "cpu", count) for kind in (sb3.ReplayBuffer, peers.sb3.ReplayBuffer))
    while not their.full:
        our.add(*step)
        their.add(*step)
    name = f"our buffer for SB3, {count} environments; 17, 6, a million rows"
    yield compare(f"`add`; {name}", lambda: our.add(*step), {"SB3": lambda: their.add(*step)}, None)
    yield compare(f"`sample`; {name}", lambda: our.sample(BATCH), {"SB3": lambda: their.sample(BATCH)}, None)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def growth() -> Iterator[Row]:
    step = vectors(17, 6)
    for kind, sampler in (("uniform", None), ("prioritized", rlt.Prioritized())):
        small, before = filled(step, 10**6, sampler), resident_bytes()
        large = filled(step, 10**7, sampler)
        extra = (resident_bytes() - before) / (10**7 * 43 * 4) - 1
        works = [lambda buffer=buffer: buffer.sample(BATCH) for buffer in (large, small)]
        row = compare(f"{kind} `sample`; 17, 6, ten million rows", works[0], {"ours at a million": works[1]}, None)
        row.note = f"memory is {extra:.1%} above the data"
        yield row
        del small, large, works


def rows() -> Iterator[Row]:
    step = vectors(17, 6)
    yield from beside_all("17, 6, a million rows", ours(step, 10**6), step, 10**6, add=4, sample=3.5)
    step = vectors(376, 17)
    yield from beside_all("376, 17, 200,000 rows", ours(step, 200_000), step, 200_000, add=2, sample=1.3)
    yield prioritized()
    step = vectors(17, 6, "float64")
    yield from beside_all("17, 6, float64 inputs", ours(step, 10**6), step, 10**6, add=1)
    step = {name: torch.from_numpy(x) if np.ndim(x) else x for name, x in vectors(17, 6).items()}
    yield from beside_all("17, 6, torch inputs", ours(step, 10**6), step, 10**6, add=1)
    step = make_step(np.ones((84, 84, 4), np.uint8), 1)
    name = "`DictReplayBuffer`, 84 x 84 x 4 frames, 20,000 rows"
    yield from beside_all(name, ours_by_name(step, 20_000), step, 20_000, add=1, sample=1)
    yield from inside_sb3()
    yield from growth()
