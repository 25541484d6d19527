"""The containers that arguments and results come in."""

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from rltools_py import _checks, _devices
from rltools_py._devices.array import DeviceArray
from rltools_py._native import core
from rltools_py._saving.component import Component
from rltools_py._trace.trace import PRECISE
from rltools_py._trace.tracer import Tracer

_FIXED = (int, str, bytes, np.integer, np.bool_, np.dtype, type(None))
_MOST_TYPES, _DEEPEST_ADDITION, _MOST_SEARCHED = 1000, 4, 32

# A container's names, and its items in their order.
Contents = tuple[tuple[Any, ...], Any]


class PreciseFields(SimpleNamespace):
    """Its arrays of float64 stay so in a trace."""


def _of_namespace(value: Any) -> Contents:
    items: Any = value.__dict__.values()
    if isinstance(value, PreciseFields):
        items = [x.view(PRECISE) if isinstance(x, np.ndarray) and x.dtype == PRECISE else x for x in items]
    return tuple(value.__dict__), items


def _of_dict(value: dict[Any, Any]) -> Contents:
    """A `DictBatch` has attributes too."""
    attributes = getattr(value, "__dict__", {})
    return (tuple(value), *attributes), [*value.values(), *attributes.values()]


def _of_fields(names: tuple[str, ...], value: Any) -> Contents:
    """With what `__post_init__` or the user has added, where that can be an argument."""
    added = (name for name, item in getattr(value, "__dict__", {}).items() if name not in names and _is_argument(item))
    names = (*names, *added)
    return names, [getattr(value, name, None) for name in names]


def _is_argument(value: Any, depth: int = 0) -> bool:
    role = ROLES[type(value)][0]
    if role is core.TypeRole.CONVERTED:
        return isinstance(value, float | Tracer) or (
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
        )
    items = value if role is core.TypeRole.SEQUENCE else value.values() if isinstance(value, dict) else None
    if items is None:
        return role is not core.TypeRole.CONTAINER
    return depth < _DEEPEST_ADDITION and all(_is_argument(item, depth + 1) for item in items)


def _converted(call: str, value: Any) -> Any:
    if isinstance(value, float):
        return float(value)
    # JAX puts its arrays on a GPU unasked. Until one is in use here, they are copied to the host, and so are Numba's.
    kind, has_dlpack = _devices.accelerator_kind_of(value), hasattr(value, "__dlpack__")
    if kind and (kind.is_in_use() or not hasattr(value, "__array_namespace__" if has_dlpack else "__array__")):
        return _devices.any_array(call, "an argument", value)
    if not isinstance(value, np.generic) and not hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        raise _checks.wrong_type(call, "an argument", value, "arrays, numbers, text, components or containers of those")
    return np.asarray(_checks.array(call, "an argument", value))


def _role_of(kind: type) -> tuple[core.TypeRole, Any]:
    if issubclass(kind, _FIXED):
        return core.TypeRole.FIXED, None
    if issubclass(kind, DeviceArray):
        return core.TypeRole.ON_DEVICE, operator.attrgetter("device", "dtype", "shape")
    if issubclass(kind, tuple | list):
        return core.TypeRole.SEQUENCE, None
    if issubclass(kind, dict | SimpleNamespace):
        return core.TypeRole.CONTAINER, _of_dict if issubclass(kind, dict) else _of_namespace
    if dataclasses.is_dataclass(kind):  # a batch's private slots count too
        slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__"]
        names = dict.fromkeys([*(field.name for field in dataclasses.fields(kind)), *slots])
        return core.TypeRole.CONTAINER, functools.partial(_of_fields, tuple(names))
    if issubclass(kind, Component | core.Lock) or any("__call__" in vars(base) for base in kind.__mro__):
        return core.TypeRole.IDENTITY, None  # its trace keeps it alive
    return core.TypeRole.CONVERTED, _converted


class _Roles(dict[type, tuple[core.TypeRole, Any]]):
    def __missing__(self, kind: type) -> tuple[core.TypeRole, Any]:
        if len(self) > _MOST_TYPES:
            self.clear()
        return self.setdefault(kind, _role_of(kind))


# For `core.describe`, which lists the run-time values in the order of `mapped`.
ROLES = _Roles()


def is_run_time(leaf: Any) -> bool:
    return ROLES[type(leaf)][0] in (core.TypeRole.CONVERTED, core.TypeRole.ON_DEVICE)


def by_path(value: Any, path: str = "", whole: tuple[type, ...] = ()) -> dict[str, Any]:
    """The leaves in the order of `mapped`, each by its path as Python writes that: `[0]['x'].y`.

    Containers of the types `whole` count as leaves.
    """
    if isinstance(value, whole):
        return {path: value}
    role, contents = ROLES[type(value)]
    if role is core.TypeRole.SEQUENCE:
        steps, items = [f"[{index}]" for index in range(len(value))], value
    elif role is core.TypeRole.CONTAINER:
        names, items = contents(value)
        keys, names = (names[0], names[1:]) if isinstance(value, dict) else ((), names)
        steps = [*(f"[{key!r}]" for key in keys), *(f".{name}" for name in names)]
    else:
        return {path: value}
    pairs = zip(steps, items, strict=True)
    return {key: leaf for step, item in pairs for key, leaf in by_path(item, path + step, whole).items()}


def replaced(value: Any, leaves: Mapping[str, Any]) -> Any:
    """The same containers, with these leaves at their paths."""
    paths = iter(by_path(value))
    return mapped(value, lambda leaf: leaves.get(next(paths), leaf))


def holds_tracers(value: Any, depth: int = _DEEPEST_ADDITION) -> bool:
    """Among the first few items of each container."""
    role, contents = ROLES[type(value)]
    if not depth or role not in (core.TypeRole.SEQUENCE, core.TypeRole.CONTAINER):
        return isinstance(value, Tracer)
    items = value if role is core.TypeRole.SEQUENCE else contents(value)[1]
    return any(holds_tracers(item, depth - 1) for item in itertools.islice(items, _MOST_SEARCHED))


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """The same containers, with the function's result for each leaf."""
    kind: Any = type(value)
    role, contents = ROLES[kind]
    if role is core.TypeRole.SEQUENCE:
        items = [mapped(item, function) for item in value]
        return kind(*items) if hasattr(value, "_fields") else kind(items)
    if role is not core.TypeRole.CONTAINER:
        return function(value)
    names, old = contents(value)
    items = [mapped(item, function) for item in old]
    if isinstance(value, dict):
        clone, names = copy.copy(value), names[1:]
        clone.update(zip(value, items, strict=False))
        items = items[len(value) :]
    else:
        clone = kind.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(clone, name, item)
    return clone
