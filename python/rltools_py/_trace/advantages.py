"""Generalized advantage estimation as an op, with the checks of bindings/python/advantages.cpp."""

from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.functions import float64_value, setting
from rltools_py._trace.operands import constant
from rltools_py._trace.storing import as_flags
from rltools_py._trace.trace import BOOL, StorageDtype, Trace
from rltools_py._trace.tracer import Shape, Tracer

_FLAG_NAMES = {
    core.Layout.TIME_FIRST: "terminated",
    core.Layout.OVERLAPPED: "done",
    core.Layout.NON_OVERLAPPED: "on_reset",
}


def traced_gae(
    trace: Trace,
    call: str,
    layout: core.Layout,
    rewards: Any,
    values: Any,
    flags: Any,
    truncated: Any,
    final_values: Any,
    mask: Any,
    out: Any,
    gamma: Any,
    lam: Any,
    storage: StorageDtype = None,
) -> tuple[Any, Any]:
    if layout not in _FLAG_NAMES:
        raise TypeError(f"jit: {call} cannot be traced, since its sizes are data. Use rlt.gae with a mask.")
    if out is not None:
        raise TypeError(f"jit: {call} cannot be traced with out=.")

    def shaped(name: str, given: Any, expected: Shape) -> Tracer:
        if (x := constant(trace, given)).shape != expected:
            raise ValueError(f"{call}: {name} has shape {x.shape}, expected {expected}.")
        return x

    def floats(x: Tracer) -> int:
        return x.astype(float).in_order().cast(storage).value

    rewards, is_time_first = constant(trace, rewards), layout is core.Layout.TIME_FIRST
    shape = rewards.shape
    if len(shape) not in ((1, 2) if is_time_first else (2,)):
        raise ValueError(
            f"{call}: rewards has shape {shape}, expected {'(T,) or (T, N)' if is_time_first else '(B, T)'}."
        )
    steps = shape[0 if is_time_first else 1]
    longer = (steps + 1, *shape[1:]) if is_time_first else (shape[0], steps + 1)

    def bools(name: str, given: Any) -> Any:
        return as_flags(call, name, shaped(name, given, shape if is_time_first else longer))

    flags, mask = bools(_FLAG_NAMES[layout], flags), None if mask is None else bools("mask", mask)
    truncated = None if truncated is None and is_time_first else bools("truncated", truncated)
    if is_time_first and truncated is not None and final_values is None:
        needs_one = truncated & ~flags & (np.True_ if mask is None else mask)
        flags, truncated = checked(flags, ~needs_one, f"{call}: final_values is None, but a step is truncated."), None

    inputs = [float64_value(trace, setting(call, name, x, 0, 1)) for name, x in (("gamma", gamma), ("lam", lam))]
    inputs += [floats(rewards), floats(shaped("values", values, longer))]
    inputs += [x.in_order().cast(BOOL).value for x in (flags, truncated) if x is not None]
    inputs += [] if final_values is None else [floats(shaped("final_values", final_values, shape))]
    inputs += [] if mask is None else [mask.in_order().cast(BOOL).value]
    has = {"has_more_flags": truncated, "has_final_values": final_values, "has_mask": mask}
    sizes = {"layout": layout.value, "rows": rewards.size // steps, "steps": steps}
    made = trace.emit("gae", inputs, 2, **sizes, **{name: x is not None for name, x in has.items()})
    advantages, returns = (
        Tracer(trace, value, shape, rewards.astype(float).in_order().row_axes, "f", storage) for value in made
    )
    return advantages, returns
