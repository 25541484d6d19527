"""Traced updates, against torch and against the same calls made one by one."""

import copy

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mixed, mlp, same, values
from optional import torch
from rltools_py import nn, optim

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))


def gradients(model):
    return np.concatenate([parameter.grad.ravel() for parameter in model.parameters().values()])


def filled(**options):
    buffer, rows = rlt.ReplayBuffer(3, 1, 400, seed=0, **options), len(X)
    buffer.extend(X, X[:, :1], X[:, 1], X[::-1], np.arange(rows) % 10 == 9)
    return buffer


def test_minimize_is_torchs_clip_and_adam_with_a_model_used_twice():
    model, other = mlp(3, dtype="float64"), mlp(3, 1, dtype="float64")
    twin, other_twin = (copy.deepcopy(each).to_torch() for each in (model, other))
    ours, theirs = optim.Adam(model, lr=0.01), torch.optim.Adam(twin.parameters(), lr=0.01)
    step = rlt.jit(lambda x: ours.minimize(((model(other(model(x))) - x) ** 2).mean(), max_grad_norm=0.1))
    for _ in range(3):
        theirs.zero_grad()
        ((twin(other_twin(twin(torch.tensor(X)))) - torch.tensor(X)) ** 2).mean().backward()
        close(step(X), torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.1).item(), 1e-9)
        theirs.step()
    close(model(X), twin(torch.tensor(X)).detach().numpy(), 1e-8)
    assert not gradients(other).any()


@pytest.mark.parametrize("option", [{"freeze": nn.Only("body")}, {"update": nn.Only("head")}])
def test_a_frozen_layer_gets_no_gradient_and_no_work(option):
    model = nn.Sequential(3, nn.Group("body", nn.Dense(8, "tanh")), nn.Group("head", nn.Dense(1)), seed=0)
    twin, optimizer = copy.deepcopy(model), optim.Adam(model)
    step = rlt.jit(lambda x: optimizer.minimize(model(x).sum(), **option))
    step(X)
    twin.backward(np.ones_like(twin.forward(X)), skip=nn.Only("body"))
    optim.Adam(twin).step(**option)
    close(gradients(model), gradients(twin), 1e-4)
    close(values(model), values(twin))
    assert step.explain().count("dense_weights") == 1 and "dense_inputs" not in step.explain()


def test_backward_adds_up_and_reaches_variables_and_parameters_values():
    temperature, variable = nn.Temperature(-1, 2.0), nn.Variable([1.0, 2.0])
    accumulate = rlt.jit(lambda: rlt.backward(3 * temperature() + (variable.value**2).sum(), temperature, variable))
    accumulate.repeat(2)
    close(temperature.grad, 12.0)
    close(variable.grad, [4, 8])
    same(variable(), [1, 2])


