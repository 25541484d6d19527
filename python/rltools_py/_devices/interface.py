"""What a device must do. The rest of the package knows a device by these classes alone."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core

Shape = tuple[int, ...]
Compiled = TypeVar("Compiled")
DLPACK_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}  # by NumPy's kinds; V stands for bfloat16


class StridedMemory(_checks.OnDevice):
    """Where an array's numbers are on an accelerator. Strides are in bytes, and `_owner` keeps the memory alive."""

    shape: Shape
    dtype: np.dtype[Any]
    _device: "Accelerator"
    _owner: Any
    _address: int
    _strides: Shape


class Layout(NamedTuple):
    """Of another library's array. Strides are in bytes, and None if it is dense."""

    address: int
    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape | None


class Port(NamedTuple):
    """An input or an output of a program. The first five fields are as in bindings/python/program.h."""

    value: int
    form: core.Form = core.Form.FIXED
    name: str = "an argument"
    shape: Shape = ()
    bounds: tuple[float, float] = (0, 0)
    needs_rows: bool = False  # an empty argument is an error
    array: StridedMemory | None = None  # on an accelerator: memory that every call uses, and so does not pass
    per_step: bool = False  # that memory has a first axis for the steps of a loop


@dataclasses.dataclass(frozen=True)
class Lowered:
    """A device's graph with its ports.

    On an accelerator it can be part of another program, as the `body` of the op `call`. That op has an input or an
    output for each port without an array, and the host calls its `prepare` before each run of the whole program.
    """

    graph: Any
    inputs: Sequence[Port]
    outputs: Sequence[Port]


class Device(abc.ABC, Generic[Compiled]):
    """Something that runs plans."""

    name: str

    @classmethod
    @abc.abstractmethod
    def supports(cls, feature: str) -> bool:
        """Whether a component with that feature can move here. See `Movable._features`."""

    @abc.abstractmethod
    def graph(self, call: str) -> core.Graph:
        """An empty graph, for a trace to be lowered into."""

    @abc.abstractmethod
    def compile(self, graph: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> Compiled:
        """The program for one of its graphs. That has `run(call, arguments, count=1)`, which gives a tuple."""

    @abc.abstractmethod
    def gae(self, call: str, layout: core.Layout, *arguments: Any) -> tuple[Any, Any]:
        """Advantages and returns. The arguments are those of `gae` in bindings/python/advantages.cpp."""

    def __repr__(self) -> str:
        return self.name


class Allocation(Protocol):
    """It is freed when it dies, after the work that is queued by then."""

    address: int


class Event(Protocol):
    def mark(self) -> object:
        """From now on it stands for the work queued so far."""

    def wait(self) -> None: ...


class AcceleratorProgram(Protocol):
    plan: core.Program

    def run(self, call: str, arguments: Sequence[Any], count: int = 1) -> tuple[Any, ...]:
        """Takes and gives an array for each port that has none of its own."""

    def refresh(self) -> None:
        """Uploads again what it has borrowed from the host."""


class Accelerator(Device[AcceleratorProgram]):
    """A device with memory of its own. Its work is queued, and runs while Python goes on."""

    kind: ClassVar[str]  # as in "cuda:0"
    dlpack_types: ClassVar[tuple[int, ...]]  # of the memory that it can use; the first is its own

    def __init__(self, index: int) -> None:
        self.index, self.name = index, f"{self.kind}:{index}"
        self.failures = 0  # how often `check` has raised

    @classmethod
    @abc.abstractmethod
    def open(cls, call: str, index: int) -> "Accelerator":
        """The same object for the same index. One that is missing is a DeviceError."""

    @classmethod
    @abc.abstractmethod
    def describe(cls, call: str, index: int) -> str:
        """What the hardware is, without opening it. One that is missing is a DeviceError."""

    @classmethod
    @abc.abstractmethod
    def is_in_use(cls) -> bool:
        """Whether any has been opened."""

    @classmethod
    @abc.abstractmethod
    def index_of(cls, value: Any) -> int | None:
        """If any library's array is on a device of this kind, that one's index."""

    @abc.abstractmethod
    def graph(self, call: str, *, rows: int = 0, steps: int | None = None, borrows: bool = False) -> core.Graph:
        """`rows` stands for ANY_ROWS. With `steps`, the program is a loop: its rows go through it that often.

        With `borrows`, its models may be on the CPU, and the program has copies of their weights.
        """

    @abc.abstractmethod
    def allocate(self, size: int, *, pinned: bool = False) -> Allocation:
        """`pinned` memory is the host's, and kernels reach it by the host's addresses."""

    @abc.abstractmethod
    def upload(self, address: int, source: Array) -> None: ...

    @abc.abstractmethod
    def download(self, target: Array, address: int) -> None:
        """Waits for the work that is queued."""

    @abc.abstractmethod
    def zero(self, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def copy(
        self, source: StridedMemory, target: StridedMemory, rows: StridedMemory | None = None, not_flags: str = ""
    ) -> None:
        """Converts to the target's dtype. With `rows`, it takes those of the source's first axis.

        With `not_flags`, a number other than 0 and 1 is that error.
        """

    @abc.abstractmethod
    def check(self) -> None:
        """Raises the error that a kernel has reported, if any. It waits only if there is one."""

    @abc.abstractmethod
    def event(self) -> Event: ...

    @abc.abstractmethod
    def export(self, array: StridedMemory, stream: int | None) -> None:
        """Readies an array for another library, which names its stream as in DLPack."""

    @abc.abstractmethod
    def borrow(self, array: Any) -> tuple[object, Layout | None]:
        """Takes another library's array. Returns what keeps its memory alive, and its layout if it is real numbers."""


def mixed_devices(call: str, what: str, device: object, others: str, expected: object) -> ValueError:
    return ValueError(f"{call}: {what} is on {device}, and {others} on {expected}. Expected one device.")


def columns_of_view(offset: int, sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """Those that the op `view` reads, for a device or a format that has no strides."""
    return offset + np.tensordot(strides, np.indices(sizes), 1).ravel()
