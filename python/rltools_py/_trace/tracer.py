"""What traced code has in place of an array."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rltools_py._checks import Array
from rltools_py._devices.array import DeviceArray
from rltools_py._trace.source_lines import is_users
from rltools_py._trace.trace import BITS, BOOL, FLOAT64, INT64, PRECISE, UINT8, UINT64, StorageDtype, Trace
from rltools_py._trace.views import View

Shape = tuple[int, ...]

# Each NumPy function and ufunc that can be traced, with what traces it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}

_UNSURE = (
    "jit: this array and a reshape of it may share memory, and one of them was changed in place. "
    "Reshape a copy() there."
)
_ESCAPED = "jit: a value from inside a loop or a branch is used after it. Return it from the body instead."


def _method(function: Any) -> Callable[..., Any]:
    def method(self: "Tracer", *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    return method


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def method(self: "Tracer", *arguments: Any, **options: Any) -> NoReturn:
        self.trace.require_open()
        raise TypeError(f"jit: {what} needs the numbers of a tracer, which has none while it is traced. {advice}")

    return method


def _in_place(ufunc: np.ufunc) -> Callable[["Tracer", Any], "Tracer"]:
    return lambda self, other: FUNCTIONS["in place"](ufunc, self, other)


class Tracer(NDArrayOperatorsMixin):
    """An array of `shape` whose numbers are the trace's `value`.

    That is a matrix. Its rows run over the `row_axes`, in their order, and its columns over the other axes. Rows are
    what tiles and threads share. `kind` is "f", "i" or "b". Bools are 0 and 1; for integers, see integers.py.
    """

    view: View | None = None
    source: Array | DeviceArray | None = None  # a component's memory, which is read again after an effect
    read_source: Callable[[], "Tracer"]
    snapshot_of: int | None = None  # for a source that is not read again: how many writes to its component it has seen
    is_read_only = is_c_contiguous = False
    is_array = False  # even with no axes, and so it can be written to
    is_unknown = False  # after a write to an array that may share its memory
    is_python_float = False  # it stays in float64 until it meets an array of floats
    is_weak = False  # as a loop's carry that starts as a Python number, and may still take on another dtype
    integer_dtype = INT64
    python_int: int | None = None  # if it is one, which takes on the dtype of the integers that it meets
    largest = math.inf  # the magnitude of its numbers, if they are fixed integers
    writes = _version_of_value = 0

    def __init__(
        self, trace: Trace, value: int, shape: Shape, row_axes: Shape, kind: str = "f", storage: StorageDtype = None
    ) -> None:
        self.trace, self._value, self.shape, self.kind, self.storage = trace, value, shape, kind, storage
        self.row_axes = () if trace.is_mapped else tuple(axis for axis in row_axes if shape[axis] != 1)
        self.scope = trace.scope
        trace.register(self)

    @property
    def version(self) -> int:
        """A count that rises whenever its memory may have changed."""
        total, x = self.writes, self
        while x.view:
            x = x.view.base
            total += x.writes
        return total if x.source is None or x.snapshot_of is not None else total + self.trace.effects

    @property
    def value(self) -> int:
        """As of this point in the trace."""
        if self.trace.is_open and (self.is_out_of_date or self._value in self.trace.hidden):
            self._read_again()
        return self._value

    @value.setter
    def value(self, value: int) -> None:
        self._value, self._version_of_value = value, self.version

    def _read_again(self) -> None:
        is_shared = self.view.is_shared() if self.view else self.source is not None and self.snapshot_of is None
        if self.is_unknown or is_shared is None:
            raise ValueError(_UNSURE)
        if not is_shared:
            if self._value in self.trace.hidden:
                raise ValueError(_ESCAPED)
            self.value = self._value
            return
        now = self.view.read(self.view.base) if self.view else self.read_source()
        self.value = now.with_rows(self.row_axes).cast(self.storage).value

    @property
    def is_out_of_date(self) -> bool:
        return self._version_of_value != self.version

    def become(self, numbers: "Tracer") -> None:
        self.value, self.row_axes, self.storage = self.trace.alias(numbers.value), numbers.row_axes, numbers.storage
        self.is_unknown = False

    @property
    def is_scalar(self) -> bool:
        """Like NumPy's scalars, it never changes."""
        return not self.shape and not self.is_array

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind != "f" or self.is_python_float:
            return {"f": FLOAT64, "i": self.integer_dtype, "b": BOOL}[self.kind]
        if self.storage is PRECISE:
            return FLOAT64
        if is_users(sys._getframe(1).f_code.co_filename):
            self.trace.shown_dtypes.add(self.trace.dtype)
        return self.trace.dtype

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
        made = Tracer(self.trace, value, self.shape if shape is None else shape, axes, self.kind, self.storage)
        made.is_python_float, made.integer_dtype = self.is_python_float and not made.shape, self.integer_dtype
        return made

    def alias(self) -> "Tracer":
        """The same numbers, for the user's code to have as another array."""
        return self.like(self.trace.alias(self.value))

    def op(self, name: str, *others: "Tracer", **attributes: Any) -> int:
        return self.trace.emit(name, [self.value, *(other.value for other in others)], **attributes)[0]

    @property
    def has_all_bits(self) -> bool:
        return self.kind == "i" and (self.storage is INT64 or self.storage is BITS)

    def _stored(self, value: int, storage: StorageDtype) -> "Tracer":
        made = Tracer(self.trace, value, self.shape, self.row_axes, self.kind, storage)
        made.integer_dtype = self.integer_dtype
        return made

    def rounded_to_float64(self) -> "Tracer":
        """For an integer that has all its bits."""
        bits = self.cast(BITS)
        return self._stored(bits.op("unsigned_to_float" if self.dtype == UINT64 else "integer_to_float"), FLOAT64)

    def cast(self, storage: StorageDtype) -> "Tracer":
        """An integer that goes to or from FLOAT64 must be within 2**53 of 0, or the call raises."""
        if storage is self.storage:
            return self
        if storage is BITS:
            return self._stored(self.cast(INT64).op("reinterpret"), BITS)
        if storage is PRECISE and (numbers := self.trace.constants.get(self.value)) is not None:
            return self._stored(self.trace.constant(numbers, PRECISE, self.rows), PRECISE)  # with all its digits
        if self.has_all_bits and (storage is None or storage is PRECISE):
            return self.rounded_to_float64().cast(storage)
        whole = self._stored(self.op("reinterpret"), INT64) if self.storage is BITS else self
        if self.has_all_bits and self.dtype == UINT64 and storage is not INT64:
            whole = self.rounded_to_float64().cast(INT64)
        return whole if storage is whole.storage else self._stored(whole.op("cast", dtype=storage), storage)

    def promoted(self) -> "Tracer":
        """Cast to the floats that its kind is computed in."""
        return self if self.storage is PRECISE else self.cast(FLOAT64 if self.kind == "i" else None)

    @property
    def is_in_own_dtype(self) -> bool:
        """Whether it is integers or bools that are stored as NumPy stores them."""
        return self.kind != "f" and self.storage is (INT64 if self.dtype == UINT64 else self.dtype)

    def movable(self) -> "Tracer":
        """Stored as the ops that move numbers take them."""
        if self.trace.keeps_dtypes and self.is_in_own_dtype:
            return self
        if self.has_all_bits:
            return self.cast(BITS)
        return self if self.storage is None or self.storage is FLOAT64 else self.promoted()

    @property
    def strides(self) -> Shape:
        """Of its axes within a row. They are 0 where a row has one number, so they also broadcast it."""
        sizes = self.row_shape
        return tuple(0 if size == 1 else math.prod(sizes[axis + 1 :]) for axis, size in enumerate(sizes))

    def viewed(self, strides: Sequence[int], shape: Shape, row_axes: Shape, offset: int = 0) -> "Tracer":
        """The array of that shape whose rows are read from this one's by these strides."""
        made = self.like(self.value, shape, row_axes)
        if made.width == self.width and tuple(strides) == made.strides:
            return made
        source = self.movable()
        value = source.op("view", offset=offset, sizes=[1, *made.row_shape], strides=[0, *strides])
        return source.like(value, shape, row_axes)

    def with_rows(self, row_axes: Shape) -> "Tracer":
        """The same array, with its rows on these axes."""
        target = self.like(self.value, row_axes=row_axes)
        if target.row_axes == self.row_axes:
            return self
        now, wanted = self._order(), target._order()
        source = self if now == wanted else self.movable()
        value = source.value
        if now != wanted:
            # The slowest axes that stay where they are become the rows, and each row is rearranged alike.
            kept = next(index for index, (old, new) in enumerate(zip(now, wanted, strict=True)) if old != new)
            value = source.op("reshape", rows=math.prod(self.shape[axis] for axis in now[:kept]))
            sizes = [self.shape[axis] for axis in wanted[kept:]]
            strides = [math.prod(self.shape[each] for each in now[now.index(axis) + 1 :]) for axis in wanted[kept:]]
            (value,) = self.trace.emit("view", [value], offset=0, sizes=sizes, strides=strides)
        return source.like(self.trace.emit("reshape", [value], rows=target.rows)[0], row_axes=row_axes)

    def _order(self) -> list[int]:
        """The axes that are longer than 1, from the slowest in memory to the fastest."""
        return [*self.row_axes, *(axis for axis, size in enumerate(self.row_shape) if size != 1)]

    def in_order(self) -> "Tracer":
        """With its numbers in C's order."""
        return self if self._order() == sorted(self._order()) else self.with_rows(())

    def without_rows_on(self, axes: Sequence[int]) -> "Tracer":
        return self.with_rows(tuple(axis for axis in self.row_axes if axis not in axes))

    def as_view(self, view: View) -> "Tracer":
        """These numbers, which were just read from the view's base."""
        made = self.alias()
        if not view.base.is_scalar:
            if made.storage is UINT8 and not view.owner().is_read_only:  # since a GPU casts nothing back to that
                made = made.movable()
            value, made.view, made.is_array = made.value, view, True
            made.value = value
        return made

    def as_new_array(self) -> "Tracer":
        made = self.alias()
        made.is_array, made.is_c_contiguous, made.is_python_float = True, True, False
        return made

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        self.trace.require_open()
        return FUNCTIONS["ufunc"](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        self.trace.require_open()
        return FUNCTIONS["function"](function, arguments, options)

    __iadd__, __isub__, __imul__, __imatmul__ = map(_in_place, (np.add, np.subtract, np.multiply, np.matmul))
    __itruediv__, __ifloordiv__, __imod__, __ipow__ = map(_in_place, (np.divide, np.floor_divide, np.mod, np.power))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __ilshift__, __irshift__ = map(_in_place, (np.left_shift, np.right_shift))

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS["index"](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        FUNCTIONS["assign"](self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[index] for index in range(len(self)))

    __bool__ = _refusal("`if`, `and`, `or`, `min` or `max`", "Use np.where, &, |, np.minimum or np.maximum.")
    __float__ = __int__ = __index__ = item = tolist = _refusal("float() or int()", "Return it, or use NumPy on it.")
    __array__ = _refusal(
        "this call",
        "If it is np.asarray(x), a list of tracers, table[x] or a write to a plain array, make that array with "
        "rlt.array. Any other library cannot be traced.",
    )

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else repr(self)

    def __deepcopy__(self, memo: Any) -> "Tracer":
        return self.copy()

    def __copy__(self) -> "Tracer":
        return self.copy()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise AttributeError(f"jit: an array's {name} cannot be traced. The manual lists what can.")

    def __repr__(self) -> str:
        return f"Tracer({self.dtype}, shape={self.shape})"

    def astype(self, dtype: Any, *, copy: bool = True) -> "Tracer":
        return FUNCTIONS["astype"](self, dtype, copy=copy)

    def copy(self, order: str = "C") -> "Tracer":
        made = self.alias()
        made.is_array, made.is_c_contiguous = self.is_array, order == "C"
        return made

    def reshape(self, *shape: Any, order: str = "C") -> "Tracer":
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> "Tracer":
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> "Tracer":
        return self.reshape(-1, order=order).copy()

    def sort(self, axis: int = -1) -> None:
        self[...] = FUNCTIONS[np.sort](self, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __round__(self, ndigits: int | None = None) -> "Tracer":
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    @property
    def T(self) -> "Tracer":
        return self.transpose()

    @property
    def mT(self) -> "Tracer":
        return self.swapaxes(-1, -2)

    sum, mean, std, var, prod = map(_method, (np.sum, np.mean, np.std, np.var, np.prod))
    min, max, argmax, argmin, any, all = map(_method, (np.min, np.max, np.argmax, np.argmin, np.any, np.all))
    cumsum, cumprod, argsort, round = map(_method, (np.cumsum, np.cumprod, np.argsort, np.round))
    squeeze, swapaxes, ravel, dot, repeat = map(_method, (np.squeeze, np.swapaxes, np.ravel, np.dot, np.repeat))
    take, searchsorted, diagonal = map(_method, (np.take, np.searchsorted, np.diagonal))

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "Tracer":
        return np.clip(self, min, max, out=out)


def leading_axes(shape: Shape) -> Shape:
    """The row axes that suit most arrays: all but the last, or the only one."""
    return tuple(range(len(shape) - 1 if len(shape) > 1 else len(shape)))


def holds_a_tracer(given: Any) -> bool:
    return any(map(holds_a_tracer, given)) if isinstance(given, list | tuple) else isinstance(given, Tracer)


def is_empty(given: Any) -> bool:
    """An array with no numbers is never a tracer, so NumPy itself works on it."""
    return isinstance(given, np.ndarray) and not given.size
