"""Matrix products, on tracers."""

import math
import string
from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace.broadcasting import (
    expanded,
    joint_integers,
    joint_kind,
    joint_rows,
    joint_shape,
    tracers,
    with_ndim,
)
from rltools_py._trace.operands import constant
from rltools_py._trace.reductions import axes_of
from rltools_py._trace.shapes import moveaxis
from rltools_py._trace.trace import PRECISE
from rltools_py._trace.tracer import FUNCTIONS, Tracer


def as_rows(x: Tracer) -> Tracer:
    """The trace's floats, whose rows are the last axis. The other axes keep their order in memory."""
    leading = range(x.ndim - 1)
    order = [axis for axis in x.row_axes if axis in leading] + [axis for axis in leading if axis not in x.row_axes]
    return x.astype(float).cast(None).with_rows(tuple(order))


def _transposed(x: Tracer) -> Tracer | None:
    """`x.mT`, if `x` was made from that."""
    return x.view.base if x.view and x.view.axes == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) else None


def _by_one_matrix(x: Tracer, y: Tracer) -> Tracer:
    """As a dense layer, whose weights all rows share."""
    given = _transposed(y)
    rows, weights = as_rows(x), (y.T if given is None else given).astype(float).promoted().with_rows(())
    biases = constant(x.trace, np.zeros(y.shape[1]))
    value = rows.op("dense", weights, biases, activation=core.Activation.IDENTITY, bfloat16=False)
    return rows.like(value, (*x.shape[:-1], y.shape[1]))


def _batched(x: Tracer, y: Tracer) -> Tracer:
    batch, given = joint_shape([x.shape[:-2], y.shape[:-2]]), _transposed(y)
    factors = [with_ndim(each, len(batch) + 2) for each in (x, y if given is None else given)]
    row_axes = tuple(axis for axis in joint_rows(factors) if axis < len(batch)) or (0,)[: len(batch)]
    left, right = (expanded(each, (*batch, *each.shape[-2:]), row_axes) for each in factors)
    sizes = {"lines": x.shape[-2], "depth": x.shape[-1], "columns": y.shape[-1]}
    value = left.op("matmul", right, **sizes, transpose_a=False, transpose_b=given is not None)
    return left.like(value, (*batch, x.shape[-2], y.shape[-1]))


def _sum_of_products(x: Any, y: Any, axis: Any) -> Any:
    """In the factors' dtype, as all of NumPy's products are."""
    kind = joint_kind([x, y])[0]
    if kind != "i":
        return (x * y).sum(axis) if kind == "f" else (x & y).any(axis)
    return (x.astype(int) * y.astype(int)).sum(axis).astype(joint_integers([x, y]))


def matmul(a: Any, b: Any) -> Any:
    x, y = tracers([a, b])
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise ValueError(f"matmul: the shapes {x.shape} and {y.shape} do not fit")
    if y.ndim == 1:
        return _sum_of_products(x, y, -1)
    kind, storage = joint_kind([x, y])
    if storage is PRECISE:
        x, y = (each.astype(float).cast(PRECISE) for each in (x, y))
    elif y.ndim == 2 and kind == "f" and x.trace.can_share(y.value):
        return _by_one_matrix(x, y)
    if x.ndim == 1:
        return matmul(x[None], y)[..., 0, :].copy()
    if kind == "f":
        return _batched(*(each if each.kind == "f" else each.astype(float) for each in (x, y)))
    return _batched(x.astype(int), y.astype(int)).astype(bool if kind == "b" else joint_integers([x, y]))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = tracers([a, b])
    given = (list(range(-axes, 0)), list(range(axes))) if isinstance(axes, int | np.integer) else axes
    first, second = axes_of(x.ndim, given[0]), axes_of(y.ndim, given[1])
    if [x.shape[axis] for axis in first] != [y.shape[axis] for axis in second]:
        raise ValueError(f"tensordot: the shapes {x.shape} and {y.shape} do not fit on the axes {axes}")
    left, right = moveaxis(x, first, range(-len(first), 0)), moveaxis(y, second, range(len(second)))
    kept, columns = left.shape[: x.ndim - len(first)], right.shape[len(second) :]
    return matmul(left.reshape(*kept, -1), right.reshape(-1, math.prod(columns))).reshape((*kept, *columns)).copy()


def dot(a: Any, b: Any) -> Any:
    x, y = tracers([a, b])
    return tensordot(x, y, (-1, -2)) if x.ndim and y.ndim > 2 else matmul(x, y) if x.ndim and y.ndim else x * y


def inner(a: Any, b: Any) -> Any:
    x, y = tracers([a, b])
    return dot(x, y) if not x.ndim or y.ndim < 2 else tensordot(x, y, (-1, -1))


