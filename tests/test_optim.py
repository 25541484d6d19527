import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TorchTwin, close, fill_gradients, gradients, mlp, same, values
from optional import torch
from reference import optimizers
from rltools_py import nn, optim


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-13)])
def test_adam_steps_as_torchs_adamw(dtype, tolerance, scale, random):
    policy = nn.GaussianPolicy(mlp(dtype=dtype), log_std=0.7)
    twin = TorchTwin(policy)
    decays = [0.1 if p.category == "weights" else 0.0 for p in policy.parameters().values()]
    groups = [{"params": [t], "weight_decay": d} for t, d in zip(twin.tensors, decays, strict=True)]
    ours, theirs = optim.Adam(policy, lr=0.01, weight_decay=0.1), torch.optim.AdamW(groups, lr=0.01)
    for _ in range(20):
        fill_gradients(policy, random, scale)
        for tensor, parameter in zip(twin.tensors, policy.parameters().values(), strict=True):
            tensor.grad = torch.tensor(parameter.grad).double()
        ours.step()
        theirs.step()
    close(values(policy), twin.values(), tolerance)
    close(gradients(policy), twin.gradients(), 0)


@given(st.integers(0, 2**32), st.floats(0, 0.99), st.floats(0, 0.999), st.floats(1e-9, 1e-2))
def test_adam_matches_the_reference(seed, beta1, beta2, eps):
    random, model = np.random.default_rng(seed), nn.Sequential(19, nn.Dense(21), dtype="float64")
    optimizer, expected = optim.Adam(model, 0.1, (beta1, beta2), eps), values(model).tolist()
    reference = optimizers.Adam(len(expected), 0.1, (beta1, beta2), eps)
    for age in range(1, 5):
        optimizer.lr = reference.lr = 0.1 / age
        fill_gradients(model, random)
        optimizer.step()
        expected = reference.step(expected, gradients(model).tolist(), age)
    close(values(model), expected, 1e-10)


def test_a_model_listed_twice_steps_once(random):
    model = mlp()
    before = values(model)
    fill_gradients(model, random)
    optim.Adam([model, nn.GaussianPolicy(model), model], lr=0.5, eps=0).step()
    close(values(model), before - 0.5 * np.sign(gradients(model)))


def test_reset_forgets_the_moments_and_the_age(random):
    model = mlp()
    optimizer = optim.Adam(model, lr=0.5, eps=0)
    for _ in range(3):
        fill_gradients(model, random)
        before = values(model)
        optimizer.reset()
        optimizer.step()
        close(values(model), before - 0.5 * np.sign(gradients(model)))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
def test_a_gradient_that_would_poison_the_moments_changes_nothing(bad, random):
    models, twins = [mlp(seed=0), mlp(seed=1)], [mlp(seed=0), mlp(seed=1)]
    optimizer = optim.Adam(models)
    fill_gradients(models[0], random)
    models[1].parameters()["2.biases"].grad[0] = bad
    with pytest.raises(ValueError, match=r"Adam.step: the gradient of '1/2.biases' holds"):
        optimizer.step()
    optimizer.zero_grad()
    for model in (models[0], twins[0]):
        fill_gradients(model, np.random.default_rng(1))
    optimizer.step()
    optim.Adam(twins).step()
    same(values(models[0]), values(twins[0]))


def test_clipping_is_over_all_models(random):
    models = [mlp(), mlp()]
    optimizer = optim.Adam(models)
    models[0].parameters()["0.biases"].grad[0], models[1].parameters()["2.biases"].grad[0] = 3, -4
    assert optimizer.clip_grad_norm(10) == 5
    assert optimizer.clip_grad_norm(1) == 5
    close([gradients(model).sum() for model in models], [0.6, -0.8])


def test_a_step_leaves_denormal_numbers_working():
    optim.Adam(mlp()).step()
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize(
    "options",
    [
        {"lr": -1},
        {"lr": np.nan},
        {"betas": (0.9, 1)},
        {"betas": (0.9,)},
        {"eps": -1},
        {"weight_decay": np.inf},
    ],
    ids=str,
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        optim.Adam(mlp(), **options)


def test_bad_models_are_named():
    with pytest.raises(TypeError, match="model is"):
        optim.Adam(mlp().parameters())
    with pytest.raises(ValueError, match="no native parameters"):
        optim.Adam([])
    with pytest.raises(ValueError, match="mixes"):
        optim.Adam([mlp(), mlp(dtype="float64")])
