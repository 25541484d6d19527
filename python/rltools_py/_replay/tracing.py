"""A buffer's draws and priorities, as a traced function takes them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._replay.index import Index, Prioritized
from rltools_py._trace.functions import setting
from rltools_py._trace.stand_in import StandIn, constant, from_stored, stored_as
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, Trace


class Request(NamedTuple):
    """What a draw is asked for. `length` is ... for single steps; `hindsight` is the share of rows with a future."""

    batch_size: Any
    length: Any = ...
    n_step: Any = 1
    gamma: Any = 1.0
    time_first: bool = False
    hindsight: float | None = None

    def drawn(self, table: core.Table, call: str, sampler: Prioritized | None, out: Any, rows: Any = None) -> Any:
        """Outside a trace."""
        beta = sampler._beta if sampler else None
        return table._sample(call, *self[:4], beta, out, rows, self.time_first, self.hindsight)


def sample(
    trace: Trace,
    table: core.Table,
    call: str,
    columns: Sequence[Array],
    sums: np.dtype[Any],
    weights: np.dtype[Any],
    sampler: Prioritized | None,
    request: Request,
    summed: Array | None,
) -> list[Any]:
    """As the table's `_sample`, in stand-ins. `summed` is the column of rewards, which n steps give in `sums`."""
    count, n_step = _checks.size(call, "batch_size", request.batch_size), _checks.size(call, "n_step", request.n_step)
    length = 1 if request.length is ... else _checks.size(call, "length", request.length)
    leading = (count,) if request.length is ... else (length, count) if request.time_first else (count, length)
    row_axes = tuple(range(len(leading)))
    inputs = [setting(trace, call, "gamma", request.gamma, 0, 1)]
    if sampler:
        inputs.append(constant(trace, sampler.beta).held_as(FLOAT64).value)
    stored = [(sums if n_step > 1 and c is summed else c.dtype, c.shape[1:]) for c in columns if c.size]
    types = [stored_as(dtype, math.prod(shape)) for dtype, shape in stored]
    each, steps = ((count,), (0,)), (leading, row_axes)
    layouts = [(dtype, (*leading, *shape), row_axes) for dtype, shape in stored]
    layouts += [(INT64, *each), (sums, *steps), (weights, *each), (sums, *steps), (INT64, *each)]
    if request.hindsight is not None:
        layouts += [layouts[0], (BOOL, *steps)]
    sizes = count, length, n_step, request.time_first, request.hindsight
    values = trace.effect("sample", inputs, len(layouts), lambda graph, x: graph.sample(x, table, call, *sizes, types))
    made = iter([from_stored(trace, value, *layout) for value, layout in zip(values, layouts, strict=True)])
    return [*(next(made) if column.size else None for column in columns), *made]


def update_priorities(trace: Trace, table: core.Table, call: str, index: Index, indices: Any, priorities: Any) -> None:
    given, serials = index.rows_of(indices)
    rows, values = constant(trace, given), constant(trace, priorities)
    if rows.kind != "i":
        raise TypeError(f"{call}: indices holds {rows.dtype}, expected integers.")
    if values.shape not in (rows.shape, (*rows.shape, 1)):
        raise ValueError(f"{call}: priorities has shape {values.shape}, expected {rows.shape}.")
    inputs: list[StandIn] = [rows.in_order().held_as(INT64), values.in_order().held_as(FLOAT64)]
    if serials is not None:
        inputs.append(constant(trace, serials).in_order().held_as(INT64))
    trace.effect("priorities", [x.value for x in inputs], 0, lambda graph, x: graph.update_priorities(x, table, call))
