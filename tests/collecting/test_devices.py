"""collect_hybrid, and the CUDA code."""

import copy
import shutil

import numpy as np
import pytest
import torch

import layouts
import rltools_py as rlt
from helpers import close, mlp, normalizer_for, same
from reference.networks import ACTIVATIONS
from rltools_py import _compile, envs, nn
from rltools_py._compile import templates, toolchain
from rltools_py._cuda import advantages as cuda_advantages
from rltools_py._cuda import driver
from rltools_py._native import core, native_dtype
from rltools_py._runners import hybrid


def why_no_gpu():
    try:
        driver.architecture("the tests", 0)
    except rlt.DeviceError as error:
        return str(error)


NO_GPU = why_no_gpu()
needs_gpu = pytest.mark.skipif(bool(NO_GPU), reason=str(NO_GPU))
needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason=NO_GPU or "this build of torch has no CUDA")
without_gpu = pytest.mark.skipif(not NO_GPU, reason="there is a GPU")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
EPISODES = [(45, True), (1, False), (300, False), (7, True)]


def every_dense_layer():
    layers = [nn.Dense(33, activation) for activation in ACTIVATIONS]
    return nn.Sequential(3, nn.Standardize(normalizer_for(3, clip=1)), *layers, nn.Dense(1), seed=0)


def compare_with_collect(model, device, check, on_device=None, count=5):
    runners = [
        rlt.OnPolicyRunner(
            envs.Pendulum(count),
            nn.GaussianPolicy(m),
            6,
            critic=mlp(),
            normalizer=rlt.RunningNormalizer(3),
            step_limit=4,
            seed=0,
        )
        for m in (model, on_device or model)
    ]
    for _ in range(3):
        plain, hybrid = runners[0].collect(), runners[1].collect_hybrid(device)
        for name, array in vars(plain).items():
            if isinstance(array, np.ndarray):
                check(getattr(hybrid, name), array)
        if isinstance(model, nn.Sequential):
            list(model.parameters().values())[-2].value *= -1


@pytest.mark.parametrize(
    "make", [mlp, lambda: nn.Sequential(3, nn.GRU(8), nn.Dense(1)), lambda: torch.nn.Linear(3, 1), lambda: np.std]
)
def test_hybrid_collection_on_the_cpu_equals_collect(make):
    model = make()
    compare_with_collect((lambda x: x.std(1)) if model is np.std else model, "cpu", same)


def test_the_dense_layers_that_go_to_a_gpu_do_what_the_model_does(random):
    model, x = every_dense_layer(), random.normal(0, 4, 3)
    row = x.tolist()
    for weights, biases, activation in hybrid.dense_layers(model):
        row = [ACTIVATIONS[activation](number) for number in (weights @ row + biases).tolist()]
    close(row, model(x))
    with pytest.raises(ValueError, match="GRU"):
        hybrid.dense_layers(nn.Sequential(3, nn.GRU(8), nn.Dense(1)))


@without_gpu
@pytest.mark.parametrize("model", [mlp(), torch.nn.Linear(3, 1)])
def test_no_gpu_is_a_device_error_and_the_episodes_go_on(model):
    runner = rlt.OnPolicyRunner(envs.Pendulum(1), nn.GaussianPolicy(model), 3)
    runner.collect()
    with pytest.raises(rlt.DeviceError, match=r"no NVIDIA driver|no GPU"):
        runner.collect_hybrid()
    with pytest.raises(ValueError, match="device is 'tpu'"):
        runner.collect_hybrid("tpu")
    assert not runner.collect().reset.any()


def test_no_toolkit_is_a_device_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(rlt.DeviceError, match="no CUDA toolkit"):
        toolchain.nvcc()


@needs_nvcc
@without_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.unsanitized
def test_the_cuda_code_compiles_links_and_reports_a_missing_gpu_without_exiting(dtype):
    number, layers = native_dtype(np.dtype(dtype)), [(3, 3, activation) for activation in ACTIVATIONS]
    with pytest.raises(rlt.DeviceError, match="The device failed"):
        core.DeviceModel(_compile.load(templates.cuda_model(dtype, layers, 90)), number, 0, 1, 3, 3, 72)
    kernels, nothing = _compile.load(templates.cuda_advantages(dtype, 90)), core.Addresses(*[0] * 9)
    with pytest.raises(rlt.DeviceError, match="The device failed"):
        core.launch_gae(kernels, number, core.Layout.TIME_FIRST, 0, 0, nothing, 1, 1, 0, 0)


def test_the_checks_for_cuda_tensors_give_each_layouts_sizes(random):
    """They are plain torch, so CPU tensors can stand in."""
    for layout, (name, arguments, _) in enumerate(layouts.of(random, EPISODES, "float32")):
        given = [*map(torch.from_numpy, arguments.values()), None, None][:6]
        rows, steps, arrays = cuda_advantages.Arguments(name, *given[:2]).arrays(core.Layout(layout), given)
        assert (rows, steps, len(arrays)) == [(1, 353, 7), (5, 353, 7), (2, 353, 7), (2, 356, 7)][layout]
        given[1] = given[1][..., 1:]
        with pytest.raises(ValueError, match="values has shape"):
            cuda_advantages.Arguments(name, *given[:2]).arrays(core.Layout(layout), given)


@needs_gpu
@pytest.mark.parametrize("count", [5, 1500])
@pytest.mark.parametrize("make", [mlp, every_dense_layer])
def test_a_native_policy_on_cuda_collects_the_same(make, count):
    compare_with_collect(make(), "cuda", lambda a, b: close(a, b, 1e-3), count=count)


@needs_torch_gpu
def test_a_torch_policy_on_cuda_collects_the_same():
    module = torch.nn.Linear(3, 1)
    compare_with_collect(module, "cuda", lambda a, b: close(a, b, 1e-3), copy.deepcopy(module).cuda())


@needs_torch_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gae_on_cuda_runs_on_the_callers_stream(dtype, random):
    for name, arguments, expected in layouts.of(random, EPISODES, dtype):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensors = {key: torch.from_numpy(array).cuda() for key, array in arguments.items()}
            torch.cuda._sleep(10**7)  # a kernel on any other stream would not wait for the next line
            tensors["rewards"] = tensors["rewards"].clone()
            advantages, _ = getattr(rlt, name)(**tensors, gamma=0.9, lam=0.8)
            assert advantages.is_cuda
            close(advantages.cpu(), expected[0], 1e-4)
