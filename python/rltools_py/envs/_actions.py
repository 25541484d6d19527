"""A policy's flat actions as those of one of Gymnasium's spaces."""

import math
import sys
from typing import Any

import numpy as np

from rltools_py._checks import Array

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict")


def kind_of(call: str, name: str, space: Any) -> str:
    spaces = sys.modules["gymnasium"].spaces
    for kind in _KINDS:
        if isinstance(space, getattr(spaces, kind)):
            return kind
    raise ValueError(
        f"{call}: the {name} space is {type(space).__name__}, expected one of {', '.join(_KINDS)}: {space}."
    )


def parts_of(space: Any) -> dict[Any, Any]:
    """Of a Tuple or a Dict."""
    return dict(enumerate(space.spaces)) if isinstance(space.spaces, tuple) else dict(space.spaces)


class Actions:
    """An action is `width` numbers: either choices among `sizes`, each from 0, or continuous ones within `bounds`."""

    def __init__(self, call: str, space: Any) -> None:
        self._space, self._kind = space, kind_of(call, "action", space)
        self._parts: dict[Any, Actions] = {}
        self.sizes: tuple[int, ...] = ()
        self.width: int
        if self._kind in ("Tuple", "Dict"):
            self._parts = {key: Actions(call, part) for key, part in parts_of(space).items()}
            parts = self._parts.values()
            if len({bool(part.sizes) for part in parts}) != 1:
                raise ValueError(f"{call}: the action space is {space}, expected all discrete parts or all Boxes.")
            self.width, self.sizes = sum(part.width for part in parts), sum((part.sizes for part in parts), ())
            return
        self.width = math.prod(space.shape)
        if self._kind == "MultiBinary":
            self.sizes = (2,) * self.width
        elif self._kind != "Box":
            self.sizes = tuple(np.ravel(space.nvec if self._kind == "MultiDiscrete" else space.n).tolist())

    @property
    def bounds(self) -> tuple[Array, Array]:
        if not self._parts:
            return self._space.low, self._space.high
        low, high = (np.concatenate([part.bounds[end].ravel() for part in self._parts.values()]) for end in (0, 1))
        return low, high

    def convert(self, rows: Array) -> Any:
        """From `[..., width]`."""
        space = self._space
        if self._parts:
            cuts = np.cumsum([part.width for part in self._parts.values()])[:-1]
            parts = {
                key: part.convert(own)
                for (key, part), own in zip(self._parts.items(), np.split(rows, cuts, -1), strict=True)
            }
            return tuple(parts.values()) if self._kind == "Tuple" else parts
        actions = rows if len(space.shape) == 1 else rows.reshape((*rows.shape[:-1], *space.shape))
        if self.sizes:
            return (actions.astype(np.int64) + getattr(space, "start", 0)).astype(space.dtype, copy=False)
        if space.dtype.kind != "f":
            return np.rint(np.clip(actions, space.low, space.high)).astype(space.dtype)
        return np.minimum(np.maximum(actions, space.low, dtype=space.dtype), space.high)
