"""The containers that arguments and results come in."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._saving.component import Component

_FIXED = (int, str, bytes, np.integer, np.bool_, np.dtype, type(None))


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    """A batch's private slots are among them."""
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if not name.startswith("__")]
    return tuple(dict.fromkeys([*(field.name for field in dataclasses.fields(kind)), *slots]))


def _attributes(value: Any) -> Iterable[str] | None:
    """None unless it is a container that has some."""
    if hasattr(type(value), "__dataclass_fields__"):
        return _field_names(value.__class__)
    return getattr(value, "__dict__", ()) if isinstance(value, SimpleNamespace | dict) else None


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def is_run_time(leaf: Any) -> bool:
    return isinstance(leaf, float) or (not isinstance(leaf, _FIXED) and not callable(leaf) and _is_array(leaf))


def describe(call: str, value: Any, leaves: list[Any]) -> Any:
    """All that a trace depends on. The run-time values are added to `leaves`, in the order of `mapped`."""
    kind = type(value)
    if kind is np.ndarray:
        leaves.append(value)
        return value.shape, value.dtype
    if value is None:
        return None
    if kind is float:
        leaves.append(value)
        return float
    if isinstance(value, tuple | list):
        return kind, tuple([describe(call, item, leaves) for item in value])
    names = _attributes(value)
    if names is not None:
        items = [*value.values()] if isinstance(value, dict) else []
        items += [getattr(value, name, None) for name in names]
        keys = tuple(value) if isinstance(value, dict) else ()
        return kind, keys, tuple(names), tuple([describe(call, item, leaves) for item in items])
    if isinstance(value, _FIXED):
        return kind, value
    if isinstance(value, Component | core.Lock) or callable(value):
        return id(value)  # which its trace keeps alive
    if not is_run_time(value):
        raise _checks.wrong_type(call, "an argument", value, "arrays, numbers, text, components or containers of those")
    return describe(
        call, float(value) if isinstance(value, float) else _checks.array(call, "an argument", value), leaves
    )


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """The same containers, with the function's result for each leaf."""
    if isinstance(value, tuple | list):
        items = [mapped(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    names = _attributes(value)
    if names is None:
        return function(value)
    kind: Any = type(value)
    twin = copy.copy(value) if isinstance(value, dict) else kind.__new__(kind)
    if isinstance(value, dict):
        twin.update({key: mapped(item, function) for key, item in value.items()})
    for name in names:
        object.__setattr__(twin, name, mapped(getattr(value, name, None), function))
    return twin
