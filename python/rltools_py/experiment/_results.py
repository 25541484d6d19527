"""What a sweep gives: its runs, their summary and their curves."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._files import replacing
from rltools_py._types import PathLike
from rltools_py.experiment import _statistics

Curve = list[tuple[int, float]]
Setting = dict[str, Any]
_POINTS, _RESAMPLES_A_POINT = 200, 2000


class Trial(NamedTuple):
    """One run of a sweep.

    Attributes:
        seed: The seed that the function got.
        setting: Its other arguments, by name.
        curve: A list of `(steps, score)`. It is empty if the run failed.
        error: None, or the text of what went wrong, with its traceback.
    """

    seed: int
    setting: Setting
    curve: Curve
    error: str | None


class Estimate(NamedTuple):
    """One row of a sweep's summary.

    Attributes:
        setting: The function's arguments beside the seed, by name.
        iqm: The interquartile mean of the last scores of that setting's curves. It is NaN if every run failed.
        low: The lower end of the IQM's 95% bootstrap interval. Both ends are NaN with under two finished runs.
        high: The upper end.
    """

    setting: Setting
    iqm: float
    low: float
    high: float


def label_of(setting: Setting) -> str:
    return ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in setting.items())


def _identity(value: object) -> object:
    """Other objects may print alike though they differ, and may not compare at all."""
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    return repr(value) if isinstance(value, str | int | float) else id(value)


class _Summary(list[Estimate]):
    """It prints as a table. `counts` has the text for each row's number of runs."""

    def __init__(self, rows: Iterable[Estimate], counts: Sequence[str]) -> None:
        super().__init__(rows)
        self._counts = {id(row): count for row, count in zip(self, counts, strict=True)}

    def __repr__(self) -> str:
        lines = [("setting", "iqm", "low", "high", "runs")]
        for row in self:
            numbers = f"{row.iqm:.4g}", f"{row.low:.4g}", f"{row.high:.4g}"
            lines.append((label_of(row.setting) or "-", *numbers, self._counts.get(id(row), "")))
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines)


def on_one_grid(curves: Sequence[Curve]) -> tuple[Array, Array]:
    """Steps from where all the curves have begun, and their scores there, `[steps, curves]`.

    A curve is linear between its points, and keeps its last score after its end.
    """
    columns = [np.array(curve, float).T for curve in curves]
    first, last = max(steps[0] for steps, _ in columns), max(steps[-1] for steps, _ in columns)
    grid = np.unique(np.concatenate([steps[steps >= first] for steps, _ in columns]))
    grid = grid if len(grid) <= _POINTS else np.linspace(first, last, _POINTS)
    return grid, np.stack([np.interp(grid, steps, scores) for steps, scores in columns], -1)


def check_picture(call: str, path: Path) -> str:
    """Returns its format."""
    formats = _checks.extra(call, "matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"{call}: {path} must end in one of {', '.join(formats)}")
    return path.suffix[1:].lower()


def draw(call: str, path: Path, groups: Sequence[tuple[str, Sequence[Curve]]]) -> None:
    """A line for each label: its one curve, or else the IQM of its curves with a band."""
    kind = check_picture(call, path)
    figure = _checks.extra(call, "matplotlib.figure", "plot").Figure(figsize=(7, 4), layout="constrained")
    axes, lines = figure.subplots(), []
    for _, curves in groups:
        if len(curves) < 2:
            lines += axes.plot(*np.reshape(curves, (-1, 2)).T)
            continue
        steps, scores = on_one_grid(curves)
        lines += axes.plot(steps, _statistics.iqm_along(call, scores, -1))
        low, high = _statistics.bootstrap(call, [scores], 0.95, 0, _RESAMPLES_A_POINT)
        axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    has_bands = any(len(curves) > 1 for _, curves in groups)
    axes.set(xlabel="steps", ylabel="score: IQM, with its 95% interval" if has_bands else "score")
    axes.grid(alpha=0.3)
    if any(label for label, _ in groups):
        for text in axes.legend(lines, [label for label, _ in groups]).get_texts():
            text.set_parse_math(False)
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=120)


@dataclasses.dataclass(repr=False)
class Results:
    """What `sweep` returns.

    Attributes:
        runs: A `Trial` for each setting and seed. Those of one setting adjoin, in the order of the seeds.
    """

    runs: list[Trial]

    def _by_setting(self) -> list[tuple[Setting, list[Curve], int]]:
        """Each with its finished curves, and its number of runs."""
        groups: dict[object, list[Trial]] = {}
        for run in self.runs:
            key = frozenset((name, _identity(value)) for name, value in run.setting.items())
            groups.setdefault(key, []).append(run)
        return [(runs[0].setting, [run.curve for run in runs if not run.error], len(runs)) for runs in groups.values()]

    def summary(self) -> list[Estimate]:
        """Sums up the last score of each curve. Runs that failed are left out.

        Returns:
            An `Estimate` for each setting. The list prints as a table, which also counts the runs.
        """
        rows, counts = [], []
        for setting, curves, count in self._by_setting():
            scores = [curve[-1][1] for curve in curves]
            bounds = _statistics.interval(scores) if len(scores) > 1 else (math.nan, math.nan)
            rows.append(Estimate(setting, _statistics.iqm(scores) if scores else math.nan, *bounds))
            counts.append(str(count) if len(scores) == count else f"{len(scores)} of {count}")
        return _Summary(rows, counts)

    def plot(self, path: PathLike) -> None:
        """Draws each setting's IQM over the steps, with its 95% interval as a band. It needs the `plot` extra.

        The lines start where all of a setting's curves have begun. A curve that ends early keeps its last score.

        Args:
            path: The picture's file. Its ending, such as .png, .svg or .pdf, gives the format.
        """
        groups = [(label_of(setting), curves) for setting, curves, _ in self._by_setting()]
        draw("Results.plot", _checks.path("Results.plot", "path", path), groups)

    def __repr__(self) -> str:
        return f"Results({len(self.runs)} runs, {sum(bool(run.error) for run in self.runs)} failed)"
