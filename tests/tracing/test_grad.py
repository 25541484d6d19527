"""`rlt.grad`, second gradients and gradients through loops, against torch."""

import numpy as np
import pytest
import torch

import rltools_py as rlt
from helpers import close
from rltools_py import nn, optim


def agree_with_torch(model, module):
    for ours, theirs in zip(model.parameters().values(), module.parameters(), strict=True):
        close(ours.grad, np.zeros(theirs.shape) if theirs.grad is None else theirs.grad.numpy(), 1e-8)
    assert any(each.grad.any() for each in model.parameters().values())


@pytest.mark.parametrize("norm", [None, "layer"])
@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu", "sigmoid", "elu", "silu", "leaky_relu", "mish"])
def test_a_gradient_penalty(random, activation, norm):
    model, x = nn.MLP(5, [16, 16], 1, activation, norm=norm, dtype="float64", seed=0), random.normal(size=(300, 5))

    @rlt.jit
    def penalty(x):
        slopes = rlt.grad(model(x).sum(), x)
        loss = ((np.linalg.norm(slopes, axis=-1) - 1) ** 2).mean() + model(x).mean()
        rlt.backward(loss, model)
        return slopes

    slopes, module, inputs = penalty(x), model.to_torch(), torch.tensor(x, requires_grad=True)
    (expected,) = torch.autograd.grad(module(inputs).sum(), inputs, create_graph=True)
    (((expected.norm(dim=-1) - 1) ** 2).mean() + module(inputs).mean()).backward()
    close(slopes, expected.detach().numpy(), 1e-8)
    agree_with_torch(model, module)


