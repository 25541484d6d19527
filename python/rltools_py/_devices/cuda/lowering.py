"""From a plan's ops to work for the GPU, by their rules. Loops and calls lower the plans that they hold."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._devices.cuda import (  # noqa: F401, for their rules
    effects,
    environments,
    generators,
    indexing,
    layers,
    ops,
    optimizers,
    products,
    recurrent,
    replay,
)
from rltools_py._devices.cuda.emitter import FLOAT64, RULES, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Matrix, Slot
from rltools_py._devices.cuda.work import Repeated, TiledStage, Work, slots_of
from rltools_py._devices.interface import Lowered, Port
from rltools_py._native import core, numpy_dtype

_OPS_IN_WORDS = {"mujoco": "MuJoCo", "attention": "attention in an environment's function"}


class Lowering:
    """Of one plan. `preparations` gathers what the host must do before each call."""

    def __init__(
        self, graph: CudaGraph, plan: core.Program, tf32: bool, preparations: list[Callable[[], None]]
    ) -> None:
        self._graph, self._plan, self._stages = graph, plan, plan.stages()
        trains = any(name.endswith("_weights") for *_, listed in self._stages for name, *_ in listed)
        self._settings = trains, tf32, preparations
        self._slots: dict[int, Slot] = {}

    def sizes_of(self, value: int) -> tuple[np.dtype[Any], int, int]:
        dtype, rows, width, _ = self._plan.describe(value)
        return numpy_dtype(dtype), self._graph.count(rows), width

    def work(self, ports: Mapping[int, Slot]) -> Iterator[Work]:
        """`ports` has the slots of the plan's inputs and outputs."""
        self._slots |= ports
        for rows, _, listed in self._stages:
            emit = Emitter(self._graph, self._graph.count(rows), *self._settings)
            for name, inputs, outputs, attributes, source_line in optimizers.fused(listed):
                if name not in RULES:
                    raise emit.refuse(_OPS_IN_WORDS.get(name, f"the op {name}"))
                reads, writes = ([self._slot(emit, value) for value in values] for values in (inputs, outputs))
                RULES[name](emit, PlannedOp(name, reads, writes, attributes, source_line))
                self._slots.update(zip(outputs, writes, strict=True))
                if rows == 1:
                    yield from (*emit.before, *emit.work, *emit.after)
                    emit.before, emit.work, emit.after = [], [], []
            if rows > 1:
                yield from (*emit.before, TiledStage(emit.rows, emit.work, emit.after))

    def _slot(self, emit: Emitter, value: int) -> Slot:
        if value not in self._slots:
            sizes, address = self.sizes_of(value), self._plan.describe(value)[3]
            self._slots[value] = self._fixed(emit, *sizes, address) if address else emit.matrix(*sizes)
        return self._slots[value]

    def _fixed(self, emit: Emitter, dtype: np.dtype[Any], rows: int, width: int, address: int) -> Slot:
        """A component's device buffer, or else a copy of the host's numbers."""
        numbers = core.bytes_at(self._plan, address, rows * width * dtype.itemsize).view(dtype)
        buffer = residency.find_device_view(numbers)
        if buffer is None:
            return emit.constant(numbers, dtype, rows)
        return Matrix(dtype, rows, width, buffer._address, owner=buffer).whole

    def program(self, inputs: Sequence[Port], outputs: Sequence[Port], passed: Sequence[Slot]) -> list[Work]:
        """`passed` has a slot for each port without an array.

        In a graph with steps, an output whose array is also an input's is carried from one step to the next.
        """
        outputs = [port._replace(value=value) for port, value in zip(outputs, self._plan.outputs, strict=True)]
        given = iter(passed)
        slots = {port.value: next(given) if port.array is None else self._bound(port) for port in (*inputs, *outputs)}
        if self._graph.steps is None:
            return list(self.work(slots))

        read, emit = {x.array._address for x in inputs if x.array is not None}, Emitter(self._graph, 0, *self._settings)
        for port in outputs:
            if port.array is not None and port.array._address in read:
                kept, slots[port.value] = slots[port.value], emit.like(slots[port.value])
                emit.copy(slots[port.value], kept)
        work = list(self.work(slots))
        last = work[-1]
        is_in_tile = isinstance(last, TiledStage) and all(x.rows == last.rows for x in slots_of(emit.work))
        (last.work if isinstance(last, TiledStage) and is_in_tile else work).extend(emit.work)
        once = list(itertools.takewhile(_is_the_same_at_each_step, work))
        return [*once, Repeated(work[len(once) :], self._graph.steps, in_steps=True)]

    def _bound(self, port: Port) -> Slot:
        assert port.array is not None
        dtype, rows, width = self.sizes_of(port.value)
        step_bytes = rows * width * dtype.itemsize if port.per_step else 0
        address = port.array._address
        return Matrix(dtype, rows, width, address, step_bytes=step_bytes, owner=port.array, is_bound=True).whole