def test_a_recurrent_model_whole_and_step_by_step():
    model = mixed()
    x, state = RANDOM.normal(size=(4, 5, model.input_dim)), RANDOM.normal(size=(5, model.state_dim))
    reset = RANDOM.random((4, 5)) < 0.3
    expected = model.forward(x, state=state, reset=reset)
    model.backward(2 * expected)
    by_hand = gradients(model)

    def stepped(x, state, reset):
        outputs = []
        for row, starts in zip(x, reset, strict=True):
            output, state = model.step(row, state, reset=starts)
            outputs.append(output)
        return np.stack(outputs)

    @rlt.jit
    def run(how, *arguments):
        model.zero_grad()
        outputs = how(*arguments)
        rlt.backward((outputs**2).sum(), model)
        return outputs

    for how in stepped, lambda x, state, reset: model(x, state=state, reset=reset):
        close(run(how, x, state, reset), expected, 1e-10)
        close(gradients(model), by_hand, 1e-10)
    close(rlt.jit(lambda x: model(x))(x[:, :1]), model(x[:, :1]), 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sampler", [None, rlt.Prioritized()])
def test_samples_are_fresh_and_are_those_of_plain_calls(dtype, sampler):
    def draw(buffer, gamma):
        steps, windows = buffer.sample(20, n_step=3, gamma=gamma), buffer.sample_sequences(4, 5)
        if sampler:
            buffer.update_priorities(steps, abs(steps.rewards))
            buffer.update_priorities(windows.indices, np.ones(4))
        return steps, windows

    buffers, traced = [filled(dtype=dtype, sampler=sampler) for _ in range(2)], rlt.jit(draw)
    for gamma in 0.9, 0.5, 0.7:
        for actual, expected in zip(traced(buffers[0], gamma), draw(buffers[1], gamma), strict=True):
            for name in "observations", "rewards", "terminated", "indices", "discounts", "weights":
                same(getattr(actual, name), getattr(expected, name))
            assert actual.privileged is actual.horizon_returns is None
        for buffer in buffers:
            buffer.add(X[0], 0.0, 9.0, X[1], False)
        if sampler:
            sampler.beta = gamma
    assert buffers[0] == buffers[1]


def test_a_traced_priority_skips_rows_that_were_overwritten():
    buffer = filled(sampler=rlt.Prioritized())
    prioritize = rlt.jit(lambda batch: buffer.update_priorities(batch, 5 + 0 * batch.rewards))
    batch = buffer.sample(8)
    prioritize(batch)
    close(buffer.priorities[batch.indices], [5] * 8)
    buffer.clear()
    buffer.extend(X, X[:, :1], X[:, 1], X, np.zeros(300))
    prioritize(batch)
    assert buffer.priorities.max() == 1


def test_a_dict_buffer_of_any_dtypes():
    buffer = rlt.DictReplayBuffer(50, seed=0)
    pixels, flags = RANDOM.integers(0, 256, (30, 2, 3), "uint8"), np.arange(30) % 5 == 4
    buffer.extend(
        {
            "next_pixels": pixels,
            "arm": {"angle": X[:30].astype("float16")},
            "rewards": np.arange(30, dtype="int16"),
            "terminated": flags,
        }
    )
    twin = copy.deepcopy(buffer)
    actual, expected = rlt.jit(lambda: buffer.sample(9, n_step=2))(), twin.sample(9, n_step=2)
    for name in "next_pixels", "rewards", "terminated":
        same(actual[name], expected[name])
    same(actual["arm"]["angle"], expected["arm"]["angle"])
    same(actual.discounts, expected.discounts)
    assert rlt.jit(lambda: buffer["next_pixels"].sum())() == pixels.sum()


def test_an_ensemble_is_its_members(tmp_path):
    members = [mlp(2, seed, dtype="float64") for seed in range(3)]
    ensemble, twins = nn.Ensemble(members), copy.deepcopy(members)
    same(ensemble(X), [member(X) for member in members])
    close(rlt.jit(ensemble)(X), ensemble(X), 1e-12)
    d_inputs = [twin.backward(2 * twin.forward(X), input_gradient=True) for twin in twins]
    rlt.jit(lambda: rlt.backward((ensemble(X) ** 2).sum(), ensemble))()
    close(ensemble.backward(2 * ensemble.forward(X), input_gradient=True), sum(d_inputs), 1e-10)
    close([gradients(member) for member in members], [2 * gradients(twin) for twin in twins], 1e-9)

    rlt.save(tmp_path / "file", ensemble=ensemble, first=members[0], optimizer=optim.Adam(ensemble))
    loaded = rlt.load(tmp_path / "file")
    assert loaded["ensemble"][0] is loaded["first"]
    loaded["ensemble"].copy_from(nn.Ensemble(twins[::-1]))
    same(loaded["ensemble"](X), ensemble(X)[::-1])
    loaded["ensemble"].load_state_dict(ensemble.state_dict())
    same(loaded["ensemble"](X), ensemble(X))
    for call in lambda: nn.Ensemble([]), lambda: nn.Ensemble([mlp(), mlp(2)]), lambda: ensemble.flat_gradients:
        with pytest.raises(ValueError):
            call()


def training(policy, critic, optimizer, buffer, random, **_):
    @rlt.jit
    def act(observations, spread):
        return policy.sample(observations)[0] + spread * random.normal(size=(2, 1))

    @rlt.jit
    def update():
        batch = buffer.sample(32)
        actions, log_probs = policy.distribution(batch.observations).sample()
        optimizer.minimize(((critic(batch.observations * actions)[:, 0] - batch.rewards) ** 2 + log_probs).mean())

    return act, update


def test_a_run_resumes_exactly_from_a_checkpoint(tmp_path):
    policy, critic = nn.SquashedGaussianPolicy(mlp(2)), mlp(1, 1)
    parts = {"policy": policy, "critic": critic, "optimizer": optim.Adam([policy, critic]), "random": rlt.Random(0)}
    parts["buffer"] = rlt.ReplayBuffer(3, 1, 1000, num_envs=2, seed=0)
    act, update = training(**parts)
    runner = rlt.OffPolicyRunner(rlt.envs.Pendulum(2), act, parts["buffer"], seed=0)

    def run(runner, update):
        for _ in range(5):
            runner.collect(30, 0.1)
            update.repeat(3)

    run(runner, update)
    rlt.save(tmp_path / "file", runner=runner, **parts)
    run(runner, update)
    with pytest.raises(rlt.CheckpointError, match="act="):
        rlt.load(tmp_path / "file")
    loaded = rlt.load(tmp_path / "file", act=rlt.jit(lambda *arguments: loaded_act(*arguments)))
    loaded_act, loaded_update = training(**loaded)
    run(loaded["runner"], loaded_update)
    same(values(loaded["policy"]), values(policy))
    assert loaded["buffer"] == parts["buffer"]


def test_a_reopened_folder_takes_traced_priorities(tmp_path):
    def opened():
        return rlt.DictReplayBuffer(9, sampler=rlt.Prioritized(), path=tmp_path / "rows", seed=0)

    opened().extend({"x": X[:2]})
    buffer = opened()
    rlt.jit(lambda rows: buffer.update_priorities([0, 1], rows))([1e-9, 3.0])
    assert buffer.sample(20).indices.all()


def test_nested_lists_are_arrays():
    model = mlp()
    close(rlt.jit(lambda x: model(x).sum(0, dtype=None))(X[:2].tolist()), model(X[:2]).sum(0))
