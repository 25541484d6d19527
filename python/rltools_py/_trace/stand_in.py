"""What traced code has in place of an array."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from rltools_py._checks import Array
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, Held, Trace

Shape = tuple[int, ...]

# Each NumPy function and ufunc that can be traced, with what traces it.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "StandIn", *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    return method


class StandIn(NDArrayOperatorsMixin):
    """An array of `shape` whose numbers are the trace's `value`.

    That is a matrix. Its rows run over the `row_axes`, in their order, and its columns over the other axes. Rows are
    what tiles and threads share. `kind` is "f", "i" or "b"; integers are worked on as float64, and bools as 0 and 1.
    """

    def __init__(
        self, trace: Trace, value: int, shape: Shape, row_axes: Shape, kind: str = "f", held: Held = None
    ) -> None:
        self.trace, self.value, self.shape, self.kind, self.held = trace, value, shape, kind, held
        self.row_axes = tuple(axis for axis in row_axes if shape[axis] != 1)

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

    def like(self, value: int, shape: Shape | None = None, row_axes: Shape | None = None) -> "StandIn":
        """Another value of this kind, by default also of this shape and layout."""
        axes = self.row_axes if row_axes is None else row_axes
        return StandIn(self.trace, value, self.shape if shape is None else shape, axes, self.kind, self.held)

    def op(self, name: str, *others: "StandIn", attributes: Sequence[int] = ()) -> int:
        return self.trace.emit(name, [self.value, *(other.value for other in others)], attributes)[0]

    def held_as(self, held: Held) -> "StandIn":
        if held is self.held:
            return self
        value = self.trace.typed("cast", [self.value], held)
        return StandIn(self.trace, value, self.shape, self.row_axes, self.kind, held)

    def workable(self) -> "StandIn":
        """Held in the floats that its kind is worked on in."""
        return self.held_as(FLOAT64 if self.kind == "i" else None)

    def columns(self) -> Array:
        """The number of each column, in the shape of a row."""
        return np.arange(self.width).reshape(self.row_shape)

    def selected(self, columns: Array, shape: Shape, row_axes: Shape) -> "StandIn":
        """The array of that shape whose rows are these columns of this one's."""
        source = self.workable()
        return source.like(source.op("select", attributes=columns.ravel().tolist()), shape, row_axes)

    def with_rows(self, row_axes: Shape) -> "StandIn":
        """The same array, with its rows on these axes."""
        target = self.like(self.value, row_axes=row_axes)
        if target.row_axes == self.row_axes:
            return self
        now, wanted = self._order(), target._order()
        source = self if now == wanted else self.workable()
        value = source.value
        if now != wanted:
            places = np.arange(self.size).reshape([self.shape[axis] for axis in now])
            columns = places.transpose([now.index(axis) for axis in wanted]).ravel().tolist()
            value = self.trace.emit("select", [source.op("reshape", attributes=[1])], columns)[0]
        return source.like(self.trace.emit("reshape", [value], [target.rows])[0], row_axes=row_axes)

    def _order(self) -> list[int]:
        """The axes that are longer than 1, from the slowest in memory to the fastest."""
        return [*self.row_axes, *(axis for axis, size in enumerate(self.row_shape) if size != 1)]

    def without_rows_on(self, axes: Sequence[int]) -> "StandIn":
        return self.with_rows(tuple(axis for axis in self.row_axes if axis not in axes))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS[ufunc](*inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return FUNCTIONS[function](*arguments, **options)

    def __getitem__(self, key: Any) -> "StandIn":
        return FUNCTIONS["index"](self, key)

    sum, mean, std, var = _method(np.sum), _method(np.mean), _method(np.std), _method(np.var)
    min, max, argmax, clip = _method(np.min), _method(np.max), _method(np.argmax), _method(np.clip)


def new_input(trace: Trace, shape: Shape, row_axes: Shape = (0,), dtype: Held = None) -> StandIn:
    """A value that each call supplies, by default in the trace's dtype."""
    made = StandIn(trace, -1, shape, row_axes, "f" if dtype is None else dtype.kind, dtype)
    made.value = trace.input(dtype, made.rows, made.width)
    return made


def live(trace: Trace, view: Array) -> StandIn:
    """A component's array, as it is at each call."""
    return StandIn(trace, trace.memory(view), view.shape, ())


def constant(trace: Trace, given: Any, row_axes: Shape = ()) -> StandIn:
    """A copy of an array or a number."""
    array = np.array(given)
    kind = "i" if array.dtype.kind == "u" else array.dtype.kind
    made = StandIn(trace, -1, array.shape, row_axes, kind, FLOAT64 if kind == "i" else None)
    in_memory = np.moveaxis(array, made.row_axes, range(len(made.row_axes))) if made.row_axes else array
    made.value = trace.constant(in_memory, made.held, made.rows)
    return made
