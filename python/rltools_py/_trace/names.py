"""The variables, attributes and items that a function names, and those of the functions and methods that it calls."""

import collections
import functools
import inspect
import itertools
import random
import sysconfig
from collections.abc import Iterable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rltools_py._native import core
from rltools_py._trace.bytecode import Path, Step, paths_in
from rltools_py._trace.source_lines import is_users
from rltools_py._trace.tracer import Tracer

_UNBOUND = object()
_INSTALLED = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))
_PLAIN_DATA = (int, float, str, bytes, np.ndarray, np.generic, Tracer, type(None))
_MOST_ITEMS = 256  # of one container, and twice that many objects in all


class Binding(NamedTuple):
    """A cell's contents, a dict's or a list's item, or else the holder's attribute."""

    holder: Any
    key: Any

    def read(self) -> Any:
        try:
            if isinstance(self.holder, CellType):
                return self.holder.cell_contents
            if isinstance(self.holder, dict):
                return dict.get(self.holder, self.key, _UNBOUND)
            return self.holder[self.key] if isinstance(self.holder, list) else getattr(self.holder, self.key)
        except (ValueError, IndexError, AttributeError):
            return _UNBOUND

    def write(self, value: Any) -> None:
        if isinstance(self.holder, CellType):
            self.holder.cell_contents = value
        elif isinstance(self.holder, dict):
            dict.__setitem__(self.holder, self.key, value)
        elif isinstance(self.holder, list):
            self.holder[self.key] = value
        else:
            (type if isinstance(self.holder, type) else object).__setattr__(self.holder, self.key, value)


