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
from rltools_py._export.records import CONVOLUTIONS, Record, input_width
from rltools_py._export.their_layers import channels_first, their_shape
from rltools_py._files import open_regular
from rltools_py._trace.tracer import Shape
from rltools_py._types import TorchModule
from rltools_py.nn._architecture import Architecture
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._layers import GRU, Branch, Dense, Parallel
from rltools_py.nn._layers.base import Layer, LayerNode, from_plain
from rltools_py.nn._layers.containers import Residual
from rltools_py.nn._layers.elementwise import Activation
from rltools_py.nn._layers.lstm import LSTM
from rltools_py.nn._sequential import Sequential
from rltools_py.nn._squashed import SquashedGaussianPolicy

_HEADS = ("log_std", "sample_and_squash", "td3_sampling")


def _layer(record: Record) -> Layer:
    kind, arrays = record.kind, record.arrays
    if kind == "dense":
        return Dense(len(arrays["weights"]), record.activation)
    if kind in CONVOLUTIONS:
        channels = arrays["weights"].shape[1 if kind == "conv_transpose2d" else 0]
        return from_plain([kind, channels, *record.settings, record.activation])
    if kind == "gru":
        return GRU(arrays["weights_hidden"].shape[-1], record.activation == "fast_tanh")
    if kind == "lstm":
        return LSTM(arrays["weights_hidden"].shape[-1])
    if kind == "activation":
        return Activation(record.activation)
    if kind == "parallel":
        return Parallel(*(Branch(columns, *map(_layer, chain)) for columns, chain in record.branches))
    if kind == "residual":
        return Residual(*map(_layer, record.branches[0][1]))
    if kind in (*_HEADS, "unflatten"):
        raise ValueError(f"{kind} is not at the {'end' if kind in _HEADS else 'start'} of the model")
    return from_plain([kind, *record.settings])


def _arrays(call: str, nodes: list[LayerNode], records: list[Record]) -> Iterator[tuple[str, Array]]:
    for node, record in zip([node for node in nodes if node.kind != "copy"], records, strict=True):
        if 0 < len(record.input_shape) < len(node.input_shape):
            raise node.misfit(call, f"one of {len(record.input_shape)} axes")
        for name, array in record.arrays.items():
            shape = (node.parameter_shapes | node.constant_shapes)[name]
            if array.shape != shape:
                raise ValueError(
                    f"{call}: {node.name}.{name} has shape {array.shape}, expected {shape}, since that layer, a "
                    f"{type(node.layer).__name__}, gets the shape {node.input_shape}."
                )
            yield f"{node.name}.{name}", array
        for (_, inner), (_, chain) in zip(node.branches, record.branches, strict=True):
            yield from _arrays(call, inner, chain)


def _checked(call: str, records: list[Record], given: Shape | None) -> tuple[Shape, list[Layer], dict[str, Array]]:
    """Every size is checked against the numbers that are there, before anything is allocated."""
    if not records:
        raise ValueError(f"{call}: there is no layer to convert.")
    if (inputs := given or input_width(records)) is None:
        raise ValueError(
            f"{call}: the layers do not tell the shape of their inputs. Give it, as input_dim=(4, 84, 84)."
        )
    shape, layers = _checks.shape(call, "the input's width", inputs), [*map(_layer, records)]
    return shape, layers, dict(_arrays(call, Architecture(call, shape, layers).chain, records))


def _build(inputs: Shape, layers: list[Layer], arrays: dict[str, Array]) -> Sequential:
    doubles = any(array.itemsize == 8 for array in arrays.values())
    model = Sequential(inputs, *layers, dtype="float64" if doubles else "float32")
    views = {name: parameter.value for name, parameter in model.parameters().items()} | model.statistics()
    for name, array in arrays.items():
        views[name][...] = array
    return model


