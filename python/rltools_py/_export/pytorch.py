"""torch modules on a model's own memory. Importing this imports torch."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch as torch

from rltools_py._checks import Array

_GRAD: Any = torch.Tensor.grad
_DATA: Any = torch.Tensor.data


class SharedParameter(torch.nn.Parameter):
    """Its values and its gradient stay in our memory.

    torch clears a gradient by setting it to None, and its optimizers skip such a one. This one is zeroed instead, and
    reads as None until something is added to it.
    """

    _shared: torch.Tensor | None = None  # a deep copy has none, and is an ordinary parameter
    _is_cleared = False

    @property
    def grad(self) -> torch.Tensor | None:
        if self._shared is not None and (self._is_cleared or not self.requires_grad) and not self._shared.any():
            return None
        return _GRAD.__get__(self)

    @grad.setter
    def grad(self, new: torch.Tensor | None) -> None:
        if self._shared is not None:
            self._is_cleared = new is None
            if new is None:
                self._shared.zero_()
            else:
                self._shared.copy_(new.detach())
            new = self._shared
        _GRAD.__set__(self, new)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    @property
    def data(self) -> torch.Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        if self._shared is not None and (new.dtype, new.device, new.shape) == (self.dtype, self.device, self.shape):
            self.data.copy_(new.detach().clone())
            return
        self._unlink("has another dtype, device or shape")
        _DATA.__set__(self, new)

    def share_memory_(self) -> Any:
        self._unlink("is in shared memory")
        return super().share_memory_()  # type: ignore[no-untyped-call]

    def _unlink(self, reason: str) -> None:
        if self._shared is None:
            return
        warnings.warn(
            f"to_torch: a parameter now {reason}, so it is a copy: the native model no longer sees what is done to it.",
            stacklevel=3,
        )
        _GRAD.__set__(self, None if self.grad is None else self._shared)
        self._shared = None


def _relink(tensor: Any) -> None:
    """With `create_graph`, autograd makes a new gradient instead of adding to the old one."""
    tensor._is_cleared = False
    if tensor._shared is not None and _GRAD.__get__(tensor) is not tensor._shared:
        tensor.grad = _GRAD.__get__(tensor)


def shared(value: Array, grad: Array) -> SharedParameter:
    tensor = SharedParameter(torch.from_numpy(value))
    tensor._shared = torch.from_numpy(grad)
    _GRAD.__set__(tensor, tensor._shared)
    tensor.register_post_accumulate_grad_hook(torch.utils.hooks.unserializable_hook(_relink))  # type: ignore[no-untyped-call]
    return tensor


class FastTanh(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.clamp(-3, 3)
        return x * (27 + x * x) / (27 + 9 * x * x)


class RlToolsGelu(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x / 2 * (1 + torch.tanh((x + 0.044715 * x**3) / math.sqrt(2 * math.pi)))


ACTIVATIONS: dict[str, type[torch.nn.Module]] = {
    "relu": torch.nn.ReLU,
    "tanh": torch.nn.Tanh,
    "sigmoid": torch.nn.Sigmoid,
    "silu": torch.nn.SiLU,
    "elu": torch.nn.ELU,
    "leaky_relu": torch.nn.LeakyReLU,
    "mish": torch.nn.Mish,
    "gelu": torch.nn.GELU,
    "fast_tanh": FastTanh,
    "rl_tools_gelu": RlToolsGelu,
}


class Scale(torch.nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.factor


class Standardize(torch.nn.Module):
    mean: torch.Tensor
    precision: torch.Tensor
    clip: torch.Tensor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x - self.mean) * self.precision).clamp(-self.clip, self.clip)


class Embedding(torch.nn.Embedding):
    """It takes its tokens as floats too, as a policy gives them."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.long())


def _causal_mask(x: torch.Tensor, is_causal: bool) -> torch.Tensor | None:
    return x.new_full((x.shape[-2],) * 2, -math.inf).triu(1) if is_causal else None


def _set_parameters(modules: list[Any], tensors: list[Any]) -> None:
    for module, weight, bias in zip(modules, tensors[::2], tensors[1::2], strict=True):
        if isinstance(module, torch.nn.MultiheadAttention):
            module.in_proj_weight, module.in_proj_bias = weight, bias
        else:
            module.weight, module.bias = weight, bias


