"""CUDA's rules for the GRU and the LSTM. A block takes a tile of sequences through all their steps."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from rltools_py._devices.cuda.emitter import Emitter, PlannedOp, rule
from rltools_py._devices.cuda.instructions import Slot
from rltools_py._devices.cuda.layers import affine, affine_back
from rltools_py._devices.cuda.work import Repeated, TiledStage

_LSTM = 2  # as `cell` in bindings/cuda/layers.cuh numbers them


def _cell_of(op: PlannedOp) -> int:
    return _LSTM if op.name.startswith("lstm") else int(op.attributes["fast_tanh"])


@contextlib.contextmanager
def _each_step(
    emit: Emitter, rows: int, sequences: int, reverse: bool = False
) -> Iterator[tuple[Emitter, Callable[[Slot], Slot]]]:
    """Gives the emitter for one step, and the function that gives a step's rows of a slot."""
    if rows == sequences:
        yield emit, lambda slot: slot
        return
    step = dataclasses.replace(emit, rows=sequences)
    yield step, lambda slot: slot.in_steps(sequences, reverse=reverse)
    emit.work += [*step.before, Repeated([TiledStage(sequences, step.work, [])], rows // sequences, in_steps=True)]


@rule("gru", "lstm")
def _forward(emit: Emitter, op: PlannedOp) -> None:
    (gates, first, reset, weights, biases, _), (states, last, all_previous, kept) = op.inputs, op.outputs
    gates, reset, hidden = emit.own(gates), emit.own(reset), all_previous.width
    state, zero = emit.like(first), emit.constant(0, first.dtype)
    emit.copy(first, state)
    with emit.own_output(states) as states, _each_step(emit, gates.rows, first.rows) as (step, now):
        previous, sums = step.like(state, hidden), step.like(state, gates.width)
        step.map("where", now(reset), zero, state.columns(0, hidden), previous)
        if state.width > hidden:
            step.map("where", now(reset), zero, state.columns(hidden, hidden), now(kept).columns(0, hidden))
        affine(step, previous, weights, biases, sums)
        step.add(
            "cell", previous, now(kept), now(gates), sums, state, function=_cell_of(op), written=(now(kept), state)
        )
        step.copy(previous, now(all_previous))
        step.copy(state, now(states))
    emit.copy(state, last)


@rule("gru_gradient", "lstm_gradient")
def _backward(emit: Emitter, op: PlannedOp) -> None:
    op.outputs[1] = emit.like(op.outputs[0])  # without the CPU's padding
    (d, previous, kept, reset, weights), (d_gates, all_d_sums, d_first) = op.inputs, op.outputs
    d, reset, hidden = emit.own(d), emit.own(reset), previous.width
    carried, zero = emit.like(d_first), emit.constant(0, d.dtype)
    emit.copy(zero, carried)
    with emit.own_output(d_gates) as d_gates, _each_step(emit, d.rows, d_first.rows, reverse=True) as (step, now):
        d_sums, d_previous = step.like(carried, d_gates.width), step.like(carried, hidden)
        written = carried, now(d_gates), d_sums
        step.add("cell", now(previous), now(kept), now(d), *written, function=_cell_of(op), written=written)
        step.copy(d_sums, now(all_d_sums))
        affine_back(step, d_sums, weights, d_previous)
        step.map("add", carried.columns(0, hidden), d_previous, carried.columns(0, hidden))
        step.map("where", now(reset), zero, carried, carried)
    emit.copy(carried, d_first)
