import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TorchTwin, as_lists, close, gradients, mlp, same, values
from optional import torch
from reference import networks
from rltools_py import nn, templates

ACTIVATIONS = list(networks.ACTIVATIONS)
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
# Between them: narrow, ragged, whole-vector, several-panel and padded-stride layers, on each side.
WIDTHS = [
    [1, 1],
    [3, 64, 64, 1],
    [17, 256, 256, 6],
    [5, 7, 100, 2, 33, 16, 9],
    [70, 129, 31, 128, 8, 65, 15, 48, 4],
]


def test_a_worked_layer():
    model = nn.Sequential(2, nn.Dense(2, "relu"))
    parameters = model.parameters()
    parameters["0.weights"].value[:] = [[1, 2], [3, -4]]
    parameters["0.biases"].value[:] = [0.5, 0]
    same(model.forward([[1, 1]]), [[3.5, 0]])
    same(model.backward([[2, 5]], input_gradient=True), [[2, 4]])
    same(parameters["0.weights"].grad, [[2, 2], [0, 0]])
    same(parameters["0.biases"].grad, [2, 0])


def check_against_torch(widths, activations, dtype, rows, random):
    layers = map(nn.Dense, widths[1:], activations)
    model = nn.Sequential(widths[0], *layers, dtype=dtype, seed=rows)
    twin = TorchTwin(model, activations)
    x = torch.tensor(random.normal(0, 2, (rows, widths[0])).astype(dtype), requires_grad=True)
    d_output = random.normal(0, 1, (rows, widths[-1])).astype(dtype)
    expected = twin(x)
    expected.backward(torch.tensor(d_output).double())
    close(model(x), expected.detach(), TOLERANCE[dtype])
    close(model.forward(x), expected.detach(), TOLERANCE[dtype])
    close(model.backward(d_output, input_gradient=True), x.grad, TOLERANCE[dtype])
    close(gradients(model), twin.gradients(), TOLERANCE[dtype] * (1 + rows) ** 0.5)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("widths", WIDTHS, ids=str)
def test_any_widths_and_rows_match_torch(widths, dtype, random):
    activations = ["relu"] * (len(widths) - 2) + ["identity"]
    for rows in (0, 1, 2, 4, 5, 7, 16, 33, 100, 256, 257, 600):
        check_against_torch(widths, activations, dtype, rows, random)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_activation_in_a_chain_matches_torch(dtype, random):
    for rows in (1, 3, 50, 300):
        check_against_torch([6, 20, 32, 128, 3, 128, 5], ACTIVATIONS, dtype, rows, random)


@given(st.integers(0, 2**32), st.integers(1, 9))
def test_outputs_match_the_reference(seed, rows):
    widths = [20, 32, 128, 3, 128, 5]
    model = nn.Sequential(6, *map(nn.Dense, widths, ACTIVATIONS), dtype="float64", seed=seed)
    x = np.random.default_rng(seed).normal(0, 3, (rows, 6))
    layers = as_lists(model, ACTIVATIONS)
    close(model(x), [networks.evaluate(layers, row) for row in x.tolist()], 1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 2e-15)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_over_the_whole_range(activation, dtype, tolerance):
    model = nn.Sequential(1, nn.Dense(1, activation), dtype=dtype)
    model.parameters()["0.weights"].value[:] = 1
    model.parameters()["0.biases"].value[:] = 0
    sizes = np.concatenate([np.geomspace(1e-20, 1e30, 500), np.linspace(0, 20, 500)]).astype(dtype)
    x = np.concatenate([sizes, -sizes])
    expected = [networks.ACTIVATIONS[activation](number) for number in x.tolist()]
    close(model.forward(x[:, None])[:, 0], expected, tolerance)
    assert np.isfinite(model.backward(np.ones(len(x)), input_gradient=True)).all()
    assert np.isnan(model([np.nan])).all()
    if activation == "tanh":
        np.testing.assert_allclose(model(x[:, None])[:, 0], expected, rtol=tolerance)
        assert (np.abs(model(x[:, None])) <= 1).all() and model([[-np.inf], [30]]).tolist() == [[-1], [1]]


def test_our_kernels_match_rl_tools_generic_ones(random):
    order = sorted(ACTIVATIONS, key=lambda name: name != "fast_tanh")
    model = nn.Sequential(19, *(nn.Dense(21, name) for name in order), dtype="float64", seed=0)
    x, d_output, theirs = random.normal(0, 2, (7, 19)), random.normal(0, 1, (7, 21)), templates.Model(model, 7)
    close(model.forward(x), theirs.forward(x), 1e-7)
    model.backward(d_output)
    theirs.backward(x, d_output)
    first = 20 * 21  # rl-tools only approximates the derivative of fast_tanh
    np.testing.assert_allclose(gradients(model)[first:], gradients(theirs)[first:], 1e-5, 1e-9)


