"""A critic's values of a rollout's observations."""

from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners.collection import Loop
from rltools_py._trace.control import scan
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.operands import ports
from rltools_py._trace.trace import UINT8, Trace, untraced
from rltools_py.envs._step_op import require_finite
from rltools_py.nn._backends import Backend

_COLLECT = "OnPolicyRunner.collect"
_READ = (
    *("observations", "final_observations", "privileged", "final_privileged"),
    *("terminated", "truncated", "reset", "running_lengths", "critic_state"),
)


def _seen_by_the_critic(arrays: dict[str, Any]) -> list[Any]:
    source = "privileged" if "privileged" in arrays and arrays["privileged"].size else "observations"
    return [arrays[name].reshape(*arrays[name].shape[:2], -1) for name in (source, f"final_{source}")]


def _normalized(normalizer: RunningNormalizer, seen: Any, final: Any, terminated: Any, truncated: Any) -> Any:
    ended = (terminated + truncated)[..., None]
    return normalizer.normalize(seen), np.where(ended, normalizer.normalize(final), 0)


def normalize_privileged(normalizer: RunningNormalizer, arrays: dict[str, Any]) -> None:
    """In place, also in a trace. "raw_privileged" gets them as they were."""
    seen, final = arrays["privileged"], arrays["final_privileged"]
    arrays["raw_privileged"][...] = seen[:-1]
    ends = arrays["terminated"], arrays["truncated"]
    seen[...], final[...] = run_as_program(_normalized, _COLLECT, normalizer, seen, final, *ends)


def _traced_values(critic: Any, arrays: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The values of all steps, the final ones, and a recurrent critic's next state."""
    seen, final = (x.reshape(*x.shape[:2], *critic._architecture.input_shape) for x in _seen_by_the_critic(arrays))
    ended, state = arrays["terminated"] + arrays["truncated"], arrays["critic_state"]
    if not state.size:
        return critic(seen)[..., 0], np.where(ended, critic(final)[..., 0], 0), state

    def step(state: Any, rows: Any) -> Any:
        values, state = critic.step(rows[0], state, reset=rows[2])
        return state, (values[:, 0], critic.step(rows[1], state)[0][:, 0])

    state, (values, final_values) = scan(step, state, (seen[:-1], final, arrays["reset"]))
    last = critic.step(seen[-1], state, reset=arrays["running_lengths"] == 0)[0]
    return np.concatenate([values, last.T]), np.where(ended, final_values, 0), state


def emit_on_device(critic: Backend, views: dict[str, Any]) -> None:
    """`estimate` in general ops."""
    results = _traced_values(critic.model, views)
    for name, result in zip(("values", "final_values", "critic_state"), results, strict=True):
        if result.size:
            require_finite(result.promoted(), f"{_COLLECT}: the critic's output")
            views[name][...] = result


def estimate(critic: Backend, arrays: dict[str, Array]) -> None:
    seen, final = _seen_by_the_critic(arrays)
    values, final_values = arrays["values"], arrays["final_values"]
    ended = np.logical_or(arrays["terminated"], arrays["truncated"])
    final_values.fill(0)
    if critic.locks and residency.buffers_of(critic.locks[0]):
        results = run_as_program(_traced_values, _COLLECT, critic.model, {name: arrays[name] for name in _READ})
        values[...], final_values[...], arrays["critic_state"][...] = map(np.asarray, results)
    elif not critic.state_dim:  # all steps in one batch, which is faster than a call for each
        values[...] = _one_each(critic.evaluate(_COLLECT, seen))
        if ended.any():
            final_values[ended] = _one_each(critic.evaluate(_COLLECT, final[ended]))
    else:
        state = arrays["critic_state"]
        for step, over in enumerate(ended):
            output, state = critic.step(_COLLECT, seen[step], state, arrays["reset"][step])
            values[step] = output[:, 0]
            if over.any():
                final_values[step, over] = critic.step(_COLLECT, final[step, over], state[over], None)[0][:, 0]
        values[-1] = critic.step(_COLLECT, seen[-1], state, arrays["running_lengths"] == 0)[0][:, 0]
        arrays["critic_state"][...] = state
    for estimates in (values, final_values):
        if not np.isfinite(estimates).all():
            step, index = np.argwhere(~np.isfinite(estimates))[0]
            raise ValueError(f"{_COLLECT}: the critic's value of environment {index} at step {step} is not finite.")


def _one_each(values: Array) -> Array:
    if values.shape[-1] != 1:
        raise ValueError(f"{_COLLECT}: the critic gives {values.shape[-1]} numbers for a row, expected 1.")
    return values[..., 0]


def emit_estimate(trace: Trace, critic: Backend, loop: Loop) -> None:
    """`estimate` as an op, for a native critic."""
    architecture, arrays = critic.model._architecture, loop.arrays
    seen, final = _seen_by_the_critic(arrays)
    architecture.use(trace)
    with untraced():
        own = Trace(critic.dtype)
        architecture.use(own)
        x, state, reset = architecture.declare_inputs(own, core.ANY_ROWS, UINT8 if seen.dtype == UINT8 else None)
        outputs = architecture.emit(x.astype(float).promoted(), state, reset)
        program = own.compile(CPU, ports(x, state, reset), ports(*outputs))
    memory = {"values": arrays["values"], "final_values": arrays["final_values"], "state": arrays["critic_state"]}
    trace.effect(
        "estimate_values", critic=program, collector=loop.native, seen=seen, final=final, call=_COLLECT, **memory
    )
