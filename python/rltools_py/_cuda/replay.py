"""A ReplayBuffer's writes and draws on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._cuda import generators, homes
from rltools_py._cuda.code import Slot, slot_of
from rltools_py._cuda.lowering import FLOAT64, Emitter, Op

_REWARDS, _TERMINATED, _TRUNCATED = 2, 4, 5  # among the columns, in the order of rl/replay_row.h
_OUTCOMES = (3, 4, 5, 7, 9)  # which an n-step sample takes from its last step


def _rings(index: Any) -> tuple[Slot, Slot]:
    return slot_of(homes.on_device(index.cursors), index.rings), slot_of(homes.on_device(index.ends))


def _stored(column: Array) -> Slot:
    return slot_of(homes.on_device(column), len(column))


def write(index: Any, columns: Sequence[Array], emit: Emitter, op: Op) -> None:
    """The op has an input for each column that is not empty, with a row for each step of each ring."""
    (cursors, ends), flags = _rings(index), op.inputs[_TERMINATED : _TRUNCATED + 1]
    count = flags[0].matrix.rows
    rows, sizes = emit.matrix(np.int64, count, 1), (index.length, count // index.rings)
    emit.add(
        "place_rows", *flags, cursors, ends, rows, rows=index.rings, attributes=sizes, written=(cursors, ends, rows)
    )
    for given, column in zip(op.inputs, (column for column in columns if column.size), strict=True):
        emit.add("move_rows", given, rows, _stored(column), rows=count, function=1, is_double=False)


def sample(call: str, index: Any, columns: Sequence[Array], n_step: int, emit: Emitter, op: Op) -> None:
    """The op is as `sample` in bindings/python/effects.cpp."""
    *taken, rows, discounts, weights, _, _ = op.outputs
    cursors, ends = _rings(index)
    words, last_rows, totals = emit.like(rows), emit.like(rows), emit.matrix(np.int64, index.rings, 1)
    empty = emit.card.fault(f"{call}: the buffer is empty, expected at least one step.")
    emit.add("count_rows", cursors, totals, attributes=[index.rings], fault=empty, blocks=1)
    generators.draw(emit, index.random, generators.WORDS, words)
    results = rows, last_rows, taken[_REWARDS], discounts
    emit.add(
        "pick_rows",
        *(words, cursors, totals, ends, _stored(columns[_REWARDS]), op.inputs[0], *results),
        is_double=discounts.dtype == FLOAT64,
        attributes=(index.rings, index.length, n_step),
        fault=emit.card.fault(f"{call}: gamma is out of range, expected a number from 0 to 1."),
        written=results,
    )
    emit.copy(emit.constant(1, weights.dtype), weights)
    present = [(place, column) for place, column in enumerate(columns) if column.size]
    for (place, column), target in zip(present, taken, strict=True):
        if place != _REWARDS:
            emit.add("move_rows", _stored(column), last_rows if place in _OUTCOMES else rows, target, is_double=False)
