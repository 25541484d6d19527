"""Instructions, as bindings/cuda/instruction.cuh reads them, and the matrices that they work on."""

import dataclasses
import enum
import struct
from collections.abc import Sequence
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
    def span(self) -> tuple[int, int] | None:
        """Its first address and its end, if it has memory in the GPU's."""
        if self.at is None or self.space is not Space.GLOBAL:
            return None
        return self.at, self.at + (self.rows - 1) * self.row_bytes + self.width * self.dtype.itemsize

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
    own_rows: int = 0  # if they are one step's share of the matrix's
    step_bytes: int = 0
    own_dtype: np.dtype[Any] | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.matrix.dtype if self.own_dtype is None else self.own_dtype

    @property
    def rows(self) -> int:
        return self.own_rows or self.matrix.rows

    @property
    def row_bytes(self) -> int:
        return self.matrix.row_bytes if self.follows_rows and self.own_row_bytes else self.own_row_bytes

    def columns(self, first: int, count: int) -> "Slot":
        return self._replace(first=self.first + first, width=count)

    def as_rows(self, width: int) -> "Slot":
        """All of a dense matrix, in rows of another width."""
        rows = self.matrix.rows * self.matrix.width // width
        return Slot(self.matrix, 0, width, width * self.dtype.itemsize, False, rows)

    @property
    def flat(self) -> "Slot":
        return self.as_rows(self.matrix.rows * self.matrix.width)._replace(own_row_bytes=0)

    def as_dtype(self, dtype: np.dtype[Any]) -> "Slot":
        """The same bytes."""
        width = self.width * self.dtype.itemsize // dtype.itemsize
        return self._replace(width=width, own_row_bytes=self.row_bytes, follows_rows=False, own_dtype=dtype)

    def in_steps(self, rows: int, *, reverse: bool = False) -> "Slot":
        """So many of a dense matrix's rows at each step of a loop."""
        first, sign = ((self.rows - rows) * self.width, -1) if reverse else (0, 1)
        row_bytes = self.width * self.dtype.itemsize
        return Slot(self.matrix, first, self.width, row_bytes, False, rows, sign * rows * row_bytes)

    def address(self) -> int:
        assert self.matrix.at is not None
        return self.matrix.at + self.first * self.dtype.itemsize

    def meets(self, other: "Slot") -> bool:
        """Whether they may share memory. Ask before the matrices are laid out."""
        ours, theirs = self.matrix, other.matrix
        if ours is theirs:
            overlap = self.first < other.first + other.width and other.first < self.first + self.width
            return overlap or not (self.follows_rows and other.follows_rows)
        if ours.span is None or theirs.span is None:
            return False
        (start, end), (other_start, other_end) = ours.span, theirs.span
        if start >= other_end or other_start >= end or ours.row_bytes != theirs.row_bytes:
            return start < other_end and other_start < end
        gap = (other_start - start) % ours.row_bytes  # as between two columns of a replay buffer
        return gap < ours.width * ours.dtype.itemsize or gap + theirs.width * theirs.dtype.itemsize > ours.row_bytes

    def encoded(self) -> bytes:
        matrix, dtype = self.matrix, native_dtype(self.dtype).value
        assert matrix.space is not Space.ARGUMENT or not self.first
        is_all_partial_sums = matrix.space is Space.PARTIAL and self.follows_rows
        space = Space.GLOBAL if is_all_partial_sums else matrix.space
        step_bytes = self.step_bytes or matrix.step_bytes
        return struct.pack("Qqiiii", self.address(), step_bytes, self.row_bytes, self.width, dtype, space)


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
    has_own_kernel: bool = False

    @property
    def writes(self) -> Sequence[Slot]:
        return self.slots[-1:] if self.written is None else self.written

    @property
    def is_product(self) -> bool:
        return self.kind.startswith("dense")

    def encoded(self, blocks: int, waits: bool) -> bytes:
        rest = b"".join(slot.encoded() for slot in self.slots)
        rest += b"".join(struct.pack("d" if isinstance(each, float) else "q", each) for each in self.attributes)
        rest += bytes(-len(rest) % 16)
        sizes = 32 + len(rest), self.rows, blocks, self.fault
        kind = core.CUDA_INSTRUCTIONS.index(self.kind)
        return struct.pack("4i5h6x", *sizes, kind, self.function, self.is_double, len(self.slots), waits) + rest
