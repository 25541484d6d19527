"""Seeded random programs with mixed dtypes, views, writes and run-time indices, against NumPy.

`make fuzz` runs many more: python tests/tracing/test_random_writes.py SECONDS [FIRST SEED].
"""

import itertools
import random
import sys
import time
import warnings

import numpy as np
import pytest

import rltools_py as rlt

DTYPES = [bool, np.uint8, np.int32, np.int64]


def a_slice(draw, size):
    start = draw.randrange(size)
    return draw.choice(
        [slice(None), slice(start, None), slice(start + 1), slice(None, None, -1), slice(start, None, 2)]
    )


def a_key(draw, x, picks):
    """`picks` is an argument, so what is made of it is a run-time index."""
    key, count = [], draw.choice([1, 3])
    for size in x.shape[: draw.randint(1, max(x.ndim, 1))]:
        listed, traced = [draw.randrange(-size, size) for _ in range(count)], picks[:count] % (2 * size) - size
        key.append(draw.choice([a_slice(draw, size)] * 4 + [listed[0], listed, traced, traced[0], traced[:, None]]))
    if draw.random() < 0.2:
        key.insert(draw.randint(0, len(key)), None)
    return tuple(key)


def fitted(y, shape, dtype):
    flat = np.tile(y.ravel(), -(-int(np.prod(shape)) // y.size))[: int(np.prod(shape))]
    return (abs(flat) if y.dtype.kind == "f" else flat).reshape(shape).astype(dtype)


def read(draw, x, y, picks):
    axis = draw.randrange(x.ndim)
    wide, other = x.astype(float) if x.dtype.kind == "f" else x.astype(int), fitted(y, x.shape[axis:], y.dtype)
    return draw.choice(
        [
            *[lambda: x[a_key(draw, x, picks)]] * 5,
            lambda: x.swapaxes(0, axis),
            lambda: x.copy().reshape(-1, x.shape[-1]),
            lambda: np.flip(x, axis),
            lambda: np.moveaxis(x, axis, -1)[..., None],
            lambda: x.astype(draw.choice(DTYPES)) if x.dtype.kind != "f" else (x > 1) * 3,
            lambda: np.maximum(x, other) if x.dtype.kind == other.dtype.kind else wide - other.astype(wide.dtype),
            lambda: np.where(other > 1, x, x[::-1]),
            lambda: np.concatenate([x, x[(*[slice(None)] * axis, slice(1))]], axis),
            lambda: np.stack([x, x[::-1]], axis),
            lambda: x.sum(axis, keepdims=draw.random() < 0.5).astype(wide.dtype) % 8,
            lambda: x.max(axis),
            lambda: x.argmax(axis),
            lambda: np.sort(x, axis),
            lambda: np.roll(x, picks[0], axis),
            lambda: np.pad(x, 1, draw.choice(["edge", "constant"])),
            lambda: wide.cumsum(axis) % 8,
            lambda: (wide[..., None] @ wide[..., None, :]).sum(-1) % 8,
        ]
    )()


def write(draw, x, y, picks):
    key, how = a_key(draw, x, picks), draw.randrange(4)
    values = fitted(y, np.shape(x[key]), x.dtype)
    if how == 0:
        x[fitted(y, x.shape, y.dtype) > 1] = 1
    elif how == 1:
        x[key] += values
    elif how == 2 and x.dtype != bool:
        np.add.at(x, key, values)
    else:
        x[key] = values


def run(seed, picks, *arrays):
    draw, values = random.Random(seed), [array.copy() for array in arrays]
    for _ in range(draw.randint(2, 9)):
        x, y = draw.choice([each for each in values if 0 < each.ndim < 5 and each.size < 3000]), draw.choice(values)
        write(draw, x, y, picks) if draw.random() < 0.35 else values.append(read(draw, x, y, picks))
    return values


def check_seed(seed, placed=np.asarray):
    """The floats are multiples of a quarter, so every result is exact."""
    numbers, floats = np.random.default_rng(seed), ["float32", "float64"][seed % 2]
    shapes = [numbers.choice([1, 2, 3, 5, 9], numbers.integers(1, 5)) for _ in range(2)]
    shapes[0] = shapes[0] if seed % 7 else (270, 2)
    arrays = (
        (numbers.integers(-12, 12, shapes[0]) / 4).astype(floats),
        numbers.integers(0, 9, shapes[1]).astype(DTYPES[seed % 4]),
    )
    function = rlt.jit(run)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit: this result is")
        for picks in numbers.integers(99, size=(2, 3)):
            results = map(np.asarray, function(seed, picks, *map(placed, arrays)))
            for actual, expected in zip(results, run(seed, picks, *arrays), strict=True):
                assert actual.dtype == (floats if expected.dtype.kind == "f" else expected.dtype), seed
                np.testing.assert_array_equal(actual, expected.astype(actual.dtype), f"seed {seed}", strict=True)


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_programs_with_writes(first):
    for seed in range(first, first + 100):
        check_seed(seed)


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(int([*sys.argv, 400][2]))):
        check_seed(seed)
    print(f"All agree, up to the seed {seed}.")
