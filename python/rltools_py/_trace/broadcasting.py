"""Brings tracers, arrays and numbers to one dtype and one layout, by NumPy 2's rules."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.operands import constant, python_float
from rltools_py._trace.trace import BITS, BOOL, FLOAT64, INT64, PRECISE, UINT8, StorageDtype
from rltools_py._trace.tracer import Shape, Tracer

_ON_BYTES = ("minimum", "maximum", "equal", "not_equal", "less", "less_equal", "where")
_FEWEST_BYTES = 16  # see ops/bytes.cpp


def tracers(operands: Sequence[Any]) -> list[Tracer]:
    trace = next(x.trace for x in operands if isinstance(x, Tracer))
    if any(isinstance(x, Tracer) and x.is_python_float for x in operands):
        operands = [python_float(trace, x) if isinstance(x, float) else x for x in operands]
    return [constant(trace, x) for x in operands]


def joint_integers(operands: Sequence[Tracer]) -> np.dtype[Any]:
    """The dtype that integers and bools give together. Python's integers take on that of the others."""
    dtypes = [x.integer_dtype for x in operands if x.kind == "i" and x.python_int is None]
    return functools.reduce(np.promote_types, dtypes) if dtypes else INT64


def float_storage(operands: Sequence[Tracer]) -> StorageDtype:
    floats = [x for x in operands if x.kind == "f"]
    if any(x.storage is PRECISE for x in floats):
        return PRECISE
    return FLOAT64 if floats and all(x.is_python_float for x in floats) else None


def joint_kind(operands: Sequence[Tracer]) -> tuple[str, StorageDtype]:
    """The kind of their joint result, and the dtype that it is computed in."""
    kind = max((x.kind for x in operands), key="bif".index)
    if kind == "i" and joint_integers(operands).kind != "f":  # as it is for uint64 with int64
        return kind, FLOAT64
    return kind.replace("i", "f"), float_storage(operands)


def joint_storage(operands: Sequence[Tracer]) -> tuple[str, StorageDtype]:
    """The same for an op that only moves numbers, and so can keep all 64 bits of an integer."""
    kind, storage = joint_kind(operands)
    return kind, BITS if kind == "i" and any(x.has_all_bits for x in operands) else storage


def moving_storage(operands: Sequence[Tracer]) -> tuple[str, StorageDtype]:
    """The same, but where the trace keeps dtypes, that of an operand which has the result's."""
    kind, storage = joint_storage(operands)
    dtype = BOOL if kind == "b" else joint_integers(operands)
    own = [x.storage for x in operands if x.trace.keeps_dtypes and x.is_in_own_dtype and x.dtype == dtype]
    return kind, own[0] if own and kind != "f" else storage


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    ndim = max(map(len, shapes))
    joint = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size != 1 and joint[axis] not in (1, size):
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
            joint[axis] = joint[axis] if size == 1 else size
    return tuple(joint)


def with_ndim(x: Tracer, ndim: int) -> Tracer:
    added = ndim - x.ndim
    return x.like(x.value, (1,) * added + x.shape, tuple(axis + added for axis in x.row_axes)) if added else x


def joint_rows(operands: Sequence[Tracer]) -> Shape:
    """The row axes of the largest that has any. The choice changes the speed alone."""
    return max(operands, key=lambda x: x.size if x.row_axes else 0).row_axes


def fitted(x: Tracer, shape: Shape, row_axes: Shape) -> Tracer:
    """`x` as an elementwise op takes it for such a result. The op itself repeats one row, or one column."""
    own_rows = tuple(axis for axis in row_axes if x.shape[axis] != 1)
    if own_rows and own_rows != row_axes:
        flat = x.with_rows(())
        order = [*row_axes, *(axis for axis in range(x.ndim) if axis not in row_axes)]
        wider = tuple(shape[axis] if axis in row_axes else size for axis, size in enumerate(x.shape))
        repeated = flat.viewed([flat.strides[axis] for axis in order], tuple(wider[axis] for axis in order), ())
        x, own_rows = repeated.like(-1, wider, row_axes), row_axes
        x.value = repeated.op("reshape", rows=x.rows)
    x = x.with_rows(own_rows)
    row_shape = tuple(1 if axis in row_axes else size for axis, size in enumerate(shape))
    if x.width == 1 or x.row_shape == row_shape:
        return x
    return x.viewed(x.strides, shape if own_rows else row_shape, own_rows)


