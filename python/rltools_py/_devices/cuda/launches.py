"""From a program's work to the memory and the launches that run it.

A tiled stage's instructions are one launch, in which each block takes tiles of rows through them in shared memory.
Other instructions each have a team of blocks. Those that do not depend on each other share a launch. Small ones that
follow from them are its tail, which the last block to finish runs alone.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._devices import array
from rltools_py._devices.cuda.gpu import Gpu, Replayed
from rltools_py._devices.cuda.instructions import Instruction, Matrix, Space
from rltools_py._devices.cuda.ordering import Levels, in_levels
from rltools_py._devices.cuda.tiles import BLOCK_NUMBERS, MOST_STAGED_CODE, lay_out_tiles, rounded
from rltools_py._devices.cuda.work import Command, Repeated, TiledStage, Work, slots_of
from rltools_py._native import core

_ALIGNMENT = 256
_MOST_INLINED = 256  # commands of a loop's turns, in the graph around it


@dataclasses.dataclass
class PlannedLaunch:
    """Each of `parallel` has blocks of its own. The `levels` run in one block, each followed by a barrier."""

    parallel: list[Instruction]
    levels: list[list[Instruction]]
    rows: int = 0  # if it goes by tiles
    tile_rows: int = 0
    tile_bytes: int = 0
    blocks: int = 0
    code: int = 0
    code_bytes: int = 0
    tail_bytes: int = 0


@dataclasses.dataclass
class _PlannedLoop:
    body: list["_Planned"]
    count: int
    in_steps: bool


_Planned = PlannedLaunch | Command | _PlannedLoop


def _numbers(instruction: Instruction) -> int:
    slots = instruction.slots[-1:] if instruction.kind in ("take", "select") else instruction.slots
    return max(slot.width * (instruction.rows if slot.row_bytes else 1) for slot in slots)


def blocks_for(gpu: Gpu, numbers: int) -> int:
    return 1 if numbers <= BLOCK_NUMBERS else min(-(-4 * numbers // BLOCK_NUMBERS), 4 * gpu.native.multiprocessors)


def _shares_a_launch(work: object) -> bool:
    return isinstance(work, Instruction) and not work.has_own_kernel


class Launches:
    """`commands` runs the work. `arguments` is the address of the table of a call's arrays."""

    def __init__(self, gpu: Gpu, work: Sequence[Work], arguments: int) -> None:
        self._gpu, self._arguments = gpu, arguments
        self._uses = collections.Counter(slot.matrix for slot in slots_of(work))
        self._finished = Matrix(np.dtype(np.int64), 1, 1)  # counts the blocks before a tail
        self.planned: list[PlannedLaunch] = []
        planned = self._plan(work, in_steps=False)
        self._lay_out()
        self._encode()
        self.commands = self._commands(planned, 0)

    def _plan(self, work: Sequence[Work], in_steps: bool) -> list[_Planned]:
        planned: list[_Planned] = []
        for shares, group in itertools.groupby(self._cut(work, in_steps), _shares_a_launch):
            parts: list[Any] = list(group)
            planned += self._grouped(parts) if shares else map(self._alone, parts)
        self.planned += [each for each in planned if isinstance(each, PlannedLaunch)]
        return planned

    def _alone(self, part: Any) -> _Planned:
        if isinstance(part, Repeated):
            return _PlannedLoop(self._plan(part.work, part.in_steps), part.count, part.in_steps)
        return PlannedLaunch([part], [], part.rows) if isinstance(part, Instruction) else part

    def _cut(self, work: Sequence[Work], in_steps: bool) -> Iterator[Work | PlannedLaunch]:
        """Other kernels, such as cuBLAS's, cut a tiled stage into pieces."""
        for part in work:
            if isinstance(part, Repeated) and part.count == 1 and not part.in_steps:
                yield from self._cut(part.work, in_steps)
            elif not isinstance(part, TiledStage):
                yield part
            else:
                for shares, group in itertools.groupby(part.work, _shares_a_launch):
                    pieces: list[Any] = list(group)
                    tiled = self._tiled(part.rows, pieces, in_steps) if shares else None
                    yield from [tiled] if tiled else pieces
                for each in part.after:
                    if isinstance(each, Instruction) and each.kind == "add_up":
                        each.rows = each.slots[0].matrix.rows
                    yield each

    def _tiled(self, rows: int, instructions: list[Instruction], in_steps: bool) -> PlannedLaunch | None:
        """None if its instructions do better on their own: with few numbers, or with a few very wide rows."""
        card, slots = self._gpu.native, [slot for each in instructions for slot in each.slots]
        widest = max(slot.width for slot in slots if slot.row_bytes or rows == 1)
        products = [each for each in instructions if each.is_product]
        is_small = rows * widest <= BLOCK_NUMBERS and not in_steps
        if not products and (is_small or (widest > BLOCK_NUMBERS and rows < 2 * card.multiprocessors)):
            return None

        uses = collections.Counter(slot.matrix for slot in slots)
        weights = [
            each.slots[i] for each in products for i in {"dense": (1, 2), "dense_inputs": (1,)}.get(each.kind, ())
        ]
        outside = {slot.matrix for slot in (*weights, *(slot for slot in slots if not slot.follows_rows))}
        own = [m for m in uses if m.at is None and m.numbers is None and m.rows == rows and uses[m] == self._uses[m]]
        levels = in_levels(instructions)
        tiles = lay_out_tiles(card, rows, levels, [matrix for matrix in own if matrix not in outside], widest)
        for each in instructions:
            if each.slots[-1].matrix.space is Space.PARTIAL:
                each.slots[-1].matrix.rows = tiles.blocks
        return PlannedLaunch([], levels, rows, *tiles)

    def _team(self, instruction: Instruction) -> int:
        return instruction.blocks or (1 if instruction.is_product else blocks_for(self._gpu, _numbers(instruction)))

    def _grouped(self, instructions: Sequence[Instruction]) -> Iterator[PlannedLaunch]:
        parallel: list[Instruction] = []
        tail: list[Instruction] = []
        levels = Levels()
        for each in instructions:
            if levels.is_independent(each):
                parallel.append(each)
            elif self._team(each) == 1:
                tail.append(each)
            else:
                yield self._with_tail(parallel, tail)
                parallel, tail, levels = [each], [], Levels()
            levels.add(each)
        yield self._with_tail(parallel, tail)

    def _with_tail(self, parallel: list[Instruction], tail: list[Instruction]) -> PlannedLaunch:
        teams = [*map(self._team, parallel)]
        if tail and max(teams) == 1 and (len(teams) == 1 or sum(map(_numbers, parallel)) <= BLOCK_NUMBERS):
            return PlannedLaunch([], in_levels([*parallel, *tail]), blocks=1)
        return PlannedLaunch(parallel, in_levels(tail), blocks=sum(teams))

    def _lay_out(self) -> None:
        """The constants lie together, so that one copy renews them."""
        unplaced = [matrix for matrix in (*self._uses, self._finished) if matrix.at is None]
        self._constants = [matrix for matrix in unplaced if matrix.numbers is not None]
        ordered = [*self._constants, *(matrix for matrix in unplaced if matrix.numbers is None)]
        sizes = [rounded(matrix.rows * matrix.row_bytes, _ALIGNMENT) for matrix in ordered]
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

    def _encode(self) -> None:
        code = bytearray()
        for launch in self.planned:
            teams = b"".join(each.encoded(self._team(each), False) for each in launch.parallel)
            serial = b"".join(each.encoded(1, each is level[-1]) for level in launch.levels for each in level)
            launch.code, launch.code_bytes, launch.tail_bytes = len(code), len(teams + serial), len(teams and serial)
            code += teams + serial
        self._code = array.uploaded(self._gpu, np.frombuffer(code, np.uint8))

    def _commands(self, planned: Sequence[_Planned], step: int) -> list[Any]:
        commands: list[Any] = []
        for part in planned:
            if isinstance(part, _PlannedLoop):
                commands += self._loop(part, step)
            else:
                commands.append(self._launch(part, step, 1) if isinstance(part, PlannedLaunch) else part.command())
        return commands

    def _loop(self, loop: _PlannedLoop, step: int) -> list[Any]:
        if not loop.in_steps:
            turn = self._commands(loop.body, step)
            return turn * loop.count if len(turn) * loop.count <= _MOST_INLINED else [Replayed(turn, loop.count)]
        if len(loop.body) == 1 and isinstance(loop.body[0], PlannedLaunch) and loop.body[0].tile_rows:
            return [self._launch(loop.body[0], 0, loop.count)]
        return [command for step in range(loop.count) for command in self._commands(loop.body, step)]

    def _launch(self, launch: PlannedLaunch, step: int, steps: int) -> core.Launch:
        code = self._code._address + launch.code, launch.code_bytes
        tiles, stages = (launch.rows, launch.tile_rows, launch.tile_bytes), launch.code_bytes <= MOST_STAGED_CODE
        tail, is_apart = (
            (launch.tail_bytes, self._finished.whole.address()),
            any(x.has_own_kernel for x in launch.parallel),
        )
        return core.Launch(*code, self._arguments, launch.blocks, *tiles, step, steps, stages, *tail, is_apart)
