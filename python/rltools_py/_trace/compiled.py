"""One trace of a function, as a native program."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Device, Port, mixed_devices
from rltools_py._native import core
from rltools_py._trace import names, trees
from rltools_py._trace.source_lines import name_the_line
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, UINT8, Trace, tracing
from rltools_py._trace.tracer import Tracer, constant, leading_axes, new_input


class _OutputIndex:
    """Where a result's array is among the program's."""

    def __init__(self, index: int) -> None:
        self.index = index


class Invocation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def traced(self, trace: Trace) -> Any:
        trace.bindings += names.variables_of(self.function)
        return names.with_live_views(self.function, trace)(*self.arguments, **self.options)


def _numpys_streams(variables: list[names.Binding]) -> list[str]:
    values = [variable.read() for variable in variables]
    named = [value for value in values if isinstance(value, np.random.Generator)]
    _, key, position, *_ = np.random.get_state()
    return [repr((key[:2], position)), *(repr(each.bit_generator.state) for each in named)]


class CompiledFunction:
    """`leaves` are the call's run-time values. With `finish`, the program gives what that makes of the result."""

    def __init__(
        self, name: str, call: Invocation, leaves: list[Any], finish: Callable[[Any], Any] | None = None
    ) -> None:
        floats = [leaf.dtype for leaf in leaves if not isinstance(leaf, float) and leaf.dtype.kind == "f"]
        is_single = floats and all(dtype.itemsize <= 4 for dtype in floats)
        trace = Trace(np.dtype("float32") if is_single else FLOAT64, names_lines=True)
        trace.has_float_arguments = bool(floats)
        inputs: list[int] = []
        outputs: list[Tracer] = []
        self._fixed: list[Any] = []  # kept, since a trace is looked up by the identity of some

        def take(leaf: Any) -> Any:
            if not trees.is_run_time(leaf):
                self._fixed.append(leaf)
                return leaf
            made = _argument(name, trace, leaves[len(inputs)])
            inputs.append(made.value)
            return made

        def give(leaf: Any) -> Any:
            if not isinstance(leaf, Tracer) and not (isinstance(leaf, np.ndarray | DeviceArray) and leaf.size):
                return leaf
            outputs.append(_result(trace, leaf))
            return _OutputIndex(len(outputs) - 1)

        own = names.variables_of(call.function)
        streams = _numpys_streams(own)
        try:
            with tracing(trace):
                result = Invocation(call.function, *trees.mapped((call.arguments, call.options), take)).traced(trace)
                self._result = trees.mapped(finish(result) if finish else result, give)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            name_the_line(error)
            raise
        if streams != _numpys_streams(own):
            warnings.warn(
                f"{name}: NumPy's random numbers are drawn once, as it is traced. Use rlt.Random.", stacklevel=5
            )
        self.watch = names.Watch(trace.bindings)
        results = [Port(x.value, shape=x.shape) for x in outputs]
        self._program = trace.compile(_device_for(name, trace, leaves), [*map(Port, inputs)], results, name)
        self.plan: core.Program = getattr(self._program, "plan", self._program)
        self.moves, self._buffers = residency.moves.count, [(x, residency.buffers_of(x)) for x in trace.components]
        self.labels = {trace.lowered[value]: label for value, label in trace.labels.items()}
        self.labels |= {trace.lowered[value]: f"argument{index}" for index, value in enumerate(inputs)}
        self._name = name
        self.argument_keys = [
            core.describe(name, x, trees.ROLES, []) for x in (*call.arguments, *call.options.values())
        ]
        self._is_flat = type(self._result) is tuple and all(type(leaf) is _OutputIndex for leaf in self._result)

    def has_moved(self) -> bool:
        """Whether one of its components has gone to another device. Ask only if `moves` is out of date."""
        if any(residency.buffers_of(component) is not buffers for component, buffers in self._buffers):
            return True
        self.moves = residency.moves.count
        return False

    def run(self, count: int, leaves: list[Any]) -> Any:
        arrays = self._program.run(self._name, leaves, count)
        if self._result is None:  # the usual results need no walk
            return None
        if self._is_flat:
            return arrays
        if type(self._result) is _OutputIndex:
            return arrays[0]
        return trees.mapped(self._result, lambda leaf: arrays[leaf.index] if type(leaf) is _OutputIndex else leaf)


def _device_for(call: str, trace: Trace, leaves: list[Any]) -> Device[Any]:
    """That of its arrays, or else of its components. The device itself refuses a component that is elsewhere."""
    devices = [*(leaf._device for leaf in leaves if isinstance(leaf, DeviceArray)), *trace.devices]
    if other := next((device for device in devices if device is not devices[0]), None):
        raise mixed_devices(call, "an array", other, "another", devices[0])
    devices += map(residency.device_of, trace.components)
    return next((device for device in devices if device is not CPU), CPU)


def _argument(call: str, trace: Trace, leaf: Any) -> Tracer:
    if isinstance(leaf, float):
        return new_input(trace, (), (), FLOAT64)
    dtype = (leaf if isinstance(leaf, DeviceArray) else _checks.array(call, "an argument", leaf)).dtype
    if not leaf.size:
        raise ValueError(f"{call}: an argument has shape {leaf.shape}, expected at least one number.")
    storage = UINT8 if dtype == UINT8 else {"f": None, "b": BOOL}.get(dtype.kind, INT64)
    made = new_input(trace, leaf.shape, leading_axes(leaf.shape), storage)
    made.aliases = None
    return made


def _result(trace: Trace, leaf: Any) -> Tracer:
    """In C's order, and in the dtype that the caller gets."""
    x = constant(trace, leaf)
    return x.in_order().cast(None if x.kind == "f" else x.dtype)
