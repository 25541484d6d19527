"""What a distribution must define for a policy to follow from it."""

import abc
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._generator import Generator
from rltools_py._random import Random
from rltools_py._trace.routines import Signature
from rltools_py._trace.trace import active
from rltools_py._trace.tracer import Tracer


def in_dtype_of(example: Any, x: Any) -> Any:
    """Plain arrays are worked on in the parameters' dtype."""
    return x.astype(example.dtype, copy=False) if isinstance(x, np.ndarray) and isinstance(example, np.ndarray) else x


class Distribution(abc.ABC):
    """An action's parts lie on the last axis, and are summed over. Every draw is a function of normal noise."""

    _random: Generator | None = None  # a policy's own

    @abc.abstractmethod
    def log_prob(self, actions: ArrayLike) -> Array: ...

    @abc.abstractmethod
    def mode(self) -> Array: ...

    @abc.abstractmethod
    def _draw(self, noise: Any) -> Any:
        """The actions for standard normal noise."""

    @abc.abstractmethod
    def _noise_shape(self) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def _example(self) -> Any:
        """One of its parameters, whose dtype it works in."""

    @abc.abstractmethod
    def _support(self) -> str:
        """What it is over, in words."""

    def _sample(self, noise: Any) -> tuple[Any, Any]:
        """The actions for that noise, and their log-probabilities."""
        actions = self._draw(noise)
        return actions, self.log_prob(actions)

    def _sample_from(self, random: Random | np.random.Generator | None) -> tuple[Array, Array]:
        source = self._random if random is None else random
        if isinstance(source, np.random.Generator) and not active.trace:
            noise = source.normal(size=self._noise_shape())
        elif isinstance(source, Generator):
            noise = source._draw(self._noise_shape())
        else:
            raise _checks.wrong_type(f"{type(self).__name__}.sample", "random", random, "an rlt.Random")
        return self._sample(in_dtype_of(self._example(), noise))

    def _require_alike(self, other: Any) -> None:
        call = f"{type(self).__name__}.kl"
        if type(other) is not type(self):
            raise _checks.wrong_type(call, "other", other, f"another {type(self).__name__}")
        if other._support() != self._support():
            raise ValueError(f"{call}: other is over {other._support()}, expected {self._support()}.")

    # The rest serve native programs, and suit actions that are rows of floats.

    def _declare_actions(self, takes: Signature) -> Tracer:
        return takes.vectors("actions", self._noise_shape()[-1])

    def _action_rows(self, noise: Tracer | None) -> Any:
        """The actions as rows of floats, with NaN where there is none. Without noise, they are the mode."""
        return self.mode() if noise is None else self._draw(noise)

    def _from_rows(self, rows: Any) -> Any:
        """The actions for those rows."""
        return rows
