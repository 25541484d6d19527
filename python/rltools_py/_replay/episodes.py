"""Spreads whole episodes over a buffer's rings."""

import heapq

import numpy as np

from rltools_py._checks import Array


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
