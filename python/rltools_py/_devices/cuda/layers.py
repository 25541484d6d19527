"""CUDA's rules for the layers' ops. Narrow products run inside our kernel, and the others in cuBLAS."""

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda.instructions import Gemm, Slot
from rltools_py._devices.cuda.ops import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._native import core

# One kernel is faster up to these widths, as measured on an H100.
_NARROW_IN_TRAINING, _NARROW_IN_INFERENCE = 64, 256
IDENTITY, RELU = int(core.Activation.IDENTITY), int(core.Activation.RELU)
_MEANS, _PRECISIONS, _AFFINE, _D_WEIGHTS, _SLOPES, _D_INPUTS = range(6)  # of layer_norm


def _is_wide(emit: Emitter, inputs: int, outputs: int) -> bool:
    narrow = _NARROW_IN_TRAINING if emit.trains else _NARROW_IN_INFERENCE
    return min(inputs, outputs) > narrow or inputs * outputs > 16 * narrow**2


def _own(emit: Emitter, slot: Slot) -> Slot:
    """A product reads its operands many times, and cuBLAS needs a fixed address, so the caller's memory is copied."""
    if not slot.matrix.is_bound:
        return slot
    copy = emit.like(slot)
    (emit.work if slot.matrix.rows == emit.rows else emit.before).append(emit.instruction("copy", slot, copy))
    return copy


