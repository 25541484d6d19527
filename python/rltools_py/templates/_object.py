"""What the classes that hold one of rl-tools' objects share."""

from typing import Any

import numpy as np

from rltools_py import _compile
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile.objects import ObjectType
from rltools_py._compile.templates import UsersCode
from rltools_py._native import core, native_dtype
from rltools_py._saving.component import Component


def _view(owner: core.TemplateObject, code: str, address: int, shape: list[int], steps: list[int]) -> Array:
    size = np.dtype(code).itemsize
    span = 1 + sum((length - 1) * step for length, step in zip(shape, steps, strict=True)) if all(shape) else 0
    return np.ndarray(shape, code, core.bytes_at(owner, address, span * size), 0, [step * size for step in steps])


def field(name: str, doc: str) -> Any:
    """A property that gives a view, and copies what is assigned to it."""

    def write(self: CppObject, value: ArrayLike) -> None:
        self._fields[name][...] = self._shaped(name, name, value, self._fields[name].shape)

    return property(lambda self: self._fields[name].view(), write, doc=doc)


class CppObject:
    """An object that `templates.call` can pass."""

    _native: core.TemplateObject
    _fields: dict[str, Array]  # views. That of "self" has only the object's address
    _cpp_type: str
    _dtype: np.dtype[Any]
    _users: UsersCode | None = None  # that its type needs

    @property
    def cpp_type(self) -> str:
        """Its type in C++."""
        return self._cpp_type

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its numbers."""
        return self._dtype

    def _name(self, method: str) -> str:
        return f"templates.{type(self).__name__}.{method}"

    def _shaped(self, method: str, name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
        return core.shaped(self._name(method), name, value, native_dtype(self._dtype), shape)


class WholeObject(CppObject, Component):
    def _create(self, kind: ObjectType, dtype: np.dtype[Any], seed: int = 0) -> list[tuple[str, Array]]:
        """Returns all of its fields in order, since a name may come several times."""
        self._type, self._cpp_type, self._users, self._dtype = kind, kind.cpp_type, kind.users, dtype
        self._native = core.TemplateObject(f"templates.{type(self).__name__}", _compile.load(kind.template()), seed)
        fields = [(name, _view(self._native, *layout)) for name, *layout in self._native.fields()]
        self._fields = dict(fields)
        return fields

    def _locked(self, method: str) -> core.Locks:
        return core.Locks(self._name(method), [], [self._native])

    def _run(self, method: str, function: str | core.Instantiation, *arrays: Array, work: float = 0) -> None:
        """The arrays are contiguous, and have the sizes that the function's type has."""
        call, found = self._name(method), self._native.method(function) if isinstance(function, str) else function
        with core.Locks(call, [self._native], []):
            core.call_template(call, found, [self._native, *arrays], work)

    def _state_locks(self) -> list[Any]:
        return [self._native]
