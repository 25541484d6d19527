"""Models as rl-tools' `save` lays them out."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._compile.networks import THEIR_ACTIVATIONS
from rltools_py._export import archives
from rltools_py._export.archives import Tree
from rltools_py._export.records import Record, input_width
from rltools_py._export.their_layers import for_rl_tools, their_shape
from rltools_py._files import replacing

UNKNOWN_TANH = "unknown"  # as a GRU's activation
_ARRAYS = {
    "dense": ("weights", "biases"),
    "gru": ("weights_input", "biases_input", "weights_hidden", "biases_hidden"),
    "standardize": ("mean", "precision"),
}
_IMAGE_ARRAYS = {"conv2d": ("weights", "biases"), "max_pool2d": (), "avg_pool2d": (), "flatten": (), "unflatten": ()}
_WINDOW = (("kernel_height", "kernel_width"), ("stride_h", "stride_w"), ("padding_h", "padding_w"))


def _sequential(chain: list[Record]) -> Tree:
    layers = {}
    for index, record in enumerate(chain):
        layer = layers[str(index)] = {"type": record.kind, **{n: {"parameters": a} for n, a in record.arrays.items()}}
        if record.kind in ("dense", "conv2d"):
            layer["activation_function"] = THEIR_ACTIVATIONS[record.activation]
        if record.kind in ("conv2d", "max_pool2d"):
            for names, pair in zip(_WINDOW, [*record.settings, (0, 0)], strict=False):
                layer |= zip(names, map(str, pair), strict=True)
        if record.kind == "conv2d":
            outputs, *_, inputs = record.arrays["weights"].shape
            layer |= {"output_channels": str(outputs), "input_channels": str(inputs), "normalization": "NONE"}
        if record.kind == "gru":  # rl-tools does not record this, and passes over it
            layer["fast_tanh"] = str(int(record.activation == "fast_tanh"))
    return {"type": "sequential", "layers": layers}


def write(
    call: str, records: list[Record], shape: tuple[int, ...], dtype: np.dtype[Any], path: object, group: str
) -> None:
    target = _checks.path(call, "path", path)
    if not re.fullmatch(r"\w{0,24}", _checks.text(call, "group", group), re.ASCII):
        raise _checks.wrong_value(call, "group", group, "at most 24 letters, digits and underscores")
    branches, head = for_rl_tools(call, records, shape, dtype)
    tree = _sequential(head)
    if len(shape) == 3:  # rl-tools does not record this, and passes over it
        tree["image_shape"] = ",".join(map(str, their_shape(shape)))
    if branches:
        if [0, *(c.stop for c, _ in branches)] != [*(c.start for c, _ in branches), shape[0]]:
            raise ValueError(
                f"{call}: the file keeps only the branches' widths, so they must split the input in order."
            )
        counts = {"type": "parallel", "num_branches": str(len(branches)), "has_head": str(int(bool(head)))}
        tree = counts | ({"head": tree} if head else {})
        for index, (columns, chain) in enumerate(branches):
            tree[f"branch_{index}"] = {"input_shape": f"1,1,{columns.stop - columns.start}"} | _sequential(chain)
    tree = {group: tree} if group else tree
    with replacing(target) as file:
        if target.suffix.lower() in (".h5", ".hdf5"):
            archives.write_hdf5(call, file, tree)
        else:
            archives.write_tar(file, tree)


def _numbered(tree: Tree, prefix: str = "") -> list[Tree]:
    count = sum(bool(re.fullmatch(rf"{prefix}\d+", name)) for name in tree)
    return [tree[f"{prefix}{index}"] for index in range(count)]


def _kind(tree: Tree) -> str:
    """Older releases give some layers no type, and TD3's sampling layer leaves nothing but its group."""
    if "type" in tree:
        return tree["type"]
    telling = {"layers": "sequential", "input_layer": "mlp", **{names[0]: kind for kind, names in _ARRAYS.items()}}
    return next((kind for name, kind in telling.items() if name in tree), "unknown") if tree else "td3_sampling"


def is_model(tree: Tree) -> bool:
    return bool(tree) and _kind(tree) != "unknown"


def _take(tree: Tree, name: str) -> Array:
    """Removes the parameter from the tree, so that what is never taken shows."""
    array = tree[name].pop("parameters")
    if not isinstance(array, np.ndarray):
        raise ValueError(f"its {name} is not float32 or float64")
    return array


def _require_count(tree: Tree, name: str, found: int) -> None:
    if int(tree.get(name, found)) != found:
        raise ValueError(f"its {name} is {tree[name]}, but it holds {found}")


