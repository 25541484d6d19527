"""The Gaussian policy."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._native import core
from rltools_py._saving.component import Peek, Pieces, saveable
from rltools_py._types import DTypeLike, ModelLike
from rltools_py.nn import _policy_programs as programs
from rltools_py.nn._distributions import Gaussian
from rltools_py.nn._parameters import Parameter, memory_of
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


@saveable
class GaussianPolicy(Policy):
    """A policy whose actions are `model(observations) + exp(log_std) * noise`, with a learned `log_std`.

    Args:
        model: Gives the means, `[..., action_dim]`. It may be native, a torch module or any callable.
        log_std: Where that starts: one number for all parts of an action, or one for each.
        log_std_group: The group of `log_std`, for selectors.
        dtype: For a model that is not native, "float32" or "float64".
        seed: Sets the noise of `sample`. By default it follows the model's.
    """

    _head = "gaussian"

    def __init__(
        self,
        model: ModelLike,
        log_std: ArrayLike = 0.0,
        *,
        log_std_group: str | None = None,
        dtype: DTypeLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(model, dtype, seed)
        self._group = "default" if log_std_group is None else _checks.text(self._name, "log_std_group", log_std_group)
        self._start = _checks.array(self._name, "log_std", log_std).astype(np.float64)
        if not np.isfinite(self._start).all() or (np.abs(self._start) > _checks.LARGEST).any():
            raise _checks.wrong_value(self._name, "log_std", log_std, "finite numbers")
        if self._start.ndim > 1 or self._start.size == 0:
            raise ValueError(f"{self._name}: log_std has shape {self._start.shape}, expected () or (action_dim,).")
        self._log_std: Parameter | None = None
        if self._backend.output_dim or self._start.ndim:
            self._fit(self._name, self._backend.output_dim or self._start.size)

    def _fit(self, call: str, action_dim: int) -> None:
        """A function's width shows only in use, so `log_std` may be made as late as that."""
        if self._log_std is None:
            if self._start.size not in (1, action_dim):
                raise ValueError(f"{call}: log_std has shape {self._start.shape}, expected ({action_dim},).")
            store = core.Store(self._backend.native_dtype, _checks.width(call, "the width of an action", action_dim))
            self._values = store.values
            self._values[:] = self._start
            self._locks.append(store)
            self._own_stores.append(store)
            self._locked = host_locks(self._name, [], self._locks)
            self._log_std = Parameter(store, 0, (action_dim,), "output", "log_std", (self._group,))
        elif action_dim != len(self._values):
            raise ValueError(f"{call}: the policy's actions are {len(self._values)} wide, expected {action_dim}.")

    def distribution(
        self,
        observations: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = False,
    ) -> Gaussian:
        """The distribution over actions. Its `sample` draws from the policy's own stream.

        Args:
            observations: `[..., observation_dim]`.
            mask: Must be None. Only choices have masks.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            A `Gaussian`.
        """
        self._refuse_mask(mask)
        return self._distribution_of(self._outputs(observations, state, reset, training))

    def _distribution(self, outputs: Any, *own_parameters: Any) -> Gaussian:
        return Gaussian(outputs, *own_parameters)

    def _check_outputs(self, call: str, width: int) -> None:
        self._fit(call, width)

    def forward(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = True,
    ) -> tuple[Array, Array]:
        """Scores actions, and keeps what `backward` needs.

        Args:
            observations: `[..., observation_dim]`.
            actions: `[..., action_dim]`.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            `(log_probs, entropies)`, each `[...]`.
        """
        call = "GaussianPolicy.forward"
        rows = self._backend.rows(call, observations)

        def check(width: int) -> None:
            nonlocal actions
            actions = core.shaped(call, "actions", actions, self._backend.native_dtype, (*rows.shape[:-1], width))
            self._fit(call, width)

        with self._locked_for_a_pass:
            means = self._backend.forward(call, rows, state, reset, training, check)
            return self._forward(call, programs.log_probs_and_entropies, means, np.array(actions))

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            d_log_probs: The loss's gradient by that call's log-probabilities, `[...]`.
            d_entropies: Its gradient by the entropies, `[...]`. By default it is 0.
            skip: A selector of whole layers, whose gradients are left out.
        """
        call = "GaussianPolicy.backward"
        self._backward(call, (d_log_probs, self._or_zeros(call, d_entropies)), skip)

    def parameters(self) -> dict[str, Parameter]:
        """The model's parameters, if it is native, and `"log_std"`."""
        if self._log_std is None:
            raise ValueError(
                "GaussianPolicy.parameters: the width of an action is not known yet. "
                "Call the policy once, or give log_std one number for each component."
            )
        return {**super().parameters(), "log_std": self._log_std}

    def _construct(self, settings: dict[str, Any]) -> None:
        GaussianPolicy.__init__(self, **settings)

    def _settings(self) -> dict[str, Any]:
        start = self._start.tolist() if self._log_std is None else [0.0] * len(self._values)
        return super()._settings() | {"log_std": start, "log_std_group": self._group}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return super()._memory(incoming) | memory_of({"log_std": self._log_std} if self._log_std else {})
