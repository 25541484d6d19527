import copy
import functools
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, same, values
from optional import onnx, onnxruntime, torch
from rltools_py import envs, nn, optim


def dueling(x, body, value, advantage):
    features = body(x)
    gains = advantage(features)
    return value(features) + gains - gains.mean(-1, keepdims=True)


def new_dueling(seed=0, dtype="float32"):
    sizes = {"body": (4, [16], 8), "value": (8, [], 1), "advantage": (8, [5], 2)}
    parts = {name: nn.MLP(*each, dtype=dtype, seed=3 * seed + i) for i, (name, each) in enumerate(sizes.items())}
    return nn.Functional(dueling, 4, **parts)


def through_onnx(model, x, path):
    model.export_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"input": x.astype("float32")})[0]


@pytest.mark.parametrize("rows", [1, 7, 300])
def test_values_and_gradients_are_torchs(rows, random):
    model, x, d = new_dueling(dtype="float64"), random.normal(size=(rows, 4)), random.normal(size=(rows, 2))
    twin, given = copy.deepcopy(model), torch.tensor(x, requires_grad=True)
    expected = dueling(given, **{name: part.to_torch() for name, part in twin.parts.items()})
    expected.backward(torch.tensor(d))
    for result in model(x), rlt.jit(model)(x), model.forward(x), model(x[None])[0], dueling(x, **model.parts):
        close(result, expected.detach(), 1e-12)
    close(model.backward(d, input_gradient=True), given.grad, 1e-12), close(gradients(model), gradients(twin), 1e-11)
    model.zero_grad()
    rlt.jit(lambda x: rlt.backward((model(x) * d).sum(), model))(x)
    close(gradients(model), gradients(twin), 1e-11)


def test_parts_give_names_groups_and_roles(random):
    model, x = new_dueling(), random.normal(size=(5, 4))
    roles = {name[:-8]: p.role for name, p in model.parameters().items() if p.category == "weights"}
    assert roles == {
        "body.0": "input",
        "body.1": "normal",
        "value.0": "output",
        "advantage.0": "normal",
        "advantage.1": "output",
    }
    assert model.parameters()["value.0.biases"].groups == ("value",) and "dueling" in repr(model)
    body, head = values(model.parts["body"]), values(model.parts["value"])
    model.backward(model.forward(x))
    optim.SGD(model, 0.1).step(freeze=nn.Only("body"))
    same(values(model.parts["body"]), body)
    assert (values(model.parts["value"]) != head).any()
    model.zero_grad(), model.backward(model.forward(x), skip=nn.Only("advantage"))
    assert not gradients(model.parts["advantage"]).any() and gradients(model.parts["body"]).any()


def test_it_is_copied_saved_and_exported(random, tmp_path):
    model, other, x = new_dueling(), new_dueling(1), random.normal(size=(5, 4))
    rlt.save(tmp_path / "file", model=model, optimizer=optim.Adam(model), outer=nn.Sequential(4, model, nn.Scale(1)))
    loaded, target = rlt.load(tmp_path / "file", functions=[dueling]), copy.deepcopy(model)
    for each in loaded["model"], loaded["outer"], pickle.loads(pickle.dumps(model)), target:
        same(each(x), model(x))
    close(through_onnx(model, x, tmp_path / "onnx"), model(x))
    target.copy_from(other, 0.25)
    close(values(target), 0.75 * values(model) + 0.25 * values(other))
    target.copy_from(model, select=nn.Only("body"))
    close(values(target.parts["body"]), values(model.parts["body"]))
    target.load_state_dict(other.state_dict())
    same(target(x), other(x)), same(nn.Ensemble([model, other])(x), [model(x), other(x)])
    with pytest.raises(rlt.CheckpointError, match=r"the function 'dueling'.*functions="):
        rlt.load(tmp_path / "file")
    with pytest.raises(ValueError, match="no form in torch"):
        model.to_torch()


def test_functions_that_a_name_cannot_tell_apart_are_refused(tmp_path):
    first, second = (nn.Functional(function, 2) for function in (lambda x: x, lambda x: -x))
    with pytest.raises(ValueError, match="different functions named '<lambda>'"):
        rlt.save(tmp_path / "file", first=first, second=second)
    with pytest.raises(ValueError, match="no __name__"):
        rlt.save(tmp_path / "file", model=nn.Functional(functools.partial(np.multiply, 2), 2))


