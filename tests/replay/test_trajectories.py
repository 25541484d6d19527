import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import close, same
from reference import replay

PATHS = st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["terminated", "cut"])), max_size=5)


@given(st.integers(0, 2**32), PATHS, st.integers(0, 4), st.integers(1, 4), st.booleans(), st.booleans())
def test_trajectories_follow_the_reference(seed, paths, unfinished, min_length, keep, flat):
    random, expected = np.random.default_rng(seed), []
    options = {"min_length": min_length, "keep_incomplete": keep, "allow_partial": True}
    buffer = rlt.TrajectoryBuffer(1, 1, 40, gamma=0.9, lam=0.7, **options)
    for length, end in [*paths, (unfinished, None)]:
        rewards, values = random.normal(size=(2, length)).tolist()
        for t, (reward, value) in enumerate(zip(rewards, values, strict=True)):
            buffer.add(t, 0, reward, t + 1, end == "terminated" and t == length - 1, value=value, log_prob=-t)
        if end:
            buffer.finish_path(5.0)
            buffer.finish_path(7.0)
        if length >= min_length and (end or keep):
            to_go, advantages = replay.trajectory_sums(rewards, values, 5.0 * (end == "cut"), 0.9, 0.7)
            expected.append({"rewards_to_go": to_go, "advantages": advantages, "log_probs": -np.arange(length)})
    result = buffer.get(flat)
    assert len(buffer) == 0
    same(result["lengths"], [len(path["advantages"]) for path in expected])
    for name in expected[0] if expected else ():
        close(result[name] if flat else np.concatenate(result[name]), np.concatenate([p[name] for p in expected]))
    assert len(result["observations"]) == (result["lengths"].sum() if flat else len(expected))


def test_a_worked_case_with_values_of_zero_and_without_any():
    buffer = rlt.TrajectoryBuffer(1, 1, 2, gamma=0.5, lam=1)
    for keywords in ({"value": 0.0, "log_prob": 0.0}, {}):
        buffer.add(0, 0, 1, 1, False, **keywords)
        with pytest.raises(ValueError, match="allow_partial"):
            buffer.get()
        buffer.add(1, 0, 2, 2, False, **keywords)
        with pytest.raises(ValueError, match="full"):
            buffer.add(2, 0, 0, 0, True, **keywords)
        buffer.finish_path(8)
        result = buffer.get()
        same(result["rewards_to_go"], [[4, 6]])
        assert ("advantages" in result) == ("log_probs" in result) == bool(keywords)


def test_values_are_given_always_or_never():
    buffer = rlt.TrajectoryBuffer(1, 1, 5)
    buffer.add(0, 0, 0, 0, False, value=1)
    with pytest.raises(ValueError, match="value is None, unlike"):
        buffer.add(0, 0, 0, 0, False)
    assert len(buffer) == 1
