"""Hindsight experience replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import active


class Hindsight:
    """Hindsight experience replay, for `sample(hindsight=)`.

    A relabelled row gets a goal that was reached at that step or later in its episode, chosen uniformly. The goal goes
    into both of its observations, and its reward is worked out again. Its flags stay.

    Args:
        achieved: The slice of an observation that holds the goal which has been reached.
        desired: The slice that holds the goal which is wanted.
        reward: A function from the achieved and the desired goals, each `[batch, width]`, to rewards, `[batch]`. The
            achieved ones are from after the step. Under `jit`, it is traced.
        ratio: The share of the rows that are relabelled.
    """

    def __init__(self, achieved: slice, desired: slice, reward: Callable[[Any, Any], Any], ratio: float = 0.8) -> None:
        for name, columns in {"achieved": achieved, "desired": desired}.items():
            if not isinstance(columns, slice):
                raise _checks.wrong_type("Hindsight", name, columns, "a slice, such as slice(0, 3)")
            for bound in (columns.start, columns.stop, columns.step):
                _checks.size("Hindsight", name, 0 if bound is None else bound, -_checks.MAX_WIDTH)
        if not callable(reward):
            raise _checks.wrong_type("Hindsight", "reward", reward, "a function of (achieved_next, desired)")
        self._achieved, self._desired, self._reward = achieved, desired, reward
        self._ratio = _checks.real("Hindsight", "ratio", ratio, 0, 1)

    def _check(self, call: str, shape: tuple[int, ...]) -> None:
        """That it fits observations of that shape."""
        slices, width = (self._achieved, self._desired), shape[0]
        achieved, desired = (set(range(width)[columns]) for columns in slices)
        is_inside = all(abs(bound or 0) <= width for columns in slices for bound in (columns.start, columns.stop))
        if len(shape) > 1 or not is_inside or not achieved or len(achieved) != len(desired) or achieved & desired:
            raise ValueError(
                f"{call}: hindsight has achieved={self._achieved} and desired={self._desired}, expected two separate "
                f"parts of equal width in flat observations. They have the shape {shape}."
            )

    def _relabel(self, call: str, observations: Any, following: Any, rewards: Any, futures: Any, chosen: Any) -> Any:
        """The first three, with the goals that `futures` achieved on the `chosen` rows."""
        goals, width = futures[:, self._achieved], observations.shape[1]
        columns = np.arange(width)
        columns[self._desired] = width + np.arange(goals.shape[1])
        given = self._reward(following[:, self._achieved].copy(), goals.copy())
        earned = constant(active.trace, given) if active.trace else _checks.array(call, "the reward", given)
        if earned.shape not in (rewards.shape, (*rewards.shape, 1)):
            raise ValueError(f"{call}: hindsight's reward has shape {earned.shape}, expected {rewards.shape}.")

        def with_goals(rows: Any) -> Any:
            return np.where(chosen[:, None], np.concatenate([rows, goals], -1)[:, columns], rows)

        earned = earned.reshape(-1).astype(rewards.dtype)
        return with_goals(observations), with_goals(following), np.where(chosen, earned, rewards)

    def __repr__(self) -> str:
        return f"Hindsight({self._achieved}, {self._desired}, {self._reward!r}, ratio={self._ratio})"
