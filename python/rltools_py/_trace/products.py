"""Matrix products and norms, on tracers."""

from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace.broadcasting import tracers
from rltools_py._trace.reductions import axes_of, root
from rltools_py._trace.tracer import FUNCTIONS, Tracer, constant


def as_rows(x: Tracer) -> Tracer:
    """Floats whose rows are the last axis. The other axes keep their order in memory."""
    leading = range(x.ndim - 1)
    order = [axis for axis in x.row_axes if axis in leading] + [axis for axis in leading if axis not in x.row_axes]
    return x.astype(float).promoted().with_rows(tuple(order))


def matmul(a: Any, b: Any) -> Any:
    x, y = tracers([a, b])
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise ValueError(f"matmul: the shapes {x.shape} and {y.shape} do not fit")
    if y.ndim == 2 and "f" in (x.kind, y.kind) and not x.trace.is_mapped:
        rows, weights = as_rows(x), y.astype(float).promoted().T.with_rows(())
        value = rows.op(
            "dense",
            weights,
            constant(x.trace, np.zeros(y.shape[1])),
            activation=core.Activation.IDENTITY,
            bfloat16=False,
        )
        return rows.like(value, (*x.shape[:-1], y.shape[1]))
    total = (x * y).sum(-1) if y.ndim == 1 else (x[..., None] * (y if x.ndim == 1 else y[..., None, :, :])).sum(-2)
    return total > 0 if x.kind == y.kind == "b" else total


def dot(a: Any, b: Any) -> Any:
    x, y = tracers([a, b])
    if y.ndim > 2:
        raise TypeError("jit: np.dot of more than two axes cannot be traced. Use @.")
    return matmul(x, y) if x.ndim and y.ndim else x * y


def norm(x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = len(axes_of(x.ndim, axis)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        return root(np.square(x.astype(float)).sum(axis, keepdims=keepdims))
    if not is_vector or isinstance(ord, str):
        raise TypeError(f"jit: np.linalg.norm with ord={ord!r} cannot be traced on these axes.")
    sizes: Any = np.abs(x.astype(float))
    if abs(ord) == np.inf:
        return (sizes.max if ord > 0 else sizes.min)(axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, keepdims=keepdims).astype(float)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


FUNCTIONS |= {np.matmul: matmul, np.dot: dot, np.linalg.norm: norm}
