"""Adding to and sampling from full buffers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks import replay_peers as peers
from benchmarks.harness import Row, compare
from benchmarks.replay_peers import BATCH, CAPACITY, STEP

import rltools_py as rlt

RANDOM = np.random.default_rng(0)
ROW_BYTES = sum(array.nbytes for array in peers.ROW.values())


def filled(sampler: rlt.Prioritized | None = None) -> rlt.ReplayBuffer:
    buffer = rlt.ReplayBuffer(len(STEP["obs"]), len(STEP["act"]), CAPACITY, sampler=sampler, seed=0)
    for chunk in peers.CHUNKS:
        buffer.extend(*chunk.values())
    return buffer


def uniform() -> Iterator[Row]:
    buffer, (obs, act, rew, next_obs, terminated, truncated) = filled(), STEP.values()
    theirs = {name: make() for name, make in peers.UNIFORM.items()}
    yield compare(
        "`add`; 17 observations, 6 actions, a million rows",
        lambda: buffer.add(obs, act, rew, next_obs, terminated, truncated),
        {name: peer.add for name, peer in theirs.items()},
        4,
    )
    works = {name: peer.sample for name, peer in theirs.items()}
    yield compare("`sample` of 256; the same", lambda: buffer.sample(BATCH), works, 3.5, moved=2 * BATCH * ROW_BYTES)


def prioritized() -> Row:
    buffer, priorities = filled(rlt.Prioritized()), RANDOM.random(BATCH) + 0.01
    works = {name: make(priorities).update for name, make in peers.PRIORITIZED.items()}

    def update() -> None:
        buffer.update_priorities(buffer.sample(BATCH).indices, priorities)

    name = "prioritized `sample` and `update_priorities`; the same"
    return compare(name, update, works, 8, moved=2 * BATCH * ROW_BYTES)


def stacks() -> Row:
    count = 20_000
    frames = RANDOM.integers(0, 256, (count + 4, 84, 84), np.uint8)
    whole = np.ascontiguousarray(np.moveaxis(np.lib.stride_tricks.sliding_window_view(frames, 4, 0), -1, 1))
    buffer = rlt.ReplayBuffer((4, 84, 84), 1, count, observation_dtype="uint8", frame_stack=True, seed=0)
    buffer.extend(whole[:-1], np.zeros((count, 1)), np.zeros(count), whole[1:], np.zeros(count))

    def theirs() -> Any:
        rows = RANDOM.integers(count, size=32)
        return whole[rows], whole[rows + 1]

    row = compare("sampling 32 Atari stacks and their next ones", lambda: buffer.sample(32), {"NumPy": theirs}, 1)
    held = sum(np.asarray(array).nbytes for array in buffer.state_dict().values())
    row.note = f"{held / count / frames[0].nbytes:.2f} frames of memory a step"
    return row


def rows() -> Iterator[Row]:
    yield from uniform()
    yield prioritized()
    yield stacks()
