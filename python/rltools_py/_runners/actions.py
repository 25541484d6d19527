"""The actions of an off-policy runner that come from no policy."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._generator import Generator
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import active
from rltools_py._trace.tracer import Tracer
from rltools_py.envs import _sources
from rltools_py.nn._distributions.categorical import split_choices

COLLECT = "OffPolicyRunner.collect"


class ActionSource:
    """Checks what a function gives, and draws at random. Either is `[num_envs, width]`."""

    def __init__(self, source: _sources.Source, generator: Generator, dtype: np.dtype[Any]) -> None:
        spec, self._generator, self._dtype = source.spec, generator, dtype
        self._is_discrete, self.shape = spec.discrete, (spec.num_envs, spec._action_width)
        self._sizes, self._has_masks = spec.action_sizes, spec._mask_dim > 0
        last_choices = np.array(spec.action_sizes or spec.action_dim) - 1
        ends = (0, last_choices) if spec.discrete else (spec.action_low.ravel(), spec.action_high.ravel())
        self.bounds = np.array([np.broadcast_to(end, self.shape[1]) for end in ends], np.float64)

    def checked(self, result: Any) -> Any:
        call, name = COLLECT, "act's result"
        if isinstance(result, tuple):
            raise _checks.wrong_type(call, name, result, "the actions alone")
        actions: Any = constant(active.trace, result) if active.trace else _checks.array(call, name, result)
        if actions.shape != self.shape and (*actions.shape, 1) != self.shape:
            raise ValueError(f"{call}: {name} has shape {actions.shape}, expected {self.shape}.")
        if isinstance(actions, Tracer):
            actions.trace.suggest(self._dtype)
            if actions.trace.dtype != self._dtype:
                raise ValueError(f"{call}: act is {actions.trace.dtype}, expected the buffer's {self._dtype}.")
        rows = actions.astype(float).reshape(self.shape)
        if not self._is_discrete:
            return rows
        is_valid = rows == np.clip(np.floor(rows), *self.bounds)
        expected = "whole numbers from 0 to " + ", ".join(f"{each:.0f}" for each in self.bounds[1])
        if isinstance(rows, Tracer):
            return checked(rows, is_valid, f"{call}: {name} is no choice, expected {expected}.")
        if not is_valid.all():
            raise _checks.wrong_value(call, name, actions.tolist(), expected)
        return rows

    def random(self, observations: Any, masks: Any, is_first: Any) -> Any:
        if not np.isfinite(self.bounds).all():
            raise ValueError(f"{COLLECT}: random is set, but the actions have no finite bounds to draw within.")
        shares, (low, high) = self._generator._draw(self.shape, normal=False), self.bounds
        if self._has_masks:
            ranks = [np.cumsum(part, -1) for part in split_choices(masks, self._sizes)]
            return np.stack([(each <= shares[:, i, None] * each[:, -1:]).sum(-1) for i, each in enumerate(ranks)], -1)
        return np.floor(shares * (high + 1)) if self._is_discrete else low + (high - low) * shares
