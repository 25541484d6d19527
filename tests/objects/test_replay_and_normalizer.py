"""rl-tools' ReplayBuffer and RunningNormalizer, in its meanings."""

import gc

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from reference import normalizer as reference
from reference.rl_tools_replay import Ring
from rltools_py import templates


def steps(random, count):
    for _ in range(count):
        seen, acted, following = random.normal(size=2), random.normal(size=1), random.normal(size=2)
        yield seen, acted, random.normal(), following, random.random() < 0.2, random.random() < 0.3


def small():
    return templates.ReplayBuffer(2, 1, 7, dtype="float64")


def test_the_buffer_follows_the_reference(random):
    buffer, expected = small(), Ring(7, 8)
    for step in steps(random, 30):
        buffer.add(*step)
        expected.add(*step)
        same(buffer.data, expected.rows)
        assert buffer.episode_start.tolist() == expected.starts
        assert (buffer.position, buffer.full) == (expected.position, expected.full)
    names = "observations", "actions", "rewards", "next_observations", "terminated", "truncated"
    same(np.hstack([getattr(buffer, name) for name in names]), expected.rows)
    assert len(buffer) == 7 and buffer.cpp_type.startswith("rl_tools::rl::components::ReplayBuffer<")


def test_views_go_through_dlpack_and_keep_the_buffer_alive():
    torch = pytest.importorskip("torch")
    buffer = small()
    rewards = torch.from_dlpack(buffer.rewards)
    buffer.add([1, 2], 3, 4, torch.ones(2), 0, np.True_)
    buffer.data.shape = -1  # only that view's
    buffer.add(buffer.observations[0, ::-1], buffer.rewards[0], 5, buffer.observations[0], False, False)
    assert buffer.data[:2].tolist() == [[1, 2, 3, 4, 1, 1, 0, 1], [2, 1, 4, 5, 1, 2, 0, 0]]
    del buffer
    gc.collect()
    assert rewards[:3, 0].tolist() == [4, 5, 0]


def test_no_write_to_a_view_harms_it(random):
    buffer = small()
    buffer.data[...], buffer.episode_start[...] = np.nan, 2**63
    for step in steps(random, 3):
        buffer.add(*step)
    ours = rlt.ReplayBuffer(2, 1, 9)
    ours.extend_from(buffer)
    assert len(ours) == 3 and buffer.episode_start[0] == 0
    with pytest.raises(rlt.CheckpointError, match="position"):
        buffer.load_state_dict(buffer.state_dict() | {"position": np.array([7], np.uint64)})


def test_steps_move_both_ways_with_their_truncated_converted():
    ours, theirs = rlt.ReplayBuffer(2, 1, 8, num_envs=2), small()
    for time, (terminated, truncated) in enumerate([([1, 0], [0, 0]), ([0, 0], [0, 1]), ([0, 1], [0, 1])]):
        ours.add(np.zeros((2, 2)), np.zeros((2, 1)), [time, 10 + time], np.ones((2, 2)), terminated, truncated)
    theirs.add([0, 0], 0, -1, [0, 0], False, False)
    theirs.extend_from(ours)
    found = {reward: [*flags] for reward, *flags in theirs.data[:, [3, 6, 7]].tolist()}
    assert found == {-1: [0, 1], 0: [1, 1], 1: [0, 0], 2: [0, 1], 10: [0, 0], 11: [0, 1], 12: [1, 1]}
    firsts = dict(zip(theirs.rewards[:, 0], theirs.rewards[theirs.episode_start, 0], strict=True))
    assert firsts == {-1: -1, 0: 0, 1: 1, 2: 1, 10: 10, 11: 10, 12: 12}

    theirs.add([0, 0], 0, 20, [0, 0], False, False)  # over the oldest
    back = rlt.ReplayBuffer(2, 1, 7)
    back.extend_from(theirs)
    found = {r: flags for r, *flags in np.column_stack([back.rewards, back.terminated, back.truncated]).tolist()}
    assert found == {0: [1, 0], 1: [0, 0], 2: [0, 1], 10: [0, 0], 11: [0, 1], 12: [1, 0], 20: [0, 1]}
    assert back.rewards[-1] == 20

    empty = small()
    empty.extend_from(rlt.ReplayBuffer(2, 1, 5))
    back.extend_from(empty)
    assert (len(empty), back.rewards[-1]) == (0, 20)
    for wrong in rlt.ReplayBuffer(3, 1, 5), rlt.ReplayBuffer(2, 1, 5, privileged_dim=1):
        with pytest.raises(ValueError, match="widths"):
            empty.extend_from(wrong)
        with pytest.raises(ValueError, match="widths"):
            wrong.extend_from(empty)


def test_the_normalizer_follows_the_reference(random):
    normalizer, batches = templates.RunningNormalizer(3, 8, dtype="float64"), random.normal(5, 2, (4, 8, 3))
    assert (normalizer.mean.tolist(), normalizer.std.tolist()) == ([[0] * 3], [[1] * 3])
    for batch in batches:
        normalizer.update(batch)
    mean, std = reference.batch_average(batches.tolist())
    close([normalizer.mean[0], normalizer.std[0]], [mean, std], 1e-10)
    close(normalizer.normalize(batches[0]), [reference.normalize(row, mean, std, 0) for row in batches[0]], 1e-10)
    assert normalizer.age == 4


def test_a_constant_column_gives_rl_tools_nan_and_still_saves(tmp_path):
    normalizer, batch = templates.RunningNormalizer(3, 256), np.arange(256)[:, None] * [0, 1, 1]
    normalizer.update(batch)
    rlt.save(tmp_path / "file", normalizer=normalizer)
    assert np.isnan(rlt.load(tmp_path / "file")["normalizer"].normalize(batch)).all(0).tolist() == [True, False, False]


def test_wrong_shapes_change_nothing():
    buffer, normalizer = small(), templates.RunningNormalizer(3, 256)
    good = [0, 0], [0], 0, [0, 0], False, False
    for place, wrong in enumerate(([0] * 3, [0] * 2, [0] * 2, [[0, 0]] * 2, 0.5, [0, 0])):
        with pytest.raises(ValueError, match=r"templates\.ReplayBuffer\.add") as error:
            buffer.add(*good[:place], wrong, *good[place + 1 :])
        assert "num_envs" not in str(error.value)
    for method in normalizer.update, normalizer.normalize:
        with pytest.raises(ValueError, match=r"\(255, 3\).*\(256, 3\)"):
            method(np.zeros((255, 3)))
    with pytest.raises(ValueError, match="batch_size"):
        templates.RunningNormalizer(3, 1)
    with pytest.raises(TypeError, match="cannot be traced"):
        rlt.jit(lambda: buffer.add(*good))()
    assert len(buffer) == normalizer.age == 0
