"""Checkpoints in the layouts of rl-tools' releases, which the tests write themselves."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from optional import h5py, torch
from rltools_py import nn
from rltools_py._export import archives

X = np.random.default_rng(0).normal(0, 3, (5, 2, 3)).astype("float32")
MLP = nn.MLP(3, [4, 4, 4], 2, seed=0)
MLP.parameters()["3.weights"].value *= 30


def dense(index, typed=True):
    arrays = {name: {"parameters": MLP.parameters()[f"{index}.{name}"].value} for name in ("weights", "biases")}
    return arrays | {"activation_function": "RELU" if index < 3 else "IDENTITY"} | ({"type": "dense"} if typed else {})


def mlp(typed=True):
    hidden = {f"hidden_layer_{i}": dense(i + 1, typed) for i in range(2)}
    return {"type": "mlp", "num_layers": "4", "input_layer": dense(0, typed), **hidden, "output_layer": dense(3, typed)}


def chain(*layers):
    return {"type": "sequential", "layers": {str(index): layer for index, layer in enumerate(layers)}}


def load(path, tree, **options):
    with path.open("wb") as file:
        archives.write_tar(file, tree) if path.suffix == ".tar" else archives.write_hdf5("test", file, tree)
    return nn.load_rl_tools(path, **options)


def test_release_2_2_1_keeps_its_hidden_layers(tmp_path):
    same(load(tmp_path / "a.tar", {"actor": mlp()})(X), MLP(X))


def test_untyped_layers_are_read_and_checked_against_the_example(tmp_path):
    actor, actions = chain(mlp(typed=False), {"type": "sample_and_squash"}), np.tanh(MLP(X)[..., :1])
    close(load(tmp_path / "a.h5", {"actor": actor, "example": {"input": X, "output": actions}})(X), actions)
    with pytest.raises(rlt.CheckpointError, match="its own example"):
        load(tmp_path / "a.h5", {"actor": actor, "example": {"input": X, "output": actions + 0.01}})


def test_a_td3_actor_comes_with_its_clip(tmp_path):
    clipped = MLP(X).clip(-1, 1)
    assert (clipped != MLP(X)).any()
    same(load(tmp_path / "a.h5", {"actor": chain(mlp(), {})})(X), clipped)
    example = {"inputs": {"0": X}, "outputs": {"0": clipped}}
    same(load(tmp_path / "a.tar", {"actor": chain(mlp()), "example": example})(X), clipped)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gain": {"parameters": np.ones(2, "float32")}}, "no known layer uses: gain"),
        ({"num_layers": "5"}, "num_layers is 5, but it holds 4"),
        ({"hidden_layers": {"0": dense(1), "1": dense(2)}}, "no known layer uses: hidden_layer_0"),
    ],
)
def test_a_file_is_used_whole_or_refused(change, message, tmp_path):
    with pytest.raises(rlt.CheckpointError, match=message):
        load(tmp_path / "a.tar", {"actor": mlp() | change})


@pytest.mark.parametrize("fast", [False, True])
def test_the_example_tells_a_grus_tanh_and_without_one_a_warning_says_so(fast, tmp_path):
    model, path = nn.Sequential(3, nn.GRU(4, fast_tanh=fast), seed=0), tmp_path / "a.h5"
    model.save_rl_tools(path)
    same(nn.load_rl_tools(path)(X), model(X))
    with h5py.File(path, "r+") as file:
        del file["actor/layers/0"].attrs["fast_tanh"]
    with pytest.warns(UserWarning, match="which tanh"):
        nn.load_rl_tools(path)
    same(nn.load_rl_tools(path, fast_tanh=fast)(X), model(X))
    with h5py.File(path, "r+") as file:
        file["example/input"], file["example/output"] = X, model(X)
    same(nn.load_rl_tools(path)(X), model(X))


def test_the_fast_grus_gradient_is_autograds():
    model = nn.Sequential(3, nn.GRU(11, fast_tanh=True), dtype="float64", seed=0)
    x = torch.tensor(X.astype(float), requires_grad=True)
    (expected := model.to_torch()(x)).square().sum().backward()
    theirs = model.flat_gradients.copy()
    model.zero_grad()
    close(model.forward(X), expected.detach(), 1e-12)
    close(model.backward(2 * expected.detach(), input_gradient=True), x.grad, 1e-12)
    close(model.flat_gradients, theirs, 1e-12)


@pytest.mark.parametrize(
    "hook",
    [
        lambda module: torch.nn.utils.spectral_norm(module[0]),
        lambda module: module.register_forward_hook(lambda _, x, y: 2 * y),
        lambda module: module[1].register_forward_pre_hook(lambda _, x: -x[0]),
        lambda module: setattr(module[0], "forward", lambda x: x),
    ],
)
def test_from_torch_refuses_a_module_with_a_hook(hook):
    module = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Identity())
    hook(module)
    with pytest.raises(ValueError, match="has the hook"):
        nn.from_torch(module)
