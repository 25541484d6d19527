"""The on-policy runner."""

import math
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._native import core, typed, zeros
from rltools_py._normalizer import RunningNormalizer
from rltools_py._rollout import Rollout
from rltools_py.envs import NativeEnv
from rltools_py.nn._backends import Backend, backend_for
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._policy import Policy

_COLLECT = "OnPolicyRunner.collect"


def check_parts(call: str, env: NativeEnv, policy: Policy, normalizer: RunningNormalizer | None) -> None:
    """Check that an environment, a policy and a normalizer fit each other."""
    if not isinstance(env, NativeEnv):
        raise _checks.wrong_type(call, "env", env, "a native environment, such as envs.Pendulum(16)")
    if not isinstance(policy, Policy):
        raise _checks.wrong_type(call, "policy", policy, "a policy, such as nn.GaussianPolicy(model)")
    if not isinstance(normalizer, RunningNormalizer | None):
        raise _checks.wrong_type(call, "normalizer", normalizer, "a RunningNormalizer or None")
    widths = {"policy": policy._backend.input_dim, "normalizer": normalizer and normalizer.dim}
    for name, width in widths.items():
        if width not in (None, env.observation_dim):
            raise ValueError(
                f"{call}: {name} takes observations of width {width}, expected the environment's {env.observation_dim}."
            )
    policy._fit(call, env.action_dim)


