"""rl-tools' RunningNormalizer."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import objects
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable_as
from rltools_py._types import DTypeLike
from rltools_py.templates._object import WholeObject, field


@saveable_as("templates.RunningNormalizer")
class RunningNormalizer(WholeObject):
    """rl-tools' own `RunningNormalizer`. It averages the means and the deviations of batches.

    Args:
        dim: The width of a row.
        batch_size: Every batch has exactly that many rows.
        dtype: "float32" or "float64".
    """

    mean: Array = field("mean", "A view, `[1, dim]`.")
    std: Array = field("std", "A view, `[1, dim]`.")

    def __init__(self, dim: int, batch_size: int, *, dtype: DTypeLike = "float32") -> None:
        call = "templates.RunningNormalizer"
        dim, batch_size = _checks.width(call, "dim", dim), _checks.size(call, "batch_size", batch_size, 2)
        kind, self._shape = _checks.dtype(call, dtype), (batch_size, dim)
        _checks.fits_in_memory(call, batch_size * dim * kind.itemsize)
        self._create(objects.running_normalizer(kind.name, dim, batch_size), kind)

    @property
    def age(self) -> int:
        """The number of batches so far."""
        return self._fields["age"].item()

    def update(self, x: ArrayLike) -> None:
        """Adds one batch to the statistics.

        Args:
            x: `[batch_size, dim]`.
        """
        batch = self._shaped("update", "x", x, self._shape)
        self._run("update", "update", batch, work=8 * batch.size)

    def normalize(self, x: ArrayLike) -> Array:
        """Normalizes one batch. There is no epsilon, so a column that never varied is not finite.

        Args:
            x: `[batch_size, dim]`.

        Returns:
            `(x - mean) / std`.
        """
        batch = self._shaped("normalize", "x", x, self._shape)
        result = np.empty(self._shape, self._dtype)
        self._run("normalize", "normalize", batch, result, work=4 * batch.size)
        return result

    def _settings(self) -> dict[str, Any]:
        return {"dim": self._shape[1], "batch_size": self._shape[0], "dtype": self._dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        RunningNormalizer.__init__(self, **settings)

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {"mean": (1, settings["dim"])})

    def _kind(self) -> Any:
        return ["templates.RunningNormalizer", *self._shape]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {name: self._fields[name] for name in ("mean", "std", "age")}

    def __repr__(self) -> str:
        return f"templates.RunningNormalizer(dim={self._shape[1]}, batch_size={self._shape[0]})"
