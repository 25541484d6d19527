"""Distributions over actions, in and out of `jit`. An action's parts lie on the last axis, and are summed over."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._trace.broadcasting import expanded, joint_shape
from rltools_py._trace.functions import numbers
from rltools_py._trace.routines import Signature
from rltools_py._trace.stand_in import Shape, StandIn, as_traced, constant
from rltools_py._trace.trace import active
from rltools_py.nn import _formulas


def _like(example: Any, x: Any) -> Any:
    """Plain arrays are worked on in the parameters' dtype."""
    return x.astype(example.dtype, copy=False) if isinstance(x, np.ndarray) and isinstance(example, np.ndarray) else x


class Distribution:
    """What the distributions share."""

    _random: Generator | None = None  # a policy's own

    def _noise(self, random: Any, shape: Shape, example: Any) -> Any:
        source = self._random if random is None else random
        if isinstance(source, np.random.Generator) and not active.trace:
            return _like(example, source.normal(size=shape))
        if not isinstance(source, Generator):
            raise _checks.wrong_type(f"{type(self).__name__}.sample", "random", random, "an rlt.Random")
        return _like(example, source._draw(shape))

    def _extent(self) -> str:
        """What it is over, in words."""
        raise NotImplementedError

    def _require_alike(self, other: Any) -> None:
        call = f"{type(self).__name__}.kl"
        if type(other) is not type(self):
            raise _checks.wrong_type(call, "other", other, f"another {type(self).__name__}")
        if other._extent() != self._extent():
            raise ValueError(f"{call}: other is over {other._extent()}, expected {self._extent()}.")


class _OnGaussian(Distribution):
    def __init__(self, mean: Any, log_std: Any) -> None:
        call = type(self).__name__
        means, log_std = numbers(call, "mean", mean), numbers(call, "log_std", log_std)
        shape = joint_shape([means.shape, log_std.shape])
        if not shape:
            raise ValueError(f"{call}: mean has shape (), expected (..., action_dim).")
        self._means = means if means.shape == shape else np.broadcast_to(means, shape)
        widened = log_std if log_std.shape[-1:] == shape[-1:] else log_std + np.zeros(shape[-1])
        self._log_std = _like(means, widened)

    @property
    def mean(self) -> Any:
        """The Gaussian's, `[..., action_dim]`."""
        return self._means

    @property
    def log_std(self) -> Any:
        """The logarithm of its deviation."""
        return self._log_std

    def _actions(self, actions: Any) -> Any:
        call = f"{type(self).__name__}.log_prob"
        given = _like(self._means, numbers(call, "actions", actions))
        if self._means.shape[-1] == 1 and given.shape == self._means.shape[:-1]:
            return given[..., None]
        if given.shape[-1:] != self._means.shape[-1:]:
            raise ValueError(f"{call}: actions has shape {given.shape}, expected (..., {self._means.shape[-1]}).")
        return given

    def kl(self, other: Any) -> Any:
        """The expectation under this one of `log_prob - other.log_prob`, `[...]`."""
        self._require_alike(other)
        return _formulas.gaussian_kl(self._means, self._log_std, other._means, other._log_std)

    def _extent(self) -> str:
        return f"actions of width {self._means.shape[-1]}"


class Gaussian(_OnGaussian):
    """Independent normal parts. `mean` is `[..., action_dim]`, and `log_std` is broadcast with it."""

    def log_prob(self, actions: Any) -> Any:
        """`sum(-((actions - mean) / std)**2 / 2 - log_std - log(2 * pi) / 2)`: `[..., action_dim]` to `[...]`."""
        return _formulas.gaussian_log_probs(self._means, self._log_std, self._actions(actions))

    def entropy(self) -> Any:
        """`sum(log_std + log(2 * pi * e) / 2)`, `[...]`."""
        return _formulas.gaussian_entropies(self._means, self._log_std)

    def mode(self) -> Any:
        """The means, `[..., action_dim]`."""
        return self._means.copy()

    def sample(self, random: Any = None) -> tuple[Any, Any]:
        """`(actions, log_probs)`, `[..., action_dim]` and `[...]`, both with gradients. `random` is an `rlt.Random`."""
        actions = _formulas.gaussian_draw(self._means, self._log_std, self._noise(random, self.mean.shape, self.mean))
        return actions, self.log_prob(actions)


class SquashedGaussian(_OnGaussian):
    """The tanh of a `Gaussian`. Its entropy has no closed form: use `-log_probs` of a sample."""

    _bounds: _formulas.Bounds = None  # a policy's

    def _extent(self) -> str:
        return super()._extent() + (f" from {self._bounds[0]} to {self._bounds[1]}" if self._bounds else "")

    def log_prob(self, actions: Any) -> Any:
        """The Gaussian's for `arctanh(actions)`, less `sum(log(1 - actions**2))`: `[..., action_dim]` to `[...]`.

        An action at a bound counts as one just inside it.
        """
        draws = _like(self._means, _formulas.unsquash(self._actions(actions), self._bounds, self._means.dtype))
        noise = (draws - self._means) * np.exp(-self._log_std)
        return _formulas.squashed_log_probs(draws, self._log_std, noise, self._bounds)

    def mode(self) -> Any:
        """`tanh(mean)`, `[..., action_dim]`."""
        return _like(self._means, _formulas.squash(self._means, self._bounds))

    def sample(self, random: Any = None) -> tuple[Any, Any]:
        """`(actions, log_probs)`, `[..., action_dim]` and `[...]`, both with gradients. `random` is an `rlt.Random`."""
        noise = self._noise(random, self.mean.shape, self.mean)
        actions, log_probs = _formulas.squashed_draw(self._means, self._log_std, noise, self._bounds)
        return _like(self._means, actions), log_probs


