"""Tools that watch traced functions as they run. Under each, a function has a trace of its own."""

import collections
import contextlib
from collections.abc import Iterator

from rltools_py._native import core
from rltools_py._trace.trace import Watcher, active, refuse_in_a_trace


@contextlib.contextmanager
def _watching(watcher: Watcher) -> Iterator[None]:
    refuse_in_a_trace(watcher._name)
    outer, active.watcher = active.watcher, watcher
    try:
        yield
    finally:
        active.watcher = outer


class Profile:
    """What `rlt.profile` gives. It prints as a table, with the slowest line first."""

    _name = "rlt.profile"

    def __init__(self) -> None:
        self._profilers: dict[int, core.Profiler] = {}
        self._seconds = collections.defaultdict[str, float](float)

    def _new_observer(self) -> core.Observer:
        return core.Profiler()

    def _watch(self, observer: core.Profiler) -> None:
        if id(observer) not in self._profilers:
            observer.take()  # which is another profile's
            self._profilers[id(observer)] = observer

    @property
    def seconds(self) -> dict[str, float]:
        """The time of all threads in each source line's ops, and in their gradients."""
        for profiler in self._profilers.values():
            for line, seconds in profiler.take().items():
                self._seconds[line[1:-1]] += seconds
        return dict(sorted(self._seconds.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        seconds = self.seconds
        total = sum(seconds.values())
        lines = [f"{1e3 * spent:10.3f} {spent / total:6.1%}  {line}" for line, spent in seconds.items() if spent]
        return "\n".join([f"{'ms':>10} {'share':>6}  line", *lines, f"{1e3 * total:10.3f} {'':6}  in all"])


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times the `jit` functions that this thread calls inside its `with` block.

    Each op is timed by itself, so functions of many small ops run slower than usual.

    Returns:
        A context that gives a `Profile`. Print that to see the time by source line.
    """
    report = Profile()
    try:
        with _watching(report):
            yield report
    finally:
        report._seconds.update(report.seconds)
        report._profilers.clear()


class _NanWatcher:
    _name = "rlt.debug_nans"

    def _new_observer(self) -> core.Observer:
        return core.NanFinder()

    def _watch(self, observer: core.NanFinder) -> None:
        pass


def debug_nans() -> contextlib.AbstractContextManager[None]:
    """Inside it, the first op of a `jit` function that gives a NaN raises a `FloatingPointError`.

    The error names the op and the source line, and says whether it was in a gradient.
    """
    return _watching(_NanWatcher())
