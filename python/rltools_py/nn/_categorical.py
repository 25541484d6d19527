"""The policy for discrete actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._saving.component import saveable
from rltools_py._trace.functions import gradients, log_softmax, softmax
from rltools_py._trace.routines import Signature
from rltools_py._trace.shapes import concatenate
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import INT64
from rltools_py.nn import _formulas
from rltools_py.nn._distributions import Categorical, checked_sizes
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


@saveable
class CategoricalPolicy(Policy):
    """The model gives a logit for each action. Actions are int64, `[...]`; the noiseless one is the likeliest.

    With `sizes`, the logits are those of several choices side by side, and actions are `[..., len(sizes)]`.
    `seed` is that of `sample`, and follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "categorical"

    def __init__(
        self, model: Any, *, sizes: Sequence[int] | None = None, dtype: Any = None, seed: int | None = None
    ) -> None:
        super().__init__(model, dtype, seed)
        self._sizes = checked_sizes(self._name, sizes, self._backend.output_dim)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"sizes": list(self._sizes)} if self._sizes else {})

    def _kind(self) -> Any:
        return [self._head, list(self._sizes)] if self._sizes else self._head

    def to_torch(self) -> Any:
        """A `torch.nn.Module` that gives the likeliest actions. It shares `.model`."""
        module = super().to_torch()
        module.sizes = self._sizes
        return module

    def distribution(
        self, observations: ArrayLike, *, mask: Any = None, state: Any = None, reset: Any = None, training: bool = False
    ) -> Categorical:
        """Over the actions for `[..., observation_dim]`. Its `sample` draws from the policy's own stream.

        `mask`, `[..., choices]`, is true for the legal ones. The other keywords are as in a call of the model.
        """
        return self._owning(self._distribution(self._outputs(observations, state, reset, training), mask))

    def _distribution(self, outputs: Any, mask: Any = None) -> Categorical:
        return Categorical(outputs, mask=mask, sizes=self._sizes)

    def _parts(self, logits: StandIn) -> list[Any]:
        sizes = checked_sizes(self._name, self._sizes, logits.shape[-1])
        return [log_softmax(part) for part in _formulas.categorical_parts(logits, sizes)]

    def _write_sample(self, takes: Signature, width: int) -> list[StandIn]:
        parts = self._parts(takes.vectors("logits", width))
        noise = takes.noise(len(parts))
        drawn = np.stack(
            [_formulas.categorical_draw(np.exp(part), noise[..., i : i + 1]) for i, part in enumerate(parts)], -1
        )
        actions: Any = np.where(drawn == drawn, drawn, 0)  # a NaN shows in the log-probability
        return [actions if self._sizes else actions[..., 0], _formulas.categorical_log_probs(parts, actions)]

    def _weigh(self, takes: Signature, logits: StandIn) -> list[StandIn]:
        parts = self._parts(logits)
        actions = (
            takes.vectors("actions", len(parts), INT64) if self._sizes else takes.scalars("actions", INT64)[:, None]
        )
        return [_formulas.categorical_log_probs(parts, actions), _formulas.categorical_entropies(parts)]

    def _write_forward(self, takes: Signature, width: int) -> list[StandIn]:
        return self._weigh(takes, takes.vectors("logits", width))

    def _write_backward(self, takes: Signature, width: int) -> list[StandIn]:
        logits = takes.vectors("logits", width)
        results = self._weigh(takes, logits)
        return gradients(results, [takes.scalars("d_log_probs"), takes.scalars("d_entropies")], [logits])

    def _fit(self, call: str, action_dim: int) -> None:
        if self._backend.output_dim not in (None, action_dim):
            raise ValueError(f"{call}: the policy has {self._backend.output_dim} logits, expected {action_dim}.")

    def _mode(self, call: str, outputs: Array) -> Array:
        if self._sizes:
            return self._distribution(outputs).mode()
        if not (outputs.max(-1) > -np.inf).all():
            raise ValueError(f"{call}: a row of logits holds NaN, or rules out every action.")
        return np.asarray(outputs.argmax(-1), np.int64)

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        return self._routine(self._write_sample, outputs.shape[-1]).run(call, (outputs, self._generator))

    def _emit_actions(self, outputs: StandIn, noise: StandIn | None) -> StandIn:
        choices: list[Any] = []
        for i, part in enumerate(_formulas.categorical_parts(outputs, self._sizes)):
            if noise is None:  # the collector refuses a NaN
                choices.append(np.where(part.max(-1) > -np.inf, part.argmax(-1), np.nan))
            else:
                choices.append(_formulas.categorical_draw(softmax(part), noise[..., i : i + 1]))
        return concatenate([choice[..., None] for choice in choices], -1)

    def _choice_sizes(self) -> tuple[int, ...]:
        return self._sizes or (self.model.output_dim,)

    def _exported_actions(self, outputs: StandIn) -> StandIn:
        choices = [part.argmax(-1, keepdims=True) for part in _formulas.categorical_parts(outputs, self._sizes)]
        return concatenate(choices, -1) if self._sizes else choices[0][..., 0]

    def _log_probs(self, call: str, outputs: Array, *more: Array) -> Array:
        return self._routine(self._write_forward, outputs.shape[-1]).run(call, (outputs, *more))[0]

    def forward(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = True,
    ) -> tuple[Array, Array]:
        """The `(log_probs, entropies)` of these actions, each `[...]`; keeps what `backward` needs.

        `mask` marks the legal actions. `state`, `reset` and `training` are as in the model's `forward`.
        """
        call = "CategoricalPolicy.forward"
        rows, given = self._backend.rows(call, observations), _checks.array(call, "actions", actions)
        shape = (*rows.shape[:-1], len(self._sizes)) if self._sizes else rows.shape[:-1]
        if given.shape not in (shape, (*shape, 1)):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected {shape}.")
        given = given.reshape(shape)

        legal = None if mask is None else _checks.array(call, "mask", mask)

        def check(count: int) -> None:
            if legal is not None and legal.shape != (*rows.shape[:-1], count):
                raise ValueError(f"{call}: mask has shape {legal.shape}, expected {(*rows.shape[:-1], count)}.")
            if legal is not None and not all(
                part.any(-1).all() for part in _formulas.categorical_parts(legal, self._sizes)
            ):
                raise ValueError(f"{call}: a row of mask rules out every action.")
            limits = np.array(self._sizes) if self._sizes else count
            if not ((given >= 0) & (given < limits)).all() or (given.dtype.kind == "f" and (given % 1).any()):
                raise _checks.wrong_value(call, "actions", given.tolist(), f"whole numbers from 0 to {limits - 1}")

        with self._locked_for_a_pass:
            logits = self._backend.forward(call, rows, state, reset, training, check)
            self._kept = logits if legal is None else np.where(legal, logits, -np.inf), given.astype(np.int64)
            return self._routine(self._write_forward, logits.shape[-1]).run(call, self._kept)

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "CategoricalPolicy.backward"
        with self._locked_for_a_pass:
            logits, actions = self._last_forward(call)
            given = d_log_probs, self._or_zeros(d_entropies, logits)
            (d_logits,) = self._routine(self._write_backward, logits.shape[-1]).run(call, (logits, actions, *given))
            self._backend.backward(call, d_logits, self._skipped(call, skip))
