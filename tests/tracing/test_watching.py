"""`rlt.profile` and `rlt.debug_nans`."""

import numpy as np
import pytest

import rltools_py as rlt
from rltools_py import nn, optim


def test_a_gradient_that_is_not_finite_is_found_at_its_line():
    model = nn.MLP(2, [4], 1, seed=0)
    optimizer, x = optim.Adam(model), np.ones((3, 2), np.float32)

    @rlt.jit
    def update():
        y = model(x)
        distance = np.sqrt(((y - rlt.stop_gradient(y)) ** 2).sum())
        optimizer.minimize(distance + y.mean())

    with pytest.raises(ValueError, match=r"rlt\.debug_nans"):
        update()
    with rlt.debug_nans(), pytest.raises(FloatingPointError, match=r"the gradient of sqrt.*distance = np\.sqrt"):
        update()
    assert optimizer.age == 0


def test_a_nan_is_found_inside_a_loop_and_only_when_asked():
    @rlt.jit
    def function(x):
        def body(carry, _):
            return np.log(carry), None

        return rlt.scan(body, x, length=3)[0]

    before = function.explain(np.full(3, 2.0))
    with rlt.debug_nans():
        assert np.isfinite(function(np.full(3, 100.0))).all()
        with pytest.raises(FloatingPointError, match=r"debug_nans: log gave NaN.*return np\.log\(carry\)"):
            function(np.full(3, 2.0))
    assert np.isnan(function(np.full(3, 2.0))).all() and function.explain() == before


def test_a_profile_lists_the_lines(random):
    @rlt.jit
    def function(x):
        def body(carry, _):
            product = carry @ x
            return product / 200, None

        return rlt.scan(body, x, length=20)[0]

    x = random.normal(size=(300, 300))
    with rlt.profile() as report:
        result = function(x)
    seconds = report.seconds
    assert (result == function(x)).all() and report.seconds == seconds
    assert "product = carry @ x" in next(iter(seconds)) and "product / 200" in str(report)
    with rlt.profile() as empty:
        pass
    assert empty.seconds == {} and "in all" in str(empty)
