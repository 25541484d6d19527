"""An op has a gradient rule, is declared constant, or refuses a gradient that reaches it."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import same
from rltools_py import nn

X = np.array([[0.5, -2.0, 3.0], [1.5, 0.25, -1.0]])


def slopes(y, x):
    return rlt.grad(y.sum(), x)


def test_a_gradient_that_reaches_an_op_with_no_rule_is_an_error_that_names_it():
    with pytest.raises(ValueError, match="reaches the op gae, which has no gradient rule"):
        rlt.jit(lambda x: slopes(rlt.gae(x[1:], x, x[1:] > 0)[0], x))(X)


def test_ops_with_rules_have_second_gradients():
    same(rlt.jit(lambda x: slopes(slopes(x * x * x, x), x))(X), 6 * X)


@pytest.mark.parametrize(
    "constant",
    [
        rlt.stop_gradient,
        lambda x: x > 0,
        lambda x: x == 3,
        lambda x: x.argmax(-1, keepdims=True),
        lambda x: x.argsort(-1),
        lambda x: x.astype(int),
    ],
)
def test_no_gradient_flows_through_a_constant_op(constant):
    same(rlt.jit(lambda x: slopes(x * constant(x), x))(X), np.broadcast_to(constant(X), X.shape))


def test_a_trained_discount_is_refused_and_not_taken_as_constant():
    gamma, buffer = nn.Variable(0.9), rlt.ReplayBuffer(1, 1, 4)
    with pytest.raises(ValueError, match=r"reaches the op sample.*test_gradient_rules.py"):
        rlt.jit(lambda: rlt.backward(buffer.sample(2, gamma=gamma()).discounts.sum() + gamma(), gamma))()
