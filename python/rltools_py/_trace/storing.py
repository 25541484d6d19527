"""Writes traced numbers to a component's memory."""

from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._trace.broadcasting import broadcast, checked, in_float64
from rltools_py._trace.operands import constant, is_current, is_parameter, owner_of, program_type, python_float
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, UINT8, Trace
from rltools_py._trace.tracer import Tracer


def as_tracer(trace: Trace, given: Any) -> Tracer:
    """As `constant`, but a Python float keeps all its digits."""
    return python_float(trace, given) if isinstance(given, float) else constant(trace, given)


def as_flags(call: str, name: str, x: Any) -> Tracer:
    """Bools, from numbers that each call checks to be 0 or 1."""
    if x.kind != "b":
        x = checked(x, (x == 0) | (x == 1), f"{call}: {name} holds other numbers, expected bools, or 0 and 1.") != 0
    return x


def bytes_as(x: Tracer, dtype: np.dtype[Any]) -> int:
    """A value whose bytes are those of `np.ascontiguousarray(x, dtype)`."""
    program_type(dtype, 1)  # for its error
    dtype = np.dtype(dtype.name)
    if dtype is UINT8 and (ordered := x.in_order()).storage is UINT8:
        return ordered.value
    x = x.astype(float if dtype.kind == "f" else dtype).in_order()
    if dtype.kind == "b":
        return x.cast(BOOL).value
    if dtype.kind == "f" and dtype.itemsize > 2:
        return x.cast(dtype).value
    wide = x.cast(FLOAT64 if dtype.kind == "f" else INT64)
    return wide.value if dtype.itemsize == 8 else wide.op("encode", item_bytes=dtype.itemsize)


def write_view(trace: Trace, view: Array, given: Any) -> None:
    """`view[...] = given`, at this point of each call."""
    owner, numbers = owner_of(view), as_tracer(trace, given)
    source = numbers.source if numbers.snapshot_of is None else None
    if (
        isinstance(source, np.ndarray) and source.__array_interface__ == view.__array_interface__
    ):  # as after `p.value += x`
        return
    constant(trace, view)  # so that each call holds its component
    numbers = numbers if numbers.shape == view.shape else broadcast(numbers, view.shape)
    store = owner if isinstance(owner, core.Store) and np.may_share_memory(view, owner.values) else None
    trace.effect("write", [bytes_as(numbers, view.dtype)], view=view, store=store)
    trace.writes[id(owner)] = trace.writes.get(id(owner), 0) + 1
    if store is not None:
        trace.overwrite(view if view.flags.c_contiguous else store.values)


def write_through(x: Tracer, numbers: Tracer) -> None:
    """For a write to a tracer that is a component's view."""
    view = x.source
    assert isinstance(view, np.ndarray)
    if x.snapshot_of is not None and not is_current(x):
        raise ValueError(
            "jit: this value of a State was read before a loop or a write, and so cannot be written to. "
            "Read its value again."
        )
    if view.dtype == FLOAT64 and not is_parameter(view):  # a float32 trace must not round the numbers that stay
        numbers = in_float64("where", numbers == x, x, numbers)
    write_view(x.trace, view, numbers)
    if x.snapshot_of is not None:
        x.writes, x.snapshot_of = x.writes + 1, x.trace.writes[id(owner_of(view))]
        x.become(numbers)
