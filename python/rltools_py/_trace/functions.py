"""Functions for traced code that NumPy lacks. Importing this makes NumPy's own traceable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace import arithmetic, shapes  # noqa: F401
from rltools_py._trace.stand_in import StandIn


def log_softmax(x: Any, axis: int = -1) -> Any:
    shifted = x - arithmetic.stop_gradient(x.max(axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def gradients(results: Sequence[StandIn], seeds: Sequence[StandIn], targets: Sequence[StandIn]) -> list[StandIn]:
    """Each target's gradient, given each result's. All are floats, and every target reaches a result."""
    count = len(results)

    def how(graph: core.Graph, values: list[int]) -> list[int]:
        return graph.gradient(values[:count], values[count : 2 * count], values[2 * count :], [])

    made = results[0].trace.emit("gradient", [x.value for x in (*results, *seeds, *targets)], (), len(targets), how)
    return [target.like(value) for target, value in zip(targets, made, strict=True)]
