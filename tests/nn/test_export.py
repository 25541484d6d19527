import json
import subprocess

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mixed, mlp, normalizer_for, same, values
from optional import h5py, onnx, onnxruntime
from reference.networks import ACTIVATIONS
from rltools_py import nn

ODD = 'a "name" */ \\\n#error é'
MAIN = """
#include <rl_tools/operations/cpu.h>
#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn/layers/gru/operations_generic.h>
#include <rl_tools/nn/layers/standardize/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>
#include <rl_tools/nn_models/parallel/operations_generic.h>
#include "model.h"
namespace rlt = rl_tools;
namespace actor = rlt::checkpoint::actor;
template <size_t N>
using Rows = rlt::Tensor<rlt::tensor::Specification<float, size_t, rlt::tensor::Shape<size_t, 4, 1, N>>>;
int main() {
    rlt::devices::DefaultCPU device;
    actor::TYPE::Buffer<> buffer;
    Rows<2> output;
    int rng = 0;
    rlt::malloc(device, buffer), rlt::malloc(device, output);
    const auto read = [&](auto rows) {
        rlt::malloc(device, rows);
        for (size_t i = 0; i < decltype(rows)::SPEC::SIZE; i++) std::cin >> rows._data[i];
        return rows;
    };
    %s
    rlt::evaluate(device, actor::module, input, output, buffer, rng);
    for (int i = 0; i < 8; i++) std::printf("%%.9g ", output._data[i]);
}
"""


def every_activation():
    layers = [nn.Dense(4, activation) for activation in ACTIVATIONS]
    return nn.Sequential(3, nn.Group(ODD, layers[0], nn.Group("inner", *layers[1:])), nn.GRU(2), seed=0)


def two_branches():
    branches = nn.Branch(slice(0, 2), nn.Group("left", nn.Dense(5, "tanh"))), nn.Branch(slice(2, 3))
    return nn.Sequential(3, nn.Parallel(*branches), nn.Dense(2), seed=0)


def run_export(folder, build_cpp, setup, *inputs):
    (folder / "main.cpp").write_text(MAIN % setup)
    text = " ".join(str(x) for array in inputs for x in array.ravel())
    printed = subprocess.run(build_cpp(folder / "main.cpp"), input=text, capture_output=True, text=True, check=True)
    return printed.stdout.split("|")[0], np.array(printed.stdout.split("|")[-1].split(), float).reshape(4, 1, 2)


def test_exported_cpp_gives_the_same_outputs_and_has_the_groups(tmp_path, build_cpp, random):
    model, normalizer, x = every_activation(), normalizer_for(3, clip=0.7), random.normal(0, 4, (4, 1, 3))
    model.export_cpp(tmp_path / "model.h", normalizer=normalizer, sequence_length=4)
    setup = """
        using namespace rlt::checkpoint::actor_groups;
        using Groups = decltype(actor::layer_5::module.weights)::SPEC::MODEL_GROUPS;
        static_assert(Groups::CONTAINS<Group0_a_name_error> && Groups::CONTAINS<Group1_inner>);
        std::printf("%s|", Group0_a_name_error::NAME);
        auto input = read(Rows<3>{});
    """
    name, outputs = run_export(tmp_path, build_cpp, setup, x)
    assert name == ODD
    close(outputs, model(normalizer.normalize(x)))


def test_a_parallel_model_is_exported_as_rl_tools_parallel_one(tmp_path, build_cpp, random):
    model, normalizer, x = two_branches(), normalizer_for(3), random.normal(size=(4, 1, 3))
    model.export_cpp(tmp_path / "model.h", normalizer=normalizer, sequence_length=4)
    setup = """
        rlt::utils::Tuple<size_t, Rows<2>, Rows<1>> input;
        rlt::get<0>(input) = read(Rows<2>{});
        rlt::get<1>(input) = read(Rows<1>{});
    """
    close(run_export(tmp_path, build_cpp, setup, x[..., :2], x[..., 2:])[1], model(normalizer.normalize(x)))


@pytest.mark.parametrize("make", [mlp, every_activation, lambda: mixed("float32")])
def test_onnx_runtime_gives_the_same_outputs(make, tmp_path, random):
    model = make()
    normalizer = normalizer_for(model.input_dim, clip=1)
    model.export_onnx(tmp_path / "model.onnx", normalizer=normalizer)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (1, 9):
        x, state = (random.normal(0, 3, (rows, n)).astype("float32") for n in (model.input_dim, model.state_dim))
        results = session.run(None, {"input": x} | ({"state": state} if model.state_dim else {}))
        for theirs, ours in zip(results, model.step(normalizer.normalize(x), state), strict=False):
            close(theirs, ours)


def test_rl_tools_loads_our_tar_and_we_load_its(oracle, tmp_path, random):
    layers = nn.Standardize(normalizer_for(3)), nn.Group("memory", nn.GRU(5)), nn.Dense(2, "rl_tools_gelu")
    model, x = nn.Sequential(3, *layers, dtype="float64"), random.normal(size=(4, 2, 3))
    model.save_rl_tools(tmp_path / "ours.tar")
    close(oracle("checkpoint", x, arguments=[tmp_path / "ours.tar"]), model(x).ravel(), 1e-8)
    expected = oracle("checkpoint", x, arguments=[tmp_path / "theirs.tar"])
    close(nn.load_rl_tools(tmp_path / "theirs.tar")(x).ravel(), expected, 1e-12)


