"""One trace of a function, as a native program."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray, converted
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Device, Port, mixed_devices
from rltools_py._native import core
from rltools_py._trace import names, trees
from rltools_py._trace.blocks import labels_of
from rltools_py._trace.live_views import live_views
from rltools_py._trace.operands import constant, new_input
from rltools_py._trace.source_lines import name_the_line
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, PRECISE, UINT8, UINT64, LoopKey, Trace, active, tracing
from rltools_py._trace.tracer import Tracer, is_empty, leading_axes


class _OutputIndex:
    """Where a result's array is among the program's."""

    def __init__(self, index: int, dtype: np.dtype[Any] | None) -> None:
        self.index, self.dtype = index, dtype  # if that is an integer dtype which programs lack

    def among(self, arrays: tuple[Any, ...]) -> Any:
        x = arrays[self.index]
        if self.dtype is None:
            return x
        return converted(x, self.dtype) if isinstance(x, DeviceArray) else x.astype(self.dtype)


class Invocation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def traced(self, trace: Trace, name: str, fixed: Sequence[Any] = (), is_nested: bool = True) -> Any:
        """`fixed` are those of its arguments that are no run-time values, and whose attributes it may name."""
        named = names.Names(self.function, fixed)
        streams = _random_states(named)
        with live_views(named.reached, trace):
            result = self.function(*self.arguments, **self.options)
        if streams != _random_states(named):
            warnings.warn(
                f"{name}: NumPy's and Python's random numbers are drawn once, as it is traced. Use rlt.Random.",
                stacklevel=7,
            )
        bindings = [*named.guarded, *names.Names(self.function, fixed).guarded]  # it may have rebound some
        trace.bindings += [binding for binding in bindings if not _is_local(binding, is_nested)]
        return result


def _is_local(binding: names.Binding, is_nested: bool) -> bool:
    """Whether it belongs to this one tracing."""
    if not is_nested:
        return isinstance(binding.read(), Tracer)
    return trees.holds_tracers(binding.read()) or trees.holds_tracers(binding.holder, 1)


def _random_states(named: names.Names) -> list[str]:
    _, key, position, *_ = np.random.get_state()
    return [repr((key[:2], position)), *named.random_states()]


def _warn_of_kept_tracers(name: str, trace: Trace) -> None:
    if (line := trace.line_of_a_kept_tracer()) is not None:
        warnings.warn(
            f"{name}: a traced value is kept after the tracing, as in a dict, an attribute or a global. That write "
            f"happens once, and holds no numbers. Keep it in an rlt.State, or return it. {line}",
            stacklevel=7,
        )


class CompiledFunction:
    """`leaves` are the call's run-time values. With `finish`, the program gives what that makes of the result."""

    def __init__(
        self,
        name: str,
        call: Invocation,
        leaves: list[Any],
        finish: Callable[[Any], Any] | None,
        trace: Trace,
    ) -> None:
        inputs: list[int] = []
        outputs: list[Port] = []
        self._fixed: list[Any] = []  # kept, since a trace is looked up by the identity of some

        unseen = iter(leaves)
        self._converts = any(is_empty(x) or (isinstance(x, np.ndarray) and x.dtype == UINT64) for x in leaves)

        def take(leaf: Any) -> Any:
            if not trees.is_run_time(leaf):
                self._fixed.append(leaf)
                return leaf
            given = next(unseen)
            if is_empty(given):
                return given.copy()
            made = _argument(name, trace, given)
            made.is_array = not isinstance(leaf, float | np.generic)
            inputs.append(made.value)
            return made

        def give(leaf: Any) -> Any:
            if not isinstance(leaf, Tracer) and not (isinstance(leaf, np.ndarray | DeviceArray) and leaf.size):
                return leaf
            x = constant(trace, leaf)
            outputs.append(_result(x))
            return _OutputIndex(len(outputs) - 1, x.dtype if x.kind == "i" and x.dtype != INT64 else None)

        try:
            with tracing(trace):
                on_tracers = Invocation(call.function, *trees.mapped((call.arguments, call.options), take))
                result = on_tracers.traced(trace, name, self._fixed, is_nested=False)
                self._result = trees.mapped(finish(result) if finish else result, give)
                del on_tracers, result  # so that only the user can still have a tracer
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            name_the_line(error)
            raise
        self.watch, trace.bindings = names.Watch(trace.bindings), []
        _warn_of_kept_tracers(name, trace)
        device, self.observer = _device_for(name, trace, leaves), trace.observer
        if active.watcher and not device.supports("observers"):
            raise ValueError(f"{name}: {active.watcher._name} cannot watch a function on {device}. Move it to the cpu.")
        self._program = trace.compile(device, [*map(Port, inputs)], outputs, name)
        self.plan: core.Program = getattr(self._program, "plan", self._program)
        self.moves, self._buffers = residency.moves.count, [(x, residency.buffers_of(x)) for x in trace.components]
        self.labels, self._name = labels_of(trace, trace.scope, inputs), name
        self.argument_keys = [
            core.describe(name, x, trees.ROLES, []) for x in (*call.arguments, *call.options.values())
        ]
        self._is_flat = type(self._result) is tuple and all(
            type(leaf) is _OutputIndex and leaf.dtype is None for leaf in self._result
        )

    def has_moved(self) -> bool:
        """Whether one of its components has gone to another device. Ask only if `moves` is out of date."""
        if any(residency.buffers_of(component) is not buffers for component, buffers in self._buffers):
            return True
        self.moves = residency.moves.count
        return False

    def inputs(self, leaves: list[Any]) -> list[Any]:
        """A program takes no empty array, and takes uint64 as its bits."""
        if not self._converts:
            return leaves
        return [
            x.view(INT64) if isinstance(x, np.ndarray) and x.dtype == UINT64 else x for x in leaves if not is_empty(x)
        ]

    def run(self, count: int, leaves: list[Any]) -> Any:
        arrays = self._program.run(self._name, self.inputs(leaves) if self._converts else leaves, count)
        if self._result is None:  # the usual results need no walk
            return None
        if self._is_flat:
            return arrays
        if type(self._result) is _OutputIndex:
            return self._result.among(arrays)
        return trees.mapped(self._result, lambda leaf: leaf.among(arrays) if type(leaf) is _OutputIndex else leaf)


