"""torch modules on a model's own memory. Importing this imports torch."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import torch as torch

from rltools_py._checks import Array
from rltools_py._export.records import Record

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
    "fast_tanh": FastTanh,
    "rl_tools_gelu": RlToolsGelu,
}


class Standardize(torch.nn.Module):
    mean: torch.Tensor
    precision: torch.Tensor
    clip: torch.Tensor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x - self.mean) * self.precision).clamp(-self.clip, self.clip)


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


class Gru(torch.nn.Module):
    def __init__(self, cell: torch.nn.GRUCell, offset: int) -> None:
        super().__init__()
        self.cell, self.columns = cell, slice(offset, offset + cell.hidden_size)

    def forward(self, x: torch.Tensor, state: Any, reset: Any) -> torch.Tensor:
        hidden = x.new_zeros(x.shape[1], self.cell.hidden_size) if state is None else state[:, self.columns]
        outputs = []
        for step, rows in enumerate(x):
            hidden = self.cell(rows, hidden if reset is None else hidden.masked_fill(reset[step, :, None] != 0, 0))
            outputs.append(hidden)
        return torch.stack(outputs)


class Chain(torch.nn.Sequential):
    """A model with GRU or Parallel layers. It takes `state` and `reset` as the native one does."""

    def forward(self, input: torch.Tensor, state: Any = None, reset: Any = None) -> torch.Tensor:
        for module in self:
            input = module(input, state, reset) if isinstance(module, Gru | Parallel) else module(input)
        return input


class Parallel(torch.nn.Module):
    def __init__(self, columns: list[slice], branches: list[Chain]) -> None:
        super().__init__()
        self.columns, self.branches = columns, torch.nn.ModuleList(branches)

    def forward(self, x: torch.Tensor, state: Any, reset: Any) -> torch.Tensor:
        parts = zip(self.columns, self.branches, strict=True)
        return torch.cat([branch(x[..., columns], state, reset) for columns, branch in parts], -1)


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


def _leaves(module: torch.nn.Module, name: str) -> Iterator[tuple[str, torch.nn.Module]]:
    _require_no_hooks(name, module)
    if type(module).forward is torch.nn.Sequential.forward and isinstance(module, torch.nn.Sequential):
        for index, child in enumerate(module):
            yield from _leaves(child, f"{name}[{index}]")
    elif type(module) is not torch.nn.Identity:
        yield name, module


def records_of(call: str, module: torch.nn.Module) -> list[Record]:
    names = {kind: name for name, kind in ACTIVATIONS.items()}
    records: list[Record] = []
    for name, leaf in _leaves(module, "module"):
        if type(leaf) is torch.nn.Linear:
            weights = leaf.weight.detach().cpu()
            weights = weights if weights.dtype == torch.float64 else weights.float()
            biases = weights.new_zeros(len(weights)) if leaf.bias is None else leaf.bias.detach().to(weights)
            records.append(Record("dense", {"weights": weights.numpy(), "biases": biases.numpy()}))
        elif type(leaf) in names and records and records[-1].activation == "identity":
            records[-1].activation = names[type(leaf)]
        else:
            raise ValueError(
                f"{call}: {name} is {type(leaf).__name__}, which cannot be converted: "
                "expected Linear layers, each with at most one ReLU, Tanh or Sigmoid after it."
            )
    return records
