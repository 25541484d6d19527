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
_CONVOLUTIONS = {torch.nn.Conv1d: "conv1d", torch.nn.Conv2d: "conv2d", torch.nn.ConvTranspose2d: "conv_transpose2d"}
_BATCH_NORMS = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d
_RECURRENT = {torch.nn.GRU: "gru", torch.nn.GRUCell: "gru", pytorch.FastGruCell: "gru"}
_RECURRENT |= {torch.nn.LSTM: "lstm", torch.nn.LSTMCell: "lstm"}
_PLAIN_SEQUENCES: dict[str, list[Any]] = {"bidirectional": [False], "proj_size": [0], "batch_first": [False]}
_PLAIN_CONVOLUTION: dict[str, list[Any]] = {"groups": [1], "dilation": [(1, 1)], "padding_mode": ["zeros"]}
_PLAIN_TABLE: dict[str, list[Any]] = {"padding_idx": [None], "max_norm": [None], "scale_grad_by_freq": [False]}
# The values that a module's options may have.
_OPTIONS: dict[type, dict[str, list[Any]]] = {
    torch.nn.Conv1d: _PLAIN_CONVOLUTION | {"dilation": [(1,)]},
    torch.nn.Conv2d: _PLAIN_CONVOLUTION,
    torch.nn.ConvTranspose2d: _PLAIN_CONVOLUTION | {"output_padding": [(0, 0)]},
    torch.nn.Embedding: _PLAIN_TABLE,
    pytorch.Embedding: _PLAIN_TABLE,
    torch.nn.MultiheadAttention: {"batch_first": [True], "dropout": [0], "bias_k": [None], "add_zero_attn": [False]},
    torch.nn.TransformerEncoderLayer: {"norm_first": [True]},
    torch.nn.MaxPool2d: {"dilation": [1, (1, 1)], "ceil_mode": [False], "return_indices": [False]},
    torch.nn.AvgPool2d: {"ceil_mode": [False], "divisor_override": [None]},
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


def _require(name: str, module: Any, option: str, allowed: list[Any]) -> None:
    if (value := getattr(module, option)) not in allowed:
        kind = type(module).__name__
        raise ValueError(f"from_torch: {name}, a {kind}, has {option}={value!r}, expected {allowed[0]!r}.")


def _require_plain(name: str, module: Any) -> None:
    _require_no_hooks(name, module)
    for option, allowed in _OPTIONS.get(type(module), {}).items():
        _require(name, module, option, allowed)


def _numbers(tensor: Any, shape: Any = (), fill: float = 0) -> Array:
    """A tensor that is missing is `fill`."""
    if tensor is None:
        return np.full(shape, fill, np.float32)
    tensor = tensor.detach().cpu()
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy()


def _affine(module: Any, shape: Any) -> dict[str, Array]:
    return {"weights": _numbers(module.weight, shape, 1), "biases": _numbers(module.bias, shape)}


def _convolution(name: str, module: Any) -> Record:
    kernel, kind = module.kernel_size, type(module)
    padding = {"valid": [0] * len(kernel), "same": [size // 2 for size in kernel]}.get(module.padding, module.padding)
    if module.padding == "same" and not all(size % 2 for size in kernel):
        raise ValueError(
            f"from_torch: {name}, a {kind.__name__}, has padding='same' and an even kernel, expected an odd one."
        )
    window = [sizes[0] if len(kernel) == 1 else sizes for sizes in (kernel, module.stride, padding)]
    return Record(_CONVOLUTIONS[kind], _affine(module, module.out_channels), settings=window)


def _named(suffix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {f"{name}_{suffix}": array for name, array in arrays.items()}


def _attention(name: str, module: Any, causal: bool) -> Record:
    _require_plain(name, module)
    width = module.embed_dim
    for option in "kdim", "vdim":
        _require(name, module, option, [width])
    first = {"weights": _numbers(module.in_proj_weight), "biases": _numbers(module.in_proj_bias, 3 * width)}
    arrays = _named("input", first) | _named("output", _affine(module.out_proj, width))
    return Record("attention", arrays, settings=[module.num_heads, causal])


def _transformer_block(name: str, module: Any, causal: bool) -> Record:
    for path, inner in module.named_modules(prefix=name):
        _require_plain(path, inner)
        if isinstance(inner, torch.nn.Dropout):
            _require(path, inner, "p", [0])
        if isinstance(inner, torch.nn.LayerNorm):
            _require(path, inner, "eps", [1e-5])
    functions = {getattr(torch.nn.functional, each): each for each in ("relu", "gelu", "silu", "elu", "mish")}
    known: dict[Any, str] = {**functions, **_ACTIVATIONS, torch.nn.Identity: "identity"}
    activation = known.get(module.activation) or known.get(type(module.activation))
    if activation is None:
        raise ValueError(f"from_torch: {name} has the activation {module.activation!r}, expected one that nn has.")
    attention, (hidden, width) = _attention(f"{name}.self_attn", module.self_attn, causal), module.linear1.weight.shape
    arrays = attention.arrays | _named("up", _affine(module.linear1, hidden))
    for suffix, inner in ("down", module.linear2), ("norm1", module.norm1), ("norm2", module.norm2):
        arrays |= _named(suffix, _affine(inner, width))
    return Record("transformer_block", arrays, activation, settings=[attention.settings[0], hidden, causal, activation])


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
    if kind in _CONVOLUTIONS:
        return _convolution(name, module)
    if kind in (torch.nn.Embedding, pytorch.Embedding):
        return Record("embedding", {"weights": _numbers(module.weight)}, settings=list(module.weight.shape))
    if kind is torch.nn.MultiheadAttention:
        return _attention(name, module, False)
    if kind is pytorch.Attention:
        return _attention(f"{name}.attention", module.attention, module.causal)
    if kind is torch.nn.TransformerEncoderLayer:
        return _transformer_block(name, module, False)
    if kind is pytorch.TransformerBlock:
        return _transformer_block(f"{name}.layer", module.layer, module.causal)
    if kind in _ACTIVATIONS:
        return Record("activation", {}, _ACTIVATIONS[kind])
    if kind in _POOLS:
        if kind is torch.nn.AvgPool2d and np.any(module.padding):
            _require(name, module, "count_include_pad", [True])
        return Record(_POOLS[kind], {}, settings=[module.kernel_size, module.stride, module.padding])
    if kind is torch.nn.Flatten:  # one that counts from the end fits only inputs of so many axes
        return Record("flatten", {}, input_shape=(0,) * -module.start_dim)
    if kind is torch.nn.Dropout:
        return Record("dropout", {}, settings=[module.p])
    if kind is torch.nn.LayerNorm:
        axis = [-1] if len(module.normalized_shape) == 1 else []
        return Record("layer_norm", _affine(module, module.normalized_shape), settings=[module.eps, *axis])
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
    _require_plain(name, module)
    kind = type(module)
    if isinstance(module, torch.nn.Sequential) and kind.forward in (torch.nn.Sequential.forward, pytorch.Chain.forward):
        for index, child in enumerate(module):
            yield from _records(child, f"{name}[{index}]")
    elif kind in (pytorch.Gru, pytorch.Lstm):
        yield from _records(module.cell, f"{name}.cell")
    elif kind is torch.nn.TransformerEncoder:
        for index, layer in enumerate(module.layers):
            yield from _records(layer, f"{name}.layers[{index}]")
        yield from _records(module.norm, f"{name}.norm") if module.norm else ()
    elif kind in _RECURRENT:
        yield from _recurrent(module)
    elif kind is not torch.nn.Identity:
        yield _leaf(name, module)


def records_of(module: torch.nn.Module, name: str = "module") -> list[Record]:
    return merged(list(_records(module, name)))
