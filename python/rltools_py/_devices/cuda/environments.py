"""CUDA's form of the op `environment_step`, on the same memory and random streams as the CPU's environments.

envs/_step_op.py describes the op.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._devices import residency
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Matrix, Slot
from rltools_py._devices.cuda.ops import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._native import core

# rl-tools' own that compile inside a kernel, in the order of bindings/cuda/environments.cuh.
BUILT_IN = ("Pendulum", "Acrobot", "Reacher", "Memory", "Quadrotor")
_NO_LIMIT = 2**53
_DOUBLE, _INTEGER, _ROWS = core.Dtype.FLOAT64, core.Dtype.INT64, core.ANY_ROWS


def _part(emit: Emitter, op: PlannedOp, part: core.Part, dtype: Any = np.uint8) -> Slot:
    """That part of the environments' memory, with a row for each."""
    host = op.attributes["environments"].part(part).view(dtype)
    if not host.size:
        return emit.constant(0, np.int64)
    buffer = residency.device_view(host)
    return Matrix(host.dtype, len(host), host.shape[1], buffer._address, owner=buffer).whole


@rule("built_in_step")
def _built_in_step(emit: Emitter, op: PlannedOp) -> None:
    written = [*(_part(emit, op, part) for part in core.Part), *op.outputs]
    kind, limit = BUILT_IN.index(op.attributes["kind"]), op.attributes["step_limit"]
    emit.add("step", *op.inputs, *written, function=kind, attributes=[limit], written=written)


@rule("environment_keys")
def _keys(emit: Emitter, op: PlannedOp) -> None:
    """Each environment's next 64 bits. Its stream moves on where the input is not 0."""
    generators, (flags,), (keys,) = _part(emit, op, core.Part.GENERATORS), op.inputs, op.outputs
    emit.add("keys", generators, flags, keys, is_double=flags.dtype == FLOAT64, written=(generators, keys))


@rule("environment_load")
def _load(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(_part(emit, op, op.attributes["part"], op.outputs[0].dtype), *op.outputs)


@rule("environment_store")
def _store(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(op.inputs[0], _part(emit, op, op.attributes["part"], op.inputs[0].dtype))


@decomposition("environment_step")
def _step(
    graph: CudaGraph,
    actions: int,
    *,
    environments: core.Environments,
    step_limit: int,
    widths: Sequence[int],
    kind: Any,
) -> Sequence[int]:
    limit = step_limit or _NO_LIMIT
    if not isinstance(kind, str):
        return _functional_step(graph, actions, environments, limit, kind)
    outputs = [(graph.type(actions)[0], _ROWS, width) for width in widths]
    settings: dict[str, Any] = {"environments": environments, "kind": kind, "step_limit": limit}
    return graph.cuda_op("built_in_step", [actions], outputs, rows=_ROWS, **settings)


def _functional_step(
    graph: CudaGraph, actions: int, environments: core.Environments, limit: int, programs: Any
) -> Sequence[int]:
    """As bindings/rl/traced_environments.cpp."""
    op, dtype = graph.op, graph.type(actions)[0]
    state_type = programs.reset.describe(programs.reset.outputs[0])[:3]

    def on_memory(name: str, inputs: Sequence[int], outputs: Sequence[Any], part: core.Part | None = None) -> list[int]:
        return graph.cuda_op(f"environment_{name}", inputs, outputs, rows=_ROWS, environments=environments, part=part)

    def keys(advances: int) -> int:
        return on_memory("keys", [advances], [(_INTEGER, _ROWS, 1)])[0]

    def where(condition: int, yes: int, no: int) -> int:
        return op("where", op("cast", condition, dtype=graph.type(yes)[0]), yes, no)

    def require_finite(value: int, function: str, what: str) -> None:
        message = f"{getattr(programs.names, function)} gave NaN or infinity in the {what}, expected finite numbers."
        graph.apply("check_finite", [value], {"message": message})

    (states,) = on_memory("load", [], [state_type], core.Part.STATES)
    (lengths,) = on_memory("load", [], [(_INTEGER, _ROWS, 1)], core.Part.EPISODE_STEPS)
    low, high = (graph.constant(bound, 1) for bound in programs.bounds)
    inputs = states, op("clip", actions, low, high), keys(graph.number(dtype, programs.step_draws))
    states, rewards, terminated, reached = graph.include(programs.step, inputs)
    require_finite(states, "step", "state")
    require_finite(rewards, "reward", "reward")
    require_finite(reached, "observe", "observation")

    lengths = op("add", op("cast", lengths, dtype=_DOUBLE), graph.number(_DOUBLE, 1))
    is_over = op("cast", op("less_equal", graph.number(_DOUBLE, limit), lengths), dtype=dtype)
    ended = op("maximum", terminated, is_over)

    # Draw a start for every environment, and keep it only where the episode ended.
    starts, first = graph.include(programs.reset, [keys(ended)])
    states = where(ended, starts, states)
    require_finite(states, "reset", "state")
    on_memory("store", [states], [], core.Part.STATES)
    lengths = op("cast", where(ended, graph.number(_DOUBLE, 0), lengths), dtype=_INTEGER)
    on_memory("store", [lengths], [], core.Part.EPISODE_STEPS)

    observations, final = where(ended, first, reached), where(ended, reached, graph.number(dtype, 0))
    no_privileged = rewards  # any one column
    return observations, no_privileged, final, no_privileged, rewards, terminated, op("subtract", ended, terminated)
