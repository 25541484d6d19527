"""Gradients inside a trace."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core
from rltools_py._trace import trees
from rltools_py._trace.blocks import unroll_or_refuse
from rltools_py._trace.broadcasting import broadcast
from rltools_py._trace.operands import constant, is_parameter
from rltools_py._trace.scope import Scope, memory_key
from rltools_py._trace.trace import Trace, active
from rltools_py._trace.tracer import Tracer

UNREACHED = -1
# A value of the trace, or a parameter's memory.
Target = int | Array
# Gets the graph, and for each target its gradient there or UNREACHED. Returns the outputs.
Finish = Callable[[core.Graph, list[int]], list[int]]


def gradients(results: Sequence[Tracer], seeds: Sequence[Tracer], targets: Sequence[Tracer]) -> list[Tracer]:
    """For a component's own program: each target's gradient, given each result's. Every target reaches a result."""
    count = len(results)

    def lowering(graph: core.Graph, values: list[int]) -> list[int]:
        return graph.gradient(values[:count], values[count : 2 * count], values[2 * count :], [], [], False)

    made = results[0].trace.record("gradient", lowering, [x.value for x in (*results, *seeds, *targets)], len(targets))
    return [target.like(value) for target, value in zip(targets, made, strict=True)]


def checked_scalar(call: str, name: str, given: Any) -> Tracer:
    if isinstance(given, Tracer):
        given.trace.require_open()
    if active.trace is None:
        raise TypeError(f"{call} works only inside a function that rlt.jit traces, where a loss has a gradient.")
    traced = constant(active.trace, given)
    if traced.size != 1:
        raise ValueError(f"{call}: {name} has shape {traced.shape}, expected a scalar, such as its mean().")
    return traced.astype(float).promoted()


def _lowered(scope: Scope, values: Collection[int]) -> list[int]:
    return [scope.lowered[value] for value in values if value in scope.lowered]


def _require_a_path_within(scope: Scope, result: int, targets: set[int], stops: list[int]) -> None:
    """A body's graph knows nothing of how its inputs came about, so these must not depend on the targets."""
    dependent: list[int] = []
    for outer, inner in itertools.pairwise(scope.chain()):
        entering = [(given, own) for given, own in inner.entering if own not in targets]
        sources = _lowered(outer, [*targets, *dependent])
        flags = outer.graph.depend_on([outer.lowered[given] for given, _ in entering], sources, _lowered(outer, stops))
        dependent = [own for (_, own), flag in zip(entering, flags, strict=True) if flag]
    if dependent and scope.graph.depend_on([result], _lowered(scope, dependent), _lowered(scope, stops))[0]:
        unroll_or_refuse(
            scope,
            "a gradient inside it goes through a value from outside. Work that out inside, or use rlt.stop_gradient",
        )


def emit_gradient(
    call: str, result: Tracer, targets: Sequence[Target], finish: Finish, more_inputs: Sequence[int] = ()
) -> range:
    """The backward pass from a scalar. It has an output for each of `more_inputs`, and then has a gradient itself."""
    trace, scope, stops = result.trace, result.trace.scope, result.trace.stops
    present = [target if isinstance(target, int) else trace.memory(target) for target in targets]
    # A parameter's outdated values are targets too, so that a pass through one is noticed, and refused.
    memories = [each.values_by_memory() for each in scope.chain()]
    keys = [memory_key(target) for target in targets if not isinstance(target, int)]
    all_targets = {*present, *(value for memory in memories for key in keys for value in memory.get(key, ()))}
    outdated, line = scope.outdated(), trace.source_line()

    def lowering(graph: core.Graph, values: list[int]) -> list[int]:
        output, seed, *lowered = values[: 2 + len(present)]
        try:
            _require_a_path_within(scope, output, all_targets, stops)
            lowered += _lowered(scope, all_targets.intersection(outdated))
            found = graph.gradient(
                [output], [seed], lowered, _lowered(scope, outdated), _lowered(scope, stops), bool(more_inputs)
            )
            return finish(graph, found[: len(present)])
        except ValueError as error:
            raise ValueError(f"{call}: {str(error).rstrip('.')}. {line}".rstrip()) from None

    inputs = [result.value, constant(trace, 1.0).value, *present, *more_inputs]
    return trace.record("gradient", lowering, inputs, len(more_inputs))


def _target(trace: Trace, name: str, x: Tracer) -> Target:
    if x.kind != "f":
        raise TypeError(f"grad: {name} holds {x.dtype}, expected floats.")
    if isinstance(x.source, np.ndarray) and is_parameter(x.source):
        return x.source
    if (x.view.owner() if x.view else x).source is not None or (x.view and x.view.axes):
        raise TypeError(f"grad: {name} is a component's view, or is transposed. Work on its copy(), and pass that.")
    trace.distinct.add(x.value)
    return x.value


def grad(y: ArrayLike, x: Any) -> Any:
    """Works out the gradient of a scalar by traced arrays. It works only inside `jit`.

    The result has a gradient itself, so it can be part of a loss, such as a gradient penalty.

    Args:
        y: A scalar. It must depend on at least one of the arrays.
        x: A traced array, or a list or a dict of them.

    Returns:
        The gradient, in the shape of `x`. It is 0 for an array that `y` does not depend on.
    """
    result = checked_scalar("grad", "y", y)
    trace, given = result.trace, trees.by_path(x)
    if trace.is_mapped:
        raise TypeError(f"grad cannot be used in {trace.subject}.")
    arrays = {path: constant(trace, each) for path, each in given.items()}
    for path, each in given.items():
        if not isinstance(each, Tracer) and arrays[path].source is None:
            raise TypeError(f"grad: x{path} is a plain array, expected a traced one. Make it with rlt.array.")
    targets = [_target(trace, f"x{path}", each) for path, each in arrays.items()]
    zeros = [
        broadcast(constant(trace, 0.0), each.shape, each.row_axes).cast(each.storage).value for each in arrays.values()
    ]
    scope = trace.scope

    def finish(graph: core.Graph, found: list[int]) -> list[int]:
        if all(value == UNREACHED for value in found):
            raise ValueError("y does not depend on x. Work y out from that very array")
        return [scope.lowered[zero] if value == UNREACHED else value for value, zero in zip(found, zeros, strict=True)]

    made = emit_gradient("grad", result, targets, finish, zeros)
    return trees.replaced(x, {path: each.like(value) for (path, each), value in zip(arrays.items(), made, strict=True)})
