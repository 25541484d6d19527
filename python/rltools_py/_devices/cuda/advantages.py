"""GAE on a GPU's arrays. Nothing here waits for it: numbers that are wrong are reported by a later call."""

import sys
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._devices import array
from rltools_py._devices.array import BFLOAT16, DeviceArray
from rltools_py._devices.cuda.gpu import DEFAULT_STREAM, Gpu, conversion
from rltools_py._devices.cuda.instructions import MOST_NUMBERS
from rltools_py._devices.interface import Shape, mixed_devices
from rltools_py._native import core, native_dtype

_ON_THE_HOST_TOO = ("cu_seqlens", "bootstrap")
_BAD_OFFSETS = "cu_seqlens must run from 0 to len(rewards), and never fall."


class _DlpackArrays:
    """Reads the arguments by DLPack, and gives results of the kind that `like` is. It works on our own stream."""

    def __init__(self, call: str, gpu: Gpu, like: Any) -> None:
        self.call, self.gpu, self._like, self.stream = call, gpu, like, DEFAULT_STREAM

    def read(self, name: str, value: Any) -> DeviceArray:
        if (index := self.gpu.index_of(value)) is None:
            return array.uploaded(self.gpu, _checks.array(self.call, name, value))
        return array.imported(self.call, name, value, self.gpu.open(self.call, index))

    def is_on_a_gpu(self, value: object) -> bool:
        return self.gpu.index_of(value) is not None

    def empty(self, shape: Shape, dtype: Any) -> DeviceArray:
        return array.empty(self.gpu, shape, dtype)

    def result(self, made: DeviceArray) -> Any:
        if hasattr(self._like, "__array_namespace__"):
            return self._like.__array_namespace__().from_dlpack(made)
        library = sys.modules[type(self._like).__module__.partition(".")[0]]
        return getattr(library, "from_dlpack", lambda same: same)(made)

    def take(self, name: str, value: Any, dtype: Any, shape: Shape | None = None) -> DeviceArray:
        """Dense, and of that dtype."""
        if name not in _ON_THE_HOST_TOO and not self.is_on_a_gpu(value):
            raise mixed_devices(self.call, name, "cpu", "rewards", self.gpu)
        given = self.read(name, value)
        if given._device is not self.gpu:
            raise mixed_devices(self.call, name, given._device, "rewards", self.gpu)
        if name == "cu_seqlens" and given.dtype.kind not in "iu":
            raise TypeError(f"{self.call}: {name} has dtype {given.dtype}, expected integers.")
        if shape not in (None, given.shape):
            raise ValueError(f"{self.call}: {name} has shape {given.shape}, expected {shape}.")
        if given.dtype == dtype and given._is_dense:
            return given
        made = self.empty(given.shape, dtype)
        self.copy(given, made, self.gpu.fault(f"{self.call}: {name} {array.NOT_FLAGS}"))
        return made

    def copy(self, source: DeviceArray, target: DeviceArray, fault: int = 0) -> None:
        self.gpu.native.run(conversion(source, target, fault=fault), self.stream)


class _TorchTensors(_DlpackArrays):
    """torch allocates, and the work goes on its current stream, so that it can be captured in a CUDA graph."""

    def __init__(self, call: str, gpu: Gpu, like: Any) -> None:
        super().__init__(call, gpu, like)
        self._torch = sys.modules["torch"]
        self.stream = self._torch.cuda.current_stream(self.gpu.index).cuda_stream

    def read(self, name: str, value: Any) -> DeviceArray:
        if not self._torch.is_tensor(value):
            is_there = self.is_on_a_gpu(value)
            value = (
                self._torch.from_dlpack(value)
                if is_there
                else self._torch.tensor(_checks.array(self.call, name, value))
            )
        if value.is_complex():
            raise _checks.wrong_type(self.call, name, value, "real numbers")
        tensor = value if value.is_cuda else value.to(self._like.device)
        kind = str(tensor.dtype).removeprefix("torch.")
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        gpu, dtype = self.gpu.open(self.call, tensor.device.index), BFLOAT16 if kind == "bfloat16" else kind
        return DeviceArray(gpu, tensor, tensor.data_ptr(), tuple(tensor.shape), dtype, strides)

    def empty(self, shape: Shape, dtype: Any) -> DeviceArray:
        return self.read("", self._like.new_empty(shape, dtype=getattr(self._torch, np.dtype(dtype).name)))

    def result(self, made: DeviceArray) -> Any:
        return made._owner


