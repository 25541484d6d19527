"""ONNX's rules for the layers' ops."""

import math
from typing import Any

import numpy as np

from rltools_py._export.onnx_graph import OnnxGraph, OnnxOp, rule
from rltools_py._export.onnx_ops import clipped
from rltools_py._native import core


def _activated(graph: OnnxGraph, activation: core.Activation, x: str) -> str:
    op = graph.op
    if activation == core.Activation.FAST_TANH:
        x = clipped(graph, x, -3, 3)
        square = op("Mul", x, x)
        return op("Div", op("Mul", x, op("Add", square, 27)), op("Add", op("Mul", square, 9), 27))
    if activation == core.Activation.RL_TOOLS_GELU:
        inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), 1 / math.sqrt(2 * math.pi))
        return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1))
    if activation == core.Activation.GELU:
        return op("Mul", op("Mul", x, 0.5), op("Add", op("Erf", op("Mul", x, math.sqrt(0.5))), 1))
    if activation == core.Activation.SILU:
        return op("Mul", x, op("Sigmoid", x))
    if activation == core.Activation.MISH:
        return op("Mul", x, op("Tanh", op("Softplus", x)))
    if activation == core.Activation.LEAKY_RELU:
        return op("Max", x, op("Mul", x, 0.01))
    return x if activation == core.Activation.IDENTITY else op(activation.name.title(), x)


@rule("activation")
def _activation(graph: OnnxGraph, op: OnnxOp) -> Any:
    return _activated(graph, op.attributes["activation"], *op.inputs)


def _affine(graph: OnnxGraph, x: Any, weights: Any, biases: Any, outputs: int) -> str:
    return graph.op("Gemm", x, graph.reshaped(weights, outputs, -1), graph.reshaped(biases, outputs), transB=1)


