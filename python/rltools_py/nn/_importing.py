"""Models from other formats."""

import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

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
        return GRU(record.arrays["weights_hidden"].shape[-1], record.activation == "fast_tanh")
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
    """A copy of a `torch.nn.Sequential` of Linear layers and activations. A missing bias becomes zeros.

    A module with hooks is refused, since they can change its weights or its results.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise _checks.wrong_type("from_torch", "module", module, "a torch.nn.Sequential")
    from rltools_py._export import pytorch

    return _build(*_checked("from_torch", pytorch.records_of("from_torch", module)))


def _every(records: list[Record]) -> Iterator[Record]:
    for record in records:
        yield record
        for _, chain in record.branches:
            yield from _every(chain)


def _model_of(records: list[Record], head: Record | None) -> Any:
    if head and head.kind == "td3_sampling":  # without noise, it clips to [-1, 1]
        width = Plan("a layer", *_checked("a layer", records)[:2]).chain[-1].outputs
        zeros = np.zeros(width, np.float32)
        return _model_of(
            [*records, Record("standardize", {"mean": zeros, "precision": zeros + 1, "clip": zeros[:1] + 1})], None
        )
    model = _build(*_checked("a layer", records))
    if head is None:
        return model
    return GaussianPolicy(model, head.arrays["log_std"]) if head.arrays else SquashedGaussianPolicy(model)


def _error_on(model: Any, example: tuple[Array, Array]) -> float:
    """As a share of the outputs' size."""
    inputs, outputs = example
    inner = getattr(model, "model", model)
    shape = (len(inputs) if inputs.ndim > 2 else 1, -1, inner.input_dim)
    ours = model(inputs.reshape(shape)).reshape(outputs.shape)
    return float(np.nan_to_num(np.abs(ours - outputs).max() / (1 + np.abs(outputs).max()), nan=np.inf))


def _as_written(tree: archives.Tree, example: tuple[Array, Array] | None, fast_tanh: bool | None) -> Any:
    """What the file leaves open, its example settles: each GRU's tanh, and a TD3 layer, of which a tar has no trace."""
    records = checkpoints.records_of(tree)
    head = records.pop() if records and records[-1].kind in ("log_std", "sample_and_squash", "td3_sampling") else None
    unknown = [record for record in _every(records) if record.activation == checkpoints.UNKNOWN_TANH]
    choices = [False, True] if fast_tanh is None else [fast_tanh]
    if unknown and fast_tanh is None and example is None:
        choices = [head is not None and head.kind != "log_std"]  # as rl-tools' SAC and TD3 have it
        warnings.warn(
            "load_rl_tools: the file does not say which tanh its GRU used, and has no example that tells. "
            f"It is read with fast_tanh={choices[0]}; pass that argument to choose.",
            stacklevel=3,
        )

    def models(head: Record | None) -> Iterator[Any]:
        each_its_own = itertools.product(choices, repeat=len(unknown))
        for flags in each_its_own if len(unknown) <= 3 else ([flag] * len(unknown) for flag in choices):
            for record, is_fast in zip(unknown, flags, strict=True):
                record.activation = "fast_tanh" if is_fast else "identity"
            yield _model_of(records, head)

    if example is None:
        return next(models(head))
    errors = []
    for last in [head] if head else [None, Record("td3_sampling", {})]:
        error, model = min(((_error_on(each, example), each) for each in models(last)), key=lambda pair: pair[0])
        if error < 1e-4:
            return model
        errors.append(error)
    raise ValueError(f"its layers do not give the output of its own example: they are off by {min(errors):.2g}")


def load_rl_tools(path: str | os.PathLike[str], *, group: str | None = None, fast_tanh: bool | None = None) -> Any:
    """The model in an rl-tools checkpoint, tar or HDF5: the one at its root, in "actor", or in `group`.

    A model that ends in rl-tools' `log_std` or `sample_and_squash` comes as the matching policy, and a TD3 actor with
    its clip. It is checked against the file's example, if there is one. `fast_tanh` is that of a GRU whose file
    does not tell.
    """
    call = "load_rl_tools"
    source, names = _checks.path(call, "path", path), None if group is None else _checks.text(call, "group", group)
    is_fast = None if fast_tanh is None else _checks.flag(call, "fast_tanh", fast_tanh)
    with open_regular(source) as file:
        try:
            root = tree = archives.read(call, source, file)
            if names is None:
                names = "" if checkpoints.is_model(root) else "actor"
            for name in filter(None, names.split("/")):
                tree = tree[name]
            return _as_written(
                tree, checkpoints.example_in(root) if names.strip("/") in ("", "actor") else None, is_fast
            )
        except (ImportError, Warning):
            raise
        except Exception as error:  # the two readers raise all kinds on a damaged file
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"{call}: {source} is not a whole rl-tools checkpoint: {problem}") from None
