"""From a program's work to the memory and the launches that run them.

A tiled stage's instructions are one launch, in which each block takes tiles of rows through them in shared memory.
Other instructions each have a team of blocks. Those that do not depend on each other share a launch, and so do small
ones that do, in one block with barriers between them.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._devices import array
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cuda.gpu import Gpu, conversion
from rltools_py._devices.cuda.instructions import Gemm, Instruction, Matrix, Space, StridedCopy, Work
from rltools_py._native import core

_BLOCK_NUMBERS = 4096  # up to this many are one block's work
_MOST_STAGED_CODE = 24 << 10
_ALIGNMENT = 256


@dataclasses.dataclass(eq=False)
class TiledStage:
    """Work on the same rows, each of which follows from that row of the inputs. `after` runs when it is complete."""

    rows: int
    work: list[Work]
    after: list[Work]


@dataclasses.dataclass
class _PlannedLaunch:
    instructions: list[Instruction]
    blocks: int = 0
    rows: int = 0  # if it goes by tiles
    tile_rows: int = 0
    tile_bytes: int = 0
    is_serial: bool = False  # its instructions need barriers
    code: int = 0
    code_bytes: int = 0


def _numbers(instruction: Instruction) -> int:
    return max(slot.width * (instruction.rows if slot.row_bytes else 1) for slot in instruction.slots)


def blocks_for(gpu: Gpu, numbers: int) -> int:
    return 1 if numbers <= _BLOCK_NUMBERS else min(-(-4 * numbers // _BLOCK_NUMBERS), 4 * gpu.native.multiprocessors)


def _tile_offsets(instructions: Sequence[Instruction], local: set[Matrix]) -> tuple[dict[Matrix, int], int]:
    """Each one's offset for one row, and the size of that. It takes over the memory of one that is done with."""
    last_use = {slot.matrix: each for each in instructions for slot in each.slots}
    offsets: dict[Matrix, int] = {}
    free: dict[int, list[int]] = collections.defaultdict(list)
    size = 0
    for each in instructions:
        used = [matrix for matrix in dict.fromkeys(slot.matrix for slot in each.slots) if matrix in local]
        for matrix in used:
            if matrix not in offsets:
                room = _padded_row(matrix)
                offsets[matrix], size = (free[room].pop(), size) if free[room] else (size, size + room)
        for matrix in used:
            if last_use[matrix] is each:
                free[_padded_row(matrix)].append(offsets[matrix])
    return offsets, size


