"""Asks the driver about a GPU, so that nothing is compiled or loaded that could not run."""

import ctypes

from rltools_py._errors import DeviceError

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def architecture(call: str, index: int) -> int:
    """The GPU's compute capability, as 90 for 9.0."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError(f"{call}: there is no NVIDIA driver on this machine: libcuda.so.1 was not found.") from None
    count = ctypes.c_int(0)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise DeviceError(f"{call}: the NVIDIA driver found no GPU that it can use (its error {status}).")
    if index >= count.value:
        raise DeviceError(f"{call}: there is no GPU {index}; the driver sees {count.value}.")
    device, digits = ctypes.c_int(), [ctypes.c_int(), ctypes.c_int()]
    driver.cuDeviceGet(ctypes.byref(device), index)
    for digit, attribute in zip(digits, _CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(digit), attribute, device)
    return 10 * digits[0].value + digits[1].value
