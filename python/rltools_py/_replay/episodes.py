"""Spreads whole episodes over a buffer's rings."""

import heapq
from collections.abc import Callable, Iterator

import numpy as np

from rltools_py._checks import LARGEST, Array
from rltools_py._replay.index import Index

_BYTES_AT_ONCE = 16 << 20


def deal(ends: Array, loads: list[int]) -> tuple[Array, Array]:
    """Gives each episode in turn to the ring with the fewest rows, of which it starts with `loads`.

    `ends` marks the last row of each. Returns `(rows, mask)`, both `[steps, rings]`: the row that each ring takes
    at each step, where the mask is true.
    """
    stops = np.flatnonzero(ends) + 1
    lightest = sorted((load, ring) for ring, load in enumerate(loads))
    spans: list[list[Array]] = [[np.arange(0)] for _ in loads]
    for start, stop in zip([0, *stops.tolist()], stops.tolist(), strict=False):
        load, ring = lightest[0]
        heapq.heapreplace(lightest, (load + stop - start, ring))
        spans[ring].append(np.arange(start, stop))
    taken = [np.concatenate(parts) for parts in spans]
    counts = np.array([len(rows) for rows in taken])
    mask = np.arange(counts.max())[:, None] < counts
    rows = np.zeros(mask.shape, np.int64)
    rows.T[mask.T] = np.concatenate(taken)
    return rows, mask


def in_batches(index: Index, most_rows: int) -> Iterator[tuple[Array, Array]]:
    """The stored rows and their ends, in whole episodes, the oldest first. An open one counts as ended."""
    rows = index.stored()
    if not len(rows):
        return
    rings = rows // index.length
    is_newest = np.append(rings[1:] != rings[:-1], True)
    stops = np.flatnonzero(index.ends_at(rows) | is_newest) + 1
    starts = np.append(0, stops[:-1])
    # The rings are written side by side, so an episode is as old as the rows after it in its ring are many.
    ring_stops = np.flatnonzero(is_newest) + 1
    order = np.argsort(stops - ring_stops[np.searchsorted(ring_stops, stops)], kind="stable")
    lengths = (stops - starts)[order]
    for part in np.split(order, np.flatnonzero(np.diff(np.cumsum(lengths) // most_rows)) + 1):
        sizes = stops[part] - starts[part]
        last = np.cumsum(sizes)
        ends = np.zeros(last[-1], bool)
        ends[last - 1] = True
        yield rows[np.arange(last[-1]) + np.repeat(stops[part] - last, sizes)], ends


def copy_all(
    source: Index,
    source_alpha: float | None,
    target: Index,
    row_bytes: int,
    write: Callable[[Array, Array, Array], None],
    prioritize: Callable[[Array, Array], None] | None,
) -> None:
    """Calls write(rows, mask, ends), each with the leading axes of an `extend`, and prioritize(rows, priorities)."""
    priorities = source.priorities(source_alpha or 0) if prioritize else None
    for rows, ends in in_batches(source, max(_BYTES_AT_ONCE // max(row_bytes, 1), 1)):
        written = target.cursors[:, 1].astype(np.int64)
        taken, mask = deal(ends, written.tolist())
        step = np.s_[:] if target.is_vector else np.s_[:, 0]
        write(rows[taken][step], mask[step], ends[taken][step])
        if prioritize and priorities is not None:
            steps = np.arange(len(mask))[:, None]
            kept = mask & (steps >= mask.sum(0) - target.length)
            places = np.arange(target.rings) * target.length + (written + steps) % target.length
            prioritize(places[kept], np.minimum(priorities[rows[taken[kept]]], LARGEST))
