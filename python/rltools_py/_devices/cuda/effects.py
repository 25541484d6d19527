"""CUDA's rules for the effects on models and normalizers, and for reading and checking values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Slot, StridedCopy, buffer_slot
from rltools_py._devices.cuda.ops import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.interface import mixed_devices
from rltools_py._native import core

_DOUBLE = core.Dtype.FLOAT64


@decomposition("check_finite")
def _check_finite(graph: CudaGraph, x: int, *, message: str) -> list[int]:
    rows = graph.type(x)[1]
    return graph.cuda_op("check_finite", [x], rows=rows if rows > 1 else 0, message=message)


@rule("check_finite")
def _check_finite_rule(emit: Emitter, op: PlannedOp) -> None:
    emit.check(op.inputs[0], op.error(op.attributes["message"]))


@decomposition("read")
def _read(graph: CudaGraph, *, view: Any, dtype: core.Dtype, rows: int, width: int) -> list[int]:
    return graph.cuda_op("read", outputs=[(dtype, rows, width)], view=_device_view(graph, view))


def _device_view(graph: CudaGraph, view: Any) -> DeviceArray:
    """The view is a component's, or any array on the GPU."""
    found = view if isinstance(view, DeviceArray) else residency.find_device_view(view)
    if found is None or found._device is not graph.gpu:
        raise mixed_devices(graph.call, "a view", "cpu" if found is None else found.device, "the rest", graph.gpu)
    return found


@decomposition("write")
def _write(graph: CudaGraph, x: int, *, view: Array, store: core.Store | None) -> list[int]:
    _device_view(graph, view)  # for its error
    if not view.flags.c_contiguous or view.dtype.name.upper() != graph.type(x)[0].name:
        raise ValueError(f"{graph.call}: writing to a view with gaps, or of {view.dtype}, cannot run on {graph.gpu}.")
    effect = core.Effect.ORDERED if store is None else core.Effect.WRITES
    return graph.cuda_op("write", [x], effect=effect, view=view)


@rule("write")
def _write_rule(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(op.inputs[0], buffer_slot(op.attributes["view"], op.inputs[0].matrix.rows))


@rule("read")
def _read_rule(emit: Emitter, op: PlannedOp) -> None:
    dense = emit.like(op.outputs[0])
    emit.work.append(StridedCopy(op.attributes["view"], dense))
    emit.copy(dense, op.outputs[0])


@rule("accumulate")
def _accumulate(emit: Emitter, op: PlannedOp) -> None:
    total = buffer_slot(op.attributes["into"])
    emit.map("add", total, *op.inputs, total)


def _gradient_ranges(optimizer: core.Optimizer) -> list[Array]:
    """Adjoining parameters share one."""
    ranges: list[list[Any]] = []
    for _, store, offset, size, *_ in optimizer.slots:
        if ranges and ranges[-1][0] is store and ranges[-1][2] == offset:
            ranges[-1][2] += size
        else:
            ranges.append([store, offset, offset + size])
    return [store.gradients[first:end] for store, first, end in ranges]


@rule("zero_grad")
def _zero_grad(emit: Emitter, op: PlannedOp) -> None:
    store = op.attributes.get("store")
    for gradients in [store.gradients] if store else _gradient_ranges(op.attributes["optimizer"]):
        if gradients.size:
            emit.copy(emit.constant(0, gradients.dtype), buffer_slot(gradients))


def _blend(emit: Emitter, op: PlannedOp, tau: Slot, pairs: Sequence[tuple[Slot, Array]]) -> None:
    """Moves each target the share `tau` of the way to its source."""
    fault = emit.gpu.fault(op.error("copy_from: tau is out of range, expected a number from 0 to 1."))
    for source, target in pairs:
        emit.add("blend", source, tau, buffer_slot(target), fault=fault)


@rule("copy_from")
def _copy_from(emit: Emitter, op: PlannedOp) -> None:
    pairs = [
        (buffer_slot(source.values[theirs : theirs + size]), target.values[own : own + size])
        for target, own, source, theirs, size in op.attributes["ranges"].moves
    ]
    _blend(emit, op, op.inputs[0], pairs)


@rule("track_moments")
def _track_moments(emit: Emitter, op: PlannedOp) -> None:
    (count, means, variances), layer = op.inputs, op.attributes["layer"]
    emit.check(count, op.error(f"{layer} got one row in training, expected more."), (2, np.inf))
    emit.check(variances, op.error(f"{layer} got NaN, infinity or a number too large, expected finite numbers."))
    fewer, ratio, factor, unbiased = emit.like(count), emit.like(count), emit.like(means, 1), emit.like(variances)
    emit.map("subtract", count, emit.constant(1, FLOAT64), fewer)
    emit.map("divide", count, fewer, ratio)
    emit.add("cast", ratio, factor, is_double=False)
    emit.map("multiply", variances, factor, unbiased)
    pairs = zip((means, unbiased), op.attributes["running"].reshape(2, -1), strict=True)
    _blend(emit, op, emit.constant(op.attributes["momentum"], FLOAT64), list(pairs))


@decomposition("statistics")
def _statistics(graph: CudaGraph, *, normalizer: core.Normalizer) -> list[int]:
    """No loop updates its normalizer, so there the statistics are read once, ahead of the steps."""
    effect = core.Effect.ORDERED if graph.steps is None else core.Effect.NONE
    result = _DOUBLE, 1, normalizer.shown.size
    return graph.cuda_op("statistics", outputs=[result], effect=effect, normalizer=normalizer)


@rule("statistics")
def _statistics_rule(emit: Emitter, op: PlannedOp) -> None:
    exact, shown = op.attributes["normalizer"].memory[0], op.attributes["normalizer"].shown
    emit.add("statistics", buffer_slot(exact), buffer_slot(shown), *op.outputs, is_double=shown.dtype == FLOAT64)


@decomposition("update_normalizer")
def _update_normalizer(graph: CudaGraph, x: int, *, normalizer: core.Normalizer) -> list[int]:
    """The batch's means and squared deviations are sums over rows, which all blocks share."""
    _, rows, width = graph.type(x)
    rows = rows * width // normalizer.shown.shape[1]
    numbers = graph.op("cast", graph.op("reshape", x, rows=rows), dtype=_DOUBLE)
    means = graph.op("divide", graph.op("sum_rows", numbers), graph.number(_DOUBLE, rows))
    squares = graph.op("sum_rows", graph.op("square", graph.op("subtract", numbers, means)))
    inputs = graph.op("statistics", normalizer=normalizer), means, squares
    return graph.cuda_op("merge_statistics", inputs, normalizer=normalizer, count=rows)


@rule("merge_statistics")
def _merge_statistics(emit: Emitter, op: PlannedOp) -> None:
    normalizer = op.attributes["normalizer"]
    (exact, counts), shown = normalizer.memory, normalizer.shown
    state = [buffer_slot(each) for each in (exact, shown, counts)]
    emit.add(
        "merge",
        *op.inputs,
        *state,
        is_double=shown.dtype == FLOAT64,
        attributes=(op.attributes["count"], int(normalizer.batch_size > 0)),
        fault=emit.gpu.fault(op.error("RunningNormalizer.update: x holds NaN, infinity or a number too large.")),
        written=state,
        blocks=1,
    )
