"""The functions that are written on other ops: values and dtypes against NumPy, and gradients against torch."""

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import close, same
from optional import torch

X = np.random.default_rng(0).normal(size=(4, 3, 5))
EDGES = np.array(
    [-np.inf, -1e30, -2.5, -1.5, -1, -0.5, -0.0, 0, 1e-30, 0.5, 1, 1.5, 2.5, 8, 1000, 1e30, np.inf, np.nan]
)
BINS = np.array([-1.0, -0.5, 0, 0, 0.3, 2])


def both(name, *arguments, prepare=lambda x: x):
    return tuple(lambda x, xp=xp: getattr(xp, name)(prepare(x), *arguments) for xp in (np, torch))


def pair(name):
    return tuple(lambda x, xp=xp: getattr(xp, name)(x[0] * 3, x[1:]) for xp in (np, torch))


def einsum(text, *keys):
    return tuple(lambda x, xp=xp: xp.einsum(text, *(x[key] for key in keys)) for xp in (np, torch))


S = np.s_
WITH_GRADIENTS = {
    **{
        name: both(name)
        for name in ["round", "trunc", "tan", "arctan", "sinh", "cosh", "exp2", "deg2rad", "rad2deg", "reciprocal"]
    },
    **{name: both(name, prepare=lambda x: x / 4) for name in ("arcsin", "arccos", "arctanh")},
    **{name: both(name, prepare=abs) for name in ("log2", "log10")},
    **{
        name: both(name)
        for name in ["nan_to_num", "nanmean", "nansum", "tril", "triu", "atleast_2d", "diff", "ravel", "fliplr"]
    },
    **{name: pair(name) for name in ("hypot", "fmod", "copysign")},
    **{f"{name} {axis}": both(name, axis) for name in ("prod", "cumprod") for axis in (0, 1, -1)},
    "prod with zeros": (lambda x: (x * (x > -1)).prod(-1),) * 2,
    "cummax": (lambda x: np.maximum.accumulate(x, 2), lambda x: x.cummax(2).values),
    "cummin": (lambda x: np.minimum.accumulate(x), lambda x: x.cummin(0).values),
    "ptp": (lambda x: np.ptp(x, 1), lambda x: x.amax(1) - x.amin(1)),
    "median": (lambda x: np.median(x, 0), lambda x: x.quantile(0.5, 0)),
    "quantile": (lambda x: np.quantile(x, [0.1, 1], 2), lambda x: x.quantile(x.new_tensor([0.1, 1]), 2)),
    "percentile": (lambda x: np.percentile(x, 30), lambda x: x.quantile(0.3)),
    "average": (
        lambda x: np.average(x, 1, x[0, :, 0] ** 2),
        lambda x: (x * x[0, :, :1] ** 2).sum(1) / (x[0, :, 0] ** 2).sum(),
    ),
    "where=": (
        lambda x: x.mean(where=x > 0) + x.std(where=x < 1),
        lambda x: x[x > 0].mean() + x[x < 1].std(correction=0),
    ),
    "tile": both("tile", (2, 1, 1, 2)),
    "roll": both("roll", (1, -7), (0, 2)),
    "roll all": both("roll", 7),
    "flip": both("flip", (0, 2)),
    "rot90": both("rot90", 3, (2, 0)),
    "moveaxis": both("moveaxis", 0, -1),
    "pad": (
        lambda x: np.pad(x, ((0, 0), (1, 0), (2, 3)), constant_values=2),
        lambda x: torch.nn.functional.pad(x, (2, 3, 1, 0), value=2),
    ),
    "reflect": (
        lambda x: np.pad(x, ((0, 0), (0, 0), (2, 3)), "reflect"),
        lambda x: torch.nn.functional.pad(x, (2, 3), "reflect"),
    ),
    "diag": both("diag", 1, prepare=lambda x: x[0]),
    "diag of a vector": both("diag", -2, prepare=lambda x: x[0, 0]),
    "trace": both("trace", prepare=lambda x: x[1]),
    **{name: both(name, prepare=lambda x: [x[0], x[1]]) for name in ("hstack", "vstack", "column_stack")},
    "array_split": (lambda x: np.array_split(x, 3, -1)[1], lambda x: x[..., 2:4]),
    "repeat by a list": (lambda x: x.repeat([2, 0, 1], 1), lambda x: x[:, [0, 0, 2]]),
    "order F": (lambda x: x.reshape(6, 10, order="F"), lambda x: x.permute(2, 1, 0).reshape(10, 6).T),
    "mT": (lambda x: x.swapaxes(-1, -2) @ x,) * 2,
    "take": (lambda x: x.take(x.argmax(0), 1, mode="clip"), lambda x: x[:, x.argmax(0).clip(0, 2)]),
    "rows of a table": (lambda x: x.reshape(20, 3)[x.argmax(1) * 2],) * 2,
    "tensordot": (lambda x: np.tensordot(x, x, ([0, 2], [0, 2])), lambda x: torch.tensordot(x, x, ([0, 2], [0, 2]))),
    "outer": (lambda x: np.outer(x[0], x[1, 0]), lambda x: torch.outer(x[0].ravel(), x[1, 0])),
    "cross": (lambda x: np.cross(x[:2], x[2:], axis=1), lambda x: torch.cross(x[:2], x[2:], 1)),
    "solve": (lambda x: np.linalg.solve(x[..., :3], x[..., 3:]), lambda x: torch.linalg.solve(x[..., :3], x[..., 3:])),
    "solve a vector": (
        lambda x: np.linalg.solve(x[0, :, :3], x[1, :, 0]),
        lambda x: torch.linalg.solve(x[0, :, :3], x[1, :, 0]),
    ),
    "inv": (lambda x: np.linalg.inv(x[:, 0, :4]), lambda x: torch.linalg.inv(x[:, 0, :4])),
    "einsum batch": einsum("bqd,bkd->bqk", S[:], S[:, 1:]),
    "einsum implicit": einsum("...j,kj", S[:], S[0]),
    "einsum three": einsum("bi,bij,bj->b", S[..., 0], S[:], S[:, 0]),
    "einsum diagonal": einsum("bii->ib", S[..., :3]),
    "einsum outer": einsum("ab,c->cab", S[0], S[:, 0, 0]),
    "einsum broadcast": einsum("ab,ab->", S[0], S[1, :1]),
}


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_a_function_with_gradients(name):
    check(*WITH_GRADIENTS[name], X, tolerance=1e-8)


