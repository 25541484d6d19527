"""GRU, Parallel and Standardize, and torch on the same memory."""

import copy

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, mixed, mlp, normalizer_for, same, values
from optional import torch
from reference import networks
from rltools_py import envs, nn, optim


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (5, 3), (70, 9), (2, 300)])
def test_a_gru_matches_torchs(steps, batch, dtype, tolerance, random):
    model, theirs = nn.Sequential(17, nn.GRU(21), dtype=dtype, seed=0), torch.nn.GRU(17, 21).double()
    tensors = [theirs.weight_ih_l0, theirs.bias_ih_l0, theirs.weight_hh_l0, theirs.bias_hh_l0]
    for tensor, parameter in zip(tensors, model.parameters().values(), strict=True):
        tensor.data[...] = torch.tensor(parameter.value)
    x = torch.tensor(random.normal(size=(steps, batch, 17)), requires_grad=True)
    state, d_output = random.normal(size=(batch, 21)), random.normal(size=(steps, batch, 21))
    expected = theirs(x, torch.tensor(state)[None])[0]
    expected.backward(torch.tensor(d_output))
    close(model.forward(x, state=state), expected.detach(), tolerance)
    close(model.step(x[0], state), [expected[0].detach()] * 2, tolerance)
    close(model.backward(d_output, input_gradient=True), x.grad, tolerance)
    close(gradients(model), torch.cat([tensor.grad.ravel() for tensor in tensors]), tolerance)


def test_steps_and_resets_follow_the_reference(random):
    model = nn.Sequential(17, nn.GRU(21), dtype="float64", seed=1)
    lists = [p.value.tolist() for p in model.parameters().values()]
    x, reset = random.normal(size=(9, 1, 17)), random.random((9, 1)) < 0.3
    state, expected, whole = None, [0.0] * 21, model(x, reset=reset)
    for t in range(9):
        expected = networks.gru_step(*lists, x[t, 0].tolist(), [0.0] * 21 if reset[t, 0] else expected)
        output, state = model.step(x[t, 0], state, reset=reset[t, 0])
        close([output, whole[t, 0]], [expected] * 2, 1e-12)


@pytest.mark.parametrize("skip", [None, nn.Only("left"), nn.Only("memory"), ~nn.Only("left"), nn.All()], ids=str)
@pytest.mark.parametrize("input_gradient", [False, True])
def test_every_layer_together_matches_autograd_with_any_pruning(skip, input_gradient, random):
    model = mixed()
    module = copy.deepcopy(model.to_torch())
    x = torch.tensor(random.normal(0, 3, (40, 7, 6)), requires_grad=True)
    state, reset = torch.tensor(random.normal(size=(7, model.state_dim))), torch.tensor(random.random((40, 7)) < 0.1)
    d_output, expected = random.normal(size=(40, 7, 2)), module(x, state=state, reset=reset)
    expected.backward(torch.tensor(d_output))
    for parameter in model.parameters().values():
        parameter.grad[...] = 1
    close(model.forward(x, state=state, reset=reset), expected.detach(), 1e-12)
    d_input = model.backward(d_output, skip=skip, input_gradient=input_gradient)
    if input_gradient:
        close(d_input, x.grad, 1e-11)
    theirs = {tuple(t.detach().ravel()[:2].tolist()): t.grad for t in module.parameters()}
    for p in model.parameters().values():
        close(p.grad - 1, (skip is None or not skip(p)) * theirs[tuple(p.value.ravel()[:2])], 1e-10)


def test_a_worked_parallel_layer_with_names_and_roles():
    layer = nn.Parallel(nn.Branch(slice(1, None), nn.Dense(1)), nn.Branch(slice(-2)), nn.Branch(slice(0, 2)))
    model = nn.Sequential(3, layer, nn.Dense(1))
    parameters = model.parameters()
    assert {name: p.role for name, p in parameters.items() if "weights" in name} == {
        "0.0.0.weights": "input",
        "1.weights": "output",
    }
    for parameter, value in zip(parameters.values(), ([[2, 3]], [0], [[1, 10, 100, 1000]], [0]), strict=True):
        parameter.value = value
    same(model.forward([1, 2, 3]), [13 + 10 + 100 + 2000])
    same(model.backward([1], input_gradient=True), [110, 1002, 3])


def test_standardize_does_what_the_normalizer_did_and_never_trains(random):
    normalizer, x = normalizer_for(3, clip=1), random.normal(0, 4, (50, 3))
    model, other = (nn.Sequential(3, nn.Standardize()) for _ in range(2))
    close(model(x), x)
    model.set_statistics(normalizer)
    other.copy_from(model, tau=0.5)
    close(model(x), normalizer.normalize(x))
    assert model.parameters() == {} and np.isfinite(other(x)).all()
    other.copy_from(model)
    same(other(x), model(x))


