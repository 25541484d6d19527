"""Makes tracers of what is not one yet: inputs, numbers, arrays and the components' views."""

import functools
import mmap
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.interface import Port
from rltools_py._native import core, native_dtype
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, PRECISE, UINT8, UINT64, StorageDtype, Trace, active
from rltools_py._trace.tracer import FUNCTIONS, Shape, Tracer, holds_a_tracer, leading_axes

# Those that components' arrays are read and written in. Any other goes as bytes.
_PROGRAM_DTYPES = {np.dtype("float32"), FLOAT64, INT64, BOOL, UINT8}


def new_input(trace: Trace, shape: Shape, row_axes: Shape = (0,), dtype: StorageDtype = None) -> Tracer:
    """A value that each call supplies, by default in the trace's dtype."""
    made = Tracer(trace, -1, shape, row_axes, "f" if dtype is None else dtype.kind.replace("u", "i"), dtype)
    made.integer_dtype = dtype if dtype is not None and made.kind == "i" else INT64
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
    known = INT64 if dtype == UINT64 else np.dtype(dtype.name)
    return (native_dtype(known), count) if known in _PROGRAM_DTYPES else (core.Dtype.BOOL, count * dtype.itemsize)


def _stored_as_program_type(trace: Trace, dtype: np.dtype[Any], shape: Shape, row_axes: Shape) -> Tracer:
    known = INT64 if dtype == UINT64 else np.dtype(dtype.name)
    storage = known if known in _PROGRAM_DTYPES else FLOAT64
    made = Tracer(trace, -1, shape, row_axes, dtype.kind.replace("u", "i"), storage)
    made.integer_dtype = np.dtype(dtype.name) if made.kind == "i" else INT64
    return made


def from_program_type(trace: Trace, value: int, dtype: np.dtype[Any], shape: Shape, row_axes: Shape) -> Tracer:
    """The tracer for a value that is as `program_type` says."""
    made = _stored_as_program_type(trace, dtype, shape, row_axes)
    is_bytes = made.storage is FLOAT64 and dtype != FLOAT64
    made.value = trace.emit("decode", [value], like=np.empty(1, dtype))[0] if is_bytes else value
    return made


def owner_of(array: Array) -> object:
    """What owns its memory, if that is a component's."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base if isinstance(base, core.Lock | mmap.mmap) or core.owns_zero_bytes(base) else None


def is_parameter(view: Any) -> bool:
    owner = owner_of(view)
    return isinstance(owner, core.Store) and view.flags.c_contiguous and np.may_share_memory(view, owner.values)


def read_rows(trace: Trace, view: Any, indices: Tracer | None = None) -> Tracer:
    """A copy of the view, or of `view[indices]`, as it is at this point of each call."""
    shape = view.shape if indices is None else (*indices.shape, *view.shape[1:])
    layout = Tracer(trace, -1, shape, leading_axes(shape))
    dtype, width = program_type(view.dtype, layout.width)
    inputs = [] if indices is None else [indices.value]
    (value,) = trace.effect("read", inputs, 1, view=view, dtype=dtype, rows=layout.rows, width=width)
    return from_program_type(trace, value, view.dtype, shape, layout.row_axes)


def _read_now(trace: Trace, view: Any) -> Tracer:
    if not is_parameter(view):
        return read_rows(trace, view)
    memory = live(trace, view)
    return memory.like(trace.copy_of(memory.value))  # with a gradient, if it is a whole parameter


def _in_place(trace: Trace, view: Array) -> Tracer:
    """For a function that changes no component, and so needs no copy of one."""
    storage = INT64 if view.dtype == UINT64 else np.dtype(view.dtype.name)
    made = Tracer(trace, trace.memory(view.view(storage)), view.shape, (), view.dtype.kind.replace("u", "i"), storage)
    made.integer_dtype = np.dtype(view.dtype.name) if made.kind == "i" else INT64
    made.is_array = made.is_read_only = True
    return made


def _of_component(trace: Trace, view: Any, owner: object) -> Tracer:
    """It is read where it is used."""
    if isinstance(current := view if owner is None else residency.current_view(view), DeviceArray):
        trace.devices.append(current._device)
    if isinstance(owner, core.Lock):
        trace.use(owner, view.dtype if isinstance(owner, core.Store) else None)
    if trace.is_mapped and isinstance(view, np.ndarray) and view.flags.c_contiguous and view.dtype.char not in "eFD":
        return _in_place(trace, view)
    if is_parameter(view):
        made = Tracer(trace, -1, view.shape, ())
    else:
        program_type(view.dtype, 1)  # for its error
        made = _stored_as_program_type(trace, view.dtype, view.shape, leading_axes(view.shape))
    made.source, made.read_source = view, functools.partial(_read_now, trace, view)
    made.is_read_only = not isinstance(view, np.ndarray) or not view.flags.writeable
    made.is_array, made.writes = True, 1  # so that it starts out of date
    return made


def snapshot(trace: Trace, view: Array) -> Tracer:
    """A component's view, with the numbers that it has at this point."""
    made = constant(trace, view)
    value, made.snapshot_of = made.value, trace.writes.get(id(owner_of(view)), 0)
    made.value = value
    return made


