import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import close, same
from optional import torch
from reference import losses


def test_only_a_ratio_that_has_moved_too_far_the_right_way_is_clipped():
    result = rlt.ppo_loss(np.log([2, 2, 0.5, 0.5]), np.zeros(4), [1, -1, 1, -1], normalize_advantages=False)
    close(result.d_log_probs, [0, 0.5, -0.125, 0])
    close([result.loss, result.approx_kl, result.clip_fraction], [-(1.2 - 2 + 0.5 - 0.8) / 4, 0.25, 1])
    assert result.d_entropies is None


@given(st.integers(0, 2**32), st.integers(1, 70), st.booleans(), st.sampled_from(["float32", "float64"]))
def test_ppo_matches_the_reference_and_torchs_gradient(seed, rows, normalize, dtype):
    arrays = np.random.default_rng(seed).normal(0, 0.3, (4, rows)).astype(dtype)
    ours = rlt.ppo_loss(*arrays, clip=0.25, entropy_bonus=0.1, normalize_advantages=normalize)
    tolerance = 1e-5 if dtype == "float32" else 1e-12
    expected = losses.ppo(*arrays.tolist(), 0.25, 0.1, normalize)
    close([ours.loss, ours.approx_kl, ours.clip_fraction], expected, tolerance)

    log_probs, old, advantages, entropies = (torch.tensor(a.tolist(), dtype=float, requires_grad=True) for a in arrays)
    if normalize and rows > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratios = (log_probs - old).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(0.75, 1.25) * advantages)
    (-gains.mean() - 0.1 * entropies.mean()).backward()
    close([ours.d_log_probs, ours.d_entropies], [log_probs.grad, entropies.grad], tolerance)
    assert ours.d_log_probs.dtype == dtype


def test_one_row_equal_advantages_and_huge_ratios_stay_finite():
    close(rlt.ppo_loss([0.0], [0.0], [3.0]).d_log_probs, [-3])
    same(rlt.ppo_loss([0.0] * 3, [0.0] * 3, [7.0] * 3).d_log_probs, [0] * 3)
    result = rlt.ppo_loss(np.float32([500, -500]), [0, 0], [1, -1])
    same(result.d_log_probs, [0, 0])
    assert math.isfinite(result.loss)


def test_mse_takes_flat_targets_for_a_column():
    loss, gradient = rlt.mse_loss([[1.0], [5.0]], [0, 2], weight=0.5)
    assert loss == 2.5
    same(gradient, [[0.5], [1.5]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rlt.ppo_loss([], [], []), "at least one row"),
        (lambda: rlt.ppo_loss([0, 0], [0, 0], [[1], [1]]), r"advantages has shape \(2, 1\), expected \(2,\)"),
        (lambda: rlt.ppo_loss([0], [0], [1], entropy_bonus=0.1), "entropies is None"),
        (lambda: rlt.ppo_loss([0], [0], [1], clip=-1), "clip is -1"),
        (lambda: rlt.mse_loss([[1, 2]], [1]), "targets has shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
