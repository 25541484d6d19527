"""How many rows a tile has, and which matrices live in it, in shared memory."""

import bisect
import collections
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from rltools_py._devices.cuda.instructions import Instruction, Matrix, Space
from rltools_py._devices.cuda.ordering import thread_layout
from rltools_py._native import core

BLOCK_NUMBERS = 4096  # up to this many are one block's work
MOST_STAGED_CODE = 24 << 10
_LONGEST_ROW = 4096  # bytes
_MANY_ROWS = 4096

Levels = Sequence[Sequence[Instruction]]


class Tiles(NamedTuple):
    rows: int
    size: int  # in bytes
    blocks: int


def rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _padded_row(matrix: Matrix) -> int:
    """An odd multiple of 4 numbers makes fewer bank conflicts."""
    return matrix.dtype.itemsize * (matrix.width if matrix.width < 4 else (matrix.width + 3) // 8 * 8 + 4)


def _offsets(levels: Levels, local: Collection[Matrix]) -> tuple[dict[Matrix, int], int]:
    """Each one's offset for one row, and the size of that.

    A matrix takes over the memory of one that is done with: after a barrier, or at once if the same threads use both.
    """
    last_use = {slot.matrix: each for level in levels for each in level for slot in each.slots}
    offsets: dict[Matrix, int] = {}
    free: dict[tuple[int, Hashable], list[int]] = collections.defaultdict(list)
    size = 0
    for level in levels:
        layouts: dict[Matrix, set[Hashable]] = collections.defaultdict(set)
        for each in level:
            for index, slot in enumerate(each.slots):
                layouts[slot.matrix].add(thread_layout(each, index))
        for each in level:
            used = [matrix for matrix in dict.fromkeys(slot.matrix for slot in each.slots) if matrix in local]
            threads = {m: next(iter(layouts[m])) if len(layouts[m]) == 1 else None for m in used}
            for matrix in (matrix for matrix in used if matrix not in offsets):
                room = _padded_row(matrix)
                listed = free[room, threads[matrix]] or free[room, None]
                offsets[matrix], size = (listed.pop(), size) if listed else (size, size + room)
            for matrix in (matrix for matrix in used if last_use[matrix] is each):
                free[_padded_row(matrix), threads[matrix] or "after the barrier"].append(offsets[matrix])
        for room, layout in [key for key in free if key[1] is not None]:
            free[room, None] += free.pop((room, layout))
    return offsets, size


def lay_out_tiles(card: core.Gpu, rows: int, levels: Levels, own: Collection[Matrix], widest: int) -> Tiles:
    """Moves those of the matrices `own` into the tile that fit. No other launch uses them."""
    instructions = [each for level in levels for each in level]
    multiplies = any(each.is_product for each in instructions)
    if not multiplies:
        most, least = min(max(BLOCK_NUMBERS // 4 // widest, 1), 256), 1
    else:  # with many rows, smaller tiles read the weights too often
        most, least = (32, 16) if rows <= _MANY_ROWS else (64, 64)
    code = min(sum(48 + 32 * len(each.slots) for each in instructions), MOST_STAGED_CODE)
    rooms = {count: card.shared_bytes // count - 1024 - code for count in ((2, 1) if multiplies else (2,))}

    # The widest go to device memory, as many as must.
    ordered = sorted((matrix for matrix in own if matrix.row_bytes <= _LONGEST_ROW), key=lambda m: -m.row_bytes)
    most_bytes = max(rooms.values()) // rounded(least, 16)

    def fits_without(count: int) -> bool:
        return _offsets(levels, set(ordered[count:]))[1] <= most_bytes

    left_out = 0 if fits_without(0) else bisect.bisect_left(range(len(ordered)), True, key=fits_without)
    offsets, size = _offsets(levels, set(ordered[left_out:]))
    blocks_each, room = next((count, room) for count, room in rooms.items() if rounded(least, 16) * size <= room)
    tile_rows = most
    while rounded(tile_rows, 16) * size > room:
        tile_rows //= 2
    for matrix, offset in offsets.items():
        matrix.space, matrix.at, matrix.row_bytes = Space.TILE, offset * rounded(tile_rows, 16), _padded_row(matrix)
    return Tiles(
        tile_rows, rounded(tile_rows, 16) * size, min(-(-rows // tile_rows), blocks_each * card.multiprocessors)
    )
