"""Gymnasium's spaces, as rows of numbers."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array

Flatten = Callable[[Any], Array]


@dataclass(frozen=True, eq=False)
class Spec:
    """The sizes that models need for an environment. `envs.describe` gives it.

    With several agents, `observation_dim` and `action_dim` are one agent's. With discrete actions, `action_dim`
    is their number. `critic_dim` is the width of the privileged observation, or else of all agents' together.
    """

    num_envs: int
    observation_dim: int
    action_dim: int
    privileged_dim: int | None = None
    num_agents: int = 1
    discrete: bool = False
    action_low: Array = field(default_factory=lambda: np.array(-1, np.float32), repr=False)
    action_high: Array = field(default_factory=lambda: np.array(1, np.float32), repr=False)
    _flatten: Flatten = field(default=lambda x: _checks.array("Spec.flatten", "observations", x), repr=False)
    _first_action: int = field(default=0, repr=False)
    _choice_dtype: Any = field(default=np.int64, repr=False)
    _shape: tuple[int, ...] = field(default=(), repr=False)
    _dtype: Any = field(default=None, repr=False)  # these two are a Box of observations'

    @property
    def _has_bytes(self) -> bool:
        return self._dtype in (np.uint8, bool)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """That of an image, for a model's `input_dim`; otherwise `(observation_dim,)`."""
        return self._shape or (self.observation_dim,)

    @property
    def critic_dim(self) -> int:
        """The width of a critic's input."""
        return self.privileged_dim or self.observation_dim * self.num_agents

    def flatten(self, observations: Any) -> Array:
        """The environment's observations, one or a batch, as the policy takes them."""
        return self._flatten(observations)

    def to_env(self, actions: Array) -> Array:
        """A policy's actions as the environment takes them: in its shape, its dtype and its bounds."""
        if self.discrete:
            return (np.asarray(actions).astype(np.int64) + self._first_action).astype(self._choice_dtype, copy=False)
        low, high = self.action_low, self.action_high
        actions = actions.reshape(*actions.shape[:-1], *low.shape) if low.ndim > 1 else actions
        if low.dtype.kind != "f":
            return np.rint(np.clip(actions, low, high)).astype(low.dtype)
        return np.minimum(np.maximum(actions, low, dtype=low.dtype), high)


def _kind(space: Any) -> str:
    spaces = sys.modules["gymnasium"].spaces
    return next((name for name in ("Box", "Discrete", "Dict") if isinstance(space, getattr(spaces, name))), "")


def flattener(call: str, space: Any, name: str = "observation") -> tuple[int, Flatten]:
    """The flat width, and a function from `[..., the space's shape]` to `[..., width]`."""
    if _kind(space) == "Box":
        shape, width = tuple(space.shape), math.prod(space.shape)

        def box(value: Any) -> Array:
            array = value if type(value) is np.ndarray else _checks.array(call, f"the {name}", value)
            if array.ndim < len(shape) or array.shape[array.ndim - len(shape) :] != shape:
                raise ValueError(f"{call}: the {name} has shape {array.shape}, expected rows of {shape}.")
            return array if len(shape) == 1 else array.reshape(*array.shape[: array.ndim - len(shape)], width)

        return width, box
    if _kind(space) == "Discrete":
        choices = np.arange(_checks.width(call, f"the size of the {name} space", space.n)) + int(space.start)

        def one_hot(value: Any) -> Array:
            hot = _checks.array(call, f"the {name}", value)[..., None] == choices
            if len(outside := np.flatnonzero(~hot.any(-1))):
                raise ValueError(f"{call}: the {name} of environment {outside[0]} is not in {space}.")
            return hot

        return len(choices), one_hot
    if _kind(space) == "Dict":
        return joined(call, space.spaces, name)
    raise ValueError(f"{call}: the {name} space is {type(space).__name__}, expected Box, Discrete or Dict: {space}.")


def joined(call: str, spaces: Mapping[str, Any], name: str) -> tuple[int, Flatten]:
    parts = {key: flattener(call, space, f"{name}[{key!r}]") for key, space in spaces.items()}
    if not parts:
        raise ValueError(f"{call}: the {name} space has no entry, expected at least one.")
    width = sum(size for size, _ in parts.values())
    return width, lambda value: np.concatenate([flatten(value[key]) for key, (_, flatten) in parts.items()], -1)


def describe(call: str, count: int, observed: Any, acted: Any, key: str | None) -> tuple[Spec, Flatten | None]:
    """The spec, and the function that flattens the privileged observation."""
    privileged_dim, privileged = None, None
    if key is None:
        width, flatten = flattener(call, observed)
    else:
        entries = dict(observed.spaces) if _kind(observed) == "Dict" else {}
        _checks.choice(call, "privileged_key", key, entries or ["(the observation space is not a Dict)"])
        privileged_dim, privileged = joined(call, {key: entries.pop(key)}, "observation")
        width, flatten = joined(call, entries, "observation")
    width = _checks.width(call, "the width of an observation", width)
    seen: dict[str, Any] = {"_flatten": flatten}
    if _kind(observed) == "Box":
        seen |= {"_shape": tuple(observed.shape), "_dtype": observed.dtype}
    if _kind(acted) == "Discrete":
        choices = {"_first_action": int(acted.start), "_choice_dtype": acted.dtype}
        return Spec(count, width, int(acted.n), privileged_dim, 1, True, **seen, **choices), privileged
    if _kind(acted) != "Box":
        raise ValueError(f"{call}: the action space is {type(acted).__name__}, expected Box or Discrete: {acted}.")
    size = _checks.width(call, "the width of an action", math.prod(acted.shape))
    return Spec(count, width, size, privileged_dim, 1, False, acted.low, acted.high, **seen), privileged
