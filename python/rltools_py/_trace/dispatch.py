"""The three ways in which a component's method runs: in a trace, on an accelerator, and on the CPU."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rltools_py import _devices
from rltools_py._devices import residency
from rltools_py._trace.jit import Jit
from rltools_py._trace.trace import active

Method = TypeVar("Method", bound=Callable[..., Any])


def traced_as(emit: Callable[..., Any] | None = None, *, array: str | None = None) -> Callable[[Method], Method]:
    """Decorates a method that calls the CPU's kernel directly, which saves a program's overhead.

    In a trace, `emit(self, trace, **arguments)` runs in its place, and emits the same kernel as ops. On an accelerator,
    `emit` is traced into a program, which the component keeps. Without `emit`, the method itself can be traced.

    `array` names an argument that is an array even if it comes as a list. An argument `out` is for the CPU alone.
    """

    def decorate(method: Method) -> Method:
        signature, name = inspect.signature(method), method.__qualname__

        def traced(self: Any, /, **arguments: Any) -> Any:
            return emit(self, active.trace, **arguments) if emit else method(self, **arguments)

        def as_ops(self: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            bound = signature.bind(self, *arguments, **options)
            bound.apply_defaults()
            given = {key: value for key, value in bound.arguments.items() if key != "self"}
            if given.pop("out", None) is not None:
                if active.trace:
                    raise TypeError(f"jit: {name} cannot be traced with out=.")
                return method(self, *arguments, **options)  # which the component's lock refuses
            if active.trace:
                return traced(self, **given)
            if array:
                given[array] = _devices.any_array(name, array, given[array])
            return run_as_program(traced, name, self, **given)

        @functools.wraps(method)
        def dispatch(self: Any, *arguments: Any, **options: Any) -> Any:
            if active.trace or (residency.moves.count and any(map(residency.is_out_of_date, self._state_locks()))):
                return as_ops(self, arguments, options)
            return method(self, *arguments, **options)

        return cast(Method, dispatch)

    return decorate


def run_as_program(function: Callable[..., Any], name: str, component: Any, /, *arguments: Any, **options: Any) -> Any:
    """`jit(function)(component, ...)`, with traces that the component keeps."""
    known = vars(component).setdefault("_jitted", {})
    if function not in known:
        known[function] = Jit(function, name=name)
    return known[function](component, *arguments, **options)
