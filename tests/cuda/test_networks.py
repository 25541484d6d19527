"""Models and optimizers on the GPU, against the CPU's executor."""

import copy

import numpy as np
import pytest

import rltools_py as rlt
from architectures import PAIRS, inputs_for, model_of
from helpers import close, fill_gradients, gradients, mlp, on_gpu, same, values
from reference import networks
from rltools_py import nn, optim

pytestmark = pytest.mark.usefixtures("_both_orders")


def trained(model, x, device, steps=2, make=lambda model: optim.SGD(model, 0.05, 0.9)):
    model = copy.deepcopy(model).to(device)
    optimizer, trace = make(model), []

    @rlt.jit
    def step(x):
        loss = np.sin(model(x, training=True)).mean()
        return loss, optimizer.minimize(loss, max_grad_norm=0.1)

    for _ in range(steps):
        trace += [*step(x), gradients(model), values(model), model(x), *map(np.array, model.statistics().values())]
    return trace


def compare(model, x, tolerance, **options):
    for found, expected in zip(*(trained(model, x, device, **options) for device in ("cuda", "cpu")), strict=True):
        close(found, expected, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance", "rows"), [("float64", 1e-10, 150), ("float32", 1e-4, 9)])
@pytest.mark.parametrize("name", PAIRS)
def test_every_layer_trains_as_on_the_cpu(name, dtype, tolerance, rows, random):
    rows = rows // 3 if name == "transformer" else rows
    compare(model_of(name, random, dtype), inputs_for(name, random, rows), tolerance)


@pytest.mark.parametrize(
    "layer", [nn.GRU(20), nn.GRU(7, fast_tanh=True), nn.LSTM(12), nn.GRU(80), nn.LSTM(128)], ids=repr
)
@pytest.mark.parametrize(("steps", "batch"), [(5, 70), (1, 3), (3, 1)])
def test_sequences_with_a_state_and_resets(layer, steps, batch, random):
    model = nn.Sequential(3, layer, seed=0)
    x, reset = random.normal(size=(steps, batch, 3)), random.random((steps, batch)) < 0.3
    state = random.normal(size=(batch, model.state_dim))

    def run(model):
        @rlt.jit
        def slopes(x, state, reset):
            y = model(x, state=state, reset=reset)
            rlt.backward(np.sin(y).mean(), model)
            return y, *rlt.grad(np.sin(y).sum(), [x, state])

        return *slopes(x, state, reset), gradients(model), *model.step(x[0], state, reset=reset[0])

    for found, expected in zip(run(copy.deepcopy(model).to("cuda")), run(model), strict=True):
        close(found, expected, 1e-5)


def test_a_sequence_takes_as_many_launches_however_long_it_is(emulator):
    model = nn.Sequential(3, nn.LSTM(16)).to("cuda")
    step = rlt.jit(lambda x: rlt.backward(model(x).sum(), model))
    assert len({emulator.counted(lambda n=n: step(np.ones((n, 40, 3))))["launches"] for n in (4, 12)}) == 1


@pytest.mark.parametrize("mask", [None, "causal", (3, 2, 9, 30), (3, 1, 1, 30), (9, 30), (2, 9, 30)], ids=str)
@pytest.mark.parametrize("depth", [4, 17])
def test_attention_with_each_kind_of_mask(mask, depth, random):
    given = [random.normal(size=(3, 2, *shape)) for shape in ((9, depth), (30, depth), (30, depth + 1))]
    if isinstance(mask, tuple):
        given.append(np.where(random.random(mask) < 0.7, random.normal(size=mask), -np.inf))
        given[-1].reshape(-1, 30)[0] = -np.inf

    @rlt.jit
    def attend(*arrays):
        result = rlt.attention(*arrays[:3], mask=(*arrays, None)[3], causal=mask == "causal")
        return result, *rlt.grad(np.sin(result).sum(), arrays)

    for found, expected in zip(attend(*map(on_gpu, given)), attend(*given), strict=True):
        close(found, expected, 1e-10)


def test_a_large_embedding_with_repeated_tokens(random):
    model = nn.Sequential(5, nn.Embedding(3000, 12), nn.Flatten(), nn.Dense(2), seed=0)
    compare(model, random.choice([0, 7, 2999, *range(100, 300)], (70, 5)), 1e-5)


def test_layers_on_several_images_in_a_row(random):
    parts = {"net": nn.Sequential((2, 6, 6), nn.Conv2d(3, 3, padding=1), nn.MaxPool2d(2), nn.AvgPool2d(3), seed=0)}
    model = nn.Functional(lambda x, net: net(x).reshape(len(x), -1), (4, 2, 6, 6), **parts)
    compare(model, random.normal(size=(5, 4, 2, 6, 6)), 1e-5)


@pytest.mark.parametrize("activation", [*networks.ACTIVATIONS, "silu", "elu", "leaky_relu", "mish", "gelu"])
@pytest.mark.parametrize("width", [19, 80])
def test_every_activation(activation, width, random):
    compare(nn.MLP(5, [width, width], 2, activation, seed=0), random.normal(size=(21, 5)), 2e-6, steps=1)


@pytest.mark.parametrize(("hidden", "rows"), [([64, 64], 300), ([64, 64], 1), ([300, 272], 40), ([2000], 20)])
def test_products_have_float32s_accuracy_with_more_tiles_than_blocks(hidden, rows, random):
    compare(nn.MLP(17, hidden, 3, seed=0), random.normal(size=(rows, 17)), 2e-6)


def test_an_embedding_a_function_and_muon(random):
    def gated(x, table, head, gain):
        rows = table(x).mean(1)
        return head(rows * rlt.sigmoid(rows)) * gain()

    parts = {"table": nn.Sequential(4, nn.Embedding(9, 6)), "head": nn.MLP(6, [7], 2), "gain": nn.Variable([1.0, 2])}
    compare(nn.Functional(gated, 4, **parts), random.integers(9, size=(21, 4)), 1e-4, make=optim.Muon)


def test_dropout_drops_the_same_numbers(random):
    compare(nn.MLP(5, [32], 2, dropout=0.3, norm="layer", seed=0), random.normal(size=(300, 5)), 1e-5)


def test_a_model_matches_plain_python(random):
    model, x = mlp(2), random.normal(size=(5, 3))
    layers = [p.value.tolist() for p in model.parameters().values()]
    expected = x.tolist()
    for weights, biases, name in zip(layers[::2], layers[1::2], ["relu", "relu", "identity"], strict=True):
        function = networks.ACTIVATIONS[name]
        expected = [
            [
                function(b + sum(w * v for w, v in zip(line, row, strict=True)))
                for line, b in zip(weights, biases, strict=True)
            ]
            for row in expected
        ]
    close(model.to("cuda")(x), expected, 1e-6)


@pytest.mark.parametrize("hidden", [[64, 64], [300, 300]])
def test_tf32_is_near_and_not_the_same(hidden, random):
    x = random.normal(size=(20, 3))
    exact, rough = (nn.MLP(3, hidden, 4, seed=0, precision=each).to("cuda")(x).numpy() for each in (None, "tf32"))
    close(rough, exact, 2e-3)
    assert (rough != exact).any()
    with pytest.raises(ValueError, match="bfloat16 products cannot run on a GPU"):
        mlp(precision="bfloat16").to("cuda")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD, optim.Lamb])
