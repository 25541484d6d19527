"""Many seeds and settings of a training in one call."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from rltools_py import _checks, _seeds
from rltools_py._types import PathLike
from rltools_py.experiment._results import Results, Trial, label_of
from rltools_py.experiment._sweep_folder import SweepFolder
from rltools_py.experiment._workers import Job, Outcome, outcomes, pickled

_CALL, _MOST_RUNS = "sweep", 1_000_000


def _listed_seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable) or (isinstance(seeds, np.ndarray) and not seeds.ndim):
        return list(range(_checks.size(_CALL, "seeds", seeds, high=_MOST_RUNS)))
    listed = list(itertools.islice(seeds, _MOST_RUNS + 1))
    if None in listed or not 0 < len({_seeds.resolve(_CALL, seed) for seed in listed}) == len(listed) <= _MOST_RUNS:
        raise _checks.wrong_value(_CALL, "seeds", seeds, "their number, or integers that all differ")
    return [int(seed) for seed in listed]


def _listed_settings(settings: Any) -> dict[str, list[Any]]:
    if not isinstance(settings, Mapping):
        raise _checks.wrong_type(_CALL, "settings", settings, "a dict of lists, such as {'lr': [1e-3, 1e-4]}")
    for name, values in settings.items():
        if _checks.text(_CALL, "a name in settings", name) == "seed":
            raise ValueError(f"{_CALL}: settings names 'seed', which is what the argument seeds is for.")
        if not isinstance(values, list | tuple | range | np.ndarray) or not np.iterable(values) or not len(values):
            raise _checks.wrong_type(_CALL, f"settings[{name!r}]", values, "a list of the values to try")
    return {
        name: values.tolist() if isinstance(values, np.ndarray) else list(values) for name, values in settings.items()
    }


def sweep(
    function: Callable[..., Any],
    *,
    seeds: int | Iterable[int],
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    folder: PathLike | None = None,
) -> Results:
    """Runs a training for every seed and every combination of the settings, in other processes.

    The results are the same for any number of workers. If a run raises or its process dies, the others go on, and
    a warning reports it. Inside `joblib.parallel_config(backend="ray")`, the runs go to a Ray cluster. It needs the
    `sweep` extra.

    Args:
        function: Called as `function(seed=seed, **setting)`. It returns a list of `(steps, score)`, or an object with
            such a `curve`, as the examples' `train` does. It may be a closure, and each run gets a copy of it.
        seeds: The seeds, or their number, which counts from 0.
        settings: The values to try for each name, as in `{"lr": [1e-3, 1e-4], "epochs": [2, 4]}`.
        workers: How many runs are under way at once. By default it is one for each core.
        folder: Keeps each finished run. A later sweep with that folder makes only the runs that are missing, and
            is refused if its function's name or its settings differ.

    Returns:
        The `Results`, with every run's curve or error.
    """
    if not callable(function):
        raise _checks.wrong_type(_CALL, "function", function, "a function of the seed and the settings")
    seeds, values = _listed_seeds(seeds), _listed_settings({} if settings is None else settings)
    at_once = -1 if workers is None else _checks.size(_CALL, "workers", workers, high=_MOST_RUNS)
    _checks.size(_CALL, "the number of runs", len(seeds) * math.prod(map(len, values.values())), high=_MOST_RUNS)
    combinations = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    sent, sent_settings = pickled("function", function), [pickled("a setting", each) for each in combinations]
    kept = None if folder is None else SweepFolder(_checks.path(_CALL, "folder", folder), function, values)

    keys = list(itertools.product(range(len(combinations)), seeds))
    done: dict[tuple[int, int], Outcome] = {key: (curve, None) for key in keys if kept and (curve := kept.load(*key))}
    jobs = {key: Job(sent, sent_settings[key[0]], key[1]) for key in keys if key not in done}
    finishing = contextlib.closing(outcomes(jobs, at_once))
    with tqdm(total=len(keys), initial=len(done), unit="run") as bar, finishing as finished:
        for key, (curve, error) in finished:
            if kept and not error:
                kept.save(*key, curve)
            done[key] = curve, error
            bar.update()

    runs = [Trial(seed, combinations[index], *done[index, seed]) for index, seed in keys]
    if failed := [run for run in runs if run.error]:
        first = label_of({"seed": failed[0].seed, **failed[0].setting})
        message = f"{_CALL}: {len(failed)} of {len(runs)} runs failed, and each has its `error`. With {first}:"
        warnings.warn(f"{message}\n{failed[0].error}", stacklevel=2)
    return Results(runs)
