"""Losses, each with its gradient from the same native call."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core
from rltools_py._trace.gradients import gradients
from rltools_py._trace.operands import constant
from rltools_py._trace.reductions import count
from rltools_py._trace.routines import Signature
from rltools_py._trace.trace import BOOL
from rltools_py._trace.tracer import Tracer


class PPOLoss(NamedTuple):
    """What `ppo_loss` returns. The two gradients are the arguments of a policy's `backward`.

    Attributes:
        loss: A number.
        d_log_probs: Its gradient by the log-probabilities, in their shape.
        d_entropies: Its gradient by the entropies.
        approx_kl: An estimate of the KL divergence from the old policy.
        clip_fraction: The share of the ratios that are outside the clip.
    """

    loss: float
    d_log_probs: Array
    d_entropies: Array | None
    approx_kl: float
    clip_fraction: float


class MSELoss(NamedTuple):
    """What `mse_loss` returns.

    Attributes:
        loss: A number.
        d_predictions: Its gradient, in the shape of the predictions, for a model's `backward`.
    """

    loss: float
    d_predictions: Array


class SACActorLoss(NamedTuple):
    """What `sac_actor_loss` returns.

    Attributes:
        loss: A number.
        d_values: Its gradient by each critic's values.
        d_log_probs: Its gradient by the log-probabilities.
    """

    loss: float
    d_values: list[Array]
    d_log_probs: Array


def _routine(write: Callable[..., list[Tracer]]) -> Callable[..., Callable[[str, tuple[Any, ...]], Any]]:
    """Makes `write(signature, *options)` into `routine(*options)(call, arguments)`.

    That is in float64 if the first argument is, and else in float32.
    """

    def made(dtype: str, options: tuple[Any, ...]) -> core.Program:
        takes = Signature(np.dtype(dtype), needs_rows=True)
        return takes.returning(*write(takes, *options))

    return functools.cache(
        lambda *options: functools.partial(made("float32", options).run_or_doubles, made("float64", options))
    )


def _gradients(loss: Tracer, *targets: Tracer) -> list[Tracer]:
    return gradients([loss], [constant(loss.trace, 1.0)], targets)


class _Rows:
    """The rows that count: all, or those that the argument `mask` marks. The others may hold anything."""

    def __init__(self, takes: Signature, has_mask: bool, like: Tracer) -> None:
        self._mask = takes.scalars("mask", BOOL) if has_mask else None
        self.count = count(like, (0,)) if self._mask is None else self._mask.sum()

    def only(self, x: Any) -> Any:
        return x if self._mask is None else np.where(self._mask, x, 0.0)

    def mean(self, x: Any) -> Any:
        return x.mean() if self._mask is None else self.only(x).sum() / np.maximum(self.count, 1)

    def sample_deviation(self, x: Any) -> Any:
        if self._mask is None:
            return x.std(ddof=1)
        return np.sqrt(self.only(np.square(x - self.mean(x))).sum() / np.maximum(self.count - 1, 1))


@_routine
def _ppo(takes: Signature, normalize: bool, has_entropies: bool, has_mask: bool) -> list[Tracer]:
    log_probs, old_log_probs, advantages = map(takes.scalars, ("log_probs", "old_log_probs", "advantages"))
    clip, rows = takes.number("clip", 0, math.inf), _Rows(takes, has_mask, log_probs)
    advantages = rows.only(advantages)
    if normalize:
        normalized = (advantages - rows.mean(advantages)) / (rows.sample_deviation(advantages) + 1e-8)
        advantages = np.where(rows.count > 1, normalized, advantages)
    # A ratio that overflowed would make a NaN of a gradient of 0.
    log_ratios = np.minimum(rows.only(log_probs - old_log_probs), math.floor(math.log(np.finfo(log_probs.dtype).max)))
    ratios, excess = np.exp(log_ratios), np.expm1(log_ratios)
    loss = -rows.mean(np.minimum(ratios * advantages, ratios.clip(1 - clip, 1 + clip) * advantages))
    reported = [rows.mean(excess - log_ratios), rows.mean(np.abs(excess) > clip)]
    if not has_entropies:
        return [loss, *reported, *_gradients(loss, log_ratios)]
    entropies = takes.scalars("entropies")
    loss = loss - takes.number("entropy_bonus") * rows.mean(entropies)
    return [loss, *reported, *_gradients(loss, log_ratios, entropies)]


@_routine
def _mse(takes: Signature, has_mask: bool) -> list[Tracer]:
    predictions, targets, weight = takes.scalars("predictions"), takes.scalars("targets"), takes.number("weight")
    rows = _Rows(takes, has_mask, predictions)
    loss = weight * rows.mean(np.square(rows.only(predictions - targets)))
    return [loss, *_gradients(loss, predictions)]


def _lowest(values: list[Any]) -> Any:
    """The first of equal ones gets the gradient. A NaN counts as the lowest, so that it shows in the result."""
    return functools.reduce(
        lambda best, other: np.where(np.minimum(best, other) == best, best, np.where(best == best, other, best)), values
    )


@_routine
def _sac_target(takes: Signature, critics: int) -> list[Tracer]:
    rewards, terminated, discounts = (
        takes.scalars("rewards"),
        takes.scalars("terminated", BOOL),
        takes.scalars("discounts"),
    )
    lowest = _lowest([takes.column("next_values") for _ in range(critics)])
    soft = lowest - takes.scalars("next_log_probs") * takes.number("temperature", 0)
    return [rewards + np.where(terminated, 0.0, discounts * soft)]


@_routine
def _sac_actor(takes: Signature, critics: int) -> list[Tracer]:
    log_probs, values = takes.scalars("log_probs"), [takes.column("values") for _ in range(critics)]
    loss = (takes.number("temperature", 0) * log_probs - _lowest(values)).mean()
    return [loss, *_gradients(loss, log_probs, *values)]


def _count_critics(call: str, name: str, values: object) -> int:
    if not isinstance(values, list | tuple):
        raise TypeError(f"{call}: {name} is a {type(values).__name__}, expected a list with an array for each critic.")
    if not values:
        raise ValueError(f"{call}: {name} is empty, expected an array for each critic.")
    return len(values)


def ppo_loss(
    log_probs: ArrayLike,
    old_log_probs: ArrayLike,
    advantages: ArrayLike,
    entropies: ArrayLike | None = None,
    *,
    clip: float = 0.2,
    entropy_bonus: float = 0.0,
    normalize_advantages: bool = True,
    mask: ArrayLike | None = None,
) -> PPOLoss:
    """PPO's clipped loss and its gradients, for training without `jit`.

    With `r = exp(log_probs - old_log_probs)`, and `A` for the advantages:

        loss = -mean(min(r * A, clamp(r, 1 - clip, 1 + clip) * A)) - entropy_bonus * mean(entropies)
        approx_kl = mean(r - 1 - log(r))
        clip_fraction = mean(abs(r - 1) > clip)

    Args:
        log_probs: Of the actions under the current policy, such as `[batch]`. The other arrays have this shape too.
        old_log_probs: Under the policy that collected.
        advantages: Of those actions.
        entropies: Of the current policy, for the bonus.
        clip: How far the ratio may go from 1.
        entropy_bonus: The weight of the entropy.
        normalize_advantages: Uses `(advantages - mean) / (sample deviation + 1e-8)`, if there are two rows or more.
        mask: Rows where it is false count for nothing, and get a gradient of 0.

    Returns:
        A `PPOLoss`.
    """
    call, arguments = "ppo_loss", (log_probs, old_log_probs, advantages, clip, *(() if mask is None else (mask,)))
    normalize = normalize_advantages is True or _checks.flag(call, "normalize_advantages", normalize_advantages)
    if entropies is not None:
        loss, kl, clipped, d_log_probs, d_entropies = _ppo(normalize, True, mask is not None)(
            call, (*arguments, entropies, entropy_bonus)
        )
        return PPOLoss(loss, d_log_probs, d_entropies, kl, clipped)
    if _checks.real(call, "entropy_bonus", entropy_bonus):
        raise ValueError(f"{call}: entropies is None, expected an array, since entropy_bonus is not 0.")
    loss, kl, clipped, d_log_probs = _ppo(normalize, False, mask is not None)(call, arguments)
    return PPOLoss(loss, d_log_probs, None, kl, clipped)


def mse_loss(
    predictions: ArrayLike, targets: ArrayLike, *, weight: float = 1.0, mask: ArrayLike | None = None
) -> MSELoss:
    """The mean squared error and its gradient, for training without `jit`.

    Args:
        predictions: An array, such as `[B, 1]`.
        targets: In the same shape. `[B]` also serves for predictions of `[B, 1]`.
        weight: Multiplies the loss.
        mask: Bools that mark the rows to count. By default all count.

    Returns:
        An `MSELoss`, with `loss = weight * mean((predictions - targets)**2)`.
    """
    arguments = (predictions, targets, weight) if mask is None else (predictions, targets, weight, mask)
    return tuple.__new__(MSELoss, _mse(mask is not None)("mse_loss", arguments))  # `_make` costs a Python call


def sac_target(
    rewards: ArrayLike,
    terminated: ArrayLike,
    discounts: ArrayLike,
    next_values: Sequence[ArrayLike],
    next_log_probs: ArrayLike,
    temperature: float,
) -> Array:
    """The goal for SAC's critics.

    Args:
        rewards: `[B]`.
        terminated: `[B]`.
        discounts: `[B]`, as a batch has them.
        next_values: An array for each target critic, `[B]` or `[B, 1]`.
        next_log_probs: `[B]`, of the policy's next actions.
        temperature: The weight of the entropy.

    Returns:
        `[B]`, which is `rewards + discounts * (min(next_values) - temperature * next_log_probs)`. For a terminated
        step, it is the reward alone.
    """
    routine = _sac_target(_count_critics("sac_target", "next_values", next_values))
    return routine("sac_target", (rewards, terminated, discounts, *next_values, next_log_probs, temperature))[0]


def sac_actor_loss(values: Sequence[ArrayLike], log_probs: ArrayLike, temperature: float) -> SACActorLoss:
    """SAC's loss for the actor and its gradients, for training without `jit`.

    Args:
        values: An array for each critic, `[B]` or `[B, 1]`: its values of the policy's actions.
        log_probs: `[B]`, of those actions.
        temperature: The weight of the entropy.

    Returns:
        A `SACActorLoss`, with `loss = mean(temperature * log_probs - min(values))`.
    """
    routine = _sac_actor(_count_critics("sac_actor_loss", "values", values))
    loss, d_log_probs, *d_values = routine("sac_actor_loss", (log_probs, *values, temperature))
    shapes = [given.shape if hasattr(given, "shape") else np.shape(given) for given in values]
    return SACActorLoss(loss, [d.reshape(shape) for d, shape in zip(d_values, shapes, strict=True)], d_log_probs)
