"""CUDA's rules for the ops that read and write by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, is_a_components, rule
from rltools_py._devices.cuda.instructions import Instruction, Slot


def _out_of_bounds(emit: Emitter, length: int) -> int:
    return emit.gpu.fault(f"{emit.call}: an index is out of bounds for an axis of size {length}.", IndexError)


def _locate(
    emit: Emitter, index: Slot, sources: Any, shifts: Any, offsets: Slot, y: Slot, length: int, stride: int
) -> Instruction:
    tables = (emit.constant(each, np.int64) for each in (sources, shifts))
    fault = _out_of_bounds(emit, length)
    return emit.instruction(
        "locate", index, *tables, offsets, y, attributes=(length, stride), fault=fault, is_double=False
    )


@rule("take", "put")
def _take(emit: Emitter, op: PlannedOp) -> None:
    (x, indices), (length, inner) = op.inputs, op.sizes("length", "inner")
    if "shared" in op.attributes:
        return _put_into_one_table(emit, op)
    if op.attributes["blocks"] and inner > 1:
        indices = emit.like(indices, indices.width * inner)
        emit.select(op.inputs[1], np.arange(indices.width) // inner, indices)
    last = op.attributes["output_length"] if op.name == "put" else indices.width * length // x.width
    fault = _out_of_bounds(emit, last if op.name == "put" else length)
    emit.add(op.name, x, indices, *op.outputs, attributes=(length, inner, last), fault=fault)


def _put_into_one_table(emit: Emitter, op: PlannedOp) -> None:
    """As for an embedding's gradient. It sorts the indices, and touches only the rows that they name."""
    (d, indices), (total,) = op.inputs, op.outputs
    taken, inner, length = op.sizes("length", "inner", "output_length")
    block = inner if op.attributes["blocks"] else 1
    columns, lines = np.arange(indices.width), inner // block
    starts = emit.constant(columns // (taken * lines) * length * lines + columns % lines, FLOAT64)
    places, order = emit.like(indices), emit.like(indices)
    emit.work.append(_locate(emit, indices, columns, 0, starts, places, length, lines))

    def add(kind: str, *slots: Slot, **more: Any) -> None:
        emit.after.append(emit.instruction(kind, *slots, **more))

    count = indices.rows * indices.width
    add("argsort", places.flat, order.flat, attributes=(count, 1), blocks=-(-count // 256))
    if not is_a_components(total):
        add("copy", emit.constant(0, total.dtype), total)
    add("put_sorted", d.as_rows(block), places.flat, order.flat, total.as_rows(block), rows=count)


def _offsets_of_cells(emit: Emitter, op: PlannedOp, indices: Sequence[Slot], rows: int) -> Slot:
    offsets = emit.constant(op.attributes["offsets"], FLOAT64)
    for k, index in enumerate(indices):
        sources, shifts = op.attributes["sources"], op.attributes["shifts"][k * offsets.width :][: offsets.width]
        before, offsets = offsets, emit.matrix(FLOAT64, rows, offsets.width)
        axis = op.attributes["lengths"][k], op.attributes["strides"][k]
        emit.work.append(_locate(emit, index, sources, shifts, before, offsets, *axis))
    return offsets


@rule("read_cells")
def _read_cells(emit: Emitter, op: PlannedOp) -> None:
    (x, *indices), (y,) = op.inputs, op.outputs
    offsets = _offsets_of_cells(emit, op, indices, y.rows)
    emit.add("take", x, offsets, y, attributes=(x.width, 1, y.width), is_double=False)


@rule("write_cells")
def _write_cells(emit: Emitter, op: PlannedOp) -> None:
    """Where the plan lets it write in place, the op's output is its last input."""
    x, values, *indices, y = *op.inputs, *op.outputs
    if y.matrix is not x.matrix:
        emit.copy(x, y)
    sources, shifts = (op.attributes.get(name, ()) for name in ("sources", "shifts"))
    # With the same indices and no shifts, two cells are as far apart as their fixed offsets.
    are_apart = len({*op.attributes["offsets"]}) == len(op.attributes["offsets"]) and not any([*sources, *shifts])
    offsets = _offsets_of_cells(emit, op, indices, y.rows)
    emit.add("write_cells", values, offsets, y, function=int(are_apart), is_double=False)