@rule("dense")
def _dense(graph: OnnxGraph, op: OnnxOp) -> Any:
    (x, weights, biases), (width, size, outputs) = op.inputs, op.widths
    if width * outputs == size:
        y = _affine(graph, x, weights, biases, outputs)
    else:
        tokens = graph.reshaped(x, -1, size // outputs)
        y = graph.reshaped(_affine(graph, tokens, weights, biases, outputs), -1, op.output_width)
    return _activated(graph, op.attributes["activation"], y)


def _on_images(graph: OnnxGraph, op: OnnxOp, kind: str, shape: list[int], *others: Any, **options: Any) -> str:
    """In a trace for ONNX, images keep their channels first."""
    kernel, strides, padding = (op.attributes[name] for name in ("kernel", "stride", "padding"))
    images = graph.reshaped(op.inputs[0], -1, *shape)
    y = graph.op(kind, images, *others, kernel_shape=kernel, strides=strides, pads=2 * padding, **options)
    return graph.reshaped(y, -1, op.output_width)


@rule("convolution", "convolution_inputs")
def _convolution(graph: OnnxGraph, op: OnnxOp) -> Any:
    (_, weights, biases), (outputs, channels) = op.inputs, op.sizes("output_channels", "channels")
    arrays = graph.reshaped(weights, outputs, channels, *op.attributes["kernel"]), graph.reshaped(biases, -1)
    if op.name == "convolution":
        y = _on_images(graph, op, "Conv", [channels, *op.attributes["size"]], *arrays)
    else:
        sides = zip(*(op.attributes[name] for name in ("size", "kernel", "stride", "padding")), strict=True)
        positions = [(size + 2 * padding - kernel) // stride + 1 for size, kernel, stride, padding in sides]
        y = _on_images(graph, op, "ConvTranspose", [outputs, *positions], *arrays)
    return _activated(graph, op.attributes["activation"], y)


@rule("max_pool", "average_pool")
def _pool(graph: OnnxGraph, op: OnnxOp) -> Any:
    shape = [op.attributes["channels"], *op.attributes["size"]]
    if op.name == "max_pool":
        return _on_images(graph, op, "MaxPool", shape)
    return _on_images(graph, op, "AveragePool", shape, count_include_pad=1)


@rule("layer_norm")
def _layer_norm(graph: OnnxGraph, op: OnnxOp) -> Any:
    (x, weights, biases, epsilon), node = op.inputs, graph.op
    tokens = graph.shaped(x, [op.widths[0] // op.widths[1], op.widths[1]])
    centered = node("Sub", tokens, node("ReduceMean", tokens, axes=[2]))
    deviation = node("Sqrt", node("Add", node("ReduceMean", node("Mul", centered, centered), axes=[2]), epsilon))
    return node("Flatten", node("Add", node("Mul", node("Div", centered, deviation), weights), biases))


@rule("attention")
def _attention(graph: OnnxGraph, op: OnnxOp) -> Any:
    (queries, keys, heads, depth), node = op.sizes("queries", "keys", "heads", "depth"), graph.op
    sequences = op.widths[0] // (queries * heads * depth)

    def by_head(index: int, tokens: int, *last_axes: int) -> str:
        shape = [sequences, tokens, heads, op.widths[index] // (sequences * tokens * heads)]
        return node("Transpose", graph.shaped(op.inputs[index], shape), perm=[0, 1, 3, *last_axes])

    scores = node("Mul", node("MatMul", by_head(0, queries, 2, 4), by_head(1, keys, 4, 2)), depth**-0.5)
    if op.attributes["causal"]:
        positions = np.arange(keys), np.arange(queries)[:, None]
        scores = node("Where", node("Greater", *positions), -np.inf, scores)
    if len(op.inputs) == 4:
        own = [sequences, heads] if op.attributes["mask_per_head"] else [1, 1]
        mask = graph.shaped(op.inputs[3], [*own, keys, queries if op.attributes["mask_per_query"] else 1])
        scores = node("Add", scores, node("Transpose", mask, perm=[0, 1, 2, 4, 3]))
    sees_nothing = node("Equal", node("ReduceMax", scores, axes=[4]), -np.inf)
    weights = node("Where", sees_nothing, 0, node("Softmax", scores, axis=4))
    return node("Flatten", node("Transpose", node("MatMul", weights, by_head(2, keys, 2, 4)), perm=[0, 1, 3, 2, 4]))


def _parts(graph: OnnxGraph, x: Any, count: int, width: int) -> list[Any]:
    return [graph.columns(x, range(i * width, (i + 1) * width)) for i in range(count)]


@rule("gru")
def _gru(graph: OnnxGraph, op: OnnxOp) -> Any:
    (gates, state, _, weights, biases), width, node = op.inputs, op.widths[1], graph.op
    is_fast, sums = op.attributes["fast_tanh"], _affine(graph, state, weights, biases, 3 * width)
    forget, update, new = zip(_parts(graph, gates, 3, width), _parts(graph, sums, 3, width), strict=True)

    def gate(parts: tuple[str, str]) -> str:
        total = node("Add", *parts)
        if not is_fast:
            return node("Sigmoid", total)
        return node("Add", node("Mul", _activated(graph, core.Activation.FAST_TANH, node("Mul", total, 0.5)), 0.5), 0.5)

    tanh = core.Activation.FAST_TANH if is_fast else core.Activation.TANH
    candidate = _activated(graph, tanh, node("Add", new[0], node("Mul", gate(forget), new[1])))
    return [node("Add", candidate, node("Mul", gate(update), node("Sub", state, candidate)))] * 2


@rule("lstm")
def _lstm(graph: OnnxGraph, op: OnnxOp) -> Any:
    (gates, state, _, weights, biases), width, node = op.inputs, op.widths[1] // 2, graph.op
    hidden, cell = _parts(graph, state, 2, width)
    sums = _parts(graph, node("Add", gates, _affine(graph, hidden, weights, biases, 4 * width)), 4, width)
    admit, keep, new, show = (node("Tanh" if i == 2 else "Sigmoid", part) for i, part in enumerate(sums))
    cell = node("Add", node("Mul", keep, cell), node("Mul", admit, new))
    return [node("Concat", node("Mul", show, node("Tanh", cell)), cell, axis=1)] * 2
