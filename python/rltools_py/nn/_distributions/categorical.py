"""One choice, or several side by side."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core
from rltools_py._random import Random
from rltools_py._trace.broadcasting import checked, expanded
from rltools_py._trace.functions import log_softmax, numbers, softmax
from rltools_py._trace.operands import as_traced, constant
from rltools_py._trace.routines import Signature
from rltools_py._trace.trace import FLOAT64, INT64
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._distributions.base import Distribution, in_dtype_of


def checked_sizes(call: str, sizes: Any, width: int | None) -> tuple[int, ...] | None:
    if sizes is None:
        return None
    listed = _checks.indices(call, "sizes", sizes)
    if listed.ndim != 1 or not listed.size or listed.min() < 1 or width not in (None, listed.sum()):
        raise _checks.wrong_value(call, "sizes", sizes, f"numbers of choices that add up to the {width} logits")
    return tuple(listed.tolist())


def split_choices(logits: Any, sizes: tuple[int, ...] | None) -> list[Any]:
    """The columns of each of an action's choices."""
    if sizes is None:
        return [logits]
    return [logits[..., start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _choose(probabilities: Any, noise: Any) -> Any:
    """From standard normal noise, `[..., 1]`. In a trace, a row that holds a NaN gives NaN, which no integer is."""
    if not isinstance(noise, Tracer):
        program = _choosing(probabilities.dtype, probabilities.shape[-1])
        return program.run("Categorical.sample", (probabilities, noise))[0]
    rows = expanded(constant(noise.trace, probabilities), probabilities.shape, noise.row_axes)
    return Tracer(noise.trace, rows.op("choose", noise), noise.shape[:-1], noise.row_axes, "i", FLOAT64)


@functools.cache
def _choosing(dtype: np.dtype[Any], width: int) -> core.Program:
    takes = Signature(dtype)
    return takes.returning(_choose(takes.vectors("probabilities", width), takes.vectors("noise", 1)))


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _expectation(log_probs: Any, values: Any) -> Any:
    """A choice that is never made counts for nothing, even if its value is infinite."""
    probabilities = np.exp(log_probs)
    return (probabilities * np.where(probabilities == 0, 0.0, values)).sum(-1)


class Categorical(Distribution):
    """A distribution over choices. Its actions are integers, `[...]`.

    Args:
        logits: `[..., choices]`.
        mask: `[..., choices]` bools for the legal choices. No other is drawn.
        sizes: For several choices in one action, the size of each. Their logits lie side by side, and actions are
            `[..., len(sizes)]`.
    """

    def __init__(self, logits: ArrayLike, *, mask: ArrayLike | None = None, sizes: Sequence[int] | None = None) -> None:
        call = "Categorical"
        logits = numbers(call, "logits", logits)
        if not logits.shape:
            raise ValueError(f"{call}: logits has shape (), expected (..., choices).")
        if mask is not None:
            legal: Any = mask if isinstance(mask, Tracer) else as_traced(_checks.array(call, "mask", mask))
            if legal.shape[-1:] != logits.shape[-1:]:
                raise ValueError(f"{call}: mask has shape {legal.shape}, expected (..., {logits.shape[-1]}).")
            logits = in_dtype_of(logits, np.where(legal, logits, -np.inf))
        self._sizes = checked_sizes(call, sizes, logits.shape[-1])
        self._logits = split_choices(logits, self._sizes)
        if isinstance(logits, np.ndarray) and not all((part.max(-1) > -np.inf).all() for part in self._logits):
            raise ValueError(f"{call}: a row of logits holds NaN, or rules out every action.")
        self._log_probs = [log_softmax(part) for part in self._logits]

    def log_prob(self, actions: ArrayLike) -> Array:
        """Works out `log_softmax(logits)[actions]`.

        Args:
            actions: Integers, `[...]` or `[..., len(sizes)]`.

        Returns:
            `[...]`. It is minus infinity for a choice that the mask rules out.
        """
        given = self._checked_actions(actions)
        ndim = max(given.ndim, self._log_probs[0].ndim)
        given, *parts = (x[(None,) * (ndim - x.ndim)] for x in (given, *self._log_probs))
        return _total(np.take_along_axis(part, given[..., i : i + 1], -1)[..., 0] for i, part in enumerate(parts))

    def entropy(self) -> Array:
        """`-sum(p * log(p))` for `p = softmax(logits)`, `[...]`."""
        return -_total(_expectation(part, part) for part in self._log_probs)

    def kl(self, other: "Categorical") -> Array:
        """The KL divergence, which is the expectation under this one of `log_prob - other.log_prob`.

        Args:
            other: A `Categorical` over the same choices.

        Returns:
            `[...]`.
        """
        self._require_alike(other)
        with np.errstate(invalid="ignore"):
            return _total(_expectation(p, p - q) for p, q in zip(self._log_probs, other._log_probs, strict=True))

    def mode(self) -> Array:
        """The likeliest actions, `[...]` or `[..., len(sizes)]`."""
        return self._joined([part.argmax(-1) for part in self._logits])

    def sample(self, random: Random | np.random.Generator | None = None) -> tuple[Array, Array]:
        """Draws actions.

        Args:
            random: An `rlt.Random`. A policy's distribution has the policy's own by default.

        Returns:
            `(actions, log_probs)`. The log-probabilities are `[...]`.
        """
        return self._sample_from(random)

    def _checked_actions(self, actions: ArrayLike) -> Any:
        """As integers, with a last axis for the choices."""
        call = "Categorical.log_prob"
        given: Any = actions if isinstance(actions, Tracer) else as_traced(_checks.array(call, "actions", actions))
        leading, count = self._logits[0].shape[:-1], len(self._logits)
        if self._sizes is None and given.shape != (*leading, 1):
            given = given[..., None]
        if given.shape[-1:] != (count,):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected (..., {count}).")
        limits = [part.shape[-1] for part in self._logits]
        given = given.promoted() if isinstance(given, Tracer) else given
        is_valid = (given >= 0) & (given < (limits if self._sizes else limits[0]))
        is_valid = is_valid & (given == np.floor(given)) if given.dtype.kind == "f" else is_valid
        expected = f"whole numbers from 0 to below {limits}"
        if isinstance(given, Tracer):
            given = checked(given, is_valid, f"{call}: an action is no choice, expected {expected}.")
        elif not is_valid.all():
            raise _checks.wrong_value(call, "actions", given.tolist(), expected)
        return given.astype(int)

    def _joined(self, choices: list[Any]) -> Any:
        return choices[0] if self._sizes is None else np.stack(choices, -1)

    def _choices(self, noise: Any) -> list[Any]:
        return [_choose(softmax(part), noise[..., i : i + 1]) for i, part in enumerate(self._logits)]

    def _draw(self, noise: Any) -> Any:
        return self._joined(self._choices(noise))

    def _noise_shape(self) -> tuple[int, ...]:
        return *self._logits[0].shape[:-1], len(self._logits)

    def _example(self) -> Any:
        return self._logits[0]

    def _support(self) -> str:
        return f"{[part.shape[-1] for part in self._logits]} choices"

    def _declare_actions(self, takes: Signature) -> Tracer:
        return takes.vectors("actions", len(self._sizes), INT64) if self._sizes else takes.scalars("actions", INT64)

    def _action_rows(self, noise: Tracer | None) -> Any:
        if noise is None:
            return np.stack([np.where(part.max(-1) > -np.inf, part.argmax(-1), np.nan) for part in self._logits], -1)
        return np.stack(self._choices(noise), -1)

    def _from_rows(self, rows: Any) -> Any:
        """A NaN becomes the first choice, and then shows in the log-probability."""
        actions = np.where(rows == rows, rows, 0).astype(int)
        return actions if self._sizes else actions[..., 0]
