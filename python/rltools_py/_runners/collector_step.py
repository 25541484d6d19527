"""One step of the collector as a trace, which an accelerator repeats for a whole rollout."""

from typing import Any

import numpy as np

from rltools_py._devices.array import DeviceArray
from rltools_py._devices.interface import Accelerator, Lowered, Port
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.broadcasting import in_float64
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import Trace, tracing
from rltools_py._trace.tracer import Tracer
from rltools_py.envs._native import NativeEnv, NativeSource
from rltools_py.envs._step_op import StepResults, emit_step, require_finite, rows_for
from rltools_py.nn._policy import Policy


def _is_carried(name: str) -> bool:
    """Whether the array goes from one step to the next, and so has no axis for the steps."""
    return name.startswith(("next_", "running_")) or name == "policy_state"


class CollectorStep:
    """As bindings/rl/collector.cpp, on its `arrays` and on "noise" and "episodes".

    With no `policy`, a step takes the actions that it finds there. `for_a_buffer` leaves the final observations raw.
    """

    def __init__(
        self,
        source: NativeSource,
        env: NativeEnv,
        arrays: dict[str, DeviceArray],
        policy: Policy | None,
        normalizer: RunningNormalizer | None,
        for_a_buffer: bool,
    ) -> None:
        self._source, self._env, self._arrays, self._normalizer = source, env, arrays, normalizer
        self._steps, self._count = arrays["rewards"].shape
        self._trace = Trace(arrays["rewards"].dtype)
        self._inputs: dict[str, tuple[Tracer, Port]] = {}
        self._outputs: list[Port] = []
        with tracing(self._trace):
            seen = self._observe(self._read("next_observations"))
            actions = self._act(policy, seen) if policy else self._read("actions")
            require_finite(actions, f"{source.call}: an action")
            self._step(actions, for_a_buffer)

    def lowered(self, device: Accelerator) -> Lowered:
        inputs, sizes = [port for _, port in self._inputs.values()], {"rows": self._env.num_envs, "steps": self._steps}
        return self._trace.lowered(device, inputs, self._outputs, self._source.call, **sizes)

    def _read(self, name: str) -> Any:
        """This step's rows, `[num_envs, width]`."""
        if name not in self._inputs:
            source, per_step = self._arrays[name], not _is_carried(name)
            width = source.size // (self._count * (self._steps if per_step else 1))
            dtype = None if source.dtype == self._trace.dtype else np.dtype(source.dtype.name)
            x = new_input(self._trace, (rows_for(self._env), width), (0,), dtype)
            self._inputs[name] = x, Port(x.value, array=source, per_step=per_step)
        return self._inputs[name][0]

    def _write(self, name: str, x: Any, *, next_step: bool = False) -> None:
        """Into this step's rows, or the next one's, if the rollout has that array."""
        if name in self._arrays:
            per_step = not _is_carried(name)
            target = self._arrays[name][int(next_step) :][: self._steps] if per_step else self._arrays[name]
            self._outputs.append(Port(x.cast(target.dtype).value, array=target, per_step=per_step))

    def _normalized(self, raw: Any) -> Any:
        return self._normalizer.normalize(raw) if self._normalizer else raw

    def _observe(self, raw: Tracer, *, next_step: bool = False) -> Tracer:
        seen = self._normalized(raw)
        if self._normalizer:
            self._write("raw_observations", raw, next_step=next_step)
        self._write("observations", seen, next_step=next_step)
        return seen

    def _act(self, policy: Policy, seen: Tracer) -> Tracer:
        for store in policy._stores():
            self._trace.use(store)
        state = self._read("policy_state") if "policy_state" in self._arrays else None
        reset = None if state is None else self._read("running_lengths") == 0
        outputs, state = policy.model._architecture.emit(seen, state, reset)
        self._write("policy_state", state)
        if "masks" in self._arrays:  # an action that is ruled out gets a logit of minus infinity
            outputs = np.where(self._read("next_masks"), outputs, -np.inf)
        actions = policy._live_distribution(outputs)._action_rows(self._read("noise")).cast(None)
        self._write("action_means", outputs)
        self._write("actions", actions)
        return actions

    def _step(self, actions: Tracer, for_a_buffer: bool) -> None:
        source = self._source
        step = emit_step(self._env, source.instances, source.step_limit, actions)
        require_finite(step.rewards, f"{source.call}: a reward")
        require_finite(step.observations, f"{source.call}: an observation")
        ended, final = step.terminated | step.truncated, step.final_observations
        self._observe(step.observations, next_step=True)
        self._write("next_observations", step.observations)
        self._write("final_observations", final if for_a_buffer else np.where(ended, self._normalized(final), 0.0))
        for name in [name for name in ("privileged", "masks") if name in self._arrays]:
            self._write(name, self._read(f"next_{name}"))
            self._write(name, getattr(step, name), next_step=True)
            self._write(f"next_{name}", getattr(step, name))
        for field in ("final_privileged", "final_masks", "rewards", "terminated", "truncated"):
            self._write(field, getattr(step, field))
        self._count_episodes(step, ended)

    def _count_episodes(self, step: StepResults, ended: Tracer) -> None:
        age = self._read("running_lengths")
        self._write("reset", age == 0)
        returns, lengths = in_float64("add", self._read("running_returns"), step.rewards), in_float64("add", age, 1)
        self._write("running_returns", in_float64("where", ended, 0, returns))
        self._write("running_lengths", in_float64("where", ended, 0, lengths))
        width = self._arrays["episodes"].shape[-1]
        row = returns.like(returns.op("join", lengths, *[step.infos] * (width > 2)), (returns.shape[0], width))
        self._write("episodes", in_float64("where", ended, row, 0))
