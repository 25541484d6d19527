"""Sequences across episodes' ends, masks beside the rows, and hindsight's index of the ends."""

import copy
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import same
from rltools_py import envs


def filled(kind, ends, capacity, **options):
    """Each step's observation is its number in its ring, and 1000 for each ring before."""
    steps, rings = ends.shape
    seen = (np.arange(steps)[:, None] + 1000 * np.arange(rings))[..., None]
    if kind is rlt.ReplayBuffer:
        buffer = kind(1, 1, capacity, num_envs=rings, seed=0, **options)
        buffer.extend(seen, seen, ends, seen + 1, ends)
    else:
        buffer = kind(capacity, num_envs=rings, seed=0, **options)
        buffer.extend({"observations": seen, "terminated": ends})
    return buffer


def field(batch, name):
    return batch[name] if isinstance(batch, dict) else getattr(batch, name)


@pytest.mark.parametrize("time_first", [False, True])
@pytest.mark.parametrize("sampler", [None, rlt.Prioritized()])
@pytest.mark.parametrize("kind", [rlt.ReplayBuffer, rlt.DictReplayBuffer])
def test_every_window_of_a_ring_is_drawn_and_none_crosses_the_write_position(kind, sampler, time_first, random):
    ends = random.random((47, 3)) < 0.3
    buffer = filled(kind, ends, 60, sampler=sampler)

    def draw(buffer):
        batch = buffer.sample_sequences(4000, 6, time_first=time_first, cross_episodes=True)
        arrays = field(batch, "observations")[..., 0].astype(int), batch.is_first
        return [each.T if time_first else each for each in arrays]

    traced = rlt.jit(draw)(copy.deepcopy(buffer))
    seen, is_first = draw(buffer)
    same(traced[0], seen), same(traced[1], is_first), same(seen, seen[:, :1] + np.arange(6))
    starts, counts = np.unique(seen[:, 0], return_counts=True)
    same(starts, np.add.outer([0, 1000, 2000], np.arange(27, 42)).ravel())
    assert counts.min() > 50 and counts.max() < 130 and is_first.dtype == bool
    same(is_first, (seen % 1000 == 27) | ends[seen % 1000 - 1, seen // 1000])
    assert buffer.sample_sequences(2, 2).is_first is None
    with pytest.raises(ValueError, match="no whole window of length 21 within one ring"):
        buffer.sample_sequences(1, 21, cross_episodes=True)


def test_a_window_among_rows_of_tiny_priority_is_found():
    buffer = filled(rlt.ReplayBuffer, np.ones((9000, 1), bool), 9000, sampler=rlt.Prioritized(1))
    buffer.update_priorities(np.arange(9000), np.where(np.arange(9000) > 8996, 1e9, np.arange(9000) == 5))
    same(buffer.sample_sequences(3, 4, cross_episodes=True).indices, [5, 5, 5])
    with pytest.raises(ValueError, match="within one episode"):
        buffer.sample_sequences(3, 4)


def test_ends_are_drawn_as_often_as_they_are_stored():
    buffer = rlt.ReplayBuffer(4, 1, 40_000, num_envs=4, seed=0)
    rlt.OffPolicyRunner(envs.CartPole(4), np.zeros_like, buffer, seed=0).collect(10_000, random=True)
    within, across = (
        buffer.sample_sequences(8000, 16, cross_episodes=each).terminated.mean() for each in (False, True)
    )
    assert across == pytest.approx(buffer.terminated.mean(), rel=0.05) and within < across / 4


def test_hindsights_goals_stay_in_the_episode_as_the_buffer_changes(random):
    buffer, episodes, time = rlt.ReplayBuffer(2, 1, 600, num_envs=2, seed=0), [[0], [0]], 0
    hindsight = rlt.Hindsight(slice(0, 1), slice(1, 2), lambda achieved, desired: achieved[:, 0], 1)
    for count in (3, 1, 200, 150, 700, 1, 90, 299, 2):
        ends = random.random((count, 2)) < 0.03
        seen = np.broadcast_to((time + np.arange(count))[:, None, None], (count, 2, 2))
        buffer.extend(seen, seen[..., :1], ends, seen, ends)
        time += count
        for ring, numbers in enumerate(episodes):
            numbers += (numbers[-1] + np.cumsum(ends[:, ring])).tolist()
        batch = buffer.sample(20_000, hindsight=hindsight)
        rings, (steps, goals) = batch.indices // 300, batch.observations.astype(int).T
        numbers = np.array(episodes)
        same(numbers[rings, goals], numbers[rings, steps])
        stored = {(ring, numbers[ring, step]): step for ring in range(2) for step in range(max(time - 300, 0), time)}
        assert (goals >= steps).all() and {(ring, step) for (ring, _), step in stored.items()} <= {
            *zip(rings, goals, strict=True)
        }
        if count == 150:
            buffer.end_episode()
            for numbers in episodes:
                numbers[-1] = numbers[-2] + 1
        if count == 90:
            buffer.load_state_dict(buffer.state_dict())


@pytest.mark.parametrize("options", [{}, {"observation_dtype": "uint8", "sampler": rlt.Prioritized()}])
def test_masks_are_kept_beside_the_rows(options, random, tmp_path):
    buffer = rlt.ReplayBuffer(1, 1, 9, mask_dim=3, seed=0, **options)
    masks = random.random((13, 3)) < 0.5

    def add(step, before, after):
        buffer.add(step, step, 1, step, False, action_mask=before, next_action_mask=after)

    for step in range(12):
        (rlt.jit(add) if step % 2 else add)(np.array([step]), masks[step], masks[step + 1].astype(int))
    rlt.save(tmp_path / "file", buffer=buffer)
    larger = rlt.ReplayBuffer(1, 1, 20, mask_dim=3)
    larger.extend_from(buffer)
    assert rlt.load(tmp_path / "file")["buffer"] == buffer == pickle.loads(pickle.dumps(buffer))
    for batch in (
        buffer.sample(50, n_step=2),
        buffer.sample(50, n_step=2, out=buffer.sample(50)),
        rlt.jit(lambda: larger.sample(50, n_step=2))(),
        buffer.sample_sequences(5, 3, n_step=2),
    ):
        same(batch.masks, masks[batch.observations[..., 0].astype(int)])
        same(batch.next_masks, masks[batch.next_observations[..., 0].astype(int) + 1])
        assert batch.masks.dtype == bool
    same(buffer.masks[3], masks[3])
    with pytest.raises(ValueError, match=r"action_mask is None.*mask_dim"):
        buffer.add([1], [1], 1, [1], False)
    with pytest.raises(ValueError, match="action_mask"):
        add([1], [0, 1, 2], masks[0])
    with pytest.raises(ValueError, match="action_mask was given"):
        rlt.ReplayBuffer(1, 1, 9).add([1], [1], 1, [1], False, action_mask=[True])


def test_a_batch_that_was_pickled_without_the_newer_fields_opens():
    batch = pickle.loads(b"crltools_py._replay.buffer\nBatch\n)\x81(N}Vrewards\nI3\nstb.")
    assert (batch.rewards, batch.masks, batch.next_masks, batch.is_first) == (3, None, None, None)
