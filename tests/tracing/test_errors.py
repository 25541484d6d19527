"""What cannot be traced is refused, at the user's own line."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import mlp, same, values
from rltools_py import nn, optim

X = np.ones((4, 3), "float32")
MODEL, OTHER, DOUBLES, BUFFER = mlp(), mlp(seed=1), mlp(dtype="float64"), rlt.ReplayBuffer(3, 1, 9)
OPTIMIZER = optim.Adam(MODEL)


def at_the_line_of(function):
    return rf".*\(test_errors.py:{function.__code__.co_firstlineno}, "


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: np.fft.fft(x), TypeError, "np.fft cannot be traced"),
        (lambda x: np.cbrt(x), TypeError, "np.cbrt cannot be traced"),
        (lambda x: np.subtract.accumulate(x), TypeError, "np.subtract.accumulate"),
        (lambda x: np.cumsum(x, 0, None, None), TypeError, "np.cumsum cannot be traced with these arguments"),
        (lambda x: np.ones(3)[x.argmax()], TypeError, "rlt.array"),
        (lambda x: np.ones(3).__iadd__(x[0]), TypeError, "rlt.array"),
        (lambda x: x.__setitem__(0, 1), TypeError, "an argument"),
        (lambda x: x.trace(), TypeError, "np.trace"),
        (lambda x: f"{x.sum():.2f}", TypeError, "float"),
        (lambda x: x[x.argmax() :], TypeError, "np.arange"),
        (lambda x: np.bincount(x.argmax(1)), TypeError, "minlength"),
        (lambda x: np.bincount(x.argmax(1) + 3, minlength=3), ValueError, "minlength of 3"),
        (lambda x: np.linalg.inv(x[:3]), ValueError, "singular"),
        (lambda x: np.unravel_index(x.argmax() + 6, (2, 3)), ValueError, "out of bounds"),
        (lambda x: rlt.one_hot(x.argmax(1) - 1, 3), ValueError, "from 0 to 2"),
        (lambda x: x.astype(np.uint8) + 256, OverflowError, "out of bounds for uint8"),
        (lambda x: nn.Categorical(x).log_prob(x[:, 0] * 1.7), ValueError, "whole numbers"),
        (lambda x: nn.Categorical(x).log_prob(x.argmax(1) - 1), ValueError, "whole numbers"),
        (lambda x: 1 if x.sum() > 0 else 2, TypeError, "`if`"),
        (lambda x: float(x.sum()), TypeError, "float"),
        (lambda x: np.asarray(x), TypeError, "cannot be traced"),
        (lambda x: x[x > 0], TypeError, "np.where"),
        (lambda x: x.nonzero(), AttributeError, "nonzero cannot be traced"),
        (lambda x: x + np.ones(2), ValueError, "broadcast"),
        (lambda x: MODEL(x.T), ValueError, "expected"),
        (lambda x: MODEL(x) + DOUBLES(x), ValueError, "mixes float32 and float64"),
        (lambda x: MODEL.forward(X), TypeError, "forward cannot be traced"),
        (lambda x: len(BUFFER), TypeError, "len cannot be traced"),
        (lambda x: BUFFER.sample(2), ValueError, "is empty"),
        (lambda x: nn.GaussianPolicy(np.tanh)(x), TypeError, "cannot be traced"),
        (lambda x: OPTIMIZER.minimize(MODEL(x)), ValueError, "expected a scalar"),
        (lambda x: OPTIMIZER.minimize(OTHER(x).sum()), ValueError, "reaches none"),
        (lambda x: OPTIMIZER.minimize(rlt.stop_gradient(MODEL(x)).sum()), ValueError, "reaches none"),
        (lambda x: OPTIMIZER.minimize(MODEL(x).sum(), freeze=nn.All()), ValueError, "reaches none"),
        (lambda x: [OPTIMIZER.minimize(loss) for loss in [MODEL(x).sum()] * 2], ValueError, "since changed"),
        (lambda x: OPTIMIZER.minimize([OTHER(MODEL(x) * x).sum(), OTHER.copy_from(MODEL)][0]), ValueError, "since"),
        (lambda x: OTHER.copy_from(MODEL, x.sum()), ValueError, "tau"),
    ],
)  # fmt: skip
def test_an_error_names_the_line_and_changes_nothing(function, error, text):
    before = values(MODEL), values(OTHER)
    with pytest.raises(error, match=text + at_the_line_of(function)):
        rlt.jit(function)(X)
    same((values(MODEL), values(OTHER)), before)
    assert MODEL(X).shape == (4, 1) and len(BUFFER) == 0


def test_a_tracer_that_escaped_is_refused_wherever_it_is_used():
    kept = []
    with pytest.warns(UserWarning, match="kept after"):
        rlt.jit(lambda x: kept.append(x))(X)
    uses = [
        lambda: kept[0] + 1,
        lambda: float(kept[0]),
        lambda: MODEL(kept[0]),
        lambda: kept[0][0],
        lambda: rlt.jit(lambda x: x + kept[0])(X),
        lambda: rlt.jit(lambda: kept[0])(),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="escaped" + at_the_line_of(use)):
            use()


def test_a_gradient_that_is_not_finite_stops_the_call_and_earlier_effects_stay():
    model, target, normalizer = mlp(), mlp(seed=1), rlt.RunningNormalizer(3)
    optimizer, before = optim.Adam(model), (values(model), values(target))

    @rlt.jit
    def update(x, factor):
        normalizer.update(x)
        optimizer.minimize(model(x).sum() * factor, max_grad_norm=1)
        target.copy_from(model)

    with pytest.raises(ValueError, match=r"expected finite.*test_errors.py:\d+, in update: optimizer.minimize"):
        update(X, np.nan)
    same((values(model), values(target)), before)
    assert (normalizer.count, optimizer.age) == (4, 0)
    update(X, 1.0)
    same(values(target), values(model))


def test_bad_calls():
    with pytest.raises(TypeError, match="only inside"):
        OPTIMIZER.minimize(1.0)
    with pytest.raises(TypeError, match="a function"):
        rlt.jit(3)
    for argument in object(), {1}, np.array(["a"]), X.astype(complex):
        with pytest.raises(TypeError, match="argument"):
            rlt.jit(lambda x: x)(argument)
    with pytest.raises(ValueError, match="count"):
        rlt.jit(np.sum).repeat(-1, X)
    with pytest.raises(IndexError, match="out of bounds"):
        rlt.jit(lambda x, picks: x[np.arange(4), picks])(X, np.arange(4))