def broadcast(x: Tracer, shape: Shape, row_axes: Shape | None = None) -> Tracer:
    """`x` repeated in full. By default its rows stay what they are."""
    if x.ndim > len(shape) or joint_shape([x.shape, shape]) != shape:
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to {shape}")
    x = with_ndim(x, len(shape)).movable()
    row_axes = x.like(x.value, shape, row_axes).row_axes
    x = fitted(x, shape, row_axes)
    result = x.like(x.value, shape, row_axes)
    if x.width != result.width:
        result.value = result.op("view", offset=0, sizes=[result.width], strides=[0])
    if x.rows != result.rows:
        result.value = result.op("repeat_rows", rows=result.rows)
    return result


def expanded(x: Tracer, shape: Shape, row_axes: Shape) -> Tracer:
    """The same, in the floats that its kind is computed in."""
    return broadcast(x.promoted(), shape, row_axes)


def has_bytes(x: Tracer) -> bool:
    return x.trace.keeps_dtypes and (x.storage is BOOL or x.storage is UINT8)


def _stays_in_bytes(name: str, operands: Sequence[Tracer], kind: str, shape: Shape) -> bool:
    def fits(x: Tracer) -> bool:
        return x.kind == "b" or (x.kind == "i" and (x.dtype == UINT8 or x.python_int in range(256)))

    return (
        any(has_bytes(x) and x.size > 1 for x in operands)
        and name in _ON_BYTES
        and math.prod(shape) >= _FEWEST_BYTES
        and all(map(fits, operands))
        and (kind == "b" or joint_integers(operands) == UINT8)
    )


def _on_bytes(name: str, operands: Sequence[Tracer], kind: str, shape: Shape) -> Tracer:
    converted = [with_ndim(x.cast(BOOL if x.kind == "b" else UINT8), len(shape)) for x in operands]
    first, *others = (fitted(x, shape, ()) for x in converted)
    storage = BOOL if kind == "b" else UINT8
    made = Tracer(first.trace, first.op(f"byte_{name}", *others, dtype=storage), shape, (), kind, storage)
    made.integer_dtype = UINT8 if kind == "i" else INT64
    return made


def elementwise(name: str, operands: Sequence[Tracer], kind: str, storage: StorageDtype) -> Tracer:
    """The op on operands that are converted to `storage`. Its result is of that kind."""
    shape = joint_shape([x.shape for x in operands])
    if _stays_in_bytes(name, operands, kind, shape):
        return _on_bytes(name, operands, kind, shape)
    is_condition = [name == "where" and index == 0 and storage is BITS for index in range(len(operands))]
    converted = [x.cast(FLOAT64 if flag else storage) for x, flag in zip(operands, is_condition, strict=True)]
    alike = [with_ndim(x, len(shape)) for x in converted]
    row_axes = joint_rows(alike)
    first, *others = (fitted(x, shape, row_axes) for x in alike)
    storage = FLOAT64 if storage is PRECISE and kind != "f" else storage
    made = Tracer(first.trace, first.op(name, *others), shape, row_axes, kind, storage)
    if kind == "i":
        made.integer_dtype = joint_integers(operands)
    made.is_python_float = kind == "f" and not shape and storage is float_storage(operands) is FLOAT64
    return made


def in_float64(name: str, *operands: Tracer | float) -> Tracer:
    """The same in float64, whatever the trace's dtype."""
    trace = next(x.trace for x in operands if isinstance(x, Tracer))
    return elementwise(name, [x if isinstance(x, Tracer) else python_float(trace, x) for x in operands], "f", FLOAT64)


def checked(x: Tracer, is_valid: Any, message: str) -> Tracer:
    """`x`, but a call raises a ValueError unless all of `is_valid`, which broadcasts to it, is true."""
    x = x if x.storage is FLOAT64 else x.promoted()
    flags = broadcast(constant(x.trace, is_valid).cast(x.storage), x.shape, x.row_axes)
    return x.like(x.op("checked", flags, message=f"{message} {x.trace.source_line()}".rstrip()))
