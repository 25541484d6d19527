"""Where components' numbers are.

A component always has its memory on the host, and programs name that. On a GPU it has a Home as well, with a twin of
each array, and the twins are what counts. Only during a visit, as `core.Locks` makes one for a save or an export, do
the host's arrays hold the numbers.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from rltools_py._checks import Array
from rltools_py._cuda.array import DeviceArray
from rltools_py._cuda.card import Card, Memory, mixed
from rltools_py._native import core

# Each component's contiguous arrays.
Spans = list[tuple[core.Lock, Sequence[Array]]]


class Home:
    """Its component owns it. So it keeps addresses, and no view, which would keep that component alive."""

    def __init__(self, card: Card, arrays: Sequence[Array]) -> None:
        self.card, self.is_visiting = card, False
        self._twins = [(each.ctypes.data, each.nbytes, Memory(card, each.nbytes)) for each in arrays if each.nbytes]
        self.precision: str | None = None  # of a model's products

    def download(self) -> None:
        for address, size, memory in self._twins:
            self.card.native.download(core.bytes_at(self, address, size), memory.address)
        self.card.check()

    def upload(self) -> None:
        for address, size, memory in self._twins:
            self.card.native.upload(memory.address, core.bytes_at(self, address, size))

    def start_visit(self) -> None:
        self.download()
        self.is_visiting = True

    def end_visit(self) -> None:
        self.is_visiting = False
        self.upload()

    def twin(self, address: int) -> tuple[Memory, int] | None:
        for start, size, memory in self._twins:
            if start <= address < start + size:
                return memory, memory.address + address - start
        return None

    def refuse(self, call: str) -> NoReturn:
        raise ValueError(
            f"{call} works on the cpu, and a component of it is on {self.card}. "
            "Move them all to one device, and on a GPU call it inside rlt.jit."
        )


class _History:
    moves = 0  # so far. Until the first, nothing need be looked up; after any, programs may be out of date


history = _History()
_homes: "weakref.WeakSet[Home]" = weakref.WeakSet()
# Each has `_leader`, a lock, and goes where that goes with its `_spans()`.
followers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def card_of(lock: core.Lock) -> Card | None:
    return lock._home and lock._home.card


def is_away(lock: core.Lock) -> bool:
    """Whether the host's arrays are out of date: it is on a GPU, and not visiting."""
    return bool(lock._home) and not lock._home.is_visiting


def common_card(call: str, parts: Mapping[str, Iterable[core.Lock]]) -> Card | None:
    """Where all the named parts are."""
    places = [(name, card_of(lock)) for name, locks in parts.items() for lock in locks]
    for name, card in places:
        if card is not places[0][1]:
            raise mixed(call, name, card, places[0][0] if places[0][0] != name else "a part of it", places[0][1])
    return places[0][1] if places else None


def home_at(address: int) -> Home | None:
    return next((home for home in list(_homes) if home.twin(address)), None)


def twin_of(view: Array) -> DeviceArray | None:
    """The same view on the GPU, if it is of a component there."""
    home = home_at(view.ctypes.data)
    found = home and home.twin(view.ctypes.data)
    return DeviceArray(home.card, *found, view.shape, view.dtype, view.strides) if home and found else None


def on_device(view: Array) -> DeviceArray:
    twin = twin_of(view)
    assert twin is not None
    return twin


def shown(view: Array) -> Any:
    """What users get for a component's view."""
    home = home_at(view.ctypes.data) if history.moves else None
    if home is None or home.is_visiting:
        return view
    twin = on_device(view)
    twin._host_view = view
    return twin


def spans_of(locks: Iterable[core.Lock]) -> Spans:
    """For the native components that have all their memory themselves."""

    def arrays(lock: Any) -> list[Array]:
        if isinstance(lock, core.Store):
            return [lock.values, lock.gradients]
        if isinstance(lock, core.Generator):
            return list(lock.state.values())
        if isinstance(lock, core.Normalizer):
            return [*lock.memory, lock.shown]
        if isinstance(lock, core.Environments):
            return [lock.part(part) for part in core.Part]
        return [*(moment for pair in lock.moments for moment in pair), lock.lr_view, lock.age_view]

    return [(lock, arrays(lock)) for lock in locks]


def move(call: str, given: Spans, card: Card | None) -> None:
    """All memory is allocated before anything moves."""
    spans = {id(lock): (lock, arrays) for lock, arrays in given}
    for follower in [each for each in followers if id(each._leader) in spans]:
        spans |= {id(lock): (lock, arrays) for lock, arrays in follower._spans()}
    with core.Locks(call, [], [lock for lock, _ in spans.values()], on_device=True):
        moving = [(lock, card and Home(card, arrays)) for lock, arrays in spans.values() if card_of(lock) is not card]
        for lock, home in moving:
            if lock._home:
                lock._home.download()
                lock._arrived()
            if home:
                home.upload()
        for lock, home in moving:
            if lock._home:
                _homes.discard(lock._home)
            if home:
                _homes.add(home)
            lock._home = home
            history.moves += 1
