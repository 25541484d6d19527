"""Reads torch modules as records. Importing this imports torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rltools_py._checks import Array
from rltools_py._export import pytorch
from rltools_py._export.records import Record, merged

_ACTIVATIONS = {kind: name for name, kind in pytorch.ACTIVATIONS.items()}
_POOLS = {torch.nn.MaxPool2d: "max_pool2d", torch.nn.AvgPool2d: "avg_pool2d"}
_BATCH_NORMS = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d
_RECURRENT = {torch.nn.GRU: "gru", torch.nn.GRUCell: "gru", pytorch.FastGruCell: "gru"}
_RECURRENT |= {torch.nn.LSTM: "lstm", torch.nn.LSTMCell: "lstm"}
_PLAIN_SEQUENCES: dict[str, list[Any]] = {"bidirectional": [False], "proj_size": [0], "batch_first": [False]}
# The values that a module's options may have.
_OPTIONS: dict[type, dict[str, list[Any]]] = {
    torch.nn.Conv2d: {"groups": [1], "dilation": [(1, 1)], "padding_mode": ["zeros"]},
    torch.nn.MaxPool2d: {
        "padding": [0, (0, 0)],
        "dilation": [1, (1, 1)],
        "ceil_mode": [False],
        "return_indices": [False],
    },
    torch.nn.AvgPool2d: {"padding": [0, (0, 0)], "ceil_mode": [False], "divisor_override": [None]},
    torch.nn.Flatten: {"start_dim": [1, -1, -2, -3, -4], "end_dim": [-1]},
    torch.nn.LeakyReLU: {"negative_slope": [0.01]},
    torch.nn.ELU: {"alpha": [1]},
    torch.nn.GELU: {"approximate": ["none"]},
    torch.nn.GRU: _PLAIN_SEQUENCES,
    torch.nn.LSTM: _PLAIN_SEQUENCES,
    **{kind: {"track_running_stats": [True]} for kind in _BATCH_NORMS},
}


def _require_no_hooks(name: str, module: torch.nn.Module) -> None:
    everywhere = torch.nn.modules.module
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    hooks += [*everywhere._global_forward_pre_hooks.values(), *everywhere._global_forward_hooks.values()]
    hooks += [module.forward] if "forward" in vars(module) else []
    if hooks:
        raise ValueError(
            f"from_torch: {name} has the hook {getattr(hooks[0], '__name__', type(hooks[0]).__name__)}, which a copy "
            "would lose. Remove it first, as torch.nn.utils.remove_spectral_norm does."
        )


def _numbers(tensor: Any, shape: Any = (), fill: float = 0) -> Array:
    """A tensor that is missing is `fill`."""
    if tensor is None:
        return np.full(shape, fill, np.float32)
    tensor = tensor.detach().cpu()
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy()


def _affine(module: Any, shape: Any) -> dict[str, Array]:
    return {"weights": _numbers(module.weight, shape, 1), "biases": _numbers(module.bias, shape)}


def _convolution(name: str, module: Any) -> Record:
    padding = {"valid": (0, 0), "same": [size // 2 for size in module.kernel_size]}.get(module.padding, module.padding)
    if module.padding == "same" and not all(size % 2 for size in module.kernel_size):
        raise ValueError(f"from_torch: {name}, a Conv2d, has padding='same' and an even kernel, expected an odd one.")
    return Record("conv2d", _affine(module, module.out_channels), settings=[module.kernel_size, module.stride, padding])


def _recurrent(module: Any) -> Iterator[Record]:
    """A cell, or each layer of a module on sequences."""
    suffixes = [f"_l{index}" for index in range(module.num_layers)] if hasattr(module, "num_layers") else [""]
    for suffix in suffixes:
        if suffix != suffixes[0] and module.dropout:
            yield Record("dropout", {}, settings=[module.dropout])
        arrays = {}
        for ours, theirs in (("input", "ih"), ("hidden", "hh")):
            arrays[f"weights_{ours}"] = weights = _numbers(getattr(module, f"weight_{theirs}{suffix}"))
            arrays[f"biases_{ours}"] = _numbers(getattr(module, f"bias_{theirs}{suffix}", None), len(weights))
        yield Record(
            _RECURRENT[type(module)], arrays, "fast_tanh" if type(module) is pytorch.FastGruCell else "identity"
        )


def _leaf(name: str, module: Any) -> Record:
    kind = type(module)
    if kind is torch.nn.Linear:
        return Record("dense", _affine(module, module.out_features))
    if kind is torch.nn.Conv2d:
        return _convolution(name, module)
    if kind in _ACTIVATIONS:
        return Record("activation", {}, _ACTIVATIONS[kind])
    if kind in _POOLS:
        return Record(_POOLS[kind], {}, settings=[module.kernel_size, module.stride])
    if kind is torch.nn.Flatten:  # one that counts from the end fits only inputs of so many axes
        return Record("flatten", {}, input_shape=(0,) * -module.start_dim)
    if kind is torch.nn.Dropout:
        return Record("dropout", {}, settings=[module.p])
    if kind is torch.nn.LayerNorm:
        return Record("layer_norm", _affine(module, module.normalized_shape), settings=[module.eps])
    if kind in _BATCH_NORMS and module.momentum is not None:
        running = {key: _numbers(getattr(module, key)) for key in ("running_mean", "running_var")}
        arrays = _affine(module, module.num_features) | running
        return Record("batch_norm", arrays, settings=[module.momentum, module.eps])
    if kind is pytorch.Scale:
        return Record("scale", {}, settings=[module.factor])
    if kind is pytorch.Standardize:
        return Record("standardize", {key: _numbers(tensor) for key, tensor in module.named_buffers()})
    if kind is pytorch.Residual:
        return Record("residual", {}, branches=[(slice(None), records_of(module.layers, f"{name}.layers"))])
    if kind is pytorch.Parallel:
        chains = [records_of(branch, f"{name}.branches[{i}]") for i, branch in enumerate(module.branches)]
        return Record("parallel", {}, branches=list(zip(module.columns, chains, strict=True)))
    raise ValueError(
        f"from_torch: {name} is {kind.__name__}({module.extra_repr()}), which cannot be converted: expected a "
        "Sequential of the layers that rltools_py.nn has."
    )


def _records(module: Any, name: str) -> Iterator[Record]:
    _require_no_hooks(name, module)
    kind = type(module)
    for option, allowed in _OPTIONS.get(kind, {}).items():
        if (value := getattr(module, option)) not in allowed:
            raise ValueError(f"from_torch: {name}, a {kind.__name__}, has {option}={value!r}, expected {allowed[0]!r}.")
    if isinstance(module, torch.nn.Sequential) and kind.forward in (torch.nn.Sequential.forward, pytorch.Chain.forward):
        for index, child in enumerate(module):
            yield from _records(child, f"{name}[{index}]")
    elif kind in (pytorch.Gru, pytorch.Lstm):
        yield from _records(module.cell, f"{name}.cell")
    elif kind in _RECURRENT:
        yield from _recurrent(module)
    elif kind is not torch.nn.Identity:
        yield _leaf(name, module)


def records_of(module: torch.nn.Module, name: str = "module") -> list[Record]:
    return merged(list(_records(module, name)))
