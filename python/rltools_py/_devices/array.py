"""Arrays on an accelerator."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices.interface import DLPACK_TYPE_CODES, Accelerator, Shape, StridedMemory, mixed_devices
from rltools_py._native import core

BFLOAT16 = np.dtype("V2")  # only until it is converted
_DLPACK_CPU, _ANY_STREAM = 1, -1
NOT_FLAGS = "holds other numbers, expected bools, or 0 and 1."


def _dense_strides(shape: Shape, dtype: np.dtype[Any]) -> Shape:
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray(StridedMemory):
    """An array on a GPU. Components that are there give these as their views and results.

    It has no arithmetic outside `rlt.jit`. Integers and slices index it as views, which can be assigned to. Other
    libraries see the same memory, by DLPack or by `__cuda_array_interface__`. `numpy()`, `np.asarray` and `float()`
    wait for the GPU, and copy to the host.

    Args:
        dtype: "float32" or "float64".
    """

    shape: Shape
    dtype: np.dtype[Any]
    _host_view: Array | None = None  # set if it is a component's, since a trace names the host's memory

    def __init__(
        self, card: Accelerator, owner: Any, address: int, shape: Shape, dtype: Any, strides: Shape | None = None
    ) -> None:
        self._device, self._owner, self._address, self.shape, self.dtype = (
            card,
            owner,
            address,
            shape,
            np.dtype(dtype),
        )
        self._strides = _dense_strides(shape, self.dtype) if strides is None else strides

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return self._device.name

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def _is_dense(self) -> bool:
        axes = zip(self.shape, self._strides, _dense_strides(self.shape, self.dtype), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes) or not self.size

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A DeviceArray of shape () has no length.")
        return self.shape[0]

    def _viewed(self, function: Callable[[Array], Array]) -> "DeviceArray":
        """NumPy computes the view, on an array whose memory it never reads."""
        like = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self._strides)
        view = function(like)
        address = self._address + view.ctypes.data - like.ctypes.data
        return DeviceArray(self._device, self._owner, address, view.shape, self.dtype, view.strides)

    def __getitem__(self, key: Any) -> "DeviceArray":
        keys = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(k, int | np.integer | slice | type(...) | None) and type(k) is not bool for k in keys):
            raise TypeError(f"A DeviceArray was indexed by {key!r}, expected integers and slices. See rlt.jit.")
        return self._viewed(lambda like: like[keys if ... in keys else (*keys, ...)])

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        source = to_device("DeviceArray", "the value", value, self._device, self.dtype)
        self._device.copy(source._viewed(lambda x: np.broadcast_to(x, target.shape)), target)

    def reshape(self, *shape: Any) -> "DeviceArray":
        """Gives the numbers another shape, as NumPy's `reshape` does.

        Args:
            *shape: The new sizes, of which one may be -1.

        Returns:
            A view, or a copy if the array is strided.
        """
        return (self if self._is_dense else self.copy())._viewed(lambda like: like.reshape(*shape))

    def copy(self) -> "DeviceArray":
        """An array with memory of its own, on the same GPU."""
        return converted(self, self.dtype)

    def numpy(self) -> Array:
        """A copy on the host. It waits for the GPU, and raises an error that an earlier call has met there."""
        result, dense = np.empty(self.shape, self.dtype), self if self._is_dense else self.copy()
        self._device.download(result, dense._address)
        self._device.check()
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"A DeviceArray is on {self.device}, and NumPy can only have a copy.")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __reduce__(self) -> Any:
        return np.asarray, (self.numpy(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "DeviceArray":
        return self.copy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_types[0], self._device.index

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != _DLPACK_CPU or copy is False:
                raise BufferError(f"A DeviceArray is on {self.device}, and cannot be shared with device {dl_device}.")
            return self.numpy().__dlpack__()
        array = self.copy() if copy else self
        self._device.export(array, stream)
        size = self.dtype.itemsize
        layout = (
            array.shape,
            [stride // size for stride in array._strides],
            DLPACK_TYPE_CODES[self.dtype.kind],
            8 * size,
        )
        return core.exported(array, array._address, *layout, self._device.index).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._device.export(self, _ANY_STREAM)
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": None if self._is_dense else self._strides}
        return layout | {"data": (self._address if self.size else 0, False), "stream": 1, "version": 3}

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype.name}, device={self.device!r})"


class LazyDeviceArray(DeviceArray):
    """An array whose length depends on work on the GPU. It is made when it is first looked at."""

    def __init__(self, make: Callable[[], DeviceArray]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_make" not in vars(self):
            raise AttributeError(name)
        vars(self).update(vars(self._make()))
        del self._make
        return getattr(self, name)


def empty(device: Accelerator, shape: Shape, dtype: Any, *, pinned: bool = False) -> DeviceArray:
    memory = device.allocate(math.prod(shape) * np.dtype(dtype).itemsize, pinned=pinned)
    return DeviceArray(device, memory, memory.address, shape, dtype)


def zeros(device: Accelerator, shape: Shape, dtype: Any) -> DeviceArray:
    made = empty(device, shape, dtype)
    device.zero(made._address, made.size * made.dtype.itemsize)
    return made


def pinned(device: Accelerator, shape: Shape, dtype: Any) -> tuple[Array, DeviceArray]:
    """The host's memory, as the host sees it and as kernels do."""
    made = empty(device, shape, dtype, pinned=True)
    return core.bytes_at(made, made._address, made.size * made.dtype.itemsize).view(dtype).reshape(shape), made


def uploaded(device: Accelerator, array: Array) -> DeviceArray:
    made = empty(device, array.shape, array.dtype)
    device.upload(made._address, np.ascontiguousarray(array))
    return made


def converted(source: DeviceArray, dtype: Any, rows: DeviceArray | None = None, not_flags: str = "") -> DeviceArray:
    """A dense copy. `Accelerator.copy` describes the options."""
    made = empty(source._device, source.shape if rows is None else (len(rows), *source.shape[1:]), dtype)
    source._device.copy(source, made, rows, not_flags)
    return made


def imported(call: str, name: str, value: Any, device: Accelerator) -> DeviceArray:
    """Any library's array that is on that device, with no copy."""
    if isinstance(value, DeviceArray):
        return value
    owner, layout = device.borrow(value.detach() if getattr(value, "requires_grad", False) else value)
    if layout is None:
        raise _checks.wrong_type(call, name, value, "real numbers")
    made = DeviceArray(device, owner, *layout)
    return converted(made, np.float32) if made.dtype == BFLOAT16 else made


def to_device(call: str, name: str, value: Any, device: Accelerator, dtype: Any) -> DeviceArray:
    """An argument as a dense array of that dtype. One that is so already is not copied."""
    not_flags = f"{call}: {name} {NOT_FLAGS}" if np.dtype(dtype).kind == "b" else ""
    if (index := device.index_of(value)) is None:
        host = _checks.array(call, name, value)
        if not_flags and host.dtype.kind != "b" and not ((host == 0) | (host == 1)).all():
            raise ValueError(not_flags)
        with np.errstate(over="ignore"):
            return uploaded(device, host.astype(dtype, copy=False))
    if index != device.index:
        raise mixed_devices(call, name, f"{device.kind}:{index}", "the others", device)
    given = imported(call, name, value, device)
    return given if given.dtype == dtype and given._is_dense else converted(given, dtype, not_flags=not_flags)
