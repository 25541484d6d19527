"""A type of native environment, and the memory of its instances."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._saving.component import Pieces
from rltools_py._trace.tracer import Shape


class Code(NamedTuple):
    """The extension's type of environment, what must live as long as its instances, and what Python knows of it."""

    native: core.Instantiation
    kept: Any = None
    components: Sequence[core.Lock] = ()  # that a step reads
    observation_shape: Shape = ()  # if it is no row
    byte_dtype: np.dtype[Any] | None = None  # if its observations can stay uint8 or bool
    info_dtypes: Mapping[str, np.dtype[Any]] = {}

    def infos_by_name(self, rows: Array) -> dict[str, Array]:
        """From `[count, infos]` in float64."""
        return {name: rows[:, index].astype(dtype) for index, (name, dtype) in enumerate(self.info_dtypes.items())}

    def info(self) -> core.EnvironmentInfo:
        return core.environment_info(self.native)


class Instances:
    """The extension's environments, and the part of their memory that is their state."""

    def __init__(self, native: core.Environments, code: Code, owned: Array) -> None:
        self.native, self.code, self._owned = native, code, owned

    def memory(self) -> dict[str, Pieces]:
        """What an instance owns is left out: its bytes read as 0, and `loaded` passes over them."""
        parts = {part.name.lower(): self.native.part(part) for part in core.Part}
        if any(part is None for part in parts.values()):
            raise TypeError("The environment cannot be saved or copied: its C++ types are not trivially copyable.")
        return parts | ({"instances": parts["instances"] * ~self._owned} if self._owned.any() else {})

    def loaded(self, memory: dict[str, Any]) -> None:
        if self._owned.any():
            self.native.part(core.Part.INSTANCES)[:, ~self._owned] = memory["instances"][:, ~self._owned]


def owned_bytes(code: core.Instantiation) -> Array:
    """The addresses and handles in a user's type: what differs between new instances, or points somewhere."""
    fresh = core.Environments(code, 2, 0, (), False, 0).part(core.Part.INSTANCES)
    if fresh is None:
        return np.zeros(0, bool)
    word = 8 if fresh.shape[1] % 8 == 0 else 1
    first, second = fresh.view(f"u{word}")
    points = [word == 8 and core.is_address(number) for number in first.tolist()]
    return np.repeat((first != second) | np.array(points, bool), word)
