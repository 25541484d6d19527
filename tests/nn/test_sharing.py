import copy
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, same, values
from optional import torch
from rltools_py import nn, optim


def pair(seed=0):
    """Two heads on one encoder."""
    encoder = nn.Sequential((2, 4, 4), nn.Conv2d(3, 2, activation="tanh"), nn.BatchNorm(), nn.Flatten(), seed=seed)
    actor = nn.Sequential((2, 4, 4), nn.Group("encoder", encoder), nn.Dense(2), seed=seed + 1)
    return encoder, actor, nn.Sequential((2, 4, 4), encoder, nn.Dense(2, "tanh"), seed=seed + 2)


@pytest.mark.parametrize("traced", [False, True])
def test_a_shared_parameter_gets_both_gradients_and_one_step(traced, random):
    (encoder, actor, critic), x = pair(), random.normal(size=(6, 2, 4, 4)).astype("float32")
    trunk, first, second = (copy.deepcopy(model.to_torch()) for model in (encoder, actor, critic))
    heads = first[-1:], second[-2:]
    tensors = [tensor for module in (trunk, *heads) for tensor in module.parameters()]
    ours, theirs = optim.SGD([critic, actor, encoder], 0.1, 0.5), torch.optim.SGD(tensors, 0.1, 0.5)
    step = rlt.jit(lambda x: ours.minimize(sum((model(x, training=True) ** 2).sum() / 20 for model in (actor, critic))))
    for _ in range(3):
        theirs.zero_grad()
        sum((head(trunk(torch.tensor(x))) ** 2).sum() / 20 for head in heads).backward()
        theirs.step()
        if traced:
            step(x)
            continue
        actor.zero_grad(), critic.zero_grad()
        for model in (actor, critic):
            model.backward(model.forward(x) / 10)
        ours.step()
    for model, head in zip((actor, critic), heads, strict=True):
        close(model(x), head(trunk.eval()(torch.tensor(x))).detach())
    before = values(encoder)
    ours.step(freeze=nn.Only("encoder"))  # which only the second model calls so
    same(values(encoder), before)


def test_a_model_that_is_used_twice_has_its_parameters_once(random):
    twice = nn.Sequential((1, 3, 3), nn.Conv2d(2, 2), dtype="float64")
    model = nn.Sequential(
        18, nn.Parallel(nn.Branch(slice(0, 9), twice), nn.Branch(slice(9, 18), twice)), dtype="float64"
    )
    x = random.normal(size=(4, 18))
    twice.backward(twice.forward(x.reshape(8, 1, 3, 3)))
    expected = gradients(twice)
    for add in (
        lambda: model.backward(model.forward(x)),
        rlt.jit(lambda: rlt.backward((model(x) ** 2).sum() / 2, model, twice)),
    ):
        model.zero_grad()
        add()
        close(gradients(model), expected, 1e-12), close(model.flat_gradients, expected, 1e-12)
    assert len(list(model.to_torch().parameters())) == 2
    close(model.to_torch()(torch.tensor(x)).detach(), model(x), 1e-12)


def test_sharing_survives_a_file_a_pickle_and_a_copy(tmp_path):
    models = pair()[1:]
    rlt.save(tmp_path / "file", models=models)
    for twins in (rlt.load(tmp_path / "file")["models"], pickle.loads(pickle.dumps(models)), copy.deepcopy(models)):
        first, second, old = (model.parameters()["0.0.weights"].value for model in (*twins, models[0]))
        assert np.shares_memory(first, second) and not np.shares_memory(first, old)
        same(first, old)
    policy, other = (nn.GaussianPolicy(pair(seed)[1]) for seed in (0, 5))
    other.load_state_dict(policy.state_dict())
    same(values(other), values(policy))


def test_what_sharing_rules_out_is_refused():
    encoder, actor, _ = pair()
    with pytest.raises(ValueError, match="lie apart"):
        _ = actor.flat_gradients
    with pytest.raises(ValueError, match="another dtype"):
        nn.Sequential((2, 4, 4), encoder, dtype="float64")
    outputs = actor.forward(np.ones((2, 2, 4, 4)))
    optim.SGD(encoder, 0.1).step()
    with pytest.raises(ValueError, match="weights have changed"):
        actor.backward(outputs)


@pytest.mark.parametrize("wrap", [lambda f: f, rlt.jit])
def test_an_ensembles_shared_layers_follow_once(wrap, random):
    online, target = nn.Ensemble(pair(0)[1:]), nn.Ensemble(pair(5)[1:])
    x = random.normal(size=(6, 2, 4, 4))
    online.forward(x)
    expected, running = 0.75 * values(target) + 0.25 * values(online), online[0].statistics()["0.1.running_mean"]
    wrap(lambda: target.copy_from(online, 0.25))()
    close(values(target), expected), close(target[1].statistics()["0.1.running_mean"], 0.25 * running)
    assert len(online.parameters()) == 8
    close(online.to_torch().eval()(torch.tensor(x).float()).detach(), wrap(online)(x))


@pytest.mark.parametrize("wrap", [lambda f: f, rlt.jit])
def test_select_copies_between_models_that_differ_elsewhere(wrap, random):
    actor = pair()[1]
    actor.forward(random.normal(size=(6, 2, 4, 4)))
    layers = nn.Group("encoder", nn.Conv2d(3, 2), nn.BatchNorm()), nn.Flatten(), nn.Dense(5), nn.Dense(1)
    model = nn.Sequential((2, 4, 4), *layers)
    before = values(model)
    wrap(lambda: model.copy_from(actor, select=nn.Only("encoder")))()
    same(values(model), np.concatenate([values(actor)[:33], before[33:]]))
    same(list(model.statistics().values()), list(actor.statistics().values()))
    for select in (nn.Role("output"), nn.All(), None):
        with pytest.raises(ValueError, match="copy_from: other"):
            wrap(lambda: model.copy_from(actor, select=select))()  # noqa: B023
    same(values(model)[33:], before[33:])
    grouped, plain = nn.Sequential(3, nn.Dense(4), nn.Group("head", nn.Dense(2))), nn.MLP(3, [4], 5)
    grouped.copy_from(plain, select=~nn.Only("head"))
    same(values(grouped)[:16], values(plain)[:16])
