"""What training and evaluation share: the checks, the memory, the acting program and the native loop."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices.cpu import CPU
from rltools_py._devices.residency import host_locks
from rltools_py._native import core, native_dtype, zeros
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.operands import new_input, ports
from rltools_py._trace.trace import BOOL, UINT8, Trace
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.envs import _sources
from rltools_py.envs._native import NativeSource
from rltools_py.envs._spaces import Keys, Spec
from rltools_py.nn import _policy_programs as programs
from rltools_py.nn._backends import Backend, NativeBackend
from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._policy import Policy
from rltools_py.nn._squashed import SquashedGaussianPolicy

# A model that runs outside the acting program: a function of a batch of observations.
Outside = Callable[[Array], Any]


def require_shape(call: str, name: str, shape: Shape, spec: Spec) -> None:
    """Flat observations fit any shape of their size."""
    theirs = spec.observation_shape
    if theirs not in (shape, (math.prod(shape),)):
        raise ValueError(
            f"{call}: {name} takes observations of shape {shape}, expected the environment's {theirs}."
            + _checks.layout_advice(theirs, shape)
        )


def takes_images(policy: Policy) -> bool:
    return bool(policy._backend.image_shape)


def keys_for(call: str, env: Any, taker: Policy | int, privileged_key: str | None, mask_key: str | None) -> Keys:
    """A mask is left out of the observation, unless the policy, or the given width, is as wide as all of that."""
    keys = Keys(privileged_key, mask_key, shows_mask=True)
    if mask_key is None or not isinstance(taker, Policy | int):
        return keys
    width = taker if isinstance(taker, int) else taker._backend.input_dim
    return keys._replace(shows_mask=width == _sources.describe(call, env, keys).observation_dim)


def _require_width(call: str, name: str, width: int | None, spec: Spec) -> None:
    if width not in (None, spec.observation_dim):
        raise ValueError(
            f"{call}: {name} takes observations of width {width}, expected the environment's {spec.observation_dim}."
        )


def check_normalizer(call: str, normalizer: object, spec: Spec, keeps_bytes: bool) -> None:
    if normalizer is None:
        return
    if not isinstance(normalizer, RunningNormalizer):
        raise _checks.wrong_type(call, "normalizer", normalizer, "a RunningNormalizer or None")
    if keeps_bytes:
        raise ValueError(f"{call}: a normalizer was given for images of bytes. Start the model with nn.Scale(1 / 255).")
    _require_width(call, "normalizer", normalizer.dim, spec)


def check_parts(call: str, env: Any, policy: Policy, normalizer: RunningNormalizer | None, keys: Keys) -> Spec:
    """Check that an environment, a policy and a normalizer fit each other."""
    spec = _sources.describe(call, env, keys)
    if not isinstance(policy, Policy):
        raise _checks.wrong_type(call, "policy", policy, "a policy, such as nn.GaussianPolicy(model)")
    if spec.discrete != isinstance(policy, CategoricalPolicy):
        needed = "a CategoricalPolicy for Discrete actions" if spec.discrete else "a GaussianPolicy for Box actions"
        raise ValueError(f"{call}: policy is a {type(policy).__name__}, expected {needed}.")
    if shape := policy._backend.image_shape:
        require_shape(call, "policy", shape, spec)
    _require_width(call, "policy", policy._backend.input_dim, spec)
    check_normalizer(call, normalizer, spec, bool(shape) and spec._has_bytes)
    if isinstance(policy, CategoricalPolicy) and policy._sizes != spec.action_sizes:
        raise ValueError(
            f"{call}: the policy has sizes={policy._sizes}, expected the environment's {spec.action_sizes}."
        )
    policy._fit(call, spec.action_dim)
    return spec


def warn_if_out_of_range(call: str, policy: object, spec: Spec) -> None:
    is_unit = (spec.action_low == -1).all() and (spec.action_high == 1).all()
    if isinstance(policy, SquashedGaussianPolicy) and policy._bounds is None and not is_unit:
        warnings.warn(
            f"{call}: the policy's actions lie in [-1, 1], and the environment's from {spec.action_low} to "
            f"{spec.action_high}. To scale them, make it with bounds=(low, high).",
            stacklevel=3,
        )


class PolicyProgram:
    """A policy's program for the collector: see rl/actor.h. Without `has_model`, it starts at the model's outputs.

    Where the loop calls Python, it runs on a copy of the weights, so that no lock on them is held meanwhile.
    """

    def __init__(self, policy: Policy, loop: "Loop", *, noisy: bool, has_model: bool) -> None:
        spec, on_copies = loop.source.spec, not has_model or not loop.source.is_native
        self.policy, self.on_copies = policy, on_copies
        self._trace = trace = Trace(policy.dtype, on_copies=on_copies)
        noise = new_input(trace, (core.ANY_ROWS, spec._action_width))
        legal = new_input(trace, (core.ANY_ROWS, spec.action_dim), dtype=BOOL)
        state = reset = next_state = None
        if has_model:
            architecture = policy.model._architecture
            x, state, reset = architecture.declare_inputs(trace, core.ANY_ROWS, UINT8 if loop.keeps_bytes else None)
            outputs, next_state = architecture.emit(x, state, reset)
        else:
            x = outputs = new_input(trace, (core.ANY_ROWS, policy._output_dim(spec.action_dim)))
        if spec._mask_dim:  # an action that is ruled out gets a logit of minus infinity
            outputs = cast(Tracer, np.where(legal, outputs, -np.inf))
        actions = policy._live_distribution(outputs)._action_rows(noise if noisy else None).cast(None)
        results = ports(actions, None if outputs is x and not has_model else outputs, next_state)
        self.program = trace.compile(CPU, ports(x, noise, legal, state, reset), results)
        self.native = core.Actor(self.program, has_model)

    def locked(self, call: str, *others: core.Lock) -> core.Locks:
        """What to hold while it acts. The `others` are for a loop that is native throughout."""
        if not self.on_copies:
            return host_locks(call, [], [*self.policy._locks, *others])
        with self.policy._locked:
            self._trace.refresh()
        return host_locks(call, [], [])


class Loop:
    """The native loop on its memory, for rollouts of `steps` steps. `more` names further arrays for its owner.

    Observations are flat here. With `keeps_bytes` they are uint8.
    """

    def __init__(
        self,
        call: str,
        source: _sources.Source,
        dtype: np.dtype[Any],
        outputs: int,
        state_dim: int,
        normalizes: bool,
        steps: int,
        keeps_bytes: bool,
        more: dict[str, tuple[Shape, Any]],
    ) -> None:
        self.source, self.keeps_bytes, spec = source, keeps_bytes, source.spec
        observed = UINT8 if keeps_bytes else dtype
        self.arrays = _allocate(call, spec, dtype, observed, outputs, state_dim, normalizes, steps, more)
        widths = {name: math.prod(array.shape[2:]) for name, array in self.arrays.items()}
        sizes = core.Sizes(
            native_dtype(dtype),
            native_dtype(observed),
            steps=steps,
            environments=spec.num_envs,
            agents=spec.num_agents,
            observation=widths["observations"],
            privileged=widths["privileged"],
            output=widths["action_means"],
            action=widths["actions"],
            state=spec.num_agents * state_dim,
            mask=widths["masks"],
            infos=len(source.code.info_dtypes) if isinstance(source, NativeSource) else 0,
        )
        self.native = core.Collector(sizes, self.arrays)
        self.running = zeros((), bool)  # whether the next call goes on with these episodes

    def infos_of(self, rows: Array, names: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """For each episode, a dict of what the collector has of its last step: all entries, or those that are named."""
        if not rows.size or not isinstance(self.source, NativeSource):
            return [{} for _ in rows]
        columns = self.source.code.infos_by_name(rows)
        listed = {name: columns[name].tolist() for name in (columns if names is None else names)}
        return [{name: column[index] for name, column in listed.items()} for index in range(len(rows))]

    def _stepped(self, backend: Backend, rows: Array) -> Array:
        """The model's outputs. A recurrent one's state moves on."""
        if not backend.state_dim:
            return backend.evaluate(self.source.call, rows)
        state = self.arrays["policy_state"].reshape(len(rows), backend.state_dim)
        starts = np.repeat(self.arrays["running_lengths"] == 0, self.source.spec.num_agents)
        outputs, state[...] = backend.step(self.source.call, rows, state, starts)
        return outputs

    def outside(self, backend: Backend) -> Outside | None:
        """The model as the loop calls it, unless it is native."""
        return None if isinstance(backend, NativeBackend) else functools.partial(self._stepped, backend)


class Collection(Loop):
    """A loop that fills rollouts under a policy."""

    def __init__(
        self,
        call: str,
        source: _sources.Source,
        policy: Policy,
        normalizer: RunningNormalizer | None,
        steps: int,
        more: dict[str, tuple[Shape, Any]] | None = None,
    ) -> None:
        widths = policy._output_dim(source.spec.action_dim), policy._backend.state_dim
        keeps_bytes = takes_images(policy) and source.spec._has_bytes
        super().__init__(call, source, policy.dtype, *widths, normalizer is not None, steps, keeps_bytes, more or {})
        self._policy, self._normalizer = policy, normalizer
        self._own_parameters: list[Array] = []
        self._acting: dict[bool, PolicyProgram] = {}

    def acting(self, *, noisy: bool, has_model: bool) -> PolicyProgram:
        if has_model not in self._acting:
            self._acting[has_model] = PolicyProgram(self._policy, self, noisy=noisy, has_model=has_model)
        return self._acting[has_model]

    def run(
        self,
        *,
        resume: bool,
        generator: core.Generator | None,
        episodes: int | None = None,
        model: Outside | None = None,
    ) -> tuple[Array, Array, Array]:
        """One rollout, or as many as that number of `episodes` takes; returns the episodes' returns, lengths and infos.

        With no `generator`, the actions have no noise. A `model` runs in place of the policy's own.
        """
        source, call = self.source, self.source.call
        model = model or self.outside(self._policy._backend)
        acting = self.acting(noisy=generator is not None, has_model=model is None)
        normalizer = self._normalizer._native if self._normalizer else None
        with acting.locked(call):
            self._own_parameters = [values.copy() for values in self._policy._own_values()]
            try:
                return self.native.collect(
                    call, resume, source.for_collector, acting.native, model, normalizer, generator, episodes
                )
            except Exception as error:
                _sources.locate(error, source, self.native.steps_taken)
                raise

    def log_probs(self, actions: Array) -> Array:
        """Of the last rollout's actions, under the policy as it was then."""
        arguments = self.arrays["action_means"], *self._own_parameters, actions
        return self._policy._run(self.source.call, programs.log_probs, *arguments)[0]


