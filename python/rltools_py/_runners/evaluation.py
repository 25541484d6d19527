"""Scoring a policy."""

from rltools_py import _checks, _seeds
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.residency import host_locks
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners.collection import Collection, check_parts, keys_for, takes_images, warn_if_out_of_range
from rltools_py._types import EnvLike
from rltools_py.envs import _sources
from rltools_py.nn._policy import Policy

# Native environments are the call's own, so steps past the last episode do no harm, and save meetings of threads.
_NATIVE_ROWS_AT_ONCE = 256


def evaluate(
    env: EnvLike,
    policy: Policy,
    episodes: int,
    *,
    normalizer: RunningNormalizer | None = None,
    privileged_key: str | None = None,
    mask_key: str | None = None,
    seed: int | None = None,
) -> Array:
    """Plays new episodes without noise.

    Each environment plays a fixed share of the episodes, so that short ones are not counted more often. A torch module
    is in eval mode meanwhile. It runs on the CPU, with a copy of whatever is on a GPU.

    Args:
        env: A native environment, or one of Gymnasium's. That one's episodes are ended, but its random stream is put
            back.
        policy: One of `nn`'s policies.
        episodes: How many to play in all.
        normalizer: Normalizes the observations, and is not updated.
        privileged_key: Names the entry of a Dict observation that only the critic sees.
        mask_key: Names the entry of a Dict observation, or else of the infos, that marks the legal actions. A native
            environment's own masks need no key.
        seed: Sets the episodes' starts.

    Returns:
        The episodes' returns, `[episodes]`.
    """
    call = "evaluate"
    episodes, seed = _checks.size(call, "episodes", episodes), _seeds.resolve(call, seed)
    keys = keys_for(call, env, policy, privileged_key, mask_key)
    spec = check_parts(call, env, policy, normalizer, keys)
    warn_if_out_of_range(call, policy, spec)
    _checks.fits_in_memory(call, 48 * episodes)
    source = _sources.source_for(call, env, policy.dtype, keys, None, seed, takes_images(policy))
    steps = min(max(_NATIVE_ROWS_AT_ONCE // spec.num_envs, 1), 16) if source.is_native else 1
    collection = Collection(call, source, policy, normalizer, steps)
    locks = [lock for part in (policy, normalizer) if part for lock in part._state_locks()]
    elsewhere = [lock for lock in locks if residency.buffers_of(lock)]
    with (
        host_locks(call, source.locks, [*elsewhere, *source.components]),
        source.borrowed(),
        policy._backend.evaluating(),
    ):
        return collection.run(resume=False, generator=None, episodes=episodes)[0]
