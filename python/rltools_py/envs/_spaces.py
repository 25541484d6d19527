"""Gymnasium's spaces, as rows of numbers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py.envs._actions import Actions, kind_of, parts_of

Flatten = Callable[[Any], Array]


class Keys(NamedTuple):
    """Entries of a Dict observation that the policy does not see. The mask may also lie in the infos."""

    privileged: str | None = None
    mask: str | None = None
    shows_mask: bool = False  # the policy sees that entry too


@dataclass(frozen=True, eq=False)
class Spec:
    """The sizes that models need for an environment. `envs.describe` gives it.

    Its `critic_dim` is the width of the privileged observation, or else of all agents' observations together.

    Attributes:
        num_envs: How many environments step at once.
        observation_dim: The width of one agent's observation, flattened.
        action_dim: The width of one agent's action. For discrete actions, it is the number of choices.
        privileged_dim: The width of the privileged observation, or None.
        num_agents: The agents in one environment.
        discrete: Whether the actions are choices.
        action_low: `[action_dim]`: the lower bounds of continuous actions.
        action_high: Their upper bounds.
        action_sizes: For an action of several choices, their sizes, as a `CategoricalPolicy` takes them. `action_dim`
            is then their sum.
    """

    num_envs: int
    observation_dim: int
    action_dim: int
    privileged_dim: int | None = None
    num_agents: int = 1
    discrete: bool = False
    action_low: Array = field(default_factory=lambda: np.array(-1, np.float32), repr=False)
    action_high: Array = field(default_factory=lambda: np.array(1, np.float32), repr=False)
    action_sizes: tuple[int, ...] | None = None
    _flatten: Flatten | None = field(default=None, repr=False)
    _actions: Actions | None = field(default=None, repr=False)
    _shape: tuple[int, ...] = field(default=(), repr=False)
    _dtype: Any = field(default=None, repr=False)  # these two are a Box of observations'
    _mask_dim: int = field(default=0, repr=False)  # `action_dim`, if masks mark the legal actions

    @property
    def _has_bytes(self) -> bool:
        return self._dtype in (np.uint8, bool)

    @property
    def _action_width(self) -> int:
        """How many numbers an agent's action is."""
        return len(self.action_sizes or [1]) if self.discrete else self.action_dim

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """That of an image, for a model's `input_dim`; otherwise `(observation_dim,)`."""
        return self._shape or (self.observation_dim,)

    @property
    def critic_dim(self) -> int:
        """The width of a critic's input."""
        return self.privileged_dim or self.observation_dim * self.num_agents

    def flatten(self, observations: Any) -> Array:
        """Turns observations into the rows that a model takes.

        Args:
            observations: One or a batch, as the environment gives them.

        Returns:
            `[observation_dim]` or `[..., observation_dim]`.
        """
        if self._flatten:
            return self._flatten(observations)
        array = _checks.array("Spec.flatten", "observations", observations)
        return array.reshape(*array.shape[: -len(self._shape)], self.observation_dim) if self._shape else array

    def to_env(self, actions: Array) -> Any:
        """Turns a policy's actions into those that the environment takes.

        Args:
            actions: One or a batch, as the policy gives them.

        Returns:
            The same, in the structure, shape, dtype and bounds of the environment's action space.
        """
        given = np.asarray(actions)
        if self._actions:
            return self._actions.convert(given[..., None] if self.discrete and not self.action_sizes else given)
        low, high = self.action_low, self.action_high
        return given.astype(np.int64) if self.discrete else np.minimum(np.maximum(given, low, dtype=low.dtype), high)


def _reader(call: str, name: str, shape: tuple[int, ...]) -> Flatten:
    def read(value: Any) -> Array:
        array = value if type(value) is np.ndarray else _checks.array(call, f"the {name}", value)
        if array.ndim < len(shape) or array.shape[array.ndim - len(shape) :] != shape:
            raise ValueError(f"{call}: the {name} has shape {array.shape}, expected rows of {shape}.")
        return array if len(shape) == 1 else array.reshape(*array.shape[: array.ndim - len(shape)], math.prod(shape))

    return read


def _one_hot(call: str, name: str, space: Any) -> tuple[int, Flatten]:
    """Each choice gets a column for each of its values."""
    sizes, read = np.ravel(space.nvec if hasattr(space, "nvec") else space.n), _reader(call, name, space.shape)
    width = _checks.width(call, f"the size of the {name} space", sum(sizes.tolist()))
    owners = np.repeat(np.arange(len(sizes)), sizes)
    values = np.concatenate(
        [np.arange(size) + int(first) for size, first in zip(sizes, np.ravel(space.start), strict=True)]
    )

    def one_hot(value: Any) -> Array:
        hot = read(value)[..., owners] == values
        if len(outside := np.flatnonzero(hot.sum(-1) != len(sizes))):
            raise ValueError(f"{call}: the {name} of environment {outside[0]} is not in {space}.")
        return hot

    return width, one_hot


def flattener(call: str, space: Any, name: str = "observation") -> tuple[int, Flatten]:
    """The flat width, and a function from `[..., the space's shape]` to `[..., width]`, as Gymnasium's `flatten`."""
    kind = kind_of(call, name, space)
    if kind in ("Box", "MultiBinary"):
        return math.prod(space.shape), _reader(call, name, tuple(space.shape))
    return _one_hot(call, name, space) if "Discrete" in kind else joined(call, parts_of(space), name)


def joined(call: str, spaces: Mapping[Any, Any], name: str) -> tuple[int, Flatten]:
    parts = {key: flattener(call, space, f"{name}[{key!r}]") for key, space in spaces.items()}
    if not parts:
        raise ValueError(f"{call}: the {name} space has no entry, expected at least one.")
    width = sum(size for size, _ in parts.values())
    return width, lambda value: np.concatenate([flatten(value[key]) for key, (_, flatten) in parts.items()], -1)


def describe(call: str, count: int, observed: Any, acted: Any, keys: Keys) -> tuple[Spec, Flatten | None]:
    """The spec, and the function that flattens the privileged observation."""
    kind, privileged_dim, privileged = kind_of(call, "observation", observed), None, None
    entries = dict(observed.spaces) if kind == "Dict" else {}
    if keys.privileged is not None:
        key = _checks.choice(
            call, "privileged_key", keys.privileged, entries or ["(the observation space is not a Dict)"]
        )
        privileged_dim, privileged = joined(call, {key: entries.pop(key)}, "observation")
    if keys.mask is not None and not keys.shows_mask:
        entries.pop(_checks.text(call, "mask_key", keys.mask), None)
    width, flatten = joined(call, entries, "observation") if kind == "Dict" else flattener(call, observed)
    more: dict[str, Any] = {"_shape": tuple(observed.shape), "_dtype": observed.dtype} if kind == "Box" else {}
    actions = Actions(call, acted)
    if keys.mask is not None and not actions.sizes:
        raise _checks.wrong_value(call, "mask_key", keys.mask, "None for continuous actions")
    if not actions.sizes:
        more["action_low"], more["action_high"] = actions.bounds
    return Spec(
        count,
        _checks.width(call, "the width of an observation", width),
        _checks.width(call, "the width of an action", sum(actions.sizes) or actions.width),
        privileged_dim,
        1,
        bool(actions.sizes),
        action_sizes=actions.sizes if actions.sizes and kind_of(call, "action", acted) != "Discrete" else None,
        _flatten=flatten,
        _actions=actions,
        _mask_dim=0 if keys.mask is None else sum(actions.sizes),
        **more,
    ), privileged
