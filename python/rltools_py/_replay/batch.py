"""What a ReplayBuffer's draw gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rltools_py._checks import Array
from rltools_py._replay.index import Drawn
from rltools_py._replay.storage import MASK_ROLES


@dataclass(slots=True, eq=False)
class Batch(Drawn):
    """Sampled steps: `[batch, ...]`, or for sequences `[batch, length, ...]` or time first. An absent field is None.

    `indices` are storage rows and `weights` importance weights; both are `[batch]`. The target of a step is
    `rewards + discounts * (1 - terminated) * value(next_observations)`.

    `masks` and `next_masks` mark the legal actions, if the buffer has a `mask_dim`. Sequences that may cross episodes
    have `is_first`, which marks each step that starts one.
    """

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    truncated: Array
    privileged: Array | None
    next_privileged: Array | None
    states: Array | None
    next_states: Array | None
    indices: Array
    discounts: Array
    weights: Array
    horizon_returns: Array | None
    masks: Array | None = None
    next_masks: Array | None = None
    is_first: Array | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Older pickles lack the last three fields."""
        for name, value in (dict.fromkeys((*MASK_ROLES, "is_first")) | state[1]).items():
            setattr(self, name, value)


_AFTER_THE_COLUMNS = "indices", "discounts", "weights", "horizon_returns"


def names_in_table(columns: Iterable[str]) -> list[str]:
    """The fields that a table with those columns gives, in its order."""
    return [*columns, *_AFTER_THE_COLUMNS]
