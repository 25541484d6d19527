"""Brings stand-ins, arrays and numbers to one layout, by NumPy's rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace.stand_in import Shape, StandIn, constant
from rltools_py._trace.trace import FLOAT64, Held


def stand_ins(operands: Sequence[Any]) -> list[StandIn]:
    trace = next(x.trace for x in operands if isinstance(x, StandIn))
    return [constant(trace, x) for x in operands]


def joint_kind(operands: Sequence[StandIn]) -> tuple[str, Held]:
    """The kind of a result of them all, and what it is worked out in."""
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


def with_ndim(x: StandIn, ndim: int) -> StandIn:
    added = ndim - x.ndim
    return x.like(x.value, (1,) * added + x.shape, tuple(axis + added for axis in x.row_axes)) if added else x


def joint_rows(operands: Sequence[StandIn]) -> Shape:
    """The row axes of the largest that has any. The choice changes the speed alone."""
    return max(operands, key=lambda x: x.size if x.row_axes else 0).row_axes


def fitted(x: StandIn, shape: Shape, row_axes: Shape) -> StandIn:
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


def expanded(x: StandIn, shape: Shape, row_axes: Shape) -> StandIn:
    """`x` broadcast in full."""
    x = fitted(with_ndim(x, len(shape)).workable(), shape, x.like(x.value, shape, row_axes).row_axes)
    result = x.like(x.value, shape, row_axes)
    if x.width != result.width:
        result.value = result.op("select", attributes=[0] * result.width)
    if x.rows != result.rows:
        result.value = result.op("repeat_rows", attributes=[result.rows])
    return result


def elementwise(name: str, operands: Sequence[StandIn], kind: str, held: Held) -> StandIn:
    """The op on operands that are converted to `held`. Its result is of that kind."""
    shape = joint_shape([x.shape for x in operands])
    alike = [with_ndim(x.held_as(held), len(shape)) for x in operands]
    row_axes = joint_rows(alike)
    first, *others = (fitted(x, shape, row_axes) for x in alike)
    return StandIn(first.trace, first.op(name, *others), shape, row_axes, kind, held)
