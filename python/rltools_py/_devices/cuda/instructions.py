"""Instructions, as bindings/cuda/instruction.cuh reads them, and the matrices that they work on."""

import dataclasses
import enum
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._native import core, native_dtype

MOST_NUMBERS = 2**31 - 1  # in a matrix


class Space(enum.IntEnum):
    """Where a matrix is."""

    GLOBAL = 0
    TILE = 1
    ARGUMENT = 2
    PARTIAL = 3


@dataclasses.dataclass(eq=False)
class Matrix:
    """`at` is an address, an offset in the tile, or an index into the table of arguments.

    It is None until the matrix is laid out. One that has `numbers` starts with those.
    """

    dtype: np.dtype[Any]
    rows: int
    width: int
    at: int | None = None
    space: Space = Space.GLOBAL
    row_bytes: int = 0
    step_bytes: int = 0
    numbers: Array | None = None
    owner: object = None
    is_bound: bool = False  # to the caller's memory, which may be the host's

    def __post_init__(self) -> None:
        self.row_bytes = self.row_bytes or self.width * self.dtype.itemsize

    @property
    def whole(self) -> "Slot":
        return Slot(self, 0, self.width, self.row_bytes if self.rows > 1 else 0, True)


class Slot(NamedTuple):
    """`width` columns of a matrix from `first` on. Unless it `follows_rows`, it has rows of its own length."""

    matrix: Matrix
    first: int
    width: int
    own_row_bytes: int
    follows_rows: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.matrix.dtype

    @property
    def row_bytes(self) -> int:
        return self.matrix.row_bytes if self.follows_rows and self.own_row_bytes else self.own_row_bytes

    def columns(self, first: int, count: int) -> "Slot":
        return self._replace(first=self.first + first, width=count)

    def as_rows(self, width: int) -> "Slot":
        """All of a dense matrix, in rows of another width."""
        return Slot(self.matrix, 0, width, width * self.dtype.itemsize, False)

    @property
    def flat(self) -> "Slot":
        return self.as_rows(self.matrix.rows * self.matrix.width)._replace(own_row_bytes=0)

    def address(self, step: int = 0) -> int:
        assert self.matrix.at is not None
        return self.matrix.at + self.first * self.dtype.itemsize + step * self.matrix.step_bytes

    def meets(self, other: "Slot") -> bool:
        """Whether their first rows overlap. Matrices that share memory have the same strides."""
        if self.matrix.space != other.matrix.space:
            return False
        if self.matrix is other.matrix and not (self.follows_rows and other.follows_rows):
            return True
        if self.matrix.space is not Space.GLOBAL and self.matrix is not other.matrix:
            return self.matrix.at == other.matrix.at
        return self.address() < other._end and other.address() < self._end

    @property
    def _end(self) -> int:
        return self.address() + self.width * self.dtype.itemsize

    def encoded(self) -> bytes:
        matrix, dtype = self.matrix, native_dtype(self.dtype).value
        assert matrix.space is not Space.ARGUMENT or not self.first
        is_all_partial_sums = matrix.space is Space.PARTIAL and self.follows_rows
        space = Space.GLOBAL if is_all_partial_sums else matrix.space
        return struct.pack("Qqiiii", self.address(), matrix.step_bytes, self.row_bytes, self.width, dtype, space)


def slot_of(array: DeviceArray, rows: int = 1) -> Slot:
    """An array as so many rows: of its first axis, each of which is dense."""
    dtype = np.dtype({"u8": "i8"}.get(array.dtype.str[1:], array.dtype))
    stride = array._strides[0] if array.ndim and len(array) == rows else 0
    return Matrix(dtype, rows, array.size // rows, array._address, row_bytes=stride * (rows > 1), owner=array).whole


def buffer_slot(host: Array, rows: int = 1) -> Slot:
    """The same for the device buffer behind a component's view."""
    return slot_of(residency.device_view(host), rows)


@dataclasses.dataclass(eq=False)
class Instruction:
    """It writes its last slot, unless `written` lists others. With `blocks`, it needs that many."""

    kind: str
    slots: Sequence[Slot]
    rows: int
    is_double: bool
    function: int = 0
    attributes: Sequence[int | float] = ()
    fault: int = 0
    written: Sequence[Slot] | None = None
    blocks: int = 0

    @property
    def writes(self) -> Sequence[Slot]:
        return self.slots[-1:] if self.written is None else self.written

    @property
    def is_product(self) -> bool:
        return self.kind.startswith("dense")

    def depends_on(self, earlier: Iterable["Instruction"]) -> bool:
        """One that may fail comes before all that change a component."""
        return any(
            (other.fault and other.kind != self.kind and self.kind in _CHANGING)
            or any(a.meets(b) for a in other.writes for b in self.slots)
            or any(a.meets(b) for a in self.writes for b in other.slots)
            for other in earlier
        )

    def encoded(self, blocks: int, waits: bool) -> bytes:
        rest = b"".join(slot.encoded() for slot in self.slots)
        rest += b"".join(struct.pack("d" if isinstance(each, float) else "q", each) for each in self.attributes)
        rest += bytes(-len(rest) % 16)
        sizes = 32 + len(rest), self.rows, blocks, self.fault
        kind = core.CUDA_INSTRUCTIONS.index(self.kind)
        return struct.pack("4i5h6x", *sizes, kind, self.function, self.is_double, len(self.slots), waits) + rest


_CHANGING = ("update", "blend", "merge", "place_rows")


class Gemm(NamedTuple):
    """c = a @ b by cuBLAS, or with `adds` c += a @ b. A slot holds the matrix before it is transposed."""

    a: Slot
    b: Slot
    c: Slot
    sizes: tuple[int, int, int]  # c's rows and columns, and the depth
    transposes: tuple[bool, bool]
    adds: bool
    tf32: bool

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.a, self.b, self.c

    def command(self) -> core.Gemm:
        operands = (n for x in self.slots for n in (x.address(), x.row_bytes // x.dtype.itemsize or x.width))
        return core.Gemm(native_dtype(self.c.dtype), self.tf32, *self.transposes, self.adds, *self.sizes, *operands)


class StridedCopy(NamedTuple):
    """Copies an array of any strides into a slot."""

    source: DeviceArray
    target: Slot

    @property
    def slots(self) -> tuple[Slot, ...]:
        return (self.target,)


Work = Instruction | Gemm | StridedCopy
