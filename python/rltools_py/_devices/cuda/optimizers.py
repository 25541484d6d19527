"""An optimizer's clip and step on a GPU. Each is one instruction on all its parameters."""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.instructions import buffer_slot
from rltools_py._devices.cuda.launches import blocks_for

_PASSES = {"clip": (0,), "Adam": (1,), "SGD": (2,), "Lamb": (3, 4)}  # as in optimizers.cuh
_PASSES["Muon"] = _PASSES["Adam"]  # its matrices take general ops
_NUMBERS_A_BLOCK = 1024  # of a parameter
_MOST_SQUARED_BY_ONE_BLOCK = 1 << 15  # which saves a launch

ListedOp = tuple[str, list[int], list[int], dict[str, Any], str]  # as a plan's `stages` gives it


def fused(ops: Sequence[ListedOp]) -> list[ListedOp]:
    """Joins each step to a clip of the same parameters just before it, as `minimize` emits them."""
    joined: list[ListedOp] = []
    for op in ops:
        if op[0] == "step" and joined and joined[-1][0] == "clip_grad_norm" and joined[-1][3] == op[3]:
            joined[-1] = "clip_and_step", *joined[-1][1:]
        else:
            joined.append(op)
    return joined


def _gradient_ranges(slots: Iterable[Any]) -> list[Array]:
    """Of an optimizer's slots. Adjoining parameters share one."""
    ranges: list[list[Any]] = []
    for _, store, offset, size, *_ in slots:
        if ranges and ranges[-1][0] is store and ranges[-1][2] == offset:
            ranges[-1][2] += size
        else:
            ranges.append([store, offset, offset + size])
    return [store.gradients[first:end] for store, first, end in ranges]


@rule("zero_grad")
def _zero_grad(emit: Emitter, op: PlannedOp) -> None:
    store = op.attributes.get("store")
    for gradients in [store.gradients] if store else _gradient_ranges(op.attributes["optimizer"].slots):
        if gradients.size:
            emit.copy(emit.constant(0, gradients.dtype), buffer_slot(gradients))


@rule("clip_grad_norm", "step", "clip_and_step")
def _update(emit: Emitter, op: PlannedOp) -> None:
    """With a clip, the op takes the limit and gives the norm."""
    native = op.attributes["optimizer"]
    steps, selected = op.name != "clip_grad_norm", op.attributes.get("selected")
    chosen = [*itertools.compress(zip(native.slots, native.moments, strict=True), selected or itertools.repeat(1))]
    limit = op.inputs[0] if op.inputs else emit.constant(math.inf, FLOAT64)
    norm = op.outputs[0] if op.outputs else emit.matrix(FLOAT64, 1, 1)
    lr, age = (buffer_slot(view) for view in (native.lr_view, native.age_view))
    age_before, is_double = emit.like(age), native.slots[0][1].values.dtype == FLOAT64
    emit.copy(age, age_before)

    gradients = [buffer_slot(each) for each in _gradient_ranges(slot for slot, _ in chosen)]
    total = sum(each.width for each in gradients)
    squares = emit.matrix(FLOAT64, 1, 1 if total <= _MOST_SQUARED_BY_ONE_BLOCK else blocks_for(emit.gpu, total))
    emit.add("squares", *gradients, squares, blocks=squares.width, is_double=is_double)

    shares, changed = list[bytes](), []  # a Share of optimizers.cuh for each block
    for (_, store, offset, size, *factors), moments in chosen:
        views = store.values[offset : offset + size], store.gradients[offset : offset + size], *moments
        arrays, team = (
            [*map(buffer_slot, views)],
            min(-(-size // _NUMBERS_A_BLOCK), 4 * emit.gpu.native.multiprocessors),
        )
        shares += [struct.pack("5Q2d2q", size, *(x.address() for x in arrays), *factors, len(shares), team)] * team
        changed += arrays
    shares = shares or [bytes(72)]  # with no parameter, the age moves on all the same
    table = emit.constant(np.frombuffer(b"".join(shares), np.int64), np.int64)
    table.matrix.owner, trust = changed, emit.matrix(FLOAT64, 1, 2 * len(shares))

    problem = "a gradient or its square is not finite, or " if steps else ""
    advice = " To find the cause, call the function on the cpu under rlt.debug_nans()." if steps else ""
    fault = emit.gpu.fault(op.error(f"{native.name}: {problem}the gradients' limit is NaN or below 0.{advice}"))
    for number in _PASSES[native.name if steps else "clip"]:
        emit.add(
            "update",
            *(table, squares, limit, lr, age_before, trust, age, norm),
            function=number,
            attributes=native.settings,
            written=(*changed, trust, age, norm),
            blocks=len(shares),
            fault=fault,
            is_double=is_double,
        )
