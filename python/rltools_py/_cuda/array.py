"""Arrays on a GPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._cuda.card import DEFAULT_STREAM, Card, Event, Memory, mixed, open_card
from rltools_py._native import core

Shape = tuple[int, ...]
BFLOAT16 = np.dtype("V2")  # only until it is converted
_CPU, _CUDA, _MANAGED = 1, 2, 13  # DLPack's devices
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}  # its types
_NO_WAIT, _LEGACY_STREAM = -1, 1  # and its streams
_NO_FLAGS = "holds other numbers, expected bools, or 0 and 1."


def _dense_strides(shape: Shape, dtype: np.dtype[Any]) -> Shape:
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray(_checks.OnDevice):
    """An array on a GPU: a view or a result of a component that is there. It has no arithmetic outside `rlt.jit`.

    `torch.from_dlpack`, and JAX's and CuPy's, see the same memory. `numpy()`, `np.asarray` and `float()` wait for the
    GPU, and copy to the host. Integers and slices index it as views, which can be assigned to.
    """

    shape: Shape
    dtype: np.dtype[Any]
    _host_view: Array | None = None  # if it is a component's. A trace knows it by that

    def __init__(
        self, card: Card, owner: Any, address: int, shape: Shape, dtype: Any, strides: Shape | None = None
    ) -> None:
        self._card, self._owner, self._address, self.shape, self.dtype = card, owner, address, shape, np.dtype(dtype)
        self._strides = _dense_strides(shape, self.dtype) if strides is None else strides

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return self._card.name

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
        """NumPy works out the view, on an array whose memory it never reads."""
        like = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self._strides)
        view = function(like)
        address = self._address + view.ctypes.data - like.ctypes.data
        return DeviceArray(self._card, self._owner, address, view.shape, self.dtype, view.strides)

    def __getitem__(self, key: Any) -> "DeviceArray":
        keys = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(k, int | np.integer | slice | type(...) | None) and type(k) is not bool for k in keys):
            raise TypeError(f"A DeviceArray was indexed by {key!r}, expected integers and slices. See rlt.jit.")
        return self._viewed(lambda like: like[keys if ... in keys else (*keys, ...)])

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        source = on_card("DeviceArray", "the value", value, self._card, self.dtype)
        self._card.native.run(conversion(source._viewed(lambda x: np.broadcast_to(x, target.shape)), target), 0)

    def reshape(self, *shape: Any) -> "DeviceArray":
        """As NumPy's: a view, unless the array is strided."""
        return (self if self._is_dense else self.copy())._viewed(lambda like: like.reshape(*shape))

    def copy(self) -> "DeviceArray":
        """An array with memory of its own, on the same GPU."""
        return converted(self, self.dtype)

    def numpy(self) -> Array:
        """A copy on the host. It waits for the GPU, and raises an error that an earlier call has met there."""
        result, dense = np.empty(self.shape, self.dtype), self if self._is_dense else self.copy()
        self._card.native.download(result, dense._address)
        self._card.check()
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
        return _CUDA, self._card.index

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if dl_device[0] != _CPU or copy is False:
                raise BufferError(f"A DeviceArray is on {self.device}, and cannot be shared with device {dl_device}.")
            return self.numpy().__dlpack__()
        if stream is not None and (not isinstance(stream, int) or stream == 0 or not _NO_WAIT <= stream < 2**64):
            raise _checks.wrong_value("DeviceArray.__dlpack__", "stream", stream, "None, -1, 1, 2 or a stream's handle")
        array = self.copy() if copy else self
        if stream not in (None, _LEGACY_STREAM):
            array._owner.is_shared = True
            if stream != _NO_WAIT:
                event = Event(self._card).mark()
                self._card.native.follow(stream, event.handle)
        size = self.dtype.itemsize
        layout = array.shape, [stride // size for stride in array._strides], _CODES[self.dtype.kind], 8 * size
        return core.exported(array, array._address, *layout, self._card.index).__dlpack__(max_version=max_version)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype.name}, device={self.device!r})"