def _records(tree: Tree) -> Iterator[Record]:
    kind = _kind(tree)
    if kind == "sequential":
        for layer in _numbered(tree["layers"]):
            yield from _records(layer)
    elif kind == "mlp":
        hidden = _numbered(tree.get("hidden_layers", {})) or _numbered(tree, "hidden_layer_")
        _require_count(tree, "num_layers", len(hidden) + 2)
        for layer in (tree["input_layer"], *hidden, tree["output_layer"]):
            yield from _records(layer)
        if "log_std" in tree:
            yield Record("log_std", {"log_std": _take(tree, "log_std").ravel()})
    elif kind == "parallel":
        record, first = Record("parallel", {}), 0
        for chain in (list(_records(branch)) for branch in _numbered(tree, "branch_")):
            if (width := input_width(chain)) is None or any(each.kind in _IMAGE_ARRAYS for each in chain):
                raise ValueError("it has a branch on images, expected rows")
            end = first + width
            record.branches.append((slice(first, end), chain))
            first = end
        _require_count(tree, "num_branches", len(record.branches))
        yield record
        if "head" in tree:
            yield from _records(tree["head"])
    elif kind in ("sample_and_squash", "td3_sampling"):
        tree.pop("log_alpha", None)  # SAC's temperature, which is no part of the policy
        yield Record(kind, {})
    elif kind in _ARRAYS:
        yield _layer(kind, tree)
    elif kind in _IMAGE_ARRAYS:
        yield _image_layer(kind, tree)
    else:
        raise ValueError(f"it has a layer of the type {kind!r}, expected one of {[*_ARRAYS, *_IMAGE_ARRAYS]}")


def _activation(tree: Tree) -> str:
    ours = {theirs: ours for ours, theirs in THEIR_ACTIVATIONS.items()}
    return ours[_checks.choice("it", "an activation", tree["activation_function"], ours)]


def _image_layer(kind: str, tree: Tree) -> Record:
    record = Record(kind, {name: _take(tree, name) for name in _IMAGE_ARRAYS[kind]})
    if kind in ("conv2d", "max_pool2d"):
        record.settings = [[int(tree[name]) for name in names] for names in _WINDOW]
    if kind == "conv2d":
        record.activation = _activation(tree)
        if tree.get("normalization", "NONE") != "NONE":
            raise ValueError(f"it has a conv2d layer with the normalization {tree['normalization']}, expected NONE")
    if kind == "max_pool2d" and any(record.settings.pop()):
        raise ValueError("it has a max_pool2d layer with padding, expected none")
    if kind == "unflatten":
        record.input_shape = tuple(int(tree[name]) for name in ("channels", "height", "width"))
    return record


def _layer(kind: str, tree: Tree) -> Record:
    arrays = {name: _take(tree, name) for name in _ARRAYS[kind]}
    record = Record(kind, {name: a if name.startswith("weights") else a.ravel() for name, a in arrays.items()})
    if kind == "dense":
        record.activation = _activation(tree)
    if kind == "gru":
        record.activation = {"0": "identity", "1": "fast_tanh", None: UNKNOWN_TANH}[tree.get("fast_tanh")]
        if _take(tree, "initial_hidden_state").any():
            raise ValueError("it has a GRU whose initial state is not 0")
    if kind == "standardize":  # rl-tools reads a precision of 0 as 1
        record.arrays["precision"] = np.where(record.arrays["precision"] == 0, 1, record.arrays["precision"])
        for statistic in ("running_mean", "running_std"):  # which the two above were worked out from
            tree.pop(statistic, None)
    return record


def _parameters_in(tree: Tree, path: str = "") -> Iterator[str]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _parameters_in(value, f"{path}{name}/")
        elif name == "parameters":
            yield path.rstrip("/")


def records_of(tree: Tree) -> list[Record]:
    """The layers. rl-tools' policy heads come as the kinds "log_std", "sample_and_squash" and "td3_sampling"."""
    records = list(_records(tree))
    if unused := list(_parameters_in(tree)):
        raise ValueError(f"it has parameters that no known layer uses: {', '.join(unused[:5])}")
    return records


def image_shape(tree: Tree, records: list[Record], example: tuple[Array, Array] | None) -> tuple[int, ...] | None:
    """Of the model's inputs, with the channels first, if the file tells. It removes an unflatten layer that does."""
    if records and records[0].kind == "unflatten":
        return records.pop(0).input_shape
    if "image_shape" in tree:
        *sides, channels = map(int, tree["image_shape"].split(","))
    elif example and example[0].ndim > 3 and records and records[0].kind in _IMAGE_ARRAYS:
        *sides, channels = example[0].shape[-3:]
    else:
        return None
    return channels, *sides


def example_in(root: Tree) -> tuple[Array, Array] | None:
    """An input of the file's actor, and the output that rl-tools gave for it."""
    if "example" not in root:
        return None
    example = root["example"]
    if "inputs" in example:
        return np.concatenate(_numbered(example["inputs"]), -1), example["outputs"]["0"]  # type: ignore[arg-type]
    return example["input"], example["output"]
