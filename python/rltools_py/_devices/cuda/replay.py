"""CUDA's rules for a ReplayBuffer's writes and samples."""

from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda import generators
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Slot, buffer_slot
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
    if "hindsight" in op.attributes:
        raise ValueError(op.error(f"{call}: hindsight cannot be drawn on {emit.gpu}."))
    index, stored, (length, crosses) = buffer._index, _columns(buffer), op.sizes("length", "cross_episodes")
    columns = [(*column, target) for column, target in zip(stored, op.outputs, strict=False)]
    indices, discounts, weights, _, _, *is_first = op.outputs[len(stored) :]
    ((rewards, summed),) = ((column, target) for column, role, target in columns if role is core.Role.REWARD)

    (cursors, ends), totals, chosen = _rings(index), emit.matrix(np.int64, index.rings, 1), emit.like(indices)
    problem = f"holds no whole window of length {length}" if length > 1 else "is empty, expected at least one step"
    empty = emit.gpu.fault(f"{call}: the buffer {problem}.")
    emit.add("count_rows", cursors, totals, attributes=[length], fault=empty, blocks=1)
    starts, sizes, is_any_start = (cursors, totals, ends), (index.rings, index.length, length), crosses or length == 1
    if is_any_start:
        generators.draw(emit, index.random, generators.WORDS, chosen)
    else:
        written = buffer_slot(index.random), chosen
        emit.add("pick_windows", *starts, *written, attributes=sizes, fault=empty, written=written, blocks=1)

    rows, last_rows = (emit.matrix(np.int64, discounts.rows, 1) for _ in range(2))
    results = indices, rows, last_rows, *(is_first or [emit.matrix(bool, rows.rows, 1)]), summed, discounts
    emit.add(
        "pick_rows",
        *(*starts, chosen, rewards, op.inputs[0], *results),
        function=int(is_any_start),
        is_double=discounts.dtype == FLOAT64,
        attributes=(*sizes, *op.sizes("n_step", "time_first")),
        fault=emit.gpu.fault(f"{call}: gamma is out of range, expected a number from 0 to 1."),
        written=results,
    )
    emit.copy(emit.constant(1, weights.dtype), weights)
    for column, role, target in columns:
        if role is not core.Role.REWARD:
            emit.add("move_rows", column, rows if role is core.Role.START else last_rows, target, is_double=False)
