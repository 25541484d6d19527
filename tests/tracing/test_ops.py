"""Each traced function: its value against NumPy, and its gradient against torch."""

import operator

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import close, same
from optional import torch

functional = torch.nn.functional

SHAPES = [(), (1,), (7,), (5, 1), (1, 9), (300, 3), (3, 5, 17)]
PAIRS = [
    ((7,), (7,)),
    ((5, 1), (1, 9)),
    ((), (3, 4)),
    ((300, 3), (3,)),
    ((2, 1, 5), (4, 1)),
    ((2, 270), (270,)),
    ((300, 67), (1, 67)),
]


def normal(shape, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape))


def both(name):
    return getattr(np, name), getattr(torch, name)


UNARY = {
    **{
        name: both(name)
        for name in ["abs", "exp", "expm1", "square", "tanh", "sin", "cos", "sign", "floor", "ceil", "negative"]
    },
    **{
        name: (lambda x, n=name: both(n)[0](x * x + 0.1), lambda x, n=name: both(n)[1](x * x + 0.1))
        for name in ("log", "log1p", "sqrt")
    },
    **{f"power {k}": (lambda x, k=k: (abs(x) + 1) ** k,) * 2 for k in (0, 0.5, 1, 2, 3, 4, -1.5)},
    "far sin": (lambda x: np.sin(x * 300), lambda x: torch.sin(x * 300)),
    "clip": (lambda x: x.clip(-0.5, 0.3),) * 2,
    "clip above": (lambda x: np.clip(x, None, 0.3), lambda x: x.clip(None, 0.3)),
    "sigmoid": (rlt.sigmoid, torch.sigmoid),
    "softplus": (rlt.softplus, functional.softplus),
    "huber": (lambda x: rlt.huber(x, 0.7), lambda x: functional.huber_loss(x, 0 * x, "none", 0.7)),
    "stop_gradient": (lambda x: x * rlt.stop_gradient(x), lambda x: x * x.detach()),
    "like": (lambda x: x * np.ones_like(x) + np.zeros_like(x), lambda x: x),
}
BINARY = {
    **{name: (getattr(operator, name),) * 2 for name in ("add", "sub", "mul", "truediv", "mod")},
    **{name: both(name) for name in ("minimum", "maximum", "arctan2", "logaddexp")},
    "shared": (lambda x, y: x * y.mean() + (y.sum(0) if y.ndim > 1 else y) ** 2 * x,) * 2,
    "power": (lambda x, y: (abs(x) + 0.5) ** y,) * 2,
    "where": (lambda x, y: np.where(x > y, x, 2 * y), lambda x, y: torch.where(x > y, x, 2 * y)),
}


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_array(name):
    for shape in SHAPES:
        check(*UNARY[name], normal(shape))


@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two_arrays(name):
    for first, second in [*PAIRS, *(pair[::-1] for pair in PAIRS)]:
        check(*BINARY[name], normal(first), normal(second, 1), tolerance=1e-8)


REDUCTIONS = {
    np.sum: torch.sum,
    np.mean: torch.mean,
    np.min: torch.amin,
    np.max: torch.amax,
    np.var: lambda x, axis, keepdim: x.var(axis, correction=0, keepdim=keepdim),
    np.std: lambda x, axis, keepdim: x.std(axis, correction=0, keepdim=keepdim),
    rlt.logsumexp: torch.logsumexp,
}


@pytest.mark.parametrize("ours", REDUCTIONS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (0, 1), (0, 1, 2)])
def test_a_reduction(ours, keep, axis):
    for shape in (3, 5, 17), (270, 2, 1), (1, 1, 9):
        check(lambda x: ours(x, axis, keepdims=keep), lambda x: REDUCTIONS[ours](x, axis, keepdim=keep), normal(shape))


ALONG = {
    "cumsum": (np.cumsum, torch.cumsum),
    "sort": (np.sort, lambda x, axis: x.sort(axis).values),
    "softmax": (rlt.softmax, torch.softmax),
    "log_softmax": (rlt.log_softmax, torch.log_softmax),
    "norm": (lambda x, axis: np.linalg.norm(x, axis=axis), lambda x, axis: x.norm(dim=axis)),
    "1-norm": (lambda x, axis: np.linalg.norm(x, 1, axis), lambda x, axis: x.norm(1, axis)),
    "argmax": (np.argmax, None),
    "argmin": (np.argmin, None),
    "any": (lambda x, axis: (x > 1).any(axis), None),
    "all": (lambda x, axis: np.all(x > -1, axis), None),
    "count": (lambda x, axis: (x > 0).sum(axis), None),
}


