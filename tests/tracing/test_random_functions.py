"""Seeded random programs of all the functions that can be traced, against NumPy and torch.

`make fuzz` runs many more: PYTHONPATH=tests python -m tracing.test_random_functions SECONDS.
"""

import itertools
import random
import sys
import time

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import close
from optional import torch
from rltools_py._trace.tracer import FUNCTIONS
from tracing import test_functions, test_ops
from tracing.test_random_programs import STEPS

SHAPE = test_functions.X.shape


def on_halves(function):
    return lambda x: function(x[:2], x[2:, :1])


def along(function):
    return lambda x: function(x, 1)


def on_integers(function, first, second):
    return lambda x: function(abs(x[:2] * 9).astype(first), (abs(x[2:, :1] * 2) + 1).astype(second))


def written_at(x):
    y = x.copy()
    np.subtract.at(y, (x.argmax(0), 0), x[0, :, :, None])
    np.put_along_axis(y, x.argmin(1, keepdims=True), 2.0, 1)
    np.add.at(y[0], x.argmax(1)[0], 1)
    return y


# Each is a function of an array of SHAPE, and the same for torch.
DIFFERENTIABLE = [
    *test_functions.WITH_GRADIENTS.values(),
    *test_ops.UNARY.values(),
    *(tuple(map(on_halves, pair)) for pair in test_ops.BINARY.values()),
    *(tuple(map(along, pair)) for pair in test_ops.ALONG.values() if pair[1]),
    *((lambda x, f=ours: f(x, 1), lambda x, f=theirs: f(x, 1, False)) for ours, theirs in test_ops.REDUCTIONS.items()),
    *((each, each) for each in test_ops.ALIKE),
    *test_ops.UNLIKE,
]
OF_INTEGERS = "add subtract multiply floor_divide remainder power minimum maximum left_shift right_shift bitwise_and"
OF_INTEGERS += " bitwise_or bitwise_xor less less_equal equal not_equal greater greater_equal logical_and logical_or"
OF_INTEGERS += " logical_xor"
DTYPES = [(np.int32, np.uint8), (np.uint64, np.uint32), (np.int64, np.int8), (bool, np.int32), (np.uint32, np.int16)]
OTHERS = [
    *test_functions.WITHOUT_GRADIENTS,
    *(along(ours) for ours, theirs in test_ops.ALONG.values() if not theirs),
    *(on_integers(getattr(np, name), *pair) for name, pair in zip(OF_INTEGERS.split(), itertools.cycle(DTYPES))),
    written_at,
]


def fitted(xp, x, noise):
    """Small numbers of SHAPE with no ties, in a layout that `noise` picks."""
    order = np.argsort(noise[0, 0, :3])
    flat = xp.arctan(x.reshape(-1)[np.arange(noise.size) % int(np.prod(x.shape))])
    moved = xp.moveaxis(flat.reshape([SHAPE[axis] for axis in order]), (0, 1, 2), tuple(order.tolist()))
    return 0.1 * moved + xp.asarray(noise) if xp is torch else 0.1 * moved + noise.astype(moved.dtype)


def without_gradient(xp, function, x):
    if xp is torch:
        return torch.tensor(np.asarray(function(x.detach().numpy()), float))
    return rlt.stop_gradient(function(x).astype(x.dtype))


PAIRS = [*DIFFERENTIABLE, *((each, None) for each in OTHERS)]


def program_for(seed, xp):
    """Every function has its turn as the seeds count up. Those around it are drawn."""
    draw = random.Random(seed)
    pairs = draw.sample([PAIRS[seed % len(PAIRS)], *draw.sample(PAIRS, 2)], 3)
    steps = [(draw.choice(STEPS), draw.randrange(2**32), *pair) for pair in pairs]

    def program(*values):
        for step, number, ours, theirs in steps:
            x = step(xp, values[-1], values[number % len(values)], number // 9 % values[-1].ndim)
            x = fitted(xp, x, np.random.default_rng(number).uniform(-2, 2, SHAPE))
            y = (theirs if xp is torch else ours)(x) if theirs else without_gradient(xp, ours, x)
            values += (xp.arctan(y)[None] * x.mean(),)
        return values[-1]

    return program


def check_seed(seed):
    arrays = [np.random.default_rng(seed).normal(size=shape) for shape in (SHAPE, (2, 3, 1, 5))]
    check(program_for(seed, np), program_for(seed, torch), *arrays, tolerance=1e-6)
    return arrays


@pytest.mark.parametrize("part", range(4))
def test_random_programs_of_all_functions(part):
    for seed in range(part, len(PAIRS), 4):
        singles = [x.astype(np.float32) for x in check_seed(seed)]
        result = rlt.jit(program_for(seed, np))(*singles)
        assert result.dtype == np.float32
        close(result, program_for(seed, np)(*singles), 1e-3)


def test_those_programs_leave_no_function_out(monkeypatch):
    unused = {key for key in FUNCTIONS if not isinstance(key, str)}
    for key in list(unused):

        def noted(*arguments, key=key, function=FUNCTIONS[key], **options):
            unused.discard(key)
            return function(*arguments, **options)

        monkeypatch.setitem(FUNCTIONS, key, noted)
    for function in (ours for ours, _ in PAIRS):
        rlt.jit(function).explain(test_functions.X)
    assert not unused


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        check_seed(seed)
    print(f"All agree, up to the seed {seed}.")
