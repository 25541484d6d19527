"""The policy for discrete actions."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._saving.component import saveable
from rltools_py._trace.functions import gradients, log_softmax
from rltools_py._trace.routines import Signature
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import INT64
from rltools_py.nn import _formulas
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


def _sample(takes: Signature, width: int) -> list[StandIn]:
    all_log_probs = log_softmax(takes.vectors("logits", width))
    drawn = _formulas.categorical_draw(all_log_probs, takes.noise(1))
    actions: Any = np.where(drawn == drawn, drawn, 0)  # a NaN shows in the log-probability
    return [actions, _formulas.categorical_log_probs(all_log_probs, actions)]


def _weigh(logits: StandIn, actions: StandIn) -> list[StandIn]:
    all_log_probs = log_softmax(logits)
    return [_formulas.categorical_log_probs(all_log_probs, actions), _formulas.categorical_entropies(all_log_probs)]


def _forward(takes: Signature, width: int) -> list[StandIn]:
    return _weigh(takes.vectors("logits", width), takes.scalars("actions", INT64))


def _backward(takes: Signature, width: int) -> list[StandIn]:
    logits = takes.vectors("logits", width)
    results = _weigh(logits, takes.scalars("actions", INT64))
    return gradients(results, [takes.scalars("d_log_probs"), takes.scalars("d_entropies")], [logits])


@saveable
class CategoricalPolicy(Policy):
    """The model gives a logit for each action. Actions are int64, `[...]`; the noiseless one is the likeliest.

    `seed` is that of `sample`, and follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "categorical"

    def __init__(self, model: Any, *, dtype: Any = None, seed: int | None = None) -> None:
        super().__init__(model, dtype, seed)

    def _fit(self, call: str, action_dim: int) -> None:
        if self._backend.output_dim not in (None, action_dim):
            raise ValueError(f"{call}: the policy has {self._backend.output_dim} logits, expected {action_dim}.")

    def _mode(self, call: str, outputs: Array) -> Array:
        if not (outputs.max(-1) > -np.inf).all():
            raise ValueError(f"{call}: a row of logits holds NaN, or rules out every action.")
        return np.asarray(outputs.argmax(-1), np.int64)

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        return self._routine(_sample, outputs.shape[-1]).run(call, (outputs, self._generator))

    def _emit_actions(self, outputs: StandIn, noise: StandIn | None) -> StandIn:
        if noise is not None:
            return _formulas.categorical_draw(log_softmax(outputs), noise)
        highest = outputs.max(-1)
        likeliest: Any = np.where(highest > -np.inf, outputs.argmax(-1), np.nan)  # which the collector refuses
        return likeliest

    def _log_probs(self, call: str, outputs: Array, *more: Array) -> Array:
        return self._routine(_forward, outputs.shape[-1]).run(call, (outputs, *more))[0]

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

        with self._locked_for_a_pass:
            logits = self._backend.forward(call, rows, state, reset, check)
            self._kept = logits, given.astype(np.int64).reshape(rows.shape[:-1])
            return self._routine(_forward, logits.shape[-1]).run(call, self._kept)

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "CategoricalPolicy.backward"
        with self._locked_for_a_pass:
            logits, actions = self._last_forward(call)
            given = d_log_probs, self._or_zeros(d_entropies, logits)
            (d_logits,) = self._routine(_backward, logits.shape[-1]).run(call, (logits, actions, *given))
            self._backend.backward(call, d_logits, self._skipped(call, skip))
