"""Argument checks. Each takes the call's name and the argument's, for its error.

The extension reads plain values itself, and comes here for all others.
"""

import importlib
import math
import operator
import os
import reprlib
import sys
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# NumPy arrays, CPU torch tensors, other DLPack objects, lists and scalars.
ArrayLike: TypeAlias = Any

LARGEST = float(np.finfo(np.float32).max)
MAX_WIDTH = 2**20
MAX_IMAGE = 2**24  # numbers
MAX_COUNT = 2**40
# Those that a field, or an array in a file, can have.
DTYPES = sorted({np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]})


def wrong_type(call: str, name: str, value: object, expected: str) -> TypeError:
    return TypeError(f"{call}: {name} is {reprlib.repr(value)} ({type(value).__name__}), expected {expected}.")


def wrong_value(call: str, name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"{call}: {name} is {reprlib.repr(value)}, expected {expected}.")


class OnDevice:
    """The base of DeviceArray. NumPy would copy one to the host, where a call should say that devices are mixed."""

    @property
    def device(self) -> str:
        raise NotImplementedError


def _from_torch(call: str, name: str, tensor: Any) -> Array:
    if tensor.device.type != "cpu":
        raise ValueError(f"{call}: {name} is on {tensor.device}, expected the CPU.")
    if tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != sys.modules["torch"].half:
        tensor = tensor.float()  # NumPy has no bfloat16
    try:
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{call}: {name} is a tensor that NumPy cannot read: {error}") from None


def _from_sequence(call: str, name: str, value: object) -> Array:
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError):
        if not isinstance(value, list | tuple):
            raise wrong_type(call, name, value, "an array of real numbers") from None
        # Some item is a tensor that NumPy does not take as it is.
        return _from_sequence(call, name, [array(call, name, item) for item in value])
    except ValueError:
        if hasattr(value, "__array__"):  # its own error says more
            raise
        raise wrong_value(call, name, value, "rows of equal length") from None


def array(call: str, name: str, value: ArrayLike, kinds: str = "biuf") -> Array:
    """`value` as an ndarray of a real dtype, sharing its memory where that is possible."""
    torch = sys.modules.get("torch")
    if type(value) is np.ndarray:
        result = value
    elif torch is not None and isinstance(value, torch.Tensor):
        result = _from_torch(call, name, value)
    elif isinstance(value, OnDevice):
        raise ValueError(f"{call}: {name} is on {value.device}, and this call works on the cpu. `numpy()` copies it.")
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        try:
            result = np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise ValueError(f"{call}: {name} is not in CPU memory that NumPy can read: {error}") from None
    else:
        result = _from_sequence(call, name, value)
    if result.dtype.kind in kinds:
        return result
    if result.dtype.kind == "V" and np.can_cast(result.dtype, np.float32):  # JAX's bfloat16
        return result.astype(np.float32)
    raise wrong_type(call, name, value, "real numbers")


def field(call: str, name: str, value: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """`value` in a stored field's dtype. Floats may be rounded; integers and bools must fit exactly."""
    given = array(call, name, value, "biufc" if dtype.kind == "c" else "biuf")
    with np.errstate(invalid="ignore"):
        result = given.astype(dtype, copy=False)
        may_lose = dtype.kind in "biu" and not np.can_cast(given.dtype, dtype)
        if may_lose and not ((result == given) & (result.astype(given.dtype) == given)).all():
            raise ValueError(f"{call}: {name} holds {given.dtype} values that its dtype, {dtype}, cannot keep.")
    return result


def indices(call: str, name: str, value: ArrayLike) -> Array:
    given = array(call, name, value)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"{call}: {name} has dtype {given.dtype}, expected integers.")
    return given.astype(np.int64)


def _scalar(call: str, name: str, value: object, expected: str) -> bool | int | float:
    if type(value) in (bool, int, float):
        return value  # type: ignore[return-value]
    try:
        converted = array(call, name, value)
    except TypeError:
        raise wrong_type(call, name, value, expected) from None
    if converted.shape not in ((), (1,)):
        raise ValueError(f"{call}: {name} has shape {converted.shape}, expected {expected}.")
    return float(converted.item()) if converted.dtype.kind == "f" else converted.item()


def any_number(call: str, name: str, value: object) -> float:
    """Any, also NaN."""
    return float(_scalar(call, name, value, "a number"))


def real(call: str, name: str, value: object, low: float = -LARGEST, high: float = LARGEST) -> float:
    number = _scalar(call, name, value, "a number")
    if not low <= number <= min(high, math.inf if isinstance(number, float) else sys.float_info.max):
        if high < LARGEST:
            raise wrong_value(call, name, number, f"a number from {low:g} to {high:g}")
        finite = "" if high == math.inf else "finite "
        least = f" of at least {low:g}" if low > -LARGEST else ""
        raise wrong_value(call, name, number, f"a {finite}number{least}")
    return float(number)


