"""Ways in which a training could go wrong without a word."""

import copy
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, mlp, normalizer_for, same, values
from optional import torch
from rltools_py import envs, nn, optim

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("how", ["requires_grad", "unused"])
def test_a_layer_that_is_frozen_in_torch_trains_as_a_plain_modules_does(kind, how):
    model = mlp()
    modules = model.to_torch(), copy.deepcopy(model.to_torch())
    for module in modules:
        optimizer = kind(module.parameters(), 0.01)
        for step in range(6):
            optimizer.zero_grad()
            module[0].requires_grad_(step < 3 or how == "unused")
            hidden = module[0](torch.from_numpy(X))
            module[1:](hidden.detach() if step >= 3 else hidden).square().sum().backward()
            optimizer.step()
    close(values(model), torch.nn.utils.parameters_to_vector(modules[1].parameters()).detach())


def test_vector_to_parameters_writes_to_our_weights_and_keeps_the_link():
    model = mlp()
    module = model.to_torch().float()
    torch.nn.utils.vector_to_parameters(torch.ones(model.flat_gradients.size), module.parameters())
    assert (values(model) == 1).all()
    model.parameters()["2.biases"].value = [5]
    assert module[-1].bias.item() == 5


@pytest.mark.parametrize("cut", [lambda module: module.share_memory(), lambda module: module.double().float()])
def test_cutting_the_link_warns_and_leaves_a_working_copy(cut):
    model = mlp()
    with pytest.warns(UserWarning, match="no longer sees"):
        module = cut(model.to_torch())
    module(torch.from_numpy(X)).sum().backward()
    assert module[-1].bias.grad.item() == 5 and not gradients(model).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: optim.SGD(model, 0.1).step(),
        lambda model: model.copy_from(mlp(seed=1), 0.1),
        lambda model: model.load_state_dict(mlp(seed=1).state_dict()),
        lambda model: setattr(model.parameters()["2.biases"], "value", [1]),
    ],
)
def test_backward_after_the_weights_changed_is_refused(change):
    model = mlp()
    policy = nn.GaussianPolicy(model)
    policy.forward(X, np.ones(5))
    change(model)
    for backward in (model.backward, policy.backward):
        with pytest.raises(ValueError, match="weights have changed"):
            backward(np.ones(5))
    assert not gradients(policy).any()


def test_a_step_that_leaves_a_model_alone_leaves_its_pass_too():
    model, other = nn.Sequential(3, nn.Group("kept", nn.Dense(1))), mlp()
    model.forward(X)
    optim.SGD([model, other], 0.1).step(freeze=nn.Only("kept"))
    model.backward(np.ones(5))
    assert model.parameters()["0.biases"].grad == 5


@pytest.mark.parametrize(("own", "other", "blend"), [(None, None, np.inf), (None, 2, np.inf), (4, 2, 3.5)])
def test_a_slow_copy_keeps_an_infinite_clip(own, other, blend):
    target, source = (nn.Sequential(3, nn.Standardize(normalizer_for(3, clip=clip))) for clip in (own, other))
    target.copy_from(source, 0.25)
    assert target.statistics()["0.clip"] == blend and np.isfinite(target(X)).all()


def test_a_model_that_would_not_be_trained_is_named():
    model = mlp()
    wrapped = nn.GaussianPolicy(lambda x: model(x), [0.0])
    wrapped.forward(X, np.ones(5))
    with pytest.warns(UserWarning, match="log_std alone"):
        wrapped.backward(np.ones(5))
    for policy in (wrapped, nn.GaussianPolicy(torch.nn.Linear(3, 1), [0.0])):
        with pytest.warns(UserWarning, match="log_std alone"):
            optim.Adam(policy)


def test_evaluate_turns_dropout_and_batch_statistics_off_and_on_again():
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.Linear(3, 1), torch.nn.Tanh())
    module[3].eval()
    first, second = (rlt.evaluate(envs.Pendulum(4), nn.GaussianPolicy(module), 4, seed=0) for _ in range(2))
    same(first, second)
    assert not module[0].running_mean.any() and [m.training for m in module] == [True, True, True, False]


def test_bounds_stretch_the_actions_and_their_density():
    low, high = np.array([-2, 0]), np.array([2, 0.5])
    plain, bounded = (nn.SquashedGaussianPolicy(mlp(4, dtype="float64"), bounds=b) for b in (None, (low, high)))
    bounded = pickle.loads(pickle.dumps(bounded))
    (unit, unit_log_probs), (actions, log_probs) = plain.forward(X), bounded.forward(X)
    close(actions, low + (unit + 1) / 2 * (high - low), 1e-12)
    close(log_probs, unit_log_probs - np.log(2 * 0.25), 1e-12)
    close(bounded.to_torch()(torch.from_numpy(X).double()).detach(), bounded(X), 1e-12)
    plain.backward(np.tile([2, 0.25], (5, 1)), np.ones(5))
    bounded.backward(np.ones((5, 2)), np.ones(5))
    close(gradients(bounded), gradients(plain), 1e-12)
    for wrong in ((1, 1), (0, np.inf), ([0, 0, 0], 1), ([0, 0], [1, 1, 1])):
        with pytest.raises(ValueError, match="bounds"):
            nn.SquashedGaussianPolicy(mlp(4), bounds=wrong)
