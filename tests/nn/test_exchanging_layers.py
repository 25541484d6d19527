import subprocess

import numpy as np
import pytest

from architectures import PAIRS, inputs_for, model_of
from helpers import close, mixed, normalizer_for, same
from optional import onnx, onnxruntime, torch
from rltools_py import CheckpointError, nn

tn = torch.nn

MAIN = """
#include <rl_tools/operations/cpu.h>
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/conv2d/operations_generic.h>
#include <rl_tools/nn/layers/flatten/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include "model.h"
namespace rlt = rl_tools;
namespace actor = rlt::checkpoint::actor;
int main() {
    rlt::devices::DefaultCPU device;
    actor::TYPE::Buffer<> buffer;
    rlt::Tensor<rlt::tensor::Specification<float, size_t, actor::TYPE::INPUT_SHAPE>> input;
    rlt::Tensor<rlt::tensor::Specification<float, size_t, actor::TYPE::OUTPUT_SHAPE>> output;
    int rng = 0;
    rlt::malloc(device, buffer), rlt::malloc(device, input), rlt::malloc(device, output);
    for (size_t i = 0; i < decltype(input)::SPEC::SIZE; i++) std::cin >> input._data[i];
    rlt::evaluate(device, actor::module, input, output, buffer, rng);
    for (size_t i = 0; i < decltype(output)::SPEC::SIZE; i++) std::printf("%%.9g ", output._data[i]);
    %s
}
"""


def run_onnx(path, **inputs):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {name: x.astype("float32") for name, x in inputs.items()})


def run_cpp(folder, build_cpp, x, more=""):
    (folder / "main.cpp").write_text(MAIN % more)
    text = " ".join(map(str, x.ravel()))
    done = subprocess.run(build_cpp(folder / "main.cpp"), input=text, capture_output=True, text=True, check=True)
    return np.array(done.stdout.split(), float)


@pytest.mark.parametrize("name", PAIRS)
def test_every_layer_goes_to_torch_and_back(name, random):
    model, x = model_of(name, random), inputs_for(name, random)
    module = model.to_torch()
    close(module.eval()(torch.tensor(x)).detach(), model(x), 1e-12)
    twin = nn.from_torch(module)
    close(module.train()(torch.tensor(x)).detach(), twin(x, training=True), 1e-10)
    close(twin(x), model(x), 1e-10)  # torch has moved the model's running statistics


def test_branches_and_dropout_come_back_from_torch(random):
    x = random.normal(size=(3, 2, 6))
    close(nn.from_torch(mixed().to_torch())(x), mixed()(x), 1e-12)
    assert nn.from_torch(nn.MLP(3, [4], 2, dropout=0.3).to_torch()).to_torch()[1].p == 0.3


def test_torchs_own_modules_are_read(random):
    images = tn.Sequential(
        tn.Conv2d(2, 4, 3, padding="same", bias=False),
        tn.BatchNorm2d(4, 0.1, affine=False),
        tn.GELU(),
        tn.MaxPool2d(2),
        tn.ReLU(),
        tn.Flatten(),
        tn.Dropout(0.5),
        tn.LayerNorm(24, elementwise_affine=False),
        tn.Linear(24, 3),
    )
    x = torch.randn(5, 2, 6, 5)
    images(x)
    close(nn.from_torch(images, (2, 6, 5))(x), images.eval()(x).detach())
    with pytest.raises(ValueError, match="input_dim="):
        nn.from_torch(images)
    with pytest.raises(ValueError, match=r"\(24,\), expected \(32,\).*LayerNorm"):
        nn.from_torch(images, (2, 8, 5))
    for module in (tn.LSTM(5, 4, 2), tn.GRU(5, 4, bias=False)):
        close(nn.from_torch(module)(x[0]), module(x[0])[0].detach())


@pytest.mark.parametrize(
    "module",
    [
        tn.Conv2d(2, 2, 3, dilation=2),
        tn.Conv2d(2, 2, 3, groups=2),
        tn.Conv2d(2, 2, 2, padding="same"),
        tn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"),
        tn.AvgPool2d(3, padding=1, count_include_pad=False),
        tn.ConvTranspose2d(2, 2, 3, 2, output_padding=1),
        tn.Embedding(9, 3, padding_idx=0),
        tn.MultiheadAttention(7, 1),
        tn.TransformerEncoderLayer(7, 1, 4, 0.0, batch_first=True),
        tn.AvgPool2d(2, ceil_mode=True),
        tn.Flatten(2),
        tn.Flatten(-2),
        tn.LeakyReLU(0.2),
        tn.ELU(2),
        tn.GELU("tanh"),
        tn.LayerNorm((7, 7)),
        tn.Dropout2d(),
        tn.BatchNorm2d(2, momentum=None),
        tn.BatchNorm2d(2, track_running_stats=False),
        tn.LSTM(7, 7, batch_first=True),
    ],
)
def test_a_module_that_would_compute_otherwise_is_refused_by_name(module):
    with pytest.raises(ValueError, match=type(module).__name__):
        nn.from_torch(tn.Sequential(module), (2, 7, 7))


