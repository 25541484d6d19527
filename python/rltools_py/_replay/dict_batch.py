"""What a DictReplayBuffer's draw gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._replay import schema, tracing
from rltools_py._replay.index import Prioritized
from rltools_py._trace.trace import Trace


class DictBatch(dict[str, Any]):
    """Rows that were drawn from a `DictReplayBuffer`: a dict of `[batch, ...]` arrays, nested as they were written.

    Attributes:
        indices: `[batch]`: the rows in which they are stored.
        weights: `[batch]`: the importance weights of prioritized replay.
        discounts: `gamma**k`, where a row spans k steps.
        is_first: For sequences that may cross episodes, it marks each step that starts one.
    """

    indices: Array
    weights: Array
    discounts: Array
    is_first: Array | None = None
    _stamp: Any = None  # as a `Drawn` has


def arrays_of(call: str, fields: list[schema.Field], out: DictBatch) -> tuple[Array, ...]:
    """An earlier batch's, for the table to fill again."""
    if not isinstance(out, DictBatch) or not hasattr(out, "discounts"):
        raise _checks.wrong_type(call, "out", out, "a DictBatch from an earlier call")
    leaves = schema.flatten(call, out)
    schema.require_same_names(call, fields, leaves)
    return *(leaves[field.path] for field in fields), out.indices, out.discounts, out.weights


def traced_arrays(
    trace: Trace,
    table: core.Table,
    call: str,
    columns: dict[schema.Path, Array],
    sampler: Prioritized | None,
    request: tracing.SampleRequest,
) -> Sequence[Any]:
    """The same as tracers. Sums are float32, unless the rewards are float64."""
    rewards, single = columns.get(("rewards",)), np.dtype("float32")
    sums = rewards.dtype if rewards is not None and rewards.dtype == np.float64 else single
    trace.suggest(sums)
    return tracing.sample(trace, table, call, list(columns.values()), sums, single, sampler, request, rewards)
