"""A buffer's calls as ops."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks, _devices
from rltools_py._checks import Array
from rltools_py._native import core, native_dtype
from rltools_py._replay.index import Index, Prioritized
from rltools_py._replay.storage import MASK_ROLES, ROLES
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.functions import float64_value, setting
from rltools_py._trace.operands import constant, from_program_type, program_type
from rltools_py._trace.storing import as_flags, as_tracer, bytes_as
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, Trace, active
from rltools_py._trace.tracer import Shape, Tracer

_STEP_ARGUMENTS = (
    *("observation", "action", "reward", "next_observation", "terminated", "truncated"),
    *("privileged", "next_privileged", "state", "next_state", "action_mask", "next_action_mask"),
)


class SampleRequest(NamedTuple):
    """What a draw is asked for. `length` is ... for single steps; `hindsight` is the share of rows with a future."""

    batch_size: Any
    length: Any = ...
    n_step: Any = 1
    gamma: Any = 1.0
    time_first: bool = False
    hindsight: float | None = None
    cross_episodes: bool = False

    def drawn(self, table: core.Table, call: str, sampler: Prioritized | None, out: Any, rows: Any = None) -> Any:
        """Outside a trace."""
        beta = sampler._beta if sampler else None
        return table._sample(call, *self[:4], beta, out, rows, *self[4:])


def sequences(
    call: str, batch_size: Any, length: Any, n_step: Any, gamma: Any, time_first: Any, cross_episodes: Any
) -> SampleRequest:
    is_time_first, crosses = (
        _checks.flag(call, "time_first", time_first),
        _checks.flag(call, "cross_episodes", cross_episodes),
    )
    return SampleRequest(batch_size, length, n_step, gamma, is_time_first, None, crosses)


class GivenColumn(NamedTuple):
    """An argument of a write. `like` has its column's dtype, and the shape of its rows."""

    name: str
    value: Any
    like: Array
    is_flag: bool = False


def sample(
    trace: Trace,
    table: core.Table,
    call: str,
    columns: Sequence[Array],
    sums: np.dtype[Any],
    weights: np.dtype[Any],
    sampler: Prioritized | None,
    request: SampleRequest,
    summed: Array | None,
) -> list[Any]:
    """As the table's `_sample`, in tracers. `summed` is the column of rewards, which n steps give in `sums`."""
    count, n_step = _checks.size(call, "batch_size", request.batch_size), _checks.size(call, "n_step", request.n_step)
    length = 1 if request.length is ... else _checks.size(call, "length", request.length)
    leading = (count,) if request.length is ... else (length, count) if request.time_first else (count, length)
    row_axes = tuple(range(len(leading)))
    inputs = [float64_value(trace, setting(call, "gamma", request.gamma, 0, 1))]
    if sampler:
        inputs.append(constant(trace, sampler.beta).cast(FLOAT64).value)
    stored = [(sums if n_step > 1 and c is summed else c.dtype, c.shape[1:]) for c in columns if c.size]
    types = [program_type(dtype, math.prod(shape)) for dtype, shape in stored]
    each, steps = ((count,), (0,)), (leading, row_axes)
    layouts = [(dtype, (*leading, *shape), row_axes) for dtype, shape in stored]
    layouts += [(INT64, *each), (sums, *steps), (weights, *each), (sums, *steps), (INT64, *each)]
    if request.hindsight is not None:
        layouts += [layouts[0], (BOOL, *steps)]
    if request.cross_episodes:
        layouts.append((BOOL, *steps))
    table._check_sample(call, count, length, n_step, request.cross_episodes)
    values = trace.effect(
        "sample",
        inputs,
        len(layouts),
        buffer=table,
        call=call,
        batch_size=count,
        length=length,
        n_step=n_step,
        time_first=request.time_first,
        hindsight=request.hindsight,
        cross_episodes=request.cross_episodes,
        dtypes=[dtype.value for dtype, _ in types],
        widths=[width for _, width in types],
        sum_dtype=native_dtype(sums),
        weight_dtype=native_dtype(weights),
    )
    made = iter([from_program_type(trace, value, *layout) for value, layout in zip(values, layouts, strict=True)])
    return [*(next(made) if column.size else None for column in columns), *made]


