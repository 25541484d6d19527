"""The extension for this CPU. The package's own modules are its only users."""

import importlib
import importlib.util
import math
import os
from typing import Any

import numpy as np


def _choose() -> str:
    runnable = importlib.import_module("rltools_py._cpu").INSTRUCTION_SETS
    usable = [name for name in runnable if importlib.util.find_spec(f"rltools_py._core_{name}")]
    chosen = os.environ.get("RLTOOLS_PY_INSTRUCTION_SET") or usable[0]
    if chosen not in usable:
        raise ImportError(
            f"RLTOOLS_PY_INSTRUCTION_SET is {chosen!r}, expected one that this CPU and build have: {usable}."
        )
    return str(chosen)


INSTRUCTION_SET = _choose()
core: Any = importlib.import_module(f"rltools_py._core_{INSTRUCTION_SET}")


def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array on a cache line, which cannot be resized. A large one costs no memory until it is written."""
    return np.ndarray(shape, dtype, core.zero_bytes(math.prod(shape) * np.dtype(dtype).itemsize))


def typed(dtype: np.dtype[Any]) -> Any:
    """The extension's classes and functions for float32 or float64."""
    return core.float32 if dtype.itemsize == 4 else core.float64
