import copy

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, fill_gradients, same, values
from optional import torch
from rltools_py import nn, optim

MATRICES = "1.weights_input", "1.weights_output", "2.weights", "5.weights"


def new_model(dtype="float64"):
    layers = (
        nn.Embedding(5, 4),
        nn.Attention(2),
        nn.Dense(9),
        nn.LayerNorm(),
        nn.Flatten(),
        nn.Group("head", nn.Dense(1)),
    )
    return nn.Sequential(3, *layers, dtype=dtype, seed=0)


def by_singular_values(value, gradient, moment):
    """The iteration acts on each singular value alone."""
    moment = 0.95 * moment + 0.05 * gradient
    left, singular, right = np.linalg.svd(0.05 * gradient + 0.95 * moment, full_matrices=False)
    singular /= np.linalg.norm(singular)
    for _ in range(5):
        singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
    return value * (1 - 0.02 * 0.1) - 0.02 * max(1, len(value) / len(value.T)) ** 0.5 * (
        left * singular @ right
    ), moment


@pytest.mark.parametrize("is_traced", [False, True])
def test_it_orthogonalizes_the_matrices_and_is_adam_on_the_rest(is_traced, random):
    model = new_model()
    twin, muon, moments = copy.deepcopy(model), optim.Muon(model, 0.02), dict.fromkeys(MATRICES, 0)
    adam, step = optim.Adam(twin, 0.02, weight_decay=0.1), rlt.jit(muon.step) if is_traced else muon.step
    ours, theirs = model.parameters(), twin.parameters()
    for _ in range(3):
        fill_gradients(model, random)
        for name in ours:
            theirs[name].grad = ours[name].grad
        expected = {name: by_singular_values(ours[name].value, ours[name].grad, moments[name]) for name in MATRICES}
        step(), adam.step()
        for name in MATRICES:
            theirs[name].value, moments[name] = expected[name]
            close(muon.moments()[name][0], moments[name], 1e-12)
        close(values(model), values(twin), 1e-10)
    assert muon.age == 3


@pytest.mark.parametrize("options", [{}, {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw"}])
def test_it_steps_as_torchs_does_within_bfloat16s_rounding(options, random):
    model = nn.MLP(20, [40], 8, seed=0)
    matrices = [p for p in model.parameters().values() if p.category == "weights"]
    tensors, starts = [torch.tensor(p.value) for p in matrices], [p.value.copy() for p in matrices]
    ours, theirs = optim.Muon(model, 0.1, **options), torch.optim.Muon(tensors, 0.1, **options)
    for _ in range(3):
        fill_gradients(model, random)
        for tensor, parameter in zip(tensors, matrices, strict=True):
            tensor.grad = torch.tensor(parameter.grad)
        ours.step(), theirs.step()
    for tensor, parameter, start in zip(tensors, matrices, starts, strict=True):
        assert np.linalg.norm(parameter.value - tensor.numpy()) < 0.03 * np.linalg.norm(parameter.value - start)


def test_it_freezes_learns_and_resumes(random, tmp_path):
    model, tokens = new_model("float32"), random.integers(5, size=(64, 3))
    muon, head = optim.Muon(model, 0.02, ns_steps=4), model.parameters()["5.weights"].value.copy()

    @rlt.jit
    def step(model, muon):
        loss = ((model(tokens)[:, 0] - tokens[:, 0] / 4) ** 2).mean()
        muon.minimize(loss, freeze=nn.Only("head"), max_grad_norm=1)
        return loss

    first = step(model, muon)
    rlt.save(tmp_path / "file", both=(model, muon))
    assert step.repeat(60, model, muon) == step.repeat(60, *rlt.load(tmp_path / "file")["both"]) < first / 10
    same(model.parameters()["5.weights"].value, head)


@pytest.mark.parametrize("name", ["2.weights", "2.biases"])
def test_a_gradient_that_is_not_finite_changes_nothing(name, random):
    model = new_model()
    muon, before = optim.Muon(model), values(model)
    fill_gradients(model, random)
    model.parameters()[name].grad.flat[1] = np.nan
    with pytest.raises(ValueError, match=f"Muon.step: the gradient of '{name}'"):
        muon.step()
    same(values(model), before)
    assert muon.age == 0 and not any(moment.any() for pair in muon.moments().values() for moment in pair)
