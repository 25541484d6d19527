"""Brings tracers, arrays and numbers to one layout, by NumPy's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.trace import FLOAT64, StorageDtype
from rltools_py._trace.tracer import Shape, Tracer, constant


def tracers(operands: Sequence[Any]) -> list[Tracer]:
    trace = next(x.trace for x in operands if isinstance(x, Tracer))
    return [constant(trace, x) for x in operands]


def joint_kind(operands: Sequence[Tracer]) -> tuple[str, StorageDtype]:
    """The kind of their joint result, and the dtype that it is computed in."""
    kind = max((x.kind for x in operands), key="bif".index)
    return kind, FLOAT64 if kind == "i" else None


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    ndim = max(map(len, shapes))
    joint = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if size != 1 and joint[axis] not in (1, size):
                raise ValueError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
            joint[axis] = max(joint[axis], size)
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
        wider = tuple(shape[axis] if axis in row_axes else size for axis, size in enumerate(x.shape))
        x, own_rows = flat.selected(np.broadcast_to(flat.columns(), wider), wider, ()), row_axes
    x = x.with_rows(own_rows)
    row_shape = tuple(1 if axis in row_axes else size for axis, size in enumerate(shape))
    if x.width == 1 or x.row_shape == row_shape:
        return x
    return x.selected(np.broadcast_to(x.columns(), row_shape), shape if own_rows else row_shape, own_rows)


def expanded(x: Tracer, shape: Shape, row_axes: Shape) -> Tracer:
    """`x` broadcast in full."""
    x = fitted(with_ndim(x, len(shape)).promoted(), shape, x.like(x.value, shape, row_axes).row_axes)
    result = x.like(x.value, shape, row_axes)
    if x.width != result.width:
        result.value = result.op("select", columns=[0] * result.width)
    if x.rows != result.rows:
        result.value = result.op("repeat_rows", rows=result.rows)
    return result


def elementwise(name: str, operands: Sequence[Tracer], kind: str, storage: StorageDtype) -> Tracer:
    """The op on operands that are converted to `storage`. Its result is of that kind."""
    shape = joint_shape([x.shape for x in operands])
    alike = [with_ndim(x.cast(storage), len(shape)) for x in operands]
    row_axes = joint_rows(alike)
    first, *others = (fitted(x, shape, row_axes) for x in alike)
    return Tracer(first.trace, first.op(name, *others), shape, row_axes, kind, storage)


def in_float64(name: str, *operands: Tracer | float) -> Tracer:
    """The same in float64, whatever the trace's dtype."""
    trace = next(x.trace for x in operands if isinstance(x, Tracer))

    def exact(number: float) -> Tracer:
        return Tracer(trace, trace.constant(np.array(number), FLOAT64, 1), (), (), "f", FLOAT64)

    return elementwise(name, [x if isinstance(x, Tracer) else exact(x) for x in operands], "f", FLOAT64)