@pytest.mark.parametrize("name", ALONG)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_function_along_an_axis(name, axis):
    ours, theirs = ALONG[name]
    for shape in (3, 5, 17), (270, 2), (1, 9):
        check(lambda x: ours(x, axis), theirs and (lambda x: theirs(x, axis)), normal(shape))


ROWS, PICKS = np.arange(4), np.array([2, 0, -1, 2])
ALIKE = [
    lambda x: x.reshape(12, 5),
    lambda x: x.reshape(4, -1),
    lambda x: x.reshape(5, 2, 6),
    lambda x: x.swapaxes(0, 1).reshape(3, 20),
    lambda x: x.swapaxes(0, 2) * 2,
    lambda x: x[0].T,
    lambda x: x[:, :1].squeeze(),
    lambda x: x[1:, None, ..., 1::2],
    lambda x: x[-1, 1, 2],
    lambda x: x[ROWS, PICKS],
    lambda x: x[:, PICKS, ROWS],
    lambda x: x[PICKS, :, PICKS],
    lambda x: x[[True, False, True, True]],
    lambda x: x[ROWS, x[:, :, 0].argmax(1)],
    lambda x: x[:, ROWS[:3], x[0].argmax(1)],
    lambda x: x[x[:, :, 0].argmax(0)],
    lambda x: x[x[:, :, 0].argmax(0), :, x[0].argmin(1)],
    lambda x: x[1:, x[:2].argmax(1)],
    lambda x: sum(iter(x)),
]
UNLIKE = [
    (lambda x: x.transpose(1, 2, 0), lambda x: x.permute(1, 2, 0)),
    (lambda x: x[::-1, :, ::-2], lambda x: x.flip(0, 2)[..., ::2]),
    (lambda x: np.expand_dims(x, (0, 2)), lambda x: x[None, :, None]),
    (lambda x: np.broadcast_to(x[:, :1], (2, 4, 6, 5)), lambda x: x[:, :1].expand(2, 4, 6, 5)),
    (lambda x: np.repeat(x, 2, 1), lambda x: x.repeat_interleave(2, 1)),
    (lambda x: np.take_along_axis(x, np.argsort(-x, 0), 0), lambda x: x.sort(0, descending=True).values),
    *[(lambda x, a=a: np.concatenate([x, 2 * x], a), lambda x, a=a: torch.cat([x, 2 * x], a)) for a in (0, 1, -1)],
    *[(lambda x, a=a: np.stack([x, 2 * x], a), lambda x, a=a: torch.stack([x, 2 * x], a)) for a in (0, 2, -1)],
    (lambda x: operator.mul(*np.split(x, 2)), lambda x: x[:2] * x[2:]),
    (lambda x: np.split(x, [1, 3], -1)[1], lambda x: x[..., 1:3]),
]


@pytest.mark.parametrize(("ours", "theirs"), [*((each, each) for each in ALIKE), *UNLIKE])
def test_rearranging(ours, theirs):
    check(ours, theirs, normal((4, 3, 5)))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((5,), (5,)),
        ((300, 5), (5, 3)),
        ((5,), (5, 17)),
        ((4, 5), (5,)),
        ((2, 3, 5), (5, 1)),
        ((2, 3, 5), (2, 5, 4)),
        ((5,), (2, 5, 4)),
        ((3, 5), (2, 5, 4)),
        ((3, 2, 9, 17), (3, 2, 17, 11)),
        ((2, 1, 8, 8), (3, 8, 33)),
        ((2, 40, 3), (2, 3, 2)),
    ],
)
def test_matrix_products(first, second):
    check(operator.matmul, operator.matmul, normal(first), normal(second, 1))
    if len(second) > 1:
        check(*[lambda x, y: x @ y.swapaxes(-1, -2)] * 2, normal(first), normal(second, 1).swapaxes(-1, -2))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: np.maximum(x, 0.0), lambda x: torch.maximum(x, 0 * x.detach())),
        (lambda x: x.max(-1), lambda x: x.amax(-1)),
        (lambda x: x.min(), lambda x: x.min()),
        (abs, abs),
        (lambda x: x.clip(0, 1),) * 2,
        (lambda x: x.clip(x[:1] + 2, x[1:]),) * 2,
        (lambda x: np.linalg.norm(x, 3, -1), lambda x: x.norm(3, -1)),
        (lambda x: np.linalg.norm(x, axis=-1), lambda x: x.norm(dim=-1)),
        (lambda x: np.sort(x), lambda x: x.sort(stable=True).values),
        (lambda x: np.logaddexp(x, 0.0), lambda x: torch.logaddexp(x, 0 * x.detach())),
    ],
)
def test_ties_and_kinks_go_as_in_torch(ours, theirs):
    check(ours, theirs, np.array([[0.0, 0, 0], [1, 1, 0]]))


