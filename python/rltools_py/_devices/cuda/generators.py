"""Draws on a GPU. They are the CPU's own numbers: each thread jumps to its chunk of the stream."""

import functools

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.instructions import Slot, slot_of
from rltools_py._native import core

# The characteristic polynomials of xoshiro128's and xoshiro256's steps, a bit for each power.
_POLYNOMIALS = {
    128: 0x100FC65A2006254B11B489DB6DE18FC01,
    256: 0x10003C03C3F3ECB1904B4EDCF26259F850280002BCEFD1A5E9D116F2BB0F0F001,
}
WORDS, UNIFORM, BELOW = range(3)
_CHUNK = 256  # numbers. A jump takes as long as that many draws
_STREAMS, _BLOCK = 16, 32  # as in core/random.h


@functools.lru_cache(16)
def _jumps(degree: int, steps: int, count: int) -> Array:
    """x ** (steps * i) modulo the generator's polynomial, for each i below `count`."""
    power, rows = 1, []
    for _ in range(count):
        rows.append(power.to_bytes(degree // 8, "little"))
        for _ in range(steps):
            power <<= 1
            power ^= _POLYNOMIALS[degree] * (power >> degree)
    return np.frombuffer(b"".join(rows), np.int64)


def _draw(emit: Emitter, kind: str, state: DeviceArray, jumps: Array, *slots: Slot, **more: object) -> None:
    """Every chunk reads the state, so the last one leaves the next in a separate slot."""
    y = slots[-1].flat
    chunks = -(-y.width // _CHUNK)
    now = slot_of(
        DeviceArray(state._device, state, state._address, (state.size * state.dtype.itemsize // 8,), np.int64)
    )
    after, table = emit.like(now), emit.constant(jumps, np.int64, chunks)
    blocks = -(-chunks * (_STREAMS if kind == "draw_normal" else 1) // core.CUDA_THREADS)
    options = {"rows": chunks, "is_double": y.dtype == FLOAT64, "written": (y, after), "blocks": blocks}
    emit.add(kind, now, table, *(slot.flat for slot in slots), after, **options, **more)
    emit.copy(after, now)


def draw(emit: Emitter, state: Array, what: int, *slots: Slot) -> None:
    """From a component's xoshiro256 into the last slot. BELOW takes the bounds first."""
    jumps = _jumps(256, _CHUNK, -(-slots[-1].flat.width // _CHUNK))
    _draw(emit, "draw", residency.device_view(state), jumps, *slots, function=what, attributes=[_CHUNK])


@rule("draw_normal")
def _draw_normal(emit: Emitter, op: PlannedOp) -> None:
    (y,), state = op.outputs, residency.device_view(op.attributes["generator"].state["noise"])
    jumps = _jumps(128, 2 * _CHUNK // _BLOCK, -(-y.flat.width // _CHUNK))
    _draw(emit, "draw_normal", state, jumps, y, attributes=[_CHUNK // _BLOCK])


@rule("draw_keys", "draw_uniform", "draw_integers")
def _draw_from_bits(emit: Emitter, op: PlannedOp) -> None:
    what = {"draw_keys": WORDS, "draw_uniform": UNIFORM, "draw_integers": BELOW}[op.name]
    if what == BELOW:
        message = "Random.integers: high - low is out of range, expected from 1 to below 2**53."
        emit.check(op.inputs[0], op.error(message), (1, 2**53 - 1))
    draw(emit, op.attributes["generator"].state["random"], what, *op.inputs, *op.outputs)


@rule("shuffle")
def _shuffle(emit: Emitter, op: PlannedOp) -> None:
    (order,), (count,) = op.outputs, op.sizes("count")
    for valid in op.inputs:
        emit.check(emit.cast(valid, np.float32), op.error("Rollout.minibatches: some rows are not valid."), (1, 1))
    bounds, positions = emit.constant(np.arange(1, count + 1), FLOAT64, count), emit.like(order)
    draw(emit, op.attributes["generator"].state["random"], BELOW, bounds, positions)
    heads, links = (emit.matrix(np.int32, count, 1) for _ in range(2))
    emit.copy(emit.constant(-1, np.int32), heads)
    emit.add("shuffle", positions, heads, links, written=(heads, links), is_double=False)
    emit.add("shuffle", positions, heads, links, order, is_double=False)
