"""How many cores native calls use."""

from rltools_py import _checks
from rltools_py._native import core


def set_num_threads(n: int) -> None:
    """Spread native collection, passes and traced functions over `n` threads, at first 1. No result depends on it."""
    if (count := _checks.size("set_num_threads", "n", n)) > core.MAX_THREADS:
        raise _checks.wrong_value("set_num_threads", "n", n, f"at most {core.MAX_THREADS}")
    core.set_threads(count)


def get_num_threads() -> int:
    """The number that `set_num_threads` was last given."""
    return core.threads()