def _padded_row(matrix: Matrix) -> int:
    """An odd multiple of 4 numbers makes fewer bank conflicts."""
    return matrix.dtype.itemsize * (matrix.width if matrix.width < 4 else (matrix.width + 3) // 8 * 8 + 4)


class Launches:
    """`commands` runs `first`, and then `repeated` for each of so many steps. `arguments` is the table's address."""

    def __init__(
        self,
        gpu: Gpu,
        first: Sequence[Work | TiledStage],
        repeated: Sequence[Work | TiledStage],
        steps: int,
        arguments: int,
    ) -> None:
        self._gpu, self._arguments = gpu, arguments
        everything = [step for part in (*first, *repeated) for step in _work_of(part)]
        self._uses = collections.Counter(slot.matrix for step in everything for slot in step.slots)
        parts = [[*self._cut(listed, listed is repeated)] for listed in (first, repeated)]
        self._lay_out()
        once, each_step = (self._grouped(listed) for listed in parts)
        self._encode([launch for launch in (*once, *each_step) if isinstance(launch, _PlannedLaunch)])
        self.commands = [self._command(each, 0, 1) for each in once]
        if len(each_step) == 1 and isinstance(each_step[0], _PlannedLaunch) and each_step[0].rows:
            self.commands.append(self._command(each_step[0], 0, steps))
        else:
            self.commands += [self._command(each, step, 1) for step in range(steps) for each in each_step]

    def _cut(self, parts: Sequence[Work | TiledStage], repeats: bool) -> Iterator[Work | _PlannedLaunch]:
        """cuBLAS's products cut a tiled stage into pieces."""
        for part in parts:
            if not isinstance(part, TiledStage):
                yield part
                continue
            for is_ours, group in itertools.groupby(part.work, lambda step: isinstance(step, Instruction)):
                steps: list[Any] = list(group)
                tiled = self._tiled(part.rows, steps, repeats) if is_ours else None
                yield from [tiled] if tiled else steps
            for step in part.after:
                if isinstance(step, Instruction) and step.kind == "add_up":
                    step.rows = step.slots[0].matrix.rows
                yield step

    def _tiled(self, rows: int, instructions: list[Instruction], repeats: bool) -> _PlannedLaunch | None:
        """None if its instructions do better on their own: with few numbers, or with a few very wide rows."""
        native = self._gpu.native
        uses = collections.Counter(slot.matrix for each in instructions for slot in each.slots)
        widest = max(slot.width for each in instructions for slot in each.slots if slot.row_bytes or rows == 1)
        multiplies = any(each.is_product for each in instructions)
        is_small = rows * widest <= _BLOCK_NUMBERS and not repeats
        if not multiplies and (is_small or (widest > _BLOCK_NUMBERS and rows < 2 * native.multiprocessors)):
            return None

        own = {m for m in uses if m.at is None and m.numbers is None and m.rows == rows and uses[m] == self._uses[m]}
        room = native.shared_bytes // 2 - 1024  # so that two blocks fit a multiprocessor
        room -= min(sum(48 + 32 * len(each.slots) for each in instructions), _MOST_STAGED_CODE)
        for longest in (4096, 1024, 256, 32, 0):
            offsets, size = _tile_offsets(instructions, {matrix for matrix in own if matrix.row_bytes <= longest})
            tile_rows = (32 if rows <= 4096 else 64) if multiplies else min(max(_BLOCK_NUMBERS // 4 // widest, 1), 256)
            while tile_rows > (16 if multiplies else 1) and _rounded(tile_rows, 16) * size > room:
                tile_rows //= 2
            if _rounded(tile_rows, 16) * size <= room:
                break
        for matrix, offset in offsets.items():
            matrix.space, matrix.at, matrix.row_bytes = (
                Space.TILE,
                offset * _rounded(tile_rows, 16),
                _padded_row(matrix),
            )
        blocks = min(-(-rows // tile_rows), 2 * native.multiprocessors)
        for each in instructions:
            if each.slots[-1].matrix.space is Space.PARTIAL:
                each.slots[-1].matrix.rows = blocks
        return _PlannedLaunch(instructions, blocks, rows, tile_rows, _rounded(tile_rows, 16) * size, True)

    def _lay_out(self) -> None:
        """The constants lie together, so that one copy renews them."""
        unplaced = [matrix for matrix in self._uses if matrix.at is None]
        self._constants = [matrix for matrix in unplaced if matrix.numbers is not None]
        ordered = [*self._constants, *(matrix for matrix in unplaced if matrix.numbers is None)]
        sizes = [_rounded(matrix.rows * matrix.row_bytes, _ALIGNMENT) for matrix in ordered]
        self._memory = array.zeros(self._gpu, (sum(sizes),), np.uint8)
        for matrix, offset in zip(ordered, itertools.accumulate([0, *sizes]), strict=False):
            matrix.at = self._memory._address + offset
            if matrix.space is Space.PARTIAL and matrix.rows == 1:
                matrix.space = Space.GLOBAL
        self._image = np.zeros(sum(sizes[: len(self._constants)]), np.uint8)
        self.refresh()

    def refresh(self) -> None:
        """Sends the host's numbers again."""
        for matrix in self._constants:
            assert matrix.numbers is not None
            start = matrix.whole.address() - self._memory._address
            self._image[start : start + matrix.numbers.nbytes] = matrix.numbers.reshape(-1).view(np.uint8)
        self._gpu.upload(self._memory._address, self._image)

    def _team(self, instruction: Instruction) -> int:
        return instruction.blocks or (1 if instruction.is_product else blocks_for(self._gpu, _numbers(instruction)))

    def _grouped(self, steps: Sequence[Work | _PlannedLaunch]) -> list[Gemm | StridedCopy | _PlannedLaunch]:
        grouped: list[Gemm | StridedCopy | _PlannedLaunch] = []
        for step in steps:
            last = grouped[-1] if grouped else None
            if not isinstance(step, Instruction):
                grouped.append(step)
                continue
            if isinstance(last, _PlannedLaunch) and not last.rows:
                is_serial = last.is_serial or step.depends_on(last.instructions)
                if not is_serial or all(self._team(each) == 1 for each in (*last.instructions, step)):
                    last.instructions.append(step)
                    last.is_serial = is_serial
                    continue
            grouped.append(_PlannedLaunch([step]))
        return grouped

    def _encode(self, launches: Sequence[_PlannedLaunch]) -> None:
        codes = []
        for launch in launches:
            waits = _barriers(launch.instructions) if launch.is_serial else [False] * len(launch.instructions)
            teams = [*map(self._team, launch.instructions)]
            launch.blocks = launch.blocks or (1 if launch.is_serial else sum(teams))
            codes.append(b"".join(map(Instruction.encoded, launch.instructions, teams, waits)))
        self._code = array.uploaded(self._gpu, np.frombuffer(b"".join(codes), np.uint8))
        for launch, code, offset in zip(launches, codes, itertools.accumulate([0, *map(len, codes)]), strict=False):
            launch.code, launch.code_bytes = self._code._address + offset, len(code)

    def _command(self, part: Gemm | StridedCopy | _PlannedLaunch, step: int, steps: int) -> Any:
        if isinstance(part, Gemm):
            return part.command()
        if isinstance(part, StridedCopy):
            source, address = part.source, part.target.address()
            return conversion(source, DeviceArray(self._gpu, None, address, source.shape, part.target.dtype))
        tiles = part.rows, part.tile_rows, part.tile_bytes
        stages = part.code_bytes <= _MOST_STAGED_CODE
        return core.Launch(part.code, part.code_bytes, self._arguments, part.blocks, *tiles, step, steps, stages)


def _work_of(part: Work | TiledStage) -> Sequence[Work]:
    return [*part.work, *part.after] if isinstance(part, TiledStage) else [part]


def _rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _barriers(instructions: Sequence[Instruction]) -> list[bool]:
    """Whether one follows each. The last always has one, since another tile or step may come."""
    waits, since = [True] * len(instructions), 0
    for index in range(1, len(instructions)):
        waits[index - 1] = instructions[index].depends_on(instructions[since:index])
        since = index if waits[index - 1] else since
    return waits
