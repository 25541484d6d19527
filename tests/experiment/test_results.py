"""The statistics against rliable's definitions, and the curves' picture."""

import itertools
import math

import numpy as np
import pytest

import optional
from helpers import close
from rltools_py import experiment

optional.require("scipy")


def iqm(scores):
    """rliable's `aggregate_iqm`: all scores pooled, without a quarter at each end, rounded down."""
    cut = len(scores) // 4
    kept = sorted(scores)[cut : len(scores) - cut]
    return sum(kept) / len(kept)


def every_resampled_iqm(tasks):
    """rliable's stratified bootstrap draws each task's runs with replacement. These are all the possible draws."""
    draws = [list(itertools.product(runs, repeat=len(runs))) for runs in tasks]
    return sorted(iqm([score for runs in each for score in runs]) for each in itertools.product(*draws))


@pytest.mark.parametrize("shape", [(1,), (3,), (4,), (7,), (10,), (5, 3)])
def test_the_iqm(shape, random):
    scores = random.standard_cauchy(shape)
    assert experiment.iqm(scores) == pytest.approx(iqm(scores.ravel().tolist()))


@pytest.mark.parametrize("confidence", [0.5, 0.95])
@pytest.mark.parametrize("tasks", [[[0.3, 1.1, 1.9, 4.7, 9.2, 30.0]], [[0.1, 1.3, 3.7], [10.5, 12.1, 19.9]]])
def test_the_interval_is_the_percentiles_of_the_stratified_bootstrap(tasks, confidence):
    exact, bounds = every_resampled_iqm(tasks), experiment.interval(np.transpose(tasks).squeeze(), confidence)
    for bound, share in zip(bounds, (0.5 - confidence / 2, 0.5 + confidence / 2), strict=True):
        assert (
            exact[int(len(exact) * (share - 0.006))] - 1e-9 <= bound <= exact[int(len(exact) * (share + 0.006))] + 1e-9
        )


def test_the_seed_sets_the_interval(random):
    scores = random.normal(size=30)
    assert experiment.interval(scores) == experiment.interval(list(scores)) != experiment.interval(scores, seed=1)
    assert experiment.interval([2, 2, 2]) == (2, 2)


@pytest.mark.parametrize("scores", [[], 1.0, [1, math.nan], np.ones((2, 2, 2)), ["a", "b"], [[1], [2, 3]]])
@pytest.mark.parametrize("function", [experiment.iqm, experiment.interval])
def test_bad_scores_are_refused(function, scores):
    with pytest.raises((TypeError, ValueError), match="scores"):
        function(scores)


@pytest.mark.parametrize(("scores", "confidence"), [([1], 0.95), ([1, 2], 95), ([1, 2], 1), ([1, 2], 0)])
def test_an_interval_needs_two_runs_and_a_share(scores, confidence):
    with pytest.raises(ValueError, match=r"one run|confidence"):
        experiment.interval(scores, confidence)


SLOPES = [1, 2, 3, 4, 50]


def results():
    """Each run has steps of its own, and those of the second setting fall."""
    runs = []
    for sign in (1, -1):
        for slope in SLOPES:
            curve = [(steps, sign * slope * steps) for steps in (slope, 40 + slope, 100)]
            runs.append(experiment.Trial(slope, {"cost": f"${sign}^$"}, curve, None))
    return experiment.Results([*runs, experiment.Trial(0, {"cost": "$1^$"}, [], "it failed")])


def test_the_summary_is_of_the_last_scores():
    first, second = results().summary()
    assert first == ({"cost": "$1^$"}, 300, *experiment.interval([100 * slope for slope in SLOPES]))
    assert second[:2] == ({"cost": "$-1^$"}, -300)
    lines = [line.split() for line in str(results().summary()).splitlines()]
    assert lines[0] == ["setting", "iqm", "low", "high", "runs"] and lines[1][:2] == ["cost=$1^$", "300"]
    assert lines[1][4:] == ["5", "of", "6"] and lines[2][4:] == ["5"]


def test_the_plot_has_each_settings_iqm_inside_its_band(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k))
    results().plot(tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    (axes,) = figures[0].axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["cost=$1^$", "cost=$-1^$"]
    for sign, line, band in zip((1, -1), axes.lines, axes.collections, strict=True):
        steps, scores = line.get_data()
        assert (steps[0], steps[-1]) == (50, 100)
        close(scores, sign * 3 * steps)
        ends = [sign * score for steps, score in band.get_paths()[0].vertices if steps == 100]
        assert 100 <= min(ends) < 200 and 3000 < max(ends) <= 5000
    with pytest.raises(ValueError, match="must end in"):
        results().plot(tmp_path / "curves.txt")
