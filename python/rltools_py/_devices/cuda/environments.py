"""CUDA's form of the op `environment_step`, on the same memory and random streams as the CPU's environments.

envs/_step_op.py describes the op.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._devices import residency
from rltools_py._devices.cuda.emitter import FLOAT64, Emitter, PlannedOp, rule
from rltools_py._devices.cuda.graph import CudaGraph, decomposition
from rltools_py._devices.cuda.instructions import Matrix, Slot, slot_of
from rltools_py._devices.cuda.launches import blocks_for
from rltools_py._native import core, numpy_dtype

# rl-tools' own that compile inside a kernel, in the order of bindings/cuda/environments.cuh.
BUILT_IN = ("Pendulum", "Acrobot", "Reacher", "Memory", "Quadrotor")
_NO_LIMIT = 2**53
_DOUBLE, _INTEGER, _ROWS = core.Dtype.FLOAT64, core.Dtype.INT64, core.ANY_ROWS
_PURE = core.Effect.NONE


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
    is_large = op.attributes["kind"] == "Quadrotor"
    emit.add("step", *op.inputs, *written, function=kind, attributes=[limit], written=written, has_own_kernel=is_large)


@rule("environment_keys")
def _keys(emit: Emitter, op: PlannedOp) -> None:
    """Each environment's next 64 bits. Its stream moves on where the input is not 0."""
    generators, (flags,), (keys,) = _part(emit, op, core.Part.GENERATORS), op.inputs, op.outputs
    emit.add("keys", generators, flags, keys, is_double=flags.dtype == FLOAT64, written=(generators, keys))


def _stored(op: PlannedOp, like: Slot) -> Slot:
    """One array of a part. `offset` is the size of those before it, for one environment."""
    buffer = residency.device_view(op.attributes["environments"].part(op.attributes["part"]))
    address = buffer._address + like.rows * op.attributes["offset"]
    return Matrix(like.dtype, like.rows, like.width, address, owner=buffer).whole