@pytest.mark.parametrize(
    "function",
    [
        lambda i, b: i * 3 - 1,
        lambda i, b: i // 2 + i % -3 + i**2,
        lambda i, b: i / 2,
        lambda i, b: (i * 0.7).astype(int),
        lambda i, b: i.clip(None, 2) * b,
        lambda i, b: (b & (i > 0)) | ~b ^ (i == 2),
        lambda i, b: b + b,
        lambda i, b: np.logical_and(i, b),
        lambda i, b: np.cumsum(b) + np.sort(i) + i.max() + i @ i,
        lambda i, b: np.where(b, i, 2**40 + 1),
        lambda i, b: b.mean() + i.astype(bool),
    ],
)
def test_integers_and_bools_stay_so(function):
    check(function, None, np.array([-7, 2, 0, 5, 9]), np.array([True, False, True, True, False]))


def test_numbers_that_are_not_finite_go_as_in_numpy():
    x = np.array([np.nan, 1, -np.inf, np.inf, -0.0, 3])
    for function in np.sort, np.argmin, np.isfinite, np.floor, rlt.sigmoid, lambda x: np.logaddexp(x, x):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(rlt.jit(function)(x), function(x))
    same(rlt.jit(rlt.logsumexp)(np.full((2, 3), -np.inf)), [-np.inf] * 2)


@pytest.mark.parametrize("depth", [5, 9, 17, 35])
def test_an_infinity_in_a_product_stays_one(depth):
    for place in range(depth):
        x = np.ones((5, depth), np.float32)
        x[2, place] = np.inf
        for y in np.ones((depth, 1), np.float32), np.ones((depth, 20), np.float32):
            same(rlt.jit(np.matmul)(x, y), x @ y)
            same(rlt.jit(np.matmul)(x[2:3], y), x[2:3] @ y)


def test_a_division_by_zero_goes_as_in_numpy():
    x, y = np.array([1.0, -1, 0, np.inf, 7, -7]), np.array([0.0, 0, 0, 2, np.inf, np.inf])
    with np.errstate(all="ignore"):
        same(rlt.jit(divmod)(x, y), divmod(x, y))


def test_integers_that_are_broadcast_meet_float32():
    def expectation(y):
        return (rlt.softmax(y.reshape(8, 3, 5)) * np.arange(5)).sum(-1)

    y = normal((8, 15)).astype(np.float32)
    close(rlt.jit(expectation)(y), expectation(y))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.swapaxes(1, 2),
        lambda x: x.swapaxes(0, 2) * 2,
        lambda x: x[:, 1::2, 3:],
        lambda x: x - x.sum(-1, keepdims=True) * x.mean(1, keepdims=True),
        lambda x: sum(x[:, t] * t for t in range(0, 70, 3)) + x[:, 3] + x[:, 0:2, :].sum(1),
        lambda x: x[..., None] * x[:, :, None, :3],
    ],
)
def test_views_of_wide_rows(function):
    check(function, function, normal((3, 70, 33)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, 128), (3, 129), (270, 131), (2, 1150)])
def test_fused_arithmetic_gives_numpys_bits(dtype, shape):
    def arithmetic(x, y, row, number):
        difference = x - y
        huber = np.where(abs(difference) < 1, 0.5 * np.square(difference), abs(difference) - number)
        shifted = np.maximum(row * 1.0, -x) / np.minimum(y * y + 1, 2) * np.sign(x)
        for _ in range(20):  # more ops than are fused at once
            shifted = (x <= shifted) * row + shifted * 0.75
        return difference, huber, np.where(x == y, shifted, huber + shifted)

    x, y = (normal(shape, seed).round(1).astype(dtype) for seed in (0, 1))
    function, arguments = rlt.jit(arithmetic), (x, y, normal(shape[1:], 2).astype(dtype)[None], 0.5)
    for actual, expected in zip(function(*arguments), arithmetic(*arguments), strict=True):
        same(actual, expected)
    assert "fused(" in function.explain()


def test_a_table_that_many_tiles_share_gets_the_gradient_of_all():
    def looked_up(table, x):
        return table[x.argmax(-1)] * x[..., :3]

    check(looked_up, looked_up, normal((9, 3)), normal((700, 2, 9), 1))


def test_rows_of_all_pairs_go_in_short_passes_with_the_same_numbers():
    def pairs(x, y):
        return (abs(x[:, :, None] - y[:, None]) ** 2).mean((1, 2))

    def across_a_product(x, y):
        wide = x[:, :, None] * y[:, None]
        return (wide * (wide.sum(-1) @ x[:25])[:, :, None]).sum(1)

    for function in pairs, across_a_product:
        for widths in (25, 46), (25, 7):
            check(function, function, normal((270, widths[0])), normal((270, widths[1]), 1), tolerance=1e-8)
