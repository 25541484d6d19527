"""The ops of one function, or of one body of a loop or a branch in it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rltools_py._checks import Array
from rltools_py._native import core

# Adds an entry to the extension's graph, given its inputs there; returns its outputs.
Lowering = Callable[[core.Graph, list[int]], Sequence[int]]


class TracedOp(NamedTuple):
    name: str
    inputs: Sequence[int]
    outputs: range
    attributes: dict[str, Any]
    source_line: str = ""  # the user's, for errors
    lowering: Lowering | None = None  # for what is no registered op: an input, a constant, memory or a gradient


def memory_key(view: Array) -> tuple[int, int]:
    return view.ctypes.data, view.nbytes


class Scope:
    """Each becomes a graph of its own. Its values are numbered from `start` on; lower ones are its parent's.

    `call` names the loop or the branch. `loop` is the number by which a loop of fixed length can be unrolled.
    """

    graph: core.Graph  # once it is being lowered

    def __init__(self, parent: "Scope | None" = None, start: int = 0, call: str = "", loop: int | None = None) -> None:
        self.parent, self.start, self.call, self.loop = parent, start, call, loop
        self.ops: list[TracedOp] = []
        self.lowered: dict[int, int] = {}  # each value's number in the graph
        self.views: dict[int, Array] = {}  # the memory that values stand for
        self.memory: dict[tuple[int, int], int] = {}  # those of these values that have not been overwritten
        self.overwritten: list[Array] = []
        self.entering: list[tuple[int, int]] = []  # a parent's value, and the input that gets it or a slice of it
        self.outer_arrays: dict[int, tuple[Any, dict[str, Any]]] = {}  # tracers that it wrote to, as they were before

    def chain(self) -> list["Scope"]:
        """From the function's own scope to this one."""
        return [*(self.parent.chain() if self.parent else ()), self]

    def overwrite(self, view: Array) -> None:
        start = view.ctypes.data
        self.overwritten.append(view)
        for key in [key for key in self.memory if start - key[1] < key[0] < start + view.nbytes]:
            del self.memory[key]

    def outdated(self) -> list[int]:
        """The values whose memory has been overwritten since."""
        current = set(self.memory.values())
        return [value for value in self.views if value not in current]

    def values_by_memory(self) -> dict[tuple[int, int], list[int]]:
        """All the values that each array has been read as."""
        found: dict[tuple[int, int], list[int]] = {}
        for value, view in self.views.items():
            found.setdefault(memory_key(view), []).append(value)
        return found