class OnPolicyRunner:
    """Collects `steps` steps from each of the environments. Episodes run on from one `collect` to the next.

    With a `critic`, rollouts have values. A `normalizer` is fixed during a `collect`, and then updated with
    its raw observations. `step_limit` replaces the environment's own. `seed` sets the episodes' starts, the
    noise and the minibatches' order.
    """

    def __init__(
        self,
        env: NativeEnv,
        policy: GaussianPolicy,
        steps: int,
        *,
        critic: Any = None,
        normalizer: RunningNormalizer | None = None,
        step_limit: int | None = None,
        seed: int | None = None,
    ) -> None:
        call = "OnPolicyRunner"
        self._steps = steps = _checks.size(call, "steps", steps)
        seed = _seeds.resolve(call, seed)
        check_parts(call, env, policy, normalizer)
        if not isinstance(policy, GaussianPolicy):
            raise _checks.wrong_type(call, "policy", policy, "an nn.GaussianPolicy")
        limit = env.step_limit if step_limit is None else _checks.size(call, "step_limit", step_limit)
        self._env, self._policy, self._normalizer = env, policy, normalizer
        self._critic = None if critic is None else backend_for(call, "critic", critic)
        self._check_critic_and_normalizer(call)

        self._arrays = self._allocate(call)
        self._policy_state = zeros((env.num_envs, policy._backend.state_dim), policy.dtype)
        self._critic_state = zeros((env.num_envs, self._critic.state_dim if self._critic else 0), policy.dtype)
        self._valid = np.ones((steps, env.num_envs), bool)
        world = env._instances(call, policy.dtype, env.num_envs, limit, seed)
        self._native = typed(policy.dtype).Runner(world, steps, self._arrays)
        self._generator = core.Generator(_seeds.derive(seed, "runner"))
        borrowed = [self._generator, *policy._locks, *(self._critic.locks if self._critic else [])]
        self._hold = core.Locks(_COLLECT, [self._native], borrowed + ([normalizer._native] if normalizer else []))

    def _check_critic_and_normalizer(self, call: str) -> None:
        critic, normalizer, width = self._critic, self._normalizer, self._env.observation_dim
        if critic and critic.input_dim and (critic.input_dim, critic.output_dim) != (width, 1):
            raise ValueError(
                f"{call}: critic maps {critic.input_dim} numbers to {critic.output_dim}, expected {width} to 1."
            )
        if normalizer and normalizer.dtype != self._policy.dtype:
            raise ValueError(f"{call}: normalizer is {normalizer.dtype}, expected the policy's {self._policy.dtype}.")
        rows = self._steps * self._env.num_envs
        if normalizer and normalizer._batch_size and rows % normalizer._batch_size:
            raise ValueError(
                f"{call}: normalizer has batch_size {normalizer._batch_size}, "
                f"expected one that divides the rollout's {rows} rows."
            )

    def _allocate(self, call: str) -> dict[str, Array]:
        env, steps, dtype = self._env, self._steps, self._policy.dtype
        sizes = {
            "observations": (steps + 1, env.observation_dim),
            "privileged": (steps + 1, 0),
            "final_observations": (steps, env.observation_dim),
            "final_privileged": (steps, 0),
            "action_means": (steps, env.action_dim),
            "actions": (steps, env.action_dim),
            **dict.fromkeys(("log_probs", "rewards", "terminated", "truncated", "reset"), (steps,)),
        }
        if self._normalizer:
            sizes["raw_observations"] = sizes["observations"]
        if self._critic:
            sizes |= {"values": (steps + 1,), "final_values": (steps,)}
        numbers = sum(math.prod(size) for size in sizes.values()) * env.num_envs
        _checks.fits_in_memory(call, numbers * dtype.itemsize)
        arrays = {name: zeros((length, env.num_envs, *row), dtype) for name, (length, *row) in sizes.items()}
        arrays.setdefault("raw_observations", arrays["observations"])
        return arrays

    def collect(self) -> Rollout:
        """Run the policy for `steps` steps. After an error or Ctrl-C, the next call starts new episodes."""
        arrays, policy, normalizer = self._arrays, self._policy, self._normalizer
        with self._hold:
            states = [state.copy() if state.size else None for state in (self._policy_state, self._critic_state)]
            try:
                returns, lengths = self._native.collect(
                    policy._backend.for_runner(_COLLECT),
                    self._policy_state,
                    policy._values,
                    normalizer and normalizer._native,
                    self._generator,
                )
                self._valid.fill(True)
                if self._critic:
                    self._estimate_values(self._critic)
                if normalizer:
                    normalizer._update_from_rollout(arrays["raw_observations"][:-1].reshape(-1, normalizer.dim))
            except BaseException:
                self._native.restart()
                raise
        whole = ("actions", "action_means", "log_probs", "rewards", "terminated", "truncated", "reset")
        return Rollout(
            **{name: arrays[name].view() for name in (*whole, "final_observations")},
            observations=arrays["observations"][:-1],
            privileged=None,
            valid=self._valid.view(),
            values=arrays["values"].view() if self._critic else None,
            final_values=arrays["final_values"].view() if self._critic else None,
            episode_returns=returns,
            episode_lengths=lengths,
            policy_state=states[0],
            critic_state=states[1],
            _generator=self._generator,
        )

    def _estimate_values(self, critic: Backend) -> None:
        arrays = self._arrays
        seen, final = arrays["observations"], arrays["final_observations"]
        values, final_values = arrays["values"], arrays["final_values"]
        ended = np.logical_or(arrays["terminated"], arrays["truncated"])
        final_values.fill(0)
        if not critic.state_dim:  # all steps in one batch, which is faster than a call for each
            values[...] = _checked(critic.evaluate(_COLLECT, seen))
            if ended.any():
                final_values[ended] = _checked(critic.evaluate(_COLLECT, final[ended]))
            return
        state = self._critic_state
        for step, over in enumerate(ended):
            output, state = critic.step(_COLLECT, seen[step], state, arrays["reset"][step])
            values[step] = _checked(output)
            if over.any():
                final_values[step, over] = _checked(critic.step(_COLLECT, final[step, over], state[over], None)[0])
        values[-1] = _checked(critic.step(_COLLECT, seen[-1], state, ended[-1])[0])
        self._critic_state[...] = state


def _checked(values: Array) -> Array:
    if values.shape[-1] != 1:
        raise ValueError(f"{_COLLECT}: the critic gives {values.shape[-1]} numbers for a row, expected 1.")
    if not np.isfinite(values).all():
        raise ValueError(f"{_COLLECT}: the critic's output holds NaN or infinity, expected finite numbers.")
    return values[..., 0]
