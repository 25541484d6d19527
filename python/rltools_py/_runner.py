"""The on-policy runner."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks, _hybrid, _seeds, _worlds
from rltools_py._checks import Array
from rltools_py._generator import Generator
from rltools_py._native import core, typed, zeros
from rltools_py._normalizer import RunningNormalizer
from rltools_py._rollout import Rollout
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py._worlds.spaces import Spec
from rltools_py.nn._backends import Backend, backend_for
from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._policy import Policy

_COLLECT = "OnPolicyRunner.collect"


def check_parts(call: str, env: Any, policy: Policy, normalizer: RunningNormalizer | None, key: str | None) -> Spec:
    """Check that an environment, a policy and a normalizer fit each other."""
    spec = _worlds.describe(call, env, key)
    if not isinstance(policy, Policy):
        raise _checks.wrong_type(call, "policy", policy, "a policy, such as nn.GaussianPolicy(model)")
    if not isinstance(normalizer, RunningNormalizer | None):
        raise _checks.wrong_type(call, "normalizer", normalizer, "a RunningNormalizer or None")
    if spec.discrete != isinstance(policy, CategoricalPolicy):
        needed = "a CategoricalPolicy for Discrete actions" if spec.discrete else "a GaussianPolicy for Box actions"
        raise ValueError(f"{call}: policy is a {type(policy).__name__}, expected {needed}.")
    for name, width in {"policy": policy._backend.input_dim, "normalizer": normalizer and normalizer.dim}.items():
        if width not in (None, spec.observation_dim):
            raise ValueError(
                f"{call}: {name} takes observations of width {width}, "
                f"expected the environment's {spec.observation_dim}."
            )
    policy._fit(call, spec.action_dim)
    return spec


class OnPolicyRunner(Component):
    """Collects `steps` steps from each of the environments. Episodes run on from one `collect` to the next.

    `env` is native, or any Gymnasium environment, vector or single. With a `critic`, rollouts have values; it sees
    the privileged observation where there is one, such as the entry `privileged_key` of a Dict. A `normalizer` is
    fixed during a `collect`, and then updated with its raw observations. `step_limit` replaces a native
    environment's own. `seed` sets the episodes' starts, the noise and the minibatches' order.
    """

    def __init__(
        self,
        env: Any,
        policy: GaussianPolicy | CategoricalPolicy,
        steps: int,
        *,
        critic: Any = None,
        normalizer: RunningNormalizer | None = None,
        step_limit: int | None = None,
        privileged_key: str | None = None,
        seed: int | None = None,
    ) -> None:
        call = "OnPolicyRunner"
        self._steps, seed = _checks.size(call, "steps", steps), _seeds.resolve(call, seed)
        self._spec = spec = check_parts(call, env, policy, normalizer, privileged_key)
        if not isinstance(policy, GaussianPolicy | CategoricalPolicy):
            raise _checks.wrong_type(call, "policy", policy, "an nn.GaussianPolicy or an nn.CategoricalPolicy")
        self._env, self._policy, self._normalizer = env, policy, normalizer
        self._step_limit = None if step_limit is None else _checks.size(call, "step_limit", step_limit)
        self._privileged_key = privileged_key
        self._critic = None if critic is None else backend_for(call, "critic", critic)
        self._check_critic_and_normalizer(call)

        self._arrays = self._allocate(call)
        self._world = _worlds.world_for(call, env, policy.dtype, privileged_key, step_limit, seed)
        self._world.call = _COLLECT
        widths = (
            math.prod(self._arrays[n].shape[2:]) for n in ("observations", "privileged", "action_means", "actions")
        )
        self._native = typed(policy.dtype).Runner([self._steps, spec.num_envs, spec.num_agents, *widths], self._arrays)
        self._use(Generator(_seeds.derive(seed, "runner")))
        self._running = False
        self._stages: dict[tuple[str, int | None], _hybrid.Stage] = {}

    def _use(self, generator: Generator) -> None:
        self._generator = generator
        borrowed = [generator._native, *self._policy._locks, *(self._critic.locks if self._critic else [])]
        borrowed += [self._normalizer._native] if self._normalizer else []
        self._hold = core.Locks(_COLLECT, [self._native, *self._world.locks], borrowed)

    def _check_critic_and_normalizer(self, call: str) -> None:
        critic, normalizer, spec = self._critic, self._normalizer, self._spec
        if critic and critic.input_dim and (critic.input_dim, critic.output_dim) != (spec.critic_dim, 1):
            raise ValueError(
                f"{call}: critic maps {critic.input_dim} numbers to {critic.output_dim}, "
                f"expected {spec.critic_dim} to 1."
            )
        if normalizer and normalizer.dtype != self._policy.dtype:
            raise ValueError(f"{call}: normalizer is {normalizer.dtype}, expected the policy's {self._policy.dtype}.")
        rows = self._steps * spec.num_envs * spec.num_agents
        if normalizer and normalizer._batch_size and rows % normalizer._batch_size:
            raise ValueError(
                f"{call}: normalizer has batch_size {normalizer._batch_size}, "
                f"expected one that divides the rollout's {rows} rows."
            )

    def _allocate(self, call: str) -> dict[str, Array]:
        spec, dtype = self._spec, self._policy.dtype
        each, steps, longer = (spec.num_envs,), (self._steps, spec.num_envs), (self._steps + 1, spec.num_envs)
        agents = (spec.num_agents,) if spec.num_agents > 1 else ()
        observed, privileged, acted = (
            (*agents, spec.observation_dim),
            (spec.privileged_dim or 0,),
            (*agents, spec.action_dim),
        )
        shapes = {
            "observations": longer + observed,
            "privileged": longer + privileged,
            "final_observations": steps + observed,
            "final_privileged": steps + privileged,
            "action_means": steps + acted,
            "actions": steps + (() if spec.discrete else acted),
            "log_probs": steps + agents,
            **dict.fromkeys(("rewards", "terminated", "truncated", "reset", "valid"), steps),
            "next_observations": each + observed,
            "next_privileged": each + privileged,
            "running_returns": each,
            "running_lengths": each,
            "policy_state": (*each, *agents, self._policy._backend.state_dim),
            "critic_state": (*each, self._critic.state_dim if self._critic else 0),
        }
        shapes |= {"raw_observations": longer + observed} if self._normalizer else {}
        shapes |= {"values": longer, "final_values": steps} if self._critic else {}
        shapes |= {"choices": steps} if spec.discrete else {}
        _checks.fits_in_memory(call, sum(map(math.prod, shapes.values())) * dtype.itemsize)
        dtypes = {"valid": bool, "running_returns": np.float64, "running_lengths": np.int64, "choices": np.int64}
        arrays = {name: zeros(shape, dtypes.get(name, dtype)) for name, shape in shapes.items()}
        return {"raw_observations": arrays["observations"]} | arrays

    def collect(self) -> Rollout:
        """Run the policy for `steps` steps. After an error or Ctrl-C, the next call starts new episodes."""
        return self._collect(lambda: self._policy._backend.for_runner(_COLLECT))

    def collect_hybrid(self, device: Any = "cuda") -> Rollout:
        """As `collect`, and with the same noise, but the policy's model runs on `device`.

        A native model's weights are sent once a call. A torch module must be on that device already.
        """
        where = _hybrid.parse(device)
        if where not in self._stages:
            rows = self._spec.num_envs * self._spec.num_agents
            self._stages[where] = _hybrid.stage_for(self._policy._backend, rows, *where)
        return self._collect(self._stages[where])

    def _collect(self, stage: Callable[[], Any]) -> Rollout:
        arrays, normalizer = self._arrays, self._normalizer
        log_std = self._policy._values if isinstance(self._policy, GaussianPolicy) else None
        with self._hold:
            model = stage()
            states = {
                name: arrays[name].copy() if arrays[name].size else None for name in ("policy_state", "critic_state")
            }
            resume, self._running = self._running and self._world.undisturbed, False
            try:
                returns, lengths = self._native.collect(
                    resume,
                    self._world.for_runner,
                    model,
                    log_std,
                    normalizer and normalizer._native,
                    self._generator._native,
                )
            except Exception as error:
                _worlds.locate(error, _COLLECT, self._world, self._native.failed_step)
                raise
            if self._spec.discrete:
                arrays["choices"][...] = arrays["actions"]
                choices = arrays["action_means"], self._spec.action_dim, arrays["choices"]
                arrays["log_probs"][...] = typed(self._policy.dtype).categorical_forward(*choices)[0]
            if self._critic:
                _estimate_values(self._critic, arrays)
            if normalizer:
                normalizer._update_from_rollout(arrays["raw_observations"][:-1], arrays["valid"])
            self._running = True
        whole = (
            "action_means",
            "log_probs",
            "rewards",
            "terminated",
            "truncated",
            "reset",
            "valid",
            "final_observations",
        )
        return Rollout(
            **{name: arrays[name].view() for name in whole},
            values=arrays["values"].view() if self._critic else None,
            final_values=arrays["final_values"].view() if self._critic else None,
            policy_state=states["policy_state"],
            critic_state=states["critic_state"],
            observations=arrays["observations"][:-1],
            privileged=arrays["privileged"][:-1] if self._spec.privileged_dim else None,
            actions=arrays["choices" if self._spec.discrete else "actions"].view(),
            episode_returns=returns,
            episode_lengths=lengths,
            _generator=self._generator,
        )

    def _settings(self) -> dict[str, Any]:
        links = {"env": self._env, "policy": self._policy, "critic": self._critic and self._critic.model}
        options = {"steps": self._steps, "step_limit": self._step_limit, "privileged_key": self._privileged_key}
        return links | {"normalizer": self._normalizer, "generator": self._generator} | options

    def _construct(self, settings: dict[str, Any]) -> None:
        OnPolicyRunner.__init__(self, **{name: value for name, value in settings.items() if name != "generator"})
        if not isinstance(settings["generator"], Generator):
            raise ValueError("it has no generator")
        self._use(settings["generator"])

    def _kind(self) -> Any:
        return ["OnPolicyRunner", self._env._kind() if isinstance(self._env, Component) else "Gymnasium"]

    def _members(self) -> dict[str, Component]:
        return {"generator": self._generator}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        carried = (name for name in self._arrays if name.startswith(("next_", "running_")) or name.endswith("_state"))
        return {
            "running": np.array(self._running),
            **{name: self._arrays[name] for name in carried},
        } | self._world.memory()

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._running = bool(memory["running"])
        self._world.loaded(memory, linked)

    def _state_locks(self) -> list[Any]:
        return [self._native]


def _estimate_values(critic: Backend, arrays: dict[str, Array]) -> None:
    source = "privileged" if arrays["privileged"].size else "observations"
    seen, final = (arrays[name].reshape(*arrays[name].shape[:2], -1) for name in (source, f"final_{source}"))
    values, final_values = arrays["values"], arrays["final_values"]
    ended = np.logical_or(arrays["terminated"], arrays["truncated"])
    final_values.fill(0)
    if not critic.state_dim:  # all steps in one batch, which is faster than a call for each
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
