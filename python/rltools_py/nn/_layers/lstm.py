"""Long short-term memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rltools_py import _checks
from rltools_py.nn._layers.base import LayerNode
from rltools_py.nn._layers.recurrent import Recurrent


@dataclass(frozen=True)
class LSTM(Recurrent):
    """Long short-term memory, as torch's: `[steps, batch, inputs]` to `[steps, batch, hidden]`.

    Its state, which starts at 0, is its output h and its cell c side by side. W and U are dense layers:

        i, f, g, o = split(W(x) + U(h), 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    Args:
        hidden: The width of h, and of c.
    """

    _kind, _gates, _state_parts = "lstm", 4, 2

    hidden: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", _checks.width("LSTM", "hidden", self.hidden))
        object.__setattr__(self, "hidden_dim", self.hidden)

    def _saved(self) -> list[Any]:
        return [self.hidden]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        cell = parts.torch.nn.LSTMCell(node.inputs, node.outputs, device="meta")
        cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh = tensors
        yield parts.Lstm(cell, node.state_offset)
