"""The list of ops that some Python code has emitted."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.interface import Compiled, Device, Port
from rltools_py._native import core, native_dtype
from rltools_py._trace.source_lines import Line, format_line, users_frame, users_line

# The dtype that a value is stored in. None is the trace's float dtype, which may be settled only at its end.
StorageDtype = np.dtype[Any] | None
FLOAT64, INT64, BOOL, UINT8, UINT64 = map(np.dtype, ("float64", "int64", "bool", "uint8", "uint64"))
BITS = np.dtype("V8")  # those of an integer, in a value that the extension takes for float64
# Adds an entry to the extension's graph, given its inputs there; returns its outputs.
Lowering = Callable[[core.Graph, list[int]], Sequence[int]]


class TracedOp(NamedTuple):
    name: str
    inputs: Sequence[int]
    outputs: range
    attributes: dict[str, Any]
    source_line: str = ""  # the user's, for an effect's errors
    lowering: Lowering | None = None  # for what is no registered op: an input, a constant, memory or a gradient


class Trace:
    """Values are numbered. Each is a matrix to the extension; a tracer says which array that is.

    With `on_copies`, the program reads copies of the components' memory, which `refresh` renews. With `names_lines`,
    an effect's errors name the user's line.
    """

    is_mapped = False  # see MappedTrace

    def __init__(self, dtype: np.dtype[Any], *, on_copies: bool = False, names_lines: bool = False) -> None:
        self.dtype, self._names_lines = dtype, names_lines
        self.ops: list[TracedOp] = []
        self.lowered: list[int] = []  # each value's number in the graph, after `compile`
        self._count = 0
        self._copies: list[tuple[Array, Array]] | None = [] if on_copies else None
        self._memory: dict[tuple[int, int], int] = {}  # by address and size
        self._outdated: list[tuple[tuple[int, int], int]] = []  # the same, from before a write
        self._copied: dict[int, int] = {}  # the memory that a value is a copy of
        self.is_open = True
        self.has_float_arguments = self._has_component = False
        self.components: list[core.Lock] = []
        self.labels: dict[int, str] = {}
        self.devices: list[Device[Any]] = []  # of the arrays that it reads
        self.bindings: list[Any] = []  # of the variables that the traced functions name
        self.shown_dtypes: set[np.dtype[Any]] = set()  # to the user's code, as a tracer's
        self.effects = 0  # so far, of those that may change a component
        self._tracers: list[tuple[weakref.ref[Any], Line | None]] = []

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Reached by `x.trace()`, since a tracer's attribute of that name is this object."""
        raise TypeError("jit: an array's method trace cannot be traced. Use np.trace(x).")

    def register(self, tracer: object) -> None:
        if self._names_lines:
            self._tracers.append((weakref.ref(tracer), users_frame()))

    def line_of_a_kept_tracer(self) -> str | None:
        """Where the last one was made that something still refers to."""
        return next((format_line(line) for tracer, line in reversed(self._tracers) if tracer() is not None), None)

    def require_open(self) -> None:
        if not self.is_open:
            raise ValueError(
                "jit: a tracer has escaped from the function that was traced, and holds no numbers. "
                f"Return it from that function instead. {users_line()}"
            )

    def use(self, lock: core.Lock, dtype: np.dtype[Any] | None = None) -> None:
        """A component that each call holds. Its floats' dtype becomes the trace's."""
        if not any(lock is each for each in self.components):
            self.components.append(lock)
        if dtype is None:
            return
        if self._has_component and dtype != self.dtype:
            raise ValueError("jit: the function mixes float32 and float64 components, expected one dtype.")
        self.dtype, self._has_component = dtype, True

    def suggest(self, dtype: np.dtype[Any]) -> None:
        """The dtype to have if no component or argument gives one."""
        if not self._has_component and not self.has_float_arguments:
            self.dtype = dtype

    def emit(self, name: str, inputs: Sequence[int], outputs: int = 1, /, **attributes: Any) -> range:
        """A registered op. An attribute `dtype` may be a StorageDtype."""
        return self._append(name, inputs, outputs, attributes)

    def effect(self, name: str, inputs: Sequence[int] = (), outputs: int = 0, /, **attributes: Any) -> range:
        """The same for an op on components, which are among its attributes."""
        for value in attributes.values():
            if isinstance(value, core.Lock):
                self.use(value)
        self.effects += name != "read"
        return self._append(name, inputs, outputs, attributes, self.source_line())

    def source_line(self) -> str:
        return users_line() if self._names_lines else ""

    def record(
        self, name: str, lowering: Lowering, inputs: Sequence[int] = (), outputs: int = 1, /, **attributes: Any
    ) -> range:
        """An entry that is no registered op."""
        return self._append(name, inputs, outputs, attributes, "", lowering)

    def _append(self, name: str, inputs: Sequence[int], outputs: int, *rest: Any) -> range:
        self.require_open()
        made = range(self._count, self._count + outputs)
        self._count += outputs
        self.ops.append(TracedOp(name, inputs, made, *rest))
        return made

    def afterwards(self, action: Callable[[], None]) -> None:
        """Runs it once, when the tracing is over and locks can be taken again."""

        def lowering(graph: core.Graph, _: list[int]) -> list[int]:
            action()
            return []

        self.record("afterwards", lowering, [], 0)

    def resolve(self, storage: StorageDtype) -> np.dtype[Any]:
        return self.dtype if storage is None else storage

    def native(self, storage: StorageDtype) -> core.Dtype:
        return native_dtype(self.resolve(storage))

    def input(self, storage: StorageDtype, rows: int, width: int) -> int:
        return self.record("input", lambda graph, _: [graph.input(self.native(storage), rows, width)])[0]

    def memory(self, view: Array, label: str = "value") -> int:
        """A component's contiguous array as one row, which is read at each call."""
        key = view.ctypes.data, view.nbytes
        if key not in self._memory:
            read = view
            if self._copies is not None:
                read = view.copy()
                self._copies.append((read, view))
            self._memory[key] = self.record("memory", lambda graph, _: [graph.memory(read, 1)], array=read)[0]
            self.labels[self._memory[key]] = f"{label}{list(view.shape)}"
        return self._memory[key]

    def copy_of(self, memory: int) -> int:
        """Which keeps its numbers when the memory is overwritten."""
        (value,) = self.emit("copy", [memory])
        self._copied[value] = memory
        return value

    def without_copy(self, value: int) -> int:
        """The memory itself, if the value is a copy of that and it has not been overwritten since."""
        return self._copied[value] if self._copied.get(value) in self._memory.values() else value

    def overwrite(self, view: Array) -> None:
        """From here on, that memory holds other numbers."""
        start, self.effects = view.ctypes.data, self.effects + 1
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

    def constant(self, array: Array, storage: StorageDtype, rows: int) -> int:
        def lowering(graph: core.Graph, _: list[int]) -> list[int]:
            if array.size == 1 and storage is not INT64:
                return [graph.number(self.native(storage), float(array.item()))]
            with np.errstate(over="ignore"):
                return [graph.constant(np.ascontiguousarray(array, self.resolve(storage)), rows)]

        return self.record("constant", lowering, array=array)[0]

    def compile(
        self, device: Device[Compiled], inputs: Sequence[Port], outputs: Sequence[Port], call: str = "", **options: Any
    ) -> Compiled:
        """The one way from a trace to a program. `options` are for the device's `graph`."""
        graph = device.graph(call, **options)
        for component in self.components:
            graph.use(component)
        self.lowered = values = list[int]()
        for op in self.ops:
            given, graph.source_line = [values[value] for value in op.inputs], op.source_line
            values += op.lowering(graph, given) if op.lowering else graph.apply(op.name, given, self._resolved(op))

        def lowered(ports: Sequence[Port]) -> list[Port]:
            return [port._replace(value=values[port.value]) for port in ports]

        return device.compile(graph, lowered(inputs), lowered(outputs))

    def _resolved(self, op: TracedOp) -> dict[str, Any]:
        if "dtype" not in op.attributes or isinstance(op.attributes["dtype"], core.Dtype):
            return op.attributes
        return op.attributes | {"dtype": self.native(op.attributes["dtype"])}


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
