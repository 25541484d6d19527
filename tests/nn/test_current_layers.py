import copy
import pickle
import re
import statistics

import numpy as np
import pytest

import rltools_py as rlt
from architectures import ACTIVATIONS, PAIRS, inputs_for, model_of, running_statistics, twin_of
from helpers import close, gradients, same, values
from optional import torch
from reference import networks
from rltools_py import nn, optim, templates


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors]).numpy()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("dtype", "tolerance", "rows"), [("float64", 1e-9, 9), ("float64", 1e-9, 301), ("float32", 2e-3, 9)]
)
@pytest.mark.parametrize("name", PAIRS)
def test_values_and_gradients_are_torchs(name, dtype, tolerance, rows, training, random):
    model, x = model_of(name, random, dtype), inputs_for(name, random, rows)
    twin, tensors = twin_of(name, model)
    given = torch.tensor(x, requires_grad=True)
    close(model(x), twin.eval()(given).detach(), tolerance)
    expected = twin.train(training)(given)
    close(model.forward(x, training=training), expected.detach(), tolerance)
    d = random.normal(size=expected.shape)
    expected.backward(torch.tensor(d))
    close(model.backward(d, input_gradient=True), given.grad, tolerance)
    close(gradients(model), flat(tensor.grad for tensor in tensors), tolerance)
    for ours, theirs in zip(model.statistics().values(), running_statistics(twin), strict=True):
        close(ours, theirs, tolerance)


@pytest.mark.parametrize("name", PAIRS)
def test_three_traced_steps_are_torchs(name, random):
    model = model_of(name, random)
    twin, tensors = twin_of(name, model)
    ours, theirs = optim.Adam(model, 0.01, eps=1e-4), torch.optim.Adam(tensors, 0.01, eps=1e-4)

    @rlt.jit
    def step(x, targets):
        before = model(x)
        loss = ((model(x, training=True) - targets) ** 2).mean() + np.sin(before).mean()
        ours.minimize(loss)
        return loss, model(x)

    for _ in range(3):
        x = torch.tensor(inputs_for(name, random, 70))
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            before = twin.eval()(x)
        targets = random.normal(size=before.shape)
        loss = ((twin.train()(x) - torch.tensor(targets)) ** 2).mean() + before.sin().mean()
        theirs.zero_grad()
        loss.backward()
        theirs.step()
        for result, expected in zip(step(x.numpy(), targets), (loss, twin.eval()(x)), strict=True):
            close(result, expected.detach(), 1e-8)
    close(values(model), flat(tensors), 1e-8)


def test_the_layers_match_plain_python(random):
    image = random.normal(size=(2, 8, 9))
    model = nn.Sequential((2, 8, 9), nn.Conv2d(3, 3, 2, 2), nn.MaxPool2d(2, 1), nn.AvgPool2d(2), dtype="float64")
    expected = networks.convolve(image.tolist(), *(p.value.tolist() for p in model.parameters().values()), 2, 2)
    close(model(image), networks.pool(networks.pool(expected, max, 2, 1), statistics.fmean, 2, 2), 1e-12)
    rows = image[0]
    close(nn.Sequential(9, nn.LayerNorm())(rows), [networks.standardized(row) for row in rows])
    close(nn.Sequential(9, nn.BatchNorm())(rows, training=True).T, [networks.standardized(c) for c in rows.T])
    model, state, ours = nn.Sequential(9, nn.LSTM(2), dtype="float64"), ([0, 0], [0, 0]), None
    for row in rows:
        state = networks.lstm_step(*(p.value.tolist() for p in model.parameters().values()), row, *state)
        output, ours = model.step(row, ours)
        close(output, state[0], 1e-12), close(ours, np.ravel(state), 1e-12)


