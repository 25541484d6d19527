"""Functions that are traced once, and replayed natively."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Generic, TypeVar

from rltools_py import _checks
from rltools_py._devices.residency import moves
from rltools_py._native import core
from rltools_py._trace import explaining, repeating, trees
from rltools_py._trace.compiled import CompiledFunction, Invocation, compile_function
from rltools_py._trace.loops import stacked
from rltools_py._trace.trace import active

Result = TypeVar("Result")

MOST_TRACES = 32
# A call that is traced adds 1 to a count, and one that is not takes off this many. At the limit, it warns.
_RELIEF, _WARNING_LIMIT = 4, 8


class _Methods:
    """An instance's traced methods. Its deep copies and pickles get none."""

    def __init__(self, instance: object) -> None:
        self.instance = instance
        self.bound: dict[Jit[Any], Jit[Any]] = {}

    def __reduce__(self) -> Any:
        return tuple, ()


class Jit(Generic[Result]):
    """What `rlt.jit` returns. Call it as the function."""

    def __init__(
        self, function: Callable[..., Result], finish: Callable[[Any], Any] | None = None, name: str | None = None
    ) -> None:
        """With a `name` it is a component's own, which may be traced as often as its arguments need."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._finish = function, finish
        self._name = name or str(getattr(function, "__name__", type(function).__name__))
        self._traces: dict[tuple[Any, ...], CompiledFunction] = {}
        self._last: CompiledFunction | None = None
        self._retraces, self._has_warned = 0, name is not None
        self._is_method = False

    def __call__(self, /, *arguments: Any, **options: Any) -> Result:
        """One call. Inside another traced function, it is traced through."""
        if active.trace:
            return Invocation(self._function, arguments, options).traced(active.trace, self._name)
        leaves: list[Any] = []
        return self._program(arguments, options, leaves).run(1, leaves)

    def repeat(self, count: int, /, *arguments: Any, **options: Any) -> Result:
        """`count` calls, with no Python between them; returns the last result, or None for no call."""
        call = f"{self._name}.repeat"
        count = _checks.size(call, "count", count, 0)
        if active.trace:
            return repeating.repeat(active.trace, call, count, lambda: self(*arguments, **options))
        leaves: list[Any] = []
        result: Any = self._program(arguments, options, leaves).run(count, leaves) if count else None
        return result

    def map(self, items: Iterable[Any], /, *arguments: Any, **options: Any) -> Result:
        """`function(item, *arguments)` for each item; returns the results stacked, or None for no item."""
        call = f"{self._name}.map"
        if not isinstance(items, Iterable) or isinstance(items, dict | str):
            raise _checks.wrong_type(call, "items", items, "an array, a list or an iterator, such as minibatches")
        if active.trace:
            return repeating.mapped(active.trace, call, items, lambda item: self(item, *arguments, **options))
        return stacked(call, [self(item, *arguments, **options) for item in items])

    def explain(self, /, *arguments: Any, **options: Any) -> str:
        """The program for these arguments, or else the last call's, as text. Nothing is run."""
        compiled = self._program(arguments, options, []) if arguments or options or not self._last else self._last
        return explaining.explain(self._name, compiled.plan, compiled.labels)

    def _program(self, arguments: tuple[Any, ...], options: dict[str, Any], leaves: list[Any]) -> CompiledFunction:
        watcher = active.watcher
        key = (
            core.describe(self._name, (arguments, options) if options else arguments, trees.ROLES, leaves),
            not options,
            watcher and watcher._name,
        )
        compiled = self._traces.get(key)
        rebound = compiled.watch.rebound() if compiled else None
        if compiled is None or rebound or (compiled.moves != moves.count and compiled.has_moved()):
            compiled = self._trace(key, Invocation(self._function, arguments, options), leaves, rebound)
        elif self._retraces:
            self._retraces = max(self._retraces - _RELIEF, 0)
        self._last = compiled
        if watcher:
            watcher._watch(compiled.observer)
        return compiled

    def _trace(
        self, key: tuple[Any, ...], call: Invocation, leaves: list[Any], rebound: str | None
    ) -> CompiledFunction:
        compiled = self._traces[key] = compile_function(self._name, call, leaves, self._finish)
        for oldest in list(self._traces)[:-MOST_TRACES]:
            self._traces.pop(oldest, None)  # which another thread may have done
        self._retraces += 1
        if self._retraces >= _WARNING_LIMIT and not self._has_warned:
            self._has_warned = True
            cause = f"the variable {rebound} is rebound" if rebound else self._changing_argument(compiled, call)
            warnings.warn(
                f"{self._name} is traced again at nearly every call, because {cause}. "
                "Pass what changes as a float, or as an array of one shape.",
                stacklevel=4,
            )
        return compiled

    def _changing_argument(self, compiled: CompiledFunction, call: Invocation) -> str:
        named = list(inspect.signature(self._function).parameters)[: len(call.arguments)]
        named += [f"number {index}" for index in range(len(named), len(call.arguments))] + list(call.options)
        pairs = zip(named, compiled.argument_keys, self._last.argument_keys if self._last else (), strict=False)
        changed = [repr(name) for name, new, old in pairs if new != old]
        return f"the argument {' and '.join(changed) or 'list'} has a new value, shape or dtype"

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> "Jit[Result]":
        """As a method, each instance has traces of its own."""
        if instance is None or not self._is_method:
            return self
        if not hasattr(instance, "__dict__"):
            raise TypeError(f"jit: the method {self._name} keeps its traces in __dict__. Add that to __slots__.")
        methods = vars(instance).get("_jit_methods")
        if not isinstance(methods, _Methods) or methods.instance is not instance:  # as after copy.copy
            methods = vars(instance)["_jit_methods"] = _Methods(instance)
        if self not in methods.bound:
            methods.bound[self] = Jit(MethodType(self._function, instance))
        return methods.bound[self]

    def __reduce__(self) -> Any:
        """As a function is: by its name, where it has taken that."""
        name = getattr(self, "__qualname__", "")
        return name if getattr(sys.modules.get(self.__module__), name, None) is self else (Jit, (self._function,))

    def __repr__(self) -> str:
        return f"jit({self._name})"


def jit(function: Callable[..., Result]) -> Jit[Result]:
    """Makes a function of NumPy and components run natively.

    The first call runs the function on tracers, which record its operations. Later calls replay that record.

    Arrays and floats that are arguments may differ from call to call. A new integer, bool, text, shape or dtype is
    traced again. So is the function if a variable or an attribute that it names has been rebound. Components and their
    views are read at each call. Any other array that it closes over is copied as it is traced.

    The result has three methods. Inside another traced function, the first two are loops:

        repeat(count, *arguments)    makes that many calls in one, and returns the last result
        map(items, *arguments)       calls it on each item, and stacks the results
        explain(*arguments)          gives the program as text

    Args:
        function: A function or a method.

    Returns:
        A callable with the same arguments and results.
    """
    if not callable(function):
        raise _checks.wrong_type("jit", "function", function, "a function")
    return function if isinstance(function, Jit) else Jit(function)
