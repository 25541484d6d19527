"""New arrays that a traced function can write to."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._trace.broadcasting import broadcast, checked
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import PRECISE, active
from rltools_py._trace.tracer import FUNCTIONS, Tracer, holds_a_tracer, leading_axes
from rltools_py._types import DTypeLike


def array(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Makes a new array, as `np.array` does. Inside `jit`, it can be written to, and indexed by traced values.

    Typical uses are `rlt.array([a, b])`, `rlt.array(TABLE)[i]` and `rlt.array(np.zeros(n))`.

    Args:
        x: An array, a number, or a list, which may hold traced values.
        dtype: By default it follows from `x`.

    Returns:
        The array.
    """
    if not active.trace or (not holds_a_tracer(x) and not np.size(x)):
        return np.array(x, dtype)  # type: ignore[arg-type]
    made: Any = constant(active.trace, x)
    return (made if dtype is None else made.astype(dtype)).as_new_array()


def one_hot(indices: ArrayLike, count: int) -> Array:
    """Turns integers into rows of zeros with a single 1.

    Args:
        indices: `[...]`, each from 0 to below `count`.
        count: The width of a row.

    Returns:
        `[..., count]`. Outside `jit`, it is float32.
    """
    call, count = "one_hot", _checks.width("one_hot", "count", count)
    given: Any = array(indices)
    if given.dtype.kind not in "iu":
        raise TypeError(f"{call}: indices holds {given.dtype}, expected integers.")
    is_valid, expected = (given >= 0) & (given < count), f"integers from 0 to {count - 1}"
    if isinstance(given, Tracer):
        given = checked(given, is_valid, f"{call}: an index is out of range, expected {expected}.")
    elif not is_valid.all():
        raise _checks.wrong_value(call, "indices", given.tolist(), expected)
    return (given[..., None] == np.arange(count)).astype(np.float32)


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else dtype
    sizes = a.shape if shape is None else np.broadcast_to(False, shape).shape
    if not all(sizes):
        return np.empty(sizes, dtype)
    filling = constant(a.trace, fill_value).astype(dtype)
    if a.storage is PRECISE and filling.kind == "f":
        filling = filling.cast(PRECISE).astype(dtype)
    elif a.trace.keeps_dtypes and filling.kind != "f" and filling.dtype.itemsize < 8:
        filling = filling.cast(filling.dtype)
    made = broadcast(filling, sizes, a.row_axes if shape is None else leading_axes(sizes)).as_new_array()
    made.is_c_contiguous = shape is not None or a.is_c_contiguous  # NumPy keeps the order of its strides
    return made


def copy(a: Tracer, order: str = "K") -> Tracer:
    made = a.as_new_array()
    made.is_c_contiguous = order == "C" or (order != "F" and a.is_c_contiguous)
    return made


def _like(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For NumPy's `like=`."""
    return array(function(*arguments, **options))


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    return array(np.broadcast_to(array(fill_value, dtype), shape))


def _as_array(a: Any, dtype: Any = None) -> Any:
    return a.astype(dtype or a.dtype, copy=False) if isinstance(a, Tracer) else array(a, dtype)


FUNCTIONS |= {each: functools.partial(_like, each) for each in (np.zeros, np.ones, np.arange, np.eye, np.identity)}
FUNCTIONS |= {"array": array, np.array: array, np.asarray: _as_array, np.full: _full, np.empty: FUNCTIONS[np.zeros]}
FUNCTIONS |= {np.full_like: full_like, np.copy: copy}
FUNCTIONS[np.zeros_like] = FUNCTIONS[np.empty_like] = lambda a, dtype=None, *, shape=None: full_like(
    a, 0, dtype, shape=shape
)
FUNCTIONS[np.ones_like] = lambda a, dtype=None, *, shape=None: full_like(a, 1, dtype, shape=shape)
