"""rl-tools' models. tests/nn/ also holds our kernels and our selections against them."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, same, values
from objects.shared import built_in_network
from reference import networks, optimizers
from rltools_py import nn, templates


def test_a_frozen_training_follows_the_reference(random):
    model = templates.Model(built_in_network(), 256, lr=0.01, eps_sqrt=0, weight_decay={"normal": 0.02})
    parameters, x = model.parameters(), random.normal(size=(256, 3))
    rules = {
        name: optimizers.Adam(each.value.size, 0.01, eps=1e-7, weight_decay=name == "1.weights")
        for name, each in parameters.items()
    }
    frozen = parameters["0.weights"].value.copy()
    for age in (1, 2):
        layers = [[parameters[f"{i}.{name}"].value.tolist() for name in ("weights", "biases")] for i in range(3)]
        layers = [(*arrays, name) for arrays, name in zip(layers, ("relu", "relu", "identity"), strict=True)]
        close(model(x)[:9], [networks.evaluate(layers, row) for row in x[:9].tolist()])
        model.zero_grad()
        model.backward(x, model.forward(x) - 1, skip=nn.Only("features"))
        assert not parameters["0.weights"].grad.any() and parameters["1.weights"].grad.any()
        expected = {
            name: rules[name].step(p.value.ravel().tolist(), p.grad.ravel().tolist(), age)
            for name, p in parameters.items()
        }
        model.step(freeze=nn.Only("features"))
        for name in list(parameters)[2:]:
            close(parameters[name].value.ravel(), expected[name])
    same(parameters["0.weights"].value, frozen)
    model.lr, before = 0, model.parameters()["2.weights"].value.copy()
    model.step()
    same(model.parameters()["2.weights"].value, before)
    assert (parameters["0.weights"].groups, parameters["2.biases"].role) == (("features",), "output")


def statistics(dim):
    normalizer = rlt.RunningNormalizer(dim, dtype="float64")
    normalizer.update(np.random.default_rng(1).normal(1, 2, (9, dim)))
    return nn.Standardize(normalizer)


def parallel():
    branches = nn.Branch(slice(0, 3), nn.Group("left", nn.Dense(4), nn.Activation("tanh"))), nn.Branch(slice(2, 5))
    return 5, statistics(5), nn.Parallel(*branches), nn.Dense(2)


KINDS = {
    "recurrent": (lambda: (3, nn.Dense(4, "relu"), nn.Group("memory", nn.GRU(5)), nn.Dense(2)), (6, 2, 3)),
    "parallel": (parallel, (2, 5)),
    "images": (
        lambda: ((2, 8, 9), nn.Conv2d(3, 3, activation="relu"), nn.MaxPool2d(2), nn.Flatten(), nn.Dense(2)),
        (2, 2, 8, 9),
    ),
    "pooled": (lambda: ((2, 5, 5), nn.Conv2d(3, 2), nn.AvgPool2d(4), nn.Flatten(), nn.Dense(2)), (2, 2, 5, 5)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_layer_trains_as_ours_and_comes_back(kind, random):
    make, shape = KINDS[kind]
    ours, x = nn.Sequential(*make(), dtype="float64", seed=0), random.normal(size=shape)
    model = templates.Model(ours, 2, "sgd", sequence_length=6 if kind == "recurrent" else 1, nesterov=False)
    optimizer = rlt.optim.SGD(ours, 0.1, 0.9)
    for _ in range(2):
        d_output = random.normal(size=ours(x).shape)
        given = d_output.copy()
        close(model.forward(x), ours.forward(x), 1e-10)
        close(model(x), ours(x), 1e-10)
        model.backward(x, given)
        ours.backward(d_output)
        model.step()
        optimizer.step()
        same(given, d_output)
    back = model.to_sequential()
    close(values(back), values(ours), 1e-10)
    close(back(x), ours(x), 1e-10)
    assert (
        repr(back) == repr(ours) and not gradients(back).any() and model.parameters().keys() == ours.parameters().keys()
    )


def test_a_groups_name_stays_text():
    name = '"> */ #error\n\0 é'
    model = templates.Model(built_in_network(name=name), 256)
    model.parameters()["0.biases"].grad = model.parameters()["1.biases"].grad = np.ones(32)
    before = model.to_sequential().parameters()
    model.step(freeze=nn.Only(name))
    moved = [(model.parameters()[key].value != before[key].value).all() for key in ("0.biases", "1.biases")]
    assert moved == [False, True] and "error" not in model.cpp_type and before["0.biases"].groups == (name,)


def test_what_rl_tools_lacks_is_refused_by_name():
    shared = nn.MLP(3, [], 3)
    clipping = nn.Standardize(rlt.RunningNormalizer(3, clip=5))
    refused = {
        "LayerNorm": [nn.Dense(3), nn.LayerNorm()],
        "LSTM": [nn.LSTM(3)],
        "Dropout": [nn.Dropout(0.1), nn.Dense(1)],
        "Residual": [nn.Residual(nn.Dense(3))],
        "Scale": [nn.Scale(2), nn.Dense(1)],
        "elu": [nn.Dense(3, "elu")],
        "clip": [clipping, nn.Dense(1)],
        "twice": [shared, shared],
    }
    for name, layers in refused.items():
        with pytest.raises(ValueError, match=name):
            templates.Model(nn.Sequential(3, *layers), 4)
    with pytest.raises(ValueError, match="bfloat16"):
        templates.Model(nn.MLP(3, [], 1, precision="bfloat16"), 4)


def test_errors():
    model, x, d = templates.Model(built_in_network(), 256), np.zeros((256, 3)), np.zeros((256, 1))
    calls = {
        "call forward first": lambda: model.backward(x, d),
        r"x has shape \(4, 3\)": lambda: model(x[:4]),
        "d_output has shape": lambda: model.backward(x, x),
        "Where has no type": lambda: model.step(nn.All() & nn.Where(callable)),
        "but Where": lambda: model.step(update=lambda parameter: True),
        "no Role or Category": lambda: model.backward(x, d, ~nn.Role("input")),
        "the group 'other'": lambda: model.step(nn.Only("other")),
        "both given": lambda: model.step(nn.All(), nn.All()),
        "optimizer is 'adamw'": lambda: templates.Model(built_in_network(), 256, "adamw"),
        "lr is -1": lambda: setattr(model, "lr", -1),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="no setting 'momentum'"):
        templates.Model(built_in_network(), 256, momentum=0.5)