def from_torch(module: TorchModule, input_dim: int | Shape | None = None) -> Sequential:
    """Copies a torch model. A missing bias becomes zeros.

    Args:
        module: A `torch.nn.Sequential` of the layers that `nn` has. One with hooks is refused, since they can change
            its weights or its results.
        input_dim: The shape of its inputs, where the module does not tell it, as with convolutions and tokens.

    Returns:
        A `Sequential`.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise _checks.wrong_type("from_torch", "module", module, "a torch.nn.Sequential")
    from rltools_py._export import torch_records

    told = getattr(module, "input_dim", None) or None if input_dim is None else input_dim
    shape = None if told is None else _checks.shape("from_torch", "input_dim", told)
    return _build(*_checked("from_torch", torch_records.records_of(module), shape))


def _every(records: list[Record]) -> Iterator[Record]:
    for record in records:
        yield record
        for _, chain in record.branches:
            yield from _every(chain)


def _model_of(records: list[Record], head: Record | None, shape: Shape | None) -> Any:
    if head and head.kind == "td3_sampling":  # without noise, it clips to [-1, 1]
        zeros = np.zeros(
            Architecture("a layer", *_checked("a layer", records, shape)[:2]).chain[-1].outputs, np.float32
        )
        clip = Record("standardize", {"mean": zeros, "precision": zeros + 1, "clip": zeros[:1] + 1})
        return _model_of([*records, clip], None, shape)
    model = _build(*_checked("a layer", records, shape))
    if head is None:
        return model
    return GaussianPolicy(model, head.arrays["log_std"]) if head.arrays else SquashedGaussianPolicy(model)


def _error_on(model: Any, example: tuple[Array, Array]) -> float:
    """As a share of the outputs' size."""
    inputs, outputs = example
    architecture = getattr(model, "model", model)._architecture
    given = inputs.reshape(len(inputs) if inputs.ndim > 2 else 1, -1, *their_shape(architecture.input_shape))
    ours = model(np.moveaxis(given, -1, 2))
    ours = np.moveaxis(ours, 2, -1).reshape(outputs.shape)
    return float(np.nan_to_num(np.abs(ours - outputs).max() / (1 + np.abs(outputs).max()), nan=np.inf))


def _as_written(
    tree: archives.Tree, example: tuple[Array, Array] | None, fast_tanh: bool | None, shape: Shape | None
) -> Any:
    """What the file leaves open, its example settles: each GRU's tanh, and a TD3 layer, of which a tar has no trace."""
    records = checkpoints.records_of(tree)
    shape = checkpoints.image_shape(tree, records, example) or shape
    if shape and len(shape) == 3:
        records = channels_first(records, shape)
    elif any(record.kind in ("conv2d", "flatten") for record in records):
        raise ValueError("it does not tell the size of its images. Give that, as input_dim=(channels, height, width)")
    head = records.pop() if records and records[-1].kind in _HEADS else None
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
            yield _model_of(records, head, shape)

    if example is None:
        return next(models(head))
    errors = []
    for last in [head] if head else [None, Record("td3_sampling", {})]:
        error, model = min(((_error_on(each, example), each) for each in models(last)), key=lambda pair: pair[0])
        if error < 1e-4:
            return model
        errors.append(error)
    raise ValueError(f"its layers do not give the output of its own example: they are off by {min(errors):.2g}")


def load_rl_tools(
    path: str | os.PathLike[str],
    *,
    group: str | None = None,
    fast_tanh: bool | None = None,
    input_dim: Shape | None = None,
) -> Sequential | GaussianPolicy | SquashedGaussianPolicy:
    """Reads the model in one of rl-tools' checkpoints. It is checked against the file's example, if there is one.

    Args:
        path: A tar or HDF5 file.
        group: Where in the file the model is. By default it is at the root, or in "actor".
        fast_tanh: That setting of a GRU, if the file does not tell it.
        input_dim: The shape of its images, if the file does not tell it. The model takes them with their channels
            first.

    Returns:
        A `Sequential`. A model that ends in rl-tools' `log_std` or `sample_and_squash` comes as the matching policy,
        and a TD3 actor comes with its clip.
    """
    call = "load_rl_tools"
    source, names = _checks.path(call, "path", path), None if group is None else _checks.text(call, "group", group)
    is_fast = None if fast_tanh is None else _checks.flag(call, "fast_tanh", fast_tanh)
    shape = None if input_dim is None else _checks.shape(call, "input_dim", input_dim)
    with open_regular(source) as file:
        try:
            root = tree = archives.read(call, source, file)
            if names is None:
                names = "" if checkpoints.is_model(root) else "actor"
            for name in filter(None, names.split("/")):
                tree = tree[name]
            example = checkpoints.example_in(root) if names.strip("/") in ("", "actor") else None
            return _as_written(tree, example, is_fast, shape)
        except (ImportError, Warning):
            raise
        except Exception as error:  # the two readers raise all kinds on a damaged file
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"{call}: {source} is not a whole rl-tools checkpoint: {problem}") from None
