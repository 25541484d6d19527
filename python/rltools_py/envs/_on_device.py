"""A step of native environments on a GPU, on the same memory and random streams as on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._cuda import array, homes
from rltools_py._cuda.array import DeviceArray
from rltools_py._cuda.code import Matrix, Slot
from rltools_py._cuda.graph import DeviceGraph
from rltools_py._cuda.lowering import FLOAT64, Emitter, Op
from rltools_py._native import core, native_dtype
from rltools_py._trace.bound import BoundTrace
from rltools_py._trace.trace import INT64

# rl-tools' own that compile inside a kernel, in the order of bindings/cuda/environments.cuh.
ENVIRONMENTS = ("Pendulum", "Acrobot", "Reacher", "Memory", "Quadrotor")
_NO_LIMIT = 2**53


class Stepped(NamedTuple):
    """Values of a trace. The final observations are 0 where no episode ended; absent privileged ones are one column."""

    observations: int
    privileged: int
    final_observations: int
    final_privileged: int
    rewards: int
    terminated: int
    truncated: int


def _part(native: core.Environments, part: core.Part, dtype: Any) -> DeviceArray:
    return homes.on_device(native.part(part).view(dtype))


def _bytes(emit: Emitter, native: core.Environments, part: core.Part) -> Slot:
    count, size = native.part(part).shape
    if not size:
        return emit.constant(0, np.int64)
    twin = _part(native, part, np.uint8)
    return Matrix(twin.dtype, count, size, twin._address, owner=twin).whole


def built_in_step(
    trace: BoundTrace, name: str, native: core.Environments, info: Any, limit: int, actions: int
) -> Stepped:
    def rule(emit: Emitter, op: Op) -> None:
        parts, function = [_bytes(emit, native, part) for part in core.Part], ENVIRONMENTS.index(name)
        written = [*parts, *op.outputs]
        emit.add("step", *op.inputs, *written, function=function, attributes=[limit or _NO_LIMIT], written=written)

    widths = *(info.observation_dim, info.privileged_dim or 1) * 2, 1, 1, 1
    types = [(native_dtype(trace.dtype), core.ANY_ROWS, width) for width in widths]
    return Stepped(
        *trace.on_graph([actions], 7, lambda graph, x: graph.emit("step", rule, x, types, rows=core.ANY_ROWS))
    )


def _keys(trace: BoundTrace, native: core.Environments, advances: int) -> int:
    """Each environment's next 64 bits. Its stream moves on where the flag is set."""

    def rule(emit: Emitter, op: Op) -> None:
        generators, (flags,), (keys,) = _bytes(emit, native, core.Part.GENERATORS), op.inputs, op.outputs
        emit.add("keys", generators, flags, keys, is_double=flags.dtype == FLOAT64, written=(generators, keys))

    def how(graph: DeviceGraph, x: list[int]) -> list[int]:
        return graph.emit("keys", rule, x, [(core.Dtype.INT64, core.ANY_ROWS, 1)], rows=core.ANY_ROWS)

    return trace.on_graph([advances], 1, how)[0]


def traced_step(trace: BoundTrace, env: Any, native: core.Environments, limit: int, actions: int) -> Stepped:
    """As bindings/rl/traced_environments.cpp. All work out a new episode, and those that ended take it."""
    programs, held = env._compiled[trace.dtype.name], env._computes_in
    reset_name, step_name, reward_name, observe_name = env._function_names

    def run(program: Any, inputs: Sequence[int], *checks: tuple[str, str] | None) -> range:
        other, theirs, outputs = program
        made = trace.on_graph(inputs, len(outputs), lambda graph, x: graph.include(other, theirs, x, outputs))
        for value, check in zip(made, checks, strict=True):
            if check:
                trace.require_finite(
                    value, "{} gave NaN or infinity in the {}, expected finite numbers.".format(*check)
                )
        return made

    stored = _part(native, core.Part.STATES, trace.resolve(held)), _part(native, core.Part.EPISODE_STEPS, INT64)
    states, ages = map(trace.read, stored)
    clipped = trace.op("clip", actions, *(trace.number(bound) for bound in env._bounds))
    keys = _keys(trace, native, trace.number(float(programs.step_draws)))
    checks = (step_name, "state"), (reward_name, "reward"), None, (observe_name, "observation")
    states, rewards, terminated, reached = run(programs.step, [states, clipped, keys], *checks)

    ages = trace.op("add", trace.cast(ages, FLOAT64), trace.number(1, FLOAT64))
    is_over = trace.cast(trace.op("less_equal", trace.number(limit or _NO_LIMIT, FLOAT64), ages), None)
    ended = trace.op("maximum", terminated, is_over)
    (fresh,) = run(programs.reset, [_keys(trace, native, ended)], None)
    states = trace.where(ended, fresh, states, held)
    trace.require_finite(states, f"{reset_name} gave NaN or infinity in the state, expected finite numbers.")
    (first,) = run(programs.observe, [fresh], None)
    trace.write(states, stored[0])
    trace.write(trace.where(ended, trace.number(0, FLOAT64), ages, FLOAT64), stored[1])
    observations, final = trace.where(ended, first, reached), trace.where(ended, reached, trace.number(0))
    return Stepped(observations, rewards, final, rewards, rewards, terminated, trace.op("subtract", ended, terminated))


class Stepper:
    """An environment's own `step`. Its results are new arrays."""

    def __init__(self, call: str, env: Any) -> None:
        card, count, info = env._card, env.num_envs, env._info
        self._actions = array.empty(card, (count, info.action_dim), env._dtype)
        trace = BoundTrace(call, card, env._dtype, count, 1)
        actions = trace.read(self._actions)
        trace.require_finite(actions, f"{call}: actions holds NaN or infinity, expected finite numbers.")
        step = env._emit_step(trace, env._native, env.step_limit, actions)
        observed = (count, *env._spec.observation_shape), env._dtype
        layouts = {
            "observations": (step.observations, *observed),
            "final_obs": (step.final_observations, *observed),
            "rewards": (step.rewards, (count,), env._dtype),
            "terminated": (step.terminated, (count,), bool),
            "truncated": (step.truncated, (count,), bool),
            "_final_obs": (trace.op("add", step.terminated, step.truncated), (count,), bool),
        }
        if info.privileged_dim:
            layouts["privileged"] = step.privileged, (count, info.privileged_dim), env._dtype
        self._results = {name: array.empty(card, shape, dtype) for name, (_, shape, dtype) in layouts.items()}
        for name, (value, *_) in layouts.items():
            trace.write(value, self._results[name])
        self._call, self._program = call, trace.program()
        self._locked = core.Locks(call, [env._native], [], on_device=True)

    def __call__(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        given, shape = array.operand(self._call, "actions", actions), self._actions.shape
        if shape not in (given.shape, (*given.shape, 1)):
            raise ValueError(f"{self._call}: actions has shape {given.shape}, expected {shape}.")
        with self._locked:
            self._actions[...] = given.reshape(shape)
            self._program.replay()
            infos = {name: result.copy() for name, result in self._results.items()}
        return infos.pop("observations"), infos.pop("rewards"), infos.pop("terminated"), infos.pop("truncated"), infos