def is_current(x: Tracer) -> bool:
    """For a snapshot: whether its component still has these numbers."""
    assert isinstance(x.source, np.ndarray)
    return x.scope is x.trace.scope and x.snapshot_of == x.trace.writes.get(id(owner_of(x.source)), 0)


def unread_source(x: Tracer) -> Array | None:
    """The component's view that it is, if that is on the CPU and a part of it may as well be read from there."""
    view = x.source
    if not isinstance(view, np.ndarray) or is_parameter(view) or residency.current_view(view) is not view:
        return None
    if x.trace.is_mapped:
        return None
    return view if (x.is_out_of_date if x.snapshot_of is None else is_current(x)) else None


def constant(trace: Trace, given: Any) -> Tracer:
    """A tracer for anything: a copy of an array or a number, but a component's view as it is at each call."""
    if isinstance(given, Tracer):
        given.trace.require_open()
        if given.trace is not trace:
            raise ValueError("jit: a tracer has escaped from a function that another thread is tracing.")
        return given
    if isinstance(given, DeviceArray) and given.size:
        host = given._host_view
        return _of_component(trace, given, None) if host is None else constant(trace, host)
    if holds_a_tracer(given):
        return FUNCTIONS[np.stack]([constant(trace, item) for item in given])
    array = np.array(given) if isinstance(given, int | float) else _checks.array("jit", "an operand", given)
    if not array.size:
        raise ValueError(f"jit: an array has shape {array.shape}, expected at least one number.")
    owner = owner_of(array) if trace is active.trace else None
    if owner is not None:
        return _of_component(trace, array, owner)
    kind = {"u": "i", "O": "f"}.get(array.dtype.kind, array.dtype.kind)  # an object is an integer beyond int64
    made = Tracer(trace, -1, array.shape, (), kind)
    if kind == "i":
        made.integer_dtype, made.largest = np.dtype(array.dtype.name), max(-int(array.min()), int(array.max()))
        made.storage, made.python_int = (
            FLOAT64 if made.largest < 2**53 else INT64,
            given if type(given) is int else None,
        )
    if array.dtype.metadata == PRECISE.metadata:
        made.storage = PRECISE
    elif trace.keeps_dtypes and kind != "f" and array.itemsize < 8 and array.size > 1:
        made.storage = made.dtype
    made.value = trace.constant(array.copy(), made.storage, made.rows)
    return made


def python_float(trace: Trace, number: float) -> Tracer:
    made = Tracer(trace, trace.constant(np.array(number), FLOAT64, 1), (), (), "f", FLOAT64)
    made.is_python_float = True
    return made


def as_traced(view: Array) -> Any:
    """What a component gives for one of its views: in a trace, a tracer, and on a GPU a DeviceArray."""
    return constant(active.trace, view) if active.trace and view.size else residency.current_view(view)
