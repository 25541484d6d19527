"""The policy for discrete actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._saving.component import saveable
from rltools_py._types import DTypeLike, ModelLike, TorchModule
from rltools_py.nn import _policy_programs as programs
from rltools_py.nn._distributions.categorical import Categorical, checked_sizes, split_choices
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


@saveable
class CategoricalPolicy(Policy):
    """A policy over choices. Its actions are int64, `[...]`, and the noiseless one is the likeliest.

    Args:
        model: Gives a logit for each choice. It may be native, a torch module or any callable.
        sizes: For several choices in one action, the size of each. Their logits lie side by side, and actions are
            `[..., len(sizes)]`.
        dtype: For a model that is not native, "float32" or "float64".
        seed: Sets the noise of `sample`. By default it follows the model's.
    """

    _head, _sampling = "categorical", staticmethod(programs.sample)

    def __init__(
        self,
        model: ModelLike,
        *,
        sizes: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, dtype, seed)
        self._sizes = checked_sizes(self._name, sizes, self._backend.output_dim)

    def _construct(self, settings: dict[str, Any]) -> None:
        CategoricalPolicy.__init__(self, **settings)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"sizes": list(self._sizes)} if self._sizes else {})

    def _kind(self) -> Any:
        return [self._head, list(self._sizes)] if self._sizes else self._head

    def to_torch(self) -> TorchModule:
        """A `torch.nn.Module` that gives the likeliest actions. It shares `.model`."""
        module: Any = super().to_torch()
        module.sizes = self._sizes
        return module

    def distribution(
        self,
        observations: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = False,
    ) -> Categorical:
        """The distribution over actions. Its `sample` draws from the policy's own stream.

        Args:
            observations: `[..., observation_dim]`.
            mask: `[..., choices]` bools for the legal actions.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            A `Categorical`.
        """
        return self._distribution_of(self._outputs(observations, state, reset, training), mask=mask)

    def _distribution(self, outputs: Any, *own_parameters: Any, mask: Any = None) -> Categorical:
        return Categorical(outputs, mask=mask, sizes=self._sizes)

    def _check_outputs(self, call: str, width: int) -> None:
        if self._backend.output_dim is None:
            checked_sizes(self._name, self._sizes, width)

    def _noise_dim(self, output_dim: int) -> int:
        return len(self._sizes) if self._sizes else 1

    def _fit(self, call: str, action_dim: int) -> None:
        if self._backend.output_dim not in (None, action_dim):
            raise ValueError(f"{call}: the policy has {self._backend.output_dim} logits, expected {action_dim}.")

    def _mode(self, call: str, outputs: Array) -> Array:
        rows = super()._mode(call, outputs)
        if np.isnan(rows).any():
            raise ValueError(f"{call}: a row of logits holds NaN, or rules out every action.")
        return (rows if self._sizes else rows[..., 0]).astype(np.int64)

    def _choice_sizes(self) -> tuple[int, ...]:
        return self._sizes or (self.model.output_dim,)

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
        """Scores actions, and keeps what `backward` needs.

        Args:
            observations: `[..., observation_dim]`.
            actions: Integers, `[...]` or `[..., len(sizes)]`.
            mask: `[..., choices]` bools for the legal actions.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            `(log_probs, entropies)`, each `[...]`.
        """
        call = "CategoricalPolicy.forward"
        rows, given = self._backend.rows(call, observations), _checks.array(call, "actions", actions)
        shape = (*rows.shape[:-1], len(self._sizes)) if self._sizes else rows.shape[:-1]
        if given.shape not in (shape, (*shape, 1)):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected {shape}.")
        given = given.reshape(shape)

        legal = None if mask is None else _checks.array(call, "mask", mask)

        def check(count: int) -> None:
            self._check_outputs(call, count)
            if legal is not None and legal.shape != (*rows.shape[:-1], count):
                raise ValueError(f"{call}: mask has shape {legal.shape}, expected {(*rows.shape[:-1], count)}.")
            if legal is not None and not all(part.any(-1).all() for part in split_choices(legal, self._sizes)):
                raise ValueError(f"{call}: a row of mask rules out every action.")
            limits = np.array(self._sizes) if self._sizes else count
            if not ((given >= 0) & (given < limits)).all() or (given.dtype.kind == "f" and (given % 1).any()):
                raise _checks.wrong_value(call, "actions", given.tolist(), f"whole numbers from 0 to {limits - 1}")

        with self._locked_for_a_pass:
            logits = self._backend.forward(call, rows, state, reset, training, check)
            logits = logits if legal is None else np.where(legal, logits, -np.inf)
            return self._forward(call, programs.log_probs_and_entropies, logits, given.astype(np.int64))

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            d_log_probs: The loss's gradient by that call's log-probabilities, `[...]`.
            d_entropies: Its gradient by the entropies, `[...]`. By default it is 0.
            skip: A selector of whole layers, whose gradients are left out.
        """
        call = "CategoricalPolicy.backward"
        self._backward(call, (d_log_probs, self._or_zeros(call, d_entropies)), skip)
