import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from optional import torch
from reference.networks import bfloat16
from rltools_py import nn, optim

rounded = np.vectorize(bfloat16, otypes=[float])


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 1), (1, 33, 70), (7, 3, 2), (131, 97, 65), (64, 600, 128)]
)
def test_products_round_their_operands_and_sum_in_float32(rows, inputs, outputs, random):
    model = nn.Sequential(inputs, nn.Dense(outputs), precision="bfloat16")
    x, d = (random.standard_normal((rows, width), np.float32) for width in (inputs, outputs))
    weights, biases = model.parameters().values()
    for call in (model, rlt.jit(model), model.forward):
        close(call(x), rounded(x) @ rounded(weights.value).T + biases.value, 2e-5)
    close(model.backward(d, input_gradient=True), rounded(d) @ rounded(weights.value), 2e-5)
    close(weights.grad, rounded(d).T @ rounded(x), 2e-5), close(biases.grad, d.sum(0), 2e-5)
    assert weights.value.dtype == weights.grad.dtype == np.float32 and (rounded(weights.value) != weights.value).any()


def test_a_convolution_and_the_recurrent_layers_round_too(random):
    model, x = nn.Sequential((3, 7, 6), nn.Conv2d(5, 3, 2, 1), precision="bfloat16"), random.normal(size=(4, 3, 7, 6))
    weights, biases = (p.value for p in model.parameters().values())
    given = [torch.tensor(a, requires_grad=True) for a in (rounded(x.astype("float32")), rounded(weights))]
    expected = torch.conv2d(*given, torch.tensor(biases).double(), 2, 1)
    d = random.standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(rounded(d)))
    close(model.forward(x), expected.detach()), close(model.backward(d, input_gradient=True), given[0].grad)
    close(model.parameters()["0.weights"].grad, given[1].grad)
    for layer in (nn.GRU(9), nn.LSTM(9)):
        coarse, fine = (nn.Sequential(6, layer, precision=precision, seed=0) for precision in ("bfloat16", None))
        for p in fine.parameters().values():
            p.value = rounded(p.value) if p.category == "weights" else p.value
        rows, state = rounded(x[0, 0]), rounded(random.normal(size=(7, fine.state_dim)))
        close(coarse.step(rows, state)[1], fine.step(rows, state)[1])
        d_x = [each.backward(each.forward(x[0]), input_gradient=True) for each in (coarse, fine)]
        close(*d_x, 0.02)


def test_the_master_weights_are_rl_tools(oracle, random):
    model = nn.Sequential(4, nn.Dense(3), precision="bfloat16", seed=0)
    (weights, biases), optimizer = model.parameters().values(), optim.Adam(model, 1e-4)
    biases.value[...], start, steps = 0, weights.value.copy(), random.normal(1, 1, (60, 3, 4)).astype("float32")
    for weights.grad in steps:  # each step alone is too small to change most rounded weights
        optimizer.step()
    master, used = oracle("master_weights", start, steps).reshape(2, 3, 4)
    close(weights.value, master, 1e-6)
    same(model(np.eye(4)).T, used)


def test_precision_is_saved_and_tf32_is_float32_here(tmp_path, random):
    models = {name: nn.MLP(5, [9], 2, precision=name, seed=0) for name in ("bfloat16", "tf32")}
    rlt.save(tmp_path / "file", **models)
    loaded, x = rlt.load(tmp_path / "file"), random.normal(size=(3, 5))
    assert [model.precision for model in loaded.values()] == list(models)
    same(loaded["bfloat16"](x), models["bfloat16"](x)), same(loaded["tf32"](x), nn.MLP(5, [9], 2, seed=0)(x))
    assert (loaded["bfloat16"](x) != loaded["tf32"](x)).any()
