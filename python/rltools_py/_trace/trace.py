"""The list of ops that some Python code has emitted."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._cuda.card import Card
from rltools_py._native import core, native_dtype
from rltools_py._trace.places import users_line

# How a value's numbers are held. None is the trace's float dtype, which may be settled only at its end.
Held = np.dtype[Any] | None
FLOAT64, INT64, BOOL, UINT8 = map(np.dtype, ("float64", "int64", "bool", "uint8"))

# Emits a step into the extension's graph, given its inputs there; returns its outputs.
Lowering = Callable[[core.Graph, list[int]], Sequence[int]]


class Step(NamedTuple):
    name: str
    inputs: Sequence[int]
    attributes: Any  # an op's integers; a memory's or a constant's array; a cast's Held
    outputs: range
    lowering: Lowering | None  # for all but plain ops


class Trace:
    """Values are numbered. Each is a matrix to the extension; a stand-in says which array that is.

    With `on_copies`, the program reads copies of the components' memory, which `refresh` renews.
    """

    is_mapped = False  # see MappedTrace

    def __init__(self, dtype: np.dtype[Any], *, on_copies: bool = False) -> None:
        self.dtype = dtype
        self.steps: list[Step] = []
        self._count = 0
        self._copies: list[tuple[Array, Array]] | None = [] if on_copies else None
        self._memory: dict[tuple[int, int], int] = {}  # by address and size
        self._outdated: list[tuple[tuple[int, int], int]] = []  # the same, from before a write
        self.is_open = True
        self.has_float_arguments = self._has_component = False
        self._locks: list[core.Lock] = []
        self.labels: dict[int, str] = {}
        self.card: Card | None = None  # of an array that it reads
        self.variables: list[Any] = []  # that the traced functions name

    def require_open(self) -> None:
        if not self.is_open:
            raise ValueError(
                "jit: a stand-in has escaped from the function that was traced, and holds no numbers. "
                f"Return it from that function instead. {users_line()}"
            )

    def use(self, lock: core.Lock, dtype: np.dtype[Any] | None = None) -> None:
        """A component that each call holds. Its floats' dtype becomes the trace's."""
        self._locks.append(lock)
        if dtype is None:
            return
        if self._has_component and dtype != self.dtype:
            raise ValueError("jit: the function mixes float32 and float64 components, expected one dtype.")
        self.dtype, self._has_component = dtype, True

    def suggest(self, dtype: np.dtype[Any]) -> None:
        """The dtype to have if no component or argument gives one."""
        if not self._has_component and not self.has_float_arguments:
            self.dtype = dtype

    def emit(
        self, name: str, inputs: Sequence[int], attributes: Any = (), outputs: int = 1, how: Lowering | None = None
    ) -> range:
        self.require_open()
        made = range(self._count, self._count + outputs)
        self._count += outputs
        self.steps.append(Step(name, inputs, attributes, made, how))
        return made

    def effect(self, name: str, inputs: Sequence[int], outputs: int, how: Lowering) -> range:
        """A step whose errors, as it is lowered or run, name the user's present line, if `jit` is tracing."""
        place = users_line() if self is active.trace else ""

        def lowering(graph: core.Graph, values: list[int]) -> Sequence[int]:
            graph.place = place
            try:
                return how(graph, values)
            except ValueError as error:
                raise ValueError(f"{error} {place}".rstrip()) from None

        return self.emit(name, inputs, (), outputs, lowering)

    def afterwards(self, action: Callable[[], None]) -> None:
        """Runs it once, when the tracing is over and locks can be taken again."""

        def how(graph: core.Graph, _: list[int]) -> list[int]:
            action()
            return []

        self.emit("afterwards", [], (), 0, how)

    def resolve(self, held: Held) -> np.dtype[Any]:
        return self.dtype if held is None else held

    def native(self, held: Held) -> core.Dtype:
        return native_dtype(self.resolve(held))

    def input(self, held: Held, rows: int, width: int) -> int:
        return self.emit("input", (), how=lambda graph, _: [graph.input(self.native(held), rows, width)])[0]

    def memory(self, view: Array, label: str = "value") -> int:
        """A component's contiguous array as one row, which is read at each call."""
        key = view.ctypes.data, view.nbytes
        if key not in self._memory:
            read = view
            if self._copies is not None:
                read = view.copy()
                self._copies.append((read, view))
            self._memory[key] = self.emit("memory", (), read, how=lambda graph, _: [graph.memory(read, 1)])[0]
            self.labels[self._memory[key]] = f"{label}{list(view.shape)}"
        return self._memory[key]

    def overwrite(self, view: Array) -> None:
        """From here on, that memory holds other numbers."""
        start = view.ctypes.data
        for key in [key for key in self._memory if start - key[1] < key[0] < start + view.nbytes]:
            self._outdated.append((key, self._memory.pop(key)))

    @property
    def outdated(self) -> list[int]:
        return [value for _, value in self._outdated]

    def versions(self, view: Array) -> list[int]:
        """The values that this memory has been read as, the present one last."""
        key = view.ctypes.data, view.nbytes
        return [*(value for old, value in self._outdated if old == key), self.memory(view)]

    def refresh(self) -> None:
        for copy, view in self._copies or ():
            copy[...] = view

    def constant(self, array: Array, held: Held, rows: int) -> int:
        def how(graph: core.Graph, _: list[int]) -> list[int]:
            if array.size == 1:
                return [graph.number(self.native(held), float(array.item()))]
            with np.errstate(over="ignore"):
                return [graph.constant(np.ascontiguousarray(array, self.resolve(held)), rows)]

        return self.emit("constant", (), array, how=how)[0]

    def typed(self, name: str, inputs: Sequence[int], held: Held, *sizes: int) -> int:
        """An op whose last attribute is the dtype of its result."""
        return self.emit(name, inputs, held, how=lambda graph, x: graph.apply(name, x, [*sizes, self.native(held)]))[0]

    def lower(self, graph: core.Graph | None = None) -> tuple[core.Graph, list[int]]:
        """The extension's graph, and each value's number in it."""
        graph = core.Graph() if graph is None else graph
        for lock in self._locks:
            graph.use(lock)
        values: list[int] = []
        for step in self.steps:
            inputs = [values[value] for value in step.inputs]
            values += step.lowering(graph, inputs) if step.lowering else graph.apply(step.name, inputs, step.attributes)
        return graph, values


class _Active(threading.local):
    trace: Trace | None = None


# The `jit` function that this thread is tracing. Components emit their calls into it.
active = _Active()


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    try:
        active.trace = trace
        core.set_tracing(True)
        yield
    finally:
        core.set_tracing(False)
        active.trace, trace.is_open = None, False


def refuse_in_a_trace(what: str) -> None:
    """For what takes no lock, which would refuse by itself."""
    if active.trace:
        raise TypeError(f"{what} cannot be traced: it would run once, and not at each call.")
