"""The distributions against torch's, in and out of `jit`."""

import copy

import numpy as np
import pytest

import rltools_py as rlt
from differentiating import check
from helpers import close, mlp, same
from optional import torch
from rltools_py import nn

distributions = torch.distributions

A, B, C, D = np.random.default_rng(0).normal(size=(4, 2, 7, 5))
CHOICES = np.arange(14).reshape(2, 7) % 2
MASK = (np.arange(5) < 2) | (D > 0)


def normal(mean, log_std):
    return distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)


def squashed(mean, log_std):
    return distributions.TransformedDistribution(normal(mean, log_std), distributions.TanhTransform())


def categorical(logits):
    return distributions.Categorical(logits=logits)


@pytest.mark.parametrize("log_std", [B, B[0, 0], B[0, 0, :1], np.array(0.3)])
def test_gaussians(log_std):
    check(lambda m, s, x: nn.Gaussian(m, s).log_prob(x), lambda m, s, x: normal(m, s).log_prob(x), A, log_std, C)
    check(lambda m, s: nn.Gaussian(m, s).entropy(), lambda m, s: normal(m, s).entropy(), A, log_std)
    inside = np.tanh(C)
    check(
        lambda m, s, x: nn.SquashedGaussian(m, s).log_prob(x),
        lambda m, s, x: squashed(m, s).log_prob(x),
        A,
        log_std,
        inside,
        tolerance=1e-8,
    )
    for kind in nn.Gaussian, nn.SquashedGaussian:
        check(
            lambda m, s, n, t, kind=kind: kind(m, s).kl(kind(n, t)),
            lambda m, s, n, t: distributions.kl_divergence(normal(m, s), normal(n, t)),
            *(A, log_std, C, D),
        )


@pytest.mark.parametrize(
    ("kind", "theirs", "bend"), [(nn.Gaussian, normal, torch.clone), (nn.SquashedGaussian, squashed, torch.tanh)]
)
def test_samples_carry_gradients(kind, theirs, bend):
    noise = torch.tensor(rlt.Random(0).normal(size=A.shape))

    def ours(mean, log_std):
        actions, log_probs = kind(mean, log_std).sample(rlt.Random(0))
        return actions + log_probs[..., None]

    def in_torch(mean, log_std):
        actions = bend(mean + log_std.exp() * noise)
        return actions + theirs(mean, log_std).log_prob(actions)[..., None]

    check(ours, in_torch, A, 0.2 * B, tolerance=1e-7)
    close(kind(A, B).mode(), bend(torch.tensor(A)).numpy())


@pytest.mark.parametrize("mask", [None, MASK])
def test_a_categorical(mask):
    def ours(logits):
        return nn.Categorical(logits, mask=mask)

    def theirs(logits):
        return categorical(logits if mask is None else logits.masked_fill(torch.tensor(~mask), -1e30))

    check(lambda x: ours(x).log_prob(CHOICES), lambda x: theirs(x).log_prob(torch.tensor(CHOICES)), A)
    check(lambda x: ours(x).entropy(), lambda x: theirs(x).entropy(), A)
    check(
        lambda x, y: ours(x).kl(ours(y)),
        lambda x, y: (theirs(x).probs * (theirs(x).logits - theirs(y).logits)).sum(-1),
        A,
        B,
    )
    check(lambda x: ours(x).mode(), None, A)
    check(lambda x: ours(x).sample(rlt.Random(0))[0], None, A)
    same(ours(A).mode(), theirs(torch.tensor(A)).probs.argmax(-1))


def test_choices_are_drawn_by_their_probabilities_and_never_masked_ones():
    logits, mask = np.tile(np.log([1.0, 9, 3, 1, 1]), (40_000, 1)), [True, False, True, True, True]
    actions, log_probs = nn.Categorical(logits, mask=mask, sizes=[3, 2]).sample(rlt.Random(0))
    close(np.bincount(2 * actions[:, 0] + actions[:, 1]) / 40_000, np.array([1, 1, 0, 0, 3, 3]) / 8, 0.01)
    close(np.exp(log_probs), np.where(actions[:, 0], 3 / 8, 1 / 8))
    assert 1 not in actions[:, 0]


def test_a_policy_of_several_choices():
    policy, x = nn.CategoricalPolicy(mlp(5, dtype="float64"), sizes=[3, 2]), A[0, :, :3]
    twin = copy.deepcopy(policy)
    actions, log_probs = policy.sample(x)
    parts = [categorical(part) for part in twin.model.to_torch()(torch.tensor(x)).split([3, 2], -1)]
    expected = sum(part.log_prob(torch.tensor(actions[:, i])) + part.entropy() for i, part in enumerate(parts))
    expected.sum().backward()
    close(sum(policy.forward(x, actions)), expected.detach().numpy())
    close(log_probs + policy.distribution(x).entropy(), expected.detach().numpy())
    policy.backward(np.ones(7), np.ones(7))
    close(policy.model.flat_gradients, twin.model.flat_gradients)
    same(twin(x), policy.to_torch()(torch.tensor(x)))


@pytest.mark.parametrize(
    "policy",
    [
        nn.GaussianPolicy(mlp(2), [-1, 0.5]),
        nn.SquashedGaussianPolicy(mlp(4)),
        nn.SquashedGaussianPolicy(mlp(4), bounds=([-1, 2], 5)),
        nn.CategoricalPolicy(mlp(4)),
        nn.CategoricalPolicy(mlp(5), sizes=[2, 3]),
    ],
)
def test_a_policys_distribution_draws_what_the_policy_does(policy):
    x = A[..., :3]
    expected = copy.deepcopy(policy).sample(x)
    draws = [
        lambda p: p.distribution(x).sample(),
        rlt.jit(lambda p: p.distribution(x).sample()),
        rlt.jit(lambda p: p.sample(x)),
    ]
    for draw in draws:
        for actual, wanted in zip(draw(copy.deepcopy(policy)), expected, strict=True):
            assert actual.dtype == wanted.dtype
            close(actual, wanted, 1e-4)
    close(policy.distribution(x).log_prob(expected[0]), expected[1], 2e-3)
    close(rlt.jit(policy)(x), policy(x))


def test_an_action_at_a_bound_has_a_finite_density():
    assert np.isfinite(nn.SquashedGaussian(np.zeros(2, "float32"), 0).log_prob([1, -1]))
    assert not hasattr(nn.SquashedGaussian(A, B), "entropy")


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.Gaussian(0, 0),
        lambda: nn.Gaussian(A, B[..., :2]),
        lambda: nn.Gaussian(A, B).log_prob(A[..., :1]),
        lambda: nn.Gaussian(A, B).sample(),
        lambda: nn.Gaussian(A, B).kl(nn.Categorical(A)),
        lambda: nn.Categorical(A, sizes=[2, 2]),
        lambda: nn.Categorical(A, mask=np.zeros(5, bool)),
        lambda: nn.Categorical(A).log_prob(CHOICES - 1),
        lambda: nn.Categorical(A).kl(nn.Categorical(A, sizes=[2, 3])),
        lambda: nn.GaussianPolicy(mlp()).distribution(A[..., :3], mask=[True]),
    ],
)
def test_bad_input(call):
    with pytest.raises((ValueError, TypeError), match=r"expected|broadcast|rules out"):
        call()
