"""The running normalizer."""

import contextlib
import math
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import templates
from rltools_py._devices.residency import host_locks
from rltools_py._moving import Movable
from rltools_py._native import core, native_dtype
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.broadcasting import in_float64
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.operands import as_traced, constant
from rltools_py._trace.products import as_rows
from rltools_py._trace.trace import FLOAT64, Trace, refuse_in_a_trace
from rltools_py._trace.tracer import Tracer
from rltools_py._types import DTypeLike


@saveable
class RunningNormalizer(Movable):
    """Keeps a running mean and standard deviation, which start as 0 and 1.

    Args:
        dim: The width of a row.
        epsilon: Is added to the variance before dividing.
        clip: Clips normalized numbers to `[-clip, clip]`.
        rule: "exact" gives the statistics of all rows seen, however they were batched. "batch_average" is rl-tools' own
            rule. It averages the batches' means and sample deviations, and so does not see how far the batches lie
            apart.
        batch_size: For "batch_average", the rows in a batch.
        dtype: "float32" or "float64".
    """

    def __init__(
        self,
        dim: int,
        *,
        epsilon: float = 1e-8,
        clip: float | None = None,
        rule: str = "exact",
        batch_size: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        call = "RunningNormalizer"
        self._dim = _checks.width(call, "dim", dim)
        self._dtype = _checks.dtype(call, dtype)
        self._epsilon = _checks.real(call, "epsilon", epsilon, 0)
        self._clip = math.inf if clip is None else _checks.real(call, "clip", clip, 0, math.inf)
        if self._clip == 0:
            raise _checks.wrong_value(call, "clip", clip, "a number above 0, or None")
        self._rule = _checks.choice(call, "rule", rule, ("exact", "batch_average"))
        if (batch_size is None) != (rule == "exact"):
            expected = "None" if rule == "exact" else "an integer of at least 2"
            raise _checks.wrong_value(call, "batch_size", batch_size, f"{expected} under the rule {rule!r}")
        self._batch_size = 0 if batch_size is None else _checks.size(call, "batch_size", batch_size, 2)
        theirs = _compile.find(templates.normalizer(self._dim)) if self._batch_size else None
        sizes = self._dim, self._epsilon, self._clip, self._batch_size
        self._native = core.Normalizer(native_dtype(self._dtype), *sizes, theirs)
        self._locked = host_locks(call, [], [self._native])

    @property
    def dim(self) -> int:
        """The width of a row."""
        return self._dim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its views and results. It accumulates in float64 either way."""
        return self._dtype

    @property
    def count(self) -> int:
        """The number of rows seen."""
        refuse_in_a_trace("RunningNormalizer.count")
        with self._locked:
            return int(self._native.count)

    @property
    def mean(self) -> Array:
        """A view, `[dim]`. What is written to it counts as the mean from then on."""
        return as_traced(self._native.shown[0])

    @property
    def std(self) -> Array:
        """A view of the deviation, `[dim]`. It can be written, as `mean` can."""
        return as_traced(self._native.shown[1])

    def _traced_rows(self, trace: Trace, call: str, x: ArrayLike) -> Tracer:
        trace.use(self._native, self._dtype)
        rows = constant(trace, x)
        rows = rows if rows.ndim else rows[None]
        if rows.shape[-1] != self._dim:
            raise ValueError(f"{call}: x has shape {rows.shape}, expected (..., {self._dim}).")
        return as_rows(rows)

    def _traced_mean_and_scale(self, trace: Trace) -> tuple[Tracer, Tracer]:
        """In float64, as outside a trace."""
        (both,) = trace.effect("statistics", [], 1, normalizer=self._native)
        mean, std = (
            Tracer(trace, trace.emit("select", [both], columns=columns)[0], (self._dim,), (), "f", FLOAT64)
            for columns in np.arange(2 * self._dim).reshape(2, -1).tolist()
        )
        scale = in_float64("sqrt", in_float64("add", in_float64("square", std), self._epsilon))
        return mean, in_float64("where", scale, scale, 1.0)  # with no epsilon, a constant column is only shifted

    def _emit_update(self, trace: Trace, x: ArrayLike) -> None:
        call = "RunningNormalizer.update"
        rows = self._traced_rows(trace, call, x)
        if self._batch_size not in (0, rows.rows):
            raise ValueError(f"{call}: x has {rows.rows} rows, expected batch_size, {self._batch_size}.")
        trace.effect("update_normalizer", [rows.value], normalizer=self._native)

    def _emit_normalize(self, trace: Trace, x: ArrayLike) -> Tracer:
        rows = self._traced_rows(trace, "RunningNormalizer.normalize", x)
        mean, scale = self._traced_mean_and_scale(trace)
        scores = in_float64("divide", in_float64("subtract", rows, mean), scale).promoted()
        return scores if self._clip == math.inf else scores.clip(-self._clip, self._clip)

    def _emit_denormalize(self, trace: Trace, x: ArrayLike) -> Tracer:
        rows = self._traced_rows(trace, "RunningNormalizer.denormalize", x)
        mean, scale = self._traced_mean_and_scale(trace)
        return in_float64("add", in_float64("multiply", rows, scale), mean).promoted()

    @traced_as(_emit_update, array="x")
    def update(self, x: ArrayLike) -> None:
        """Adds rows to the statistics. A NaN or an infinity is an error, and nothing changes.

        Args:
            x: `[dim]` or `[..., dim]`.
        """
        self._native.update(x, False)

    @traced_as(_emit_normalize, array="x")
    def normalize(self, x: ArrayLike, out: Array | None = None) -> Array:
        """Works out `(x - mean) / sqrt(std**2 + epsilon)`, and clips it.

        Args:
            x: `[dim]` or `[..., dim]`.
            out: An array to write the result to. It may be `x`.

        Returns:
            An array in the shape of `x`.
        """
        return self._native.normalize(x, out)

    @traced_as(_emit_denormalize, array="x")
    def denormalize(self, x: ArrayLike) -> Array:
        """Undoes `normalize`, but for the clip.

        Args:
            x: `[dim]` or `[..., dim]`.

        Returns:
            `x * sqrt(std**2 + epsilon) + mean`.
        """
        return self._native.denormalize(x, None)

    def merge(self, other: "RunningNormalizer") -> None:
        """Adds all that another normalizer has seen.

        Args:
            other: One with the same dim, rule and dtype.
        """
        call = "RunningNormalizer.merge"
        if not isinstance(other, RunningNormalizer):
            raise _checks.wrong_type(call, "other", other, "a RunningNormalizer")
        if (other._dim, other._batch_size, other._dtype) != (self._dim, self._batch_size, self._dtype):
            raise ValueError(f"{call}: other is {other!r}, expected the dim, rule and dtype of {self!r}.")
        with self._locked, other._locked:
            self._native.merge(other._native)

    @staticmethod
    def _constants(call: str, normalizer: object, dim: int) -> dict[str, Array]:
        """What a standardizing layer needs to do the same."""
        if not isinstance(normalizer, RunningNormalizer):
            raise _checks.wrong_type(call, "normalizer", normalizer, "a RunningNormalizer")
        if normalizer.dim != dim:
            raise ValueError(f"{call}: normalizer has dim {normalizer.dim}, expected {dim}.")
        with normalizer._locked:
            mean, scale = (
                normalizer.mean.astype(float),
                np.sqrt(normalizer.std.astype(float) ** 2 + normalizer._epsilon),
            )
        return {"mean": mean, "precision": 1 / np.where(scale == 0, 1, scale), "clip": np.array([normalizer._clip])}

    def _in_batches(self, observations: Any) -> Any:
        """`[batches, rows, dim]`, with one batch unless it has a batch size."""
        return observations.reshape(-1, self._batch_size or observations.size // self._dim, self._dim)

    def _update_from_rollout(self, observations: Array, valid: Array) -> None:
        """Under "batch_average" the rollout is cut into batches, which its invalid rows make shorter."""
        rows = self._in_batches(observations)
        kept = None if valid.all() else valid.reshape(rows.shape[:2])
        fewest = 2 if self._batch_size else 1  # a sample deviation needs two rows
        with uninterrupted() if len(rows) > 1 else contextlib.nullcontext():
            for index, batch in enumerate(rows):
                batch = batch if kept is None else batch[kept[index]]
                if len(batch) >= fewest:
                    self._native.update(batch, True)

    def _settings(self) -> dict[str, Any]:
        options = {
            "epsilon": self._epsilon,
            "clip": self._clip,
            "rule": self._rule,
            "batch_size": self._batch_size or None,
        }
        return {"dim": self._dim, **options, "dtype": self._dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        RunningNormalizer.__init__(self, **settings)

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {"mean": (settings["dim"],)})

    def _kind(self) -> Any:
        return ["RunningNormalizer", self._batch_size]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        mean, std = np.reshape(self._native.exact(), (2, -1))
        return {
            "mean": mean,
            "std": std,
            "count": np.array(self._native.count),
            "batches": np.array(self._native.batches),
        }

    def _validate(self, incoming: Peek) -> None:
        for name in ("count", "batches"):
            _checks.real("the state", name, incoming(name), 0)
        if not all(np.isfinite(incoming(name)).all() for name in ("mean", "std")):
            raise ValueError("its statistics are not finite")

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._native.restore(np.concatenate([memory["mean"], memory["std"]]))
        self._native.count, self._native.batches = float(memory["count"]), float(memory["batches"])

    def _state_locks(self) -> list[Any]:
        return [self._native]

    def __repr__(self) -> str:
        batches = f", batch_size={self._batch_size}" if self._batch_size else ""
        return f"RunningNormalizer({self._dim}, rule={self._rule!r}{batches}, dtype={self._dtype.name!r})"
