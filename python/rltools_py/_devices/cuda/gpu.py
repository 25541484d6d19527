"""A GPU: its memory, its events and graphs, and the errors that its kernels report."""

import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import templates
from rltools_py._devices.cuda import driver
from rltools_py._devices.interface import Accelerator, Shape, StridedMemory
from rltools_py._native import core

DEFAULT_STREAM = 0
_NO_WAIT, _LEGACY_STREAM = -1, 1  # as DLPack names streams

_opened: "dict[int, Gpu]" = {}
_opening = threading.Lock()


def library(call: str, index: int) -> core.Instantiation:
    return _compile.load(templates.cuda_library(driver.architecture(call, index)))


class Gpu(Accelerator):
    """The half of the device that manages memory. Its work is queued on the default stream."""

    kind, dlpack_types = "cuda", (2, 13)  # the second is managed memory

    def __init__(self, native: core.Gpu, index: int) -> None:
        super().__init__(index)
        self.native = native
        self._faults: dict[tuple[type[Exception], str], int] = {}
        self._borrowed: deque[tuple[CudaEvent, object]] = deque()

    @classmethod
    def open(cls, call: str, index: int) -> "Gpu":
        with _opening:
            if index not in _opened:
                _opened[index] = cls(core.Gpu(library(call, index), index), index)
        return _opened[index]

    @classmethod
    def is_in_use(cls) -> bool:
        return bool(_opened)

    def allocate(self, size: int, *, pinned: bool = False) -> "CudaAllocation":
        return CudaAllocation(self, size, pinned)

    def upload(self, address: int, source: Array) -> None:
        self.native.upload(address, source)

    def download(self, target: Array, address: int) -> None:
        self.native.download(target, address)

    def zero(self, address: int, size: int) -> None:
        self.native.clear(address, size)

    def copy(
        self, source: StridedMemory, target: StridedMemory, rows: StridedMemory | None = None, not_flags: str = ""
    ) -> None:
        fault = self.fault(not_flags) if not_flags else 0
        self.native.run(conversion(source, target, 0 if rows is None else rows._address, fault), DEFAULT_STREAM)

    def event(self) -> "CudaEvent":
        return CudaEvent(self)

    def export(self, array: StridedMemory, stream: int | None) -> None:
        if stream is not None and (not isinstance(stream, int) or stream == 0 or not _NO_WAIT <= stream < 2**64):
            raise _checks.wrong_value("DeviceArray.__dlpack__", "stream", stream, "None, -1, 1, 2 or a stream's handle")
        if stream not in (None, _LEGACY_STREAM):
            array._owner.is_shared = True
            if stream != _NO_WAIT:
                event = self.event().mark()
                self.native.make_wait(stream, event.handle)

    def borrow(self, array: Any) -> tuple[object, core.Imported]:
        """The array's producer makes our stream wait for its own work."""
        owner = _Borrowed(self, array.__dlpack__(stream=_LEGACY_STREAM))
        return owner, owner.native

    def fault(self, message: str, kind: type[Exception] = ValueError) -> int:
        """The number by which a kernel reports that error."""
        return self._faults.setdefault((kind, message), len(self._faults) + 1)

    def check(self) -> None:
        if number := self.native.fault:
            self.native.forget_fault()
            self.failures += 1
            kind, message = list(self._faults)[number - 1]
            raise kind(f"{message} This was in an earlier call on {self.name}, where no component has changed since.")

    def keep_until_done(self, owner: object) -> None:
        """Keeps another library's memory for the work that is queued, and lets go of what is done with."""
        while self._borrowed and self.native.is_done(self._borrowed[0][0].handle):
            self._borrowed.popleft()
        self._borrowed.append((self.event().mark(), owner))


class _Borrowed:
    """Another library's memory. That may reuse it as soon as we let go, whatever we have queued."""

    def __init__(self, gpu: Gpu, capsule: Any) -> None:
        self._gpu, self.native = gpu, core.Imported(capsule)

    def __del__(self) -> None:
        self._gpu.keep_until_done(vars(self).get("native"))


class CudaAllocation:
    address = 0
    is_shared = False  # with a stream of another library's, whose work we cannot follow

    def __init__(self, gpu: Gpu, size: int, pinned: bool) -> None:
        if size >= 2**60:
            raise MemoryError(f"{size:,} bytes do not fit on {gpu}.")
        self._native, self._is_pinned = gpu.native, pinned
        self.address = gpu.native.allocate(max(size, 1), pinned)

    def __del__(self) -> None:
        if self.is_shared:
            self._native.wait(0)
        if self.address:
            self._native.release(self.address, self._is_pinned)


class CudaEvent:
    def __init__(self, gpu: Gpu) -> None:
        self._native, self.handle = gpu.native, 0

    def mark(self) -> "CudaEvent":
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

    def __init__(self, gpu: Gpu, commands: Sequence[Any], kept: object) -> None:
        self._gpu, self._kept = gpu, kept
        self._handle = gpu.native.record(commands) if commands else 0

    def replay(self) -> None:
        self._gpu.check()
        if self._handle:
            self._gpu.native.replay(self._handle)

    def __del__(self) -> None:
        if self._handle:
            self._gpu.native.drop_graph(self._handle)


def conversion(source: StridedMemory, target: StridedMemory, rows: int = 0, fault: int = 0) -> core.Conversion:
    """The command that copies one to the other: with the address of `rows`, those of its first axis."""
    axes = [axis for axis, size in enumerate(target.shape) if size != 1 or (rows and not axis)]
    if len(axes) > core.CUDA_AXES:
        raise ValueError(f"An array of shape {target.shape} has more than {core.CUDA_AXES} axes, too many for a GPU.")

    def listed(numbers: Shape) -> list[int]:
        return [numbers[axis] for axis in axes] + [0] * (core.CUDA_AXES - len(axes))

    def strided(x: StridedMemory) -> core.Strided:
        return core.Strided(x._address, x.dtype.kind, x.dtype.itemsize, listed(x._strides))

    return core.Conversion(strided(source), strided(target), len(axes), listed(target.shape), rows, fault)
