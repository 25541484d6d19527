"""The on-policy runner."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._devices.residency import host_locks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners import hybrid, rewards, values
from rltools_py._runners.collection import Collection, check_parts, keys_for, require_shape, takes_images
from rltools_py._runners.on_device import DeviceLoop, EndedEpisodes
from rltools_py._runners.rollout import UNLISTED, Rollout
from rltools_py._runners.runner import Runner
from rltools_py._saving.component import Component, saveable
from rltools_py._trace.control import scan
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.operands import constant
from rltools_py._trace.products import as_rows
from rltools_py._trace.storing import write_view
from rltools_py._trace.trace import active, untraced
from rltools_py._types import DeviceLike, EnvLike, ModelLike
from rltools_py.envs import _sources
from rltools_py.envs._gym import GymSource
from rltools_py.envs._native import NativeSource
from rltools_py.nn._backends import NativeBackend, backend_for
from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._gaussian import GaussianPolicy

_COLLECT = "OnPolicyRunner.collect"


@saveable
class OnPolicyRunner(Runner):
    """Collects rollouts under a policy. Episodes run on from one `collect` to the next.

    Args:
        env: A native environment, or any of Gymnasium's, vector or single.
        policy: One of `nn`'s policies. Its model may be native, a torch module or any callable.
        steps: How many steps each environment takes in a rollout.
        critic: A model with one output, which gives the rollout's values. It sees the privileged observation, if there
            is one.
        normalizer: Normalizes the observations. It is fixed during a `collect`, and then updated with the raw ones.
        critic_normalizer: Does the same for the privileged observations.
        step_limit: Replaces a native environment's own limit on an episode's steps.
        privileged_key: Names the entry of a Dict observation that only the critic sees.
        normalize_rewards: A discount. The rewards are then divided by the running deviation of the discounted return.
        mask_key: Names the entry of a Dict observation, or else of the infos, that marks the legal actions. A native
            environment's own masks need no key.
        infos: Names of entries in the infos, to keep from each episode's last step.
        seed: Sets the episodes' starts, the noise and the minibatches' order.
    """

    _label = "OnPolicyRunner"
    _loop: Collection
    _infos: list[str]

    def __init__(
        self,
        env: EnvLike,
        policy: GaussianPolicy | CategoricalPolicy,
        steps: int,
        *,
        critic: ModelLike | None = None,
        normalizer: RunningNormalizer | None = None,
        critic_normalizer: RunningNormalizer | None = None,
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
        self._critic_normalizer = critic_normalizer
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

        self._source = _sources.source_for(call, env, policy.dtype, self._keys, step_limit, seed, takes_images(policy))
        if isinstance(self._source, NativeSource) and not {*self._infos} <= self._source.code.info_dtypes.keys():
            raise _checks.wrong_value(
                call, "infos", infos, f"some of the environment's {[*self._source.code.info_dtypes]}"
            )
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
        if (own := self._critic_normalizer) is not None:
            if not isinstance(own, RunningNormalizer):
                raise _checks.wrong_type(call, "critic_normalizer", own, "a RunningNormalizer or None")
            if own.dim != spec.privileged_dim or own is normalizer:
                raise ValueError(
                    f"{call}: critic_normalizer has width {own.dim}, expected one of its own for the environment's "
                    f"privileged observations, whose width is {spec.privileged_dim}."
                )
        for name, each in {"normalizer": normalizer, "critic_normalizer": own}.items():
            if each and each.dtype != self._policy.dtype:
                raise ValueError(f"{call}: {name} is {each.dtype}, expected the policy's {self._policy.dtype}.")
            rows = self._steps * spec.num_envs * (spec.num_agents if each is normalizer else 1)
            if each and each._batch_size and rows % each._batch_size:
                raise ValueError(
                    f"{call}: {name} has batch_size {each._batch_size}, "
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
        if self._critic_normalizer:
            more["raw_privileged"] = (self._steps, count, self._critic_normalizer.dim), dtype
        return more | (rewards.needed_arrays(self._steps, count) if self._returns else {})

    def collect(self) -> Rollout:
        """Runs the policy for `steps` steps. After an error or Ctrl-C, the next call starts new episodes.

        Returns:
            A `Rollout`, which the next call overwrites. Inside `jit`, it does not list the episodes that ended.
            `episodes()` has them.
        """
        if active.trace:
            views, starts, _ = self._emit_collect()
            return self._rollout(views, (UNLISTED, UNLISTED), starts, {})
        on_device = self._follow_parts() if residency.moves.count else None
        return self._collect_on(on_device) if on_device else self._collect(None)

    def collect_hybrid(self, device: DeviceLike = "cuda", graph: bool = False) -> Rollout:
        """Collects with the environments on the CPU, and the policy's model on a GPU. The noise is that of `collect`.

        A native model that is on the CPU has its weights sent once a call. A torch module must be on the device
        already.

        Args:
            device: Such as "cuda" or "cuda:1".
            graph: Captures a torch module as a CUDA graph. It must then do the same at every call.

        Returns:
            A `Rollout` on the host.
        """
        key = *hybrid.parse(device), _checks.flag(hybrid.CALL, "graph", graph)
        if residency.moves.count:
            self._follow_parts(on_host=True)
        if key not in self._devices:
            self._devices[key] = hybrid.model_on_device(self._policy._backend, self._loop, *key)
        with host_locks(hybrid.CALL, [], self._normalizers_locks()):
            return self._collect(self._devices[key])

    def _normalizers_locks(self) -> list[Any]:
        return [lock for each in (self._normalizer, self._critic_normalizer) if each for lock in each._state_locks()]

    def _parts_in_python(self) -> list[str]:
        backends = {"policy": self._policy._backend, "critic": self._critic}
        return super()._parts_in_python() + [
            name for name, x in backends.items() if not isinstance(x, NativeBackend | None)
        ]

    def _follow_parts(self, on_host: bool = False) -> DeviceLoop | None:
        parts = {"policy": self._policy._locks, "critic": self._critic.locks or [core.Lock()] if self._critic else []}
        parts["normalizer"] = self._normalizers_locks()
        on_device = self._move_to(parts, on_host=on_host)
        if self._returns and self._returns._device is not (device := on_device.device if on_device else CPU):
            self._returns.to(device.name)
        return on_device

    def _starts(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The recurrent models' states before a rollout."""
        return {name: arrays[name].copy() if arrays[name].size else None for name in ("policy_state", "critic_state")}

    def _masks(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return {"masks": arrays["action_means"] > -np.inf if self._spec._mask_dim else None}

    def _collect(self, on_device: hybrid.ModelOnDevice | None) -> Rollout:
        arrays = self._arrays
        with self._locked:
            model = on_device() if on_device else None
            starts = self._starts(arrays)
            resume = self._begin()
            last_infos: list[dict[str, Any]] = []
            if isinstance(self._source, GymSource) and self._infos:
                self._source.last_infos = last_infos
            episodes = self._loop.run(resume=resume, generator=self._generator._native, model=model)
            self._log.add_infos([{name: info[name] for name in self._infos if name in info} for info in last_infos])
            if self._spec.discrete:
                arrays["choices"][...] = arrays["actions"]
            arrays["log_probs"][...] = self._loop.log_probs(arrays["choices" if self._spec.discrete else "actions"])
            if self._critic_normalizer:
                values.normalize_privileged(self._critic_normalizer, arrays)
            if self._critic:
                values.estimate(self._critic, arrays)
            for each, seen in self._normalized_arrays(arrays):
                each._update_from_rollout(seen, arrays["valid"])
            if self._returns and self._gamma is not None:
                rewards.normalize(arrays, self._gamma, self._returns)
            self._running = True
        if isinstance(self._source, NativeSource) and self._infos:
            columns = self._source.code.infos_by_name(episodes[2])
            infos = {name: columns[name] for name in self._infos}
        else:
            infos = {name: _entries(name, last_infos) for name in self._infos}
        return self._rollout(arrays, episodes, starts | self._masks(arrays), infos)

    def _normalized_arrays(self, arrays: dict[str, Any]) -> list[tuple[RunningNormalizer, Any]]:
        """Each normalizer, with the rollout's raw rows for it."""
        found = [(self._normalizer, arrays["raw_observations"][:-1])] if self._normalizer else []
        return [*found, (self._critic_normalizer, arrays["raw_privileged"])] if self._critic_normalizer else found

    def _emit_collect(self) -> tuple[dict[str, Any], dict[str, Any], Any]:
        """The steps of `_collect`, as ops. Gives the views, the rollout's other arrays, and a device's episodes."""
        trace, arrays, normalizer, on_device = active.trace, self._arrays, self._normalizer, self._prepare_trace()
        assert trace is not None
        self._policy.model._architecture.use(trace)
        views = {name: constant(trace, array) if array.size else array for name, array in arrays.items()}
        starts, episodes = self._starts(views), None
        if on_device:
            episodes = on_device.emit(trace, self._policy, normalizer, for_a_buffer=False)
        else:
            with untraced():
                policy = self._loop.acting(noisy=True, has_model=True).program
            attributes = self._op_attributes(trace)
            trace.effect("collect_rollout", policy=policy, normalizer=normalizer and normalizer._native, **attributes)
        if self._spec.discrete:
            write_view(trace, arrays["choices"], views["actions"])
        distribution = self._policy._live_distribution(as_rows(constant(trace, arrays["action_means"])))
        write_view(
            trace, arrays["log_probs"], distribution.log_prob(views["choices" if self._spec.discrete else "actions"])
        )
        if self._critic_normalizer:
            values.normalize_privileged(self._critic_normalizer, views)
        if self._critic and on_device:
            values.emit_on_device(self._critic, views)
        elif self._critic:
            values.emit_estimate(trace, self._critic, self._loop)
        for each, seen in self._normalized_arrays(arrays):
            scan(functools.partial(_update, each), None, each._in_batches(seen))
        if self._returns and self._gamma is not None:
            rewards.emit_normalize(trace, arrays, self._gamma, self._returns)
        if not on_device:
            write_view(trace, self._loop.running, True)
        return views, starts | self._masks(views), episodes

    def _results_on_device(self) -> Any:
        return self._emit_collect()[1:]

    def _collect_on(self, on_device: DeviceLoop) -> Rollout:
        assert isinstance(self._source, NativeSource)
        others, episodes = run_as_program(OnPolicyRunner._results_on_device, _COLLECT, self)
        ended, dtypes = EndedEpisodes(episodes), self._source.code.info_dtypes
        infos = {name: ended.column(2 + [*dtypes].index(name), dtypes[name]) for name in self._infos}
        listed = ended.column(0, self._policy.dtype), ended.column(1, np.int64)
        return self._rollout(on_device.arrays, listed, others, infos)

    def _rollout(
        self, arrays: dict[str, Any], episodes: Any, others: dict[str, Any], infos: dict[str, Array]
    ) -> Rollout:
        """`others` are its fields that are no views."""
        whole = ("action_means", "log_probs", "rewards", "terminated", "truncated", "reset", "valid")
        return Rollout(
            **{name: arrays[name][...] for name in whole},
            **others,
            values=arrays["values"][...] if self._critic else None,
            final_values=arrays["final_values"][...] if self._critic else None,
            observations=self._policy._backend.as_given(arrays["observations"][:-1]),
            final_observations=self._policy._backend.as_given(arrays["final_observations"][...]),
            privileged=arrays["privileged"][:-1] if self._spec.privileged_dim else None,
            actions=arrays["choices" if self._spec.discrete else "actions"][...],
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
        given: dict[str, Any] = {
            "normalize_rewards": self._gamma,
            "returns": self._returns,
            "mask_key": self._keys.mask,
            "critic_normalizer": self._critic_normalizer,
        }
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


def _update(normalizer: RunningNormalizer, carry: None, batch: Any) -> tuple[None, None]:
    normalizer.update(batch)
    return None, None


def _entries(name: str, infos: list[dict[str, Any]]) -> Array:
    """One for each episode, or NaN where its last step had none. What is no number makes an array of objects."""
    if infos and not any(name in info for info in infos):
        warnings.warn(f"{_COLLECT}: no episode's last step had {name!r} in its infos.", stacklevel=4)
    entries = [info.get(name, math.nan) for info in infos]
    if all(isinstance(entry, int | float | np.number | np.bool_) for entry in entries):
        return np.array(entries)
    return np.fromiter(entries, object, len(entries))
