import numpy as np
import pytest

import rltools_py as rlt
from helpers import TorchTwin, close, gradients, mlp, same
from optional import torch
from rltools_py import nn, optim


@pytest.mark.parametrize("rows", [1, 37])
def test_the_squashed_policy_matches_torch(rows, random):
    policy = nn.SquashedGaussianPolicy(mlp(4, dtype="float64"))
    policy.parameters()["2.biases"].value[3] = 2  # some of these log deviations are clamped
    x, twin = random.normal(size=(rows, 3)), TorchTwin(policy)
    means, log_stds = twin(x).split(2, dim=-1)
    normal = torch.distributions.Normal(means, log_stds.clamp(-20, 2).exp())
    same_noise = nn.GaussianPolicy(lambda x: np.zeros((rows, 2)), dtype="float64", seed=0)
    draws = normal.mean + normal.stddev * torch.tensor(same_noise.sample(x)[0])
    log_probs = (normal.log_prob(draws) + 2 * draws.cosh().log()).sum(-1)
    d_actions, d_log_probs = random.normal(size=(rows, 2)), random.normal(size=rows)
    torch.autograd.backward([draws.tanh(), log_probs], [torch.tensor(d_actions), torch.tensor(d_log_probs)])

    for ours, theirs in zip(policy.forward(x), (draws.tanh(), log_probs), strict=True):
        close(ours, theirs.detach(), 1e-11)
    policy.sample(x[:1])
    policy.backward(d_actions, d_log_probs)
    close(gradients(policy), twin.gradients(), 1e-10)
    close(policy(x), means.tanh().detach(), 1e-12)


def test_saturated_actions_have_finite_log_probs():
    actions, log_probs = nn.SquashedGaussianPolicy(lambda x: x).sample([[1e4, -50], [-1e4, 50]])
    same(actions, [[1], [-1]])
    assert np.isfinite(log_probs).all()
    with pytest.raises(ValueError, match="1 outputs"):
        nn.SquashedGaussianPolicy(mlp())


def test_the_target_takes_the_lower_critic_and_stops_at_termination():
    values = [[[4], [np.nan], [9]], [6, 0, 2]]
    same(rlt.sac_target([1, 2, 3], [0, 1, 0], [0.5, 0.5, 0.25], values, [-1, 0, 1], 2), [4, 2, 3])
    with pytest.raises(TypeError, match="an array for each critic"):
        rlt.sac_target([1], [0], [1], np.zeros(1), [0], 1)


def test_the_actor_loss_sends_its_gradient_to_the_lower_critic():
    loss = rlt.sac_actor_loss([[[1], [5]], [[3], [2]]], [-1, -3], 0.5)
    assert loss.loss == -2.5
    same(loss.d_values, [[[-0.5], [0]], [[0], [-0.5]]])
    same(loss.d_log_probs, [0.25, 0.25])


def test_the_temperature_falls_while_the_entropy_is_above_its_target():
    temperature = nn.Temperature(-1, initial=2)
    temperature.backward([-2, -4])
    assert temperature.grad == 4
    optim.Adam(temperature, lr=0.1, weight_decay=9).step()
    close(temperature(), 2 * np.exp(-0.1))


def test_a_variable_is_trained_from_a_gradient_written_by_hand():
    variable = nn.Variable([[1, 2]])
    variable.grad += [[3, -3]]
    optim.Adam(variable, lr=0.5).step()
    close(variable.value, [[0.5, 2.5]])


def test_skipping_all_layers_gives_the_input_gradient_alone(random):
    model = mlp()
    model.forward(random.normal(size=(9, 3)))
    expected, before = model.backward(np.ones(9), input_gradient=True), gradients(model)
    same(model.backward(np.ones(9), skip=nn.All(), input_gradient=True), expected)
    same(gradients(model), before)