def _operands(
    arrays: _DlpackArrays, layout: core.Layout, rewards: DeviceArray, given: list[Any]
) -> tuple[int, int, list[Any]]:
    """The rows, the steps, and the arrays of rl::Gae after the rewards."""
    values, first, second, final_values, mask = given
    call, take, shape, dtype = arrays.call, arrays.take, rewards.shape, rewards.dtype
    if len(shape) not in {core.Layout.TIME_FIRST: (1, 2), core.Layout.PACKED: (1,)}.get(layout, (2,)):
        raise ValueError(f"{call}: rewards has shape {shape}, which is the wrong number of axes.")
    if layout == core.Layout.PACKED:
        offsets = take("cu_seqlens", first, np.int64)
        if offsets.ndim != 1 or len(offsets) < (2 if rewards.size else 1):
            raise ValueError(f"{call}: cu_seqlens has shape {offsets.shape}, expected one more entry than sequences.")
        rows = len(offsets) - 1
        taken = take("values", values, dtype, (shape[0] + rows,)), take("bootstrap", second, bool, (rows,))
        return rows, shape[0], [*taken, None, None, None, offsets]
    if layout != core.Layout.TIME_FIRST:
        longer, name = (shape[0], shape[1] + 1), "done" if layout == core.Layout.OVERLAPPED else "on_reset"
        flags = take(name, first, bool, longer), take("truncated", second, bool, longer)
        return shape[0], shape[1], [take("values", values, dtype, longer), *flags, None, None, None]
    needed = take("values", values, dtype, (shape[0] + 1, *shape[1:])), take("terminated", first, bool, shape)
    optional = (("truncated", second, bool), ("final_values", final_values, dtype), ("mask", mask, bool))
    return (
        (*shape, 1)[1],
        shape[0],
        [*needed, *(x if x is None else take(n, x, kind, shape) for n, x, kind in optional), None],
    )


def gae(call: str, gpu: Gpu, layout: core.Layout, *arguments: Any) -> tuple[Any, Any]:
    """Takes what the extension's `gae` takes."""
    like, *given, out, gamma, lam = arguments
    rates = _checks.real(call, "gamma", gamma, 0, 1), _checks.real(call, "lam", lam, 0, 1)
    is_tensor = isinstance(like, getattr(sys.modules.get("torch"), "Tensor", ()))
    arrays = (_TorchTensors if is_tensor else _DlpackArrays)(call, gpu, like)
    arrays.gpu.check()
    is_double = any(arrays.read(name, x).dtype == np.float64 for name, x in (("rewards", like), ("values", given[0])))
    rewards = arrays.take("rewards", like, np.float64 if is_double else np.float32)
    if rewards.size > MOST_NUMBERS - 2 * core.CUDA_CHUNK:
        raise ValueError(f"{call}: rewards has shape {rewards.shape}, expected under 2**31 numbers on a GPU.")
    rows, steps, operands = _operands(arrays, layout, rewards, given)
    targets = [
        arrays.read("out", x) if arrays.is_on_a_gpu(x) else None
        for x in (() if out is None else _checks.pair(call, "out", out))
    ]
    if any(x is None or (x.shape, x.dtype, x._device) != (rewards.shape, rewards.dtype, arrays.gpu) for x in targets):
        raise ValueError(f"{call}: out must hold two arrays like the results: {rewards!r}.")

    results = [arrays.empty(rewards.shape, rewards.dtype) for _ in range(2)]
    chunks = arrays.empty((rewards.size // core.CUDA_CHUNK + 1, 2), rewards.dtype)
    problem = "final_values is None, expected an array, since a step is truncated."
    fault = arrays.gpu.fault(f"{call}: {_BAD_OFFSETS if layout == core.Layout.PACKED else problem}")
    addresses = (0 if x is None else x._address for x in (rewards, *operands, *results, chunks))
    if rewards.size:
        command = core.Advantages(native_dtype(rewards.dtype), layout, rows, steps, *addresses, *rates, fault, 0, 0)  # type: ignore[call-arg]
        arrays.gpu.native.run(command, arrays.stream)
    for made, target in zip(results, targets, strict=False):
        assert target is not None
        arrays.copy(made, target)
    return (arrays.result(results[0]), arrays.result(results[1])) if out is None else (out[0], out[1])
