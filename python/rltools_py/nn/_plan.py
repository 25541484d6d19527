"""A model's layers as a flat list of nodes, and its programs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._native import core
from rltools_py._trace.broadcasting import expanded
from rltools_py._trace.products import as_rows
from rltools_py._trace.shapes import concatenate
from rltools_py._trace.stand_in import Shape, StandIn, constant, new_input
from rltools_py._trace.trace import BOOL, Trace
from rltools_py.nn._layers.base import Layer, Node, Recurrence, Site, emit_chain


class Plan:
    """`nodes` has every layer, a parallel one before those inside it; `chain` has the outermost ones."""

    def __init__(self, call: str, inputs: int, layers: Sequence[Layer]) -> None:
        self.inputs = inputs
        self.nodes: list[Node] = []
        self.chain: list[Node] = []
        site = Site(call, self.nodes, self.chain, inputs)
        for layer in layers:
            layer._place(site)
        self.state_dim = 0
        for node in self.nodes:
            node.state_offset = self.state_dim
            self.state_dim += node.state_dim
        _give_role(self.chain, "input", 1)
        _give_role(self.chain, "output", -1)

    def emit(self, x: StandIn, state: StandIn | None, reset: StandIn | None) -> tuple[StandIn, StandIn | None]:
        """The outputs, and the next state if there is a `state`."""
        if state is None or reset is None:
            return emit_chain(self.chain, x, None), None
        recurrence = Recurrence(state, reset.held_as(None))
        outputs = emit_chain(self.chain, x, recurrence)
        return outputs, concatenate(recurrence.next_states, -1)

    def emit_call(self, trace: Trace, call: str, x: Any, state: Any, reset: Any, is_step: bool) -> tuple[Any, Any]:
        """The same for a user's arguments, which may be plain arrays."""
        rows = constant(trace, x)
        rows = rows[None] if not rows.ndim else rows
        if rows.shape[-1] != self.inputs:
            raise ValueError(f"{call}: x has shape {rows.shape}, expected (..., {self.inputs}).")
        leading = rows.shape[:-1]
        if not self.state_dim:
            if not is_step and (state is not None or reset is not None):
                raise ValueError(f"{call}: state or reset was given, expected None: the model is not recurrent.")
            return self.emit(as_rows(rows), None, None)[0], np.zeros((*leading, 0), trace.dtype)
        if not is_step and rows.ndim != 3:
            raise ValueError(f"{call}: x has shape {rows.shape}, expected (steps, batch, {self.inputs}).")

        def laid_out(name: str, given: Any, axes: Shape, *row: int) -> StandIn:
            made = constant(trace, 0.0 if given is None else given).astype(float)
            if given is not None and made.shape != (*axes, *row):
                raise ValueError(f"{call}: {name} has shape {made.shape}, expected {(*axes, *row)}.")
            return expanded(made, (*axes, *row), tuple(range(len(axes))))

        start = laid_out("state", state, leading if is_step else leading[1:], self.state_dim)
        return self.emit(laid_out("x", rows, leading, self.inputs), start, laid_out("reset", reset, leading))

    def ends(self, trace: Trace, sequences: int) -> "Ends":
        """Its inputs for any number of rows, with a state of that many rows."""
        x = new_input(trace, (core.ANY_ROWS, self.inputs))
        if not self.state_dim:
            return Ends(x, None, None)
        return Ends(x, new_input(trace, (sequences, self.state_dim)), new_input(trace, (core.ANY_ROWS,), dtype=BOOL))

    def program(self, store: core.Store, dtype: np.dtype[Any], sequences: int) -> core.Model:
        trace = Trace(dtype)
        x, state, reset = self.ends(trace, sequences)
        outputs, next_state = self.emit(x, state, reset)
        parameters, offset = [], 0
        for layer, node in enumerate(node for node in self.nodes if node.parameter_shapes):
            for name in node.parameter_shapes:
                parameters.append((trace.memory(node.arrays[name]), layer, offset))
                offset += node.arrays[name].size
        graph, values = trace.lower()
        recurrence = None
        if state is not None and reset is not None and next_state is not None:
            recurrence = values[state.value], values[reset.value], values[next_state.value]
        listed = [(values[value], layer, offset) for value, layer, offset in parameters]
        return core.Model(store, graph, values[x.value], values[outputs.value], recurrence, listed)


class Ends(NamedTuple):
    x: StandIn
    state: StandIn | None
    reset: StandIn | None


def _give_role(chain: list[Node], role: str, direction: int) -> bool:
    """Give the role to the first layers with parameters from that end; return whether there are any."""
    for node in chain[::direction]:
        if node.parameter_shapes:
            node.role = role
            return True
        in_branches = [_give_role(branch, role, direction) for _, branch in node.branches]
        if any(in_branches):
            return True
    return False
