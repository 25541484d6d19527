"""The Gaussian policy."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core
from rltools_py._saving.component import Peek, Pieces, saveable
from rltools_py._trace.functions import gradients
from rltools_py._trace.routines import Signature
from rltools_py._trace.stand_in import StandIn, live
from rltools_py.nn import _formulas
from rltools_py.nn._distributions import Gaussian
from rltools_py.nn._parameters import Parameter, memory_of
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Selection


def _sample(takes: Signature, width: int) -> list[StandIn]:
    means, log_std = takes.vectors("means", width), takes.shared("log_std", width)
    actions = _formulas.gaussian_draw(means, log_std, takes.noise(width))
    return [actions, _formulas.gaussian_log_probs(means, log_std, actions)]


def _weigh(takes: Signature, width: int) -> tuple[list[StandIn], list[StandIn]]:
    """The arguments, and the log-probabilities and the entropies."""
    means, log_std, actions = (
        takes.vectors("means", width),
        takes.shared("log_std", width),
        takes.vectors("actions", width),
    )
    results = [_formulas.gaussian_log_probs(means, log_std, actions), _formulas.gaussian_entropies(means, log_std)]
    return [means, log_std, actions], results


def _log_probs(takes: Signature, width: int) -> list[StandIn]:
    return _weigh(takes, width)[1][:1]


def _forward(takes: Signature, width: int) -> list[StandIn]:
    """With copies of `log_std` and the actions, for the backward pass."""
    arguments, results = _weigh(takes, width)
    return [*results, *arguments[1:]]


def _backward(takes: Signature, width: int) -> list[StandIn]:
    arguments, results = _weigh(takes, width)
    return gradients(results, [takes.scalars("d_log_probs"), takes.scalars("d_entropies")], arguments[:2])


@saveable
class GaussianPolicy(Policy):
    """Actions are `model(observations) + exp(log_std) * noise`, with a learned `log_std`.

    `log_std` starts as one number for every component, or as one for each. `seed` is that of `sample`, and
    follows the model's unless it is given. `dtype` is for a model that is not native.
    """

    _head = "gaussian"

    def __init__(
        self,
        model: Any,
        log_std: ArrayLike = 0.0,
        *,
        log_std_group: str | None = None,
        dtype: Any = None,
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
            self._values, self._gradients = store.values, store.gradients
            self._values[:] = self._start
            self._locks.append(store)
            self._own_stores.append(store)
            self._locked = core.Locks(self._name, [], self._locks)
            self._log_std = Parameter(store, 0, (action_dim,), "output", "log_std", (self._group,))
        elif action_dim != len(self._values):
            raise ValueError(f"{call}: the policy's actions are {len(self._values)} wide, expected {action_dim}.")

    def distribution(
        self,
        observations: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        state: Any = None,
        reset: Any = None,
        training: bool = False,
    ) -> Gaussian:
        """Over the actions for `[..., observation_dim]`. Its `sample` draws from the policy's own stream."""
        self._refuse_mask(mask)
        return self._owning(self._distribution(self._outputs(observations, state, reset, training)))

    def _distribution(self, outputs: Any) -> Gaussian:
        self._fit(self._name, outputs.shape[-1])
        return Gaussian(outputs, self.parameters()["log_std"].value.copy())

    def _mode(self, call: str, outputs: Array) -> Array:
        self._fit(call, outputs.shape[-1])
        return outputs

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        means = self._mode(call, outputs)
        return self._routine(_sample, means.shape[-1]).run(call, (means, self._values, self._generator))

    def _emit_actions(self, outputs: StandIn, noise: StandIn | None) -> StandIn:
        return outputs if noise is None else _formulas.gaussian_draw(outputs, live(outputs.trace, self._values), noise)

    def _copy_own_parameters(self) -> list[Array]:
        return [self._values.copy()]

    def _log_probs(self, call: str, outputs: Array, *more: Array) -> Array:
        return self._routine(_log_probs, outputs.shape[-1]).run(call, (outputs, *more))[0]

    def forward(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        *,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = True,
    ) -> tuple[Array, Array]:
        """The `(log_probs, entropies)` of these actions, each `[...]`; keeps what `backward` needs.

        `state`, `reset` and `training` are as in the model's `forward`.
        """
        call = "GaussianPolicy.forward"
        rows = self._backend.rows(call, observations)

        def check(width: int) -> None:
            nonlocal actions
            actions = core.shaped(call, "actions", actions, self._backend.native_dtype, (*rows.shape[:-1], width))
            self._fit(call, width)

        with self._locked_for_a_pass:
            means = self._backend.forward(call, rows, state, reset, training, check)
            log_probs, entropies, *copies = self._routine(_forward, means.shape[-1]).run(
                call, (means, self._values, actions)
            )
            self._kept = means, *copies
        return log_probs, entropies

    def backward(
        self, d_log_probs: ArrayLike, d_entropies: ArrayLike | None = None, *, skip: Selection | None = None
    ) -> None:
        """Add to the gradients, given the loss's gradients for the last `forward`'s results."""
        call = "GaussianPolicy.backward"
        with self._locked_for_a_pass:
            means, log_std, actions = self._last_forward(call)
            given = d_log_probs, self._or_zeros(d_entropies, means)
            d_means, d_log_std = self._routine(_backward, len(log_std)).run(call, (means, log_std, actions, *given))
            skipped = self._skipped(call, skip)  # log_std counts as a last layer
            before = self._backend.backwards
            try:
                self._backend.backward(call, d_means, None if skipped is None else skipped[:-1])
            finally:  # Ctrl-C may come just as the model's gradients are complete
                if self._backend.backwards != before and (skipped is None or not skipped[-1]):
                    self._gradients += d_log_std

    def parameters(self) -> dict[str, Parameter]:
        """The model's parameters, if it is native, and `"log_std"`."""
        if self._log_std is None:
            raise ValueError(
                "GaussianPolicy.parameters: the width of an action is not known yet. "
                "Call the policy once, or give log_std one number for each component."
            )
        return {**super().parameters(), "log_std": self._log_std}

    def _settings(self) -> dict[str, Any]:
        start = self._start.tolist() if self._log_std is None else [0.0] * len(self._values)
        return super()._settings() | {"log_std": start, "log_std_group": self._group}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return super()._memory(incoming) | memory_of({"log_std": self._log_std} if self._log_std else {})
