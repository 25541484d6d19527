import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layouts
import rltools_py as rlt
from helpers import close, same
from objects.shared import CALLS, small_runner
from reference import advantages as reference


def test_a_time_out_bootstraps_from_its_final_value():
    arguments = {"final_values": [10, np.nan], "gamma": 0.5, "lam": 1}
    same(rlt.gae([1, 100], [2, 0, 0], [0, 0], [1, 0], **arguments), [[4, 100], [6, 100]])
    same(rlt.gae([1, 100], [2, 0, 0], [1, 0], [1, 0], **arguments)[0], [-1, 100])


def test_a_masked_step_is_as_if_absent():
    same(rlt.gae([0, 0, 1], [0] * 4, [0] * 3, mask=[1, 0, 1], gamma=0.5, lam=1)[0], [0.5, 0, 1])


@given(st.integers(0, 2**32), st.integers(0, 20), st.sampled_from([1, 2, 17, 70]), st.booleans(), st.booleans())
def test_gae_matches_the_reference_whatever_unread_places_hold(seed, steps, columns, truncates, masks):
    random = np.random.default_rng(seed)
    rewards, final_values = random.normal(size=(2, steps, columns))
    values, (gamma, lam) = random.normal(size=(steps + 1, columns)), random.random(2)
    terminated, truncated, masked = random.random((3, steps, columns)) < [
        [[0.15]],
        [[0.15 * truncates]],
        [[0.3 * masks]],
    ]
    rewards[masked] = values[:-1][masked] = final_values[~truncated] = np.nan
    ours = rlt.gae(
        rewards,
        values,
        terminated,
        truncated.astype("float32") if truncates else None,
        final_values=final_values if truncates else None,
        mask=~masked if masks else None,
        gamma=gamma,
        lam=lam,
    )
    for column in range(columns):
        lists = (a[:, column].tolist() for a in (rewards, values, terminated, truncated, final_values, ~masked))
        close([part[:, column] for part in ours], reference.gae(*lists, gamma, lam), 1e-12)


def test_a_long_input_is_carried_across_the_pauses_for_signals():
    steps = 3_000_000
    same(
        rlt.gae(np.ones(steps), np.zeros(steps + 1), np.zeros(steps, bool), gamma=1, lam=1)[0],
        np.arange(steps, 0, -1),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_keep_the_dtype_and_may_overwrite_the_inputs(dtype, random):
    rewards, values, flags = random.random(9).astype(dtype), random.random(10).astype(dtype), np.zeros(9)
    expected = rlt.gae(rewards, values, flags)
    assert [part.dtype for part in expected] == [dtype, dtype]
    out = (values[1:], rewards)
    result = rlt.gae(rewards, values, flags, out=out)
    assert result[0] is out[0] and result[1] is out[1]
    same(result, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"values": [0, 0]}, r"values has shape \(2,\), expected \(3,\)"),
        ({"rewards": np.zeros((2, 1, 1))}, r"expected \(T,\) or \(T, N\)"),
        ({"terminated": [0, 0.5]}, "terminated holds 0.5"),
        ({"terminated": False}, r"terminated has shape \(\)"),
        ({"truncated": [0, 1]}, "final_values is None.*step 1"),
        ({"gamma": 1.1}, "gamma is 1.1"),
        ({"lam": np.nan}, "lam is nan"),
        ({"out": (np.zeros(2, "float32"),) * 2}, "overlap"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        rlt.gae(**{"rewards": [1, 1], "values": [0, 0, 0], "terminated": [0, 0]} | changes)


@pytest.mark.unsanitized
def test_gae_matches_rl_tools_estimator(random):
    rewards, final_values, values = (random.normal(size=(steps, 3)) for steps in (12, 12, 13))
    terminated, truncated = random.random((2, 12, 3)) < 0.2
    data = small_runner().dataset
    data.rewards, data.all_values = rewards.reshape(-1, 1), values.reshape(-1, 1)
    data.bootstrap_values = np.where(truncated, final_values, values[1:]).reshape(-1, 1)
    data.terminated, data.truncated = terminated.reshape(-1, 1), (terminated | truncated).reshape(-1, 1)
    rlt.templates.call(CALLS, "lab::advantages", data)
    ours = rlt.gae(rewards, values, terminated, truncated, final_values=final_values, gamma=0.9, lam=0.8)
    close(np.reshape(ours, (2, -1, 1)), [data.advantages, data.target_values], 1e-12)


EPISODES = st.lists(st.tuples(st.sampled_from([1, 2, 7, 16, 45, 300]), st.booleans()), min_size=1, max_size=4)


@given(st.integers(0, 2**32), EPISODES, st.sampled_from(["float32", "float64"]))
def test_the_four_layouts_agree_with_the_reference_on_the_same_episodes(seed, episodes, dtype):
    random, tolerance = np.random.default_rng(seed), 2e-5 if dtype == "float32" else 1e-12
    for function, arguments, expected in layouts.of(random, episodes, dtype):
        results = getattr(rlt, function)(**arguments, gamma=0.9, lam=0.8)
        counted = ~np.isnan(expected[1])
        close(results[0], expected[0], tolerance)
        close(results[1][counted], expected[1][counted], tolerance)
        assert results[0].dtype == dtype


@pytest.mark.parametrize(
    ("offsets", "values", "error", "message"),
    [
        ([0, 3, 2, 4], 7, ValueError, "falls to 2 at index 2"),
        ([0, 2**40, 2, 4], 7, ValueError, "falls"),
        ([1, 2, 3, 4], 7, ValueError, "runs from 1 to 4"),
        ([0, 1, 2, 5], 7, ValueError, "runs from 0 to 5"),
        ([], 7, ValueError, "cu_seqlens has shape"),
        ([0, 1.5, 2, 4], 7, TypeError, "expected integers"),
        ([0, 1, 2, 4], 6, ValueError, r"values has shape \(6,\), expected \(7,\)"),
        ([0, 1, 4], 6, ValueError, "bootstrap has shape"),
    ],
)
def test_offsets_are_checked_before_use(offsets, values, error, message):
    with pytest.raises(error, match=message):
        rlt.gae_packed(np.zeros(4), np.zeros(values), offsets, [0, 0, 0])