def test_rl_tools_convolution_gives_the_same(random):
    layers = nn.Conv2d(3, 1), nn.Conv2d(5, (4, 3), (2, 1), (1, 2), "relu")
    model = nn.Sequential((2, 9, 7), *layers, dtype="float64", seed=0)
    x, d, theirs = random.normal(size=(2, 2, 9, 7)), random.normal(size=(2, 5, 4, 9)), templates.Model(model, 2)
    close(model.forward(x), theirs.forward(x), 1e-12)
    model.backward(d)
    theirs.backward(x, d)
    for ours, other in zip(model.parameters().values(), theirs.parameters().values(), strict=True):
        close(np.moveaxis(ours.grad, min(1, ours.grad.ndim - 1), -1), other.grad, 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_hold_far_from_0(name, dtype):
    x = np.array([-1e30, -800, -90, -20, -6, -1, -1e-6, 0, 1e-6, 1, 6, 20, 90, 800, 1e30], dtype)
    model, given = nn.Sequential(len(x), nn.Activation(name), dtype=dtype), torch.tensor(x).double().requires_grad_()
    expected = ACTIVATIONS[name]()(given)
    expected.sum().backward()
    close(model.forward(x), expected.detach(), 1e-6)
    close(model.backward(np.ones_like(x), input_gradient=True), given.grad, 2e-6)


def test_an_lstm_starts_again_where_it_is_reset(random):
    model, x = model_of("memory", random), random.normal(size=(6, 3, 3))
    start, reset = random.normal(size=(3, model.state_dim)), np.zeros((6, 3))
    reset[4, 1] = 1
    outputs, state = model(x, state=start, reset=reset), start
    close(outputs[4:, 1:2], model(x[4:, 1:2]), 1e-12)
    for t in range(6):
        output, state = rlt.jit(model.step)(x[t], state, reset=reset[t])
        close(output, outputs[t], 1e-12)
    twin = model.to_torch()
    twin(*map(torch.tensor, (x, start, reset))).sum().backward()
    expected = gradients(model)
    model.zero_grad()
    model.backward(np.ones_like(model.forward(x, state=start, reset=reset)))
    close(gradients(model), expected, 1e-10)


def test_dropout_drops_its_share_in_training_alone():
    model, ones = nn.Sequential(500, nn.Dropout(0.2), seed=0), np.ones((400, 500), "float32")
    same(model(ones), ones)
    first = model.forward(ones)
    same(model.backward(ones, input_gradient=True), first)
    traced = rlt.jit(lambda x: model(x, training=True))
    masks = np.stack([first, model(ones, training=True), traced(ones), traced(ones)])
    same(np.unique(masks), [0, 1.25])
    dropped = masks == 0
    assert abs(dropped.mean() - 0.2) < 0.002
    for axis in range(3):  # neither calls nor rows nor columns go together
        assert abs((dropped & np.roll(dropped, 1, axis)).mean() - 0.04) < 0.001
    same(nn.Sequential(500, nn.Dropout(1)).forward(ones), 0 * ones)
    same(nn.Sequential(500, nn.Dropout(0.2), seed=0).forward(ones), first)


def test_an_mlp_has_dropout_and_a_norm_before_each_activation():
    model = nn.MLP((2, 3), [4], 1, "mish", norm="batch", dropout=0.1)
    kinds = [type(module).__name__ for module in model.to_torch()]
    assert kinds == ["Flatten", "Linear", "Dropout", "BatchNorm1d", "Mish", "Linear"]
    with pytest.raises(ValueError, match="norm is 'group'"):
        nn.MLP(3, [4], 1, norm="group")


def test_a_batch_norm_refuses_one_row_and_nan_and_keeps_its_statistics():
    model = nn.Sequential(2, nn.BatchNorm())
    for x, problem in ((np.ones((1, 2)), "one row"), (np.array([[1, 2], [np.nan, 3]]), "NaN")):
        for call in (model.forward, rlt.jit(lambda x: model(x, training=True))):
            with pytest.raises(ValueError, match=f"Layer 0, a BatchNorm, got {problem}"):
                call(x)
    same(list(model.statistics().values()), [[0, 0], [1, 1]])


@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_bytes_go_in_as_they_are(dtype, random):
    model, x = model_of("convolutions", random), random.integers(0, 256 if dtype == "uint8" else 2, (2, 3, 3, 13, 11))
    expected = model.forward(x.astype(float))
    d_x, wanted = model.backward(expected, input_gradient=True), gradients(model)
    model.zero_grad()
    images = x.astype(dtype)
    for call in (model, rlt.jit(model), lambda x: model(torch.tensor(x)), model.forward):
        close(call(images), expected, 1e-12)
    close(model.backward(expected, input_gradient=True), d_x, 1e-12), close(gradients(model), wanted, 1e-12)
    close(model(images[1, 2]), expected[1, 2], 1e-12), close(rlt.jit(model)(images[1, 2]), expected[1, 2], 1e-12)
    assert model(images[0, :0]).shape == (0, model.output_dim)
    same(rlt.jit(lambda x: x[0].astype(int) * 2 + 200)(images), x[0] * 2 + 200)


@pytest.mark.parametrize(
    ("shape", "layers", "words"),
    [
        (12, [nn.Conv2d(4, 3)], ["layer 0, Conv2d", "(12,)", "(1, 3, 3)"]),
        ((2, 5, 5), [nn.Conv2d(4, 3), nn.MaxPool2d(4)], ["layer 1, MaxPool2d", "(4, 3, 3)", "(1, 4, 4)"]),
        ((2, 5, 5), [nn.Conv2d(4, 3), nn.Dense(2)], ["layer 1, Dense", "(4, 3, 3)", "(36,)", "Flatten"]),
        ((2, 5, 5), [nn.LSTM(2)], ["layer 0, LSTM", "(2, 5, 5)", "(50,)"]),
        (3, [nn.Residual(nn.Dense(4))], ["layer 0, Residual", "(3,)", "(4,)"]),
        ((84, 84, 4), [nn.Conv2d(32, 8, 4)], ["(84, 84, 4)", "must be first"]),
        (3, [nn.MLP(4, [], 2)], ["layer 0, a shared MLP", "(3,)", "(4,)"]),
    ],
)
def test_a_layer_that_does_not_fit_is_named_with_both_shapes(shape, layers, words):
    with pytest.raises(ValueError, match=".*".join(map(re.escape, words))):
        nn.Sequential(shape, *layers)


def test_images_with_their_channels_last_get_advice():
    model = nn.Sequential((4, 10, 10), nn.Conv2d(2, 3), nn.Flatten())
    for call in (model, model.forward, rlt.jit(model), nn.CategoricalPolicy(model)):
        with pytest.raises(ValueError, match=r"\(5, 10, 10, 4\), expected \(..., 4, 10, 10\).*Conv2d.*moveaxis"):
            call(np.zeros((5, 10, 10, 4), "uint8"))
    with pytest.warns(UserWarning, match=r"give \(4, 10, 10\)"):
        nn.Sequential((10, 10, 4), nn.Conv2d(2, 3))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(1, 0),
        lambda: nn.Conv2d(1, 3, (1, 2, 3)),
        lambda: nn.Conv2d(1, 3, padding="same"),
        lambda: nn.MaxPool2d(2, 0),
        lambda: nn.Dropout(1.5),
        lambda: nn.Scale(np.nan),
        lambda: nn.BatchNorm(-1),
        lambda: nn.Activation("swish"),
        lambda: nn.Residual(),
        lambda: nn.LSTM(0),
        lambda: nn.MLP((), [], 1),
        lambda: nn.Sequential((1, 4000, 4000), nn.Conv2d(1000, 1)),
        lambda: nn.MLP(3, [], 1, precision="half"),
        lambda: nn.MLP(3, [], 1, precision="bfloat16", dtype="float64"),
        lambda: nn.MLP(3, [], 1)([1, 2, 3], training=2),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises((ValueError, TypeError), match="expected"):
        make()


def test_skip_and_freeze_leave_a_group_alone(random):
    encoder = nn.Group("encoder", nn.Conv2d(3, 2), nn.BatchNorm(), nn.Flatten())
    model = nn.Sequential((2, 4, 4), encoder, nn.Residual(nn.LayerNorm()), nn.Dense(2))
    before = values(model)
    model.backward(model.forward(random.normal(size=(5, 2, 4, 4))), skip=nn.Only("encoder"))
    assert [bool(p.grad.any()) for p in model.parameters().values()] == [False] * 4 + [True] * 4
    model.backward(np.ones((5, 2)))
    optim.SGD(model, 0.1).step(freeze=nn.Only("encoder"))
    assert (values(model) != before).argmax() == 3 * 2 * 4 + 3 * 3


@pytest.mark.parametrize("name", PAIRS)
def test_a_model_resumes_exactly_with_its_dropout(name, random, tmp_path):
    model, x = (
        nn.Sequential(PAIRS[name][0], model_of(name, random), nn.Dropout(0.5), dtype="float64"),
        inputs_for(name, random),
    )
    model.forward(x)
    rlt.save(tmp_path / "file", model=model)
    blank = nn.Sequential(model.input_dim, model_of(name, random), nn.Dropout(0.5), dtype="float64")
    blank.load_state_dict(model.state_dict())
    twins = [rlt.load(tmp_path / "file")["model"], pickle.loads(pickle.dumps(model)), copy.deepcopy(model), blank]
    expected = model.forward(x), model(x)
    for twin in twins:
        same((twin.forward(x), twin(x)), expected)
        assert repr(twin) == repr(model)


@pytest.mark.parametrize("name", PAIRS)
def test_threads_change_no_result(name, random):
    results, model, x = [], model_of(name, random, "float32"), inputs_for(name, random, 900)
    for count in (1, 3):
        twin = nn.Sequential(model.input_dim, copy.deepcopy(model), nn.Dropout(0.1), seed=0)
        rlt.set_num_threads(count)
        try:
            outputs = twin.forward(x)
            results.append([outputs, twin.backward(outputs, input_gradient=True), gradients(twin)])
        finally:
            rlt.set_num_threads(1)
    for one, several in zip(*results, strict=True):
        same(one, several)