def _is_the_same_at_each_step(work: Work) -> bool:
    return not isinstance(work, TiledStage) and not any(slot.matrix.is_bound for slot in slots_of([work]))


@decomposition("call")
def _call(graph: CudaGraph, *inputs: int, body: Lowered, prepare: Callable[[], None]) -> list[int]:
    for component in body.graph.components:
        graph.use(component)
    types = [body.graph.type(port.value) for port in body.outputs if port.array is None]
    outputs = [(dtype, body.graph.count(rows), width) for dtype, rows, width in types]
    return graph.cuda_op("call", inputs, outputs, body=body, prepare=prepare)


@rule("call")
def _call_rule(emit: Emitter, op: PlannedOp) -> None:
    body = op.attributes["body"]
    if op.attributes["prepare"] not in emit.preparations:
        emit.preparations.append(op.attributes["prepare"])
    plan = CPU.compile(body.graph, body.inputs, body.outputs)
    lowering = Lowering(body.graph, plan, emit.tf32, emit.preparations)
    emit.work += lowering.program(body.inputs, body.outputs, [*op.inputs, *op.outputs])


@rule("loop")
def _loop(emit: Emitter, op: PlannedOp) -> None:
    """A counter on the GPU picks each turn's slices, so all turns are the same commands."""
    body, (carries, sequences, length) = op.attributes["body"], op.sizes("carries", "sequences", "length")
    lowering = Lowering(vars(body)["graph"], body, emit.tf32, emit.preparations)
    inputs, outputs = (
        [emit.matrix(*lowering.sizes_of(value)) for value in values] for values in (body.inputs, body.outputs)
    )
    inputs[carries + sequences :] = op.inputs[carries + sequences : len(inputs)]
    if not op.attributes["stacks"]:
        outputs[carries:] = op.outputs[carries:]
    counter, reverse = emit.matrix(FLOAT64, 1, 1), op.attributes["reverse"]
    emit.copy(emit.constant(length - 1 if reverse else 0, FLOAT64), counter)
    for given, carry in zip(op.inputs[:carries], inputs, strict=False):
        emit.copy(given, carry)

    turn = Emitter(emit.graph, 1, emit.trains, emit.tf32, emit.preparations)
    index = turn.cast(counter, np.int64)
    for sequence, own in zip(op.inputs[carries : carries + sequences], inputs[carries:], strict=False):
        turn.add("move_rows", sequence.as_rows(own.flat.width), index, own.flat, is_double=False)
    turn.work += lowering.work(dict(zip([*body.inputs, *body.outputs], [*inputs, *outputs], strict=True)))
    for result, stack in zip(outputs[carries:], op.outputs[carries:], strict=True):
        if result is not stack:
            turn.add(
                "move_rows", result.flat, index, stack.as_rows(result.flat.width), rows=1, function=1, is_double=False
            )
    for result, carry in zip(outputs[:carries], inputs, strict=False):
        turn.copy(result, carry)
    turn.map("add", counter, turn.constant(-1 if reverse else 1, FLOAT64), counter)

    emit.work.append(Repeated(turn.work, length, in_steps=False))
    for carry, last in zip(inputs[:carries], op.outputs, strict=False):
        emit.copy(carry, last)