def _allocate(
    call: str,
    spec: Spec,
    dtype: np.dtype[Any],
    observation_dtype: np.dtype[Any],
    outputs: int,
    state_dim: int,
    normalizes: bool,
    count: int,
    more: dict[str, tuple[Shape, Any]],
) -> dict[str, Array]:
    each, steps, longer = (spec.num_envs,), (count, spec.num_envs), (count + 1, spec.num_envs)
    agents = (spec.num_agents,) if spec.num_agents > 1 else ()
    observed, privileged = (*agents, spec.observation_dim), (spec.privileged_dim or 0,)
    shapes = {
        "observations": longer + observed,
        "privileged": longer + privileged,
        "final_observations": steps + observed,
        "final_privileged": steps + privileged,
        "action_means": (*steps, *agents, outputs),
        "actions": steps if spec.discrete and not spec.action_sizes else (*steps, *agents, spec._action_width),
        **dict.fromkeys(("rewards", "terminated", "truncated", "reset", "valid"), steps),
        "masks": (*longer, spec._mask_dim),
        "final_masks": (*steps, spec._mask_dim),
        "next_masks": (*each, spec._mask_dim),
        "next_observations": each + observed,
        "next_privileged": each + privileged,
        "running_returns": each,
        "running_lengths": each,
        "policy_state": (*each, *agents, state_dim),
    }
    shapes |= {"raw_observations": longer + observed} if normalizes else {}
    dtypes: dict[str, Any] = {"valid": bool, "running_returns": np.float64, "running_lengths": np.int64}
    dtypes |= {name: observation_dtype for name in shapes if name.endswith("observations")}
    dtypes |= {name: bool for name in shapes if name.endswith("masks")}
    wanted = {name: (shape, dtypes.get(name, dtype)) for name, shape in shapes.items()} | more
    _checks.fits_in_memory(call, sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in wanted.values()))
    arrays = {name: zeros(shape, dtype) for name, (shape, dtype) in wanted.items()}
    return {"raw_observations": arrays["observations"]} | arrays
