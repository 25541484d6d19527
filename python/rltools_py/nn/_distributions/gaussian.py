"""The normal distribution with independent parts."""

import math
from typing import Any

import numpy as np

from rltools_py._checks import Array, ArrayLike
from rltools_py._random import Random
from rltools_py._trace.broadcasting import joint_shape
from rltools_py._trace.functions import numbers
from rltools_py.nn._distributions.base import Distribution, in_dtype_of

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


class GaussianBase(Distribution):
    """What a Gaussian shares with its tanh."""

    def __init__(self, mean: ArrayLike, log_std: ArrayLike) -> None:
        call = type(self).__name__
        means, log_std = numbers(call, "mean", mean), numbers(call, "log_std", log_std)
        shape = joint_shape([means.shape, log_std.shape])
        if not shape:
            raise ValueError(f"{call}: mean has shape (), expected (..., action_dim).")
        self._means = means if means.shape == shape else np.broadcast_to(means, shape)
        widened = log_std if log_std.shape[-1:] == shape[-1:] else log_std + np.zeros(shape[-1])
        self._log_std = in_dtype_of(means, widened)

    @property
    def mean(self) -> Array:
        """The Gaussian's, `[..., action_dim]`."""
        return self._means

    @property
    def log_std(self) -> Array:
        """The logarithm of its deviation."""
        return self._log_std

    def sample(self, random: Random | np.random.Generator | None = None) -> tuple[Array, Array]:
        """Draws actions, through which gradients flow.

        Args:
            random: An `rlt.Random`. A policy's distribution has the policy's own by default.

        Returns:
            `(actions, log_probs)`, which are `[..., action_dim]` and `[...]`.
        """
        return self._sample_from(random)

    def kl(self, other: "GaussianBase") -> Array:
        """The KL divergence, which is the expectation under this one of `log_prob - other.log_prob`.

        Args:
            other: A distribution of the same class.

        Returns:
            `[...]`.
        """
        self._require_alike(other)
        log_ratios, scores = self._log_std - other._log_std, (self._means - other._means) * np.exp(-other._log_std)
        return (0.5 * (np.expm1(2 * log_ratios) + np.square(scores)) - log_ratios).sum(-1)

    def _normal(self, noise: Any) -> Any:
        return self._means + np.exp(self._log_std) * noise

    def _noise_shape(self) -> tuple[int, ...]:
        return self._means.shape

    def _example(self) -> Any:
        return self._means

    def _checked_actions(self, actions: ArrayLike) -> Any:
        call = f"{type(self).__name__}.log_prob"
        given = in_dtype_of(self._means, numbers(call, "actions", actions))
        if self._means.shape[-1] == 1 and given.shape == self._means.shape[:-1]:
            return given[..., None]
        if given.shape[-1:] != self._means.shape[-1:]:
            raise ValueError(f"{call}: actions has shape {given.shape}, expected (..., {self._means.shape[-1]}).")
        return given

    def _support(self) -> str:
        return f"actions of width {self._means.shape[-1]}"


class Gaussian(GaussianBase):
    """A normal distribution over actions, whose parts are independent.

    Args:
        mean: `[..., action_dim]`.
        log_std: The logarithm of the standard deviation. It is broadcast with the mean.
    """

    def log_prob(self, actions: ArrayLike) -> Array:
        """Works out `sum(-((actions - mean) / std)**2 / 2 - log_std - log(2 * pi) / 2)`.

        Args:
            actions: `[..., action_dim]`.

        Returns:
            `[...]`.
        """
        # A deviation that underflowed leaves the action at the mean, and 0 * inf would be NaN.
        largest = math.floor(math.log(np.finfo(self._means.dtype).max))
        scores = (self._checked_actions(actions) - self._means) * np.exp(np.minimum(-self._log_std, largest))
        return -0.5 * np.square(scores).sum(-1) - (self._log_std + HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Array:
        """`sum(log_std + log(2 * pi * e) / 2)`, `[...]`."""
        return (self._log_std + (HALF_LOG_TWO_PI + 0.5)).sum(-1) + np.zeros_like(self._means[..., 0])

    def mode(self) -> Array:
        """The means, `[..., action_dim]`."""
        return self._means.copy()

    def _draw(self, noise: Any) -> Any:
        return self._normal(noise)
