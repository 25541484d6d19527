"""What the recurrent layers share."""

from typing import ClassVar

from numpy.random import Generator

from rltools_py._native import core
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site, fill_uniformly
from rltools_py.nn._layers.dense import dense


class Recurrent(Layer):
    """Its op, named as its kind, gives the state after each row, and the last one. A state starts with the output."""

    _gates: ClassVar[int]
    _state_parts: ClassVar[int]

    _has_matrices = True

    hidden_dim: int

    def _size(self, node: LayerNode, site: Site) -> None:
        node.require_flat(site.call)
        node.output_shape, node.state_dim = (self.hidden_dim,), self._state_parts * self.hidden_dim
        gates = self._gates * self.hidden_dim
        node.parameter_shapes = {
            "weights_input": (gates, node.inputs),
            "biases_input": (gates,),
            "weights_hidden": (gates, self.hidden_dim),
            "biases_hidden": (gates,),
        }

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        fill_uniformly(node, self.hidden_dim, random)

    def _attributes(self, node: LayerNode) -> dict[str, bool]:
        return {"bfloat16": node.memory.bfloat16}

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        assert context.state is not None and context.reset is not None
        weights_input, biases_input, weights_hidden, biases_hidden = node.tracers(x)
        state = context.state[..., node.state_offset : node.state_offset + node.state_dim]
        inputs = dense(node, x, weights_input, biases_input), state, context.reset, weights_hidden, biases_hidden
        states, last = x.trace.emit(self._kind, [each.value for each in inputs], 2, **self._attributes(node))
        has_one_step = x.shape[:-1] == state.shape[:-1] != (core.ANY_ROWS,)
        context.next_states.append(state.like(states if has_one_step else last))  # the first has a gradient
        outputs = x.like(states, (*x.shape[:-1], node.state_dim))
        return outputs if node.state_dim == self.hidden_dim else outputs[..., : self.hidden_dim]
