"""Integers have NumPy 2's dtypes and wrap around as its do."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import same

DTYPES = ["uint8", "int8", "int16", "uint32", "int32", "int64", "uint64"]
NAMES = "add sub mul floordiv mod and_ or_ xor lshift rshift lt le eq ne gt"
OPERATORS = [*(getattr(operator, name) for name in NAMES.split()), np.minimum, np.maximum, np.fmod]
pytestmark = pytest.mark.filterwarnings("ignore:jit. this result is", "ignore::RuntimeWarning")


def numbers(dtype):
    limits = np.iinfo(dtype)
    listed = limits.min, limits.min + 1, -39, -1, 0, 1, 3, 7, 64, limits.max // 3, limits.max
    return np.array([each for each in listed if each >= limits.min], dtype)


def require_same(function, *arrays):
    for actual, expected in zip(rlt.jit(function)(*arrays), function(*arrays), strict=True):
        assert actual.dtype == expected.dtype
        same(actual, expected)


@pytest.mark.parametrize(("first", "second"), [*itertools.combinations_with_replacement(DTYPES, 2)])
def test_the_operators(first, second):
    to_float = np.result_type(first, second).kind == "f"
    functions = [operator.lt, operator.eq, operator.ge, operator.add] if to_float else OPERATORS
    require_same(lambda x, y: [function(x[:, None], y) for function in functions], numbers(first), numbers(second))


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_one_array(dtype):
    def functions(x):
        moved = x[::-1], np.concatenate([x, x]), x[[2, 0]], np.where(x > 1, x, 5), np.roll(x, 1)
        unary = -x, ~x, abs(x), np.sign(x), np.square(x), x**5, 3 ** (x & 31), x + 1, x // 3, x.astype(float)
        return *moved, *unary, *(x.astype(other) for other in [*DTYPES, bool])

    require_same(functions, numbers(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_widen_as_numpys_do(dtype):
    x = np.array([100, 7, 120, 0, 90], dtype)
    require_same(lambda x: (x.sum(), x.cumsum(), x[:3].prod(), x.max(), np.sort(x), x.argmin(), x @ x, x.mean()), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 1103515245 + 12345) % 2**31,
        lambda x: (x * 6364136223846793005 + 1442695040888963407) >> 33,
        lambda x: ((x ^ (x << 13)) * x < 0) & (x != 5),
        lambda x: (x * 0.5).astype(int) * x % 1000,
    ],
)
def test_wide_integers(function):
    check(function, None, np.array([2**30 + 1, -3, 5, 2**40 + 7]), tolerance=0)


def test_floats_wrap_into_small_integers():
    same(rlt.jit(lambda x: x.astype(np.uint8))(np.array([-39.0, 3.7, 300])), [217, 3, 44])


def test_an_integer_too_large_for_a_function_is_an_error_and_never_rounded():
    for function in np.sum, np.sort, lambda x: (x > 0).sum() * 2**20 * 2**20 * 2**20 % 7:
        for dtype in "int64", "uint64":
            with pytest.raises(ValueError, match=r"2\*\*53"):
                rlt.jit(function)(numbers(dtype))


def test_small_results_warn_at_their_line_unless_the_dtype_was_asked_for():
    def quiet(x):
        y = x.copy()
        y += 1
        y[0] -= 3
        return np.add(x, y, dtype=np.uint8) // 2 + x.astype(int)

    with pytest.warns(UserWarning, match="uint8.*astype") as caught:
        rlt.jit(lambda x: x - 128)(numbers("uint8"))
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        require_same(lambda x: [quiet(x)], numbers("uint8"))


def test_a_float_argument_stays_float64_until_it_meets_an_array():
    def function(x, step):
        return step % 1000 == 0, step + 0.25, x * (step - 20_000_000)

    is_due, later, scaled = rlt.jit(function)(np.ones(2, np.float32), 20_000_001.0)
    assert not is_due and later == 20_000_001.25 and scaled.dtype == np.float32
    same(scaled, [1, 1])
