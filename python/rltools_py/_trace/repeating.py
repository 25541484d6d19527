"""A `jit` function's `repeat` and `map` inside another, where each is a loop."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace import trees
from rltools_py._trace.leaves import Expected, Leaves, numeric, type_of
from rltools_py._trace.loops import ScanLoop
from rltools_py._trace.storing import as_tracer
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import Tracer, is_empty


class StackedItems(Iterator[Any]):
    """Items that a trace already has in stacks: trees whose arrays have a first axis for the items."""

    def __init__(self, stacks: list[Any]) -> None:
        self.stacks, self.has_started = stacks, False
        self._items: Iterator[Any] = (item for stack in stacks for item in _unstacked(stack))

    def __next__(self) -> Any:
        self.has_started = True
        return next(self._items)

    def take_all(self) -> list[Any]:
        self._items, self.has_started = iter(()), True
        return self.stacks


def _run_time_leaves(tree: Any) -> Leaves:
    """As for the arguments of `jit`, an integer is none."""
    return {path: x for path, x in trees.by_path(tree).items() if trees.is_run_time(x) and not is_empty(x)}


def _unstacked(stack: Any) -> Iterator[Any]:
    leaves = _run_time_leaves(stack)
    for slices in zip(*leaves.values(), strict=True):
        yield trees.replaced(stack, dict(zip(leaves, slices, strict=True)))


def repeat(trace: Trace, call: str, count: int, function: Callable[[], Any]) -> Any:
    """If the function keeps a traced value, as in a list, each of its calls is traced."""
    if count <= 1:
        return function() if count else None
    made = slice(0)

    def body(carry: None, _: None) -> tuple[None, Any]:
        nonlocal made
        first, result = len(trace.tracers), function()
        made = slice(first, len(trace.tracers))
        return None, result

    loop = ScanLoop(call, body, count, stacks=False)
    _, last = loop.run(None)
    if loop.number is not None and trace.line_of_a_kept_tracer(made) is not None:
        raise core.NeedsUnrolling(loop.number)
    return last


def _signature(call: str, item: Any) -> list[Any]:
    run_time = _run_time_leaves(item)
    return [
        (path, type_of(call, x) if path in run_time else x.shape if is_empty(x) else (type(x), x))
        for path, x in trees.by_path(item).items()
    ]


def _stack(trace: Trace, items: list[Any]) -> Any:
    leaves = [_run_time_leaves(item) for item in items]
    columns = {path: [each[path] for each in leaves] for path in leaves[0]}
    joined = {
        path: np.array(xs) if all(isinstance(x, float) for x in xs) else np.stack([as_tracer(trace, x) for x in xs])
        for path, xs in columns.items()
    }
    return trees.replaced(items[0], joined)


def _runs(trace: Trace, call: str, items: Iterable[Any]) -> list[tuple[Any, int]]:
    """Each run of items that are alike, as a stack with its length."""
    if isinstance(items, StackedItems) and not items.has_started:
        return [(stack, len(next(iter(_run_time_leaves(stack).values())))) for stack in items.take_all()]
    if isinstance(items, Tracer | np.ndarray):
        return [(items, len(items))] if len(items) else []
    listed = list(items)
    if listed and all(type(item) is int for item in listed):
        return [(np.array(listed), len(listed))]
    runs = [list(run) for _, run in itertools.groupby(listed, lambda item: _signature(call, item))]
    return [(_stack(trace, run), len(run)) for run in runs]


def mapped(trace: Trace, call: str, items: Iterable[Any], function: Callable[[Any], Any]) -> Any:
    """A loop for each run of items that are alike."""
    results = [
        ScanLoop(call, lambda _, item: (None, function(item)), length, xs=stack, sequences=_run_time_leaves(stack)).run(
            None
        )[1]
        for stack, length in _runs(trace, call, items)
    ]
    if len(results) < 2:
        return results[0] if results else None
    leaves = [numeric(result) for result in results]
    firsts = [
        trees.replaced(result, {path: x[0] for path, x in each.items()})
        for result, each in zip(results, leaves, strict=True)
    ]
    expected = Expected(call, "output", firsts[0])
    for first in firsts[1:]:
        expected.take(first)
    return expected.tree({path: np.concatenate([each[path] for each in leaves]) for path in leaves[0]})