@pytest.mark.parametrize("name", PAIRS)
def test_onnx_carries_every_layer(name, random, tmp_path):
    model = nn.Sequential(PAIRS[name][0], model_of(name, random, "float32"), nn.Dropout(0.5))
    model.export_onnx(tmp_path / "file")
    x, state = random.normal(size=(4, *PAIRS[name][0])), random.normal(size=(4, model.state_dim))
    results = run_onnx(tmp_path / "file", input=x, **({"state": state} if model.state_dim else {}))
    for theirs, ours in zip(results, model.step(x, state), strict=False):
        close(theirs, ours, 1e-4)


def test_an_ensemble_is_exported_whole(random, tmp_path):
    ensemble, x = nn.Ensemble([model_of("pools", random, "float32") for _ in range(3)]), inputs_for("pools", random)
    ensemble.export_onnx(tmp_path / "file")
    close(run_onnx(tmp_path / "file", input=x)[0], ensemble(x))


POLICIES = [
    nn.GaussianPolicy,
    nn.SquashedGaussianPolicy,
    lambda model: nn.SquashedGaussianPolicy(model, bounds=([-3, 0, 1], [1, 0.5, 4])),
    nn.CategoricalPolicy,
    lambda model: nn.CategoricalPolicy(model, sizes=[2, 4]),
]


@pytest.mark.parametrize("make", POLICIES)
def test_a_policy_is_exported_whole_with_its_normalizer(make, random, tmp_path):
    policy, normalizer = make(nn.MLP(3, [16], 6, "silu", norm="layer", seed=0)), normalizer_for(3, clip=1)
    policy.export_onnx(tmp_path / "file", normalizer)
    x = random.normal(0, 3, (20, 3))
    (actions,), expected = run_onnx(tmp_path / "file", input=x), policy(normalizer.normalize(x))
    close(actions, expected)
    assert actions.dtype == expected.dtype


def test_a_policy_is_exported_as_cpp(random, tmp_path, build_cpp):
    policy, normalizer, x = POLICIES[2](nn.MLP(3, [8], 6, seed=0)), normalizer_for(3, clip=1), random.normal(0, 3, 3)
    policy.export_cpp(tmp_path / "model.h", normalizer)
    close(run_cpp(tmp_path, build_cpp, x), policy(normalizer.normalize(x)))
    layers = nn.Scale(0.1), nn.Conv2d(5, (4, 3), (2, 1), (1, 2)), nn.Activation("relu"), nn.Flatten(), nn.Dense(6)
    policy, x = POLICIES[4](nn.Sequential((3, 9, 7), nn.Group("all", *layers), seed=0)), random.normal(0, 30, (3, 9, 7))
    policy.export_cpp(tmp_path / "model.h")
    choosing = 'int action[2]; actor::choose(output._data, action); std::printf("%d %d", action[0], action[1]);'
    printed = run_cpp(tmp_path, build_cpp, np.moveaxis(x, 0, -1), choosing)
    close(printed[:6], policy.model(x)), same(printed[6:], policy(x))


def test_rl_tools_loads_our_convolutions_and_we_load_its(oracle, tmp_path, random):
    layers = nn.Scale(2), nn.Conv2d(5, (4, 3), (2, 1), (1, 2), "tanh"), nn.MaxPool2d((2, 3), (1, 2)), nn.Flatten()
    model, x = nn.Sequential((3, 9, 7), *layers, nn.Dense(2), dtype="float64"), random.normal(size=(2, 3, 9, 7))
    model.save_rl_tools(tmp_path / "ours.tar")
    close(oracle("image_checkpoint", np.moveaxis(x, 1, -1), arguments=[tmp_path / "ours.tar"]), model(x).ravel(), 1e-12)
    expected = oracle("image_checkpoint", np.moveaxis(x, 1, -1), arguments=[tmp_path / "theirs.tar"])
    close(nn.load_rl_tools(tmp_path / "theirs.tar", input_dim=(3, 9, 7))(x).ravel(), expected, 1e-12)
    with pytest.raises(CheckpointError, match="input_dim="):
        nn.load_rl_tools(tmp_path / "theirs.tar")
    with pytest.raises(CheckpointError, match="flattened images"):
        nn.load_rl_tools(tmp_path / "theirs.tar", input_dim=(3, 12, 7))
    pooled = nn.Sequential((3, 9, 7), nn.Conv2d(4, 3), nn.AvgPool2d((7, 5)), nn.Flatten(), nn.Dense(2))
    for each in (model, pooled, nn.MLP((3, 9, 7), [4], 2)):
        each.save_rl_tools(tmp_path / "ours.h5")
        close(nn.load_rl_tools(tmp_path / "ours.h5")(x), each(x))


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (nn.LayerNorm(), "LayerNorm"),
        (nn.BatchNorm(), "BatchNorm"),
        (nn.Dropout(0.1), "Dropout"),
        (nn.LSTM(3), "LSTM"),
        (nn.Residual(nn.Dense(3)), "Residual"),
        (nn.Dense(3, "gelu"), "gelu"),
        (nn.Activation("relu"), "Activation"),
    ],
)
def test_rl_tools_formats_refuse_what_it_lacks_by_name(layer, name, tmp_path):
    model = nn.Sequential(3, nn.Dense(3, "tanh"), layer, nn.Dense(1))
    for export in (model.save_rl_tools, model.export_cpp, nn.GaussianPolicy(model).export_cpp):
        with pytest.raises(ValueError, match=name):
            export(tmp_path / "file")
    assert not list(tmp_path.iterdir())
