"""Writes and views, against the same function on NumPy and on torch."""

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import close, same
from rltools_py import envs

X = np.random.default_rng(0).normal(size=(4, 3, 5))
ROWS = np.arange(4)


def slices(y, x):
    y[1:3, 0] = x[0, 1] * 2
    y[:, ::2, 1::2] *= x[:, 1:2, :2]
    y[-1] = 7.0
    y[1:] += y[:-1]
    y[:] = y[::-1]
    y[4:] += 1
    y[0, 1, 2] += x.sum()


def through_views(y, x):
    line, turned = y[1], y.swapaxes(0, 2)
    turned[1:4] -= x[:, 0, 0]
    y[:, 2] = x[:, 0]
    line[None, 0] += line[2] * 3
    y.reshape(6, 10)[2:4, 3] = 0.5


def by_arrays(y, x):
    y[ROWS, x[..., 0].argmax(1)] = x[:, 0] ** 2
    y[[3, 0], :, [1, -1]] += x[1:3, :, 0]
    y[:, x[0].argmax(0)[:1], 1:3] = x[:, :1, 3:]
    y[x[:, 0, 0].argmax(), 1] *= 2


def by_masks(y, x):
    y[x > 0.5] = 0.25
    y[x[:, 0, 0] > 0] = x[0, 0]
    y[:, x[0, :, 0] > 0, 1] = -1.0
    y[..., [True, False, True, False, False]] *= 2


@pytest.mark.parametrize("write", [slices, through_views, by_arrays, by_masks])
def test_a_write(write):
    def written(y, x):
        write(y, x)
        return y

    check(lambda x: written(x.copy(), x), None, X)
    check(lambda x: written(rlt.array(np.ones(x.shape)), x), None, X)
    if write in (by_arrays, by_masks):
        check(lambda x: written(x.copy(), x), lambda x: written(x.clone(), x), X)


def test_gradients_pass_through_writes():
    def written(y, x):
        view = y[1:, ::2]
        view += x[0, 1:] ** 2
        y[2] = x[3] * x[0]
        return y * view[0, 0]

    check(lambda x: written(x.copy(), x), lambda x: written(x.clone(), x), X)


def test_repeated_indices_add_up_or_the_last_one_stays():
    def added(x):
        y = x[:, 0].copy()
        np.add.at(y, (ROWS[:, None], x[:, 1:, 0:3].argmax(1)), x[:, 2, :3])
        return y

    def put(x):
        y = x.copy()
        np.put_along_axis(y, x.argsort(2) // 2, x**2, 2)
        y[x.argmax(0)[0]] = x[0, 0, :, None, None]
        np.add.at(y, [0, 0, 1], 1)
        np.subtract.at(y[0, 0], x.argmax(2), x[..., 0])
        return y

    check(added, lambda x: x[:, 0].scatter_add(1, x[:, 1:, 0:3].argmax(1), x[:, 2, :3]), X)
    check(put, None, X)


def test_out_and_where():
    def function(x):
        y = np.zeros_like(x)
        np.divide(1, x, out=y, where=x > 0)
        np.sum(x, 0, out=y[1])
        y.clip(-1, 1, out=y)
        y[0].sort()
        y[2, 1].fill(3)
        return y

    check(function, None, X)


def test_scalars_never_change_but_arrays_without_axes_do():
    def function(x):
        first = loss = x.mean()
        loss += x.sum()
        y, count, totals = x.copy(), (x > 0).sum(), []
        corner, held = y[0, 0, 0], y[0, 0, 0, ...]
        count /= 4
        for row in x:
            loss *= row.max()
            totals.append(loss)
        y += 1
        total = alias = rlt.array(0.0)
        total += first
        return np.stack([first, count, *totals, corner, held, alias])

    check(function, None, X)


def test_a_result_is_never_its_operand():
    def function(x):
        y = x[:1].copy()
        for result in (
            y.sum(0, keepdims=True),
            y.max(0, keepdims=True),
            +y,
            y**1,
            y.astype(float),
            np.roll(y, 0),
            y[[0]],
        ):
            result += 1
        np.ravel(y[0, :, ::2])[0] = y[:, :, 1:].reshape(-1)[0] = 9  # NumPy copies for these strides
        return y

    check(function, None, X)


def test_a_reshape_that_may_be_a_view_or_a_copy_is_refused_once_that_matters():
    def function(x):
        y = x * 2  # in the order of x's strides
        y.reshape(-1)[0] = 0
        return y + 1

    with pytest.raises(ValueError, match=r"Reshape a copy\(\).*return y \+ 1"):
        rlt.jit(function)(X)


@pytest.mark.parametrize("index", [-5, 4, 2**40])
@pytest.mark.parametrize(
    "use",
    [
        lambda y, i: y.__setitem__(i, 0),
        lambda y, i: y.__setitem__((i[0], 1), 0),
        lambda y, i: np.add.at(y, i, 1),
        lambda y, i: y.__iadd__(y[i[1:], i[:1] * 0]),
        lambda y, i: y.__iadd__(y[0, ROWS[:3] * 0, i[0] * 2, None]),
    ],
)
def test_an_index_out_of_range_is_an_index_error(use, index):
    def function(x, i):
        y = x.copy()
        use(y, i)
        return y

    with pytest.raises(IndexError):
        rlt.jit(function)(X, np.array([index, index]))


def test_an_environment_writes_cells_of_its_state():
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def step(states, actions, random):
        place = (states[:, :2].astype(int) + rlt.array(moves)[actions]) % 3
        grid, each = states[:, 2:].reshape(-1, 3, 3), np.arange(len(states))
        rewards = 1 - grid[each, place[:, 0], place[:, 1]] + rlt.one_hot(actions, 4) @ np.arange(4)
        grid[each, place[:, 0], place[:, 1]] = 1
        states[:, :2] = place
        return states, rewards, rewards < -1

    env, states = envs.Functional(lambda random, count: np.zeros((count, 11)), step, 4, 20), np.zeros((20, 11))
    env.reset()
    for actions in np.random.default_rng(0).integers(4, size=(9, 20)):
        observations, rewards, *_ = env.step(actions)
        states, expected, _ = step(states, actions, None)
        same(observations, states)
        close(rewards, expected)