def compile_function(
    name: str, call: Invocation, leaves: list[Any], finish: Callable[[Any], Any] | None
) -> CompiledFunction:
    """It is traced again if a loop must be unrolled, or if it read `x.dtype` before a component changed that."""
    floats = [leaf.dtype for leaf in leaves if not isinstance(leaf, float) and leaf.dtype.kind == "f"]
    dtype = np.dtype("float32") if floats and all(each.itemsize <= 4 for each in floats) else FLOAT64
    unrolled, is_settled = frozenset[LoopKey](), False
    while True:
        trace = Trace(dtype, names_lines=True)
        trace.has_float_arguments, trace.unrolled = bool(floats), unrolled
        trace.observer = active.watcher._new_observer() if active.watcher else None
        try:
            compiled = CompiledFunction(name, call, leaves, finish, trace)
        except core.NeedsUnrolling as needed:
            unrolled |= {trace.loops[needed.args[0]]}
            continue
        if is_settled or trace.shown_dtypes <= {trace.dtype}:
            return compiled
        dtype, is_settled = trace.dtype, True


def _device_for(call: str, trace: Trace, leaves: list[Any]) -> Device[Any]:
    """That of its arrays, or else of its components. The device itself refuses a component that is elsewhere."""
    devices = [*(leaf._device for leaf in leaves if isinstance(leaf, DeviceArray)), *trace.devices]
    if other := next((device for device in devices if device is not devices[0]), None):
        raise mixed_devices(call, "an array", other, "another", devices[0])
    devices += map(residency.device_of, trace.components)
    return next((device for device in devices if device is not CPU), CPU)


def _argument(call: str, trace: Trace, leaf: Any) -> Tracer:
    if isinstance(leaf, float):
        made = new_input(trace, (), (), FLOAT64)
        made.is_python_float = True
        return made
    dtype = (leaf if isinstance(leaf, DeviceArray) else _checks.array(call, "an argument", leaf)).dtype
    if not leaf.size:
        raise ValueError(f"{call}: an argument has shape {leaf.shape}, expected at least one number.")
    storage = UINT8 if dtype == UINT8 else {"f": None, "b": BOOL}.get(dtype.kind, INT64)
    storage = PRECISE if dtype.metadata == PRECISE.metadata else storage
    made = new_input(trace, leaf.shape, leading_axes(leaf.shape), storage)
    made.is_read_only, made.integer_dtype = True, np.dtype(dtype.name) if made.kind == "i" else INT64
    return made


def _result(x: Tracer) -> Port:
    """In C's order."""
    storage = {"f": FLOAT64 if x.is_python_float or x.storage is PRECISE else None, "i": INT64, "b": BOOL}[x.kind]
    return Port(x.in_order().cast(storage).value, shape=x.shape)
