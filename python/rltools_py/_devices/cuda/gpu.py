"""A GPU: its memory, its events and graphs, and the errors that its kernels report."""

import contextlib
import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import cuda_toolkit, templates
from rltools_py._devices.cuda import driver
from rltools_py._devices.interface import DLPACK_TYPE_CODES, Accelerator, Layout, Shape, StridedMemory
from rltools_py._native import core

DEFAULT_STREAM = 0
_NO_WAIT, _LEGACY_STREAM = -1, 1  # as DLPack names streams

Item = TypeVar("Item")
_opened: "dict[int, Gpu]" = {}
_opening = threading.Lock()


def library(call: str, index: int) -> core.Instantiation:
    architecture = driver.architecture(call, index)
    return _compile.load(templates.cuda_library(architecture, cuda_toolkit.choose(architecture, driver.version(call))))


def _drained(queue: deque[Item]) -> Iterator[Item]:
    with contextlib.suppress(IndexError):  # another thread may take the last one
        while True:
            yield queue.popleft()


class Gpu(Accelerator):
    """The half of the device that manages memory. Its work is queued on the default stream.

    A finalizer may run while another library captures a CUDA graph, which a call of CUDA would break. So finalizers
    only queue what is to be freed, and our next call frees it.
    """

    kind, dlpack_types = "cuda", (2, 13)  # the second is managed memory

    def __init__(self, native: core.Gpu, index: int) -> None:
        super().__init__(index)
        self.native = native
        self._faults: dict[tuple[type[Exception], str], int] = {}
        self._borrowed: deque[tuple[CudaEvent, object]] = deque()  # each with the last work that may use it
        self.to_free: deque[tuple[Callable[[], None], bool]] = deque()  # and whether other streams may use it
        self.to_return: deque[object] = deque()

    @classmethod
    def open(cls, call: str, index: int) -> "Gpu":
        with _opening:
            if index not in _opened:
                _opened[index] = cls(core.Gpu(library(call, index), index), index)
        return _opened[index]

    @classmethod
    def is_in_use(cls) -> bool:
        return bool(_opened)

    @classmethod
    def index_of(cls, value: Any) -> int | None:
        if hasattr(value, "__dlpack_device__"):
            kind, index = value.__dlpack_device__()
            return index if kind in cls.dlpack_types else None
        interface = getattr(value, "__cuda_array_interface__", None)
        return interface and driver.index_of_address(interface["data"][0])

    def free_garbage(self) -> None:
        if self.to_free:
            dead = list(_drained(self.to_free))
            if any(is_shared for _, is_shared in dead):
                self.native.join_streams()
            for free, _ in dead:
                free()
        while self._borrowed and self.native.is_done(self._borrowed[0][0].handle):
            self._borrowed.popleft()
        if self.to_return:
            owners = list(_drained(self.to_return))
            self._borrowed.append((self.event().mark(), owners))

    def allocate(self, size: int, *, pinned: bool = False) -> "CudaAllocation":
        self.free_garbage()
        return CudaAllocation(self, size, pinned)

    def upload(self, address: int, source: Array) -> None:
        self.native.upload(address, source)

    def download(self, target: Array, address: int) -> None:
        self.free_garbage()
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

    def borrow(self, array: Any) -> tuple[object, Layout | None]:
        if not hasattr(array, "__dlpack__"):
            return self._borrow_by_interface(array)
        torch = sys.modules.get("torch")  # which exports only from its current device
        with torch.cuda.device(self.index) if torch and isinstance(array, torch.Tensor) else contextlib.nullcontext():
            imported = core.Imported(array.__dlpack__(stream=_LEGACY_STREAM))  # it makes our stream wait for its own
        address, shape, strides, code, bits, lanes = imported.layout()
        kind = next((kind for kind, number in DLPACK_TYPE_CODES.items() if number == code), None)
        if kind is None or lanes != 1 or bits not in (8, 16, 32, 64):
            return imported, None
        in_bytes = tuple(each * bits // 8 for each in strides)
        return _Borrowed(self, imported), Layout(address, tuple(shape), np.dtype(f"{kind}{bits // 8}"), in_bytes)

    def _borrow_by_interface(self, array: Any) -> tuple[object, Layout | None]:
        given = array.__cuda_array_interface__
        dtype, strides, stream = np.dtype(given["typestr"]), given.get("strides"), given.get("stream")
        if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative or given.get("mask") is not None:
            return array, None
        if stream not in (None, _LEGACY_STREAM):
            event = self.event().mark(stream)
            self.native.make_wait(DEFAULT_STREAM, event.handle)
        return _Borrowed(self, array), Layout(
            given["data"][0], tuple(given["shape"]), dtype, strides and tuple(strides)
        )

    def fault(self, message: str, kind: type[Exception] = ValueError) -> int:
        """The number by which a kernel reports that error."""
        return self._faults.setdefault((kind, message), len(self._faults) + 1)

    def check(self) -> None:
        if number := self.native.fault:
            self.native.forget_fault()
            self.failures += 1
            kind, message = list(self._faults)[number - 1]
            raise kind(f"{message} This was in an earlier call on {self.name}, where no component has changed since.")


class _Borrowed:
    """Another library's memory. That may reuse it as soon as we let go, whatever we have queued."""

    def __init__(self, gpu: Gpu, owner: object) -> None:
        self._gpu, self._owner = gpu, owner

    def __del__(self) -> None:
        self._gpu.to_return.append(self._owner)


class CudaAllocation:
    address = 0
    is_shared = False  # with a stream of another library's

    def __init__(self, gpu: Gpu, size: int, pinned: bool) -> None:
        if size >= 2**60:
            raise MemoryError(f"{size:,} bytes do not fit on {gpu}.")
        self._gpu, self.address = gpu, gpu.native.allocate(max(size, 1), pinned)
        self._free = functools.partial(gpu.native.release, self.address, max(size, 1), pinned)

    def __del__(self) -> None:
        if self.address:
            self._gpu.to_free.append((self._free, self.is_shared))


class CudaEvent:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self.handle = gpu, 0

    def mark(self, stream: int = DEFAULT_STREAM) -> "CudaEvent":
        self.handle = self._gpu.native.mark(stream, self.handle)
        self._drop = functools.partial(self._gpu.native.drop_event, self.handle)
        return self

    def wait(self) -> None:
        self._gpu.native.wait(self.handle)

    def __del__(self) -> None:
        if self.handle:
            self._gpu.to_free.append((self._drop, False))


class Replayed(NamedTuple):
    """Commands that are a graph of their own, which is launched so many times."""

    commands: list[Any]
    times: int


class _RecordedGraph:
    _handle = 0

    def __init__(self, gpu: Gpu, commands: Sequence[Any]) -> None:
        self._gpu, self._handle = gpu, gpu.native.record(commands)
        self._drop = functools.partial(gpu.native.drop_graph, self._handle)

    def replay(self) -> None:
        self._gpu.native.replay(self._handle)

    def __del__(self) -> None:
        if self._handle:
            self._gpu.to_free.append((self._drop, False))


class Recording:
    """Commands as CUDA graphs. `kept` owns the memory that they name."""

    def __init__(self, gpu: Gpu, commands: Sequence[Any], kept: object = None) -> None:
        self._gpu, self._kept = gpu, kept
        self._parts: list[tuple[Recording | _RecordedGraph, int]] = []
        for are_loops, group in itertools.groupby(commands, lambda each: isinstance(each, Replayed)):
            if are_loops:
                self._parts += [(Recording(gpu, loop.commands), loop.times) for loop in group]
            else:
                self._parts.append((_RecordedGraph(gpu, list(group)), 1))

    def replay(self) -> None:
        self._gpu.check()
        self._gpu.free_garbage()
        for part, times in self._parts:
            for _ in range(times):
                part.replay()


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
