"""An optimizer's clip and step on a GPU."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rltools_py._devices.cuda.instructions import buffer_slot
from rltools_py._devices.cuda.launches import blocks_for
from rltools_py._devices.cuda.ops import FLOAT64, Emitter, PlannedOp, rule

_PASSES = {"clip": (0,), "Adam": (1,), "SGD": (2,), "Lamb": (3, 4)}  # as in optimizers.cuh
_PASSES["Muon"] = _PASSES["Adam"]  # its matrices take general ops


def fused(ops: Sequence[PlannedOp]) -> list[PlannedOp]:
    """Joins each step to a clip of the same parameters just before it, as `minimize` emits them."""
    joined: list[PlannedOp] = []
    for op in ops:
        if (
            op.name == "step"
            and joined
            and (joined[-1].name, joined[-1].attributes) == ("clip_grad_norm", op.attributes)
        ):
            joined[-1] = joined[-1]._replace(name="clip_and_step")
        else:
            joined.append(op)
    return joined


@rule("clip_grad_norm", "step", "clip_and_step")
def _update(emit: Emitter, op: PlannedOp) -> None:
    """With a clip, the op takes the limit and gives the norm."""
    native = op.attributes["optimizer"]
    steps, selected = op.name != "clip_grad_norm", op.attributes.get("selected")
    chosen = [*itertools.compress(zip(native.slots, native.moments, strict=True), selected or itertools.repeat(1))]
    limit = op.inputs[0] if op.inputs else emit.constant(math.inf, FLOAT64)
    norm = op.outputs[0] if op.outputs else emit.matrix(FLOAT64, 1, 1)
    lr, age = (buffer_slot(view) for view in (native.lr_view, native.age_view))
    teams = [blocks_for(emit.gpu, slot[3]) for slot, _ in chosen]
    squares, age_before = emit.matrix(FLOAT64, 1, sum(teams) or 1), emit.like(age)
    emit.copy(age, age_before)

    parameters = []
    for ((_, store, offset, size, *factors), moments), team, first in zip(
        chosen, teams, itertools.accumulate([0, *teams]), strict=False
    ):
        views = store.values[offset : offset + size], store.gradients[offset : offset + size], *moments
        arrays = [buffer_slot(view) for view in views]
        emit.add("squares", arrays[1], squares.columns(first, team), blocks=team)
        parameters.append((arrays, team, factors, emit.matrix(FLOAT64, 1, 2 * team)))
    if not parameters:  # the age moves on all the same
        parameters.append(
            ([emit.matrix(np.float32, 1, 1) for _ in range(4)], 1, [0.0, 0.0], emit.matrix(FLOAT64, 1, 2))
        )

    problem = "a gradient or its square is not finite, or " if steps else ""
    advice = " To find the cause, call the function on the cpu under rlt.debug_nans()." if steps else ""
    fault = emit.gpu.fault(op.error(f"{native.name}: {problem}the gradients' limit is NaN or below 0.{advice}"))
    for number in _PASSES[native.name if steps else "clip"]:
        for index, (arrays, team, factors, trust) in enumerate(parameters):
            reports = [age, norm] if not index else [emit.like(age), emit.like(norm)]
            emit.add(
                "update",
                *(*arrays, squares, limit, lr, age_before, trust, *reports),
                function=number,
                attributes=(*native.settings, *factors, int(not index)),
                written=(*arrays, trust, *reports),
                blocks=team,
                fault=fault,
            )
