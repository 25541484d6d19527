"""SAC's policy."""

from typing import Any

import numpy as np

from rltools_py._checks import Array, ArrayLike
from rltools_py._export.records import Record
from rltools_py._saving.component import saveable
from rltools_py._trace.functions import gradients
from rltools_py._trace.routines import Signature
from rltools_py._trace.stand_in import StandIn
from rltools_py.nn import _formulas
from rltools_py.nn._distributions import SquashedGaussian
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


@saveable
class SquashedGaussianPolicy(Policy):
    """Actions are `tanh(mean + exp(log_std) * noise)`. The model gives the means, then the log deviations.

    Those are clamped to [-20, 2]. With `bounds`, `(low, high)`, actions are stretched from [-1, 1] to those, and the
    log-probabilities are the stretched ones'. The policy trains through its own draws. `seed` is that of the noise, and
    follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "squashed"

    def __init__(
        self,
        model: Any,
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        dtype: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, dtype, seed)
        self._bounds = None if bounds is None else _formulas.checked_bounds(self._name, bounds)
        if self._backend.output_dim:
            self._action_dim(self._name, self._backend.output_dim)

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """Copies of the lowest and the highest actions, if they were given."""
        return self._bounds and (self._bounds[0].copy(), self._bounds[1].copy())

    def to_torch(self) -> Any:
        """A `torch.nn.Module` that gives the noiseless actions. It shares `.model`."""
        module = super().to_torch()
        module.bounds = self.bounds
        return module

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"bounds": [each.tolist() for each in self._bounds]} if self._bounds else {})

    def _kind(self) -> Any:
        return [self._head, self._settings()["bounds"]] if self._bounds else self._head

    def _write_mode(self, takes: Signature, width: int) -> list[StandIn]:
        return [self._emit_actions(takes.vectors("the model's output", width), None)]

    def _write_sample(self, takes: Signature, width: int) -> list[StandIn]:
        """With the noise, for the backward pass."""
        outputs, noise = takes.vectors("the model's output", width), takes.noise(width // 2)
        return [*_formulas.squashed_draw(*_formulas.squashed_parts(outputs), noise, self._bounds), noise]

    def _write_backward(self, takes: Signature, width: int) -> list[StandIn]:
        outputs, noise = takes.vectors("the model's output", width), takes.vectors("noise", width // 2)
        results = _formulas.squashed_draw(*_formulas.squashed_parts(outputs), noise, self._bounds)
        return gradients(results, [takes.vectors("d_actions", width // 2), takes.scalars("d_log_probs")], [outputs])

    def _action_dim(self, call: str, outputs: int) -> int:
        if self._bounds and self._bounds[0].size not in (1, outputs // 2):
            raise ValueError(f"{call}: bounds are {self._bounds[0].size} wide, expected the actions' {outputs // 2}.")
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

    def _output_dim(self, action_dim: int) -> int:
        return 2 * action_dim

    def distribution(
        self,
        observations: ArrayLike,
        *,
        mask: None = None,
        state: Any = None,
        reset: Any = None,
        training: bool = False,
    ) -> SquashedGaussian:
        """Over the actions for `[..., observation_dim]`. Its `sample` draws from the policy's own stream."""
        self._refuse_mask(mask)
        return self._owning(self._distribution(self._outputs(observations, state, reset, training)))

    def _distribution(self, outputs: Any) -> SquashedGaussian:
        self._action_dim(self._name, outputs.shape[-1])
        made = SquashedGaussian(*_formulas.squashed_parts(outputs))
        made._bounds = self._bounds
        return made

    def _mode(self, call: str, outputs: Array) -> Array:
        self._action_dim(call, outputs.shape[-1])
        return self._routine(self._write_mode, outputs.shape[-1]).run(call, (outputs,))[0]

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        self._action_dim(call, outputs.shape[-1])
        return self._routine(self._write_sample, outputs.shape[-1]).run(call, (outputs, self._generator))[:2]

    def _emit_actions(self, outputs: StandIn, noise: StandIn | None) -> StandIn:
        means, log_std = _formulas.squashed_parts(outputs)
        return _formulas.squash(
            means if noise is None else _formulas.gaussian_draw(means, log_std, noise), self._bounds
        )

    def _head_records(self) -> list[Record]:
        width = self.model.output_dim // 2

        def layer(weights: Array, biases: Any, activation: str) -> Record:
            arrays = {"weights": weights.astype(self.dtype), "biases": (np.zeros(width) + biases).astype(self.dtype)}
            return Record("dense", arrays, activation)

        squash = layer(np.eye(width, 2 * width), 0, "tanh")
        if self._bounds is None:
            return [squash]
        low, high = self._bounds
        return [squash, layer(np.eye(width) * (high - low) / 2, (high + low) / 2, "identity")]

    def forward(
        self,
        observations: ArrayLike,
        *,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = True,
    ) -> tuple[Array, Array]:
        """As `sample`, but keeps what `backward` needs. The keywords are as in the model's `forward`."""
        call = "SquashedGaussianPolicy.forward"
        with self._locked_for_a_pass:
            rows = self._backend.rows(call, observations)
            outputs = self._backend.forward(
                call, rows, state, reset, training, lambda width: self._action_dim(call, width)
            )
            actions, log_probs, noise = self._routine(self._write_sample, outputs.shape[-1]).run(
                call, (outputs, self._generator)
            )
            self._kept = outputs, noise
        return actions, log_probs

    def backward(self, d_actions: ArrayLike, d_log_probs: ArrayLike, *, skip: Selection | None = None) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "SquashedGaussianPolicy.backward"
        with self._locked_for_a_pass:
            outputs, noise = self._last_forward(call)
            (d_outputs,) = self._routine(self._write_backward, outputs.shape[-1]).run(
                call, (outputs, noise, d_actions, d_log_probs)
            )
            self._backend.backward(call, d_outputs, self._skipped(call, skip))
