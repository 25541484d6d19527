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
    """A policy whose actions are `tanh(mean + exp(log_std) * noise)`, as in SAC. It trains through its own draws.

    Args:
        model: Gives `[..., 2 * action_dim]`: the means, and then the log deviations, which are clamped to [-20, 2].
        bounds: `(low, high)`, to which the actions are scaled from [-1, 1]. The log-probabilities are those of the
            scaled actions.
        dtype: For a model that is not native, "float32" or "float64".
        seed: Sets the noise. By default it follows the model's.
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
        """The distribution over actions. Its `sample` draws from the policy's own stream.

        Args:
            observations: `[..., observation_dim]`.
            mask: Must be None. Only choices have masks.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            A `SquashedGaussian`, scaled to the policy's bounds.
        """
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
        """Draws actions, and keeps what `backward` needs.

        Args:
            observations: `[..., observation_dim]`.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            `(actions, log_probs)`, which are `[..., action_dim]` and `[...]`.
        """
        call = "SquashedGaussianPolicy.forward"
        with self._locked_for_a_pass:
            rows = self._backend.rows(call, observations)
            outputs = self._backend.forward(
                call, rows, state, reset, training, lambda width: self._check_outputs(call, width)
            )
            return self._forward(call, self._sampling, outputs, self._noise(outputs))

    def backward(self, d_actions: ArrayLike, d_log_probs: ArrayLike, *, skip: Selection | None = None) -> None:
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            d_actions: The loss's gradient by that call's actions, `[..., action_dim]`.
            d_log_probs: Its gradient by the log-probabilities, `[...]`.
            skip: A selector of whole layers, whose gradients are left out.
        """
        self._backward("SquashedGaussianPolicy.backward", (d_actions, d_log_probs), skip)
