"""SAC's policy."""

from typing import Any

from rltools_py._checks import Array, ArrayLike
from rltools_py._native import typed
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


class SquashedGaussianPolicy(Policy):
    """Actions are `tanh(mean + exp(log_std) * noise)`. The model gives the means, then the log deviations.

    Those are clamped to [-20, 2]. The policy trains through its own draws. `seed` is that of the noise, and
    follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "squashed"

    def __init__(self, model: Any, *, dtype: Any = None, seed: int | None = None) -> None:
        super().__init__(model, dtype, seed)
        self._functions = typed(self.dtype)
        if self._backend.output_dim:
            self._action_dim(self._name, self._backend.output_dim)

    @staticmethod
    def _action_dim(call: str, outputs: int) -> int:
        if outputs % 2:
            raise ValueError(
                f"{call}: model has {outputs} outputs, expected a mean and a log deviation for each action."
            )
        return outputs // 2

    def _fit(self, call: str, action_dim: int) -> None:
        if self._backend.output_dim not in (None, 2 * action_dim):
            raise ValueError(
                f"{call}: the policy's model has {self._backend.output_dim} outputs, expected {2 * action_dim}."
            )

    def _mode(self, call: str, outputs: Array) -> Array:
        return self._functions.squashed_mode(outputs, self._action_dim(call, outputs.shape[-1]))

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        return self._functions.squashed_sample(self._generator, outputs, self._action_dim(call, outputs.shape[-1]))[:2]

    def forward(
        self, observations: ArrayLike, *, state: ArrayLike | None = None, reset: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """As `sample`, but keeps what `backward` needs. `state` and `reset` are for a recurrent model."""
        call = "SquashedGaussianPolicy.forward"
        with self._hold:
            rows = self._backend.rows(call, observations)
            outputs = self._backend.forward(call, rows, state, reset, lambda width: self._action_dim(call, width))
            dim = outputs.shape[-1] // 2
            actions, log_probs, noise = self._functions.squashed_sample(self._generator, outputs, dim)
            self._kept = outputs, dim, noise
        return actions, log_probs

    def backward(self, d_actions: ArrayLike, d_log_probs: ArrayLike, *, skip: Selection | None = None) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "SquashedGaussianPolicy.backward"
        with self._hold:
            d_outputs = self._functions.squashed_backward(*self._last_forward(call), d_actions, d_log_probs)
            self._backend.backward(call, d_outputs, self._skipped(call, skip))
