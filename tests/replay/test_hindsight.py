import collections
import copy

import numpy as np
import pytest

import rltools_py as rlt
from helpers import same

ACHIEVED, DESIRED = slice(0, 2), slice(3, None)
EPISODES = [[3, 4, 5], [6, 7, 8, 9], [10], [11, 12]]  # the first has lost its start, and the last is open


def reward(achieved, desired):
    return -np.abs(achieved - desired).sum(-1)


def filled(**options):
    """Step t of environment e achieves (t + 1, e). Its goal is (-1, -1), and its reward 7."""
    buffer = rlt.ReplayBuffer(5, 1, 20, num_envs=2, seed=0, **options)
    for t in range(13):
        before, after = ([[step, e, 50, -1, -1] for e in range(2)] for step in (t, t + 1))
        buffer.add(before, [[t], [t]], [7, 7], after, [t == 5] * 2, [t in (9, 10)] * 2)
    return buffer


@pytest.mark.parametrize("sampler", [None, rlt.Prioritized()])
def test_goals_are_drawn_evenly_from_the_rest_of_the_episode(sampler):
    batch = filled(sampler=sampler).sample(100_000, hindsight=rlt.Hindsight(ACHIEVED, DESIRED, reward))
    counts = collections.Counter()
    for before, after, earned in zip(
        *(a.tolist() for a in (batch.observations, batch.next_observations, batch.rewards)), strict=True
    ):
        t, e, _, goal, goals_e = before
        assert after == [t + 1, e, 50, goal, goals_e]
        assert (goals_e, earned) == ((-1, 7) if goal == -1 else (e, t + 1 - goal))
        counts[t, goal] += 1
    shares = {(t, -1): 0.2 for episode in EPISODES for t in episode}
    shares |= {
        (t, later + 1): 0.8 / (each[-1] - t + 1) for each in EPISODES for t in each for later in each if later >= t
    }
    assert counts.keys() == shares.keys()
    assert all(counts[key] == pytest.approx(10_000 * share, rel=0.08) for key, share in shares.items())


def test_it_is_the_same_traced_and_with_out_and_changes_nothing_stored():
    hindsight, buffer = rlt.Hindsight(ACHIEVED, DESIRED, reward, 0.5), filled()
    expected, out = filled().sample(64, hindsight=hindsight), filled().sample(64)
    rewards = out.rewards
    assert filled().sample(64, hindsight=hindsight, out=out).rewards is rewards
    for batch in (rlt.jit(lambda: buffer.sample(64, hindsight=hindsight))(), out):
        for name in ("observations", "next_observations", "rewards", "terminated", "indices"):
            same(getattr(batch, name), getattr(expected, name))
    assert buffer == filled() and expected.rewards.dtype == np.float32


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((slice(0, 1), DESIRED, reward), {}, "equal width"),
        ((ACHIEVED, slice(3, 9), reward), {}, "equal width"),
        ((ACHIEVED, slice(1, 3), reward), {}, "separate"),
        ((ACHIEVED, DESIRED, lambda a, b: 0.0), {}, r"shape \(\), expected \(4,\)"),
        ((ACHIEVED, DESIRED, reward), {"n_step": 2}, "single steps"),
        ((ACHIEVED, DESIRED, reward, 2), {}, "ratio"),
    ],
)
def test_a_refused_draw_leaves_the_stream_alone(arguments, options, words):
    buffer = filled()
    twin = copy.deepcopy(buffer)
    with pytest.raises(ValueError, match=words):
        buffer.sample(4, hindsight=rlt.Hindsight(*arguments), **options)
    same(buffer.sample(20).indices, twin.sample(20).indices)