WITHOUT_GRADIENTS = [
    lambda x: np.round(x * 100, -1) + x.round(2),
    lambda x: np.select([x > 1, x > 0], [x, 2], -1),
    lambda x: np.isin(x.argmax(1), [0, 2]),
    lambda x: np.isclose(x, x.round(1), atol=0.02),
    lambda x: np.count_nonzero(x > 0, (0, 2)),
    lambda x: x.max(1, where=x < 0, initial=-9) + x.sum(1, initial=2),
    lambda x: (x > 0).all(0, where=x > -1),
    lambda x: np.add.reduce(x) + np.maximum.reduce(x, 1)[:3],
    lambda x: np.subtract.outer(x[0, 0], x[1]),
    lambda x: (x > 0).sum(1, dtype=np.int32),
    lambda x: np.diff(x > 0, 2, 0, prepend=False),
    lambda x: np.median(x, (0, 2), keepdims=True),
    lambda x: np.quantile(x, abs(x[0, 0]) / 4, 1, keepdims=True),
    *[lambda x, m=m: np.quantile(x.argsort(), 0.4, -1, method=m) for m in ("lower", "higher", "nearest", "midpoint")],
    *[lambda x, m=m: np.pad(x, 4, m) for m in ("edge", "wrap", "symmetric")],
    lambda x: np.roll(x, x.argmax(), 1),
    lambda x: np.append(x[0, 0], 1.0),
    lambda x: np.stack(np.unravel_index(x.reshape(4, -1).argmax(1), (3, 5))),
    lambda x: np.searchsorted(BINS, x.round(1)) + 7 * np.searchsorted(BINS, x.round(1), "right"),
    lambda x: np.digitize(x.round(1), BINS) + 7 * np.digitize(x.round(1), BINS[::-1], True),
    lambda x: np.interp(x, BINS, x.ravel()[:6], right=3),
    lambda x: np.bincount(x.argmax(1).ravel(), minlength=4),
    lambda x: np.bincount(x.argmax(1)[0], x[0, 0], 4),
    lambda x: rlt.one_hot(x.argmax(1), 3).astype(float),
    lambda x: rlt.array(BINS)[x.argmax(1)] + rlt.array([x[0, 0], np.ones(5)])[1],
    lambda x: np.arange(5, like=x) + np.full(5, x.sum(), like=x),
    lambda x: x.argsort() @ x.argsort(0).swapaxes(1, 2),
    lambda x: (x > 1) @ (x > 0).swapaxes(1, 2),
    lambda x: np.dot(x, x.swapaxes(1, 2)) + np.inner(x, x),
    lambda x: x.astype(np.float16).astype(float),
    lambda x: np.logical_or.accumulate(x > 1, 1) ^ np.logical_and.accumulate(x > -1, 2) ^ np.logical_not(x > 0),
    lambda x: np.logical_or.reduce(x > 1, 1) ^ np.logical_and.reduce(x > -1, 1),
    lambda x: np.multiply.accumulate(x, 1) + np.add.accumulate(x) + np.multiply.reduce(x) + np.minimum.reduce(x),
    lambda x: np.identity(5, like=x) + np.eye(5, k=1, like=x) * np.ones(5, like=x) + np.zeros((1, 5), like=x),
    lambda x: np.array([1, 2], like=x)[x.argmax(0) % 2] + np.asarray([3.0], like=x),
    lambda x: np.full_like(x, np.size(x, 1) + np.empty_like(x).ndim + np.empty(7, like=x).size) * x,
    lambda x: np.degrees(x) + np.radians(np.fabs(x)) + np.around(x, 1) + np.heaviside(x.round(), 0.25),
    lambda x: np.stack(np.divmod(x, 0.7)),
    lambda x: np.atleast_1d(np.allclose(x, x.round(1), atol=0.06)),
    lambda x: np.amax(x, 1) - np.amin(np.flipud(np.copy(x)), 1),
    lambda x: np.stack(np.broadcast_arrays(x[0], x[:, :1])),
]

