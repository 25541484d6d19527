import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import close, same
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