@rule("environment_load")
def _load(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(_stored(op, *op.outputs), *op.outputs)


@rule("environment_store")
def _store(emit: Emitter, op: PlannedOp) -> None:
    emit.copy(op.inputs[0], _stored(op, *op.inputs))


@decomposition("log_episodes")
def _log_episodes(graph: CudaGraph, episodes: int, **arrays: Any) -> list[int]:
    return graph.cuda_op("log_episodes", [episodes], **arrays)


@rule("log_episodes")
def _log_episodes_rule(emit: Emitter, op: PlannedOp) -> None:
    """Appends the rows of the episodes that ended to the array `ring`, and adds their number to `total`."""
    ring, total = slot_of(op.attributes["ring"], len(op.attributes["ring"])), slot_of(op.attributes["total"])
    episodes = op.inputs[0].as_rows(ring.width)
    counts, after = emit.matrix(FLOAT64, 1, blocks_for(emit.gpu, episodes.rows)), emit.like(total)
    sizes = {"rows": episodes.rows, "blocks": counts.width, "attributes": [ring.rows], "is_double": False}
    emit.add("log_episodes", episodes, counts, **sizes)
    emit.add("log_episodes", episodes, counts, total, ring, after, written=(ring, after), **sizes)
    emit.copy(after, total)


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
        return _FunctionalStep(graph, environments, kind).emit(actions, limit)
    outputs = [(graph.type(actions)[0], _ROWS, width) for width in widths[:-3]]
    settings: dict[str, Any] = {"environments": environments, "kind": kind, "step_limit": limit}
    results = graph.cuda_op("built_in_step", [actions], outputs, rows=_ROWS, **settings)
    return [*results, *[results[-1]] * 3]


class _FunctionalStep:
    """As bindings/rl/traced_environments.cpp. `programs` are the `Programs` of envs/_traced.py."""

    def __init__(self, graph: CudaGraph, environments: core.Environments, programs: Any) -> None:
        self._graph, self._environments, self._programs, self._layout = graph, environments, programs, programs.layout

    def _on_memory(self, name: str, inputs: Sequence[int], outputs: Sequence[Any], **place: Any) -> list[int]:
        return self._graph.cuda_op(name, inputs, outputs, rows=_ROWS, environments=self._environments, **place)

    def _keys(self, advances: int) -> int:
        return self._on_memory("environment_keys", [advances], [(_INTEGER, _ROWS, 1)])[0]

    def _pick(self, flags: int, yes: int, no: int) -> int:
        return self._graph.cuda_op("pick", [flags, yes, no], [self._graph.type(yes)], effect=_PURE, rows=_ROWS)[0]

    def _in_rows(self, x: int, rows: int) -> int:
        """Between a row for each environment, and one for each agent."""
        dtype, own, width = self._graph.type(x)
        if own == rows:
            return x
        made = dtype, rows, self._graph.count(own) * width // self._graph.count(rows)
        return self._graph.cuda_op("reshape", [x], [made], effect=_PURE)[0]

    def _require_finite(self, values: Sequence[int], function: str, what: str) -> None:
        message = f"{function} gave NaN or infinity in the {what}, expected finite numbers."
        for value in values:
            if numpy_dtype(self._graph.type(value)[0]).kind == "f":
                self._graph.apply("check_finite", [value], {"message": message})

    def emit(self, actions: int, limit: int) -> Sequence[int]:
        graph, programs, layout, names = self._graph, self._programs, self._layout, self._programs.names
        op, (dtype, columns, _) = graph.op, graph.type(actions)
        types = [programs.reset.describe(value)[:3] for value in programs.reset.outputs[: layout["leaves"]]]
        offsets = itertools.accumulate([0, *(numpy_dtype(each).itemsize * width for each, _, width in types)])
        places = [{"part": core.Part.STATES, "offset": offset} for offset in offsets]
        leaves = [
            self._on_memory("environment_load", [], [each], **at)[0] for each, at in zip(types, places, strict=False)
        ]
        ages = {"part": core.Part.EPISODE_STEPS, "offset": 0}
        (lengths,) = self._on_memory("environment_load", [], [(_INTEGER, _ROWS, 1)], **ages)

        low, high = (graph.constant(np.tile(np.ravel(bound), layout["agents"]), 1) for bound in programs.bounds)
        clipped = op("clip", self._in_rows(actions, _ROWS), low, high)
        given = graph.include(programs.step, [*leaves, clipped, self._keys(graph.number(dtype, layout["step_draws"]))])
        for leaf, value in zip(layout["changed"], given, strict=False):
            leaves[leaf] = value
        observed = len(programs.reset.outputs) - len(leaves)
        rewards, terminated, *others = given[len(layout["changed"]) :]
        reached, infos = others[:observed], others[observed] if layout["has_infos"] else rewards
        self._require_finite([given[index] for index in layout["checked"]], names.step, "state")
        self._require_finite([rewards], names.reward, "reward")
        self._require_finite(reached, names.observe, "observation")

        lengths = op("add", op("cast", lengths, dtype=_DOUBLE), graph.number(_DOUBLE, 1))
        is_over = op("cast", op("less_equal", graph.number(_DOUBLE, limit), lengths), dtype=dtype)
        ended = op("maximum", op("view", terminated, offset=0, sizes=[1], strides=[1]), is_over)
        lengths = op("where", op("cast", ended, dtype=_DOUBLE), graph.number(_DOUBLE, 0), lengths)
        self._on_memory("environment_store", [op("cast", lengths, dtype=_INTEGER)], [], **ages)

        # Draw a start for every environment, and keep it only where the episode ended.
        starts, flags = graph.include(programs.reset, [self._keys(ended)]), op("cast", ended, dtype=core.Dtype.BOOL)
        kept = [self._pick(flags, *pair) for pair in zip(starts, [*leaves, *reached], strict=True)]
        self._require_finite(kept[: len(leaves)], names.reset, "state")
        for leaf, place in zip(kept[: len(leaves)], places, strict=False):
            self._on_memory("environment_store", [leaf], [], **place)

        finals = [self._pick(flags, x, graph.constant(np.zeros(1, numpy_dtype(graph.type(x)[0])), 1)) for x in reached]
        (first, *more), (final, *final_more) = kept[len(leaves) :], finals
        privileged = (more[0], final_more[0]) if layout["has_privileged"] else (rewards, rewards)
        masks = (more[-1], final_more[-1]) if layout["masked_choices"] else (rewards, rewards)
        truncated = op("subtract", ended, terminated)
        results = first, privileged[0], final, privileged[1], rewards, terminated, truncated, *masks, infos
        return [self._in_rows(x, columns) for x in results]
