"""The tanh of a Gaussian."""

import math
from typing import Any

import numpy as np

from rltools_py._checks import Array, ArrayLike
from rltools_py._trace.functions import softplus
from rltools_py.nn._distributions.base import in_dtype_of
from rltools_py.nn._distributions.gaussian import HALF_LOG_TWO_PI, GaussianBase


class SquashedGaussian(GaussianBase):
    """The tanh of a `Gaussian`. Its entropy has no closed form, so use `-log_probs` of a sample.

    Args:
        mean: `[..., action_dim]`, before the tanh.
        log_std: The logarithm of the standard deviation there. It is broadcast with the mean.
    """

    _bounds: tuple[Array, Array] | None = None  # a policy's, to which [-1, 1] is scaled

    def log_prob(self, actions: ArrayLike) -> Array:
        """The Gaussian's log-probability of `arctanh(actions)`, less `sum(log(1 - actions**2))`.

        Args:
            actions: `[..., action_dim]`. One at a bound counts as just inside it.

        Returns:
            `[...]`.
        """
        draws = in_dtype_of(self._means, self._unsquash(self._checked_actions(actions)))
        return self._log_prob_of_draws(draws, (draws - self._means) * np.exp(-self._log_std))

    def mode(self) -> Array:
        """`tanh(mean)`, `[..., action_dim]`."""
        return self._squash(self._means)

    def _draw(self, noise: Any) -> Any:
        return self._squash(self._normal(noise))

    def _sample(self, noise: Any) -> tuple[Any, Any]:
        """The draws give an exact log-probability even where tanh is flat, which the actions would not."""
        draws = self._normal(noise)
        return self._squash(draws), self._log_prob_of_draws(draws, noise)

    def _squash(self, draws: Any) -> Any:
        if self._bounds is None:
            return np.tanh(draws)
        low, high = self._bounds
        return in_dtype_of(self._means, ((high + low) / 2 + (high - low) / 2 * np.tanh(draws)).clip(low, high))

    def _unsquash(self, actions: Any) -> Any:
        if self._bounds is not None:
            low, high = self._bounds
            actions = (2 * actions - (high + low)) / (high - low)
        inside = 1 - float(np.finfo(self._means.dtype).eps)
        actions = actions.clip(-inside, inside)
        return 0.5 * (np.log1p(actions) - np.log1p(-actions))

    def _log_prob_of_draws(self, draws: Any, noise: Any) -> Any:
        """It uses `log(1 - tanh(u)**2) = 2 * (log(2) - u - softplus(-2 * u))`."""
        terms = 2 * (draws + softplus(-2 * draws)) - self._log_std - 0.5 * np.square(noise)
        log_scale = 0.0 if self._bounds is None else float(np.log((self._bounds[1] - self._bounds[0]) / 2).mean())
        return terms.sum(-1) - draws.shape[-1] * (HALF_LOG_TWO_PI + math.log(4) + log_scale)

    def _support(self) -> str:
        return super()._support() + (f" from {self._bounds[0]} to {self._bounds[1]}" if self._bounds else "")
