"""The extension for this CPU. The package's own modules are its only users."""

import importlib
import importlib.util
import math
import os
from typing import Any

import numpy as np

# Those that this CPU can run and this build has, the fastest first.
USABLE: list[str] = [
    name
    for name in importlib.import_module("rltools_py._cpu").INSTRUCTION_SETS
    if importlib.util.find_spec(f"rltools_py._core_{name}")
]
INSTRUCTION_SET = os.environ.get("RLTOOLS_PY_INSTRUCTION_SET") or USABLE[0]
if INSTRUCTION_SET not in USABLE:
    raise ImportError(f"RLTOOLS_PY_INSTRUCTION_SET is {INSTRUCTION_SET!r}, expected one of {USABLE}.")
core: Any = importlib.import_module(f"rltools_py._core_{INSTRUCTION_SET}")


def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array on a cache line, which cannot be resized. A large one costs no memory until it is written."""
    return np.ndarray(shape, dtype, core.zero_bytes(math.prod(shape) * np.dtype(dtype).itemsize))


def typed(dtype: np.dtype[Any]) -> Any:
    """The extension's classes and functions for float32 or float64."""
    return core.float32 if dtype.itemsize == 4 else core.float64
