"""A step of native environments as the op `environment_step`, which is how an accelerator runs it.

The op takes the actions, and gives the fields of `StepResults`. Its attributes are the `environments`, their
`step_limit`, the results' `widths`, and their `kind`: a built-in one's name, or a `Functional`'s programs.
"""

from typing import Any, NamedTuple

from rltools_py import _devices
from rltools_py._devices.interface import Accelerator, Port
from rltools_py._native import core
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import BOOL, Trace
from rltools_py._trace.tracer import Tracer


class StepResults(NamedTuple):
    """Tracers, `[environments, width]`. The final observations are 0 where no episode ended.

    Privileged observations that an environment does not have are one column, which means nothing.
    """

    observations: Any
    privileged: Any
    final_observations: Any
    final_privileged: Any
    rewards: Any
    terminated: Any
    truncated: Any


def require_finite(x: Tracer, message: str) -> None:
    x.trace.effect("check_finite", [x.value], message=f"{message} holds NaN or infinity, expected finite numbers.")


def emit_step(env: Any, instances: core.Environments, step_limit: int, actions: Tracer) -> StepResults:
    """`instances` are the environment's own, or a runner's."""
    trace, info = actions.trace, env._info
    widths = [info.observation_dim, info.privileged_dim or 1] * 2 + [1, 1, 1]
    attributes = {"step_limit": step_limit, "widths": widths, "kind": env._step_kind(trace.dtype)}
    values = trace.effect("environment_step", [actions.value], len(widths), environments=instances, **attributes)
    results = zip(values, widths, "fffffbb", strict=True)
    return StepResults(*(Tracer(trace, value, (core.ANY_ROWS, width), (0,), kind) for value, width, kind in results))


class StepProgram:
    """An environment's own `step`."""

    def __init__(self, call: str, env: Any, device: Accelerator) -> None:
        count, info, trace = env.num_envs, env._info, Trace(env._dtype)
        actions = new_input(trace, (core.ANY_ROWS, info.action_dim))
        require_finite(actions, f"{call}: actions")
        step, observed = emit_step(env, env._native, env.step_limit, actions), (count, *env._spec.observation_shape)
        results = {
            "observations": (step.observations, observed),
            "rewards": (step.rewards, (count,)),
            "terminated": (step.terminated.cast(BOOL), (count,)),
            "truncated": (step.truncated.cast(BOOL), (count,)),
            "final_obs": (step.final_observations, observed),
            "_final_obs": ((step.terminated | step.truncated).cast(BOOL), (count,)),
        }
        if info.privileged_dim:
            results["privileged"] = step.privileged, (count, info.privileged_dim)
        outputs = [Port(x.value, shape=shape) for x, shape in results.values()]
        self._program = trace.compile(device, [Port(actions.value)], outputs, call, rows=count)
        self._call, self._shape, self._info_names = call, (count, info.action_dim), list(results)[4:]

    def __call__(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        given = _devices.any_array(self._call, "actions", actions)
        if self._shape not in (given.shape, (*given.shape, 1)):
            raise ValueError(f"{self._call}: actions has shape {given.shape}, expected {self._shape}.")
        observations, rewards, terminated, truncated, *infos = self._program.run(self._call, [given])
        return observations, rewards, terminated, truncated, dict(zip(self._info_names, infos, strict=True))