class Names:
    """Reads a function's bytecode, and runs none of the user's code.

    Where a path such as `config.gamma` starts at a local variable, that may be any object which the functions take as
    a whole, as in `helper(self.config)`. The path is tried on each of them.
    """

    def __init__(self, function: Any, arguments: Iterable[Any] = ()) -> None:
        self.guarded: list[Binding] = []
        self.reached: list[Binding] = []  # also the items of containers that are used as a whole
        self._values: dict[int, Any] = {}
        self._followed: set[tuple[int, int]] = set()
        self._objects: dict[int, Any] = {}
        self._holders: list[Any] = []  # those of them that are no functions
        self._local_paths: set[tuple[Step, ...]] = set()
        self._pending = collections.deque[tuple[Any, tuple[Step, ...], bool]]()
        self._packages: set[str] | None = None
        for value in (function, *arguments):
            self._take(value)
        while self._pending:
            self._walk(*self._pending.popleft())

    def instances_of(self, kind: type) -> list[Any]:
        return [value for value in self._values.values() if isinstance(value, kind)]

    def random_states(self) -> list[str]:
        """Of the generators among them, NumPy's and Python's, which a trace cannot draw from."""
        states: list[Any] = []
        for value in self._values.values():
            owner = value.__self__ if inspect.isroutine(value) and hasattr(value, "__self__") else value
            if isinstance(owner, np.random.Generator):
                states.append(owner.bit_generator.state)
            elif isinstance(owner, np.random.RandomState):
                states.append(owner.get_state())
            elif type(owner) is random.Random:
                states.append(owner.getstate())
        return [*map(repr, states)]

    def _is_followed(self, file: str | None, module: str | None) -> bool:
        """An installed library is not, unless the first function is part of it."""
        if not file or not is_users(file):
            return False
        package = str(module).partition(".")[0]
        self._packages = self._packages or {package}
        return package in self._packages or not file.startswith(_INSTALLED)

    def _follow(self, function: Any, instance: Any = _UNBOUND) -> None:
        if not isinstance(function, FunctionType):
            if wrapped := inspect.getattr_static(function, "__wrapped__", None):  # as a jit function has
                self._follow(wrapped, instance) if isinstance(wrapped, FunctionType) else self._take(wrapped)
            return
        code, key = function.__code__, (id(function), id(instance))
        if key in self._followed or not self._is_followed(code.co_filename, function.__module__):
            return
        self._followed.add(key)
        cells: dict[Any, CellType] = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        own_name = code.co_varnames[0] if code.co_argcount and instance is not _UNBOUND else None
        if own_name is None or "__class__" in cells:  # a decorator's wrapper, or a call of super()
            self._take(instance)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._take(default)
        for path in paths_in(code):
            if path.is_global or path.name in cells:
                variable = Binding(function.__globals__ if path.is_global else cells[path.name], path.name)
                self._pending.append((self._guard(variable), path.steps, path.is_value))
            elif own_name and path.name == own_name:
                self._pending.append((instance, path.steps, path.is_value))
            else:
                self._add_local(path)

    def _add_local(self, path: Path) -> None:
        if path.steps and path.steps not in self._local_paths:
            self._local_paths.add(path.steps)
            self._pending += [(each, path.steps, True) for each in self._holders]

    def _guard(self, binding: Binding) -> Any:
        self.guarded.append(binding)
        self.reached.append(binding)
        return binding.read()

    def _walk(self, value: Any, steps: tuple[Step, ...], is_value: bool) -> None:
        for step in steps:
            if value is _UNBOUND or isinstance(value, _PLAIN_DATA):
                return
            self._values[id(value)] = value
            value = self._item(value, step.key) if step.is_item else self._attribute(value, step)
        if is_value:
            self._take(value)

    def _item(self, holder: Any, key: Any) -> Any:
        is_index = isinstance(holder, list | tuple) and isinstance(key, int) and 0 <= key < len(holder)
        if isinstance(holder, dict) or (is_index and isinstance(holder, list)):
            return self._guard(Binding(holder, key))
        return tuple.__getitem__(holder, key) if is_index else holder

    def _attribute(self, holder: Any, step: Step) -> Any:
        name = step.key
        found = inspect.getattr_static(holder, name, _UNBOUND)
        if isinstance(holder, ModuleType):
            is_own = self._is_followed(vars(holder).get("__file__"), holder.__name__)
            return self._guard(Binding(vars(holder), name)) if is_own else found
        if isinstance(holder, tuple) and name in getattr(type(holder), "_fields", ()):
            return getattr(holder, name)
        own = vars(holder) if type(holder).__dictoffset__ and not isinstance(holder, type) else None
        if isinstance(holder, dict | list | tuple) and name not in (own or ()):
            if found is _UNBOUND and isinstance(holder, dict):  # one whose items are also attributes
                return self._item(holder, name)
            self._follow_method(holder, name)
            return holder  # as a whole, as by `items()`
        if found is _UNBOUND:
            return _UNBOUND
        is_slot = isinstance(found, MemberDescriptorType) and not isinstance(holder, type)
        is_own = own is not None and own.get(name, _UNBOUND) is found
        if is_own or is_slot or not hasattr(type(found), "__get__"):
            binding = Binding(own if is_own else holder, name)
            return _UNBOUND if step.is_called and not callable(binding.read()) else self._guard(binding)
        self._follow_method(holder, name)
        return self._guard(Binding(own, name)) if own is not None and not isinstance(found, property) else _UNBOUND

    def _follow_method(self, holder: Any, name: str) -> None:
        """Or property, in every base class too."""
        kind = holder if isinstance(holder, type) else type(holder)
        for member in (vars(base)[name] for base in kind.__mro__ if name in vars(base)):
            if isinstance(member, staticmethod | classmethod):
                self._follow(member.__func__, kind if isinstance(member, classmethod) else _UNBOUND)
            else:
                function = member.fget if isinstance(member, property) else member
                self._follow(function, _UNBOUND if holder is kind else holder)

    def _take(self, value: Any) -> None:
        """A value that is used as a whole: called, passed on, or given another name."""
        if value is _UNBOUND or isinstance(value, _PLAIN_DATA) or id(value) in self._objects:
            return
        if len(self._objects) > 2 * _MOST_ITEMS and not callable(value):
            return
        self._objects[id(value)] = self._values[id(value)] = value
        if not isinstance(value, FunctionType | np.ufunc):
            self._holders.append(value)
            self._pending += [(value, steps, True) for steps in self._local_paths]
        if isinstance(value, functools.partial):
            self._pending += [(each, (), True) for each in (value.func, *value.args, *value.keywords.values())]
        elif isinstance(value, MethodType):
            self._follow(value.__func__, value.__self__)
        elif isinstance(value, dict | list | tuple):
            self._take_items(value)
        elif callable(value):
            self._follow(value)
            self._follow_method(value, "__init__" if isinstance(value, type) else "__call__")

    def _take_items(self, holder: Any) -> None:
        """Only its models and functions are guarded, since a list of numbers may be a log."""
        items = dict.items(holder) if isinstance(holder, dict) else enumerate(holder)
        for key, item in itertools.islice(items, _MOST_ITEMS):
            if not isinstance(holder, tuple):
                self._guard(Binding(holder, key)) if callable(item) else self.reached.append(Binding(holder, key))
            self._pending.append((item, (), True))
        if isinstance(holder, list) and 0 < len(holder) < _MOST_ITEMS and callable(holder[-1]):
            self._guard(Binding(holder, len(holder)))  # which an append binds


class Watch:
    """Remembers what some names were bound to."""

    def __init__(self, bindings: list[Binding]) -> None:
        once = {(id(binding.holder), binding.key): binding for binding in bindings}
        self._bound = [(*binding, binding.read()) for binding in once.values()]

    def rebound(self) -> str | None:
        """One that has changed, as Python writes its name. An equal number or text is no change."""
        index = core.first_rebound(self._bound, 0, _UNBOUND)
        while index >= 0:
            holder, key, old = self._bound[index]
            new = Binding(holder, key).read()
            if (
                type(new) is not type(old)
                or not isinstance(old, int | float | str | np.generic)
                or str(new) != str(old)
            ):
                return repr(key)
            index = core.first_rebound(self._bound, index + 1, _UNBOUND)
        return None
