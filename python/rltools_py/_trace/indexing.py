"""NumPy's indexing, on tracers."""

import functools
import math
import operator
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._trace.broadcasting import expanded, joint_rows, joint_shape, with_ndim
from rltools_py._trace.cells import Cells
from rltools_py._trace.operands import constant, owner_of, read_rows, snapshot, unread_source
from rltools_py._trace.reductions import along
from rltools_py._trace.shapes import transpose
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer, holds_a_tracer
from rltools_py._trace.views import View

_WHOLE = slice(None)


def is_array(entry: Any) -> bool:
    return isinstance(entry, Tracer | np.ndarray)


def is_traced(given: Any) -> bool:
    """Whether its numbers differ from call to call."""
    return holds_a_tracer(given) or (isinstance(given, np.ndarray) and given.size > 0 and owner_of(given) is not None)


def _entry(x: Tracer, given: Any) -> Any:
    if isinstance(given, slice):
        if holds_a_tracer([given.start, given.stop, given.step]):
            raise TypeError("jit: a slice's bounds cannot be traced values. Index with start + np.arange(length).")
        return given
    if is_traced(given):
        entry: Any = constant(x.trace, given)
    elif isinstance(given, list | tuple | range | bool | np.bool_ | np.ndarray):
        entry = np.asarray(given) if np.size(given) or is_array(given) else np.asarray(given, int)
    elif given is None or given is ... or hasattr(given, "__index__"):
        return given if given is None or given is ... else operator.index(given)
    else:
        raise IndexError("only integers, slices, `...`, None and arrays of integers or bools are valid indices")
    if entry.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer type: use astype(int)")
    return entry


def spelled_out(x: Tracer, key: Any) -> tuple[list[Any], bool]:
    """An entry for each axis besides the Nones, and whether no slice or `...` stands between the key's arrays."""
    given = [_entry(x, each) for each in (key if isinstance(key, tuple) else [key])]
    picking = [place for place, each in enumerate(given) if is_array(each) or isinstance(each, int)]
    axes = [np.ndim(each) if _is_mask(each) else int(each is not None and each is not ...) for each in given]
    if sum(each is ... for each in given) > 1 or sum(axes) > x.ndim:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    entries: list[Any] = []
    if not any(each is ... for each in given):
        given.append(...)
    for each in given:
        axis = sum(entry is not None for entry in entries)
        if _is_mask(each):
            entries += _indices_of(each, x.shape[axis : axis + each.ndim])
        else:
            entries += [_WHOLE] * (x.ndim - sum(axes)) if each is ... else [each]
    return entries, not picking or picking[-1] - picking[0] == len(picking) - 1


def _is_mask(entry: Any) -> bool:
    return is_array(entry) and entry.dtype.kind == "b"


def _indices_of(mask: Any, shape: Shape) -> tuple[Array, ...]:
    if isinstance(mask, Tracer):
        raise TypeError("jit: a mask would give a shape that changes from call to call. Use np.where.")
    if not mask.ndim:
        raise TypeError("jit: a single bool cannot be traced as an index. Use None to add an axis.")
    if mask.shape != shape:
        raise IndexError(f"a mask of shape {mask.shape} does not match axes of shape {shape}")
    return mask.nonzero()


def with_zeros_for_tracers(x: Tracer, key: Any) -> Any:
    """What NumPy gives for the key, on an array that takes no memory."""
    given = [_entry(x, each) for each in (key if isinstance(key, tuple) else [key])]
    plain = [np.zeros(each.shape, int) if isinstance(each, Tracer) else each for each in given]
    return np.broadcast_to(x.dtype.type(0), x.shape)[tuple(plain)]


def _positions_on(entry: int | slice, size: int) -> range:
    if isinstance(entry, slice):
        return range(size)[entry]
    if not -size <= entry < size:
        raise IndexError(f"index {entry} is out of bounds for an axis of size {size}")
    return range(entry % size, entry % size + 1)


