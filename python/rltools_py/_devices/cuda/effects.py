"""CUDA's rules for the effects on models and normalizers, and for reading and checking values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Matrix, Slot, buffer_slot
from rltools_py._devices.cuda.work import Gae, StridedCopy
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
    """The view is a component's, or any array on the GPU."""
    if isinstance(view, DeviceArray):
        return graph.cuda_op("read", outputs=[(dtype, rows, width)], view=view)
    return core.Graph.apply(graph, "read", [], {"view": view, "dtype": dtype, "rows": rows, "width": width})


def _device_view(emit: Emitter, view: Any) -> DeviceArray:
    found = view if isinstance(view, DeviceArray) else residency.find_device_view(view)
    if found is None or found._device is not emit.gpu:
        raise mixed_devices(emit.call, "a view", "cpu" if found is None else found.device, "the rest", emit.gpu)
    return found


def _as_slot(view: DeviceArray, like: Slot) -> Slot:
    return Matrix(like.dtype, like.rows, like.width, view._address, owner=view).whole


@rule("read")
def _read_rule(emit: Emitter, op: PlannedOp) -> None:
    view = _device_view(emit, op.attributes["view"])
    if view._is_dense:
        return emit.copy(_as_slot(view, *op.outputs), *op.outputs)
    with emit.own_output(*op.outputs) as y:
        emit.work.append(StridedCopy(view, y))


@rule("write")
def _write(emit: Emitter, op: PlannedOp) -> None:
    (x,), view = op.inputs, _device_view(emit, op.attributes["view"])
    if view._is_dense:
        return emit.add("store", x, _as_slot(view, x), is_double=False)
    dense = emit.like(x)  # which keeps the old numbers after an error
    emit.work += [StridedCopy(view, dense), emit.instruction("store", x, dense), StridedCopy(view, dense, writes=True)]


@rule("gae")
def _gae(emit: Emitter, op: PlannedOp) -> None:
    gamma, lam, rewards, values, flags, *more = map(emit.own, op.inputs)
    for name, rate in ("gamma", gamma), ("lam", lam):
        emit.check(rate, op.error(f"gae: {name} is out of range, expected a number from 0 to 1."), (0, 1))
    optional = [
        more.pop(0) if op.attributes[f"has_{name}"] else None for name in ("more_flags", "final_values", "mask")
    ]
    chunks = emit.matrix(rewards.dtype, rewards.flat.width // core.CUDA_CHUNK + 1, 2)
    layout, (rows, steps) = core.Layout(op.attributes["layout"]), op.sizes("rows", "steps")
    with emit.own_output(op.outputs[0]) as advantages, emit.own_output(op.outputs[1]) as returns:
        arrays = rewards, values, flags, *optional, None, advantages, returns, chunks
        emit.work.append(Gae(layout, rows, steps, arrays, gamma, lam))


@rule("accumulate")
def _accumulate(emit: Emitter, op: PlannedOp) -> None:
    total = buffer_slot(op.attributes["into"])
    emit.map("add", total, *op.inputs, total)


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
