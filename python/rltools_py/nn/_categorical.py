"""The policy for discrete actions."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import typed
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


class CategoricalPolicy(Policy):
    """The model gives a logit for each action. Actions are int64, `[...]`; the noiseless one is the likeliest.

    `seed` is that of `sample`, and follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "categorical"

    def __init__(self, model: Any, *, dtype: Any = None, seed: int | None = None) -> None:
        super().__init__(model, dtype, seed)
        self._functions = typed(self.dtype)

    def _fit(self, call: str, action_dim: int) -> None:
        if self._backend.output_dim not in (None, action_dim):
            raise ValueError(f"{call}: the policy has {self._backend.output_dim} logits, expected {action_dim}.")

    def _mode(self, call: str, outputs: Array) -> Array:
        return np.asarray(outputs.argmax(-1), np.int64)

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        return self._functions.categorical_sample(self._generator, outputs, outputs.shape[-1])

    def forward(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        """The `(log_probs, entropies)` of these actions, each `[...]`; keeps what `backward` needs.

        `state` and `reset` are for a recurrent model, as in its `forward`.
        """
        call = "CategoricalPolicy.forward"
        rows, given = self._backend.rows(call, observations), _checks.array(call, "actions", actions)
        if given.shape not in (rows.shape[:-1], (*rows.shape[:-1], 1)):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected {rows.shape[:-1]}.")

        def check(count: int) -> None:
            if not ((given >= 0) & (given < count)).all() or (given.dtype.kind == "f" and (given % 1).any()):
                raise _checks.wrong_value(call, "actions", given.tolist(), f"whole numbers from 0 to {count - 1}")

        with self._hold:
            logits = self._backend.forward(call, rows, state, reset, check)
            self._kept = logits, logits.shape[-1], given.astype(np.int64).reshape(rows.shape[:-1])
            return self._functions.categorical_forward(*self._kept)

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "CategoricalPolicy.backward"
        with self._hold:
            d_logits = self._functions.categorical_backward(*self._last_forward(call), d_log_probs, d_entropies)
            self._backend.backward(call, d_logits, self._skipped(call, skip))