def update_priorities(trace: Trace, table: core.Table, call: str, index: Index, indices: Any, priorities: Any) -> None:
    given, serials = index.rows_of(indices)
    rows, values = constant(trace, given), constant(trace, priorities)
    if rows.kind != "i":
        raise TypeError(f"{call}: indices holds {rows.dtype}, expected integers.")
    if values.shape not in (rows.shape, (*rows.shape, 1)):
        raise ValueError(f"{call}: priorities has shape {values.shape}, expected {rows.shape}.")
    inputs: list[Tracer] = [rows.in_order().cast(INT64), values.in_order().cast(FLOAT64)]
    if serials is not None:
        inputs.append(constant(trace, serials).in_order().cast(INT64))
    trace.effect("update_priorities", [x.value for x in inputs], buffer=table, call=call)


def add_rows(
    trace: Trace, table: core.Table, call: str, columns: Sequence[GivenColumn], leading: Shape, steps: int, mask: Any
) -> None:
    """`leading` are the axes for the steps and the environments."""

    def value(name: str, given: Any, like: Array, is_flag: bool) -> int:
        x: Any = as_tracer(trace, given)
        _require_shape(call, name, x.shape, (*leading, *like.shape[1:]))
        x = as_flags(call, name, x) if is_flag else x
        if like.dtype.kind in "biu" and not np.can_cast(x.dtype, like.dtype):
            message = f"{call}: {name} holds {x.dtype} values that its dtype, {like.dtype}, cannot keep."
            x = checked(x, x == x.astype(like.dtype), message)
        return trace.emit("reshape", [bytes_as(x, like.dtype)], rows=math.prod(leading))[0]

    masks = [] if mask is None else [GivenColumn("mask", mask, np.empty(1, bool), True)]
    inputs = [value(*column) for column in (*columns, *masks) if column.like.size]
    trace.effect("add_rows", inputs, buffer=table, steps=steps)


def _require_shape(call: str, name: str, found: Shape, expected: Shape) -> None:
    if expected not in (found, (*found, 1)) and found != (*expected, 1):
        raise ValueError(f"{call}: {name} has shape {found}, expected {expected}.")


def _emit_write(buffer: Any, method: str, mask: Any, *given: Any) -> None:
    trace, call = active.trace, f"{buffer._name}.{method}"
    assert trace is not None
    trace.use(buffer, buffer._dtype)
    steps = np.shape(given[0])[:1] if method == "extend" else ()
    leading, columns = (*steps, *buffer._leading[:-1]), []
    for name, value, (field, role) in zip(_STEP_ARGUMENTS, given, (ROLES | MASK_ROLES).items(), strict=True):
        like = buffer._storage.sampled_like(field)
        if (value is None) != (not like.size):
            raise ValueError(
                f"{call}: {name} {'is None' if like.size else 'was given'}, which does not fit {buffer!r}."
            )
        value = np.zeros(leading) if name == "truncated" and value is False else value
        columns.append(GivenColumn(name, value, like, role is core.Role.END))
    if math.prod(leading):
        add_rows(trace, buffer, call, columns, leading, math.prod(steps), mask)


def write(buffer: Any, method: str, mask: Any, *given: Any) -> None:
    """A ReplayBuffer's `add` or `extend`, in a trace or on an accelerator."""
    if active.trace:
        return _emit_write(buffer, method, mask, *given)
    call = f"{buffer._name}.{method}"
    arrays = [
        value if value is None or (name == "truncated" and value is False) else _devices.any_array(call, name, value)
        for name, value in zip((*_STEP_ARGUMENTS, "mask"), (*given, mask), strict=True)
    ]
    run_as_program(_emit_write, call, buffer, method, arrays[-1], *arrays[:-1])
