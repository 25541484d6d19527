"""Gymnasium's environments, and EnvPool's, in any autoreset mode."""

import contextlib
import copy
import sys
import traceback
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._saving.component import Pieces
from rltools_py.envs import _gym_objects, _infos, _registry, _spaces
from rltools_py.envs._infos import ActionMasks

Observed = tuple[Array, Array | None]  # for the policy, and privileged


def is_one(env: object) -> bool:
    return (
        "gymnasium" in sys.modules
        and all(hasattr(env, name) for name in ("step", "reset"))
        and not isinstance(env, type)
        and (hasattr(env, "single_observation_space") or hasattr(env, "observation_space"))
    )


def _mode(env: Any) -> str | None:
    # The attribute comes first: Gymnasium's vector environments can share one metadata dict.
    mode = getattr(getattr(env, "unwrapped", env), "autoreset_mode", None)
    mode = mode or getattr(env, "metadata", {}).get("autoreset_mode")
    return _registry.plain_mode(mode) if mode else None


class GymSource:
    """`step` returns (next, final or None, rewards, terminated, truncated, valid or None)."""

    is_native = False

    def __init__(self, call: str, env: Any, keys: _spaces.Keys, seed: int) -> None:
        self.call, self.env = call, env
        pool = hasattr(env, "async_reset")
        self.seed = -1 if pool else seed  # EnvPool takes its seed when it is made
        self._single = not pool and not hasattr(env, "num_envs")
        count = 1 if self._single else len(env) if pool else env.num_envs
        if pool and getattr(env, "is_async", False):
            raise ValueError(f"{call}: env returns only some environments at a step, expected batch_size=num_envs.")
        observed, acted = (
            getattr(env, f"single_{name}_space", None) or getattr(env, f"{name}_space")
            for name in ("observation", "action")
        )
        self.spec, self._privileged = _spaces.describe(call, count, observed, acted, keys)
        self.masks = None if keys.mask is None else ActionMasks(call, keys.mask, observed, self.spec)
        self._mode = None if self._single else _mode(env)
        if self._mode not in (None, "nextstep", "samestep", "disabled"):
            raise _checks.wrong_value(call, "env's autoreset mode", self._mode, "next-step, same-step or disabled")
        self._resetting: Array | None = None  # in next-step mode, those that the next step only resets
        self._no_flags = bytes(count)
        self._uses, self._mark = _gym_objects.uses_of(env), object()
        self.locks = [use.lock for use in self._uses]
        self.components: list[Any] = []
        self.for_collector: Any = self
        self.last_infos: list[dict[str, Any]] | None = None  # if set, it gets those of each episode's last step

    @property
    def undisturbed(self) -> bool:
        return all(use.last_user is self._mark for use in self._uses)

    def _mark_as(self, user: object) -> None:
        for use in self._uses:
            use.last_user = user

    def borrowed(self) -> contextlib.AbstractContextManager[None]:
        """For a call that seeds an environment which others go on with."""
        return _gym_objects.keeping_generators(self.env)

    def reseed(self, entropy: bytes) -> None:
        """Another user may have left the environment's stream where it was once before."""
        if self.seed < 0 and not hasattr(self.env, "async_reset"):
            self.seed = _seeds.derive(0, entropy.hex()) >> 34

    def _observed(self, raw: Any, *leading: int) -> Observed:
        parts = self.spec.flatten(raw), self._privileged and self._privileged(raw)
        if parts[0].shape[:-1] != leading:
            raise ValueError(
                f"{self.call}: the observations have the leading shape {parts[0].shape[:-1]}, expected {leading}."
            )
        return parts

    def _batch(self, raw: Any) -> Observed:
        if not self._single:
            return self._observed(raw, self.spec.num_envs)
        plain, privileged = self._observed(raw)
        return plain[None], None if privileged is None else privileged[None]

    def _take_masks(self, raw: Any, infos: Any, chosen: Array | None = None) -> None:
        if self.masks:
            self.masks.take(raw, [infos] if self._single else infos, chosen)

    def _started(self, raw: Any, infos: Any, chosen: Array | None = None) -> Observed:
        """After a reset, of all or of the `chosen` ones."""
        self._take_masks(raw, infos, chosen)
        return self._batch(raw)

    def _column(self, name: str, value: Any) -> Array:
        array = value if type(value) is np.ndarray else _checks.array(self.call, name, value)
        if array.shape != (self.spec.num_envs,):
            if array.size != self.spec.num_envs or array.ndim > 2:
                raise ValueError(f"{self.call}: {name} has shape {array.shape}, expected ({self.spec.num_envs},).")
            array = array.reshape(-1)
        return array

    def reset(self) -> Observed:
        # Only the first reset is seeded; after it, the environment's own stream runs on.
        seed, self._resetting = self.seed, None
        self._mark_as(self._mark)
        _gym_objects.recover(self.env)
        observed = self._started(*(self.env.reset(seed=seed) if seed >= 0 else self.env.reset()))
        self.seed = -1
        return observed

    def step(self, actions: Array) -> tuple[Any, ...]:
        assert self.spec._actions
        given = self.spec._actions.convert(actions)
        raw, rewards, terminated, truncated, infos = self.env.step(_infos.item(given, 0) if self._single else given)
        observed, rewards = self._batch(raw), self._column("the reward", rewards)
        terminated, truncated = self._column("terminated", terminated), self._column("truncated", truncated)
        # Most steps end no episode, and comparing bytes is cheaper than the NumPy calls below.
        if self._resetting is None and terminated.tobytes() == truncated.tobytes() == self._no_flags:
            self._take_masks(raw, infos)
            return observed, None, rewards, terminated, truncated, None
        terminated, ended = terminated.astype(bool), np.logical_or(terminated, truncated)
        valid = None if self._resetting is None else ~self._resetting
        if valid is not None:
            terminated, ended, self._resetting = terminated & valid, ended & valid, None
        self._take_masks(raw, infos, ~ended)
        final = None
        if np.count_nonzero(ended):
            rewards = rewards.copy()  # a reset may write to the environment's arrays
            if self.last_infos is not None:
                lasts = [infos] if self._single else [_infos.last_info(infos, index) for index in ended.nonzero()[0]]
                self.last_infos += copy.deepcopy(lasts)
            if self.masks:
                self.masks.take_final(raw, [infos] if self._single else infos, ended)
            observed, final = self._finish(raw, observed, ended, infos)
        return observed, final, rewards, terminated, ended ^ terminated, valid

    def _finish(self, raw: Any, observed: Observed, ended: Array, infos: Any) -> tuple[Observed, Any]:
        """What the policy sees next, and the final observations, which are 0 where no episode ended."""
        zero = np.uint8(0) if self.spec._has_bytes else 0.0
        final = [None if part is None else np.where(ended[:, None], part, zero) for part in observed]
        if self._single:
            return self._started(*self.env.reset()), final
        if self._mode == "disabled":
            raw, infos = self.env.reset(options={"reset_mask": ended.copy()})
            return self._started(raw, infos, ended), final
        indices = np.flatnonzero(ended).tolist()
        lasts = [] if self._mode == "nextstep" else [_infos.final_observation(infos, index) for index in indices]
        if self._mode != "samestep" and all(last is None for last in lasts):
            self._resetting = ended  # the masks stay as they were, since the next actions are ignored
            return observed, final
        self._take_masks(raw, infos, ended)
        for index, last in zip(indices, lasts, strict=True):
            if last is None:
                raise ValueError(
                    f"{self.call}: env resets in the same step, but its infos have no 'final_obs' for environment "
                    f"{index}, whose episode ended. That observation is needed to bootstrap from."
                )
            for rows, row in zip(final, self._observed(last), strict=True):
                if rows is not None:
                    rows[index] = row
        return observed, final

    def memory(self) -> dict[str, Pieces]:
        resetting = np.zeros(self.spec.num_envs, bool) if self._resetting is None else self._resetting.copy()
        return {"seed": np.array(self.seed), "resetting": resetting, "undisturbed": np.array(self.undisturbed)}

    def loaded(self, memory: dict[str, Any], linked: bool) -> None:
        """Episodes go on only in an environment that was copied along, whole. Any other is reset, with a fresh seed."""
        self.seed = int(memory["seed"])
        if self.masks:
            self.masks.legal[...] = memory["masks"]
        self._resetting = memory["resetting"] if memory["resetting"].any() else None
        is_whole = linked and _gym_objects.is_copied_whole(self.env)
        self._mark_as(self._mark if is_whole and memory["undisturbed"] else None)
        if not is_whole:
            self.reseed(memory["next_observations"].tobytes())

    def culprit(self, error: BaseException) -> int | None:
        """Which environment the error came from, where that can be told."""
        inner = getattr(self.env, "unwrapped", self.env)
        if self.spec.num_envs == 1:
            return 0
        frames = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        suspects = [
            [any(env is owner for owner in frames) for env in getattr(inner, "envs", ())],
            [pipe is None for pipe in getattr(inner, "parent_pipes", ())],
            [not self._is_observation(raw) for raw in getattr(inner, "_env_obs", ())],
        ]
        return next((found.index(True) for found in suspects if any(found)), None)

    def _is_observation(self, raw: Any) -> bool:
        try:
            return bool(self._observed(raw))
        except (ValueError, TypeError, KeyError):
            return False
