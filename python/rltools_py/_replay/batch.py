"""What a ReplayBuffer's draw gives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rltools_py._checks import Array
from rltools_py._replay.index import Drawn
from rltools_py._replay.storage import MASK_ROLES


@dataclass(slots=True, eq=False)
class Batch(Drawn):
    """Steps that were drawn from a `ReplayBuffer`.

    The shapes below are those of `sample`. For sequences, `[batch, length]` or `[length, batch]` takes the place of
    `[batch]`, except in `indices` and `weights`. A field that the buffer lacks is None. A step's target is
    `rewards + discounts * (1 - terminated) * value(next_observations)`.

    Attributes:
        observations: `[batch, observation_dim]`.
        actions: `[batch, action_dim]`.
        rewards: `[batch]`. With `n_step`, each is a discounted sum.
        next_observations: `[batch, observation_dim]`, after the last of the summed steps.
        terminated: `[batch]`, of that last step.
        truncated: `[batch]`, of that last step.
        privileged: `[batch, privileged_dim]`.
        next_privileged: The same, after the step.
        states: `[batch, state_dim]`.
        next_states: The same, after the step.
        indices: `[batch]`: the rows in which the steps are stored.
        discounts: `[batch]`: `gamma**k`, where k rewards were summed.
        weights: `[batch]`: the importance weights of prioritized replay.
        horizon_returns: `[batch]`, from a `FiniteHorizonReplayBuffer`.
        masks: `[batch, mask_dim]`: the legal actions.
        next_masks: The same, after the step.
        is_first: For sequences that may cross episodes, it marks each step that starts one.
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
