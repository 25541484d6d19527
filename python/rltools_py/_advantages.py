"""Generalized advantage estimation."""

from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core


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
    its outputs are 0. The results are float64 if `rewards` or `values` is, and else float32.
    """
    return core.gae(rewards, values, terminated, truncated, final_values, mask, out, gamma, lam)