class Pending(DeviceArray):
    """An array whose length depends on work on the GPU. It is made when it is first looked at."""

    def __init__(self, make: Callable[[], DeviceArray]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_make" not in vars(self):
            raise AttributeError(name)
        vars(self).update(vars(self._make()))
        del self._make
        return getattr(self, name)


def empty(card: Card, shape: Shape, dtype: Any, *, pinned: bool = False) -> DeviceArray:
    memory = Memory(card, math.prod(shape) * np.dtype(dtype).itemsize, pinned=pinned)
    return DeviceArray(card, memory, memory.address, shape, dtype)


def zeros(card: Card, shape: Shape, dtype: Any) -> DeviceArray:
    made = empty(card, shape, dtype)
    card.native.clear(made._address, made.size * made.dtype.itemsize)
    return made


def pinned(card: Card, shape: Shape, dtype: Any) -> tuple[Array, DeviceArray]:
    """The host's memory, as the host sees it and as kernels do."""
    made = empty(card, shape, dtype, pinned=True)
    return core.bytes_at(made, made._address, made.size * made.dtype.itemsize).view(dtype).reshape(shape), made


def uploaded(card: Card, array: Array) -> DeviceArray:
    made = empty(card, array.shape, array.dtype)
    card.native.upload(made._address, np.ascontiguousarray(array))
    return made


def conversion(source: DeviceArray, target: DeviceArray, rows: int = 0, fault: int = 0) -> core.Conversion:
    """The command that copies one to the other: with the address of `rows`, those of its first axis."""
    axes = [axis for axis, size in enumerate(target.shape) if size != 1 or (rows and not axis)]
    if len(axes) > core.CUDA_AXES:
        raise ValueError(f"An array of shape {target.shape} has more than {core.CUDA_AXES} axes, too many for a GPU.")

    def listed(numbers: Shape) -> list[int]:
        return [numbers[axis] for axis in axes] + [0] * (core.CUDA_AXES - len(axes))

    ends = (core.Strided(x._address, x.dtype.kind, x.dtype.itemsize, listed(x._strides)) for x in (source, target))
    return core.Conversion(*ends, len(axes), listed(target.shape), rows, fault)  # type: ignore[call-arg,arg-type]


def converted(source: DeviceArray, dtype: Any, rows: DeviceArray | None = None, fault: int = 0) -> DeviceArray:
    """A dense copy, perhaps of some `rows`."""
    made = empty(source._card, source.shape if rows is None else (len(rows), *source.shape[1:]), dtype)
    source._card.native.run(conversion(source, made, 0 if rows is None else rows._address, fault), DEFAULT_STREAM)
    return made


class _Borrowed:
    """Another library's memory. That may reuse it as soon as we let go, whatever we have queued."""

    def __init__(self, card: Card, capsule: Any) -> None:
        self._card, self.native = card, core.Imported(capsule)

    def __del__(self) -> None:
        self._card.keep_until_done(vars(self).get("native"))


def is_on_a_card(value: object) -> bool:
    return type(value) is not np.ndarray and getattr(value, "__dlpack_device__", lambda: (0,))()[0] in (_CUDA, _MANAGED)


def imported(call: str, name: str, value: Any) -> DeviceArray:
    """Any library's array on a GPU, with no copy. Its producer makes our stream wait for its own work."""
    if isinstance(value, DeviceArray):
        return value
    card = open_card(call, value.__dlpack_device__()[1])
    plain = value.detach() if getattr(value, "requires_grad", False) else value
    owner = _Borrowed(card, plain.__dlpack__(stream=_LEGACY_STREAM))
    address, shape, strides, code, bits, lanes = owner.native.layout()
    kind = next((kind for kind, number in _CODES.items() if number == code), None)
    if kind is None or lanes != 1 or bits not in (8, 16, 32, 64):
        raise _checks.wrong_type(call, name, value, "real numbers")
    dtype = np.dtype(f"{kind}{bits // 8}")
    made = DeviceArray(card, owner, address, tuple(shape), dtype, tuple(each * dtype.itemsize for each in strides))
    return converted(made, np.float32) if dtype == BFLOAT16 else made


def operand(call: str, name: str, value: Any) -> Any:
    """A DeviceArray if it is on a GPU, and else an ndarray."""
    return imported(call, name, value) if is_on_a_card(value) else _checks.array(call, name, value)


def flag_fault(card: Card, call: str, name: str) -> int:
    return card.fault(f"{call}: {name} {_NO_FLAGS}")


def on_card(call: str, name: str, value: Any, card: Card, dtype: Any) -> DeviceArray:
    """Dense, and of that dtype. What is so already is not copied."""
    given, is_flags = operand(call, name, value), np.dtype(dtype).kind == "b"
    if isinstance(given, np.ndarray):
        if is_flags and given.dtype.kind != "b" and not ((given == 0) | (given == 1)).all():
            raise ValueError(f"{call}: {name} {_NO_FLAGS}")
        with np.errstate(over="ignore"):
            return uploaded(card, given.astype(dtype, copy=False))
    if given._card is not card:
        raise mixed(call, name, given._card, "the others", card)
    if given.dtype == dtype and given._is_dense:
        return given
    return converted(given, dtype, fault=flag_fault(card, call, name) if is_flags else 0)
