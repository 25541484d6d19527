"""Makes NumPy's work on a component's view part of the trace.

For `2 * view`, or `rollout.rewards.mean()`, NumPy would work out the numbers at once, and the trace would keep them.
"""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.array import DeviceArray
from rltools_py._trace.names import Binding
from rltools_py._trace.operands import constant, owner_of
from rltools_py._trace.trace import Trace, active
from rltools_py._trace.tracer import Tracer

_ARRAY_METHODS = frozenset(name for name in dir(np.ndarray) if not name.startswith("_"))
_WITHOUT_NUMBERS = frozenset(
    ["base", "ctypes", "data", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides", "view"]
)


def _resolved(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_resolved, value))
    if not isinstance(value, LiveView):
        return value
    plain = value.view(np.ndarray)
    return constant(active.trace, plain) if active.trace else plain


def _on_resolved(function: Any) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        return function(*_resolved(arguments), **{name: _resolved(value) for name, value in options.items()})

    return method


class LiveView(np.ndarray):
    """Takes a view's place while a function that names it is traced. To other threads it is that array."""

    original: Array
    users = 0  # the tracings that are under way

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _on_resolved(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _on_resolved(function)(*arguments, **options)

    def __getattribute__(self, name: str) -> Any:
        if name in _ARRAY_METHODS and name not in _WITHOUT_NUMBERS:
            return getattr(_resolved(self), name)
        return super().__getattribute__(name)

    __getitem__, __setitem__ = _on_resolved(operator.getitem), _on_resolved(operator.setitem)
    __iter__, __bool__, __float__, __int__ = map(_on_resolved, (iter, bool, float, int))


def _is_view(value: Any) -> bool:
    return type(value) is np.ndarray and value.size > 0 and owner_of(value) is not None


@contextlib.contextmanager
def live_views(bindings: Iterable[Binding], trace: Trace) -> Iterator[None]:
    """Replaces the views among these, and puts each back unless it has been rebound meanwhile."""
    replaced: list[tuple[Binding, Any, LiveView | Tracer]] = []
    try:
        for binding in bindings:
            value = live = binding.read()
            if _is_view(value):
                live = value.view(LiveView)
                live.original = value
            elif type(value) is DeviceArray and value.size:
                live = constant(trace, value)
            elif not isinstance(value, LiveView):
                continue
            if isinstance(live, LiveView):
                live.users, value = live.users + 1, live.original
            replaced.append((binding, value, live))
            binding.write(live)
        yield
    finally:
        for binding, original, live in replaced:
            if isinstance(live, LiveView):
                live.users -= 1
            if binding.read() is live and not getattr(live, "users", 0):
                binding.write(original)
