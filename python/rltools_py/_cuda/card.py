"""A GPU: its memory, its events and graphs, and the errors that its kernels report."""

import re
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from rltools_py import _checks, _compile
from rltools_py._compile import templates
from rltools_py._cuda import driver
from rltools_py._native import core

DEFAULT_STREAM = 0


class Card:
    """Its work is queued on the default stream, and runs while Python goes on."""

    def __init__(self, native: core.Card, index: int) -> None:
        self.native, self.index, self.name = native, index, f"cuda:{index}"
        self.failures = 0  # the faults that have been raised
        self._faults: dict[tuple[type[Exception], str], int] = {}
        self._borrowed: deque[tuple[Event, object]] = deque()

    def fault(self, message: str, kind: type[Exception] = ValueError) -> int:
        """The number by which a kernel reports that error."""
        return self._faults.setdefault((kind, message), len(self._faults) + 1)

    def check(self) -> None:
        """Raises what a kernel has reported so far. It waits only if there is something."""
        if number := self.native.fault:
            self.native.forget_fault()
            self.failures += 1
            kind, message = list(self._faults)[number - 1]
            raise kind(f"{message} This was in an earlier call on {self.name}, where no component has changed since.")

    def keep_until_done(self, owner: object) -> None:
        """Keeps another library's memory for the work that is queued, and lets go of what is done with."""
        while self._borrowed and self.native.is_done(self._borrowed[0][0].handle):
            self._borrowed.popleft()
        self._borrowed.append((Event(self).mark(), owner))

    def __repr__(self) -> str:
        return self.name


class Memory:
    """Freed in the stream's order. Kernels reach `pinned` memory, which is the host's, by the host's addresses."""

    address = 0
    is_shared = False  # with a stream of another library's, whose work we cannot follow

    def __init__(self, card: Card, size: int, *, pinned: bool = False) -> None:
        if size >= 2**60:
            raise MemoryError(f"{size:,} bytes do not fit on {card}.")
        self._native, self._is_pinned = card.native, pinned
        self.address = card.native.allocate(max(size, 1), pinned)

    def __del__(self) -> None:
        if self.is_shared:
            self._native.wait(0)
        if self.address:
            self._native.release(self.address, self._is_pinned)


class Event:
    def __init__(self, card: Card) -> None:
        self._native, self.handle = card.native, 0

    def mark(self) -> "Event":
        """From now on it stands for the work queued so far."""
        self.handle = self._native.mark(DEFAULT_STREAM, self.handle)
        return self

    def wait(self) -> None:
        self._native.wait(self.handle)

    def __del__(self) -> None:
        if self.handle:
            self._native.drop_event(self.handle)


class Recording:
    """Commands as a CUDA graph. `kept` owns the memory that they name."""

    _handle = 0

    def __init__(self, card: Card, commands: Sequence[Any], kept: object) -> None:
        self._card, self._kept = card, kept
        self._handle = card.native.record(commands) if commands else 0

    def replay(self) -> None:
        self._card.check()
        if self._handle:
            self._card.native.replay(self._handle)

    def __del__(self) -> None:
        if self._handle:
            self._card.native.drop_graph(self._handle)


opened: dict[int, Card] = {}
_opening = threading.Lock()


def library(call: str, index: int) -> core.Instantiation:
    return _compile.load(templates.cuda_library(driver.architecture(call, index)))


def open_card(call: str, index: int) -> Card:
    with _opening:
        if index not in opened:
            opened[index] = Card(core.Card(library(call, index), index), index)
    return opened[index]


def parse(call: str, device: object, kinds: Sequence[str] = ("cpu", "cuda")) -> tuple[str, int | None]:
    """A name such as "cuda:1", or torch's device, as its kind and its index."""
    name = str(device) if type(device).__module__ == "torch" else _checks.text(call, "device", device)
    if not (match := re.fullmatch(rf"({'|'.join(kinds)})(?::(\d{{1,3}}))?", name)):
        raise _checks.wrong_value(call, "device", device, "'cpu', 'cuda', or one such as 'cuda:1'")
    return match[1], None if match[2] is None else int(match[2])


def card_for(call: str, device: object) -> Card | None:
    """None is the CPU."""
    kind, index = parse(call, device)
    return None if kind == "cpu" else open_card(call, index or 0)


def name_of(card: Card | None) -> str:
    return card.name if card else "cpu"


def mixed(call: str, what: str, card: Card | None, others: str, expected: Card | None) -> ValueError:
    return ValueError(
        f"{call}: {what} is on {name_of(card)}, and {others} on {name_of(expected)}. Expected one device."
    )