def test_it_acts_in_runners_and_policies(tmp_path):
    policy, critic = nn.CategoricalPolicy(new_dueling()), nn.Sequential(4, new_dueling(1), nn.Dense(1))
    rollout = rlt.OnPolicyRunner(envs.CartPole(40), policy, 9, critic=critic, seed=0).collect()
    close(rollout.action_means, dueling(rollout.observations, **policy.model.parts))
    close(rollout.values[:-1], critic(rollout.observations)[..., 0])
    seen = rollout.observations[0]
    same(through_onnx(policy, seen, tmp_path / "file"), policy(seen))


def entities(x, encoder, heads, mixer, query, alpha):
    tokens = encoder(x)
    pooled = rlt.attention(query()[None], tokens, tokens)[:, 0]
    return heads(pooled @ mixer.value).min(0) * alpha() + heads[1](tokens).sum(1) + encoder(query())[:2]


def test_parts_on_several_inputs_in_a_row_ensembles_variables_and_nesting(random, tmp_path):
    inner = nn.Functional(lambda x, net: x * net(x), 6, net=nn.MLP(6, [8], 6, norm="layer", seed=0))
    parts = {
        "encoder": inner,
        "heads": nn.Ensemble([nn.MLP(6, [16], 2, seed=seed) for seed in range(2)]),
        "mixer": nn.Variable(random.normal(size=(6, 6)), group="extra"),
        "query": nn.Variable(random.normal(size=6)),
        "alpha": nn.Temperature(0, 0.5),
    }
    model, x = nn.Functional(entities, (3, 6), **parts), random.normal(size=(9, 3, 6)).astype("float32")
    close(model(x), entities(x, **parts)), close(through_onnx(model, x, tmp_path / "file"), model(x))
    rlt.jit(lambda x: rlt.backward(np.sin(entities(x, **parts)).sum(), model))(x)
    expected = gradients(model)
    model.zero_grad(), model.backward(np.cos(model.forward(x)))
    close(gradients(model), expected, 1e-4)
    mixer = model.parameters()["mixer.value"]
    assert (mixer.groups, mixer.category) == (("mixer", "extra"), "variable") and mixer.grad.any()
    same(copy.deepcopy(model)(x), model(x))


