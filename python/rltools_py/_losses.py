"""Losses, each with its gradient from the same native call."""

from collections.abc import Sequence
from typing import NamedTuple

from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core


class PPOLoss(NamedTuple):
    """What `ppo_loss` returns. The two gradients are the arguments of a policy's `backward`."""

    loss: float
    d_log_probs: Array
    d_entropies: Array | None
    approx_kl: float
    clip_fraction: float


class MSELoss(NamedTuple):
    """What `mse_loss` returns. The gradient is the argument of a model's `backward`."""

    loss: float
    d_predictions: Array


class SACActorLoss(NamedTuple):
    """What `sac_actor_loss` returns. `d_values` has one gradient for each critic."""

    loss: float
    d_values: list[Array]
    d_log_probs: Array


def ppo_loss(
    log_probs: ArrayLike,
    old_log_probs: ArrayLike,
    advantages: ArrayLike,
    entropies: ArrayLike | None = None,
    *,
    clip: float = 0.2,
    entropy_bonus: float = 0.0,
    normalize_advantages: bool = True,
) -> PPOLoss:
    """PPO's clipped loss, for arrays of one shape. With `r = exp(log_probs - old_log_probs)`:

        loss = -mean(min(r * A, clamp(r, 1 - clip, 1 + clip) * A)) - entropy_bonus * mean(entropies)
        approx_kl = mean(r - 1 - log(r))
        clip_fraction = mean(abs(r - 1) > clip)

    `A` is `(advantages - mean) / (sample deviation + 1e-8)` if `normalize_advantages` is set and there are
    two rows or more, and else `advantages`.
    """
    return PPOLoss._make(
        core.ppo_loss(log_probs, old_log_probs, advantages, entropies, clip, entropy_bonus, normalize_advantages)
    )


def mse_loss(predictions: ArrayLike, targets: ArrayLike, *, weight: float = 1.0) -> MSELoss:
    """`weight * mean((predictions - targets)**2)`. Targets of `[B]` serve for predictions of `[B, 1]`."""
    return MSELoss._make(core.mse_loss(predictions, targets, weight))


def sac_target(
    rewards: ArrayLike,
    terminated: ArrayLike,
    discounts: ArrayLike,
    next_values: Sequence[ArrayLike],
    next_log_probs: ArrayLike,
    temperature: float,
) -> Array:
    """`rewards + discounts * (min(next_values) - temperature * next_log_probs)`, or the reward if terminated.

    `next_values` has one array for each critic, `[B]` or `[B, 1]`; the others are `[B]`.
    """
    return core.sac_target(rewards, terminated, discounts, next_values, next_log_probs, temperature)


def sac_actor_loss(values: Sequence[ArrayLike], log_probs: ArrayLike, temperature: float) -> SACActorLoss:
    """`mean(temperature * log_probs - min(values))`, with one array of `values` for each critic."""
    return SACActorLoss._make(core.sac_actor_loss(values, log_probs, temperature))
