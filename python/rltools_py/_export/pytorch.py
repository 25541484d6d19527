"""torch modules on a model's own memory. Importing this imports torch."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from rltools_py._export.snapshot import Record

if TYPE_CHECKING:
    from rltools_py.nn._parameters import Parameter
    from rltools_py.nn._plan import Node
    from rltools_py.nn._sequential import Sequential

_GRAD: Any = torch.Tensor.grad


class SharedParameter(torch.nn.Parameter):
    """torch clears a gradient by setting it to None. This one is zeroed instead, and stays in place."""

    _shared: torch.Tensor | None = None  # a deep copy has none, and is an ordinary parameter

    @property
    def grad(self) -> torch.Tensor | None:
        return _GRAD.__get__(self)

    @grad.setter
    def grad(self, new: torch.Tensor | None) -> None:
        if self._shared is not None:
            if new is None:
                self._shared.zero_()
            else:
                self._shared.copy_(new.detach())
            new = self._shared
        _GRAD.__set__(self, new)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None


def _relink(tensor: Any) -> None:
    """With `create_graph`, autograd makes a new gradient instead of adding to the old one."""
    if tensor.grad is not tensor._shared:
        tensor.grad = tensor.grad


def shared(parameter: "Parameter") -> SharedParameter:
    tensor = SharedParameter(torch.from_numpy(parameter.value))
    tensor._shared = torch.from_numpy(parameter.grad)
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
    def __init__(self, model: torch.nn.Module, head: str, log_std: "Parameter | None") -> None:
        super().__init__()
        self.model, self.head = model, head
        self.log_std = log_std and shared(log_std)

    def forward(self, observations: torch.Tensor, **recurrence: Any) -> torch.Tensor:
        outputs = self.model(observations, **recurrence)
        if self.head == "squashed":
            return outputs.chunk(2, -1)[0].tanh()
        return outputs.argmax(-1) if self.head == "categorical" else outputs


def module_of(model: "Sequential") -> torch.nn.Module:
    def modules(chain: list["Node"]) -> Iterator[torch.nn.Module]:
        for node in chain:
            tensors = [shared(model._parameters[f"{node.name}.{name}"]) for name in node.parameter_shapes()]
            # On the meta device a layer draws no weights, which would move torch's global generator.
            if node.kind == "dense":
                linear = torch.nn.Linear(node.inputs, node.outputs, device="meta")
                linear.weight, linear.bias = tensors
                yield linear
                if node.activation != "identity":
                    yield ACTIVATIONS[node.activation]()
            elif node.kind == "gru":
                cell = torch.nn.GRUCell(node.inputs, node.outputs, device="meta")
                cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh = tensors
                yield Gru(cell, sum(n.outputs for n in model._plan.nodes[: node.index] if n.kind == "gru"))
            elif node.kind == "standardize":
                layer = Standardize()
                for name in ("mean", "precision", "clip"):
                    layer.register_buffer(name, torch.from_numpy(model._constants[f"{node.name}.{name}"]))
                yield layer
            elif node.kind == "parallel":
                yield Parallel([c for c, _ in node.branches], [Chain(*modules(branch)) for _, branch in node.branches])

    plain = not any(node.kind in ("gru", "parallel") for node in model._plan.nodes)
    return (torch.nn.Sequential if plain else Chain)(*modules(model._plan.chain))


def _leaves(module: torch.nn.Module, name: str) -> Iterator[tuple[str, torch.nn.Module]]:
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
