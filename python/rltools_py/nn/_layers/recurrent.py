"""What the recurrent layers share."""

from typing import ClassVar

from numpy.random import Generator

from rltools_py._native import core
from rltools_py._trace.stand_in import StandIn
from rltools_py.nn._layers.base import Layer, Node, Pass, Site, fill_uniformly
from rltools_py.nn._layers.dense import dense


class Recurrent(Layer):
    """Its op, named as its kind, gives the state after each row, and the last one. A state starts with the output."""

    _gates: ClassVar[int]
    _state_parts: ClassVar[int]

    hidden_dim: int

    def _size(self, node: Node, site: Site) -> None:
        node.require_flat(site.call)
        node.output_shape, node.state_dim = (self.hidden_dim,), self._state_parts * self.hidden_dim
        gates = self._gates * self.hidden_dim
        node.parameter_shapes = {
            "weights_input": (gates, node.inputs),
            "biases_input": (gates,),
            "weights_hidden": (gates, self.hidden_dim),
            "biases_hidden": (gates,),
        }

    def _initialize(self, call: str, node: Node, random: Generator) -> None:
        fill_uniformly(node, self.hidden_dim, random)

    def _attributes(self, node: Node) -> list[int]:
        return [node.memory.rounds]

    def _emit(self, node: Node, x: StandIn, run: Pass) -> StandIn:
        assert run.state is not None and run.reset is not None
        weights_input, biases_input, weights_hidden, biases_hidden = node.stand_ins(x)
        state = run.state[..., node.state_offset : node.state_offset + node.state_dim]
        inputs = dense(node, x, weights_input, biases_input), state, run.reset, weights_hidden, biases_hidden
        states, last = x.trace.emit(self._kind, [each.value for each in inputs], self._attributes(node), outputs=2)
        has_one_step = x.shape[:-1] == state.shape[:-1] != (core.ANY_ROWS,)
        run.next_states.append(state.like(states if has_one_step else last))  # the first has a gradient
        outputs = x.like(states, (*x.shape[:-1], node.state_dim))
        return outputs if node.state_dim == self.hidden_dim else outputs[..., : self.hidden_dim]