def test_the_runner_carries_recurrent_state_and_resets_it_with_each_episode():
    actor, critic = (nn.Sequential(3, nn.GRU(8), nn.Dense(1), seed=seed) for seed in range(2))
    policy = nn.GaussianPolicy(actor)
    runner = rlt.OnPolicyRunner(envs.Pendulum(2), policy, 5, critic=critic, step_limit=7, seed=0)
    rollouts = [runner.collect().copy() for _ in range(3)]
    observations, means, estimates, finals, final_values = (
        np.concatenate([getattr(r, name)[:5] for r in rollouts])
        for name in ("observations", "action_means", "values", "final_observations", "final_values")
    )
    for episode in (slice(0, 7), slice(7, 14)):
        close(means[episode], actor(observations[episode]))
        expected = critic(np.concatenate([observations[episode], finals[episode][-1:]]))[..., 0]
        close([*estimates[episode], final_values[episode][-1]], expected)
    middle = rollouts[1]
    close(middle.values[-1], rollouts[2].values[0])
    close(
        policy.forward(middle.observations, middle.actions, state=middle.policy_state, reset=middle.reset)[0],
        middle.log_probs,
    )
    close(critic(middle.observations, state=middle.critic_state, reset=middle.reset)[..., 0], middle.values[:-1])
    assert rlt.evaluate(envs.Pendulum(1), policy, 2, seed=0).shape == (2,)


@pytest.mark.parametrize(
    "clear",
    [
        lambda module, _: module.zero_grad(),
        lambda module, _: module.zero_grad(set_to_none=False),
        lambda module, _: torch.optim.Adam(module.parameters()).zero_grad(),
        lambda _, model: model.zero_grad(),
    ],
)
def test_torch_and_native_calls_share_values_and_gradients(clear, random):
    model, twin, x = mlp(), mlp(), torch.tensor(random.normal(size=(5, 3))).float()
    module = model.to_torch()
    for torch_computes in (True, False, True):
        clear(module, model)
        twin.zero_grad()
        twin.forward(x)
        twin.backward(np.ones(5))
        optim.SGD(twin, 0.01).step()
        if torch_computes:
            module(x).sum().backward()
            optim.SGD(model, 0.01).step()
        else:
            model.forward(x)
            model.backward(np.ones(5))
            torch.optim.SGD(module.parameters(), 0.01).step()
        close(values(model), values(twin))


def test_a_policy_in_torch_has_its_log_std_and_its_noiseless_actions():
    for policy in (nn.SquashedGaussianPolicy(mlp(2)), nn.GaussianPolicy(mlp())):
        module = policy.to_torch()
        close(module(torch.eye(3)).detach(), policy(np.eye(3)))
    (3 * module.log_std).sum().backward()
    same(policy.parameters()["log_std"].grad, [3])


def test_from_torch_copies():
    inner = torch.nn.Sequential(torch.nn.Linear(64, 64, bias=False), torch.nn.Identity(), torch.nn.Tanh())
    module = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), inner, torch.nn.Linear(64, 1)).double()
    model, expected = nn.from_torch(module), module(torch.eye(3).double()).detach()
    module[0].weight.data.zero_()
    close(model(np.eye(3)), expected, 1e-12)
    same(values(nn.from_torch(model.to_torch())), values(model))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: nn.from_torch(torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.PReLU())),
            ValueError,
            r"\[1\] is PReLU",
        ),
        (lambda: nn.from_torch(torch.nn.Sequential(torch.nn.ReLU())), ValueError, "input_dim="),
        (lambda: nn.from_torch(mlp()), TypeError, "module is"),
        (lambda: mixed()(np.zeros((2, 6))), ValueError, "recurrent"),
        (lambda: mixed().step(np.zeros((2, 6)), np.zeros((2, 1))), ValueError, "state has shape"),
        (lambda: mlp()(np.zeros(3), reset=True), ValueError, "not recurrent"),
        (lambda: nn.Sequential(3, nn.Parallel(nn.Branch(slice(0, 4)))), ValueError, "some of the 3"),
        (lambda: nn.Sequential(3, nn.Standardize(rlt.RunningNormalizer(2))), ValueError, "dim 2, expected 3"),
        (lambda: mlp().set_statistics(rlt.RunningNormalizer(3)), ValueError, "no Standardize"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
