"""Asks the driver about a GPU, so that nothing is compiled or loaded that could not run."""

import ctypes

from rltools_py._errors import DeviceError

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_DEVICE_ORDINAL = 9  # CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


def _load(call: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError(f"{call}: there is no NVIDIA driver on this machine: libcuda.so.1 was not found.") from None


def architecture(call: str, index: int) -> int:
    """The GPU's compute capability, as 90 for 9.0."""
    driver, count = _load(call), ctypes.c_int(0)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise DeviceError(f"{call}: the NVIDIA driver found no GPU that it can use (its error {status}).")
    if index >= count.value:
        raise DeviceError(f"{call}: there is no GPU {index}; the driver sees {count.value}.")
    device, digits = ctypes.c_int(), [ctypes.c_int(), ctypes.c_int()]
    driver.cuDeviceGet(ctypes.byref(device), index)
    for digit, attribute in zip(digits, _CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(digit), attribute, device)
    return 10 * digits[0].value + digits[1].value


def version(call: str) -> tuple[int, int]:
    """The newest CUDA that it supports."""
    number = ctypes.c_int(0)
    _load(call).cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def index_of_address(address: int) -> int:
    """That of the GPU which has the memory. An empty array has none, and counts as on the first."""
    index, call = ctypes.c_int(0), "__cuda_array_interface__"
    if address and _load(call).cuPointerGetAttribute(ctypes.byref(index), _DEVICE_ORDINAL, ctypes.c_uint64(address)):
        raise ValueError(f"{call}: an array's address, {address:#x}, is in no GPU's memory.")
    return index.value
