"""The memory of a ReplayBuffer's columns."""

import math
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core, zeros
from rltools_py._saving.component import Peek, Pieces

# Each column's role in an n-step sample, in the order of rl/replay_row.h.
ROLES = {
    "observations": core.Role.START,
    "actions": core.Role.START,
    "rewards": core.Role.REWARD,
    "next_observations": core.Role.OUTCOME,
    "terminated": core.Role.END,
    "truncated": core.Role.END,
    "privileged": core.Role.START,
    "next_privileged": core.Role.OUTCOME,
    "states": core.Role.START,
    "next_states": core.Role.OUTCOME,
}
MASK_ROLES = {"masks": core.Role.START, "next_masks": core.Role.OUTCOME}  # which follow, if it has masks
OBSERVED = ("observations", "next_observations")
_FRAME_NUMBER = np.dtype("uint32")


class Storage:
    """`rows` are rl-tools' own. Observations of another dtype are stored separately, and stacks as frame ids.

    `widths` has those of the actions, the privileged observations, the states and the masks.
    """

    def __init__(
        self,
        call: str,
        count: int,
        shape: tuple[int, ...],
        widths: tuple[int, int, int, int],
        dtype: np.dtype[Any],
        observation_dtype: np.dtype[Any],
        is_stacked: bool,
    ) -> None:
        acted, privileged, state, legal = widths
        self.is_separate = is_stacked or observation_dtype != dtype
        observed = 0 if self.is_separate else math.prod(shape)
        self.like = np.broadcast_to(np.zeros((), observation_dtype), (1, *shape))  # one observation
        stored_shape, stored_dtype = (shape[:1], _FRAME_NUMBER) if is_stacked else (shape, observation_dtype)
        row_width = 2 * (observed + privileged) + acted + 3
        number_bytes = -(-count * (row_width + 2 * state) * dtype.itemsize // 64) * 64
        apart_bytes = 2 * count * math.prod(stored_shape) * stored_dtype.itemsize if self.is_separate else 0
        frame_bytes = self.like[0, 0].nbytes if is_stacked else 0
        _checks.fits_in_memory(call, number_bytes + apart_bytes + count * (frame_bytes + 2 * legal))
        self.frames = None
        if is_stacked:  # at worst no frame is shared
            most = _checks.size(call, "the number of frames", 2 * (count + 1) * shape[0] + 1, high=2**32 - 1)
            self.frames = core.Frames(shape[0], frame_bytes, most)

        self.whole = zeros((number_bytes + apart_bytes + 2 * count * legal,), np.uint8)
        numbers = self.whole[:number_bytes].view(dtype)
        self.rows = numbers[: count * row_width].reshape(count, row_width)
        states = numbers[self.rows.size : self.rows.size + 2 * count * state].reshape(2, count, state)
        self.columns: dict[str, Array] = {"states": states[0], "next_states": states[1]}
        start = 0
        for name, width in {  # in rl-tools' order. None is a scalar.
            "observations": observed, "privileged": privileged, "actions": acted, "rewards": None,
            "next_observations": observed, "next_privileged": privileged, "terminated": None, "truncated": None,
        }.items():  # fmt: skip
            self.columns[name] = self.rows[:, start] if width is None else self.rows[:, start : start + width]
            start += 1 if width is None else width
        apart = self.whole[number_bytes : number_bytes + apart_bytes].view(stored_dtype).reshape(2, -1)
        both = apart if self.is_separate else [self.columns[name] for name in OBSERVED]
        self.columns |= {
            name: column.reshape(count, *stored_shape) for name, column in zip(OBSERVED, both, strict=True)
        }
        masks = self.whole[number_bytes + apart_bytes :].view(bool).reshape(2, count, legal)
        self.columns |= zip(MASK_ROLES, masks, strict=True)
        self.roles = ROLES | MASK_ROLES if legal else ROLES

    def columns_with_roles(self) -> list[tuple[str, Array, core.Role]]:
        return [(name, self.columns[name], role) for name, role in self.roles.items()]

    def is_stacked(self, name: str) -> bool:
        return self.frames is not None and name in OBSERVED

    def sampled_like(self, name: str) -> Array:
        """An array with the dtype and the rows' shape that the column has in a batch."""
        return self.like if self.is_stacked(name) else self.columns[name]

    def take(self, name: str, rows: Any) -> Array:
        """A copy of those rows of a column."""
        taken = self.columns[name][rows]
        if not self.frames or name not in OBSERVED:
            return taken
        leading = taken.shape[:-1]
        _checks.fits_in_memory(f"The stacked {name}", math.prod(leading) * self.like.nbytes)
        return self.frames.take(taken).view(self.like.dtype).reshape(*leading, *self.like.shape[1:])

    @property
    def saved_columns(self) -> dict[str, Array]:
        names = ("states", "next_states", *(OBSERVED if self.is_separate else ()), *list(self.roles)[len(ROLES) :])
        return {"rows": self.rows} | {name: self.columns[name] for name in names}

    def saved_frames(self, incoming: Peek | None) -> dict[str, Pieces]:
        if not self.frames:
            return {}
        count = self.frames.used if incoming is None else incoming("frame_count")
        count = _checks.size("the state", "frame_count", count, high=self.frames.most)
        _checks.fits_in_memory("the state", count * self.like[0, 0].nbytes)
        return {"frame_count": np.array(count), "frames": self.frames.chunks(count)}

    def validate(self, incoming: Peek) -> None:
        if self.frames and any((incoming(name) >= incoming("frame_count")).any() for name in OBSERVED):
            raise ValueError("an observation names a frame that is not there")