@functools.cache
def _drawing(dtype: np.dtype[Any], width: int) -> core.Routine:
    takes = Signature(dtype)
    return takes.returning(
        _formulas.categorical_draw(np.exp(takes.vectors("logits", width)), takes.vectors("noise", 1))
    )


def _draw(log_probs: Any, noise: Any) -> Any:
    if isinstance(noise, StandIn):
        alike = expanded(constant(noise.trace, log_probs), log_probs.shape, noise.row_axes)
        return _formulas.categorical_draw(np.exp(alike), noise)
    return _drawing(log_probs.dtype, log_probs.shape[-1]).run("Categorical.sample", (log_probs, noise))[0]


def checked_sizes(call: str, sizes: Any, width: int | None) -> tuple[int, ...] | None:
    if sizes is None:
        return None
    listed = _checks.indices(call, "sizes", sizes)
    if listed.ndim != 1 or not listed.size or listed.min() < 1 or width not in (None, listed.sum()):
        raise _checks.wrong_value(call, "sizes", sizes, f"numbers of choices that add up to the {width} logits")
    return tuple(listed.tolist())


class Categorical(Distribution):
    """A choice among `logits`, `[..., choices]`, of which `mask` may rule some out. Actions are integers, `[...]`.

    With `sizes`, the logits are those of several choices side by side, and actions are `[..., len(sizes)]`.
    """

    def __init__(self, logits: Any, *, mask: Any = None, sizes: Sequence[int] | None = None) -> None:
        call = "Categorical"
        logits = numbers(call, "logits", logits)
        if not logits.shape:
            raise ValueError(f"{call}: logits has shape (), expected (..., choices).")
        if mask is not None:
            mask = mask if isinstance(mask, StandIn) else _checks.array(call, "mask", mask)
            if mask.shape[-1:] != logits.shape[-1:]:
                raise ValueError(f"{call}: mask has shape {mask.shape}, expected (..., {logits.shape[-1]}).")
            logits = _like(logits, np.where(mask if isinstance(mask, StandIn) else as_traced(mask), logits, -np.inf))
        self._sizes = checked_sizes(call, sizes, logits.shape[-1])
        self._logits = _formulas.categorical_parts(logits, self._sizes)
        if isinstance(logits, np.ndarray) and not all((part.max(-1) > -np.inf).all() for part in self._logits):
            raise ValueError(f"{call}: a row of logits holds NaN, or rules out every action.")
        self._log_probs = [_formulas.log_softmax(part) for part in self._logits]

    def _extent(self) -> str:
        return f"{[part.shape[-1] for part in self._logits]} choices"

    def _joined(self, parts: list[Any]) -> Any:
        return parts[0] if self._sizes is None else np.stack(parts, -1)

    def log_prob(self, actions: Any) -> Any:
        """`log_softmax(logits)[actions]`, `[...]`; minus infinity for a choice that is ruled out."""
        call = "Categorical.log_prob"
        given: Any = actions if isinstance(actions, StandIn) else as_traced(_checks.array(call, "actions", actions))
        leading, count = self._logits[0].shape[:-1], len(self._logits)
        if self._sizes is None and given.shape != (*leading, 1):
            given = given[..., None]
        if given.shape[-1:] != (count,):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected (..., {count}).")
        limits = [part.shape[-1] for part in self._logits]
        if isinstance(given, np.ndarray) and not ((given >= 0) & (given < limits) & (given == np.floor(given))).all():
            raise _checks.wrong_value(call, "actions", given.tolist(), f"whole numbers from 0 to below {limits}")
        return _formulas.categorical_log_probs(self._log_probs, given.astype(int))

    def entropy(self) -> Any:
        """`-sum(p * log(p))` for `p = softmax(logits)`, `[...]`."""
        return _formulas.categorical_entropies(self._log_probs)

    def kl(self, other: "Categorical") -> Any:
        """The expectation under this one of `log_prob - other.log_prob`, `[...]`."""
        self._require_alike(other)
        return _formulas.categorical_kl(self._log_probs, other._log_probs)

    def mode(self) -> Any:
        """The likeliest actions."""
        return self._joined([part.argmax(-1) for part in self._logits])

    def sample(self, random: Any = None) -> tuple[Any, Any]:
        """`(actions, log_probs)`; the second are `[...]`. `random` is an `rlt.Random`."""
        noise = self._noise(random, (*self._logits[0].shape[:-1], len(self._logits)), self._logits[0])
        actions = self._joined([_draw(part, noise[..., i : i + 1]) for i, part in enumerate(self._log_probs)])
        return actions, self.log_prob(actions)
