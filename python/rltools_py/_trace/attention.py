"""`rlt.attention`."""

import math
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._trace.broadcasting import expanded, joint_rows, tracers, with_ndim
from rltools_py._trace.functions import numbers, operand
from rltools_py._trace.jit import Jit
from rltools_py._trace.trace import untraced
from rltools_py._trace.tracer import Shape, Tracer


def _leading_shape(q: Any, k: Any, v: Any, mask: Any) -> Shape:
    """That of the result, before its queries."""
    shapes = f"q, k and v have the shapes {q.shape}, {k.shape} and {v.shape}"
    fits = min(q.ndim, k.ndim, v.ndim) >= 2 and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2]
    if not fits or not all((*q.shape[-2:], *v.shape[-2:])):
        raise ValueError(
            f"attention: {shapes}, expected (..., queries, depth), (..., keys, depth), (..., keys, width)."
        )
    try:
        leading = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    except ValueError:
        raise ValueError(f"attention: {shapes}, whose leading axes do not broadcast.") from None
    scores = (*leading, q.shape[-2], k.shape[-2])
    if mask is not None:
        pairs = zip(mask.shape[::-1], scores[::-1], strict=False)
        if mask.ndim > len(scores) or any(own not in (1, size) for own, size in pairs):
            raise ValueError(f"attention: mask has shape {mask.shape}, expected it to broadcast to {scores}.")
    return leading


def _mask_operand(mask: Any, leading: Shape, keys: int, row_axes: Shape) -> tuple[Tracer, dict[str, bool]]:
    """The mask as the op takes it, repeated no more than it must be, and the attributes that say how."""
    added: Any = np.where(mask, 0.0, -np.inf) if mask.kind == "b" else mask
    added = with_ndim(added, len(leading) + 2).swapaxes(-1, -2)
    varies = [axis for axis in range(len(leading)) if added.shape[axis] != 1]
    per_row, per_head = any(axis in row_axes for axis in varies), any(axis not in row_axes for axis in varies)
    sizes = [size if (per_row if axis in row_axes else per_head) else 1 for axis, size in enumerate(leading)]
    laid_out = expanded(added, (*sizes, keys, added.shape[-1]), row_axes)
    return laid_out, {"mask_per_head": per_head, "mask_per_query": added.shape[-1] > 1}


def _traced(q: Any, k: Any, v: Any, mask: Any, causal: bool) -> Any:
    leading = _leading_shape(q, k, v, mask)
    q, k, v, *masks = tracers([q, k, v] if mask is None else [q, k, v, mask])
    factors = [with_ndim(each, len(leading) + 2) for each in (q, k, v)]
    row_axes = tuple(axis for axis in joint_rows(factors) if axis < len(leading)) or (0,)[: len(leading)]
    first, *others = (expanded(each, (*leading, *each.shape[-2:]), row_axes) for each in factors)
    attributes = {"queries": q.shape[-2], "keys": k.shape[-2], "heads": 1, "depth": q.shape[-1], "causal": causal}
    if masks:
        added, layout = _mask_operand(masks[0], leading, k.shape[-2], first.row_axes)
        others, attributes = [*others, added], attributes | layout
    return first.like(first.op("attention", *others, **attributes), (*leading, q.shape[-2], v.shape[-1]))


_on_arrays = Jit(_traced, name="attention")


def attention(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, *, mask: ArrayLike | None = None, causal: bool = False
) -> Array:
    """Works out `softmax(q @ k.mT / sqrt(depth) + mask) @ v`, as torch's `scaled_dot_product_attention` does.

    The leading axes, such as the batch and the heads, broadcast.

    Args:
        q: The queries, `[..., queries, depth]`.
        k: The keys, `[..., keys, depth]`.
        v: The values, `[..., keys, width]`.
        mask: Broadcasts to `[..., queries, keys]`. Bools say which keys a query may see, and floats are added to the
            scores.
        causal: Lets query i see only the keys up to i.

    Returns:
        `[..., queries, width]`. A query that may see nothing gives zeros.
    """
    factors = numbers("attention", "q", q), numbers("attention", "k", k), numbers("attention", "v", v)
    given = None if mask is None else operand("attention", "mask", mask)
    if given is not None and (given.kind if isinstance(given, Tracer) else given.dtype.kind) not in "bf":
        raise TypeError("attention: mask holds integers, expected bools for what may be seen, or floats to add.")
    is_causal = _checks.flag("attention", "causal", causal)
    if any(isinstance(x, Tracer) for x in (*factors, given)):
        return _traced(*factors, given, is_causal)
    leading, dtype = _leading_shape(*factors, given), np.result_type(*factors)
    if not math.prod(leading):
        return np.empty((*leading, factors[0].shape[-2], factors[2].shape[-1]), dtype)
    added = given if given is None or given.dtype == bool else given.astype(dtype)
    with untraced():
        return _on_arrays(*(x.astype(dtype, copy=False) for x in factors), added, is_causal)
