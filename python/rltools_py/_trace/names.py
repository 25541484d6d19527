"""The global and enclosing variables that a function names, and those of the helpers that it names."""

import dis
import functools
import inspect
import sysconfig
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from rltools_py._devices.array import DeviceArray
from rltools_py._native import core
from rltools_py._trace.source_lines import is_users
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import constant, owner_of

_UNBOUND = object()
_INSTALLED = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))


class Binding(NamedTuple):
    holder: CellType | dict[str, Any]
    name: str

    def read(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, _UNBOUND)
        try:
            return self.holder.cell_contents
        except ValueError:
            return _UNBOUND


@functools.lru_cache(1024)
def _global_names(code: CodeType) -> frozenset[str]:
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return frozenset(own).union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _own_variables(function: FunctionType) -> Iterator[Binding]:
    for name in _global_names(function.__code__):
        yield Binding(function.__globals__, name)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield Binding(cell, name)


def _function_in(value: Any) -> FunctionType | None:
    while isinstance(value, functools.partial | MethodType):
        value = value.func if isinstance(value, functools.partial) else value.__func__
    if callable(value) and not isinstance(value, FunctionType | type):
        value = inspect.getattr_static(type(value), "__call__", None)
    return value if isinstance(value, FunctionType) else None


def _is_helper(function: FunctionType, caller: FunctionType) -> bool:
    """An installed library's functions are not followed, except from within it."""
    file = function.__code__.co_filename
    packages = {str(each.__module__).partition(".")[0] for each in (function, caller)}
    return is_users(file) and (len(packages) == 1 or not file.startswith(_INSTALLED))


def variables_of(callable_: Any) -> list[Binding]:
    root = _function_in(callable_)
    functions, found = [root] if root else [], []
    for function in functions:  # which grows
        for variable in _own_variables(function):
            found.append(variable)
            helper = _function_in(variable.read())
            if helper and helper not in functions and _is_helper(helper, function):
                functions.append(helper)
    return found


def with_live_views(function: Any, trace: Trace, callers: tuple[Any, ...] = ()) -> Any:
    """The function, or a copy in which the views that it names are tracers.

    NumPy would otherwise work out `2 * view` at once, and the trace would keep that number.
    """
    if not isinstance(function, FunctionType) or function in callers:
        return function
    replaced = {}
    for variable in _own_variables(function):
        value = live = variable.read()
        is_view = isinstance(value, np.ndarray) and owner_of(value) is not None
        if (is_view or type(value) is DeviceArray) and value.size:
            live = constant(trace, value)
        elif isinstance(value, FunctionType) and _is_helper(value, function):
            live = with_live_views(value, trace, (*callers, function))
        if live is not value:
            replaced[variable.name] = live
    if not replaced:
        return function
    enclosing = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(CellType(replaced.pop(name)) if name in replaced else cell for name, cell in enclosing)
    scope = function.__globals__ | replaced if replaced else function.__globals__
    clone = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    clone.__kwdefaults__ = function.__kwdefaults__
    return clone


class Watch:
    """Remembers what variables were bound to."""

    def __init__(self, variables: list[Binding]) -> None:
        once = {(id(variable.holder), variable.name): variable for variable in variables}
        self._bound = [(*variable, variable.read()) for variable in once.values()]

    def rebound(self) -> str | None:
        """The name of one that has changed. An equal number or text is no change."""
        index = core.first_rebound(self._bound, 0, _UNBOUND)
        while index >= 0:
            holder, name, old = self._bound[index]
            new = Binding(holder, name).read()
            if type(new) is not type(old) or not isinstance(old, int | float | str) or repr(new) != repr(old):
                return name
            index = core.first_rebound(self._bound, index + 1, _UNBOUND)
        return None
