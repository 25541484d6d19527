"""A model's function, traced once on one row. Its ops are then replayed into any trace, for any number of rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.scope import TracedOp
from rltools_py._trace.tracer import Shape, Tracer

CALL = "Functional"
# Gives a part's result: of its name, its flat inputs or None for a variable, and the shape of the result.
Evaluate = Callable[[str, Any, Shape], Any]
# Runs the user's function on a batch, with parts that use such an `Evaluate`.
Run = Callable[[Any, Evaluate], Any]


class _FunctionTrace(MappedTrace):
    """A part is the op "part" here, with its `name`, and the `count` of its inputs in a row."""

    subject = "a model's function"

    def use(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{CALL}: the function uses a component that is not among its parts. Give each model and each Variable as "
            "a keyword, and use the function's argument of that name."
        )

    effect = use

    def can_share(self, value: int) -> bool:
        return value not in self._with_rows

    def evaluate(self, name: str, x: Any, shape: Shape) -> Tracer:
        inputs = [] if x is None else [self.floats_in_every_row(x).value]
        count = 0 if x is None else math.prod(x.shape[:-1])
        return Tracer(self, self.emit("part", inputs, name=name, count=count)[0], shape, ())

    def floats_in_every_row(self, x: Any) -> Tracer:
        floats = constant(self, x).astype(float).promoted()
        return floats.like(self.in_every_row(floats.value))


class RecordedFunction(NamedTuple):
    ops: Sequence[TracedOp]
    input: int
    output: int
    output_shape: Shape  # of a row

    def replay(self, x: Tracer, emit_part: Callable[[str, list[int], int], int]) -> int:
        """The value of its results, for one input in each row of `x`."""
        trace, values = x.trace, {self.input: x.value}
        for op in self.ops:
            inputs = [values[value] for value in op.inputs]
            made: Sequence[int]
            if op.name == "part":
                made = [emit_part(op.attributes["name"], inputs, op.attributes["count"])]
            elif op.lowering:
                made = trace.record(op.name, op.lowering, inputs, len(op.outputs), **op.attributes)
            elif op.name == "repeat_rows":
                made = trace.emit(op.name, inputs, rows=x.rows) if x.rows > 1 else inputs
            else:
                made = trace.emit(op.name, inputs, len(op.outputs), **op.attributes)
            values.update(zip(op.outputs, made, strict=True))
        return values[self.output]

    def outer_parts(self, layers: Sequence[str]) -> Mapping[str, set[str]]:
        """Of those parts, the ones with none of the others between them and the "input", or the "output"."""
        from_input, first = {self.input}, set()
        last: dict[int, set[str]] = {}
        for op in self.ops:
            is_layer = op.name == "part" and op.attributes["name"] in layers
            own = {op.attributes["name"]} if is_layer else set()
            if from_input.intersection(op.inputs):
                first |= own
                from_input.update(() if is_layer else op.outputs)
            last |= dict.fromkeys(op.outputs, own or set().union(*(last.get(value, ()) for value in op.inputs)))
        return {"input": first, "output": last.get(self.output, set())}


def record(run: Run, input_shape: Shape, dtype: np.dtype[Any]) -> RecordedFunction:
    trace = _FunctionTrace(dtype)
    x = trace.argument(input_shape)
    given = x.value
    with trace.tracing():
        result = run(x, trace.evaluate)
        if not isinstance(result, Tracer | np.ndarray):
            raise TypeError(f"{CALL}: the function gives a {type(result).__name__}, expected one array.")
        if result.ndim < 2 or len(result) != 1:
            raise ValueError(
                f"{CALL}: the function gives the shape {result.shape} for a batch of one, expected (1, ...) with "
                "at least two axes. For one number a row, use keepdims=True. Rows must not mix."
            )
        output = trace.floats_in_every_row(result).value
    _require_separate_rows(run, input_shape)
    return RecordedFunction([op for op in trace.scope.ops if op.name != "input"], given, output, result.shape[1:])


def _imitate(name: str, x: Any, shape: Shape) -> Any:
    """Cheap numbers in the place of a part's. Each row of them follows from that row of `x`."""
    random = np.random.default_rng([*name.encode(errors="replace")])
    if x is None:
        return random.uniform(0.5, 1.5, shape)
    mixed = (x * random.uniform(0.5, 1.5, x.shape[-1])).sum(-1, keepdims=True) / math.sqrt(x.shape[-1])
    return np.sin(mixed + random.uniform(0, 2 * np.pi, math.prod(shape[x.ndim - 1 :]))).reshape(shape)


def _require_separate_rows(run: Run, input_shape: Shape) -> None:
    """A trace of one row cannot show that rows mix, so NumPy runs the function on a batch, and on each row alone."""
    random, shape = np.random.default_rng(0), (7, *input_shape)
    for batch in random.uniform(0, 2, shape), random.normal(0, 3, shape):
        with np.errstate(all="ignore"):
            try:
                alone = np.concatenate([run(row[None].copy(), _imitate) for row in batch]).astype(float)
            except (ValueError, IndexError):  # these numbers are none that it takes
                continue
            try:
                together = np.asarray(run(batch.copy(), _imitate), float)
            except (ValueError, IndexError):
                together = np.empty(0)
        tolerance = 1e-5 * np.abs(alone[np.isfinite(alone)]).max(initial=0)
        if together.shape != alone.shape or not np.allclose(together, alone, 1e-5, tolerance, equal_nan=True):
            raise ValueError(
                f"{CALL}: the function mixes rows: a row's result in a batch is not its result alone. It must not sum "
                "or index across the first axis, use that axis's length, or draw random numbers."
            )