def test_a_part_takes_several_images_in_a_row_and_is_in_training_with_the_whole(random):
    layers = (
        nn.Conv2d(3, 3, 1, 1),
        nn.BatchNorm(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(2, 2),
        nn.Dropout(0),
        nn.Flatten(),
    )
    eye = nn.Sequential((2, 4, 4), *layers, dtype="float64")
    twin, x = copy.deepcopy(eye), random.normal(size=(5, 3, 2, 4, 4))
    model = nn.Functional(lambda x, eye: eye(x).max(1), (3, 2, 4, 4), eye=eye)
    expected = twin.forward(x)
    close(model.forward(x), expected.max(1), 1e-12), close(model(x), twin(x).max(1), 1e-12)
    d = expected == expected.max(1, keepdims=True)
    close(model.backward(np.ones((5, 18)), input_gradient=True), twin.backward(d, input_gradient=True), 1e-10)
    close(gradients(eye), gradients(twin), 1e-10)


def written(x):
    y = x.copy()
    y[:, 1:3] += x[:, :1]
    y[np.arange(len(x)), x.argmax(1)] = 7
    return y


def counted(x):
    counts = np.zeros_like(x)
    np.add.at(counts, (np.arange(len(x))[:, None], (x > 0).astype(int)), x)
    return counts


TABLE = np.arange(12.0).reshape(4, 3)
EXPORTED = [
    lambda x: np.concatenate([np.abs(x) ** 1.5, np.sign(x), x**2, np.exp(x), np.sin(x), np.cos(x), np.floor(x)], 1),
    lambda x: np.stack([np.expm1(x / 1e3), np.log1p(np.abs(x) / 1e3), np.log1p(x * x), np.expm1(x)], 2) * 1e2,
    lambda x: rlt.huber(x) + rlt.softplus(x) + rlt.sigmoid(x) + rlt.log_softmax(x) + x % -0.7 + x.astype(int),
    lambda x: np.where((x > 0) & (x != 1) | (x <= -1), x.clip(0.1, 0.5), np.maximum(x, -x.min(1, keepdims=True))),
    lambda x: x.reshape(-1, 2, 3).transpose(0, 2, 1)[:, ::-1] + x[:, None, :2] + x.reshape(-1, 3, 2).std(1)[:, None],
    lambda x: np.sort(x) + x.argsort() + np.cumsum(x, 1) + np.roll(x, 2, 1) + np.pad(x[:, :4], ((0, 0), (1, 1))),
    lambda x: np.einsum("bij,bkj->bik", x.reshape(-1, 2, 3), x.reshape(-1, 2, 3)) @ x.reshape(-1, 2, 3) @ TABLE.T,
    lambda x: rlt.array(TABLE)[(x > 0).sum(1) % 4] + np.take_along_axis(x, x.argmin(1)[:, None], 1),
    lambda x: rlt.one_hot(x.argmax(1), 6) + rlt.stop_gradient(x),
    lambda x: rlt.attention(*[x.reshape(-1, 3, 2)] * 3, mask=x[:, None, :3] > 0.5, causal=True),
    lambda x: rlt.scan(lambda total, step: (total / 2 + step, None), x[:, :1], x.T[..., None])[0],
    lambda x: np.ones((len(x), 3)),
    lambda x: x.argsort() * (x * 3).astype(int) // (x.argmax(1)[:, None] + 1) * 1.0,
    lambda x: x,
    written,
    counted,
]


@pytest.mark.parametrize("function", EXPORTED)
def test_numpy_runs_and_exports_as_it_is(function, random, tmp_path):
    model, x = nn.Functional(function, 6), random.normal(size=(11, 6)).astype("float32")
    close(model(x), function(x), 1e-4), close(rlt.jit(model)(x[:1]), function(x[:1]), 1e-4)
    close(through_onnx(model, x, tmp_path / "file"), function(x), 1e-4)


@pytest.mark.parametrize(
    ("function", "name"), [(lambda x: np.arctan2(x, 2), "'arctan2'"), (lambda x: x.astype(int) ^ 5, "'bitwise_xor'")]
)
def test_onnx_refuses_an_op_by_name(function, name, tmp_path):
    with pytest.raises(ValueError, match=f"{name}.* no form in ONNX"):
        nn.Functional(function, 2).export_onnx(tmp_path / "file")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, net: x - x.mean(0),
        lambda x, net: net(x) / net(x).std(),
        lambda x, net: net(x[::-1]),
        lambda x, net: x / len(x),
        lambda x, net: x - x[0],
        lambda x, net: x.reshape(1, -1),
        lambda x, net: np.cumsum(np.log(x), 0),
        lambda x, net: x @ x.T,
        lambda x, net: x + x.sum(1),
        lambda x, net: x.sum(0),
    ],
)
def test_a_function_that_mixes_rows_is_an_error(function):
    with pytest.raises(ValueError, match=r"mixes rows|Rows must not mix"):
        nn.Functional(function, 3, net=nn.MLP(3, [], 2))


OUTSIDE = nn.MLP(3, [], 2)


@pytest.mark.parametrize(
    ("function", "parts", "message"),
    [
        (lambda x: OUTSIDE(x), {}, "not among its parts"),
        (lambda x: (x, x), {}, "gives a tuple"),
        (lambda x: x.sum(1), {}, "keepdims"),
        (lambda x, net: net(x), {"net": nn.MLP(4, [], 2)}, r"the input of net has shape \(1, 3\)"),
        (lambda x, net: net(x), {"net": nn.Sequential(3, nn.GRU(2))}, "net is recurrent"),
        (lambda x, net: x, {"net": nn.Dense(2)}, "expected a model"),
        (lambda x, **_: x, {"a": OUTSIDE, "b": nn.Variable(1, dtype="float64")}, "mix float32 and float64"),
        (lambda x, **_: x, {"a.b": OUTSIDE}, "a part's name"),
        (OUTSIDE, {}, "expected a function"),
    ],
)
def test_what_cannot_be_a_model_is_named(function, parts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.Functional(function, 3, **parts)
