"""Loops and branches that `jit` does not unroll. They also work outside a trace."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._trace import aliasing
from rltools_py._trace.blocks import Block
from rltools_py._trace.leaves import Expected, numeric, type_of
from rltools_py._trace.loops import PREDICATE, ScanLoop, predicate_of
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import Tracer, is_empty
from rltools_py._trace.trees import by_path

Carry = TypeVar("Carry")
Result = TypeVar("Result")


def _require_functions(call: str, **functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise _checks.wrong_type(call, name, function, "a function")


def scan(
    body: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """A loop that is traced once, however often it turns. Gradients go through it.

    The carry, `xs` and the outputs are arrays, or nested tuples, lists and dicts of them.

    Args:
        body: Called as `carry, output = body(carry, x)`.
        carry: What one turn hands to the next. It must keep its shapes and dtypes.
        xs: `[length, ...]`. Each turn gets one row as its `x`. Without it, `x` is None.
        length: The number of turns, if there is no `xs`.
        reverse: Goes from the last row to the first. Each output stays at the index of its row.

    Returns:
        `(carry, outputs)`, with the last carry, and the outputs stacked as `[length, ...]`.
    """
    call = "scan"
    _require_functions(call, body=body)
    sequences = numeric(xs) | {path: x for path, x in by_path(xs).items() if is_empty(x)}
    lengths = {} if length is None else {"length": _checks.size(call, "length", length, 0)}
    for path, x in sequences.items():
        if not np.ndim(x):
            raise ValueError(f"{call}: xs{path} is a scalar, expected an array. A list counts as a tree of arrays.")
        lengths[f"xs{path}"] = len(x)
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{count} for {name}" for name, count in lengths.items())
        raise ValueError(f"{call}: the lengths differ: {found}." if found else f"{call}: it needs xs or a length.")
    reverse = _checks.flag(call, "reverse", reverse)
    sequences = {path: x for path, x in sequences.items() if not is_empty(x)}
    return ScanLoop(call, body, min(lengths.values()), xs=xs, sequences=sequences, reverse=reverse).run(carry)


def while_loop(condition: Callable[[Carry], Any], body: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """A loop whose length depends on the numbers. No gradient goes through it, and Ctrl-C stops it between two turns.

    Args:
        condition: A function from the carry to one bool. The loop goes on while that is true.
        body: Called as `carry = body(carry)`.
        carry: An array, or nested tuples, lists and dicts of arrays. It must keep its shapes and dtypes.

    Returns:
        The last carry.
    """
    _require_functions("while_loop", condition=condition, body=body)
    loop = ScanLoop("while_loop", lambda state, _: (body(state), None), None, stacks=False, condition=condition)
    return loop.run(carry)[0]


def cond(predicate: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any) -> Result:
    """Calls one of two functions. Only that one runs, with its effects.

    In a trace, both must give the same shapes and dtypes, and no gradient goes through them.

    Args:
        predicate: One bool.
        if_true: Is called if the predicate is true.
        if_false: Is called otherwise.
        *operands: The arguments of either.

    Returns:
        The result of the function that ran.
    """
    _require_functions("cond", if_true=if_true, if_false=if_false)
    chosen = predicate_of("cond", predicate)
    if not isinstance(chosen, Tracer):
        return if_true(*operands) if chosen else if_false(*operands)
    if chosen.trace.is_mapped:
        raise TypeError("cond cannot be used in an environment's function, since each row chooses. Use np.where.")
    return _Branches(chosen.trace, operands).emit(PREDICATE.value_of(chosen.trace, chosen), if_true, if_false)


class _Branches:
    """An array from outside that either branch writes to is one more result of both."""

    _expected: Expected | None = None

    def __init__(self, trace: Trace, operands: tuple[Any, ...]) -> None:
        self._trace, self._operands = trace, operands
        self._written: dict[int, Tracer] = {}

    def _traced(self, function: Callable[..., Any]) -> tuple[Block, list[Any]]:
        """Also gives what its outputs were made for."""
        block = Block(self._trace, "cond")
        with block.tracing():
            result = function(*self._operands)
            self._expected = self._expected or Expected("cond", "result", result)
            leaves = [*self._expected.take(result).values(), *self._written.values()]
            block.outputs = [each.value_of(self._trace, x) for each, x in zip(self._types(), leaves, strict=True)]
        layout = self._layout()
        self._written |= {id(x): x for x in block.written}
        return block, layout

    def _types(self) -> list[Any]:
        assert self._expected is not None
        return [*self._expected.types.values(), *(type_of("cond", x) for x in self._written.values())]

    def _layout(self) -> list[Any]:
        return [(each.dtype, each.storage is None) for each in self._types()]

    def emit(self, predicate: int, *functions: Callable[..., Any]) -> Any:
        traced = [self._traced(function) for function in functions]
        while stale := [index for index, (_, layout) in enumerate(traced) if layout != self._layout()]:
            traced[stale[0]] = self._traced(functions[stale[0]])
        (first, _), (second, _) = traced

        def lowering(graph: core.Graph, values: list[int]) -> list[int]:
            names = "if_true", "true_reads", "if_false", "false_reads"
            return graph.apply("cond", values, dict(zip(names, (*first.lower(), *second.lower()), strict=True)))

        trace, types = self._trace, self._types()
        made = trace.record("cond", lowering, [predicate, *first.attach(), *second.attach()], len(types))
        first.finish()
        second.finish()
        results = [each.tracer(trace, value) for each, value in zip(types, made, strict=True)]
        assert self._expected is not None
        for x, numbers in zip(self._written.values(), results[len(self._expected.types) :], strict=True):
            aliasing.overwrite(x, numbers)
        return self._expected.tree(dict(zip(self._expected.types, results, strict=False)))
