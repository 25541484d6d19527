"""What a native environment takes as an action."""

import math
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._trace.tracer import Shape
from rltools_py.envs._actions import Actions


@dataclass(frozen=True, init=False)
class Choices:
    """An `action_space` of several choices. Its actions are integers, `[count, len(sizes)]`.

    Args:
        *sizes: The number of options in each choice, which count from 0.
    """

    sizes: tuple[int, ...]

    def __init__(self, *sizes: int) -> None:
        if not sizes:
            raise _checks.wrong_value("Choices", "sizes", sizes, "at least one")
        object.__setattr__(self, "sizes", tuple(_checks.width("Choices", "a size", size) for size in sizes))


@dataclass(frozen=True, eq=False)
class ActionSpace:
    """Of one agent. Native code has its action as a flat row, in which each choice counts from 0."""

    shape: Shape
    low: Array  # these two broadcast to the flat row
    high: Array
    sizes: tuple[int, ...] = ()  # of its choices; none if it is continuous
    start: Array = field(default_factory=lambda: np.zeros((), np.int64))  # what the user's choices count from
    given: Any = None  # if it is one of Gymnasium's spaces

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def as_gymnasiums(self, spaces: Any, agents: Shape, dtype: np.dtype[Any]) -> Any:
        shape = (*agents, *self.shape)
        if self.given is not None and not agents:
            return self.given
        if not self.sizes:
            ends = (np.broadcast_to(end, self.width).reshape(self.shape) for end in (self.low, self.high))
            return spaces.Box(*(np.full(shape, end, dtype) for end in ends), dtype=dtype.type)
        if not shape:
            return spaces.Discrete(self.sizes[0])
        return spaces.MultiDiscrete(
            np.full(shape, np.reshape(self.sizes, self.shape)), start=np.full(shape, self.start)
        )


def of_choices(sizes: tuple[int, ...], shape: Shape = (), **more: Any) -> ActionSpace:
    return ActionSpace(shape, np.zeros(len(sizes)), np.array(sizes) - 1.0, sizes, **more)


def _of_gymnasiums(call: str, space: Any) -> ActionSpace:
    actions = Actions(call, space)
    if space.shape is None or (not actions.sizes and space.dtype.kind != "f"):
        raise ValueError(
            f"{call}: action_space is {space}, expected Discrete, MultiDiscrete, MultiBinary or a Box of floats."
        )
    if actions.sizes:
        return of_choices(actions.sizes, space.shape, start=np.array(getattr(space, "start", 0), np.int64), given=space)
    return ActionSpace(space.shape, space.low.astype(float).ravel(), space.high.astype(float).ravel(), given=space)


def _of_bounds(call: str, space: Any) -> ActionSpace:
    ends = _checks.pair(call, "action_space", space)
    low, high = (np.atleast_1d(_checks.array(call, "action_space", end)) for end in ends)
    is_flat = low.ndim == high.ndim == 1 and low.size and high.size
    is_flat = is_flat and (low.size == high.size or 1 in (low.size, high.size))
    if not is_flat or not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise _checks.wrong_value(call, "action_space", space, "a number of choices, or (low, high) with low <= high")
    low, high = np.array(np.broadcast_arrays(low, high), float)
    return ActionSpace(low.shape, low, high)


def parsed(call: str, given: Any) -> ActionSpace:
    if isinstance(given, Choices):
        return of_choices(given.sizes, (len(given.sizes),))
    if hasattr(sys.modules.get("gymnasium"), "Space") and isinstance(given, sys.modules["gymnasium"].Space):
        return _of_gymnasiums(call, given)
    if not isinstance(given, tuple | list) and not np.ndim(given):
        return of_choices((_checks.width(call, "action_space", given),))
    if isinstance(given, list) and len(given) == 2 and all(isinstance(each, int | np.integer) for each in given):
        warnings.warn(
            f"{call}: action_space={given} means one continuous action from {given[0]} to {given[1]}. For two choices, "
            f"write envs.Choices({given[0]}, {given[1]}); for the bounds, write a tuple.",
            stacklevel=4,
        )
    return _of_bounds(call, given)