@pytest.mark.parametrize("name", ["model.tar", "model.h5"])
@pytest.mark.parametrize("make", [every_activation, two_branches])
def test_a_checkpoint_comes_back_whole(make, name, tmp_path, random):
    model, x = make(), random.normal(size=(4, 2, 3))
    model.save_rl_tools(tmp_path / name)
    loaded = nn.load_rl_tools(tmp_path / name)
    same(values(loaded), values(model))
    same(loaded(x), model(x))


def test_hdf5_has_rl_tools_layout_and_its_policy_heads_are_read(tmp_path):
    model, path = mlp(2), tmp_path / "model.h5"
    model.save_rl_tools(path)
    with h5py.File(path, "r+") as file:
        same(file["actor/layers/1/weights/parameters"], model.parameters()["1.weights"].value)
        assert dict(file["actor/layers/0"].attrs) == {"type": "dense", "activation_function": "RELU"}
        file.create_group("actor/layers/3").attrs["type"] = "sample_and_squash"
    close(nn.load_rl_tools(path)(np.eye(3)), np.tanh(model(np.eye(3))[:, :1]))


@pytest.mark.parametrize("name", ["model.tar", "model.h5"])
def test_a_short_or_foreign_file_is_a_checkpoint_error(name, tmp_path):
    path = tmp_path / name
    nn.MLP(3, [4], 1).save_rl_tools(path)
    data = path.read_bytes()
    for damaged in [b"not a checkpoint" * 99, *(data[:size] for size in range(0, len(data.rstrip(b"\0")), 512))]:
        path.write_bytes(damaged)
        with pytest.raises(rlt.CheckpointError, match="not a whole rl-tools checkpoint"):
            nn.load_rl_tools(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda layer: layer.attrs.create("type", "embedding"), "'embedding'"),
        (lambda layer: layer.attrs.create("activation_function", ">; evil"), "an activation"),
        (lambda layer: layer["weights"].create_dataset("parameters", (2**20, 2**20), "f4"), "not stored"),
        (lambda layer: layer["weights"].create_dataset("parameters", data=np.ones((64, 5))), r"expected \(64, 64\)"),
        (lambda layer: layer.update(other=h5py.ExternalLink("other.h5", "/")), "'other'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_before_anything_is_compiled(change, message, tmp_path, monkeypatch):
    mlp().save_rl_tools(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        if "weights" in change.__code__.co_consts:
            del file["actor/layers/1/weights/parameters"]
        change(file["actor/layers/1"])
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(rlt.CheckpointError, match=message):
        nn.load_rl_tools(tmp_path / "model.h5")


def test_what_rl_tools_cannot_hold_is_named_and_the_old_file_is_kept(tmp_path):
    (tmp_path / "old").write_text("old")
    with pytest.raises(ValueError, match="Parallel"):
        mixed().export_cpp(tmp_path / "old")
    with pytest.raises(ValueError, match="namespace"):
        mlp().export_cpp(tmp_path / "old", namespace="a {} int b")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_json_dump_has_values_and_gradients():
    model = mlp()
    model.parameters()["2.biases"].grad[:] = np.nan
    layers = json.loads(model.to_json())["layers"]
    same(layers[1]["weights"]["parameters"], model.parameters()["1.weights"].value)
    assert layers[2]["biases"] == {"parameters": model.parameters()["2.biases"].value.tolist(), "gradient": [None]}


@pytest.mark.parametrize("fast", [False, True])
def test_an_exported_gru_keeps_its_memory_from_step_to_step(fast, tmp_path, build_cpp, random):
    model, x = nn.Sequential(3, nn.GRU(5, fast_tanh=fast), nn.Dense(2), seed=0), random.normal(0, 2, (4, 1, 3))
    model.export_cpp(tmp_path / "model.h")
    model.export_cpp(tmp_path / "twin.h", namespace="twin")
    stepping = """
        actor::TYPE::State<> state;
        rlt::malloc(device, state);
        rlt::reset(device, actor::module, state, rng);
        auto input = read(Rows<3>{});
        for (size_t step = 0; step < 4; step++) {
            auto row = rlt::view(device, input, step);
            auto result = rlt::view(device, output, step);
            rlt::evaluate_step(device, actor::module, row, state, result, buffer, rng);
        }
    """
    main = MAIN.replace("rlt::evaluate(device, actor::module, input, output, buffer, rng);", "")
    (tmp_path / "main.cpp").write_text(main.replace('"model.h"', '"model.h"\n#include "twin.h"') % stepping)
    text = " ".join(map(str, x.ravel()))
    printed = subprocess.run(build_cpp(tmp_path / "main.cpp"), input=text, capture_output=True, text=True, check=True)
    close(np.array(printed.stdout.split(), float), model(x).ravel())
    model.export_onnx(tmp_path / "model.onnx")
    given = {"input": x[0].astype("float32"), "state": np.ones((1, 5), "float32")}
    close(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, given)[0], model.step(*given.values())[0])


@pytest.mark.parametrize("clip", [0.5, 10, 100, 1e9])
def test_a_normalizers_clip_of_any_size_is_saved_without_loss(clip, tmp_path):
    model, normalizer = nn.Sequential(3, nn.Standardize()), normalizer_for(3, clip=clip)
    model.save_rl_tools(tmp_path / "model.tar", normalizer=normalizer)
    x = np.outer([0, 1e-2, -1, 40, -500, 5e9, -1e20], [1, -1, 1.1]).astype("float32")
    close(nn.load_rl_tools(tmp_path / "model.tar")(x), normalizer.normalize(x), 3e-6)


@pytest.mark.parametrize("name", ["default", "robot::class", "a::xor", "linux", "std::actor", "__x"])
def test_a_namespace_that_cpp_reserves_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="reserves"):
        mlp().export_cpp(tmp_path / "model.h", namespace=name)
