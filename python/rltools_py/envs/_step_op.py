"""A step of native environments as the op `environment_step`, which is how an accelerator runs it.

The op takes the actions, and gives the fields of `StepResults`. Its attributes are the `environments`, their
`step_limit`, the results' `widths`, and their `kind`: a built-in one's name, or a `Functional`'s programs.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from rltools_py._devices.interface import Accelerator, Port
from rltools_py._native import core
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import BOOL, PRECISE, Trace, tracing, untraced
from rltools_py._trace.tracer import Tracer


class StepResults(NamedTuple):
    """Tracers, with a row for each agent of each environment. What is final is 0 where no episode ended.

    What an environment does not have is one column, which means nothing.
    """

    observations: Any
    privileged: Any
    final_observations: Any
    final_privileged: Any
    rewards: Any
    terminated: Any
    truncated: Any
    masks: Any
    final_masks: Any
    infos: Any


def require_finite(x: Tracer, message: str) -> None:
    x.trace.effect("check_finite", [x.value], message=f"{message} holds NaN or infinity, expected finite numbers.")


def rows_for(env: Any) -> int:
    """Of a trace that steps it. In its own programs, ANY_ROWS stands for the environments, and not their agents."""
    return core.ANY_ROWS if env._columns == 1 else env._spec.num_envs


def _has_a_legal_action(masks: Any, sizes: tuple[int, ...]) -> Any:
    """For each entry: whether its choice has one."""
    parts = np.split(masks, np.cumsum(sizes[:-1]), -1)
    return np.concatenate([part | part.any(-1, keepdims=True) for part in parts], -1)


def emit_step(env: Any, instances: Any, step_limit: int, actions: Tracer) -> StepResults:
    """`instances` are the environment's own, or a runner's."""
    trace, info, infos = actions.trace, env._info, len(instances.code.info_dtypes)
    with untraced():
        kind = env._step_kind(trace.dtype)
    for component in instances.code.components:
        trace.use(component)
    widths = [info.observation_dim, info.privileged_dim or 1] * 2 + [1, 1, 1, *[info.mask_dim or 1] * 2, infos or 1]
    attributes = {"step_limit": step_limit, "widths": widths, "kind": kind}
    values = trace.effect("environment_step", [actions.value], len(widths), environments=instances.native, **attributes)
    storages = [*[None] * 7, *[BOOL if info.mask_dim else None] * 2, PRECISE if infos else None]
    step = StepResults(
        *(
            Tracer(trace, value, (rows_for(env), width), (0,), kind, storage)
            for value, width, kind, storage in zip(values, widths, "fffffbbbbf", storages, strict=True)
        )
    )
    if not info.mask_dim:
        return step
    sizes, message = env._action_space.sizes, "mask rules out every action in an environment, expected a legal one."
    masks = checked(step.masks, _has_a_legal_action(step.masks, sizes), message)
    # As in a game's last position, whose value is still looked up.
    has_none = (step.terminated | step.truncated) & ~_has_a_legal_action(step.final_masks, sizes)
    return step._replace(masks=masks, final_masks=step.final_masks | has_none)


def _require_a_start(call: str, environments: core.Environments) -> None:
    if not environments.has_started:
        raise ValueError(f"{call}: no episode has started: call reset first.")


def emit_own_step(call: str, env: Any, device: Accelerator, actions: Tracer) -> StepResults:
    """An environment's own `step`, on rows in its dtype."""
    own, sizes = Trace(env._dtype), env._action_space.sizes
    with untraced(), tracing(own):
        given: Any = new_input(own, (rows_for(env), actions.shape[1]))
        require_finite(given, f"{call}: actions")
        message = (
            f"{call}: actions holds no choice, expected whole numbers from 0 to below {', '.join(map(str, sizes))}."
        )
        taken = checked(given, given == np.floor(given).clip(0, np.array(sizes) - 1.0), message) if sizes else given
        step = [
            x.cast(env._dtype if x.storage is None else x.storage)
            for x in emit_step(env, env._own, env.step_limit, taken)
        ]
    body = own.lowered(device, [Port(given.value)], [Port(x.value) for x in step], call, rows=env.num_envs)
    trace, prepare = actions.trace, functools.partial(_require_a_start, call, env._native)
    trace.use(env._native)
    values = trace.effect("call", [actions.value], len(step), body=body, prepare=prepare)
    made = zip(values, step, strict=True)
    return StepResults(
        *(Tracer(trace, value, (len(actions), x.shape[1]), (0,), x.kind, x.storage) for value, x in made)
    )
