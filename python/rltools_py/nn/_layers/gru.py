"""The gated recurrent unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rltools_py import _checks
from rltools_py.nn._layers.base import LayerNode, Site
from rltools_py.nn._layers.recurrent import Recurrent


@dataclass(frozen=True)
class GRU(Recurrent):
    """A gated recurrent unit, as torch's: from `[steps, batch, inputs]` to `[steps, batch, hidden_dim]`.

    Its output is its state h, which starts at 0. Each W and U is a dense layer of its own:

        r, z = sigmoid(W_r(x) + U_r(h)), sigmoid(W_z(x) + U_z(h))
        h = (1 - z) * tanh(W_n(x) + r * U_n(h)) + z * h

    Args:
        hidden_dim: The width of h.
        fast_tanh: Uses rl-tools' approximation of that tanh.
    """

    _kind, _gates, _state_parts = "gru", 3, 1

    hidden_dim: int
    fast_tanh: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden_dim", _checks.width("GRU", "hidden_dim", self.hidden_dim))
        object.__setattr__(self, "fast_tanh", _checks.flag("GRU", "fast_tanh", self.fast_tanh))

    def _size(self, node: LayerNode, site: Site) -> None:
        super()._size(node, site)
        node.activation = "fast_tanh" if self.fast_tanh else "identity"

    def _attributes(self, node: LayerNode) -> dict[str, bool]:
        return super()._attributes(node) | {"fast_tanh": self.fast_tanh}

    def _saved(self) -> list[Any]:
        return [self.hidden_dim, True] if self.fast_tanh else [self.hidden_dim]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        cell = (parts.FastGruCell if self.fast_tanh else parts.torch.nn.GRUCell)(
            node.inputs, node.outputs, device="meta"
        )
        cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh = tensors
        yield parts.Gru(cell, node.state_offset)