if hasattr(np, "vecdot"):  # NumPy 2's names
    WITHOUT_GRADIENTS += [
        lambda x: np.vecdot(x, x[0]) + x.mT.var(1) + np.var(x, -1, correction=1),
        lambda x: np.astype(x * 3, np.int32),
    ]


@pytest.mark.parametrize("function", WITHOUT_GRADIENTS)
def test_a_function_on_its_values(function):
    check(function, None, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_edges_go_as_in_numpy(dtype):
    x = EDGES.astype(dtype)
    singles = [
        "rint",
        "trunc",
        "arctan",
        "arcsin",
        "arccos",
        "arctanh",
        "sinh",
        "cosh",
        "log2",
        "log10",
        "exp2",
        "isinf",
        "nan_to_num",
        "median",
    ]
    pairs = ["hypot", "fmod", "copysign", "heaviside", "isclose"]
    with np.errstate(all="ignore"):
        for function in [getattr(np, name) for name in singles] + [
            np.maximum.accumulate,
            lambda x: np.searchsorted(x, x),
        ]:
            np.testing.assert_allclose(rlt.jit(function)(x), function(x), 1e-6, err_msg=str(function))
        for function in (getattr(np, name) for name in pairs):
            np.testing.assert_allclose(
                rlt.jit(function)(x[:, None], x), function(x[:, None], x), 1e-6, err_msg=str(function)
            )
        same(rlt.jit(lambda x: x.astype(np.float16))(x * 1.2345), (x * 1.2345).astype(np.float16))
    same(rlt.jit(np.log2)(2 ** np.arange(40, dtype=dtype)), np.arange(40))
    same(rlt.jit(np.log10)(10 ** np.arange(9, dtype=dtype)), np.arange(9))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, e: x[:0] + e.sum(),
        lambda x, e: x[:, 3:].sum(1) + x[:, 0],
        lambda x, e: np.concatenate([x[:0, 0], x[:, 0], e]),
        lambda x, e: x[0, :, :0] @ e + x[0, 0],
        lambda x, e: np.where(x[0, 0] > 0, e, 1.0),
        lambda x, e: x[[]],
        lambda x, e: np.diff(x[:1], axis=0),
        lambda x, e: np.split(x, [0, 2])[0],
    ],
)
def test_empty_arrays(function):
    check(function, None, X, np.zeros((0, 5)))


def test_the_new_draws_are_those_of_plain_calls_and_have_their_distributions():
    shares = np.array([0.5, 0, 0.2, 0.3])

    def draw(random, p):
        few = random.choice(4, 3, replace=False, p=p), random.choice(X, (2, 2), False), random.permutation(X, 2)
        many = random.choice(4, 4000, p=p), random.choice(4, 4000), random.permutation(4000)
        return *many, random.exponential(2, 4000), random.gumbel(1, 2, 4000), *few

    drawn = rlt.jit(draw)(rlt.Random(0), shares)
    for traced, plain in zip(drawn, draw(rlt.Random(0), shares), strict=True):
        close(traced, plain)
    weighted, even, order, times, noise, distinct, *_ = drawn
    close(np.bincount(weighted) / 4000, shares, 0.02)
    close(np.bincount(even) / 4000, [0.25] * 4, 0.02)
    same(np.sort(order), np.arange(4000))
    same(np.sort(distinct), [0, 2, 3])
    assert abs(np.corrcoef(order, np.arange(4000))[0, 1]) < 0.05 and 1 not in weighted
    close(
        [times.mean(), times.std(), noise.mean(), noise.std()], [2, 2, 1 + 2 * np.euler_gamma, 2 * np.pi / 6**0.5], 0.04
    )
    for function in draw, rlt.jit(draw):
        with pytest.raises(ValueError, match="add up to 1"):
            function(rlt.Random(0), 2 * shares)
