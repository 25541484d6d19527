"""Loops as ops, and the same loops turn by turn in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._trace import aliasing, trees
from rltools_py._trace.blocks import Block
from rltools_py._trace.creation import array
from rltools_py._trace.leaves import Expected, LeafType, Leaves, numeric, type_of
from rltools_py._trace.operands import constant, owner_of
from rltools_py._trace.source_lines import users_frame
from rltools_py._trace.storing import as_tracer
from rltools_py._trace.trace import BITS, BOOL, FLOAT64, INT64, UINT8, Trace, active
from rltools_py._trace.tracer import Tracer, leading_axes

Body = Callable[[Any, Any], tuple[Any, Any]]  # from the carry and a slice to the next carry and an output
PREDICATE = LeafType((), BOOL)
_MOST_UNROLLED_VALUES = 2_000_000


def predicate_of(call: str, given: Any) -> Any:
    """One bool, as a Python bool or a tracer."""
    is_traced = active.trace and (isinstance(given, Tracer) or (isinstance(given, np.ndarray) and owner_of(given)))
    x: Any = (
        constant(active.trace, given) if active.trace and is_traced else _checks.array(call, "the predicate", given)
    )
    if x.dtype != BOOL or x.size != 1:
        raise TypeError(f"{call}: the predicate is {x.dtype} of shape {x.shape}, expected one bool.")
    return x.reshape(()) if is_traced else bool(x)


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, Tracer):
        return leaf.copy()
    return leaf if isinstance(leaf, int | float | np.generic) else array(leaf)


def _copies(leaves: Leaves) -> Leaves:
    return {path: _copied(leaf) for path, leaf in leaves.items()}


class ScanLoop:
    """`xs` has the `sequences` among its leaves. Without `stacks`, the last turn's output is kept.

    With a `condition` in place of a `length`, it turns while that is true of the carry.
    """

    def __init__(
        self,
        call: str,
        body: Body,
        length: int | None,
        *,
        xs: Any = None,
        sequences: Leaves | None = None,
        reverse: bool = False,
        stacks: bool = True,
        condition: Callable[[Any], Any] | None = None,
    ) -> None:
        self._call, self._body, self._length, self._condition = call, body, length, condition
        self._xs, self._sequences, self._reverse, self._stacks = xs, sequences or {}, reverse, stacks
        self.number: int | None = None  # in its trace, if it has become an op that can be unrolled

    def run(self, carry: Any) -> tuple[Any, Any]:
        """The last carry, and the outputs."""
        trace, self._carry = active.trace, Expected(self._call, "carry", carry)
        if trace is None or self._length == 0:
            return self._in_python(numeric(carry))
        if self._length is not None:
            key = users_frame(), self._length
            if trace.is_mapped or key in trace.unrolled:
                return self._in_python(numeric(carry))
            self.number = len(trace.loops)
            trace.loops.append(key)
        elif trace.is_mapped:
            raise TypeError(f"{self._call} cannot be used in {trace.subject}. Use rlt.scan and np.where.")
        return self._as_op(trace, numeric(carry))

    def _goes_on(self, carry: Leaves) -> Any:
        assert self._condition is not None
        return predicate_of(self._call, self._condition(self._carry.tree(carry)))

    def _turn(self, carry: Leaves, slices: Leaves) -> tuple[Leaves, Any]:
        result = self._body(self._carry.tree(carry), trees.replaced(self._xs, slices))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise _checks.wrong_type(self._call, "the body's result", result, "a pair of the carry and an output")
        return self._carry.take(result[0]), result[1]

    def _in_python(self, carry: Leaves) -> tuple[Any, Any]:
        outputs: list[Any] = []
        turn, carry = 0, _copies(carry)
        while self._goes_on(carry) if self._length is None else turn < self._length:
            index = self._length - 1 - turn if self._length and self._reverse else turn
            slices = _copies({path: x[index] for path, x in self._sequences.items()})
            carry, output = (
                self._unrolled_turn(active.trace, carry, slices) if active.trace else self._turn(carry, slices)
            )
            if self._stacks:
                outputs.append(trees.replaced(output, _copies(numeric(output))))
            else:
                outputs = [output]
            turn, carry = turn + 1, _copies(carry)
        if self._stacks:
            return self._carry.tree(carry), stacked(self._call, outputs[::-1] if self._reverse else outputs)
        return self._carry.tree(carry), outputs[0] if outputs else None

    def _unrolled_turn(self, trace: Trace, carry: Leaves, slices: Leaves) -> tuple[Leaves, Any]:
        """As in the op, a gradient that is taken inside the body ends at the carry."""
        before, start = trace.stops, trace.count
        trace.stops = [*before, *(x.value for x in carry.values() if isinstance(x, Tracer) and x.kind == "f")]
        try:
            result = self._turn(carry, slices)
        finally:
            trace.stops = before
        if max(trace.count - start, 1) * (self._length or 1) > _MOST_UNROLLED_VALUES:
            raise ValueError(
                f"{self._call}: {self._length} turns are too many to trace one by one, as a gradient through the loop, "
                "a value that is kept from it, or an environment needs."
            )
        return result

    def _as_op(self, trace: Trace, start: Leaves) -> tuple[Any, Any]:
        """An array from outside that the body writes to becomes a carry too, so the body may be traced again."""
        sequences = {path: _as_sequence(trace, x) for path, x in self._sequences.items()}
        written: list[Tracer] = []
        while True:
            block, before = Block(trace, self._call, self.number), dict(self._carry.types)
            with block.tracing():
                slices, template, results = self._trace_body(trace, block, sequences, written)
            after = self._carry.types
            is_settled = all(
                old.dtype == after[path].dtype and old.storage is after[path].storage for path, old in before.items()
            )
            if is_settled and len(block.written) == len(written):
                break
            written = block.written

        types = [*self._carry.types.values(), *(type_of(self._call, x) for x in written)]
        given = [*start.values(), *written]
        if self._condition:
            types, given = [PREDICATE, *types], [self._goes_on(_copies(start)), *given]
        used = block.used_values()
        sliced = [(sequences[path].value, value) for path, value in slices.items() if value in used]
        block.inputs += [value for _, value in sliced]
        block.scope.entering += sliced
        carries = [each.value_of(trace, leaf) for each, leaf in zip(types, given, strict=True)]
        made = iter(self._emit(trace, block, carries, [value for value, _ in sliced]))

        last = [each.tracer(trace, next(made)) for each in types][1 if self._condition else 0 :]
        for x, numbers in zip(written, last[len(start) :], strict=True):
            aliasing.overwrite(x, numbers)
        outputs = {path: self._output(x, next(made)) for path, x in results.items()}
        return self._carry.tree(dict(zip(start, last, strict=False))), trees.replaced(template, outputs)

    def _trace_body(
        self, trace: Trace, block: Block, sequences: dict[str, Tracer], written: list[Tracer]
    ) -> tuple[dict[str, int], Any, dict[str, Tracer]]:
        """Returns the slices' values, the output without its arrays, and those."""
        types = [*self._carry.types.values(), *(type_of(self._call, x) for x in written)]
        if self._condition:
            block.inputs.append(PREDICATE.new_input(trace).value)
        inputs = [each.new_input(trace) for each in types]
        block.inputs += [x.value for x in inputs]
        for x, numbers in zip(written, inputs[len(self._carry.types) :], strict=True):
            aliasing.overwrite(x, numbers)
        slices = {path: _new_slice(x) for path, x in sequences.items()}
        slice_values = {path: x.value for path, x in slices.items()}
        carry, output = self._turn(dict(zip(self._carry.types, inputs, strict=False)), slices)
        if self._condition:
            block.outputs.append(PREDICATE.value_of(trace, self._goes_on(_copies(carry))))
        types[: len(carry)] = self._carry.types.values()
        block.outputs += [each.value_of(trace, x) for each, x in zip(types, [*carry.values(), *written], strict=True)]
        found = {path: x for path, x in numeric(output).items() if self._stacks or isinstance(x, Tracer)}
        results = {path: as_tracer(trace, x).copy() for path, x in found.items()}
        block.outputs += [x.value for x in results.values()]
        return slice_values, trees.replaced(output, dict.fromkeys(found)), results

    def _emit(self, trace: Trace, block: Block, carries: list[int], sequences: list[int]) -> range:
        settings = {"carries": len(carries), "sequences": len(sequences), "length": self._length}
        settings |= {"reverse": self._reverse, "stacks": self._stacks, "number": self.number or 0}

        def lowering(graph: core.Graph, values: list[int]) -> list[int]:
            body, reads = block.lower()
            return graph.apply("loop", values, {"body": body, "reads": reads, **settings})

        made = trace.record("loop", lowering, [*carries, *sequences, *block.attach()], len(block.outputs))
        block.finish()
        return made

    def _output(self, x: Tracer, value: int) -> Tracer:
        if self._stacks and self._length:
            _checks.fits_in_memory(self._call, 8.0 * x.size * self._length)
            return x.like(value, (self._length, *x.shape), (0, *(axis + 1 for axis in x.row_axes)))
        made = x.like(value)
        made.is_array = x.is_array
        return made


def _as_sequence(trace: Trace, given: Any) -> Tracer:
    """In C's order. A vector of float64, such as a schedule, keeps all its digits, as its scalars do in NumPy."""
    if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype == FLOAT64 and owner_of(given) is None:
        return Tracer(trace, trace.constant(given.copy(), FLOAT64, 1), given.shape, (), "f", FLOAT64)
    x = constant(trace, given).in_order()
    return (x.cast(INT64) if x.storage is BITS else x).alias()


def _new_slice(sequence: Tracer) -> Tracer:
    shape = sequence.shape[1:]
    made = sequence.like(-1, shape, leading_axes(shape))
    made.value = made.trace.input(made.storage, made.rows, made.width)
    made.is_python_float = made.kind == "f" and made.storage is FLOAT64 and not shape
    made.is_read_only, made.is_c_contiguous = made.storage is UINT8, True
    return made


def stacked(call: str, results: list[Any]) -> Any:
    """Trees that are alike, as one whose arrays have another first axis; None for no trees."""
    if not results:
        return None
    expected = Expected(call, "output", results[0])
    leaves = [expected.take(result) for result in results]
    return expected.tree({path: np.stack([each[path] for each in leaves]) for path in expected.types})
