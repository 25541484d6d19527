"""Late priorities, offline names, other processes, and rows that move between buffers."""

import enum
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, python, same


def numbered(buffer, numbers, ends=()):
    numbers = np.asarray(numbers, "float32")
    terminated = np.isin(numbers, ends)
    if isinstance(buffer, rlt.DictReplayBuffer):
        buffer.extend({"rewards": numbers, "terminated": terminated})
    else:
        buffer.extend(numbers[..., None], numbers[..., None], numbers, numbers[..., None], terminated)
    return buffer


def rewards_of(batch):
    return batch["rewards"] if isinstance(batch, dict) else batch.rewards


KINDS = [lambda *a, **k: rlt.ReplayBuffer(1, 1, *a, seed=0, **k), lambda *a, **k: rlt.DictReplayBuffer(*a, seed=0, **k)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("clears", "heavy"), [(False, {2, 3}), (True, set())])
def test_a_late_priority_skips_the_rows_that_were_overwritten(kind, clears, heavy):
    buffer = numbered(kind(4, sampler=rlt.Prioritized(1, 1)), range(4))
    batch = buffer.sample(100)
    if clears:
        buffer.clear()
    numbered(buffer, [4, 5, 6, 7] if clears else [4, 5])
    buffer.update_priorities(batch, np.full(100, 3.0))
    later = buffer.sample(200)
    assert {*rewards_of(later)[later.weights < 0.5]} == heavy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("num_envs", [None, 2, 5])
def test_episodes_move_whole_into_other_rings_with_their_priorities(kind, num_envs):
    source = kind(18, num_envs=3, sampler=rlt.Prioritized(1))
    numbered(source, np.arange(8)[:, None] + [0, 100, 200], ends=[3, 105])
    source.update_priorities([7], [0.25])  # the row that holds 107
    target = kind(100, num_envs=num_envs, sampler=rlt.Prioritized(1, 1))
    target.extend_from(source)
    pairs = {*map(tuple, rewards_of(target.sample_sequences(2000, 2)).tolist())}
    assert len(target) == 18 and pairs == {*map(tuple, rewards_of(source.sample_sequences(2000, 2)).tolist())}
    batch = target.sample(2000)
    assert {*rewards_of(batch)[batch.weights == 1]} == {107}


def test_a_smaller_buffer_keeps_the_newest_episodes_and_marks_open_ones_truncated():
    source = numbered(rlt.ReplayBuffer(1, 1, 12, num_envs=2), np.arange(6)[:, None] + [0, 100], ends=[3, 103])
    target = rlt.ReplayBuffer(1, 1, 4)
    target.extend_from(source)
    same([target.rewards, target.truncated], [[4, 5, 104, 105], [0, 1, 0, 1]])
    with pytest.raises(ValueError, match="widths"):
        rlt.ReplayBuffer(2, 1, 4).extend_from(source)


@pytest.mark.parametrize("name", ["terminals", "timeouts", "terminations", "truncations"])
def test_offline_names_end_episodes_also_in_rows_saved_without_the_mark(name):
    buffer = rlt.DictReplayBuffer(9, seed=0)
    buffer.extend({"t": np.arange(4), name: np.float32([0, 1, 0, 0])})
    state = buffer.state_dict()
    unmarked = rlt.DictReplayBuffer(9)
    unmarked.load_state_dict(state | {"ends": 0 * state["ends"]})
    for each in (buffer, unmarked):
        assert {*each.sample_sequences(50, 2)["t"][:, 0]} == {0, 2}


def test_an_unclear_flag_is_stored_and_warns_only_where_it_matters():
    buffer = rlt.DictReplayBuffer(9)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        buffer.extend({"rewards": np.ones(4), "dones": [0, 1, 0, 0], "timeouts": np.zeros(4)})
        buffer.sample(1)
    for draw in (lambda: buffer.sample(1, n_step=2), lambda: buffer.sample_sequences(1, 2)):
        with pytest.warns(UserWarning, match="'dones'"):
            draw()


def test_an_enum_key_is_its_value(tmp_path):
    key = enum.Enum("Key", {"A": "a"}, type=str).A
    buffer = rlt.DictReplayBuffer(2)
    buffer.add({key: 1}), buffer.add({"a": 2})
    rlt.save(tmp_path / "file", table={key: 1})
    assert repr([buffer.keys(), rlt.load(tmp_path / "file")["table"]]) == "[['a'], {'a': 1}]"


WRITER = """
import sys, rltools_py as rlt
buffer = rlt.DictReplayBuffer(9, sampler=rlt.Prioritized(), path=sys.argv[1])
buffer.add({"x": 1})
print(flush=True), input(), buffer.add({"x": 2}), print(flush=True), input()
"""


def test_only_one_process_writes_to_a_folder_until_it_dies(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        buffer = rlt.DictReplayBuffer(9, sampler=rlt.Prioritized(), path=tmp_path, seed=0)
        batch = buffer.sample(1)
        for write in (
            lambda: buffer.add({"x": 0}),
            buffer.clear,
            buffer.end_episode,
            lambda: buffer.update_priorities(batch, [2]),
        ):
            with pytest.raises(ValueError, match="another process is writing"):
                write()
        other.stdin.write(b"\n"), other.stdin.flush(), other.stdout.readline()
        other.kill()
    buffer.add({"x": 3})
    assert {*buffer.sample(99)["x"]} == {1, 2, 3}
    rlt.DictReplayBuffer(9, path=tmp_path).add({"x": 4})
    assert len(buffer) == 4


def test_a_forked_child_is_another_process(tmp_path):
    code = """
        import os, sys, rltools_py as rlt
        buffer = rlt.DictReplayBuffer(9, path=sys.argv[1])
        buffer.add({"x": 1})
        if not os.fork():
            try:
                buffer.add({"x": 2})
            finally:
                os._exit(0)
        os.wait()
        buffer.add({"x": 3})
        print(buffer["x"][:2])
    """
    assert python(code, tmp_path).stdout == "[1 3]\n" and len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("horizon", [None, 2])
def test_rare_windows_follow_their_priorities_as_rows_are_written(horizon, random):
    options = {"num_envs": 2, "sampler": rlt.Prioritized(1), "seed": 0}
    buffer = (
        rlt.FiniteHorizonReplayBuffer(1, 1, 40_000, 2, **options)
        if horizon
        else rlt.ReplayBuffer(1, 1, 40_000, **options)
    )
    written = 0
    for count in (19_000, 3, 1_500, 30_000, 1):
        steps = np.arange(written, written := written + count)
        numbered(buffer, steps[:, None].repeat(2, 1), ends=steps[steps % 4 == 3])
        stored = np.flatnonzero(buffer.priorities)
        is_start = buffer.rewards.ravel()[stored] % 4 == 0
        buffer.update_priorities(stored, np.where(is_start, 1e-12, 1))
        newest = stored[is_start & (buffer.rewards.ravel()[stored] == written // 4 * 4 - 4)]
        buffer.update_priorities(newest, [1e-6, 3e-6])
        batches = [buffer.sample_sequences(500, 4) for _ in range(4)]
        assert all((batch.rewards == batch.rewards[:, :1] // 4 * 4 + np.arange(4)).all() for batch in batches)
        close([np.mean([batch.indices == row for batch in batches]) for row in newest], [0.25, 0.75], 0.04)
