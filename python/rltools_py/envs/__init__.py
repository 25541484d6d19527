"""Native environments, and the sizes of any environment."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._compile import templates
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py.envs import _registry, _sources
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._spaces import Spec

__all__ = [
    "Acrobot",
    "Bottleneck",
    "Custom",
    "Flag",
    "Memory",
    "NativeEnv",
    "Pendulum",
    "Quadrotor",
    "Reacher",
    "Spec",
    "describe",
    "make",
]


class _BuiltIn(NativeEnv):
    def _template(self, dtype: str) -> templates.Template:
        return templates.environment(dtype, next(c.__name__ for c in type(self).__mro__ if _BuiltIn in c.__bases__))


@saveable
class Pendulum(_BuiltIn):
    """Gymnasium's Pendulum-v1, with a torque of `2 * action`. Observations are `(cos, sin, speed)`."""

    @property
    def state(self) -> Array:
        """A view, `[num_envs, 2]`, of each angle and speed."""
        return self._native.part(core.Part.STATES).view(self._dtype)


@saveable
class Acrobot(_BuiltIn):
    """Two links and a continuous torque. Each step costs 1 until the tip is above the bar."""


@saveable
class Reacher(_BuiltIn):
    """A point in a plane that must reach a target."""


@saveable
class Flag(_BuiltIn):
    """A point that must visit flags which it sees only at the start. It needs a recurrent policy."""


@saveable
class Memory(_BuiltIn):
    """The action must count the ones among the last observations. It needs a recurrent policy."""


@saveable
class Quadrotor(_BuiltIn):
    """rl-tools' l2f quadrotor, with four motor commands. Its privileged observation adds the vehicle's parameters."""


@saveable
class Bottleneck(_BuiltIn):
    """Two agents that must pass one gap, and share a reward. Its privileged observation holds both their states."""


class Custom(NativeEnv):
    """Your own rl-tools environment: `name<T, TI>` in the C++ file `header`.

    It is compiled at its first use, and again whenever the header, or one that it includes, has changed. A copy or a
    loaded one has the states and the plain fields of its original, and what `malloc` and `init` allocate anew.
    """

    _is_ours = False

    def __init__(
        self,
        header: str | os.PathLike[str],
        name: str,
        num_envs: int,
        *,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        dtype: Any = "float32",
        seed: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        self._header = _checks.path("Custom", "header", header).resolve()
        if not self._header.is_file():
            raise FileNotFoundError(f"Custom: header is {self._header}, which is not a file.")
        if not re.fullmatch(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", _checks.text("Custom", "name", name), re.ASCII):
            raise _checks.wrong_value("Custom", "name", name, "the name of a C++ template, such as 'lab::Cart'")
        if not isinstance(include_dirs, list | tuple):
            raise _checks.wrong_type("Custom", "include_dirs", include_dirs, "a list of folders")
        self._type = name
        self._folders = [_checks.path("Custom", "include_dirs", folder).resolve() for folder in include_dirs]
        super().__init__(num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"header": self._header, "name": self._type, "include_dirs": self._folders}

    def _construct(self, settings: dict[str, Any]) -> None:
        Custom.__init__(self, **settings)

    def _template(self, dtype: str) -> templates.Template:
        return templates.custom_environment(dtype, self._type, Path(self._header), self._folders)


_registry.BUILT_IN.update({kind.__name__.lower(): kind for kind in _BuiltIn.__subclasses__()})
if hasattr(sys.modules.get("gymnasium"), "make_vec"):
    _registry.register(sys.modules["gymnasium"])


def make(name: str, num_envs: int) -> Any:
    """A vector environment by name: a native one, such as "pendulum", or Gymnasium's, such as "CartPole-v1"."""
    if kind := _registry.BUILT_IN.get(_checks.text("make", "name", name).lower()):
        return kind(num_envs)
    gymnasium = _checks.extra(f"make: {name!r} is not one of {list(_registry.BUILT_IN)}, and so it", "gymnasium", "gym")
    _registry.register(gymnasium)
    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    try:
        return gymnasium.make_vec(name, _checks.size("make", "num_envs", num_envs), "sync", mode)
    except gymnasium.error.Error as error:
        raise ValueError(
            f"make: name is {name!r}, expected one of {list(_registry.BUILT_IN)} or a Gymnasium id: {error}"
        ) from None


def describe(env: Any, *, privileged_key: str | None = None) -> Spec:
    """The sizes that a policy and a critic need for `env`. `privileged_key` is as for a runner."""
    return _sources.describe("describe", env, privileged_key)