FUNCTIONS = {
    "arithmetic": lambda xp, a, b: (a * b / (2 + a**2) - xp.exp(b) * xp.sqrt(a**2 + 1) + xp.log(2 + xp.sin(a))).sum(),
    "products": lambda xp, a, b: xp.tanh(a @ b.T @ a).sum() + (xp.einsum("ij,ik->jk", a, b) ** 2).mean(),
    "batched": lambda xp, a, b: ((a.reshape(2, 2, 3) @ b.reshape(2, 3, 2)) ** 3).sum(),
    "slices": lambda xp, a, b: (xp.concatenate([a[1:, :2], b[:3]], 1) ** 3).mean(0).sum() * a.sum(1)[2],
    "choices": lambda xp, a, b: (xp.where(a > 0, a**2, b * a) * xp.maximum(a, b) * abs(b)).sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_gradients_by_a_list(random, name):
    function, arrays = FUNCTIONS[name], random.normal(size=(2, 4, 3))

    @rlt.jit
    def twice(a, b):
        first = rlt.grad(function(np, a, b), [a, b])
        return first, rlt.grad((first[0] * first[1]).sum() + (first[0] ** 2).sum(), [a, b])

    a, b = (torch.tensor(x, requires_grad=True) for x in arrays)
    first = torch.autograd.grad(function(torch, a, b), [a, b], create_graph=True)
    second = torch.autograd.grad((first[0] * first[1]).sum() + (first[0] ** 2).sum(), [a, b])
    close(np.array(twice(*arrays)), torch.stack([*first, *second]).detach().numpy().reshape(2, 2, 4, 3), 1e-9)


@pytest.mark.parametrize(
    "twin",
    [
        lambda x: x.copy(),
        lambda x: x * 1,
        lambda x: +x,
        lambda x: x.reshape(3),
        lambda x: x[...],
        rlt.array,
        lambda x: x.astype(float),
        lambda x: x**1,
    ],
)
def test_an_array_with_the_same_numbers_is_another_array(twin):
    @rlt.jit
    def function(x):
        a, other = twin(x), twin(x)
        return rlt.grad((2 * a + 3 * other + 5 * x).sum(), {"a": a, "x": x, "unused": x + 1})

    assert {name: x.tolist() for name, x in function(np.ones(3)).items()} == {
        "a": [2] * 3,
        "x": [10] * 3,
        "unused": [0] * 3,
    }


def test_by_parameters_floats_and_bytes():
    table = nn.Variable(np.arange(6.0).reshape(3, 2))

    @rlt.jit
    def function(rows, gain, image):
        copied, pixels = table(), image.astype(float)
        y = gain * (copied[rows] ** 2).sum() + table.value.sum() + (pixels**2).sum()
        return rlt.grad(y, [copied, table.value, gain, pixels])

    copied, whole, gain, pixels = function(np.array([2, 2]), 0.5, np.array([3], np.uint8))
    assert copied.tolist() == [[0, 0], [0, 0], [8, 10]] and (whole == copied + 1).all() and gain == 82 and pixels == 6


def test_a_loss_through_a_scan_of_64_steps(random):
    cell, xs = nn.MLP(7, [16], 4, "tanh", dtype="float64", seed=0), random.normal(size=(64, 8, 3))

    @rlt.jit
    def function(start, xs):
        def body(state, x):
            state = np.tanh(cell(np.concatenate([state, x], -1))) + 0.5 * state
            return state, (state**2).mean()

        last, costs = rlt.scan(body, start, xs)
        loss = costs.sum() + last.sum()
        rlt.backward(loss, cell)
        return rlt.grad(loss, (start, xs))

    found, module = function(np.ones((8, 4)), xs), cell.to_torch()
    state = start = torch.ones((8, 4), dtype=torch.float64, requires_grad=True)
    inputs, loss = torch.tensor(xs, requires_grad=True), 0
    for x in inputs:
        state = torch.tanh(module(torch.cat([state, x], -1))) + 0.5 * state
        loss = loss + (state**2).mean()
    (loss + state.sum()).backward()
    agree_with_torch(cell, module)
    close(found[0], start.grad.numpy(), 1e-8)
    close(found[1], inputs.grad.numpy(), 1e-8)


def test_a_gradient_inside_a_body():
    @rlt.jit
    def descend(x, goal):
        return rlt.while_loop(
            lambda x: abs(x - goal).max() > 0.2, lambda x: x - 0.25 * rlt.grad(((x - goal) ** 2).sum(), x), x
        )

    assert descend(np.zeros(2), np.array([1.0, -0.5])).tolist() == [0.875, -0.4375]


def test_a_gradient_inside_a_body_goes_through_values_from_outside():
    weight = nn.Variable(3.0)

    @rlt.jit
    def function(xs):
        squared = weight() ** 2
        rlt.scan(lambda _, x: (None, rlt.backward(x * squared + weight(), weight)), None, xs)

    function(np.array([1.0, 10.0]))
    assert weight.grad == 11 * 6 + 2


def test_a_gradient_inside_a_body_ends_at_its_carry():
    weight = nn.Variable(1.0)
    optimizer = optim.SGD(weight, 0.5)

    def body(carry, _):
        optimizer.minimize(loss := carry * weight())
        return loss, None

    assert rlt.jit(lambda: rlt.scan(body, 1.0 * weight(), length=3)[0])() == 0
    assert weight.value == -0.25


def test_a_loop_that_no_gradient_needs_is_no_obstacle():
    @rlt.jit
    def function(x):
        count = rlt.while_loop(lambda n: n < x.sum(), lambda n: n + 1, 0)
        return rlt.grad((count * x).sum() + rlt.cond(count > 0, lambda: 1.0, lambda: 2.0), x)

    assert function(np.array([1.0, 1.5])).tolist() == [3, 3]


def second(model, x):
    return rlt.grad((rlt.grad(model(x).sum(), x) ** 2).sum(), x)


GRU, ATTENTION = nn.Sequential(1, nn.GRU(2)), nn.Sequential((3, 1), nn.Attention(1))
STATE = rlt.State(np.ones(3))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda x: rlt.grad(rlt.while_loop(lambda c: c.sum() < 9, lambda c: 2 * c, x).sum(), x),
            ValueError,
            "while_loop",
        ),
        (lambda x: rlt.grad(rlt.cond(x[0] > 0, np.sin, np.cos, x).sum(), x), ValueError, "rlt.cond"),
        (lambda x: rlt.grad(rlt.scan(lambda c, _: (2 * c, None), x, length=10**9)[0].sum(), x), ValueError, "too many"),
        (lambda x: second(GRU, x.reshape(3, 1, 1)), ValueError, "gru"),
        (lambda x: second(ATTENTION, x.reshape(1, 3, 1)), ValueError, "op attention"),
        (lambda x: rlt.grad(x, x), ValueError, "scalar"),
        (lambda x: rlt.grad(x.sum(), x + 1), ValueError, "does not depend"),
        (lambda x: rlt.grad(x.sum(), x > 0), TypeError, "floats"),
        (lambda x: rlt.grad(x.sum(), np.ones(3)), TypeError, "rlt.array"),
        (lambda x: rlt.grad(x.sum(), STATE.value), TypeError, "copy"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        rlt.jit(function)(np.ones(3))


def test_it_needs_a_trace():
    with pytest.raises(TypeError, match="only inside"):
        rlt.grad(1.0, np.ones(3))
