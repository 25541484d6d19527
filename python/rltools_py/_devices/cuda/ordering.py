"""Which of a launch's instructions must wait for which.

An instruction's level is the number of barriers before it. Each gets the lowest that it can, so that independent
chains, such as an actor's and a critic's, share their barriers.
"""

import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from rltools_py._devices.cuda.instructions import Instruction, Matrix, Slot

# In these, one thread has the same number of every slot that is as wide as the last.
_ELEMENTWISE = frozenset(["map", "copy", "cast", "pick", "check", "activate", "activation_gradient", "dropout"])
# And in these that holds for the last slot alone.
_GATHERING = frozenset(["select", "scatter", "take", "locate", "matmul", "uniform", "bias"])
# They change a component, unless an error has been reported by then.
_CHANGING = frozenset(["update", "blend", "merge", "place_rows", "store", "log_episodes"])


def thread_layout(instruction: Instruction, index: int) -> Hashable:
    """Equal for two uses of a matrix in which each thread touches only the same numbers; None if that is not known."""
    slot, last = instruction.slots[index], instruction.slots[-1]
    is_own = instruction.kind in _ELEMENTWISE or (instruction.kind in _GATHERING and slot is last)
    if not is_own or slot.width != last.width or not (slot.row_bytes or instruction.rows == 1):
        return None
    return instruction.rows, slot.dtype.itemsize, *slot[1:-1]


class _Access(NamedTuple):
    slot: Slot
    layout: Hashable
    writes: bool
    level: int = 0


def _uses(instruction: Instruction) -> list[_Access]:
    written = instruction.writes
    uses = [_Access(slot, thread_layout(instruction, i), slot in written) for i, slot in enumerate(instruction.slots)]
    return uses + [_Access(slot, None, True) for slot in written if slot not in instruction.slots]


def _memory_of(slot: Slot) -> Matrix | None:
    """Matrices that have their memory already may overlap, and so count as one."""
    return None if slot.matrix.span else slot.matrix


class Levels:
    """Takes a launch's instructions in the order in which they were written."""

    def __init__(self) -> None:
        self._reads: dict[Matrix | None, list[_Access]] = collections.defaultdict(list)
        self._writes: dict[Matrix | None, list[_Access]] = collections.defaultdict(list)
        self._failing: dict[str, int] = {}  # the highest level of each kind
        self._changing: dict[str, int] = {}

    def _bounds(self, instruction: Instruction) -> Iterator[int]:
        """The least level that each instruction allows which it must come after."""
        for use in _uses(instruction):
            memory = _memory_of(use.slot)
            for other in (*self._writes[memory], *(self._reads[memory] if use.writes else ())):
                if use.slot.meets(other.slot):
                    is_same_thread = use.layout and (use.layout, use.slot.matrix) == (other.layout, other.slot.matrix)
                    yield other.level + (not is_same_thread)
        before = [self._failing] * (instruction.kind in _CHANGING) + [self._changing] * bool(instruction.fault)
        yield from (level + 1 for each in before for kind, level in each.items() if kind != instruction.kind)

    def is_independent(self, instruction: Instruction) -> bool:
        return next(self._bounds(instruction), None) is None

    def add(self, instruction: Instruction) -> int:
        """Returns its level. Of two errors, the earlier one is not reported later."""
        level = max([0, *self._bounds(instruction), *(self._failing.values() if instruction.fault else ())])
        for use in _uses(instruction):
            (self._writes if use.writes else self._reads)[_memory_of(use.slot)].append(use._replace(level=level))
        for levels, counts in (self._failing, instruction.fault), (self._changing, instruction.kind in _CHANGING):
            if counts:
                levels[instruction.kind] = max(levels.get(instruction.kind, 0), level)
        return level


def in_levels(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    """For one block, with a barrier after each list."""
    levels, found = Levels(), collections.defaultdict(list)
    for instruction in instructions:
        found[levels.add(instruction)].append(instruction)
    return [found[level] for level in sorted(found)]
