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
    """Generalized advantage estimation, for arrays with time first.

        delta[t] = rewards[t] + gamma * values[t + 1] - values[t]
        advantages[t] = delta[t] + gamma * lam * advantages[t + 1]
        returns[t] = advantages[t] + values[t]

    The sum stops at each episode's end.

    Args:
        rewards: `[T]`, or `[T, N]` for N environments.
        values: `[T + 1]` or `[T + 1, N]`.
        terminated: In the shape of the rewards. A terminated step bootstraps from 0, even if it is truncated too.
        truncated: In that shape. A truncated step bootstraps from `final_values[t]`.
        final_values: In that shape: the values of the episodes' final observations.
        mask: In that shape. A step where it is false is skipped as if it were absent, and its outputs are 0.
        out: An earlier result, to be filled again.
        gamma: The discount.
        lam: GAE's lambda.

    Returns:
        `(advantages, returns)`, in the shape of the rewards.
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
    """Generalized advantage estimation, for B sequences that lie end to end.

    Args:
        rewards: `[total]`.
        values: `[total + B]`. Each sequence has one more value than rewards.
        cu_seqlens: `[B + 1]`, from 0 to `total`, and never falling. Sequence b has the rewards
            `cu_seqlens[b]:cu_seqlens[b + 1]`, which may be none.
        bootstrap: `[B]` bools. A sequence's last value counts only if this is true.
        gamma: The discount.
        lam: GAE's lambda.

    Returns:
        `(advantages, returns)`, each `[total]`.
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
    """Generalized advantage estimation, for rows of steps with no column for final observations.

    Args:
        rewards: `[B, T]`.
        values: `[B, T + 1]`.
        done: `[B, T + 1]`. `done[b, t + 1]` says that step t ended its episode, and so bootstraps from 0.
        truncated: `[B, T + 1]`. If this is set too, the step's next value is unknown, and its advantage is 0.
        gamma: The discount.
        lam: GAE's lambda.

    Returns:
        `(advantages, returns)`, each `[B, T]`.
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
    """Generalized advantage estimation, for rows of steps in which each episode's final observation has a column.

    Such a column's advantage is 0.

    Args:
        rewards: `[B, T]`.
        values: `[B, T + 1]`.
        on_reset: `[B, T + 1]`. `on_reset[b, t + 1]` says that column t is a final observation.
        truncated: `[B, T + 1]`. The step before such a column t bootstraps from `values[b, t]` if `truncated[b, t]`,
            and else from 0.
        gamma: The discount.
        lam: GAE's lambda.

    Returns:
        `(advantages, returns)`, each `[B, T]`.
    """
    return _solve(
        "gae_non_overlapped", NON_OVERLAPPED, rewards, values, on_reset, truncated, None, None, None, gamma, lam
    )
