"""`np.linalg`, on tracers."""

from typing import Any

import numpy as np

from rltools_py._trace.broadcasting import checked, joint_shape, tracers
from rltools_py._trace.reductions import axes_of, root
from rltools_py._trace.tracer import FUNCTIONS, Tracer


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
    return _power(_power(sizes, ord).sum(axis, keepdims=keepdims), 1 / ord)


def _power(x: Any, exponent: float) -> Any:
    """With a gradient of 0 at 0, as torch's norms have."""
    made: Any = np.where(x == 0, 0.0 if exponent > 0 else np.inf, np.where(x == 0, 1.0, x) ** exponent)
    return made.like(made.value)


def solve(a: Any, b: Any) -> Any:
    """By Gauss-Jordan elimination, with the largest number of each column as its pivot."""
    matrix, sides = (each.astype(float) for each in tracers([a, b]))
    if sides.ndim == 1:
        return solve(matrix, sides[:, None])[..., 0].copy()
    if matrix.ndim < 2 or sides.ndim < 2 or not matrix.shape[-1] == matrix.shape[-2] == sides.shape[-2]:
        raise np.linalg.LinAlgError(
            f"the shapes are {matrix.shape} and {sides.shape}, expected (..., n, n) and (..., n, k)"
        )
    batch, size = joint_shape([matrix.shape[:-2], sides.shape[:-2]]), matrix.shape[-1]
    rest: Any = np.concatenate([np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (matrix, sides)], -1)
    lines = np.arange(size)[:, None]
    for k in range(size):  # each step drops the column that it has cleared
        best = k + abs(rest[..., k:, :1]).argmax(-2, keepdims=True)
        pivot_line = np.take_along_axis(rest, best, -2)
        pivot = checked(pivot_line[..., :1], pivot_line[..., :1] != 0, "np.linalg: a matrix is singular.")  # type: ignore[arg-type]
        rest, scaled = np.where(lines == best, rest[..., k : k + 1, :], rest), pivot_line[..., 1:] / pivot
        rest = np.where(lines == k, scaled, rest[..., 1:] - rest[..., :1] * scaled)
    return rest


FUNCTIONS |= {np.linalg.norm: norm, np.linalg.solve: solve}
FUNCTIONS[np.linalg.inv] = lambda a: solve(a, np.eye(a.shape[-1] if a.ndim else 1))
