"""Models from other formats."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._errors import CheckpointError
from rltools_py._export import archives, checkpoints
from rltools_py._export.records import Record
from rltools_py._files import open_regular
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._layers import GRU, Branch, Dense, Parallel, Standardize
from rltools_py.nn._layers.base import Layer, Node
from rltools_py.nn._plan import Plan
from rltools_py.nn._sequential import Sequential
from rltools_py.nn._squashed import SquashedGaussianPolicy


def _layer(record: Record) -> Layer:
    if record.kind == "dense":
        return Dense(len(record.arrays["weights"]), record.activation)
    if record.kind == "gru":
        return GRU(record.arrays["weights_hidden"].shape[-1])
    if record.kind == "parallel":
        return Parallel(*(Branch(columns, *map(_layer, chain)) for columns, chain in record.branches))
    if record.kind != "standardize":
        raise ValueError(f"{record.kind} is not at the end of the model")
    return Standardize()


def _arrays(call: str, nodes: list[Node], records: list[Record]) -> Iterator[tuple[str, Array]]:
    for node, record in zip(nodes, records, strict=True):
        for name, array in record.arrays.items():
            shape = (node.parameter_shapes | node.constant_shapes)[name]
            if array.shape != shape:
                raise ValueError(f"{call}: {node.name}.{name} has shape {array.shape}, expected {shape}.")
            yield f"{node.name}.{name}", array
        for (_, inner), (_, chain) in zip(node.branches, record.branches, strict=True):
            yield from _arrays(call, inner, chain)


def _checked(call: str, records: list[Record]) -> tuple[int, list[Layer], dict[str, Array]]:
    """Every size is held against the numbers that are there, before anything is allocated."""
    if not records:
        raise ValueError(f"{call}: there is no layer to convert.")
    inputs, layers = (
        _checks.width(call, "the input's width", checkpoints.input_width(records[0])),
        [*map(_layer, records)],
    )
    return inputs, layers, dict(_arrays(call, Plan(call, inputs, layers).chain, records))


def _build(inputs: int, layers: list[Layer], arrays: dict[str, Array]) -> Sequential:
    doubles = any(array.itemsize == 8 for array in arrays.values())
    model = Sequential(inputs, *layers, dtype="float64" if doubles else "float32")
    views = {name: parameter.value for name, parameter in model.parameters().items()} | model.statistics()
    for name, array in arrays.items():
        views[name][...] = array
    return model


def from_torch(module: Any) -> Sequential:
    """A copy of a `torch.nn.Sequential` of Linear layers and activations. A missing bias becomes zeros."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise _checks.wrong_type("from_torch", "module", module, "a torch.nn.Sequential")
    from rltools_py._export import pytorch

    return _build(*_checked("from_torch", pytorch.records_of("from_torch", module)))


def load_rl_tools(path: str | os.PathLike[str], *, group: str | None = None) -> Any:
    """The model in an rl-tools checkpoint, tar or HDF5: the one at its root, in "actor", or in `group`.

    A model that ends in rl-tools' `log_std` or `sample_and_squash` comes as the matching policy.
    """
    call = "load_rl_tools"
    source, names = _checks.path(call, "path", path), None if group is None else _checks.text(call, "group", group)
    with open_regular(source) as file:
        try:
            tree = archives.read(call, source, file)
            if names is None:
                names = "" if "type" in tree else "actor"
            for name in filter(None, names.split("/")):
                tree = tree[name]
            records = list(checkpoints.records_of(tree))
            head = records.pop() if records and records[-1].kind in ("log_std", "sample_and_squash") else None
            parts = _checked("a layer", records)
        except ImportError:
            raise
        except Exception as error:  # the two readers raise all kinds on a damaged file
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"{call}: {source} is not a whole rl-tools checkpoint: {problem}") from None
    model = _build(*parts)
    if head is None:
        return model
    try:
        return GaussianPolicy(model, head.arrays["log_std"]) if head.arrays else SquashedGaussianPolicy(model)
    except ValueError as error:
        raise CheckpointError(f"{call}: the policy in {source} does not fit its model: {error}") from None
