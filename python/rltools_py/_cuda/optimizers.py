"""An optimizer's clip and step on a GPU."""

import dataclasses
import itertools
import math

import numpy as np

from rltools_py._cuda import homes
from rltools_py._cuda.code import slot_of
from rltools_py._cuda.launches import blocks_for
from rltools_py._cuda.lowering import FLOAT64, Emitter, Op
from rltools_py._native import core

_RULES = {"clip": (0,), "Adam": (1,), "SGD": (2,), "Lamb": (3, 4)}  # the passes of each, as in optimizers.cuh


@dataclasses.dataclass
class Update:
    """A clip, whose op has a limit and gives the norm; or a step; or both at once, as `minimize` asks."""

    optimizer: core.Optimizer
    selected: bytes | None
    place: str
    steps: bool

    def __call__(self, emit: Emitter, op: Op) -> None:
        native = self.optimizer
        chosen = [
            *itertools.compress(zip(native.slots, native.moments, strict=True), self.selected or itertools.repeat(1))
        ]
        limit = op.inputs[0] if op.inputs else emit.constant(math.inf, FLOAT64)
        norm = op.outputs[0] if op.outputs else emit.matrix(FLOAT64, 1, 1)
        lr, age = (slot_of(homes.on_device(view)) for view in (native.lr_view, native.age_view))
        teams = [blocks_for(emit.card, slot[3]) for slot, _ in chosen]
        squares, age_before = emit.matrix(FLOAT64, 1, sum(teams) or 1), emit.like(age)
        emit.copy(age, age_before)

        parameters = []
        for ((_, store, offset, size, *factors), moments), team, first in zip(
            chosen, teams, itertools.accumulate([0, *teams]), strict=False
        ):
            views = store.values[offset : offset + size], store.gradients[offset : offset + size], *moments
            arrays = [slot_of(homes.on_device(view)) for view in views]
            emit.add("squares", arrays[1], squares.columns(first, team), blocks=team)
            parameters.append((arrays, team, factors, emit.matrix(FLOAT64, 1, 2 * team)))
        if not parameters:  # the age moves on all the same
            parameters.append(
                ([emit.matrix(np.float32, 1, 1) for _ in range(4)], 1, [0.0, 0.0], emit.matrix(FLOAT64, 1, 2))
            )

        problem = "a gradient or its square is not finite, or " if self.steps else ""
        fault = emit.card.fault(
            f"{native.name}: {problem}the gradients' limit is NaN or below 0. {self.place}".rstrip()
        )
        for rule in _RULES[native.name if self.steps else "clip"]:
            for place, (arrays, team, factors, trust) in enumerate(parameters):
                books = [age, norm] if not place else [emit.like(age), emit.like(norm)]
                emit.add(
                    "update",
                    *(*arrays, squares, limit, lr, age_before, trust, *books),
                    function=rule,
                    attributes=(*native.settings, *factors, int(not place)),
                    written=(*arrays, trust, *books),
                    blocks=team,
                    fault=fault,
                )
