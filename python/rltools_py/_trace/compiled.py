"""One trace of a function, as a native program."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._cuda import homes
from rltools_py._cuda.array import DeviceArray
from rltools_py._cuda.card import Card, mixed
from rltools_py._cuda.graph import DeviceGraph
from rltools_py._cuda.program import DeviceProgram
from rltools_py._native import core
from rltools_py._trace import names, trees
from rltools_py._trace.places import name_the_line
from rltools_py._trace.stand_in import StandIn, constant, leading_axes, new_input
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, UINT8, Trace, tracing


class _Output:
    """Where a result's array is among the program's."""

    def __init__(self, place: int) -> None:
        self.place = place


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def traced(self, trace: Trace) -> Any:
        trace.variables += names.variables_of(self.function)
        return names.with_live_views(self.function, trace)(*self.arguments, **self.options)


def _numpys_streams(variables: list[names.Variable]) -> list[str]:
    values = [variable.read() for variable in variables]
    named = [value for value in values if isinstance(value, np.random.Generator)]
    _, key, position, *_ = np.random.get_state()
    return [repr((key[:2], position)), *(repr(each.bit_generator.state) for each in named)]


class Compiled:
    """`leaves` are the call's run-time values. With `finish`, the program gives what that makes of the result."""

    def __init__(self, name: str, call: Call, leaves: list[Any], finish: Callable[[Any], Any] | None = None) -> None:
        floats = [leaf.dtype for leaf in leaves if not isinstance(leaf, float) and leaf.dtype.kind == "f"]
        is_single = floats and all(dtype.itemsize <= 4 for dtype in floats)
        trace = Trace(np.dtype("float32") if is_single else FLOAT64)
        trace.has_float_arguments = bool(floats)
        inputs: list[int] = []
        outputs: list[StandIn] = []
        self._fixed: list[Any] = []  # kept, since a trace is looked up by the identity of some

        def take(leaf: Any) -> Any:
            if not trees.is_run_time(leaf):
                self._fixed.append(leaf)
                return leaf
            made = _argument(name, trace, leaves[len(inputs)])
            inputs.append(made.value)
            return made

        def give(leaf: Any) -> Any:
            if not isinstance(leaf, StandIn) and not (isinstance(leaf, np.ndarray | DeviceArray) and leaf.size):
                return leaf
            outputs.append(_result(trace, leaf))
            return _Output(len(outputs) - 1)

        own = names.variables_of(call.function)
        streams = _numpys_streams(own)
        try:
            with tracing(trace):
                result = Call(call.function, *trees.mapped((call.arguments, call.options), take)).traced(trace)
                self._result = trees.mapped(finish(result) if finish else result, give)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            name_the_line(error)
            raise
        if streams != _numpys_streams(own):
            warnings.warn(
                f"{name}: NumPy's random numbers are drawn once, as it is traced. Use rlt.Random.", stacklevel=5
            )
        self.watch = names.Watch(trace.variables)
        graph, values = _lowered(name, trace, leaves)
        ends = [values[x] for x in inputs], [values[x.value] for x in outputs], [x.shape for x in outputs]
        self._program = DeviceProgram(graph, *ends) if isinstance(graph, DeviceGraph) else core.Program(graph, *ends)
        self.native = self._program.plan if isinstance(self._program, DeviceProgram) else self._program
        self.moves, self._homes = homes.history.moves, [(lock, lock._home) for lock in graph.components]
        self.labels = {values[value]: label for value, label in trace.labels.items()}
        self.labels |= {values[value]: f"argument{place}" for place, value in enumerate(inputs)}
        self._name = name
        self.argument_keys = [
            core.describe(name, x, trees.ROLES, []) for x in (*call.arguments, *call.options.values())
        ]
        self._is_flat = type(self._result) is tuple and all(type(leaf) is _Output for leaf in self._result)

    def has_moved(self) -> bool:
        """Whether one of its components has gone to another device. Ask only if `moves` is out of date."""
        if any(lock._home is not home for lock, home in self._homes):
            return True
        self.moves = homes.history.moves
        return False

    def run(self, count: int, leaves: list[Any]) -> Any:
        arrays = self._program.run(self._name, count, leaves)
        if self._result is None:  # the usual results need no walk
            return None
        if self._is_flat:
            return tuple(arrays)
        if type(self._result) is _Output:
            return arrays[0]
        return trees.mapped(self._result, lambda leaf: arrays[leaf.place] if type(leaf) is _Output else leaf)


def _lowered(call: str, trace: Trace, leaves: list[Any]) -> tuple[core.Graph, list[int]]:
    """For the device of its arguments and its components."""
    cards: list[Card] = [leaf._card for leaf in leaves if isinstance(leaf, DeviceArray)]
    cards += [trace.card] if trace.card else []
    if other := next((card for card in cards if card is not cards[0]), None):
        raise mixed(call, "an array", other, "another", cards[0])
    if not cards:
        graph, values = trace.lower()
        cards = [lock._home.card for lock in graph.components if lock._home]
        if not cards:
            return graph, values
    return trace.lower(DeviceGraph(call, cards[0]))


def _argument(call: str, trace: Trace, leaf: Any) -> StandIn:
    if isinstance(leaf, float):
        return new_input(trace, (), (), FLOAT64)
    dtype = (leaf if isinstance(leaf, DeviceArray) else _checks.array(call, "an argument", leaf)).dtype
    if not leaf.size:
        raise ValueError(f"{call}: an argument has shape {leaf.shape}, expected at least one number.")
    held = UINT8 if dtype == UINT8 else {"f": None, "b": BOOL}.get(dtype.kind, INT64)
    made = new_input(trace, leaf.shape, leading_axes(leaf.shape), held)
    made.aliases = None
    return made


def _result(trace: Trace, leaf: Any) -> StandIn:
    """In C's order, and in the dtype that the caller gets."""
    x = constant(trace, leaf)
    return x.in_order().held_as(None if x.kind == "f" else x.dtype)
