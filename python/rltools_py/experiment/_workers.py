"""Runs of a function in other processes, by joblib."""

import io
import random
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rltools_py import _checks
from rltools_py._trace.jit import Jit
from rltools_py.experiment._results import Curve, Setting

Key = TypeVar("Key")
Outcome = tuple[Curve, str | None]  # with an error


class Job(NamedTuple):
    """The function and the setting are pickled, so that each run gets copies of its own."""

    function: bytes
    setting: bytes
    seed: int


def pickled(name: str, value: Callable[..., Any] | Setting) -> bytes:
    cloudpickle = _checks.extra("sweep", "cloudpickle", "sweep")

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, value: object) -> Any:
            """A worker could not import a `jit` function of a script or a notebook by its name."""
            if isinstance(value, Jit) and value.__module__ == "__main__":
                return Jit, (value._function,), {"_is_method": value._is_method}
            return super().reducer_override(value)

    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception as error:  # each type refuses in its own way
        raise TypeError(f"sweep: {name} cannot be sent to a worker, since it cannot be pickled: {error}") from error
    return file.getvalue()


def _curve_of(result: Any) -> Curve:
    given = getattr(result, "curve", result)
    expected = "a list of (steps, score), or an object with such a curve"
    try:
        points = np.array([[float(number) for number in point] for point in given])
    except (TypeError, ValueError):
        raise _checks.wrong_type("sweep", "the function's result", result, expected) from None
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"sweep: the function's curve has shape {points.shape}, expected at least one (steps, score).")
    if not np.isfinite(points).all() or (np.diff(points[:, 0]) < 0).any() or (points[:, 0] % 1).any():
        raise ValueError("sweep: the function's curve must have finite scores, and whole steps that never fall.")
    return [(int(steps), score) for steps, score in points.tolist()]


def _run(key: Key, job: Job) -> tuple[Key, Outcome]:
    """A worker's global random streams are seeded, so that no run depends on those that it had before."""
    try:
        loads = _checks.extra("sweep", "cloudpickle", "sweep").loads
        function, setting = loads(job.function), loads(job.setting)
        random.seed(job.seed)
        np.random.seed(job.seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(job.seed)
        return key, (_curve_of(function(seed=job.seed, **setting)), None)
    except (Exception, SystemExit):
        return key, ([], traceback.format_exc().rstrip())


def _in_parallel(jobs: Mapping[Key, Job], workers: int, started: list[Key]) -> Iterator[tuple[Key, Outcome]]:
    """Lists in `started` those that joblib has taken."""
    joblib = _checks.extra("sweep", "joblib", "sweep")
    backend = joblib.parallel.get_active_backend()[0]
    if type(backend).__module__.startswith("joblib"):  # and not a cluster's
        backend = joblib.parallel.LokyBackend(inner_max_num_threads=1)  # since BLAS's sums depend on its threads
    at_once = min(backend.effective_n_jobs(workers), len(jobs))
    # With one job, joblib would run the function in this process.
    options = {"n_jobs": max(at_once, 2), "backend": backend, "batch_size": 1, "pre_dispatch": at_once}

    def calls(keys: list[Key]) -> Iterator[Any]:
        for key in keys:
            started.append(key)
            yield joblib.delayed(_run)(key, jobs[key])

    keys = list(jobs)
    if backend.supports_return_generator:
        yield from joblib.Parallel(return_as="generator_unordered", **options)(calls(keys))
        return
    with joblib.Parallel(**options) as parallel:  # such as Ray's, which gives all results at once
        for first in range(0, len(keys), at_once):
            yield from parallel(calls(keys[first : first + at_once]))


def outcomes(jobs: Mapping[Key, Job], workers: int) -> Generator[tuple[Key, Outcome], None, None]:
    """As they finish. A worker's death ends joblib's whole call, so the runs then under way are repeated singly."""
    left = dict(jobs)
    while left:
        started: list[Key] = []
        try:
            for key, outcome in _in_parallel(dict(left), workers, started):
                del left[key]
                yield key, outcome
        except Exception as error:  # each backend has its own for a lost worker
            if not started:
                raise
            for key in [key for key in started if key in left]:
                job = left.pop(key)
                lost: Outcome = [], f"The worker was lost, as by a crash or a lack of memory: {error}".rstrip()
                yield from [(key, lost)] if len(jobs) == 1 else outcomes({key: job}, workers)
