"""A graph for a GPU. It has the CPU's ops, and its own forms of the components' calls.

Each method stands in for the one of its name in bindings/python/effects.cpp.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._cuda import generators, homes, replay
from rltools_py._cuda.array import DeviceArray
from rltools_py._cuda.card import Card, mixed
from rltools_py._cuda.code import Reading, Slot, slot_of
from rltools_py._cuda.lowering import FLOAT64, Emitter, Op, Rule
from rltools_py._cuda.optimizers import Update
from rltools_py._native import core, native_dtype

Type = tuple[core.Dtype, int, int]  # with the rows and the width
NONE, ORDERED, WRITES = core.Effect.NONE, core.Effect.ORDERED, core.Effect.WRITES
_DOUBLE, _INTEGER = core.Dtype.FLOAT64, core.Dtype.INT64
FOREIGN = "on a GPU: "


def _row(view: Array) -> Slot:
    return slot_of(homes.on_device(view))


class DeviceGraph(core.Graph):
    """With `borrows`, its models may be on the CPU: the program then has copies of them, which it can refresh.

    One that `only_reads` its normalizer can do so ahead of all else.
    """

    def __init__(self, call: str, card: Card, *, borrows: bool = False, only_reads: bool = False) -> None:
        super().__init__()
        self.call, self.card, self._borrows, self._only_reads = call, card, borrows, only_reads
        self.rules: list[Rule] = []
        self.precisions: set[str | None] = set()  # of the models that it borrows
        self._clip: tuple[Update, int] | None = None  # the last one, and the number of nodes up to it

    def use(self, lock: core.Lock) -> None:
        if homes.card_of(lock) is not self.card and not (self._borrows and not lock._home):
            kind = {"Store": "a model or a variable", "Generator": "a Random, or a policy's stream"}
            name = type(lock).__name__
            raise mixed(self.call, kind.get(name, f"a {name}"), homes.card_of(lock), "the rest", self.card)
        super().use(lock)

    def emit(
        self,
        name: str,
        rule: Rule,
        inputs: Sequence[int] = (),
        outputs: Sequence[Type] = (),
        effect: core.Effect = ORDERED,
        rows: int = 0,
    ) -> list[int]:
        """An op that `rule` lowers. With `rows`, it works row by row."""
        self.rules.append(rule)
        return self.foreign(FOREIGN + name, len(self.rules) - 1, inputs, outputs, effect, rows)

    def _fault(self, message: str) -> int:
        return self.card.fault(f"{message} {self.place}".rstrip())

    def check(self, value: int, message: str, bounds: tuple[float, float] | None = None) -> list[int]:
        """Fails unless every number is within the bounds, or with none is finite."""
        fault, rows = self._fault(message), self.type(value)[1]

        def rule(emit: Emitter, op: Op) -> None:
            most = float(np.finfo(op.inputs[0].dtype).max)
            emit.add("check", *op.inputs, attributes=[*map(float, bounds or (-most, most))], fault=fault, written=())

        return self.emit("check", rule, [value], rows=rows if rows > 1 else 0)

    def _zero(self, views: Sequence[Array]) -> list[int]:
        def rule(emit: Emitter, op: Op) -> None:
            for view in views:
                emit.copy(emit.constant(0, view.dtype), _row(view))

        return self.emit("zero_grad", rule)

    def zero_store(self, store: core.Store) -> list[int]:
        self.use(store)
        return self._zero([store.gradients] if store.gradients.size else [])

    def _use_optimizer(self, optimizer: core.Optimizer) -> None:
        for lock in (*(slot[1] for slot in optimizer.slots), optimizer):
            self.use(lock)

    def zero_grad(self, optimizer: core.Optimizer) -> list[int]:
        self._use_optimizer(optimizer)
        runs: list[list[Any]] = []  # of adjoining parameters
        for _, store, offset, size, *_ in optimizer.slots:
            if runs and runs[-1][0] is store and runs[-1][2] == offset:
                runs[-1][2] += size
            else:
                runs.append([store, offset, offset + size])
        return self._zero([store.gradients[first:end] for store, first, end in runs])

    def clip_grad_norm(self, limit: int, optimizer: core.Optimizer, flags: bytes | None) -> list[int]:
        self._use_optimizer(optimizer)
        clip = Update(optimizer, flags, self.place, steps=False)
        made = self.emit("clip_grad_norm", clip, [limit], [(_DOUBLE, 1, 1)], WRITES)
        self._clip = clip, self.node_count
        return made

    def step(self, optimizer: core.Optimizer, flags: bytes | None) -> list[int]:
        """It joins a clip of the same parameters that comes just before it."""
        self._use_optimizer(optimizer)
        (clip, end), self._clip = self._clip or (None, 0), None
        if clip and (clip.optimizer, clip.selected, end) == (optimizer, flags, self.node_count):
            clip.steps = True
            return []
        return self.emit("step", Update(optimizer, flags, self.place, steps=True), effect=WRITES)

    def _follow(self, inputs: Sequence[int], pairs: Sequence[tuple[Array | int, Array]]) -> list[int]:
        """The first input is tau. Each pair is a source, as a view or the place of an input, and a target."""
        fault = self._fault("copy_from: tau is out of range, expected a number from 0 to 1.")

        def rule(emit: Emitter, op: Op) -> None:
            for source, target in pairs:
                given = op.inputs[source] if isinstance(source, int) else _row(source)
                emit.add("follow", given, op.inputs[0], _row(target), fault=fault)

        return self.emit("copy_from", rule, inputs, effect=WRITES)

    def copy_from(self, tau: int, following: core.Following) -> list[int]:
        pairs = []
        for target, own, source, others, size in following.moves:
            self.use(target)
            self.use(source)
            pairs.append((source.values[others : others + size], target.values[own : own + size]))
        return self._follow([tau], pairs)

    def track_moments(self, inputs: Sequence[int], running: Any, momentum: float, layer: str) -> list[int]:
        count, means, variances = inputs
        self.check(count, f"{layer} got one row in training, expected more.", (2, np.inf))
        self.check(variances, f"{layer} got NaN, infinity or a number too large, expected finite numbers.")
        factor = self.apply("divide", [count, *self.apply("subtract", [count, self.number(_DOUBLE, 1)], [])], [])
        unbiased = self.apply("multiply", [variances, *self.apply("cast", factor, [self.type(means)[0].value])], [])
        return self._follow([self.number(_DOUBLE, momentum), means, *unbiased], [*enumerate(running.reshape(2, -1), 1)])

    def _draw(self, generator: core.Generator, what: int | None, inputs: Sequence[int], made: Type) -> list[int]:
        self.use(generator)
        state = generator.state

        def rule(emit: Emitter, op: Op) -> None:
            if what is None:
                generators.draw_normal(emit, state["noise"], *op.outputs)
            else:
                generators.draw(emit, state["random"], what, *op.inputs, *op.outputs)

        return self.emit("draw", rule, inputs, [made])

    def draw_keys(self, generator: core.Generator, rows: int) -> list[int]:
        return self._draw(generator, generators.WORDS, [], (_INTEGER, rows, 1))

    def draw(self, generator: core.Generator, normal: bool, dtype: core.Dtype, rows: int, width: int) -> list[int]:
        return self._draw(generator, None if normal else generators.SHARES, [], (dtype, rows, width))

    def draw_below(self, bounds: int, generator: core.Generator) -> list[int]:
        message = "Random.integers: high - low is out of range, expected from 1 to below 2**53."
        self.check(bounds, message, (1, 2**53 - 1))
        return self._draw(generator, generators.BELOW, [bounds], self.type(bounds))

    def statistics(self, normalizer: core.Normalizer) -> list[int]:
        self.use(normalizer)
        exact, shown = normalizer.memory[0], normalizer.shown

        def rule(emit: Emitter, op: Op) -> None:
            emit.add("statistics", _row(exact), _row(shown), *op.outputs, is_double=shown.dtype == FLOAT64)

        return self.emit("statistics", rule, [], [(_DOUBLE, 1, exact.size)], NONE if self._only_reads else ORDERED)

    def update_normalizer(self, x: int, normalizer: core.Normalizer) -> list[int]:
        (exact, counts), shown = normalizer.memory, normalizer.shown
        _, rows, width = self.type(x)
        rows = rows * width // shown.shape[1]
        numbers = self.apply("cast", self.apply("reshape", [x], [rows]), [_DOUBLE.value])
        means = self.apply("divide", [*self.apply("sum_rows", numbers, []), self.number(_DOUBLE, rows)], [])
        squares = self.apply("sum_rows", self.apply("square", self.apply("subtract", numbers + means, []), []), [])
        fault = self._fault("RunningNormalizer.update: x holds NaN, infinity or a number too large.")

        def rule(emit: Emitter, op: Op) -> None:
            state, sizes = [*map(_row, (exact, shown, counts))], (rows, int(normalizer.batch_size > 0))
            is_double = shown.dtype == FLOAT64
            emit.add(
                "merge", *op.inputs, *state, is_double=is_double, attributes=sizes, fault=fault, written=state, blocks=1
            )

        return self.emit("update_normalizer", rule, self.statistics(normalizer) + means + squares)

    def sample(
        self,
        inputs: Sequence[int],
        buffer: Any,
        call: str,
        count: int,
        length: int,
        n_step: int,
        time_first: bool,
        hindsight: float | None,
        columns: Sequence[tuple[core.Dtype, int]],
    ) -> list[int]:
        self.use(buffer)
        if length > 1 or hindsight is not None:
            raise ValueError(f"{call}: {'a sequence' if length > 1 else 'hindsight'} cannot be drawn on {self.card}.")
        floats, integers = (native_dtype(buffer._dtype), count, 1), (_INTEGER, count, 1)
        outputs = [*((dtype, count, width) for dtype, width in columns), integers, floats, floats, floats, integers]
        rule = functools.partial(replay.sample, call, buffer._index, buffer._ordered_columns, n_step)
        return self.emit("sample", rule, inputs, outputs)

    def read(self, array: Any, dtype: core.Dtype, rows: int, width: int) -> list[int]:
        source = array if isinstance(array, DeviceArray) else homes.twin_of(array)
        if source is None or source._card is not self.card:
            raise mixed(self.call, "a view", None if source is None else source._card, "the rest", self.card)

        def rule(emit: Emitter, op: Op) -> None:
            copy = emit.like(op.outputs[0])
            emit.steps.append(Reading(source, copy))
            emit.copy(copy, op.outputs[0])

        return self.emit("read", rule, outputs=[(dtype, rows, width)])
