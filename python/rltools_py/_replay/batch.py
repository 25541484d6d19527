"""What a ReplayBuffer's draw gives."""

import operator
from dataclasses import dataclass, fields

from rltools_py._checks import Array
from rltools_py._replay.index import Drawn


@dataclass(slots=True, eq=False)
class Batch(Drawn):
    """Sampled steps: `[batch, ...]`, or for sequences `[batch, length, ...]` or time first. An absent field is None.

    `indices` are storage rows and `weights` importance weights; both are `[batch]`. The target of a step is
    `rewards + discounts * (1 - terminated) * value(next_observations)`.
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


FIELD_COUNT = len(fields(Batch))
arrays_of = operator.attrgetter(*(field.name for field in fields(Batch)))