def vecdot(a: Any, b: Any, *, axis: int = -1) -> Any:
    x, y = (moveaxis(each, axis, -1) for each in tracers([a, b]))
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot: the vectors have {x.shape[-1]} and {y.shape[-1]} numbers")
    return _sum_of_products(x, y, -1)


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = (moveaxis(each, own, -1) for each, own in zip(tracers([a, b]), (axisa, axisb), strict=True))
    if (x.shape[-1], y.shape[-1]) != (3, 3):
        raise ValueError("jit: np.cross can be traced on vectors of 3. For 2, write a[0] * b[1] - a[1] * b[0].")
    return np.stack([x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def _subscripts(text: Any, operands: list[Tracer]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    if not isinstance(text, str):
        raise TypeError("jit: np.einsum can be traced with its subscripts as text.")
    given, arrow, wanted = text.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(operands) or set(text.replace("...", "").replace("->", "", 1)) - {
        *string.ascii_letters,
        *", ",
    }:
        raise ValueError(f"einsum: {text!r} is not the subscripts of {len(operands)} operands")
    counts = [max(x.ndim - len(term) + 3, 0) if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in text)[: max(counts)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, counts, strict=True)]
    once = "".join(sorted(letter for letter in set(given) - {*".,"} if given.count(letter) == 1))
    result = wanted.replace("...", spare) if arrow else spare + once
    is_whole = len(set(result)) == len(result) and set(spare) <= set(result) <= set("".join(terms))
    if [*map(len, terms)] != [x.ndim for x in operands] or not is_whole:
        raise ValueError(f"einsum: {text!r} does not fit the shapes {[x.shape for x in operands]}")
    return terms, result


def _only(x: Any, letters: str, needed: str) -> tuple[Any, str]:
    """With the diagonal of each repeated letter, and the sum over those that are not needed."""
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            first, last = letters.index(letter), letters.rindex(letter)
            if x.shape[first] != x.shape[last]:
                raise ValueError(f"einsum: the axes of {letter!r} differ in an operand of shape {x.shape}")
            x, letters = (
                x.diagonal(0, first, last),
                letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter,
            )
    summed = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
    return x.sum(summed, dtype=x.dtype) if summed else x, "".join(letter for letter in letters if letter in needed)


def _contracted(x: Any, left: str, y: Any, right: str, needed: str) -> tuple[Any, str]:
    """As one batched product."""
    shared = [letter for letter in left if letter in right]
    batch, depth = [each for each in shared if each in needed], [each for each in shared if each not in needed]
    lines, columns = [each for each in left if each not in shared], [each for each in right if each not in shared]
    sizes = dict(zip(left, x.shape, strict=True))
    for letter, size in zip(right, y.shape, strict=True):
        (sizes[letter],) = joint_shape([(sizes.get(letter, 1),), (size,)])

    def matrices(factor: Any, letters: str, first: list[str], second: list[str]) -> Any:
        order = [*batch, *first, *second]
        moved = factor.transpose([*map(letters.index, order)])
        moved = np.broadcast_to(moved, [sizes[each] for each in order])
        return moved.reshape(*moved.shape[: len(batch)], math.prod(sizes[each] for each in first), -1)

    first, second = matrices(x, left, lines, depth), matrices(y, right, columns, depth)
    is_plain = not depth or not (lines or columns)
    product = _sum_of_products(first[..., None, :], second[..., None, :, :], -1) if is_plain else first @ second.mT
    result = "".join([*batch, *lines, *columns])
    return product.reshape([sizes[each] for each in result]), result


def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """From left to right."""
    factors = tracers([subscripts, *operands]) if isinstance(subscripts, Tracer) else tracers(operands)
    terms, result = _subscripts(subscripts, factors)
    x, letters = _only(factors[0], terms[0], result + "".join(terms[1:]))
    for index in range(1, len(terms)):
        later = result + "".join(terms[index + 1 :])
        x, letters = _contracted(x, letters, *_only(factors[index], terms[index], letters + later), later)
    x = x.transpose([*map(letters.index, result)])
    return x if len(terms) == 1 and result else x.like(x.value)  # of one operand, NumPy gives a view


FUNCTIONS |= {
    np.matmul: matmul,
    np.dot: dot,
    np.inner: inner,
    np.tensordot: tensordot,
    np.cross: cross,
    np.einsum: einsum,
}
FUNCTIONS[np.outer] = lambda a, b: np.multiply.outer(*(each.ravel() for each in tracers([a, b])))
FUNCTIONS[getattr(np, "vecdot", "vecdot")] = vecdot  # since NumPy 2