def positions_by_axis(x: Tracer, entries: list[Any]) -> list[range]:
    on_axes = [entry for entry in entries if entry is not None]
    return [_positions_on(entry, size) for entry, size in zip(on_axes, x.shape, strict=True)]


def selects_nothing(x: Tracer, entries: list[Any]) -> bool:
    on_axes = zip((entry for entry in entries if entry is not None), x.shape, strict=True)
    return any(not (entry.size if is_array(entry) else _positions_on(entry, size)) for entry, size in on_axes)


def sliced(x: Tracer, entries: list[Any]) -> Tracer:
    """By slices, integers and None."""
    chosen = positions_by_axis(x, entries)
    x = x.with_rows(tuple(axis for axis in x.row_axes if chosen[axis] == range(x.shape[axis])))
    shape: list[int] = []
    strides, moved, old = [], {}, iter(enumerate(x.strides))
    for entry in entries:
        axis, stride = (-1, 0) if entry is None else next(old)
        if not isinstance(entry, int):
            moved[axis] = len(shape)
            shape.append(1 if entry is None else len(chosen[axis]))
            strides.append(stride * chosen[axis].step if shape[-1] > 1 else 0)
    offset = sum(positions[0] * stride for positions, stride in zip(chosen, x.strides, strict=True))
    return x.viewed(strides, tuple(shape), tuple(moved[axis] for axis in x.row_axes), offset)


def in_range(indices: Any, size: int, stride: int = 1) -> Any:
    """Counted from the start, and times the stride. One that is out of bounds is an IndexError, at each call."""
    offsets = np.arange(size) * stride
    return index(constant(indices.trace, offsets), indices) if isinstance(indices, Tracer) else offsets[indices]


