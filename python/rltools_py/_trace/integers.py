"""Arithmetic on integers, with NumPy's dtypes and wrap-around.

Most integers are indices and counts. They are stored as float64, on which every op works, and which is exact up to
2**53. A result that may go beyond that, or may wrap around, is computed on all its 64 bits: see ops/integers.h.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py._trace import cells
from rltools_py._trace.broadcasting import checked, elementwise, in_float64, joint_integers, tracers
from rltools_py._trace.trace import BITS, FLOAT64, INT64, UINT64
from rltools_py._trace.tracer import Tracer

_SMALL_FACTOR = 2**20


def require_in_range(operands: Sequence[Tracer], dtype: np.dtype[Any]) -> None:
    limits = np.iinfo(dtype)
    for x in operands:
        if x.python_int is not None and not limits.min <= x.python_int <= limits.max:
            raise OverflowError(f"Python integer {x.python_int} out of bounds for {dtype}")


def _on_bits(name: str, *operands: Any) -> Tracer:
    return elementwise(name, tracers(operands), "i", BITS)


def wrapped(x: Tracer, dtype: np.dtype[Any]) -> Tracer:
    """An integer's low bits, as that dtype."""
    spare = 64 - 8 * dtype.itemsize
    if spare:
        shift = "right_shift" if dtype.kind == "i" else "unsigned_right_shift"
        x = _on_bits(shift, _on_bits("left_shift", x, spare), spare)
        made = Tracer(x.trace, x.op("integer_to_float"), x.shape, x.row_axes, "i", FLOAT64)
    else:
        x = x.cast(BITS)
        made = Tracer(x.trace, x.value, x.shape, x.row_axes, "i", BITS)
    made.integer_dtype = dtype
    return made


def exactly(name: str, *operands: Tracer) -> Tracer:
    """One of the functions of ops/integers.h."""
    dtype = joint_integers(operands)
    require_in_range(operands, dtype)
    return wrapped(_on_bits(name, *operands), dtype)


def _fits_floats(*operands: Tracer) -> bool:
    return joint_integers(operands) == INT64 and not any(x.has_all_bits for x in operands)


def _sum(name: str, x: Tracer, y: Tracer) -> Tracer:
    """`add` or `subtract`."""
    dtype = joint_integers([x, y])
    if _fits_floats(x, y):
        made = elementwise(name, [x, y], "i", FLOAT64)
        cells.note_shift(made, name, x, y)
        return made
    if dtype.itemsize == 8 or x.has_all_bits or y.has_all_bits:
        return exactly(f"integer_{name}", x, y)
    require_in_range([x, y], dtype)
    exact, span = in_float64(name, x, y), 2.0 ** (8 * dtype.itemsize)
    turns = in_float64("floor", in_float64("divide", in_float64("subtract", exact, np.iinfo(dtype).min), span))
    made = elementwise("subtract", [exact, in_float64("multiply", turns, span)], "i", FLOAT64)
    made.integer_dtype = dtype
    return made


def add(x: Tracer, y: Tracer) -> Tracer:
    return _sum("add", x, y)


def subtract(x: Tracer, y: Tracer) -> Tracer:
    return _sum("subtract", x, y)


def multiply(x: Tracer, y: Tracer) -> Tracer:
    """If a small factor does take a float64 past 2**53, any use of its low bits is an error."""
    if _fits_floats(x, y) and any(each.kind == "b" or each.largest <= _SMALL_FACTOR for each in (x, y)):
        return elementwise("multiply", [x, y], "i", FLOAT64)
    return exactly("integer_multiply", x, y)


def negative(x: Tracer) -> Tracer:
    return subtract(*tracers([0, x]))


def divmod(x: Tracer, y: Tracer) -> tuple[Tracer, Tracer]:
    """Both are 0 for a divisor of 0."""
    given: Any = x, y
    if _fits_floats(x, y):
        x = checked(x, abs(given[0].astype(int)) < 2**53, "An integer is NaN, or not within 2**53 of 0.")
        rest = elementwise("remainder", [x, y], "i", FLOAT64)
        quotient = elementwise("divide", [subtract(x, rest), y], "i", FLOAT64)
    else:
        quotient = exactly("unsigned_divide" if joint_integers(given) == UINT64 else "integer_divide", x, y)
        rest = subtract(x, multiply(quotient, y))
    if y.python_int:
        return quotient, rest
    results: Any = np.where(given[1] == 0, 0, quotient), np.where(given[1] == 0, 0, rest)
    return results


def power(x: Tracer, y: Tracer) -> Tracer:
    """By squaring."""
    dtype = joint_integers([x, y])
    if y.python_int is not None and y.python_int < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    exponent: Any = y.python_int
    if exponent is None:
        exponent = y.astype(int)
        exponent = checked(exponent, (exponent >= 0) & (exponent < 64), "An integer's exponent is not from 0 to 63.")
    base = x.astype(dtype)
    result: Any = np.ones_like(base)
    for bit in range(6 if y.python_int is None else y.python_int.bit_length()):
        is_set = exponent >> bit & 1
        if y.python_int is None:
            result = np.where(is_set, multiply(result, base), result)
        elif is_set:
            result = multiply(result, base)
        base = multiply(base, base)
    return result


def right_shift(x: Tracer, y: Tracer) -> Tracer:
    return exactly("unsigned_right_shift" if joint_integers([x, y]) == UINT64 else "right_shift", x, y)


def invert(x: Tracer) -> Tracer:
    return wrapped(_on_bits("bitwise_xor", x, -1), x.dtype)


def compare(name: str, x: Any, y: Any) -> Tracer:
    """`less`, `less_equal`, `equal` or `not_equal`, on all bits."""
    is_unsigned = [each.integer_dtype == UINT64 for each in (x, y)]
    if any(is_unsigned) and not all(is_unsigned):
        signed = y if is_unsigned[0] else x
        if_negative = name == "not_equal" or (name != "equal" and signed is x)
        return np.where(signed < 0, if_negative, compare(name, x.astype(UINT64), y.astype(UINT64)))  # type: ignore[return-value]
    function = (
        "integer_equal" if name in ("equal", "not_equal") else "unsigned_less" if is_unsigned[0] else "integer_less"
    )
    bits = _on_bits(function, *((y, x) if name == "less_equal" else (x, y)))
    result = Tracer(bits.trace, bits.value, bits.shape, bits.row_axes, "b", FLOAT64)
    return result if name in ("less", "equal") else ~result