def test_gradients_start_at_zero_and_accumulate(random):
    model, x, d_output = mlp(), random.normal(size=(9, 3)), random.normal(size=(9, 1))
    assert not gradients(model).any()
    model.forward(x)
    assert model.backward(d_output) is None
    once = gradients(model)
    model.backward(d_output)
    close(gradients(model), 2 * once)
    model.zero_grad()
    assert once.any() and not gradients(model).any()


def test_backward_uses_the_last_forward_whatever_happened_since(random):
    model, other, x = mlp(), mlp(), random.normal(size=(300, 3)).astype("float32")
    other.forward(x)
    other.backward(np.ones((300, 1)))
    output = model.forward(x)
    x[:], output[:] = 7, 7
    model(np.ones((1000, 3)))
    with pytest.raises(ValueError, match=r"x has shape \(5, 4\)"):
        model.forward(np.ones((5, 4)))
    model.backward(np.ones((300, 1)))
    same(gradients(model), gradients(other))


def test_leading_axes_are_kept(random):
    model, x = mlp(2), random.normal(size=(4, 5, 3))
    same(model.forward(x), model(x.reshape(20, 3)).reshape(4, 5, 2))
    assert model.backward(np.ones((4, 5, 2)), input_gradient=True).shape == (4, 5, 3)
    assert model(x[0, 0]).shape == (2,)


def test_layers_start_as_torchs_do():
    for name, parameter in nn.MLP(17, [256, 256], 6, seed=0).parameters().items():
        bound = (17 if name[0] == "0" else 256) ** -0.5
        assert np.abs(parameter.value).max() <= bound
        if parameter.value.size >= 256:
            assert parameter.value.std() == pytest.approx(bound / 3**0.5, rel=0.1)
    same(values(mlp(seed=3)), values(mlp(seed=3)))
    assert (values(mlp(seed=3)) != values(mlp(seed=4))).all()
    assert (values(mlp(seed=None)) != values(mlp(seed=None))).any()


def test_orthogonal_layers():
    first, _, middle, biases, last, _ = mlp(init=nn.Orthogonal(2), output_init="orthogonal").parameters().values()
    close(first.value.T @ first.value, 4 * np.eye(3))
    close(middle.value @ middle.value.T, 4 * np.eye(64))
    close(last.value @ last.value.T, [[1]])
    assert not biases.value.any()


def test_parameters_have_names_roles_and_categories():
    found = {name: (p.value.shape, p.role, p.category, p.groups) for name, p in mlp().parameters().items()}
    assert list(found) == ["0.weights", "0.biases", "1.weights", "1.biases", "2.weights", "2.biases"]
    assert found["0.weights"] == ((64, 3), "input", "weights", ("default",))
    assert found["1.biases"] == ((64,), "normal", "biases", ("default",))
    assert found["2.weights"][1] == nn.Sequential(1, nn.Dense(1)).parameters()["0.biases"].role == "output"


def test_copy_from_weighs_the_other_model():
    model, other = mlp(seed=0), mlp(seed=1)
    before = values(model)
    model.copy_from(other, tau=0.25)
    close(values(model), 0.75 * before + 0.25 * values(other))
    model.parameters()["0.biases"].value = np.full(64, np.nan)
    model.copy_from(other)
    same(values(model), values(other))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Dense(4, "swish"), ValueError, "rl_tools_gelu"),
        (lambda: nn.Dense(4, "swish"), ValueError, "'swish', expected one of 'identity', 'relu'"),
        (lambda: nn.Dense(0), ValueError, "output_dim is 0"),
        (lambda: nn.Dense(2.5), TypeError, "output_dim is 2.5"),
        (lambda: nn.Dense(True), TypeError, "output_dim is True"),
        (lambda: nn.Dense(2**70), ValueError, "output_dim"),
        (lambda: nn.Sequential(3), ValueError, "number of layers is 0"),
        (lambda: nn.Sequential(3, "relu"), TypeError, r"layers\[0\]"),
        (lambda: nn.MLP(3, 64, 1), TypeError, "hidden is 64"),
        (lambda: nn.MLP(3, [1] * 100, 1), ValueError, "number of layers"),
        (lambda: nn.MLP(3, [2**20, 2**20], 1), MemoryError, "GiB"),
        (lambda: mlp(dtype="float16"), ValueError, "dtype is 'float16'"),
        (lambda: mlp(seed=-1), ValueError, "seed is -1"),
        (lambda: mlp().backward([[1.0]]), ValueError, "call forward first"),
        (lambda: mlp().copy_from(mlp(2)), ValueError, "sizes"),
        (lambda: mlp().copy_from(mlp(), tau=1.5), ValueError, "tau is 1.5"),
        (lambda: mlp().copy_from(None), TypeError, "other is None"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
