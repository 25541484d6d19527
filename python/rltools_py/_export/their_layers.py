"""Records of our layers as those that rl-tools has, and back. Its images are (height, width, channels)."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._compile.networks import THEIR_ACTIVATIONS, LayerType, NetworkType
from rltools_py._export.records import Record, merged

# Adding a bound up to this to a number, and taking it off again, costs a millionth at most.
_SMALL_CLIP = 10


def _standardize(mean: Array, precision: Array) -> Record:
    running = {"running_mean": mean, "running_std": 1 / np.where(precision == 0, 1, np.abs(precision))}
    return Record("standardize", {"mean": mean, "precision": precision, **running})


def _clip(width: int, bound: Any) -> list[Record]:
    """rl-tools has no clip, so ReLU layers stand for it."""

    def layer(blocks: list[list[int]], biases: list[int], activation: str = "relu") -> Record:
        """On runs of `width` columns. The biases are multiples of the bound."""
        weights = np.kron(blocks, np.eye(width)).astype(bound.dtype)
        return Record(
            "dense", {"weights": weights, "biases": np.repeat(biases, width).astype(bound.dtype) * bound}, activation
        )

    if bound <= _SMALL_CLIP:  # c - relu(2 c - relu(x + c))
        return [
            layer([[1]], [1]),
            layer([[-1]], [2]),
            _standardize(np.full(width, bound), np.full(width, -1, bound.dtype)),
        ]
    # For each sign, with p = relu(x) and e = relu(x - c): min(p, c) is relu(p - 2 e) + relu(c - relu(c - e)).
    # Within the bound, the first term is p and the second is 0, both exactly.
    return [
        layer([[1], [-1], [1], [-1]], [0, 0, -1, -1]),
        layer([[1, 0, -2, 0], [0, 1, 0, -2], [0, 0, -1, 0], [0, 0, 0, -1]], [0, 0, 1, 1]),
        layer([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]], [0, 0, 1, 1]),
        layer([[1, -1, 1, -1]], [0], "identity"),
    ]


def _unknown(call: str, record: Record) -> ValueError:
    return ValueError(f"{call}: rl-tools has no layer like {record.label}. ONNX can hold it: see export_onnx.")


def _without_scales(call: str, records: list[Record]) -> list[Record]:
    """A Scale goes into the weights of the layer after it."""
    chain: list[Record] = []
    for record in reversed(records):
        place = next((i for i, each in enumerate(chain) if each.kind != "flatten"), None)
        if record.kind != "scale":
            chain.insert(0, record)
        elif place is None or not chain[place].input_weights:
            raise _unknown(call, record)
        else:
            chain[place] = chain[place].with_input_weights(partial(np.multiply, record.settings[0]))
    return chain


def _reordered(shape: tuple[int, ...], axes: tuple[int, int, int], weights: Array) -> Array:
    """With columns that ran over an image of that shape, and now run over its transposition."""
    return weights.reshape(-1, *shape).transpose(0, *(axis + 1 for axis in axes)).reshape(weights.shape)


def _channels_last(call: str, records: list[Record], is_image: bool) -> list[Record]:
    chain = []
    for before, record, after in zip([None, *records], records, [*records[1:], None], strict=False):
        if record.kind in ("conv2d", "max_pool2d", "avg_pool2d", "standardize") and is_image != (
            record.kind != "standardize"
        ):
            raise ValueError(f"{call}: rl-tools takes images whole and as they are, and so cannot have {record.label}.")
        if before and before.kind == "flatten" and len(before.input_shape) == 3 and record.input_weights:
            record = record.with_input_weights(partial(_reordered, before.input_shape, (1, 2, 0)))
        if record.kind == "conv2d":
            record = record.with_input_weights(lambda weights: np.moveaxis(weights, 1, -1))
        if record.kind == "avg_pool2d":  # rl-tools' own is of the whole image, and gives a row
            if tuple(record.settings[0]) != record.input_shape[1:] or not after or after.kind != "flatten":
                raise _unknown(call, record)
            is_image = False
        if record.kind == "flatten":
            if not is_image:
                continue
            if not after or not after.input_weights:
                raise ValueError(f"{call}: rl-tools flattens in another order, so Dense must follow {record.label}.")
            is_image = False
        chain.append(record)
    return chain


def channels_first(records: list[Record], shape: tuple[int, ...]) -> list[Record]:
    """The way back, for inputs of our `shape`."""
    chain, flattened = [], None
    for record in records:
        if flattened:
            if not record.input_weights or record.arrays[record.input_weights].shape[1] != math.prod(flattened):
                raise ValueError(f"its {record.kind} layer does not take the flattened images of {flattened}")
            channels, *sides = flattened
            record, flattened = record.with_input_weights(partial(_reordered, (*sides, channels), (2, 0, 1))), None
        if record.kind == "conv2d":
            record = record.with_input_weights(lambda weights: np.moveaxis(weights, -1, 1))
        if record.kind in ("conv2d", "max_pool2d"):
            windows = zip(shape[1:], *record.settings, *([] if record.arrays else [(0, 0)]), strict=True)
            sides = [(size + 2 * padding - kernel) // stride + 1 for size, kernel, stride, padding in windows]
            shape = len(record.arrays["weights"]) if record.arrays else shape[0], *sides
        if record.kind == "avg_pool2d":
            chain.append(replace(record, settings=[list(shape[1:])]))
            record = Record("flatten", {})
        elif record.kind == "flatten":
            flattened = shape
        chain.append(record)
    if flattened:
        raise ValueError("it ends in a flatten layer, whose order no layer here has")
    return chain


def _plain_chain(call: str, records: list[Record], is_image: bool = False) -> list[Record]:
    records = _without_scales(call, merged(records))
    for record in records:
        if record.kind == "parallel":
            raise ValueError(f"{call}: rl-tools can only have a Parallel layer at a model's start, and not nested.")
        if record.kind not in ("dense", "gru", "standardize", "conv2d", "max_pool2d", "avg_pool2d", "flatten"):
            raise _unknown(call, record)
        is_on_tokens = record.kind == "dense" and len(record.input_shape) > 1
        if is_on_tokens or (record.kind.endswith("pool2d") and len(record.settings) > 2):
            form = "on tokens" if is_on_tokens else "with padding"
            raise ValueError(f"{call}: {record.label} cannot be written {form}. ONNX can hold it: see export_onnx.")
        if record.activation not in THEIR_ACTIVATIONS:
            raise ValueError(
                f"{call}: rl-tools has no activation {record.activation!r}, which {record.label} uses. "
                "ONNX can hold it: see export_onnx."
            )
    chain = []
    for record in _channels_last(call, records, is_image):
        if record.kind == "gru":
            zeros = np.zeros_like(record.arrays["weights_hidden"][0])
            chain.append(replace(record, arrays=record.arrays | {"initial_hidden_state": zeros}))
        elif record.kind != "standardize":
            chain.append(record)
        else:
            mean, precision, clip = record.arrays.values()
            chain.append(replace(_standardize(mean, precision), groups=record.groups, name=record.name))
            chain += _clip(len(mean), clip[0]) if np.isfinite(clip[0]) else []
    return chain


def their_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[1:], shape[0]) if len(shape) == 3 else (math.prod(shape),)


def for_rl_tools(
    call: str, records: list[Record], shape: tuple[int, ...], dtype: Any
) -> tuple[list[tuple[slice, list[Record]]], list[Record]]:
    """`(branches, head)` in rl-tools' own layers. Without a Parallel layer, there are no branches."""
    place = next((i for i, record in enumerate(records) if record.kind != "standardize"), 0)
    if records[place].kind != "parallel":
        if not (chain := _plain_chain(call, records, len(shape) == 3)):
            raise _unknown(call, records[0])
        return [], chain
    branches = []
    for columns, chain in records[place].branches:
        front = [
            replace(r, arrays={name: a if name == "clip" else a[columns] for name, a in r.arrays.items()})
            for r in records[:place]
        ]
        zeros = np.zeros(columns.stop - columns.start, dtype)
        branches.append((columns, _plain_chain(call, front + chain) or [_standardize(zeros, zeros + 1)]))
    return branches, _plain_chain(call, records[place + 1 :])


def _layer_type(record: Record) -> LayerType:
    width = len(list(record.arrays.values())[-1]) if record.arrays else 0
    window = tuple(n for pair in record.settings for n in pair) if record.kind in ("conv2d", "max_pool2d") else ()
    return LayerType(record.kind, width, record.activation, record.role, record.groups, window)


def network_type(
    dtype: Any, shape: tuple[int, ...], branches: list[tuple[slice, list[Record]]], head: list[Record]
) -> NetworkType:
    """Of what `for_rl_tools` gives."""
    branch_types = [(columns, [*map(_layer_type, chain)]) for columns, chain in branches]
    return NetworkType(dtype.name, their_shape(shape), [*map(_layer_type, head)], branch_types)
