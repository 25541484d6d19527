"""The gated recurrent unit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._trace.stand_in import StandIn
from rltools_py.nn._layers.base import Layer, Node, Recurrence, Site, fill_uniformly
from rltools_py.nn._layers.dense import dense


@dataclass(frozen=True)
class GRU(Layer):
    """A gated recurrent unit, as torch's. Its output is its state, which starts at 0.

    With `fast_tanh`, the candidate state goes through rl-tools' approximation of tanh.
    """

    _kind = "gru"

    hidden_dim: int
    fast_tanh: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden_dim", _checks.width("GRU", "hidden_dim", self.hidden_dim))
        object.__setattr__(self, "fast_tanh", _checks.flag("GRU", "fast_tanh", self.fast_tanh))

    def _size(self, node: Node, site: Site) -> None:
        node.outputs = node.state_dim = self.hidden_dim
        node.activation = "fast_tanh" if self.fast_tanh else "identity"
        gates = 3 * self.hidden_dim
        node.parameter_shapes = {
            "weights_input": (gates, node.inputs),
            "biases_input": (gates,),
            "weights_hidden": (gates, self.hidden_dim),
            "biases_hidden": (gates,),
        }

    def _initialize(self, call: str, node: Node, random: Generator) -> None:
        fill_uniformly(node, self.hidden_dim, random)

    def _emit(self, node: Node, x: StandIn, recurrence: Recurrence | None) -> StandIn:
        assert recurrence
        weights_input, biases_input, weights_hidden, biases_hidden = node.stand_ins(x)
        state = recurrence.state[..., node.state_offset : node.state_offset + self.hidden_dim]
        inputs = dense(x, weights_input, biases_input), state, recurrence.reset, weights_hidden, biases_hidden
        outputs, last = x.trace.emit("gru", [each.value for each in inputs], [self.fast_tanh], outputs=2)
        has_one_step = (
            x.shape[:-1] == state.shape[:-1] != (core.ANY_ROWS,)
        )  # its output then is the state, with a gradient
        recurrence.next_states.append(state.like(outputs if has_one_step else last))
        return x.like(outputs, (*x.shape[:-1], self.hidden_dim))

    def _saved(self) -> list[Any]:
        return [self.hidden_dim, True] if self.fast_tanh else [self.hidden_dim]

    def _to_torch(self, node: Node, tensors: list[Any], parts: Any) -> Iterator[Any]:
        cell = (parts.FastGruCell if self.fast_tanh else parts.torch.nn.GRUCell)(
            node.inputs, node.outputs, device="meta"
        )
        cell.weight_ih, cell.bias_ih, cell.weight_hh, cell.bias_hh = tensors
        yield parts.Gru(cell, node.state_offset)
