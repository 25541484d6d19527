"""What traced code has in place of an array."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, StorageDtype, Trace, active

Shape = tuple[int, ...]

# Each NumPy function and ufunc that can be traced, with what traces it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Tracer", *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    return method


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def method(self: "Tracer", *arguments: Any, **options: Any) -> NoReturn:
        self.trace.require_open()
        raise TypeError(f"jit: {what} needs the numbers of a tracer, which has none while it is traced. {advice}")

    return method


def _traced(function: Any, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if function not in FUNCTIONS:
        raise TypeError(f"jit: {name} cannot be traced. The manual lists the functions that can.")
    options = {key: value for key, value in options.items() if value is not None or key not in ("out", "dtype")}
    if "out" in options or ("dtype" in options and function not in _TAKING_DTYPE):
        raise TypeError(f"jit: {name} cannot be traced with out= or dtype=.")
    return FUNCTIONS[function](*arguments, **options)


_TAKING_DTYPE = (np.zeros_like, np.ones_like, np.full_like)


class Tracer(NDArrayOperatorsMixin):
    """An array of `shape` whose numbers are the trace's `value`.

    That is a matrix. Its rows run over the `row_axes`, in their order, and its columns over the other axes. Rows are
    what tiles and threads share. `kind` is "f", "i" or "b"; integers are worked on as float64, and bools as 0 and 1.
    """

    def __init__(
        self, trace: Trace, value: int, shape: Shape, row_axes: Shape, kind: str = "f", storage: StorageDtype = None
    ) -> None:
        self.trace, self._value, self.shape, self.kind, self.storage = trace, value, shape, kind, storage
        # Those that NumPy would make views of one array; None if that is an argument or a component's.
        self.aliases: list[Tracer] | None = []
        self._is_stale = False
        self.row_axes = () if trace.is_mapped else tuple(axis for axis in row_axes if shape[axis] != 1)

    @property
    def value(self) -> int:
        if self._is_stale:
            raise ValueError("jit: this array shares memory with one that was changed in place. Write x = x + y there.")
        return self._value

    @value.setter
    def value(self, value: int) -> None:
        self._value = value

    @property
    def dtype(self) -> np.dtype[Any]:
        return {"f": self.trace.dtype, "i": INT64, "b": BOOL}[self.kind]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[axis] for axis in self.row_axes)

    @property
    def row_shape(self) -> Shape:
        """The shape of one row: 1 on the row axes."""
        return tuple(1 if axis in self.row_axes else size for axis, size in enumerate(self.shape))

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    def like(self, value: int, shape: Shape | None = None, row_axes: Shape | None = None) -> "Tracer":
        """Another value of this kind, by default also of this shape and layout."""
        axes = self.row_axes if row_axes is None else row_axes
        return Tracer(self.trace, value, self.shape if shape is None else shape, axes, self.kind, self.storage)

    def op(self, name: str, *others: "Tracer", **attributes: Any) -> int:
        return self.trace.emit(name, [self.value, *(other.value for other in others)], **attributes)[0]

    def cast(self, storage: StorageDtype) -> "Tracer":
        if storage is self.storage:
            return self
        value = self.op("cast", dtype=storage)
        return Tracer(self.trace, value, self.shape, self.row_axes, self.kind, storage)

    def promoted(self) -> "Tracer":
        """Cast to the floats that its kind is computed in."""
        return self.cast(FLOAT64 if self.kind == "i" else None)

    def columns(self) -> Array:
        """The number of each column, in the shape of a row."""
        return np.arange(self.width).reshape(self.row_shape)

    def selected(self, columns: Array, shape: Shape, row_axes: Shape) -> "Tracer":
        """The array of that shape whose rows are these columns of this one's."""
        if not columns.size:
            raise ValueError(f"jit: a result has shape {shape}, expected at least one number.")
        source = self.promoted()
        return source.like(source.op("select", columns=columns.ravel().tolist()), shape, row_axes)

    def with_rows(self, row_axes: Shape) -> "Tracer":
        """The same array, with its rows on these axes."""
        target = self.like(self.value, row_axes=row_axes)
        if target.row_axes == self.row_axes:
            return self
        now, wanted = self._order(), target._order()
        source = self if now == wanted else self.promoted()
        value = source.value
        if now != wanted:
            positions = np.arange(self.size).reshape([self.shape[axis] for axis in now])
            columns = positions.transpose([now.index(axis) for axis in wanted]).ravel().tolist()
            value = self.trace.emit("select", [source.op("reshape", rows=1)], columns=columns)[0]
        return source.like(self.trace.emit("reshape", [value], rows=target.rows)[0], row_axes=row_axes)

    def _order(self) -> list[int]:
        """The axes that are longer than 1, from the slowest in memory to the fastest."""
        return [*self.row_axes, *(axis for axis, size in enumerate(self.row_shape) if size != 1)]

    def in_order(self) -> "Tracer":
        """With its numbers in C's order."""
        return self if self._order() == sorted(self._order()) else self.with_rows(())

    def without_rows_on(self, axes: Sequence[int]) -> "Tracer":
        return self.with_rows(tuple(axis for axis in self.row_axes if axis not in axes))

    def as_view_of(self, base: "Tracer") -> "Tracer":
        view = self.like(self.value)
        view.aliases = base.aliases
        if base.aliases is not None:
            base.aliases += [view] if base.aliases else [base, view]
        return view

    def _become(self, result: "Tracer") -> "Tracer":
        """For `+=` and the like."""
        if self.aliases is None:
            raise TypeError("jit: an argument or a component's view cannot be changed in place. Write x = x + y.")
        if result.shape != self.shape or "bif".index(result.kind) > "bif".index(self.kind):
            raise TypeError(
                f"jit: a result of {result.dtype} {result.shape} does not fit in {self.dtype} {self.shape}."
            )
        result = result.astype(self.dtype)
        for alias in self.aliases:
            alias._is_stale = alias is not self
        self._value, self.row_axes, self.storage = result.value, result.row_axes, result.storage
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        self.trace.require_open()
        if method != "__call__":
            return _traced((ufunc, method), f"np.{ufunc.__name__}.{method}", inputs, options)
        (target,) = options.pop("out", [None])
        if not isinstance(target, Tracer | None):
            raise TypeError("jit: a plain array cannot be changed in place by a tracer. Write x = x + y.")
        if options:
            raise TypeError(f"jit: np.{ufunc.__name__} cannot be traced with {', '.join(options)}=.")
        result = _traced(ufunc, f"np.{ufunc.__name__}", inputs, {})
        return result if target is None else target._become(result)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        self.trace.require_open()
        return _traced(function, f"np.{function.__name__}", arguments, options)

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS["index"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("jit: assigning to a part of an array cannot be traced. Use np.where or np.concatenate.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[index] for index in range(len(self)))

    __bool__ = _refusal("`if`, `and`, `or`, `min` or `max`", "Use np.where, &, |, np.minimum or np.maximum.")
    __float__ = __int__ = __index__ = item = tolist = _refusal("float() or int()", "Return it, or use NumPy on it.")
    __array__ = _refusal(
        "a call that cannot be traced", "Join a list with np.stack; pass an array to index as an argument."
    )

    def __deepcopy__(self, memo: Any) -> "Tracer":
        return self.copy()

    def __repr__(self) -> str:
        return f"Tracer({self.dtype}, shape={self.shape})"

    def astype(self, dtype: Any, *, copy: bool = True) -> "Tracer":
        return FUNCTIONS["astype"](self, dtype)

    def copy(self) -> "Tracer":
        return self.like(self.value)

    def reshape(self, *shape: Any) -> "Tracer":
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "Tracer":
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> "Tracer":
        return self.copy().reshape(-1)

    def sort(self, axis: int = -1) -> None:
        self._become(FUNCTIONS[np.sort](self, axis))

    @property
    def T(self) -> "Tracer":
        return self.transpose()

    sum, mean, std, var = _method(np.sum), _method(np.mean), _method(np.std), _method(np.var)
    min, max, argmax, argmin = _method(np.min), _method(np.max), _method(np.argmax), _method(np.argmin)
    any, all, cumsum, argsort = _method(np.any), _method(np.all), _method(np.cumsum), _method(np.argsort)
    squeeze, swapaxes, ravel, dot = _method(np.squeeze), _method(np.swapaxes), _method(np.ravel), _method(np.dot)
    repeat = _method(np.repeat)

    def clip(self, min: Any = None, max: Any = None) -> "Tracer":
        return FUNCTIONS[np.clip](self, min, max)


def leading_axes(shape: Shape) -> Shape:
    """The row axes that suit most arrays: all but the last, or the only one."""
    return tuple(range(len(shape) - 1 if len(shape) > 1 else len(shape)))


def new_input(trace: Trace, shape: Shape, row_axes: Shape = (0,), dtype: StorageDtype = None) -> Tracer:
    """A value that each call supplies, by default in the trace's dtype."""
    made = Tracer(trace, -1, shape, row_axes, "f" if dtype is None else dtype.kind.replace("u", "i"), dtype)
    made.value = trace.input(dtype, made.rows, made.width)
    return made


def ports(*tracers: Tracer | None) -> list[Port]:
    """For those that are not None."""
    return [Port(x.value) for x in tracers if x is not None]


def live(trace: Trace, view: Array, label: str = "value") -> Tracer:
    """A component's floats, which an op reads when it runs."""
    return Tracer(trace, trace.memory(view, label), view.shape, ())


def program_type(dtype: np.dtype[Any], count: int) -> tuple[core.Dtype, int]:
    """The dtype and the width of a value that holds that many such numbers: as bytes, if programs lack them."""
    if dtype.kind not in "biuf" or not dtype.isnative:
        raise TypeError(f"jit: an array of {dtype} cannot be traced, expected real numbers.")
    known = core.Dtype.__members__.get(dtype.name.upper())
    return (core.Dtype.BOOL, count * dtype.itemsize) if known is None else (known, count)


def from_program_type(trace: Trace, value: int, dtype: np.dtype[Any], shape: Shape, row_axes: Shape) -> Tracer:
    """The tracer for a value that is as `program_type` says."""
    kind = "i" if dtype.kind == "u" else dtype.kind
    if dtype.name.upper() not in core.Dtype.__members__:
        (value,) = trace.emit("decode", [value], like=np.empty(1, dtype))
        return Tracer(trace, value, shape, row_axes, kind, FLOAT64)
    return Tracer(trace, value, shape, row_axes, kind, np.dtype(dtype.name))


def owner_of(array: Array) -> object:
    """What owns its memory, if that is a component's."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base if isinstance(base, core.Lock | mmap.mmap) or core.owns_zero_bytes(base) else None


def _view_at_this_point(trace: Trace, view: Any, owner: object) -> Tracer:
    if isinstance(current := view if owner is None else residency.current_view(view), DeviceArray):
        trace.devices.append(current._device)
    if isinstance(owner, core.Lock):
        trace.use(owner, view.dtype if isinstance(owner, core.Store) else None)
    if isinstance(owner, core.Store) and view.flags.c_contiguous and np.may_share_memory(view, owner.values):
        memory = live(trace, view)
        made = memory.like(memory.op("copy"))  # with a gradient, if it is a whole parameter
    else:
        layout = Tracer(trace, -1, view.shape, leading_axes(view.shape))
        dtype, width = program_type(view.dtype, layout.width)
        (value,) = trace.effect("read", [], 1, view=view, dtype=dtype, rows=layout.rows, width=width)
        made = from_program_type(trace, value, view.dtype, view.shape, layout.row_axes)
    made.aliases = None
    return made


def _holds_a_tracer(given: Any) -> bool:
    return any(map(_holds_a_tracer, given)) if isinstance(given, list | tuple) else isinstance(given, Tracer)


def constant(trace: Trace, given: Any) -> Tracer:
    """A tracer for anything: a copy of an array or a number, but a component's view as it is at each call."""
    if isinstance(given, Tracer):
        given.trace.require_open()
        if given.trace is not trace:
            raise ValueError("jit: a tracer has escaped from a function that another thread is tracing.")
        return given
    if isinstance(given, DeviceArray) and given.size:
        host = given._host_view
        return _view_at_this_point(trace, given, None) if host is None else constant(trace, host)
    if _holds_a_tracer(given):
        return FUNCTIONS[np.stack]([constant(trace, item) for item in given])
    array = np.array(given) if isinstance(given, int | float) else _checks.array("jit", "an operand", given)
    if not array.size:
        raise ValueError(f"jit: an array has shape {array.shape}, expected at least one number.")
    owner = owner_of(array) if trace is active.trace else None
    if owner is not None:
        return _view_at_this_point(trace, array, owner)
    kind = {"u": "i", "O": "f"}.get(array.dtype.kind, array.dtype.kind)  # an object is an integer beyond int64
    made = Tracer(trace, -1, array.shape, (), kind, FLOAT64 if kind == "i" else None)
    made.value = trace.constant(array.copy(), made.storage, made.rows)
    return made


def as_traced(view: Array) -> Any:
    """What a component gives for one of its views: in a trace, a tracer, and on a GPU a DeviceArray."""
    return constant(active.trace, view) if active.trace and view.size else residency.current_view(view)
