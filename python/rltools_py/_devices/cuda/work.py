"""What a program is lowered to: instructions, the commands that are none, and stages and loops of both."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cuda.gpu import conversion
from rltools_py._devices.cuda.instructions import Instruction, Slot
from rltools_py._native import core, native_dtype


class Gemm(NamedTuple):
    """c = a @ b by cuBLAS, or with `adds` c += a @ b. A slot holds the matrix before it is transposed."""

    a: Slot
    b: Slot
    c: Slot
    sizes: tuple[int, int, int]  # c's rows and columns, and the depth
    transposes: tuple[bool, bool]
    adds: bool
    tf32: bool
    batch: int = 1  # of matrices that lie one after another

    @property
    def slots(self) -> Sequence[Slot]:
        return self.a, self.b, self.c

    def command(self) -> core.Gemm:
        operands = (n for x in self.slots for n in (x.address(), x.row_bytes // x.dtype.itemsize or x.width))
        options = native_dtype(self.c.dtype), self.tf32, *self.transposes, self.adds
        return core.Gemm(*options, self.batch, *self.sizes, *operands)


class StridedCopy(NamedTuple):
    """Copies an array of any strides into a slot, or with `writes` out of one."""

    array: DeviceArray
    slot: Slot
    writes: bool = False

    @property
    def slots(self) -> Sequence[Slot]:
        return (self.slot,)

    def command(self) -> core.Conversion:
        dense = DeviceArray(self.array._device, None, self.slot.address(), self.array.shape, self.array.dtype)
        return conversion(dense, self.array) if self.writes else conversion(self.array, dense)


class Gae(NamedTuple):
    """`arrays` are those of `Advantages` in bindings/cuda/interface.h, and None where one is absent."""

    layout: core.Layout
    rows: int
    steps: int
    arrays: Sequence[Slot | None]
    gamma: Slot
    lam: Slot

    @property
    def slots(self) -> Sequence[Slot]:
        return [*filter(None, self.arrays), self.gamma, self.lam]

    def command(self) -> core.Advantages:
        sizes = native_dtype(self.slots[0].dtype), self.layout, self.rows, self.steps
        addresses = [slot.address() if slot else 0 for slot in self.arrays]
        return core.Advantages(*sizes, *addresses, 0, 0, 0, self.gamma.address(), self.lam.address())  # type: ignore[call-arg]


Command = Gemm | StridedCopy | Gae


@dataclasses.dataclass(eq=False)
class TiledStage:
    """Work on the same rows, each of which follows from that row of the inputs. `after` runs when it is complete."""

    rows: int
    work: list["Work"]
    after: list["Work"]


@dataclasses.dataclass(eq=False)
class Repeated:
    """Work that runs `count` times. With `in_steps`, its slots move on by their `step_bytes` each time."""

    work: list["Work"]
    count: int
    in_steps: bool


Work = Instruction | Command | TiledStage | Repeated


def slots_of(works: Sequence[Work]) -> Iterator[Slot]:
    for work in works:
        if isinstance(work, TiledStage):
            yield from slots_of([*work.work, *work.after])
        else:
            yield from slots_of(work.work) if isinstance(work, Repeated) else work.slots