class Attention(torch.nn.Module):
    """Of the tokens on themselves, with any leading axes."""

    def __init__(self, tensors: list[Any], heads: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.attention = torch.nn.MultiheadAttention(len(tensors[-1]), heads, batch_first=True, device="meta")
        _set_parameters([self.attention, self.attention.out_proj], tensors)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows, mask = x.reshape(-1, *x.shape[-2:]), _causal_mask(x, self.causal)
        return self.attention(rows, rows, rows, need_weights=False, attn_mask=mask)[0].reshape(x.shape)


class TransformerBlock(torch.nn.Module):
    def __init__(self, tensors: list[Any], heads: int, causal: bool, activation: str) -> None:
        super().__init__()
        self.causal = causal
        (hidden, width), function = tensors[4].shape, ACTIVATIONS.get(activation, torch.nn.Identity)()
        self.layer = layer = torch.nn.TransformerEncoderLayer(
            width, heads, hidden, 0.0, function, batch_first=True, norm_first=True, device="meta"
        )
        _set_parameters(
            [layer.self_attn, layer.self_attn.out_proj, layer.linear1, layer.linear2, layer.norm1, layer.norm2], tensors
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x.reshape(-1, *x.shape[-2:]), _causal_mask(x, self.causal)).reshape(x.shape)


class FastGruCell(torch.nn.GRUCell):
    """With rl-tools' approximations of tanh and of the sigmoid."""

    def forward(self, input: torch.Tensor, hx: Any = None) -> torch.Tensor:
        tanh, linear = FastTanh(), torch.nn.functional.linear
        x, h = (
            linear(input, self.weight_ih, self.bias_ih).chunk(3, -1),
            linear(hx, self.weight_hh, self.bias_hh).chunk(3, -1),
        )
        reset, update = ((1 + tanh((x[gate] + h[gate]) / 2)) / 2 for gate in (0, 1))
        return torch.lerp(tanh(x[2] + reset * h[2]), hx, update)


@dataclass
class _RecurrentStates:
    """Modules get the rows of all steps at once. The recurrent ones need to know what those are."""

    steps: int = 1
    state: Any = None  # [batch, state_dim]
    reset: Any = None  # [steps, batch]
    next_states: list[torch.Tensor] = field(default_factory=list)


class Gru(torch.nn.Module):
    parts = 1  # of its state

    def __init__(self, cell: Any, offset: int) -> None:
        super().__init__()
        self.cell, self.columns = cell, slice(offset, offset + self.parts * cell.hidden_size)

    def advance(self, rows: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        return self.cell(rows, state)

    def forward(self, x: torch.Tensor, run: _RecurrentStates) -> torch.Tensor:
        width, outputs = self.cell.hidden_size, []
        state = (
            x.new_zeros(len(x) // run.steps, self.parts * width) if run.state is None else run.state[:, self.columns]
        )
        for step, rows in enumerate(x.unflatten(0, (run.steps, -1))):  # type: ignore[no-untyped-call]
            state = self.advance(
                rows, state if run.reset is None else state.masked_fill(run.reset[step, :, None] != 0, 0)
            )
            outputs.append(state[:, :width])
        run.next_states.append(state)
        return torch.cat(outputs)


class Lstm(Gru):
    parts = 2

    def advance(self, rows: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.cell(rows, state.chunk(2, -1)), -1)


def _through(modules: torch.nn.Sequential, x: torch.Tensor, run: _RecurrentStates | None) -> torch.Tensor:
    for module in modules:
        x = module(x, run) if isinstance(module, Gru | Parallel | Residual) else module(x)
    return x


class Chain(torch.nn.Sequential):
    """A model with recurrent or Parallel layers. It takes `state` and `reset`, and has `step`, as the native one."""

    input_dim: int | tuple[int, ...] = 0
    state_dim = 0

    def _on_rows(self, x: torch.Tensor, run: _RecurrentStates) -> torch.Tensor:
        leading = x.shape[: -len(self.input_dim) if isinstance(self.input_dim, tuple) else -1]
        outputs = _through(self, x.reshape(-1, *x.shape[len(leading) :]), run)
        return outputs.reshape(*leading, *outputs.shape[1:])

    def forward(self, input: torch.Tensor, state: Any = None, reset: Any = None) -> torch.Tensor:
        return self._on_rows(input, _RecurrentStates(len(input), state, reset))

    def step(self, x: torch.Tensor, state: Any = None, *, reset: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
        run = _RecurrentStates(1, state, None if reset is None else reset[None])
        outputs = self._on_rows(x, run)
        return outputs, torch.cat([outputs.new_zeros(len(x), 0), *run.next_states], -1)


class Parallel(torch.nn.Module):
    def __init__(self, columns: list[slice], branches: list[Chain]) -> None:
        super().__init__()
        self.columns, self.branches = columns, torch.nn.ModuleList(branches)

    def forward(self, x: torch.Tensor, run: _RecurrentStates) -> torch.Tensor:
        parts: Any = zip(self.columns, self.branches, strict=True)
        return torch.cat([_through(branch, x[:, columns], run).flatten(1) for columns, branch in parts], -1)


class Residual(torch.nn.Module):
    def __init__(self, *modules: torch.nn.Module) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(*modules)

    def forward(self, x: torch.Tensor, run: _RecurrentStates | None = None) -> torch.Tensor:
        return x + _through(self.layers, x, run)


class Ensemble(torch.nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(x) for member in self])


class Policy(torch.nn.Module):
    bounds: tuple[Array, Array] | None = None  # a squashed one's
    sizes: tuple[int, ...] | None = None  # a categorical one's

    def __init__(self, model: torch.nn.Module, head: str, log_std: SharedParameter | None) -> None:
        super().__init__()
        self.model, self.head = model, head
        self.log_std = log_std

    def forward(self, observations: torch.Tensor, **recurrence: Any) -> torch.Tensor:
        outputs = self.model(observations, **recurrence)
        if self.head == "squashed":
            actions = outputs.chunk(2, -1)[0].tanh()
            if self.bounds is None:
                return actions
            low, high = map(actions.new_tensor, self.bounds)
            return (high + low) / 2 + (high - low) / 2 * actions
        if self.sizes:
            return torch.stack([part.argmax(-1) for part in outputs.split(self.sizes, -1)], -1)
        return outputs.argmax(-1) if self.head == "categorical" else outputs
