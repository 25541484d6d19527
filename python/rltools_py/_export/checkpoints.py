"""Models as rl-tools' `save` lays them out."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._export import archives
from rltools_py._export.archives import Tree
from rltools_py._export.records import Record, for_rl_tools
from rltools_py._files import replacing
from rltools_py._native import core

_THEIR_NAMES = {member.name.lower(): member.name.removeprefix("RL_TOOLS_") for member in core.Activation}
_ARRAYS = {
    "dense": ("weights", "biases"),
    "gru": ("weights_input", "biases_input", "weights_hidden", "biases_hidden"),
    "standardize": ("mean", "precision"),
}


def _sequential(chain: list[Record]) -> Tree:
    layers = {}
    for index, record in enumerate(chain):
        layer = layers[str(index)] = {"type": record.kind, **{n: {"parameters": a} for n, a in record.arrays.items()}}
        if record.kind == "dense":
            layer["activation_function"] = _THEIR_NAMES[record.activation]
    return {"type": "sequential", "layers": layers}


def write(call: str, records: list[Record], input_dim: int, dtype: np.dtype[Any], path: object, group: str) -> None:
    target = _checks.path(call, "path", path)
    if not re.fullmatch(r"\w{0,24}", _checks.text(call, "group", group), re.ASCII):
        raise _checks.wrong_value(call, "group", group, "at most 24 letters, digits and underscores")
    branches, head = for_rl_tools(call, records, dtype)
    tree = _sequential(head)
    if branches:
        if [0, *(c.stop for c, _ in branches)] != [*(c.start for c, _ in branches), input_dim]:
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


def input_width(record: Record) -> int:
    return record.branches[-1][0].stop if record.branches else next(iter(record.arrays.values())).shape[-1]


def records_of(tree: Tree) -> Iterator[Record]:
    """The layers. rl-tools' own policy heads come as the kinds "log_std" and "sample_and_squash"."""
    kind = tree["type"]
    if kind == "sequential":
        for layer in _numbered(tree["layers"]):
            yield from records_of(layer)
    elif kind == "mlp":
        for layer in (tree["input_layer"], *_numbered(tree.get("hidden_layers", {})), tree["output_layer"]):
            yield from records_of(layer)
        if "log_std" in tree:
            yield Record("log_std", {"log_std": tree["log_std"]["parameters"].ravel()})
    elif kind == "parallel":
        record, first = Record("parallel", {}), 0
        for chain in (list(records_of(branch)) for branch in _numbered(tree, "branch_")):
            end = first + input_width(chain[0])
            record.branches.append((slice(first, end), chain))
            first = end
        yield record
        if "head" in tree:
            yield from records_of(tree["head"])
    elif kind == "sample_and_squash":
        yield Record(kind, {})
    elif kind in _ARRAYS:
        yield _layer(kind, tree)
    else:
        raise ValueError(f"it has a layer of the type {kind!r}, expected one of {list(_ARRAYS)}")


def _layer(kind: str, tree: Tree) -> Record:
    arrays: dict[str, Any] = {name: tree[name]["parameters"] for name in _ARRAYS[kind]}
    record = Record(kind, {name: a if name.startswith("weights") else a.ravel() for name, a in arrays.items()})
    if kind == "dense":
        ours = {theirs: ours for ours, theirs in _THEIR_NAMES.items()}
        record.activation = ours[_checks.choice("it", "an activation", tree["activation_function"], ours)]
    if kind == "gru" and tree["initial_hidden_state"]["parameters"].any():
        raise ValueError("it has a GRU whose initial state is not 0")
    if kind == "standardize":  # rl-tools reads a precision of 0 as 1
        record.arrays["precision"] = np.where(record.arrays["precision"] == 0, 1, record.arrays["precision"])
    return record
