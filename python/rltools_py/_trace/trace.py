"""The list of ops that some Python code has emitted."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.interface import Compiled, Device, Lowered, Port
from rltools_py._native import core, native_dtype
from rltools_py._trace.scope import Lowering, Scope, TracedOp, memory_key
from rltools_py._trace.source_lines import Line, format_line, users_frame, users_line

LoopKey = tuple[Line | None, int]  # the user's line, and the loop's length
# The dtype that a value is stored in. None is the trace's float dtype, which may be settled only at its end.
StorageDtype = np.dtype[Any] | None
FLOAT64, INT64, BOOL, UINT8, UINT64 = map(np.dtype, ("float64", "int64", "bool", "uint8", "uint64"))
BITS = np.dtype("V8")  # those of an integer, in a value that the extension takes for float64
# Floats that stay float64 in a float32 trace, and so does what is computed from them, until a model takes it.
PRECISE = np.dtype("float64", metadata={"precise": True})


class Trace:
    """Values are numbered. Each is a matrix to the extension; a tracer says which array that is.

    With `on_copies`, the program reads copies of the components' memory, which `refresh` renews. With `names_lines`,
    it is a user's function, and an effect's errors name their line.
    """

    is_mapped = False  # see MappedTrace
    # Whether integers and bools stay in their own dtype while they are moved, and indexing costs only its cells.
    keeps_dtypes = False
    subject = "a traced function"  # for errors
    is_for_onnx = False  # it is exported, and never runs
    observer: core.Observer | None = None  # which watches every op as it runs
    unrolled: frozenset[LoopKey] = frozenset()  # the loops whose every turn is traced
    device: Device[Any]  # once it is being compiled
    call: str  # the same

    def __init__(self, dtype: np.dtype[Any], *, on_copies: bool = False, names_lines: bool = False) -> None:
        self.dtype, self._names_lines = dtype, names_lines
        self.scope = Scope()  # that ops go to
        self.count = 0  # of the values so far
        self.hidden: set[int] = set()  # the values of the scopes that have ended
        self.loops: list[LoopKey] = []  # by their numbers
        self.stops: list[int] = []  # the carries of the unrolled turns that are being traced
        self.distinct: set[int] = set()  # the values that gradients are taken by, which no other may be merged with
        self._copies: list[tuple[Array, Array]] | None = [] if on_copies else None
        self._copied: dict[int, int] = {}  # the memory that a value is a copy of
        self.constants: dict[int, Array] = {}  # the numbers of the values that are fixed
        self.shifts: dict[int, tuple[int, Array]] = {}  # the integers that are one value plus fixed numbers
        self.is_open = True
        self.has_float_arguments = self._has_component = False
        self.components: list[core.Lock] = []
        self.labels: dict[int, str] = {}
        self.devices: list[Device[Any]] = []  # of the arrays that it reads
        self.bindings: list[Any] = []  # of the variables that the traced functions name
        self.shown_dtypes: set[np.dtype[Any]] = set()  # to the user's code, as a tracer's
        self.effects = 0  # so far, of those that may change a component
        self.writes: dict[int, int] = {}  # so far, to the memory of each component, by its identity
        self.tracers: list[tuple[weakref.ref[Any], Line | None]] = []

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        """Reached by `x.trace()`, since a tracer's attribute of that name is this object."""
        raise TypeError("jit: an array's method trace cannot be traced. Use np.trace(x).")

    def register(self, tracer: object) -> None:
        if self._names_lines:
            self.tracers.append((weakref.ref(tracer), users_frame()))

    def line_of_a_kept_tracer(self, made: slice = slice(None)) -> str | None:
        """Where the last of those `tracers` was made that something still refers to."""
        if any(tracer() is not None for tracer, _ in self.tracers[made]):
            gc.collect()  # which is slow, and so done only if one may be left in a cycle
        return next((format_line(line) for tracer, line in reversed(self.tracers[made]) if tracer() is not None), None)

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

    def can_share(self, value: int) -> bool:
        """Whether the value can be the weights of a dense layer, which are the same for all rows."""
        return True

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

    def _append(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: int,
        attributes: dict[str, Any],
        line: str = "",
        lowering: Lowering | None = None,
    ) -> range:
        self.require_open()
        made = range(self.count, self.count + outputs)
        self.count += outputs
        self.scope.ops.append(
            TracedOp(name, inputs, made, attributes, users_line() if self.observer else line, lowering)
        )
        return made

    def alias(self, value: int) -> int:
        """The same numbers as another array, so that a gradient can be taken by either. It costs nothing else."""
        if not self._names_lines or not self.is_open:
            return value
        (made,) = self.record("alias", lambda _, values: values, [value])
        if value in self._copied:
            self._copied[made] = self._copied[value]
        if value in self.constants:
            self.constants[made] = self.constants[value]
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
        key, scope = memory_key(view), self.scope
        if key not in scope.memory:
            read = view
            if self._copies is not None:
                read = view.copy()
                self._copies.append((read, view))
            (value,) = self.record("memory", lambda graph, _: [graph.memory(read, 1)], array=read)
            scope.memory[key], scope.views[value], self.labels[value] = value, view, f"{label}{list(view.shape)}"
        return scope.memory[key]

    def copy_of(self, memory: int) -> int:
        """Which keeps its numbers when the memory is overwritten."""
        (value,) = self.emit("copy", [memory])
        self._copied[value] = memory
        return value

    def without_copy(self, value: int) -> int:
        """The memory itself, if the value is a copy of that and it has not been overwritten since."""
        memory = self._copied.get(value)
        if memory is None or memory not in self.scope.memory.values():
            return value

        def lowering(_: core.Graph, values: list[int]) -> list[int]:
            return values[:1] if any(self._copied.get(target) == memory for target in self.distinct) else values[1:]

        return self.record("alias", lowering, [value, memory])[0] if self._names_lines else memory

    def overwrite(self, view: Array) -> None:
        """From here on, that memory holds other numbers."""
        self.effects += 1
        self.scope.overwrite(view)

    def refresh(self) -> None:
        for copy, view in self._copies or ():
            copy[...] = view

    def constant(self, array: Array, storage: StorageDtype, rows: int) -> int:
        def lowering(graph: core.Graph, _: list[int]) -> list[int]:
            if array.size == 1 and self.resolve(storage).kind == "f":
                return [graph.number(self.native(storage), float(array.item()))]
            with np.errstate(over="ignore"):
                return [graph.constant(np.ascontiguousarray(array, self.resolve(storage)), rows)]

        (value,) = self.record("constant", lowering, array=array)
        self.constants[value] = array
        return value

    def compile(
        self, device: Device[Compiled], inputs: Sequence[Port], outputs: Sequence[Port], call: str = "", **options: Any
    ) -> Compiled:
        """The one way from a trace to a program. `options` are for the device's `graph`."""
        lowered = self.lowered(device, inputs, outputs, call, **options)
        return device.compile(lowered.graph, lowered.inputs, lowered.outputs)

    def lowered(
        self, device: Device[Any], inputs: Sequence[Port], outputs: Sequence[Port], call: str = "", **options: Any
    ) -> Lowered:
        graph = device.graph(call, **options)
        for component in self.components:
            graph.use(component)
        self.device, self.call = device, call
        self.lower(self.scope, graph)
        values = self.scope.lowered
        return Lowered(
            graph, *([port._replace(value=values[port.value]) for port in each] for each in (inputs, outputs))
        )

    def lower(self, scope: Scope, graph: core.Graph) -> None:
        scope.graph, values = graph, scope.lowered
        if self.observer:
            graph.observe(self.observer)
        for op in scope.ops:
            given, graph.source_line = [values[value] for value in op.inputs], op.source_line
            made = op.lowering(graph, given) if op.lowering else graph.apply(op.name, given, self._resolved(op))
            for value, lowered in zip(op.outputs, made, strict=True):
                values[value] = graph.distinct_copy(lowered) if value in self.distinct else lowered

    def _resolved(self, op: TracedOp) -> dict[str, Any]:
        if "dtype" not in op.attributes or isinstance(op.attributes["dtype"], core.Dtype):
            return op.attributes
        return op.attributes | {"dtype": self.native(op.attributes["dtype"])}


class Watcher(Protocol):
    """What `rlt.profile` and `rlt.debug_nans` have in common."""

    _name: str

    def _new_observer(self) -> core.Observer: ...

    def _watch(self, observer: Any) -> None:
        """A program with an observer of its kind is about to run."""


class _Active(threading.local):
    trace: Trace | None = None  # of the `jit` function that this thread is tracing; components emit their calls into it
    watcher: Watcher | None = None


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


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """A pause in the tracing, in which a component can prepare itself."""
    trace, active.trace = active.trace, None
    try:
        core.set_tracing(False)
        yield
    finally:
        active.trace = trace
        core.set_tracing(trace is not None)


def refuse_in_a_trace(what: str) -> None:
    """For what takes no lock, which would refuse by itself."""
    if active.trace:
        raise TypeError(f"{what} cannot be traced: it would run once, and not at each call.")