def size(call: str, name: str, value: object, low: int = 1, high: int = MAX_COUNT) -> int:
    number = _scalar(call, name, value, "an integer")
    if isinstance(number, bool | float):
        raise wrong_type(call, name, value, "an integer")
    if not low <= number <= high:
        raise wrong_value(call, name, number, f"an integer from {low} to {high}")
    return operator.index(number)


def width(call: str, name: str, value: object) -> int:
    return size(call, name, value, high=MAX_WIDTH)


def shape(call: str, name: str, value: object) -> tuple[int, ...]:
    """From a width, or from the sizes of an image's axes."""
    if not isinstance(value, tuple | list):
        return (width(call, name, value),)
    sizes = tuple(width(call, name, each) for each in value)
    if not 1 <= len(sizes) <= 4 or math.prod(sizes) > MAX_IMAGE:
        raise wrong_value(call, name, value, f"a width, or a shape of 1 to 4 axes and at most {MAX_IMAGE} numbers")
    return sizes


def layout_advice(given: tuple[int, ...], expected: tuple[int, ...]) -> str:
    """What to do if the shapes end in one image, whose channels are last in `given`."""
    if len(expected) < 3 or given[-3:] == expected[-3:] or given[-3:] != (*expected[-2:], expected[-3]):
        return ""
    return (
        " These images have their channels last, and they must be first: use np.moveaxis(images, -1, -3), which "
        "gymnasium.wrappers.TransformObservation can apply to an environment's."
    )


def warn_if_channels_last(call: str, name: str, given: tuple[int, ...]) -> None:
    if len(given) == 3 and (given[0] == given[1] > max(given[2], 7) or min(given[:2]) > 16 * given[2]):
        first = given[2], *given[:2]
        warnings.warn(
            f"{call}: {name} is {given}, which is read as (channels, height, width). If it is images with their "
            f"channels last, give {first}, and np.moveaxis(images, -1, -3).",
            stacklevel=3,
        )


def refuse_shape(call: str, name: str, given: Array, expected: tuple[int, ...]) -> None:
    advice = layout_advice(given.shape, expected)
    if given.shape[1:] == expected:
        advice = " For several environments at once, make the buffer with num_envs."
    raise ValueError(f"{call}: {name} has shape {given.shape}, expected {expected}.{advice}")


def flag(call: str, name: str, value: object) -> bool:
    number = _scalar(call, name, value, "a bool, 0 or 1")
    if number not in (0, 1):
        raise wrong_value(call, name, number, "a bool, 0 or 1")
    return bool(number)


def pair(call: str, name: str, value: object) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list | np.ndarray) or getattr(value, "ndim", 1) == 0:
        raise wrong_type(call, name, value, "a pair")
    if len(value) != 2:
        raise ValueError(f"{call}: {name} has {len(value)} items, expected 2.")
    return value[0], value[1]


def choice(call: str, name: str, value: object, choices: Collection[str]) -> str:
    expected = "one of " + ", ".join(map(repr, choices))
    if not isinstance(value, str):
        raise wrong_type(call, name, value, expected)
    if value not in choices:
        raise wrong_value(call, name, value, expected)
    return text(call, name, value)


def dtype(
    call: str, value: Any, name: str = "dtype", choices: Collection[str] = ("float32", "float64")
) -> np.dtype[Any]:
    expected = " or ".join(map(repr, choices))
    spelled = str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value
    if not isinstance(spelled, str | type | np.dtype):
        raise wrong_type(call, name, value, expected)
    try:
        result = np.dtype(spelled)
    except (TypeError, ValueError, SyntaxError):
        raise wrong_value(call, name, value, expected) from None
    if result.name not in choices or not result.isnative:
        raise wrong_value(call, name, value, expected)
    return result


def fits_in_memory(call: str, needed: float) -> None:
    """Refuse now what the OS would grant on paper and kill the process for later."""
    present = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > present:
        raise MemoryError(
            f"{call}: these sizes need {needed / 2**30:.1f} GiB, and this machine has {present / 2**30:.1f}."
        )


def text(call: str, name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(call, name, value, "a string")
    return str.__str__(value)  # `str` would give an Enum's name


def path(call: str, name: str, value: object) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise wrong_type(call, name, value, "a path")
    spelled = os.fsdecode(value)
    if not spelled or "\0" in spelled:
        raise wrong_value(call, name, value, "a path")
    return Path(spelled)


def extra(call: str, module: str, name: str) -> Any:
    """Import an optional dependency."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{call} needs {module}, which rltools_py's extra {name!r} installs.") from error
