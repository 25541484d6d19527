"""SAC's policy."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._export.records import Record
from rltools_py._saving.component import saveable
from rltools_py._types import DTypeLike, ModelLike, TorchModule
from rltools_py.nn._distributions import SquashedGaussian
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection

LOG_STD_RANGE = (-20.0, 2.0)


def _checked_bounds(call: str, bounds: object) -> tuple[Array, Array]:
    low, high = (
        _checks.array(call, "bounds", each).astype(np.float64).ravel() for each in _checks.pair(call, "bounds", bounds)
    )
    fits = low.size and high.size and (low.size == high.size or 1 in (low.size, high.size))
    if not fits or not ((low >= -_checks.LARGEST) & (low < high) & (high <= _checks.LARGEST)).all():
        raise _checks.wrong_value(call, "bounds", bounds, "(low, high) of one width, finite, with low < high")
    low, high = np.array(np.broadcast_arrays(low, high))
    return low, high


@saveable
class SquashedGaussianPolicy(Policy):
    """Actions are `tanh(mean + exp(log_std) * noise)`. The model gives the means, then the log deviations.

    Those are clamped to [-20, 2]. With `bounds`, `(low, high)`, actions are scaled from [-1, 1] to those, and the
    log-probabilities are the scaled ones'. The policy trains through its own draws. `seed` is that of the noise, and
    follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "squashed"

    def __init__(
        self,
        model: ModelLike,
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, dtype, seed)
        self._bounds = None if bounds is None else _checked_bounds(self._name, bounds)
        if self._backend.output_dim:
            self._check_outputs(self._name, self._backend.output_dim)

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """Copies of the lowest and the highest actions, if they were given."""
        return self._bounds and (self._bounds[0].copy(), self._bounds[1].copy())

    def to_torch(self) -> TorchModule:
        """A `torch.nn.Module` that gives the noiseless actions. It shares `.model`."""
        module: Any = super().to_torch()
        module.bounds = self.bounds
        return module

    def _construct(self, settings: dict[str, Any]) -> None:
        SquashedGaussianPolicy.__init__(self, **settings)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"bounds": [each.tolist() for each in self._bounds]} if self._bounds else {})

    def _kind(self) -> Any:
        return [self._head, self._settings()["bounds"]] if self._bounds else self._head

    def _check_outputs(self, call: str, width: int) -> None:
        if self._bounds and self._bounds[0].size not in (1, width // 2):
            raise ValueError(f"{call}: bounds are {self._bounds[0].size} wide, expected the actions' {width // 2}.")
        if width % 2:
            raise ValueError(f"{call}: model has {width} outputs, expected a mean and a log deviation for each action.")

    def _noise_dim(self, output_dim: int) -> int:
        return output_dim // 2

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
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = False,
    ) -> SquashedGaussian:
        """Over the actions for `[..., observation_dim]`. Its `sample` draws from the policy's own stream."""
        self._refuse_mask(mask)
        return self._distribution_of(self._outputs(observations, state, reset, training))

    def _distribution(self, outputs: Any, *own_parameters: Any) -> SquashedGaussian:
        dim = outputs.shape[-1] // 2
        made = SquashedGaussian(outputs[..., :dim], outputs[..., dim:].clip(*LOG_STD_RANGE))
        made._bounds = self._bounds
        return made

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
                call, rows, state, reset, training, lambda width: self._check_outputs(call, width)
            )
            return self._forward(call, self._sampling, outputs, self._noise(outputs))

    def backward(self, d_actions: ArrayLike, d_log_probs: ArrayLike, *, skip: Selection | None = None) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        self._backward("SquashedGaussianPolicy.backward", (d_actions, d_log_probs), skip)