def _multiply(emit: Emitter, x: Slot, weights: Slot, rows: int, outputs: int) -> Slot:
    """x @ weights.T, for so many rows of x."""
    y = emit.matrix(x.dtype, x.matrix.rows, rows // x.matrix.rows * outputs)
    operands = x, _own(emit, weights).as_rows(x.width), y.as_rows(outputs)
    emit.work.append(Gemm(*operands, (rows, outputs, x.width), (False, True), False, emit.tf32))
    return y


def _multiply_back(emit: Emitter, d: Slot, weights: Slot, rows: int, inputs: int) -> Slot:
    """d @ weights"""
    y = emit.matrix(d.dtype, d.matrix.rows, rows // d.matrix.rows * inputs)
    operands = d, _own(emit, weights).as_rows(inputs), y.as_rows(inputs)
    emit.work.append(Gemm(*operands, (rows, inputs, d.width), (False, False), False, emit.tf32))
    return y


def _add_outer_products(emit: Emitter, d: Slot, x: Slot, rows: int, total: Slot) -> None:
    """d.T @ x, which is added to a component's gradient. It waits for the tiled stage's end, and so cuts nothing."""
    target = emit.like(total) if total.matrix.is_bound else total
    adds = target.matrix.at is not None
    emit.after.append(Gemm(d, x, target.as_rows(x.width), (d.width, x.width, rows), (True, False), adds, emit.tf32))
    if target is not total:
        emit.after.append(emit.instruction("copy", target, total))


def _require_one(emit: Emitter, count: int) -> None:
    """That is how many tokens or images a layer gets in each row."""
    if count > 1:
        raise emit.refuse("a layer on several tokens or images in a row")


@rule("pack")
def _pack(emit: Emitter, op: PlannedOp) -> None:
    """Only a CPU packs weights."""
    if op.attributes["bfloat16"]:
        raise emit.refuse("a model with bfloat16 products")


@rule("activation")
def _activation(emit: Emitter, op: PlannedOp) -> None:
    emit.add("activate", *op.inputs, *op.outputs, function=int(op.attributes["activation"]))


@rule("activation_gradient", "dense_deltas")
def _activation_gradient(emit: Emitter, op: PlannedOp) -> None:
    emit.add("activation_gradient", *op.inputs, *op.outputs, function=int(op.attributes["activation"]))


@rule("dense")
def _dense(emit: Emitter, op: PlannedOp) -> None:
    x, weights, biases, _ = op.inputs
    _require_one(emit, op.outputs[0].width // biases.width)
    x, activation, sums = _own(emit, x), int(op.attributes["activation"]), op.outputs[-1]
    if _is_wide(emit, x.width, sums.width):
        products = _multiply(emit, x, weights, x.matrix.rows, sums.width)
        emit.add("bias", products, biases, sums, function=activation == RELU)
    else:
        emit.add("dense", x, weights, biases, sums, function=activation == RELU, attributes=[emit.tf32])
    if activation not in (IDENTITY, RELU):
        emit.add("activate", sums, op.outputs[0], function=activation)


@rule("dense_inputs")
def _dense_inputs(emit: Emitter, op: PlannedOp) -> None:
    (d, weights, *gate), (inputs, outputs) = op.inputs, op.sizes("inputs", "outputs")
    d, y = _own(emit, d).columns(0, outputs), op.outputs[0].columns(0, inputs)
    if not _is_wide(emit, inputs, outputs):
        return emit.add("dense_inputs", d, weights, *gate, y, attributes=[emit.tf32])
    products = _multiply_back(emit, d, weights, d.matrix.rows, inputs)
    emit.add("activation_gradient", products, *gate, y, function=RELU) if gate else emit.copy(products, y)


@rule("dense_weights")
def _dense_weights(emit: Emitter, op: PlannedOp) -> None:
    inputs, outputs = op.sizes("inputs", "outputs")
    d, x = _own(emit, op.inputs[0]).columns(0, outputs), _own(emit, op.inputs[1])
    if _is_wide(emit, inputs, outputs):
        _add_outer_products(emit, d, x, x.matrix.rows, *op.outputs)
    else:
        emit.sum("dense_weights", d, x, *op.outputs, attributes=[emit.tf32])


@rule("dense_biases")
def _biases(emit: Emitter, op: PlannedOp) -> None:
    emit.sum("column_sums", *op.inputs, *op.outputs, attributes=op.sizes("tokens"))


def _windows(op: PlannedOp) -> Array:
    """The column of each number that a window sees, [positions, channels, area]; -1 in the padding."""
    channels, (height, width) = op.attributes["channels"], op.attributes["size"]
    (tall, wide), (down, across), (above, beside) = (op.attributes[name] for name in ("kernel", "stride", "padding"))
    columns = np.arange(height * width * channels).reshape(height, width, channels).transpose(2, 0, 1)
    padded = np.pad(columns, ((0, 0), (above, above), (beside, beside)), constant_values=-1)
    seen = np.lib.stride_tricks.sliding_window_view(padded, (tall, wide), (1, 2))[:, ::down, ::across]
    return seen.transpose(1, 2, 0, 3, 4).reshape(-1, channels, tall * wide)


def _patches(emit: Emitter, x: Slot, windows: Array) -> Slot:
    patches = emit.like(x, windows.size)
    emit.select(x, windows, patches)
    return patches


def _finish(emit: Emitter, op: PlannedOp, sums: Slot, biases: list[Slot]) -> None:
    if biases:
        emit.add("bias", sums, *biases, *op.outputs, function=int(op.attributes["activation"]))
    else:
        emit.copy(sums, *op.outputs)


@rule("convolution")
def _convolution(emit: Emitter, op: PlannedOp) -> None:
    (x, weights, *biases, _), windows, (channels,) = op.inputs, _windows(op), op.sizes("output_channels")
    _require_one(emit, op.outputs[0].width // (len(windows) * channels))
    patches = _patches(emit, x, windows).as_rows(windows[0].size)
    _finish(emit, op, _multiply(emit, patches, weights, x.matrix.rows * len(windows), channels), biases)


@rule("convolution_weights")
def _convolution_weights(emit: Emitter, op: PlannedOp) -> None:
    (d, x), windows = op.inputs, _windows(op)
    d = _own(emit, d).as_rows(op.attributes["output_channels"])
    patches = _patches(emit, x, windows).as_rows(windows[0].size)
    _add_outer_products(emit, patches, d, x.matrix.rows * len(windows), *op.outputs)


@rule("convolution_inputs")
def _convolution_inputs(emit: Emitter, op: PlannedOp) -> None:
    (d, weights, *biases, _), windows, (channels,) = op.inputs, _windows(op), op.sizes("output_channels")
    _require_one(emit, d.width // (len(windows) * channels))
    rows = d.matrix.rows * len(windows)
    patches = _multiply_back(emit, _own(emit, d).as_rows(channels), weights, rows, windows[0].size)
    sums = emit.like(op.outputs[0]) if biases else op.outputs[0]
    emit.scatter(patches, windows.ravel(), sums)
    if biases:
        _finish(emit, op, sums, biases)


@rule("max_pool", "max_pool_gradient")
def _max_pool(emit: Emitter, op: PlannedOp) -> None:
    windows, (y,) = _windows(op), op.outputs
    area = windows.shape[-1]
    # The padding repeats the window's first pixel, which wins a tie in any case.
    first = np.take_along_axis(windows, (windows >= 0).argmax(-1, keepdims=True), -1)
    windows = np.where(windows < 0, first, windows)
    if op.name == "max_pool":
        _require_one(emit, y.width * area // windows.size)
        return emit.reduce("maximum", _patches(emit, op.inputs[0], windows), y, area)
    d, x = op.inputs
    indices, spread = emit.matrix(FLOAT64, d.matrix.rows, d.width), emit.like(d, windows.size)
    emit.add("argmax", _patches(emit, x, windows), indices, attributes=(area, 1))
    emit.add("put", d, indices, spread, attributes=(1, 1, area))
    emit.scatter(spread, windows.ravel(), y)


@rule("average_pool", "average_pool_gradient")
def _average_pool(emit: Emitter, op: PlannedOp) -> None:
    windows, (x,), (y,) = _windows(op), op.inputs, op.outputs
    area = windows.shape[-1]
    if op.name == "average_pool":
        _require_one(emit, y.width * area // windows.size)
        emit.reduce("add", _patches(emit, x, windows), y, area)
    else:
        emit.scatter(_patches(emit, x, np.arange(x.width).repeat(area)), windows.ravel(), y)
    emit.map("divide", y, emit.constant(area, y.dtype), y)


@rule("layer_norm")
def _layer_norm(emit: Emitter, op: PlannedOp) -> None:
    (x, weights, biases, epsilon), (y, moments) = op.inputs, op.outputs
    _require_one(emit, x.width // weights.width)
    emit.add("layer_norm", x, moments, function=_MEANS)
    emit.add("layer_norm", x, moments, epsilon, function=_PRECISIONS, rows=x.matrix.rows, written=[moments])
    emit.add("layer_norm", x, moments, weights, biases, y, function=_AFFINE)


@rule("layer_norm_weights")
def _layer_norm_weights(emit: Emitter, op: PlannedOp) -> None:
    d, x, moments = op.inputs
    emit.sum("layer_norm", x, moments, d, *op.outputs, function=_D_WEIGHTS)


@rule("layer_norm_inputs")
def _layer_norm_inputs(emit: Emitter, op: PlannedOp) -> None:
    d, x, moments, weights = op.inputs
    slopes = emit.like(moments)
    emit.add("layer_norm", x, moments, d, weights, slopes, function=_SLOPES)
    emit.add("layer_norm", x, moments, d, weights, slopes, *op.outputs, function=_D_INPUTS)
