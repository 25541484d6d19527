"""The on-policy runner."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Accelerator
from rltools_py._devices.residency import host_locks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners import hybrid, rewards, traced_loop
from rltools_py._runners.collection import Collection, check_parts, keys_for, require_shape
from rltools_py._runners.rollout import Rollout
from rltools_py._runners.runner import Runner
from rltools_py._saving.component import Component, saveable
from rltools_py._trace.dispatch import run_as_program
from rltools_py._types import DeviceLike, EnvLike, ModelLike
from rltools_py.envs import _sources
from rltools_py.envs._gym import GymSource
from rltools_py.nn._backends import Backend, backend_for
from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._gaussian import GaussianPolicy

_COLLECT = "OnPolicyRunner.collect"


@saveable
class OnPolicyRunner(Runner):
    """Collects `steps` steps from each of the environments. Episodes run on from one `collect` to the next.

    `env` is native, or any Gymnasium environment, vector or single. With a `critic`, rollouts have values; it sees
    the privileged observation where there is one, such as the entry `privileged_key` of a Dict. A `normalizer` is
    fixed during a `collect`, and then updated with its raw observations. `step_limit` replaces a native
    environment's own. `seed` sets the episodes' starts, the noise and the minibatches' order.

    `normalize_rewards=gamma` divides rewards by the running deviation of the discounted return. `mask_key` names the
    entry of a Dict observation, or else of the infos, that marks the legal actions. `infos` names entries to keep from
    each episode's last step.
    """

    _label = "OnPolicyRunner"
    _loop: Collection

    def __init__(
        self,
        env: EnvLike,
        policy: GaussianPolicy | CategoricalPolicy,
        steps: int,
        *,
        critic: ModelLike | None = None,
        normalizer: RunningNormalizer | None = None,
        step_limit: int | None = None,
        privileged_key: str | None = None,
        normalize_rewards: float | None = None,
        mask_key: str | None = None,
        infos: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        call = "OnPolicyRunner"
        self._steps, seed = _checks.size(call, "steps", steps), _seeds.resolve(call, seed)
        self._keys = keys_for(call, env, policy, privileged_key, mask_key)
        self._spec = check_parts(call, env, policy, normalizer, self._keys)
        if not isinstance(policy, GaussianPolicy | CategoricalPolicy):
            raise _checks.wrong_type(call, "policy", policy, "an nn.GaussianPolicy or an nn.CategoricalPolicy")
        self._env, self._policy, self._normalizer = env, policy, normalizer
        self._step_limit = None if step_limit is None else _checks.size(call, "step_limit", step_limit)
        if isinstance(normalize_rewards, bool):
            raise _checks.wrong_type(
                call, "normalize_rewards", normalize_rewards, "the discount, such as 0.99, or None"
            )
        self._gamma = (
            None if normalize_rewards is None else _checks.real(call, "normalize_rewards", normalize_rewards, 0, 1)
        )
        self._returns = None if self._gamma is None else RunningNormalizer(1, dtype="float64")
        if not isinstance(infos, list | tuple):
            raise _checks.wrong_type(call, "infos", infos, "a list of names, such as ['is_success']")
        self._infos = [_checks.text(call, "a name in infos", name) for name in infos]
        self._critic = None if critic is None else backend_for(call, "critic", critic)
        self._check_critic_and_normalizer(call)

        self._source = _sources.source_for(call, env, policy.dtype, self._keys, step_limit, seed)
        if self._infos and self._source.is_native:
            raise _checks.wrong_value(call, "infos", infos, "none for a native environment")
        self._loop = Collection(call, self._source, policy, normalizer, self._steps, self._more_arrays())
        self._arrays, self._source.call = self._loop.arrays, _COLLECT
        self._use(Generator(_seeds.derive(seed, "runner")))
        self._devices: dict[tuple[str, int | None, bool], hybrid.ModelOnDevice] = {}

    def _check_critic_and_normalizer(self, call: str) -> None:
        critic, normalizer, spec = self._critic, self._normalizer, self._spec
        if critic and critic.input_dim and (critic.input_dim, critic.output_dim) != (spec.critic_dim, 1):
            raise ValueError(
                f"{call}: critic maps {critic.input_dim} numbers to {critic.output_dim}, "
                f"expected {spec.critic_dim} to 1."
            )
        if critic and critic.image_shape and not spec.privileged_dim and spec.num_agents == 1:
            require_shape(call, "critic", critic.image_shape, spec)
        if normalizer and normalizer.dtype != self._policy.dtype:
            raise ValueError(f"{call}: normalizer is {normalizer.dtype}, expected the policy's {self._policy.dtype}.")
        rows = self._steps * spec.num_envs * spec.num_agents
        if normalizer and normalizer._batch_size and rows % normalizer._batch_size:
            raise ValueError(
                f"{call}: normalizer has batch_size {normalizer._batch_size}, "
                f"expected one that divides the rollout's {rows} rows."
            )

    def _more_arrays(self) -> dict[str, Any]:
        count, dtype = self._spec.num_envs, self._policy.dtype
        more: dict[str, Any] = {"critic_state": ((count, self._critic.state_dim if self._critic else 0), dtype)}
        if self._critic:
            more |= {"values": ((self._steps + 1, count), dtype), "final_values": ((self._steps, count), dtype)}
        agents = (self._spec.num_agents,) if self._spec.num_agents > 1 else ()
        more["log_probs"] = (self._steps, count, *agents), dtype
        if self._spec.discrete:
            more["choices"] = (
                (self._steps, count, *([self._spec._action_width] if self._spec.action_sizes else [])),
                np.int64,
            )
        return more | ({"running_discounted": ((count,), np.float64)} if self._returns else {})

    def collect(self) -> Rollout:
        """Run the policy for `steps` steps. After an error or Ctrl-C, the next call starts new episodes."""
        device = self._find_device(on_host=False) if residency.moves.count else None
        return self._collect_on(device) if device else self._collect(None)

    def collect_hybrid(self, device: DeviceLike = "cuda", graph: bool = False) -> Rollout:
        """As `collect`, and with the same noise, but only the policy's model runs on `device`.

        A native model that is on the CPU has its weights sent once a call. A torch module must be on that device
        already; with `graph`, it is captured once as a CUDA graph, and so must do the same at every call.
        """
        key = *hybrid.parse(device), _checks.flag(hybrid.CALL, "graph", graph)
        if residency.moves.count:
            self._find_device(on_host=True)
        if key not in self._devices:
            self._devices[key] = hybrid.model_on_device(self._policy._backend, self._loop, *key)
        with host_locks(hybrid.CALL, [], self._normalizer._state_locks() if self._normalizer else []):
            return self._collect(self._devices[key])

    def _find_device(self, on_host: bool) -> Accelerator | None:
        parts = {"policy": self._policy._locks, "critic": self._critic.locks or [core.Lock()] if self._critic else []}
        parts["normalizer"] = self._normalizer._state_locks() if self._normalizer else []
        device = self._move_to_parts(parts, ("noise",), on_host=on_host)
        if self._returns and self._returns._device is not (device or CPU):
            self._returns.to((device or CPU).name)
        return device

    def _collect(self, on_device: hybrid.ModelOnDevice | None) -> Rollout:
        arrays, normalizer = self._arrays, self._normalizer
        with self._locked:
            model = on_device() if on_device else None
            states = {
                name: arrays[name].copy() if arrays[name].size else None for name in ("policy_state", "critic_state")
            }
            resume = self._begin()
            last_infos: list[dict[str, Any]] = []
            if isinstance(self._source, GymSource) and self._infos:
                self._source.last_infos = last_infos
            episodes = self._loop.run(resume=resume, generator=self._generator._native, model=model)
            if self._spec.discrete:
                arrays["choices"][...] = arrays["actions"]
            arrays["log_probs"][...] = self._loop.log_probs(arrays["choices" if self._spec.discrete else "actions"])
            if self._critic:
                _estimate_values(self._critic, arrays)
            if normalizer:
                normalizer._update_from_rollout(arrays["raw_observations"][:-1], arrays["valid"])
            if self._returns and self._gamma is not None:
                rewards.normalize(arrays, self._gamma, self._returns)
            self._running = True
        return self._rollout(arrays, episodes, states, {name: _entries(name, last_infos) for name in self._infos})

    def _collect_on(self, device: Accelerator) -> Rollout:
        normalizer = self._normalizer
        with self._locked_on_device:
            loop = self._traced_loop = self._traced_loop or traced_loop.TracedLoop(
                device, self._loop, self._env, self._generator, self._policy, normalizer, self._gamma
            )
            if not self._begin():
                loop.start_episodes()
            loop.run()
            arrays: dict[str, Any] = dict(loop.arrays)
            if self._critic:
                arrays["values"], arrays["final_values"] = _values_on_device(self._critic, arrays)
            if normalizer:
                seen = arrays["raw_observations"][:-1]
                batches = seen.reshape(-1, normalizer._batch_size or seen.size // normalizer.dim, normalizer.dim)
                for index in range(len(batches)):
                    normalizer.update(batches[index])
            if self._returns:
                arrays["rewards"][...] = run_as_program(
                    rewards.traced, _COLLECT, self._returns, arrays["discounted"], arrays["rewards"]
                )
            self._running = True
        episodes = traced_loop.summary(loop.episodes.copy(), self._policy.dtype)
        return self._rollout(arrays, episodes, dict.fromkeys(("policy_state", "critic_state")), {})

    def _rollout(
        self, arrays: dict[str, Any], episodes: Any, states: dict[str, Any], infos: dict[str, Array]
    ) -> Rollout:
        whole = ("action_means", "log_probs", "rewards", "terminated", "truncated", "reset", "valid")
        return Rollout(
            **{name: arrays[name][...] for name in whole},
            **states,
            values=arrays["values"][...] if self._critic else None,
            final_values=arrays["final_values"][...] if self._critic else None,
            observations=self._policy._backend.as_given(arrays["observations"][:-1]),
            final_observations=self._policy._backend.as_given(arrays["final_observations"][...]),
            privileged=arrays["privileged"][:-1] if self._spec.privileged_dim else None,
            actions=arrays["choices" if self._spec.discrete else "actions"][...],
            masks=None if self._keys.mask is None else arrays["action_means"] > -np.inf,
            episode_infos=infos,
            episode_returns=episodes[0],
            episode_lengths=episodes[1],
            _generator=self._generator,
        )

    def _settings(self) -> dict[str, Any]:
        links = {"env": self._env, "policy": self._policy, "critic": self._critic and self._critic.model}
        options: dict[str, Any] = {
            "steps": self._steps,
            "step_limit": self._step_limit,
            "privileged_key": self._keys.privileged,
        }
        given = {"normalize_rewards": self._gamma, "returns": self._returns, "mask_key": self._keys.mask}
        options |= {
            name: value for name, value in (given | {"infos": self._infos or None}).items() if value is not None
        }
        return links | {"normalizer": self._normalizer, "generator": self._generator} | options | self._recognizing()

    def _construct(self, settings: dict[str, Any]) -> None:
        arguments = {
            name: value for name, value in settings.items() if name not in ("generator", "returns", "env_kind")
        }
        OnPolicyRunner.__init__(self, **arguments)
        if self._returns:
            self._returns = settings["returns"]
            if not isinstance(self._returns, RunningNormalizer) or self._returns.dim != 1:
                raise ValueError("it has no statistics of the returns")
        self._restore(settings)

    def _members(self) -> dict[str, Component]:
        return super()._members() | ({"returns": self._returns} if self._returns else {})


def _entries(name: str, infos: list[dict[str, Any]]) -> Array:
    """One for each episode, or NaN where its last step had none. What is no number makes an array of objects."""
    if infos and not any(name in info for info in infos):
        warnings.warn(f"{_COLLECT}: no episode's last step had {name!r} in its infos.", stacklevel=4)
    values = [info.get(name, math.nan) for info in infos]
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _seen_by_the_critic(arrays: dict[str, Any]) -> list[Any]:
    source = "privileged" if "privileged" in arrays and arrays["privileged"].size else "observations"
    return [arrays[name].reshape(*arrays[name].shape[:2], -1) for name in (source, f"final_{source}")]


def _traced_values(critic: Any, seen: Any, final: Any, terminated: Any, truncated: Any) -> Any:
    """The values of all steps, and the final ones."""

    def values(rows: Any) -> Any:
        return critic(rows.reshape(*rows.shape[:2], *critic._architecture.input_shape))[..., 0]

    return values(seen), np.where(terminated + truncated, values(final), 0)


def _values_on_device(critic: Backend, arrays: dict[str, Any]) -> Any:
    ends = arrays["terminated"], arrays["truncated"]
    return run_as_program(_traced_values, _COLLECT, critic.model, *_seen_by_the_critic(arrays), *ends)


def _estimate_values(critic: Backend, arrays: dict[str, Array]) -> None:
    seen, final = _seen_by_the_critic(arrays)
    values, final_values = arrays["values"], arrays["final_values"]
    ended = np.logical_or(arrays["terminated"], arrays["truncated"])
    final_values.fill(0)
    if critic.locks and residency.buffers_of(critic.locks[0]):
        values[...], final_values[...] = (each.numpy() for each in _values_on_device(critic, arrays))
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
