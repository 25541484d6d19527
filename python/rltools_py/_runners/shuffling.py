"""A rollout's minibatches inside a trace. Each stack of equal batches is gathered by one op."""

from collections.abc import Callable
from typing import Any

from rltools_py._generator import Generator
from rltools_py._trace.operands import constant, read_rows, unread_source
from rltools_py._trace.repeating import StackedItems
from rltools_py._trace.trace import BOOL, Trace
from rltools_py._trace.tracer import Tracer


def shuffled_batches(
    trace: Trace, generator: Generator, count: int, size: int, batches: Callable[[Tracer], Any], valid: Any = None
) -> StackedItems:
    """`batches` gets indices below `count`, as `[batches, size]`, and then those of a short last batch."""
    flags = [] if valid is None else [constant(trace, valid).reshape(count).with_rows((0,)).cast(BOOL).value]
    order, whole = generator._emit_order(count, *flags), count // size * size
    stacks = [batches(order[:whole].reshape(-1, size))] if whole else []
    return StackedItems([*stacks, *([batches(order[None, whole:])] if whole < count else [])])


def rows_of(x: Tracer, indices: Tracer) -> Tracer:
    """Of `[steps, num_envs, ...]`. From a component's view, only the rows are read, and only if they are used."""
    view, shape = unread_source(x), (-1, *x.shape[2:])
    if view is not None and view.flags.c_contiguous:
        return read_rows(x.trace, view.reshape(shape), indices.in_order())
    return x.reshape(shape)[indices]