def test_optimizers_with_groups_and_freezing(kind, dtype):
    def run(device):
        random = np.random.default_rng(0)
        layers = nn.Group("body", nn.Dense(90, "tanh")), nn.Dense(70), nn.Group("head", nn.Dense(2))
        model = nn.Sequential(3, *layers, dtype=dtype, seed=0)
        optimizer = kind(model, 0.01, weight_decay={"normal": 0.1}, bias_lr_factor=2)
        model.to(device)
        norms = []
        for options in {}, {"freeze": nn.Only("body")}, {"update": nn.Only("head")}, {"freeze": nn.All()}, {}:
            fill_gradients(model, random)
            norms.append(float(optimizer.clip_grad_norm(30)))
            optimizer.step(**options)
            optimizer.lr *= 0.9
        assert optimizer.device == model.device and optimizer.age == 5
        return norms, values(model), gradients(model), *(m for pair in optimizer.moments().values() for m in pair)

    for found, expected in zip(run("cuda"), run("cpu"), strict=True):
        close(found, expected, 1e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("kind", [optim.Adam, optim.Lamb])
def test_a_gradient_that_is_not_finite_changes_nothing(kind):
    model, target = mlp().to("cuda"), mlp(seed=1).to("cuda")
    optimizer, before = kind(model), (values(model), values(target))

    @rlt.jit
    def step(x):
        optimizer.minimize(model(x).mean())
        target.copy_from(model, 0.5)

    with pytest.raises(ValueError, match=r"a gradient or its square is not finite.*test_networks.py"):
        step.repeat(2, np.full((4, 3), np.nan))
        values(model)
    same(values(model), before[0]), same(values(target), before[1])
    assert optimizer.age == 0
    step(np.ones((4, 3)))
    assert optimizer.age == 1


def test_policies_ensembles_and_targets(random):
    x = random.normal(size=(40, 3))

    def run(device):
        policies = nn.GaussianPolicy(mlp(2)), nn.CategoricalPolicy(mlp(4)), nn.SquashedGaussianPolicy(mlp(4))
        critics, temperature = nn.Ensemble([mlp(seed=1), mlp(seed=2)]).to(device), nn.Temperature(-1, 0.3).to(device)
        targets = copy.deepcopy(critics)
        targets[0].copy_from(critics[1], 0.25)
        assert targets.device == critics.device
        given = x if device == "cpu" else on_gpu(x)
        acted = [result for p in policies for result in (p.to(device)(given), *p.sample(given), *p.sample(given))]
        return *acted, targets(given), temperature()

    for found, expected in zip(run("cuda"), run("cpu"), strict=True):
        close(found, expected, 1e-4)
