import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rltools_py as rlt
from helpers import close, same
from reference import normalizer as reference


def test_a_worked_case():
    normalizer = rlt.RunningNormalizer(2, epsilon=0, clip=2)
    same(normalizer.normalize([1, -1]), [1, -1])
    normalizer.update([[1, 5], [3, 5]])
    assert normalizer.count == 2
    same([normalizer.mean, normalizer.std], [[2, 5], [1, 0]])
    same(normalizer.normalize([[3, 5], [-7, 5]]), [[1, 0], [-2, 0]])
    same(normalizer.denormalize([4, 0]), [6, 5])


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 3, 17, 70]),
    st.lists(st.integers(0, 40), min_size=1, max_size=5),
)
def test_exact_statistics_do_not_depend_on_the_batching_or_on_merging(seed, dim, sizes):
    random = np.random.default_rng(seed)
    batches = [random.normal(random.normal(0, 100), 3, (size, dim)) for size in [*sizes, 1]]
    updated, merged = (rlt.RunningNormalizer(dim, clip=1.5, dtype="float64") for _ in range(2))
    for batch in batches:
        updated.update(batch)
        part = rlt.RunningNormalizer(dim, dtype="float64")
        part.update(batch)
        merged.merge(part)
    rows = np.concatenate(batches).tolist()
    mean, std = reference.exact(rows)
    for normalizer in (updated, merged):
        assert normalizer.count == len(rows)
        close([normalizer.mean, normalizer.std], [mean, std], 1e-11)
        close(normalizer.normalize(rows), [reference.normalize(row, mean, std, clip=1.5) for row in rows], 1e-9)


def test_a_large_offset_and_many_rows_lose_nothing(random):
    x = random.normal(1e9, 0.01, (700, 1000, 2))
    normalizer = rlt.RunningNormalizer(2)
    normalizer.update(x)
    np.testing.assert_allclose(normalizer.std, (x - 1e9).std((0, 1)), rtol=1e-4)
    assert abs(normalizer.normalize(x).mean()) < 1e-3


def test_batch_average_is_rl_tools_rule(random):
    batches = random.normal([[[0]], [[10]], [[-3]]], [1, 2, 1e-5], (3, 8, 3))
    normalizer, merged, last = (
        rlt.RunningNormalizer(3, rule="batch_average", batch_size=8, dtype="float64") for _ in range(3)
    )
    for batch, other in zip(batches, (merged, merged, last), strict=True):
        normalizer.update(batch)
        other.update(batch)
    merged.merge(last)
    theirs = rlt.templates.RunningNormalizer(3, 8, dtype="float64")
    for batch in batches:
        theirs.update(batch)
    for each in (normalizer, merged):
        close([each.mean, each.std], [theirs.mean[0], theirs.std[0]], 1e-12)
    close([normalizer.mean, normalizer.std], reference.batch_average(batches.tolist()), 1e-4)
    assert np.isfinite(normalizer.normalize(batches)).all()
    with pytest.raises(ValueError, match="x has 7 rows, expected batch_size, 8"):
        normalizer.update(batches[0, :7])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("place", [0, 2000])
def test_a_number_that_would_poison_the_statistics_changes_nothing(bad, place):
    normalizer, x = rlt.RunningNormalizer(1), np.zeros((2001, 1))
    normalizer.update([[1], [3]])
    x[place] = bad
    with pytest.raises(ValueError, match="x holds NaN, infinity"):
        normalizer.update(x)
    assert (normalizer.count, *normalizer.mean, *normalizer.std) == (2, 2, 1)


def test_the_views_are_live_both_ways():
    normalizer = rlt.RunningNormalizer(1, epsilon=0)
    mean, std = normalizer.mean, normalizer.std
    normalizer.update(4)
    assert mean[0] == 4
    mean[:], std[:] = 10, 2
    same(normalizer.normalize(14), [2])
    normalizer.update(20)
    assert mean[0] == 15


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "ema"},
        {"rule": "batch_average"},
        {"batch_size": 8},
        {"epsilon": -1},
        {"clip": 0},
        {"clip": np.nan},
    ],
    ids=str,
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rlt.RunningNormalizer(3, **options)


def test_merging_another_kind_is_refused():
    with pytest.raises(ValueError, match="expected the dim, rule and dtype"):
        rlt.RunningNormalizer(3).merge(rlt.RunningNormalizer(4))
