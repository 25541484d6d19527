"""Timing: our code and its peers, in turns, in one process, on one core."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

Work = Callable[[], object]
ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def use_one_core(core: int | None = None) -> None:
    """Call this before any numerical library is imported."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    if ALL_CORES:
        os.sched_setaffinity(0, ALL_CORES[-1:] if core is None else [core])


@contextlib.contextmanager
def cores(count: int) -> Iterator[None]:
    """For the rows on several threads."""
    os.sched_setaffinity(0, ALL_CORES[-count:])
    yield
    use_one_core()


@dataclass
class Limits:
    """What one core can do in a second."""

    flops: float
    bandwidth: float


@dataclass
class Row:
    """One comparison. Times are in seconds, and `target` is the least ratio to the fastest peer."""

    work: str
    ours: float
    peers: Mapping[str, float]
    target: float | None = None
    note: str = ""
    flops: float = 0  # in our time
    moved: float = 0  # bytes read and written in it

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours

    def share(self, limits: Limits) -> str:
        if self.flops:
            return f"{self.flops / self.ours / limits.flops:.0%} of peak"
        return f"{self.moved / self.ours / limits.bandwidth:.0%} of bandwidth" if self.moved else ""

    def markdown(self, limits: Limits) -> str:
        peers = "; ".join(f"{name}: {duration(t)}" for name, t in sorted(self.peers.items(), key=lambda p: p[1]))
        target = "" if self.target is None else f"{self.target:.3g}" + " (short)" * bool(self.ratio < self.target)
        cells = self.work, duration(self.ours), peers, f"{self.ratio:.3g}", target, self.share(limits), self.note
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Ours | Peers | Ratio to the fastest | Target | Of the core | Note |\n|---|---|---|---|---|---|---|"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def timed(work: Work, calls: int = 1) -> float:
    """The mean time of a call."""
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def calls_in_a_round(work: Work, seconds: float = 0.04) -> int:
    timed(work, 2)  # compiles, and warms the caches
    return max(1, int(seconds / timed(work, 3)))


def medians(works: Mapping[str, Work], rounds: int = 15) -> dict[str, float]:
    """Each work's median time over rounds that take turns, so that all meet the same conditions."""
    calls = {name: calls_in_a_round(work) for name, work in works.items()}
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            times[name].append(timed(work, calls[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def compare(
    work: str,
    ours: Work,
    peers: Mapping[str, Work],
    target: float | None,
    per: int = 1,
    flops: float = 0,
    moved: float = 0,
) -> Row:
    """`per` divides the times, as by the number of steps in a call."""
    times = {name: seconds / per for name, seconds in medians({"": ours, **peers}).items()}
    return Row(work, times.pop(""), times, target, flops=flops, moved=moved)