class Lookup:
    """A key with arrays, as one `take` along the middle of `[*outer, length, inner]`, by indices of `[*outer, count]`.

    The key's slices come first, and give `part`. `order` then brings the indexed axes of that together.
    """

    def __init__(self, x: Tracer, entries: list[Any], adjoin: bool) -> None:
        axes = [axis for axis, entry in enumerate(entries) if is_array(entry) or isinstance(entry, int)]
        self.slices = [_WHOLE if axis in axes else entry for axis, entry in enumerate(entries)]
        self.part = x if all(entry == _WHOLE for entry in self.slices) else sliced(x, self.slices)
        before = range(axes[0] if adjoin else 0)
        after = [axis for axis in range(len(before), self.part.ndim) if axis not in axes]
        self.order = [*before, *axes, *after]
        sizes, arrays = [self.part.shape[axis] for axis in axes], [entries[axis] for axis in axes]
        try:
            picked = joint_shape([np.shape(each) for each in arrays])
        except ValueError as error:
            raise IndexError(f"in the indices, {error}") from None
        self.outer, self.inner = self.part.shape[: len(before)], math.prod(self.part.shape[axis] for axis in after)
        self.shape = (*self.outer, *picked, *(self.part.shape[axis] for axis in after))
        self._ndim = len(self.outer) + len(picked)
        if len(arrays) > 1 and _counts_up(arrays[0], sizes[0], picked):  # `x[np.arange(n), actions]` stays in its rows
            self.outer, sizes, arrays = (*self.outer, sizes[0]), sizes[1:], arrays[1:]
        self.length, self._is_checked = math.prod(sizes), len(arrays) > 1 or not isinstance(arrays[0], Tracer)
        if self._is_checked:
            arrays = [in_range(each, sizes[i], math.prod(sizes[i + 1 :])) for i, each in enumerate(arrays)]
        self._positions = constant(x.trace, sum(arrays[1:], arrays[0])).promoted()

    @functools.cached_property
    def table(self) -> Tracer:
        moved = self.part if self.order == sorted(self.order) else transpose(self.part, self.order)
        moved = moved.with_rows(tuple(axis for axis in moved.row_axes if axis < len(self.outer)))
        return moved.like(moved.value, (*self.outer, self.length, self.inner)).movable()

    def indices(self, row_axes: Shape) -> Tracer:
        spread = expanded(self._positions, self.shape[: self._ndim], row_axes)
        return spread.like(spread.value, (*self.outer, spread.size // math.prod(self.outer)))

    def from_the_start(self, indices: Tracer) -> Tracer:
        """Its indices, checked, and with none that is negative."""
        return indices if self._is_checked else in_range(indices, self.length).with_rows(indices.row_axes)

    def row_axes(self, *others: Tracer) -> Shape:
        """The outer axes that are the rows of the table, the indices or the others."""
        candidates = [self.table, with_ndim(self._positions, self._ndim), *others]
        return tuple(axis for axis in joint_rows(candidates) if axis < len(self.outer))

    def taken(self) -> Tracer:
        table = self.table
        if self.outer:
            row_axes = self.row_axes()
            table, indices = table.with_rows(row_axes), self.indices(row_axes)
        else:  # all rows of the indices share the table
            indices = expanded(
                self._positions, self.shape[: self._ndim], with_ndim(self._positions, self._ndim).row_axes
            )
            table = table.like(table.trace.without_copy(table.value))
        return table.like(take(table, indices), self.shape, indices.row_axes)

    def restored(self, table: Tracer) -> Tracer:
        """A new table in the shape of `part`."""
        moved = table.like(table.value, tuple(self.part.shape[axis] for axis in self.order))
        return moved if self.order == sorted(self.order) else transpose(moved, np.argsort(self.order).tolist())


def take(table: Tracer, indices: Tracer) -> int:
    return table.op("take", indices, **along(table, table.ndim - 2), blocks=True)


def _counts_up(entry: Any, size: int, picked: Shape) -> bool:
    is_first_axis = isinstance(entry, np.ndarray) and bool(picked) and entry.shape == (size, *[1] * (len(picked) - 1))
    return is_first_axis and picked[0] == size and np.array_equal(entry.ravel(), np.arange(size))


def _from_component(x: Tracer, view: Array, entries: list[Any]) -> Tracer | None:
    """Reads no more of a component's view than the key needs, where that is simple."""
    first, *others = entries
    if not any(map(is_array, entries)):
        part = view[(*entries, ...)]
        return constant(x.trace, part) if x.snapshot_of is None else snapshot(x.trace, part)
    if not is_array(first) or any(is_array(entry) or entry != _WHOLE for entry in others):
        return None
    indices = constant(x.trace, first).promoted().in_order()
    return read_rows(x.trace, view, indices)


def _read(x: Tracer, entries: list[Any], adjoin: bool) -> Tracer:
    view = unread_source(x)
    if view is not None and entries and (made := _from_component(x, view, entries)) is not None:
        return made
    if not any(map(is_array, entries)):
        return sliced(x, entries)
    return Cells(x, entries, adjoin).read() if x.trace.keeps_dtypes else Lookup(x, entries, adjoin).taken()


def index(x: Tracer, key: Any) -> Any:
    entries, adjoin = spelled_out(x, key)
    if selects_nothing(x, entries):
        return with_zeros_for_tracers(x, key).copy()
    has_dots = any(each is ... for each in (key if isinstance(key, tuple) else [key]))
    is_basic = all(isinstance(entry, Tracer) and entry.is_scalar for entry in entries if is_array(entry))
    if is_basic and any(map(is_array, entries)):  # as with NumPy's integer scalars, the axes only go
        adjoin = False
    made = _read(x, entries, adjoin)
    if not is_basic or not (made.ndim or has_dots):
        return made.alias()
    if made.source is not None:
        return made

    def read(base: Any) -> Any:
        if isinstance(base, Tracer):
            return _read(base, entries, adjoin)
        return base[(*(0 if is_array(entry) else entry for entry in entries), ...)]

    return made.as_view(View(x, read, lambda base, numbers: FUNCTIONS["assigned"](base, key, numbers), key=key))


FUNCTIONS["index"] = index
