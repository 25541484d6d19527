"""Generalized advantage estimation, in four layouts.

Each function returns `(advantages, returns)`, with `returns = advantages + values` of the same step. The results
are float64 if `rewards` or `values` is, and else float32. Arrays on a GPU give arrays of their own kind there. Inside
`jit`, all but `gae_packed` are traced, and have no gradient.
"""

from typing import Any

from rltools_py import _devices
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core
from rltools_py._trace.advantages import traced_gae
from rltools_py._trace.trace import active

TIME_FIRST, PACKED = core.Layout.TIME_FIRST, core.Layout.PACKED
OVERLAPPED, NON_OVERLAPPED = core.Layout.OVERLAPPED, core.Layout.NON_OVERLAPPED


def _solve(call: str, layout: core.Layout, rewards: ArrayLike, *others: Any) -> tuple[Array, Array]:
    if active.trace:
        return traced_gae(active.trace, call, layout, rewards, *others)
    return _devices.device_of(call, rewards).gae(call, layout, rewards, *others)


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike | None = None,
    *,
    final_values: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    out: tuple[Array, Array] | None = None,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Array, Array]:
    """`(advantages, returns)` for arrays with time first, `[T]` or `[T, N]`; `values` is one step longer.

        delta[t] = rewards[t] + gamma * values[t + 1] - values[t]
        advantages[t] = delta[t] + gamma * lam * advantages[t + 1]
        returns[t] = advantages[t] + values[t]

    A terminated step bootstraps from 0 and a truncated one from `final_values[t]`; both cut the trace, and
    with both set, terminated wins. A step whose `mask` is false is skipped as if it were absent, and both
    its outputs are 0.
    """
    return _solve("gae", TIME_FIRST, rewards, values, terminated, truncated, final_values, mask, out, gamma, lam)


def gae_packed(
    rewards: ArrayLike,
    values: ArrayLike,
    cu_seqlens: ArrayLike,
    bootstrap: ArrayLike,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Array, Array]:
    """As `gae`, for sequences end to end.

    Sequence b has the rewards `cu_seqlens[b]:cu_seqlens[b + 1]`, perhaps none, and one more value than rewards.
    Its last value counts only if `bootstrap[b]`. `cu_seqlens` runs from 0 to `len(rewards)` and never falls.
    """
    return _solve("gae_packed", PACKED, rewards, values, cu_seqlens, bootstrap, None, None, None, gamma, lam)


def gae_overlapped(
    rewards: ArrayLike,
    values: ArrayLike,
    done: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Array, Array]:
    """As `gae`, for `rewards` of `[B, T]` and the others of `[B, T + 1]`, with no column for final observations.

    `done[b, t + 1]` says that step t ended its episode, and it bootstraps from 0. If `truncated[b, t + 1]` too,
    its next value is unknown and its advantage is 0.
    """
    return _solve("gae_overlapped", OVERLAPPED, rewards, values, done, truncated, None, None, None, gamma, lam)


def gae_non_overlapped(
    rewards: ArrayLike,
    values: ArrayLike,
    on_reset: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Array, Array]:
    """As `gae_overlapped`, but each episode's final observation has a column.

    `on_reset[b, t + 1]` says that column t is one, and its advantage is 0. The step before it bootstraps from
    `values[b, t]` if `truncated[b, t]`, and else from 0.
    """
    return _solve(
        "gae_non_overlapped", NON_OVERLAPPED, rewards, values, on_reset, truncated, None, None, None, gamma, lam
    )
