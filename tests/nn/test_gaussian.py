import math

import numpy as np
import pytest

from helpers import TorchTwin, close, gradients, mlp, same
from optional import torch
from reference import networks
from rltools_py import nn


@pytest.mark.parametrize("rows", [1, 5, 300])
def test_log_probs_entropies_and_gradients_match_torch(rows, random):
    policy = nn.GaussianPolicy(mlp(2, dtype="float64"), log_std=[-0.5, 0.3])
    twin = TorchTwin(policy)
    x, actions = random.normal(size=(rows, 3)), random.normal(size=(rows, 2))
    weights = random.normal(size=(2, rows))
    normal = torch.distributions.Normal(twin(x), twin.tensors[-1].exp())
    expected = torch.stack([normal.log_prob(torch.tensor(actions)).sum(-1), normal.entropy().sum(-1)])
    expected.backward(torch.tensor(weights))
    close(policy.forward(x, actions), expected.detach(), 1e-12)
    actions[:] = 0
    policy.backward(*weights)
    close(gradients(policy), twin.gradients(), 1e-11)
    policy.zero_grad()
    assert not gradients(policy).any()


def test_samples_carry_the_reference_log_probs(random):
    policy, x = nn.GaussianPolicy(mlp(2), log_std=[-1, 0.5]), random.normal(size=(50, 3))
    actions, log_probs = policy.sample(x)
    pairs = zip(policy(x).tolist(), actions.tolist(), strict=True)
    close(log_probs, [networks.gaussian_log_prob(mean, [-1, 0.5], action) for mean, action in pairs])
    close(policy.forward(x, actions)[1], [networks.gaussian_entropy([-1, 0.5])] * 50)
    assert [np.shape(part) for part in policy.sample(x[0])] == [(2,), ()]


def test_the_noise_is_normal_and_independent():
    policy = nn.GaussianPolicy(lambda x: np.zeros((len(x), 2)), log_std=math.log(2), seed=0)
    noise = policy.sample(np.zeros((500_000, 1)))[0].ravel() / 2
    for bound in (-4, -3, -1, -0.1, 0, 0.5, 2, 3.5):
        expected = (1 + math.erf(bound / math.sqrt(2))) / 2
        assert abs((noise < bound).mean() - expected) < 4 * math.sqrt(expected * (1 - expected) / len(noise))
    for lag in (1, 2, 16, 32):
        for power in (1, 2):
            assert abs(np.corrcoef(noise[lag:] ** power, noise[:-lag] ** power)[0, 1]) < 0.004


def test_sampling_follows_the_models_seed_unless_given_its_own():
    def draw(**options):
        return nn.GaussianPolicy(mlp(seed=5), **options).sample(np.zeros((4, 3)))[0]

    same(draw(), draw())
    assert (draw(seed=1) != draw()).all()


def test_a_torch_module_gets_the_gradients(random):
    module = torch.nn.Linear(3, 2)
    policy, x, actions = nn.GaussianPolicy(module), random.normal(size=(6, 3)), random.normal(size=(6, 2))
    policy.forward(x, actions)
    policy.backward(np.ones(6))
    close(module.bias.grad, (actions - policy(x)).sum(0))
    assert list(policy.parameters()) == ["log_std"]


def test_a_failed_call_changes_nothing(random):
    policy, other = nn.GaussianPolicy(mlp()), nn.GaussianPolicy(mlp())
    x, actions = random.normal(size=(6, 3)), random.normal(size=(6, 1))
    for each in (policy, other):
        each.forward(x, actions)
    with pytest.raises(ValueError, match=r"actions has shape \(6, 1\), expected \(2, 1\)"):
        policy.forward(x[:2], actions)
    with pytest.raises(ValueError, match=r"d_entropies has shape \(5,\), expected \(6,\)"):
        policy.backward(np.ones(6), np.ones(5))
    for each in (policy, other):
        each.backward(np.ones(6))
    same(gradients(policy), gradients(other))


def test_backward_refuses_a_forward_that_is_not_the_policys():
    policy = nn.GaussianPolicy(mlp())
    with pytest.raises(ValueError, match="call forward first"):
        policy.backward([1.0])
    policy.forward(np.ones((1, 3)), [[0.0]])
    policy.model.forward(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="another forward"):
        policy.backward([1.0])


@pytest.mark.parametrize("log_std", [np.nan, [0, 0, 0], [[0]], []])
def test_a_bad_log_std_is_named(log_std):
    with pytest.raises(ValueError, match="log_std"):
        nn.GaussianPolicy(mlp(2), log_std)
