"""Writes by index, on tracers. Each works out a new array, which `aliasing` then puts in the old one's place."""

from typing import Any

import numpy as np

from rltools_py._trace import aliasing, integers
from rltools_py._trace.broadcasting import broadcast, expanded
from rltools_py._trace.cells import Cells
from rltools_py._trace.indexing import (
    Lookup,
    is_array,
    is_traced,
    positions_by_axis,
    selects_nothing,
    sliced,
    spelled_out,
    take,
    with_zeros_for_tracers,
)
from rltools_py._trace.operands import constant
from rltools_py._trace.reductions import along, axes_of, dropped
from rltools_py._trace.shapes import concatenate, picked
from rltools_py._trace.trace import PRECISE
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer


def _converted(x: Tracer, given: Any, ndim: int) -> Tracer:
    """In the dtype of `x`, and without leading axes of 1 beyond that many."""
    values = constant(x.trace, given)
    if x.kind == "i":
        integers.require_in_range([values], x.dtype)
    extra = range(values.ndim - ndim)
    if all(values.shape[axis] == 1 for axis in extra):
        values = dropped(values, extra)
    values = values.astype(x.dtype)
    return values.cast(PRECISE) if x.storage is PRECISE else values


def _values(x: Tracer, given: Any, shape: Shape) -> Tracer:
    return broadcast(_converted(x, given, len(shape)), shape)


def _replaced(x: Any, chosen: list[range], values: Any, axis: int = 0) -> Any:
    """`values` has all the axes of `x`. They go to these positions on each."""
    if axis == x.ndim:
        return values
    positions, size = chosen[axis], x.shape[axis]
    if positions == range(size):
        return _replaced(x, chosen, values, axis + 1)
    within = slice(positions.start, None if positions.stop < 0 else positions.stop, positions.step)
    middle = _replaced(picked(x, within, axis), chosen, values, axis + 1)
    if positions.step == 1:
        before, after = picked(x, slice(positions.start), axis), picked(x, slice(positions.stop, None), axis)
        return np.concatenate([before, middle, after], axis)
    order = np.arange(size)
    order[within] = size + np.arange(len(positions))
    return picked(concatenate([x, middle], axis), order, axis)


def _by_slices(x: Tracer, entries: list[Any], given: Any) -> Tracer:
    chosen = positions_by_axis(x, entries)
    values = _values(x, given, with_zeros_for_tracers(x, tuple(entries)).shape)
    return _replaced(x.like(x.value), chosen, values.reshape(tuple(map(len, chosen))))


def _laid_out(lookup: Lookup, values: Tracer) -> tuple[Tracer, Tracer, Tracer]:
    """The table, the indices, and the values as `[*outer, count, inner]`, all with the same rows."""
    row_axes = lookup.row_axes(values)
    indices, values = lookup.indices(row_axes), values.with_rows(row_axes)
    return lookup.table.with_rows(row_axes), indices, values.like(values.value, (*indices.shape, lookup.inner))


def _sums_at(indices: Tracer, values: Tracer, length: int) -> Tracer:
    values = values.promoted()
    sums = values.op("put", indices, **along(values, values.ndim - 2), blocks=True, output_length=length)
    return values.like(sums, (*values.shape[:-2], length, values.shape[-1]))


def _last_writers(indices: Any, length: int) -> Any:
    """For each position, the number of the last index that names it, or -1."""
    if indices.shape[-1] == 1:
        return np.where(indices == np.arange(length), 0, -1)
    order = indices.argsort(-1)
    ordered = np.take_along_axis(indices, order, -1)
    is_last = np.diff(ordered, append=length) != 0
    return _sums_at(ordered, np.where(is_last, order + 1, 0)[..., None], length)[..., 0] - 1  # type: ignore[arg-type]


def _by_arrays(lookup: Lookup, given: Any) -> Tracer:
    table, indices, values = _laid_out(lookup, _values(lookup.part, given, lookup.shape))
    writers = _last_writers(lookup.from_the_start(indices), lookup.length)
    if indices.shape[-1] > 1:
        sources = expanded(writers, writers.shape, values.row_axes)
        values = values.like(take(values, sources), table.shape)
    written: Any = np.where(writers[..., None] < 0, table, values)
    return lookup.restored(written.with_rows(table.row_axes))


