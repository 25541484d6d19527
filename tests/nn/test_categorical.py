import numpy as np
import pytest

from helpers import TorchTwin, close, gradients, same
from optional import torch
from rltools_py import nn


def test_log_probs_entropies_and_gradients_match_torch(random):
    policy = nn.CategoricalPolicy(nn.MLP(6, [64, 64], 3))
    twin, x, actions, weights = (
        TorchTwin(policy),
        random.normal(size=(9, 6)),
        random.integers(0, 3, 9),
        random.normal(size=(2, 9)),
    )
    theirs = torch.distributions.Categorical(logits=twin(x))
    expected = torch.stack([theirs.log_prob(torch.tensor(actions)), theirs.entropy()])
    expected.backward(torch.tensor(weights))
    close(policy.forward(x, actions), expected.detach())
    policy.backward(*weights)
    close(gradients(policy), twin.gradients())
    same(policy(x), theirs.probs.argmax(-1))
    for bad in (3, -1, 0.5, np.nan):
        with pytest.raises(ValueError, match="whole numbers from 0 to 2"):
            policy.forward(x[0], bad)


def test_draws_follow_the_logits_however_large_and_never_take_a_masked_action():
    policy = nn.CategoricalPolicy(lambda x: x, dtype="float64", seed=0)
    logits = np.tile([-np.inf, 1e4, 1e4 + np.log(3), -np.inf], (40_000, 1))
    actions, log_probs = policy.sample(logits)
    assert actions.dtype == "int64" and set(actions) == {1, 2}
    close((actions == 2).mean(), 0.75, 0.005)
    close(np.exp(log_probs), np.where(actions == 2, 0.75, 0.25))
    close(policy.forward(logits[0], 1)[1], -0.25 * np.log(0.25) - 0.75 * np.log(0.75))


@pytest.mark.parametrize(
    ("kind", "good", "bad"), [(nn.CategoricalPolicy, [0, 1], [0, 2]), (nn.GaussianPolicy, np.eye(2), np.ones((2, 3)))]
)
def test_a_torch_model_runs_once_a_forward_and_a_refused_one_leaves_the_last(kind, good, bad):
    model, calls = torch.nn.Linear(3, 2), []
    model.register_forward_hook(lambda *_: calls.append(1))
    policy = kind(model)
    policy.forward(np.eye(2, 3), good)
    assert len(calls) == 1
    policy.backward([1, 1])
    once = model.weight.grad.clone()
    with pytest.raises(ValueError, match="actions"):
        policy.forward(np.ones((2, 3)), bad)
    policy.backward([1, 1])
    close(model.weight.grad, 2 * once)
