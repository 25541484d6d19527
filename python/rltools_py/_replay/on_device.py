"""What a ReplayBuffer does in its own way on a GPU."""

import functools
from typing import Any

import numpy as np

from rltools_py._cuda import array, homes, replay
from rltools_py._cuda.graph import DeviceGraph
from rltools_py._cuda.program import DeviceProgram
from rltools_py._native import native_dtype
from rltools_py._trace.trace import BOOL, UINT8, refuse_in_a_trace

_ARGUMENTS = (
    *("observation", "action", "reward", "next_observation", "terminated", "truncated"),
    *("privileged", "next_privileged", "state", "next_state"),
)
_FLAGS = ("terminated", "truncated")
_MOST_PROGRAMS = 16


def why_not(buffer: Any) -> str | None:
    reasons = {
        "a buffer with priorities": buffer.sampler,
        "a buffer with frame_stack": buffer._storage.frames,
        "a buffer with a horizon": buffer._horizon,
        "an observation_dtype other than uint8": buffer._storage.like.dtype not in (buffer._dtype, UINT8),
    }
    return next((what for what, holds in reasons.items() if holds), None)


def length(buffer: Any) -> int:
    refuse_in_a_trace("len")
    cursors = buffer._index.cursors
    cursors[...] = homes.on_device(cursors).numpy()
    return int((cursors[:, 1] - cursors[:, 0]).sum())


def _writer(call: str, buffer: Any, rows: int) -> DeviceProgram:
    graph, inputs, stored = DeviceGraph(call, buffer._home.card), [], []
    graph.use(buffer)
    for name, column in zip(_ARGUMENTS, buffer._ordered_columns, strict=True):
        if column.size:
            inputs.append(graph.input(native_dtype(BOOL if name in _FLAGS else column.dtype), rows, column[0].size))
            stored += graph.apply("cast", inputs[-1:], [native_dtype(column.dtype).value])
    graph.emit("write", functools.partial(replay.write, buffer._index, buffer._ordered_columns), stored)
    return DeviceProgram(graph, inputs, [], [])


def write(buffer: Any, method: str, mask: Any, *given: Any) -> None:
    """`add` or `extend`."""
    call, card = f"{buffer._name}.{method}", buffer._home.card
    refuse_in_a_trace(call)
    if mask is not None:
        raise ValueError(f"{call}: a mask cannot be used on {card}.")
    values: list[Any] = [
        value if value is None else array.operand(call, name, value)
        for name, value in zip(_ARGUMENTS, given, strict=True)
    ]
    leading = (*(values[0].shape[:1] if method == "extend" else ()), *buffer._leading[:-1])
    leaves = []
    for name, value, column in zip(_ARGUMENTS, values, buffer._ordered_columns, strict=True):
        shape = (*leading, *column.shape[1:])
        if (value is None) != (not column.size):
            raise ValueError(
                f"{call}: {name} {'is None' if column.size else 'was given'}, which does not fit {buffer!r}."
            )
        if value is None:
            continue
        if name == "truncated" and given[5] is False:
            value = np.zeros(shape, bool)
        if shape not in (value.shape, (*value.shape, 1)) and value.shape != (*shape, 1):
            raise ValueError(f"{call}: {name} has shape {value.shape}, expected {shape}.")
        if column.dtype == UINT8 != value.dtype:
            raise ValueError(f"{call}: {name} is {value.dtype}, expected uint8 on {card}.")
        leaves.append(array.on_card(call, name, value, card, BOOL if name in _FLAGS else column.dtype))
    if rows := leaves[2].size:
        writers = vars(buffer).setdefault("_writers", {})
        if rows not in writers:
            if len(writers) >= _MOST_PROGRAMS:
                writers.clear()
            writers[rows] = _writer(call, buffer, rows)
        writers[rows].run(call, 1, leaves)
