"""What goes through all of a ReplayBuffer's rows, a part at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._replay import episodes
from rltools_py._replay.storage import MASK_ROLES, ROLES
from rltools_py._signals import uninterrupted

_COLUMNS = ROLES | MASK_ROLES
_MOST_ROWS_AT_ONCE, _MOST_BYTES_AT_ONCE = 65536, 64 << 20


def _step_bytes(buffer: Any) -> int:
    return sum(buffer._storage.sampled_like(name)[0].nbytes for name in _COLUMNS)


def _in_parts(buffer: Any, rows: Array) -> Iterator[Array]:
    count = max(min(_MOST_ROWS_AT_ONCE, _MOST_BYTES_AT_ONCE // _step_bytes(buffer)), 1)
    return (rows[first : first + count] for first in range(0, len(rows), count))


def extend_from(call: str, buffer: Any, other: Any) -> None:
    own, others = buffer._storage, other._storage
    if any(others.sampled_like(name).shape[1:] != own.sampled_like(name).shape[1:] for name in _COLUMNS):
        raise ValueError(f"{call}: other is {other!r}, expected the widths of {buffer!r}.")
    if own.like.dtype.kind != "f" and not np.can_cast(others.like.dtype, own.like.dtype):
        raise ValueError(f"{call}: other's observations are {others.like.dtype}, which {own.like.dtype} cannot keep.")

    def write(rows: Array, mask: Array, ends: Array) -> None:
        steps = [others.take(name, rows) if other._columns[name].size else None for name in _COLUMNS]
        first, (terminated, truncated) = steps[:4], steps[4:6]
        truncated = (truncated != 0) | (ends & (terminated == 0))
        names = "privileged", "next_privileged", "state", "next_state", "action_mask", "next_action_mask"
        more = dict(zip(names, steps[6:], strict=True))
        buffer.extend(*first, terminated != 0, truncated, **more, mask=mask)

    with host_locks(call, [], [buffer, other]), uninterrupted():
        buffer.end_episode()
        alpha, prioritize = (
            other._sampler.alpha if other._sampler else None,
            buffer.update_priorities if buffer._sampler else None,
        )
        episodes.copy_all(other._index, alpha, buffer._index, _step_bytes(buffer), write, prioritize)


def recalculate_rewards(call: str, buffer: Any, function: Callable[..., ArrayLike], source: str) -> None:
    """`source` is "observations" or "states"."""
    with buffer._locked("recalculate_rewards"):
        stored, rewards = np.sort(buffer._index.stored()), [np.zeros(0)]
        for rows in _in_parts(buffer, stored):
            result = function(*(buffer._storage.take(name, rows) for name in (source, "actions", f"next_{source}")))
            result = _checks.array(call, "the function's result", result)
            if result.shape not in ((len(rows),), (len(rows), 1)):
                raise ValueError(f"{call}: the function's result has shape {result.shape}, expected ({len(rows)},).")
            rewards.append(result.ravel().astype(buffer._dtype))
        buffer._columns["rewards"][stored] = np.concatenate(rewards)


def _contents(buffer: Any, rows: Array) -> list[bytes]:
    weights = [] if buffer._index.weights is None else [buffer._index.weights[rows]]
    parts = (*(buffer._storage.take(name, rows) for name in _COLUMNS), buffer._index.ends_at(rows), *weights)
    return [part.tobytes() for part in parts]


def are_equal(buffer: Any, other: Any) -> bool:
    with buffer._locked("__eq__", other):
        stored = buffer._index.stored()
        if buffer._kind() != other._kind() or not np.array_equal(stored, other._index.stored()):
            return False
        return all(_contents(buffer, rows) == _contents(other, rows) for rows in _in_parts(buffer, stored))
