"""Native environments, and the sizes of any environment."""

import abc
import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import objects, templates, users_code
from rltools_py._devices import residency
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py._types import DTypeLike, EnvLike
from rltools_py.envs import _registry, _sources
from rltools_py.envs._action_spaces import Choices
from rltools_py.envs._cart_pole import CartPole
from rltools_py.envs._functional import Functional
from rltools_py.envs._games import MINATAR, ConnectFour, DoorKey, MinAtar, Spread
from rltools_py.envs._instances import Code
from rltools_py.envs._mujoco import MuJoCo
from rltools_py.envs._mujoco_tasks import STEP_LIMIT, TASKS
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._pettingzoo import from_pettingzoo
from rltools_py.envs._physics import Physics
from rltools_py.envs._spaces import Keys, Spec

__all__ = [
    "Acrobot",
    "Bottleneck",
    "CartPole",
    "Choices",
    "ConnectFour",
    "Custom",
    "DoorKey",
    "Flag",
    "Functional",
    "Memory",
    "MinAtar",
    "MuJoCo",
    "NativeEnv",
    "Pendulum",
    "Physics",
    "Quadrotor",
    "Reacher",
    "Spec",
    "Spread",
    "describe",
    "from_pettingzoo",
    "make",
]


class _InCpp(NativeEnv):
    """An rl-tools environment."""

    @abc.abstractmethod
    def _template(self, dtype: str) -> templates.Template: ...

    @abc.abstractmethod
    def _cpp_type(self, dtype: str) -> str: ...

    def _code(self, dtype: np.dtype[Any], as_bytes: bool = False) -> Code:
        if dtype.name not in self._compiled:
            self._compiled[dtype.name] = Code(_compile.load(self._template(dtype.name)))
        return self._compiled[dtype.name]

    def _kind(self) -> Any:
        return self._template(self._dtype.name).label


class _BuiltIn(_InCpp):
    _type_name: str  # in C++. A user's subclass inherits it

    def __init_subclass__(cls) -> None:
        cls._type_name = getattr(cls, "_type_name", cls.__name__)

    def _template(self, dtype: str) -> templates.Template:
        return templates.environment(dtype, self._type_name)

    def _cpp_type(self, dtype: str) -> str:
        return objects.built_in_environment(dtype, self._type_name)

    def _features(self) -> dict[str, str]:
        return {f"envs.{self._type_name}": f"envs.{self._name}"}

    def _step_kind(self, dtype: np.dtype[Any]) -> str:
        return self._type_name


@saveable
class Pendulum(_BuiltIn):
    """Gymnasium's Pendulum-v1, with a torque of `2 * action`. Observations are `(cos, sin, speed)`.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    @property
    def state(self) -> Array:
        """A view, `[num_envs, 2]`, of each angle and speed."""
        return residency.current_view(self._native.part(core.Part.STATES).view(self._dtype))


@saveable
class Acrobot(_BuiltIn):
    """Two links and a continuous torque. Each step costs 1 until the tip is above the bar.

    It has 6 observations and 1 action.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


@saveable
class Reacher(_BuiltIn):
    """A point in a plane that must reach a target. It has 4 observations and 2 actions.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


@saveable
class Flag(_BuiltIn):
    """A point that must visit flags which it sees only at the start. It needs a recurrent policy.

    It has 11 observations and 2 actions.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


@saveable
class Memory(_BuiltIn):
    """The action must count the ones among the last observations. It needs a recurrent policy.

    It has 1 observation and 1 action.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


@saveable
class Quadrotor(_BuiltIn):
    """rl-tools' l2f quadrotor, with four motor commands. Its privileged observation adds the vehicle's parameters.

    It has 82 observations; the privileged observation has 116.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


@saveable
class Bottleneck(_BuiltIn):
    """Two agents that must pass one gap, and share a reward. Its privileged observation holds both their states.

    Each has 12 observations and 2 actions; the privileged observation has 24.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """


class Custom(_InCpp):
    """Your own rl-tools environment, in C++.

    It is compiled at its first use, and again whenever the header, or one that it includes, has changed. A copy or a
    loaded one has the states and the plain fields of its original. What `malloc` and `init` allocate is made anew.

    Args:
        header: The C++ file.
        name: The class template in it, which is used as `name<T, TI>`.
        num_envs: How many environments step at once.
        include_dirs: Folders for the compiler to search.
        libraries: Libraries to link: names, such as "z", or files.
        choices: Makes its action one whole number, from 0 to below this.
        thread_safe: Says that its instances share nothing that changes, and so may step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    _may_own_memory = True

    def __init__(
        self,
        header: str | os.PathLike[str],
        name: str,
        num_envs: int,
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        libraries: Sequence[str | os.PathLike[str]] = (),
        choices: int | None = None,
        thread_safe: bool = False,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        self._users = users_code.checked_code("Custom", header, include_dirs, libraries)
        self._type = users_code.checked_name("Custom", name, "the name of a C++ template, such as 'lab::Cart'")
        self._choices = 0 if choices is None else _checks.width("Custom", "choices", choices)
        self._is_thread_safe = _checks.flag("Custom", "thread_safe", thread_safe)
        super().__init__(num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _settings(self) -> dict[str, Any]:
        (header,), folders, libraries = self._users
        code = {"header": header, "name": self._type, "include_dirs": [*folders], "libraries": [*libraries]}
        return super()._settings() | code | {"choices": self._choices or None, "thread_safe": self._is_thread_safe}

    def _construct(self, settings: dict[str, Any]) -> None:
        Custom.__init__(self, **settings)

    def _template(self, dtype: str) -> templates.Template:
        return templates.custom_environment(dtype, self._type, self._users)

    def _cpp_type(self, dtype: str) -> str:
        return f"::{self._type}<{templates.NUMBER_TYPES[dtype]}, size_t>"


_kinds: list[type[NativeEnv]] = [*_BuiltIn.__subclasses__(), CartPole]
for _kind in _kinds:
    _registry.BY_NAME[_kind.__name__.lower()] = _registry.Entry(_kind, f"{_kind.__name__}-v0")
for _kind, _limit in ((DoorKey, 640), (ConnectFour, 0), (Spread, 25)):
    _registry.BY_NAME[_kind.__name__.lower()] = _registry.Entry(_kind, f"{_kind.__name__}-v0", _limit)
for _game in MINATAR:
    _registry.BY_NAME[f"minatar/{_game}"] = _registry.Entry(functools.partial(MinAtar, _game), f"MinAtar-{_game}-v1", 0)
for _task in TASKS:
    _registry.BY_NAME[f"mujoco/{_task}"] = _registry.Entry(functools.partial(MuJoCo, _task), _task, STEP_LIMIT)
if hasattr(sys.modules.get("gymnasium"), "make_vec"):
    _registry.register(sys.modules["gymnasium"])


def make(name: str, num_envs: int) -> Any:
    """Makes an environment by name.

    Args:
        name: A native one's, such as "cartpole" or "mujoco/Hopper-v5", or one of Gymnasium's ids.
        num_envs: How many environments step at once.

    Returns:
        A vector environment.
    """
    for known, entry in _registry.BY_NAME.items():
        if known.lower() == _checks.text("make", "name", name).lower():
            return entry.make(num_envs)
    gymnasium = _checks.extra(f"make: {name!r} is not one of {list(_registry.BY_NAME)}, and so it", "gymnasium", "gym")
    _registry.register(gymnasium)
    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    try:
        return gymnasium.make_vec(name, _checks.size("make", "num_envs", num_envs), "sync", mode)
    except gymnasium.error.Error as error:
        raise ValueError(
            f"make: name is {name!r}, expected one of {list(_registry.BY_NAME)} or a Gymnasium id: {error}"
        ) from None


def describe(env: EnvLike, *, privileged_key: str | None = None, mask_key: str | None = None) -> Spec:
    """Finds the sizes that a policy, a critic and a buffer need for an environment.

    Args:
        env: A native environment, or one of Gymnasium's.
        privileged_key: Names the entry of a Dict observation that only the critic sees.
        mask_key: Names the entry of a Dict observation, or else of the infos, that marks the legal actions. A native
            environment's own masks need no key.

    Returns:
        A `Spec`. Where a runner makes a column of each agent, its `num_envs` counts those, and its `num_agents` is 1.
    """
    return _sources.describe("describe", env, Keys(privileged_key, mask_key))
