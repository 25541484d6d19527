"""CUDA's rules for the layers' ops. Narrow products run inside our kernel, and the others in cuBLAS."""

from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, is_a_components, rule
from rltools_py._devices.cuda.instructions import Slot
from rltools_py._devices.cuda.work import Gemm
from rltools_py._native import core

# One kernel is faster up to these widths, as measured on an H100.
_NARROW_IN_TRAINING, _NARROW_IN_INFERENCE = 64, 256
_NARROW_WITHOUT_TENSOR_CORES = 16  # so that a network's first and last layers need no launch of their own
IDENTITY, RELU = int(core.Activation.IDENTITY), int(core.Activation.RELU)
_MEANS, _PRECISIONS, _AFFINE, _D_WEIGHTS, _SLOPES, _D_INPUTS = range(6)  # of layer_norm


def _is_for_cublas(emit: Emitter, dtype: np.dtype[Any], inputs: int, outputs: int, tokens: int) -> bool:
    narrow = _NARROW_IN_TRAINING if emit.trains else _NARROW_IN_INFERENCE
    narrow = narrow if emit.gpu.native.has_tf32 and dtype != FLOAT64 else _NARROW_WITHOUT_TENSOR_CORES
    return tokens > 1 or min(inputs, outputs) > narrow or inputs * outputs > 16 * narrow**2