def _by_a_mask(x: Tracer, key: tuple[Any, ...], place: int, given: Any) -> Tracer:
    mask, others = key[place], [*key[:place], *key[place + 1 :]]
    if any(is_array(each) or isinstance(each, list | tuple) for each in others):
        raise TypeError("jit: a traced mask can be written through with slices and integers alone. Use np.where.")
    slices = (*key[:place], *[slice(None)] * mask.ndim, *key[place + 1 :])
    part = x[slices]
    if any(each is ... for each in key[:place]):
        after = sum(each is None or isinstance(each, slice) for each in key[place + 1 :])
    else:
        after = part.ndim - mask.ndim - sum(each is None or isinstance(each, slice) for each in key[:place])
    if part.shape[part.ndim - after - mask.ndim : part.ndim - after] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {x.shape}")
    values = constant(x.trace, given)
    if values.size > 1 and (values.ndim > after or others):
        raise TypeError("jit: a traced mask takes one value for all the places that it marks. Use np.where.")
    values = _values(x, values, part.shape[part.ndim - after :])
    return assigned(x, slices, np.where(mask[(..., *[None] * after)], values, part))


def assigned(x: Tracer, key: Any, given: Any) -> Tracer:
    """A new array, which is `x` after `x[key] = given`. Of two writes to one place, the later stays."""
    parts = tuple(
        constant(x.trace, each) if is_traced(each) else each for each in (key if isinstance(key, tuple) else [key])
    )
    for place, each in enumerate(parts):
        if isinstance(each, Tracer) and each.kind == "b":
            return _by_a_mask(x, parts, place, given)
    entries, adjoin = spelled_out(x, key)
    if selects_nothing(x, entries):
        shape = with_zeros_for_tracers(x, key).shape
        np.empty(shape)[...] = np.broadcast_to(0, np.shape(given))  # for its error
        return x
    has_arrays = any(map(is_array, entries))
    if x.trace.keeps_dtypes and (has_arrays or positions_by_axis(x, entries) != [*map(range, x.shape)]):
        cells = Cells(x, entries, adjoin)
        return cells.written(_converted(x, given, len(cells.shape)))
    if not has_arrays:
        return _by_slices(x, entries, given)
    lookup = Lookup(x, entries, adjoin)
    return _by_slices(x, lookup.slices, _by_arrays(lookup, given))


def assign(x: Tracer, key: Any, given: Any) -> None:
    if x.is_scalar:
        raise TypeError("a scalar does not support item assignment")
    view = given.view if isinstance(given, Tracer) else None
    if not (view and view.base is x and view.key is key):  # as after `x[key] += y`, which has written through the view
        aliasing.overwrite(x, assigned(x, key, given))


def add_at(x: Tracer, key: Any, given: Any) -> None:
    entries, adjoin = spelled_out(x, key)
    if selects_nothing(x, entries):
        return
    values = constant(x.trace, given)
    if not any(map(is_array, entries)):
        return assign(x, key, np.add(sliced(x, entries), values, dtype=np.result_type(x.dtype, values.dtype)))
    aliasing.require_fit(x, values)
    if x.trace.keeps_dtypes and all(np.size(entry) == 1 for entry in entries if is_array(entry)):  # none repeats
        return assign(x, key, np.add(x[key], values, dtype=np.result_type(x.dtype, values.dtype)))
    lookup = Lookup(x, entries, adjoin)
    table, indices, values = _laid_out(lookup, broadcast(values.astype(float if x.kind == "f" else int), lookup.shape))
    sums = _sums_at(indices, values, lookup.length)
    total: Any = np.add(table, sums.astype(x.dtype), dtype=x.dtype)
    return aliasing.overwrite(x, _by_slices(x, lookup.slices, lookup.restored(total.with_rows(table.row_axes))))


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    arr = aliasing.target(arr)
    if axis is None:
        aliasing.overwrite(arr, assigned(arr.flatten(), indices, values).reshape(arr.shape))
        return
    if np.ndim(indices) != arr.ndim:
        raise ValueError(f"indices of shape {np.shape(indices)} do not have the axes of an array of shape {arr.shape}")
    key: list[Any] = list(np.indices(arr.shape, sparse=True))
    key[axes_of(arr.ndim, axis)[0]] = indices
    arr[tuple(key)] = values


FUNCTIONS |= {"assign": assign, "assigned": assigned, np.put_along_axis: put_along_axis, (np.add, "at"): add_at}
FUNCTIONS[np.subtract, "at"] = lambda x, key, values: add_at(x, key, -constant(x.trace, values))
