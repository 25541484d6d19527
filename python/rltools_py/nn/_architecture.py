"""A model's layers as a flat list of nodes, with their memory, and what they emit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._native import core, native_dtype
from rltools_py._trace.broadcasting import expanded
from rltools_py._trace.operands import constant, new_input
from rltools_py._trace.products import as_rows
from rltools_py._trace.shapes import concatenate
from rltools_py._trace.trace import BOOL, StorageDtype, Trace
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerMemory, LayerNode, Site, emit_chain


class ModelInputs(NamedTuple):
    x: Tracer
    state: Tracer | None
    reset: Tracer | None


class Architecture:
    """`nodes` has every layer, one that has branches before those inside it; `chain` has the outermost ones."""

    def __init__(self, call: str, input_shape: Shape, layers: Sequence[Layer]) -> None:
        self.input_shape, self.inputs = input_shape, math.prod(input_shape)
        self.nodes: list[LayerNode] = []
        self.chain: list[LayerNode] = []
        site = Site(call, self.nodes, self.chain, input_shape)
        for layer in layers:
            layer._place(site)
        self.output_shape = self.chain[-1].output_shape
        self.own_nodes = [node for node in self.nodes if node.origin is None]  # in no shared model
        self.differs_in_training = any(node.layer._differs_in_training for node in self.nodes)
        self.state_dim = 0
        for node in self.nodes:
            node.state_offset = self.state_dim
            self.state_dim += node.state_dim
        _give_role(self.chain, "input", 1)
        _give_role(self.chain, "output", -1)

    def allocate(self, call: str, dtype: np.dtype[Any], stream: core.Generator | None, bfloat16: bool) -> core.Store:
        """Gives each node its memory; returns the store of its own. That has all parameters, and then the constants."""
        parameters = [(node, *each) for node in self.own_nodes for each in node.parameter_shapes.items()]
        constants = [(node, *each) for node in self.own_nodes for each in node.constant_shapes.items()]
        counts = [sum(math.prod(shape) for *_, shape in arrays) for arrays in (parameters, constants)]
        _checks.fits_in_memory(call, 4 * counts[0] * dtype.itemsize)
        store, offset = core.Store(native_dtype(dtype), *counts), 0
        for node in self.nodes:
            node.memory = node.origin.memory if node.origin else LayerMemory(store, stream, bfloat16)
            if node.memory.store.values.dtype != dtype:
                raise ValueError(f"{call}: layer {node.name} is in a shared model of another dtype, expected {dtype}.")
        for node, name, shape in parameters + constants:
            node.memory.offsets[name] = offset
            node.arrays[name] = store.values[offset : offset + math.prod(shape)].reshape(shape)
            offset += math.prod(shape)
        self.stores = list(dict.fromkeys([store, *(node.memory.store for node in self.nodes)]))
        return store

    def distinct_nodes(self) -> list[LayerNode]:
        """Of a shared model that is used several times, only the first use."""
        first = {node.memory: node for node in reversed(self.nodes)}
        return [node for node in self.nodes if first[node.memory] is node]

    def use(self, trace: Trace) -> None:
        """Has the trace's program hold the memory while it runs."""
        for store in self.stores:
            trace.use(store, store.values.dtype)

    def leading(self, call: str, name: str, shape: Shape) -> Shape:
        """The axes of an input of that shape that run over its rows."""
        own = self.input_shape
        if shape[-len(own) :] != own:
            raise ValueError(
                f"{call}: {name} has shape {shape}, expected (..., {', '.join(map(str, own))}) for layer 0, "
                f"{self.chain[0].layer!r}.{_checks.layout_advice(shape, own)}"
            )
        return shape[: -len(own)]

    def declare_inputs(self, trace: Trace, sequences: int, storage: StorageDtype = None) -> ModelInputs:
        """Its inputs for any number of flat rows, with a state of that many rows."""
        x = new_input(trace, (core.ANY_ROWS, self.inputs), dtype=storage)
        if not self.state_dim:
            return ModelInputs(x, None, None)
        return ModelInputs(
            x, new_input(trace, (sequences, self.state_dim)), new_input(trace, (core.ANY_ROWS,), dtype=BOOL)
        )

    def emit(
        self, x: Tracer, state: Tracer | None, reset: Tracer | None, training: bool = False
    ) -> tuple[Tracer, Tracer | None]:
        """The outputs for flat rows, and the next state if there is a `state`."""
        context = ForwardContext(training, state, None if reset is None else reset.cast(None))
        outputs = emit_chain(self.chain, as_rows(x), context)
        return outputs, None if state is None else concatenate(context.next_states, -1)

    def emit_call(
        self, trace: Trace, call: str, x: Any, state: Any, reset: Any, is_step: bool, training: bool
    ) -> tuple[Any, Any]:
        """The same for a user's arguments, which may be plain arrays."""
        self.use(trace)
        training = _checks.flag(call, "training", training)
        rows = constant(trace, x)
        rows = rows[None] if not rows.ndim else rows
        leading = self.leading(call, "x", rows.shape)
        if len(self.input_shape) > 1:
            rows = rows.with_rows(tuple(range(len(leading))))
            rows = rows.like(rows.value, (*leading, self.inputs))
        if not self.state_dim:
            if not is_step and (state is not None or reset is not None):
                raise ValueError(f"{call}: state or reset was given, expected None: the model is not recurrent.")
            return self._shaped(self.emit(rows, None, None, training)[0]), np.zeros((*leading, 0), trace.dtype)
        if not is_step and len(leading) != 2:
            expected = ", ".join(map(str, self.input_shape))
            raise ValueError(f"{call}: x has shape {leading + self.input_shape}, expected (steps, batch, {expected}).")

        def laid_out(name: str, given: Any, axes: Shape, *row: int) -> Tracer:
            made = constant(trace, 0.0 if given is None else given).astype(float)
            if given is not None and made.shape != (*axes, *row):
                raise ValueError(f"{call}: {name} has shape {made.shape}, expected {(*axes, *row)}.")
            return expanded(made, (*axes, *row), tuple(range(len(axes))))

        start = laid_out("state", state, leading if is_step else leading[1:], self.state_dim)
        inputs = laid_out("x", rows, leading, self.inputs), start, laid_out("reset", reset, leading)
        outputs, next_state = self.emit(*inputs, training)
        return self._shaped(outputs), next_state

    def _shaped(self, outputs: Tracer) -> Tracer:
        return outputs.like(outputs.value, (*outputs.shape[:-1], *self.output_shape))


def _give_role(chain: list[LayerNode], role: str, direction: int) -> bool:
    """Give the role to the first layers with parameters from that end; return whether there are any."""
    for node in chain[::direction]:
        if node.parameter_shapes:
            node.role = role
            return True
        in_branches = [_give_role(branch, role, direction) for branch in node.layer._outer_branches(node, role)]
        if any(in_branches):
            return True
    return False
