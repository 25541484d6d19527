"""The extension for this CPU. The package's own modules are its only users."""

import importlib
import importlib.util
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

__all__ = ["INSTRUCTION_SET", "USABLE", "core", "native_dtype", "zeros"]

# Those that this CPU can run and this build has, the fastest first.
USABLE: list[str] = [
    name
    for name in importlib.import_module("rltools_py._cpu").INSTRUCTION_SETS
    if importlib.util.find_spec(f"rltools_py._core_{name}")
]
INSTRUCTION_SET = os.environ.get("RLTOOLS_PY_INSTRUCTION_SET") or USABLE[0]
if INSTRUCTION_SET not in USABLE:
    raise ImportError(f"RLTOOLS_PY_INSTRUCTION_SET is {INSTRUCTION_SET!r}, expected one of {USABLE}.")

if TYPE_CHECKING:
    import rltools_py._core as core  # the stubs, which the build generates
else:
    core = importlib.import_module(f"rltools_py._core_{INSTRUCTION_SET}")


def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array on a cache line, which cannot be resized. A large one costs no memory until it is written."""
    return np.ndarray(shape, dtype, core.zero_bytes(math.prod(shape) * np.dtype(dtype).itemsize))


def numpy_dtype(native: core.Dtype) -> np.dtype[Any]:
    return np.dtype(native.name.lower())


_DTYPES = {numpy_dtype(member): member for member in core.Dtype}


def native_dtype(dtype: np.dtype[Any]) -> core.Dtype:
    return _DTYPES[dtype]
