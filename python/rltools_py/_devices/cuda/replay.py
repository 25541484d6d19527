"""CUDA's rules for a ReplayBuffer's writes and samples."""

from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda import generators
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Slot, buffer_slot
from rltools_py._devices.cuda.ops import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._native import core


def _rings(index: Any) -> tuple[Slot, Slot]:
    return buffer_slot(index.cursors, index.rings), buffer_slot(index.ends)


def _columns(buffer: Any) -> list[tuple[Slot, core.Role]]:
    """Those that are not empty, in the order of the ops' operands."""
    listed: list[tuple[str, Array, core.Role]] = buffer._storage.columns_with_roles()
    return [(buffer_slot(column, len(column)), role) for _, column, role in listed if column.size]


@decomposition("add_rows")
def _add_rows(graph: CudaGraph, *columns: int, buffer: Any, steps: int) -> list[int]:
    if len(columns) > len(_columns(buffer)):
        raise ValueError(f"{graph.call}: a buffer's mask cannot be used on {graph.gpu}.")
    return graph.cuda_op("add_rows", columns, buffer=buffer)


@rule("add_rows")
def _add_rows_rule(emit: Emitter, op: PlannedOp) -> None:
    """Each input has a row for each step of each ring."""
    index, columns = op.attributes["buffer"]._index, _columns(op.attributes["buffer"])
    flags = [given for given, (_, role) in zip(op.inputs, columns, strict=True) if role is core.Role.END]
    (cursors, ends), count = _rings(index), flags[0].matrix.rows
    rows, sizes = emit.matrix(np.int64, count, 1), (index.length, count // index.rings)
    emit.add(
        "place_rows", *flags, cursors, ends, rows, rows=index.rings, attributes=sizes, written=(cursors, ends, rows)
    )
    for given, (column, _) in zip(op.inputs, columns, strict=True):
        emit.add("move_rows", given, rows, column, rows=count, function=1, is_double=False)


@rule("sample")
def _sample(emit: Emitter, op: PlannedOp) -> None:
    call, buffer = op.attributes["call"], op.attributes["buffer"]
    if op.attributes["length"] > 1 or op.attributes["cross_episodes"] or "hindsight" in op.attributes:
        what = "hindsight" if "hindsight" in op.attributes else "a sequence"
        raise ValueError(op.error(f"{call}: {what} cannot be drawn on {emit.gpu}."))
    *taken, rows, discounts, weights, _, _ = op.outputs
    index, columns = buffer._index, [(*column, target) for column, target in zip(_columns(buffer), taken, strict=True)]
    ((rewards, summed),) = ((column, target) for column, role, target in columns if role is core.Role.REWARD)
    cursors, ends = _rings(index)
    words, last_rows, totals = emit.like(rows), emit.like(rows), emit.matrix(np.int64, index.rings, 1)
    empty = emit.gpu.fault(f"{call}: the buffer is empty, expected at least one step.")
    emit.add("count_rows", cursors, totals, attributes=[index.rings], fault=empty, blocks=1)
    generators.draw(emit, index.random, generators.WORDS, words)
    results = rows, last_rows, summed, discounts
    emit.add(
        "pick_rows",
        *(words, cursors, totals, ends, rewards, op.inputs[0], *results),
        is_double=discounts.dtype == FLOAT64,
        attributes=(index.rings, index.length, op.attributes["n_step"]),
        fault=emit.gpu.fault(f"{call}: gamma is out of range, expected a number from 0 to 1."),
        written=results,
    )
    emit.copy(emit.constant(1, weights.dtype), weights)
    for column, role, target in columns:
        if role is not core.Role.REWARD:
            emit.add("move_rows", column, rows if role is core.Role.START else last_rows, target, is_double=False)
