"""How many cores native calls use."""

from rltools_py import _checks
from rltools_py._native import core


def set_num_threads(n: int) -> None:
    """Sets how many threads share native collection, passes and traced functions. No result depends on it.

    Args:
        n: The number, for the whole process. At first it is 1.
    """
    if (count := _checks.size("set_num_threads", "n", n)) > core.MAX_THREADS:
        raise _checks.wrong_value("set_num_threads", "n", n, f"at most {core.MAX_THREADS}")
    core.set_threads(count)


def get_num_threads() -> int:
    """The number that `set_num_threads` was last given."""
    return core.threads()
