"""CUDA's rule for batched products, and attention on top of those."""

import math
from typing import Any

import numpy as np

from rltools_py._devices.cuda.emitter import Emitter, PlannedOp, rule
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.work import Gemm
from rltools_py._native import numpy_dtype

_MOST_IN_THE_TILE = 4096  # multiply-adds of one matrix. Larger ones are worth a call of cuBLAS


@rule("matmul")
def _matmul(emit: Emitter, op: PlannedOp) -> None:
    (a, b), (y,), (lines, depth, columns) = op.inputs, op.outputs, op.sizes("lines", "depth", "columns")
    transposes = op.attributes["transpose_a"], op.attributes["transpose_b"]
    if lines * depth * columns <= _MOST_IN_THE_TILE:
        strides = *((1, lines) if transposes[0] else (depth, 1)), *((depth, 1) if transposes[1] else (1, columns))
        return emit.add("matmul", a, b, y, attributes=(lines, depth, columns, *strides))
    a, b = (
        emit.own(a).as_rows(lines if transposes[0] else depth),
        emit.own(b).as_rows(depth if transposes[1] else columns),
    )
    with emit.own_output(y) as c:
        batch = y.rows * y.width // (lines * columns)
        emit.work.append(Gemm(a, b, c.as_rows(columns), (lines, columns, depth), transposes, False, emit.tf32, batch))


@decomposition("attention")
def _attention(
    graph: CudaGraph,
    q: int,
    k: int,
    v: int,
    mask: int | None = None,
    *,
    queries: int,
    keys: int,
    heads: int,
    depth: int,
    causal: bool,
    mask_per_head: bool = False,
    mask_per_query: bool = False,
) -> list[int]:
    """As bindings/ops/attention.cpp, but the scores of the whole batch exist at once: `[heads, keys, queries]`."""
    op, (dtype, _, width) = graph.op, graph.type(q)
    count = width // (queries * depth)
    value_depth = graph.type(v)[2] // (count * keys)

    def view(x: int, sizes: list[int], strides: list[int]) -> int:
        return op("view", x, offset=0, sizes=sizes, strides=strides)

    def swapped(x: int, outer: int, inner: int, size: int) -> int:
        """From `[sequences, outer, inner, size]` to `[sequences, inner, outer, size]`."""
        return view(x, [count // heads, inner, outer, size], [outer * inner * size, size, inner * size, 1])

    def product(a: int, b: int, lines: int, depth: int, columns: int, **transposes: Any) -> int:
        return op("matmul", a, b, lines=lines, depth=depth, columns=columns, **transposes)

    def of_each_query(function: str, x: int) -> int:
        return op(function, x, length=keys, inner=queries)

    q, k, v = swapped(q, queries, heads, depth), swapped(k, keys, heads, depth), swapped(v, keys, heads, value_depth)
    q = op("multiply", q, graph.number(dtype, 1 / math.sqrt(depth)))
    scores, shape = product(k, q, keys, depth, queries, transpose_a=False, transpose_b=True), [count, keys, queries]
    if mask is not None:
        line = queries if mask_per_query else 1
        scores = op("add", scores, view(mask, shape, [keys * line * mask_per_head, line, int(mask_per_query)]))
    if causal:
        is_ahead = np.tile(np.tri(keys, queries, -1, numpy_dtype(dtype)), (count, 1))
        scores = op("where", graph.constant(is_ahead, 1), graph.number(dtype, -math.inf), scores)

    # A query that may see nothing gets zeros.
    lowest, zero = graph.number(dtype, float(np.finfo(numpy_dtype(dtype)).min)), graph.number(dtype, 0)
    highest = op("stop_gradient", op("maximum", of_each_query("max", scores), lowest))
    weights = op("exp", op("subtract", scores, view(highest, shape, [queries, 0, 1])))
    total = of_each_query("sum", weights)
    total = view(op("add", total, op("equal", total, zero)), [count * queries, value_depth], [1, 0])
    sums = product(weights, v, queries, keys, value_depth, transpose_a=True, transpose_b=False)
    return [swapped(op("divide", sums, total), heads, queries, value_depth)]