def _multiply(emit: Emitter, x: Slot, weights: Slot, rows: int, outputs: int) -> Slot:
    """x @ weights.T, gathered into so many rows."""
    y = emit.matrix(x.dtype, rows, x.rows // rows * outputs)
    operands = x, emit.own(weights).as_rows(x.width), y.as_rows(outputs)
    emit.work.append(Gemm(*operands, (x.rows, outputs, x.width), (False, True), False, emit.tf32))
    return y


def _multiply_back(emit: Emitter, d: Slot, weights: Slot, rows: int, inputs: int) -> Slot:
    """The same for d @ weights."""
    y = emit.matrix(d.dtype, rows, d.rows // rows * inputs)
    operands = d, emit.own(weights).as_rows(inputs), y.as_rows(inputs)
    emit.work.append(Gemm(*operands, (d.rows, inputs, d.width), (False, False), False, emit.tf32))
    return y


def _add_outer_products(emit: Emitter, d: Slot, x: Slot, total: Slot) -> None:
    """d.T @ x, which is added to a component's gradient. It waits for the tiled stage's end, and so cuts nothing."""
    target = emit.like(total) if total.matrix.is_bound else total
    adds = is_a_components(target)
    emit.after.append(Gemm(d, x, target.as_rows(x.width), (d.width, x.width, x.rows), (True, False), adds, emit.tf32))
    if target is not total:
        emit.after.append(emit.instruction("copy", target, total))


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
    _drop_padding(emit, op, op.inputs[0].width)
    emit.add("activation_gradient", *op.inputs, *op.outputs, function=int(op.attributes["activation"]))


def _drop_padding(emit: Emitter, op: PlannedOp, width: int) -> None:
    """Only a CPU pads a layer's deltas."""
    if op.outputs[0].width != width:
        op.outputs[0] = emit.like(op.outputs[0], width)


def affine(emit: Emitter, x: Slot, weights: Slot, biases: Slot, y: Slot, relu: bool = False) -> None:
    """y = x @ weights.T + biases, on each of a row's tokens."""
    x, tokens = emit.own(x), y.width // biases.width
    if not _is_for_cublas(emit, x.dtype, x.width // tokens, biases.width, tokens):
        return emit.add("dense", x, weights, biases, y, function=relu, attributes=[emit.tf32])
    products = _multiply(emit, x.as_rows(x.width // tokens), weights, y.rows, biases.width)
    emit.add("bias", products, biases, y, function=relu)


def affine_back(emit: Emitter, d: Slot, weights: Slot, y: Slot, tokens: int = 1, *gate: Slot) -> None:
    """y = d @ weights. With a ReLU's outputs as the `gate`, it goes back through that too."""
    d, inputs = emit.own(d), y.width // tokens
    if not _is_for_cublas(emit, d.dtype, inputs, d.width // tokens, tokens):
        return emit.add("dense_inputs", d, weights, *gate, y, attributes=[emit.tf32])
    products = _multiply_back(emit, d.as_rows(d.width // tokens), weights, y.rows, inputs)
    emit.add("activation_gradient", products, *gate, y, function=RELU) if gate else emit.copy(products, y)


@rule("dense")
def _dense(emit: Emitter, op: PlannedOp) -> None:
    (x, weights, biases, _), activation = op.inputs, int(op.attributes["activation"])
    affine(emit, x, weights, biases, op.outputs[-1], activation == RELU)
    if activation not in (IDENTITY, RELU):
        emit.add("activate", op.outputs[-1], op.outputs[0], function=activation)


@rule("dense_inputs")
def _dense_inputs(emit: Emitter, op: PlannedOp) -> None:
    (d, weights, *gate), (inputs, tokens) = op.inputs, op.sizes("inputs", "tokens")
    _drop_padding(emit, op, inputs * tokens)
    affine_back(emit, d, weights, op.outputs[0], tokens, *gate)


@rule("dense_weights")
def _dense_weights(emit: Emitter, op: PlannedOp) -> None:
    (d, x), (inputs, outputs, tokens) = map(emit.own, op.inputs), op.sizes("inputs", "outputs", "tokens")
    if _is_for_cublas(emit, x.dtype, inputs, outputs, tokens):
        _add_outer_products(emit, d.as_rows(outputs), x.as_rows(inputs), *op.outputs)
    else:
        emit.sum("dense_weights", d, x, *op.outputs, attributes=[emit.tf32])


@rule("dense_biases")
def _biases(emit: Emitter, op: PlannedOp) -> None:
    emit.sum("column_sums", *op.inputs, *op.outputs, attributes=op.sizes("tokens"))


def _windows(op: PlannedOp, images: Slot) -> Array:
    """The column of each number that a window sees, [positions, channels, area]; -1 in the padding.

    `images` is a slot on the side of the op's inputs. The positions are those of all the images in its row.
    """
    channels, (height, width) = op.attributes["channels"], op.attributes["size"]
    (tall, wide), (down, across), (above, beside) = (op.attributes[name] for name in ("kernel", "stride", "padding"))
    columns = np.arange(images.width).reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    padded = np.pad(columns, ((0, 0), (0, 0), (above, above), (beside, beside)), constant_values=-1)
    seen = np.lib.stride_tricks.sliding_window_view(padded, (tall, wide), (2, 3))[:, :, ::down, ::across]
    return seen.transpose(0, 2, 3, 1, 4, 5).reshape(-1, channels, tall * wide)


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
    (x, weights, *biases, _), (channels,) = op.inputs, op.sizes("output_channels")
    windows = _windows(op, x)
    patches = _patches(emit, x, windows).as_rows(windows[0].size)
    _finish(emit, op, _multiply(emit, patches, weights, x.rows, channels), biases)


@rule("convolution_weights")
def _convolution_weights(emit: Emitter, op: PlannedOp) -> None:
    (d, x), windows = op.inputs, _windows(op, op.inputs[1])
    d = emit.own(d).as_rows(op.attributes["output_channels"])
    _add_outer_products(emit, _patches(emit, x, windows).as_rows(windows[0].size), d, *op.outputs)


@rule("convolution_inputs")
def _convolution_inputs(emit: Emitter, op: PlannedOp) -> None:
    (d, weights, *biases, _), windows, (channels,) = op.inputs, _windows(op, *op.outputs), op.sizes("output_channels")
    patches = _multiply_back(emit, emit.own(d).as_rows(channels), weights, d.rows, windows[0].size)
    sums = emit.like(op.outputs[0]) if biases else op.outputs[0]
    emit.scatter(patches, windows.ravel(), sums)
    if biases:
        _finish(emit, op, sums, biases)


@rule("max_pool", "max_pool_gradient")
def _max_pool(emit: Emitter, op: PlannedOp) -> None:
    windows, (y,) = _windows(op, op.inputs[-1]), op.outputs
    area = windows.shape[-1]
    # The padding repeats the window's first pixel, which wins a tie in any case.
    first = np.take_along_axis(windows, (windows >= 0).argmax(-1, keepdims=True), -1)
    windows = np.where(windows < 0, first, windows)
    if op.name == "max_pool":
        return emit.reduce("maximum", _patches(emit, op.inputs[0], windows), y, area)
    d, x = op.inputs
    indices, spread = emit.matrix(FLOAT64, d.rows, d.width), emit.like(d, windows.size)
    emit.add("argmax", _patches(emit, x, windows), indices, attributes=(area, 1))
    emit.add("put", d, indices, spread, attributes=(1, 1, area))
    emit.scatter(spread, windows.ravel(), y)


@rule("average_pool", "average_pool_gradient")
def _average_pool(emit: Emitter, op: PlannedOp) -> None:
    (x,), (y,) = op.inputs, op.outputs
    windows = _windows(op, x if op.name == "average_pool" else y)
    area = windows.shape[-1]
    if op.name == "average_pool":
        emit.reduce("add", _patches(emit, x, windows), y, area)
    else:
        emit.scatter(_patches(emit, x, np.arange(x.width).repeat(area)), windows.ravel(), y)
    emit.map("divide", y, emit.constant(area, y.dtype), y)


@rule("layer_norm")
def _layer_norm(emit: Emitter, op: PlannedOp) -> None:
    (x, weights, biases, epsilon), (y, moments) = op.inputs, op.outputs
    emit.add("layer_norm", x, moments, function=_MEANS)
    emit.add("layer_norm", x, moments, epsilon, function=_PRECISIONS, rows=x.rows, written=[moments])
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
