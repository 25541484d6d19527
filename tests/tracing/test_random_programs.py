"""Seeded random programs, against the same function on NumPy and on torch.

Each step keeps its numbers small, or the sine of a large sum would magnify its rounding beyond any tolerance.
"""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from differentiating import check
from optional import torch


def smooth(xp, x, y, axis):
    return xp.tanh(x) + xp.sin(x)


def product(xp, x, y, axis):
    return x * xp.cos(y) if fits(x, y) else x / (2 + xp.sin(y).mean())


def choice(xp, x, y, axis):
    return xp.where(y > 0.123, x, y - x) if fits(x, y) else x + y.sum() / np.prod(y.shape)


def centred(xp, x, y, axis):
    return x - 0.5 * x.mean(axis, keepdims=True)


def reduced(xp, x, y, axis):
    return xp.amax(x, axis) + x.sum(axis) / x.shape[axis] if x.ndim > 1 else x.cumsum(0) / len(x)


def swapped(xp, x, y, axis):
    return x.swapaxes(axis, -1)


def merged(xp, x, y, axis):
    return x.reshape(*x.shape[:axis], -1)


def widened(xp, x, y, axis):
    return xp.stack([x, xp.exp(-x * x)], axis) if x.ndim < 4 else x[..., 0]


def cut(xp, x, y, axis):
    return xp.concatenate([x, 3 * x[(*[slice(None)] * axis, slice(None, None, 2))]], axis)


def outer(xp, x, y, axis):
    return x[..., None] - y.reshape(-1)[:3] if x.ndim < 4 else x[0]


def projected(xp, x, y, axis):
    row = x.reshape(-1, x.shape[-1])[:2]
    return xp.tanh(0.1 * x @ row.T)


def written(xp, x, y, axis):
    copy = x.copy() if xp is np else x.clone()
    view = copy[(*[slice(None)] * axis, slice(None, None, 2))]
    view += y.mean()
    copy[(*[slice(None)] * axis, -1)] = xp.cos(x).mean(axis)
    return copy


def looked_up(xp, x, y, axis):
    picks = xp.sin(9 * y + np.pi * 0.3).reshape(len(y), -1)[:3].argmax(1) % x.shape[axis]
    return x[(*[slice(None)] * axis, picks)]


def batched(xp, x, y, axis):
    x = xp.arctan(x)
    return x @ x.swapaxes(-1, -2)[..., :3] / x.shape[-1] if x.ndim > 1 else xp.outer(x, x[:2])


def contracted(xp, x, y, axis):
    return xp.einsum("...i,j->j...", xp.arctan(x), y.reshape(-1)[:2]) / x.shape[-1]


def moved(xp, x, y, axis):
    return xp.moveaxis(xp.roll(xp.flip(x, (axis,)), 2, -1), axis, 0)


def multiplied(xp, x, y, axis):
    return xp.cumprod(1 + xp.sin(x) / 9, axis) / 2 if x.shape[axis] < 20 else xp.diff(xp.hypot(x, 2 + x * x), 1, axis)


def fits(x, y):
    return all(1 in pair or pair[0] == pair[1] for pair in zip(x.shape[::-1], y.shape[::-1], strict=False))


STEPS = [smooth, product, choice, centred, reduced, swapped, merged, widened, cut, outer, projected]
STEPS += [written, looked_up, batched, contracted, moved, multiplied]
SHAPES = st.lists(st.sampled_from([1, 2, 3, 9]), min_size=1, max_size=3) | st.just([260, 3]) | st.just([260])
PROGRAMS = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=7)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(PROGRAMS, SHAPES, SHAPES)
def test_a_random_program(program, first, second):
    check_program(program, first, second)


def check_program(program, first, second):
    def run(xp, *values):
        for step, other, axis in program:
            x = values[-1]
            values += (step(xp, x, values[other % len(values)], axis % x.ndim),)
        return values[-1]

    random = np.random.default_rng(0)
    arrays = random.normal(size=first), random.normal(size=second)
    check(lambda *x: run(np, *x), lambda *x: run(torch, *x), *arrays, tolerance=1e-7)
