"""collect_hybrid. With the device "cpu", a torch module takes the same path as on a GPU, without its streams."""

import copy

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, normalizer_for, same
from objects.shared import small_runner
from optional import torch
from rltools_py import envs, nn

needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")


@pytest.fixture
def _threads():
    before = rlt.get_num_threads()
    rlt.set_num_threads(3)
    yield
    rlt.set_num_threads(before)


def compare_with_collect(
    model, device, tolerance, *, other=None, make=lambda: envs.Pendulum(5), moves=False, **options
):
    runners = []
    for each in model, other or copy.deepcopy(model):
        env = make()
        spec = envs.describe(env)
        policy, critic = nn.GaussianPolicy(each), nn.MLP(spec.critic_dim, [8], 1, seed=0)
        normalizer = rlt.RunningNormalizer(spec.observation_dim, epsilon=1e-2)
        runners.append(rlt.OnPolicyRunner(env, policy, 3, critic=critic, normalizer=normalizer, seed=0))
    for part in (policy, critic, normalizer) if moves else ():
        part.to(device)
    for _ in range(2):
        plain, hybrid = runners[0].collect(), runners[1].collect_hybrid(device, **options)
        for name, array in vars(plain).items():
            if isinstance(array, np.ndarray):
                close(getattr(hybrid, name), array, tolerance) if tolerance else same(getattr(hybrid, name), array)
        for runner in runners if isinstance(model, nn.Sequential) else ():
            last = list(runner._policy.model.parameters().values())[-2]
            last.value = -np.asarray(last.value)


@pytest.mark.parametrize(
    "make", [mlp, lambda: nn.Sequential(3, nn.GRU(8), nn.Dense(1)), lambda: torch.nn.Linear(3, 1), lambda: np.std]
)
def test_on_the_cpu_it_equals_collect(make):
    model = make()
    compare_with_collect((lambda x: x.std(1)) if model is np.std else model, "cpu", 0)


@pytest.mark.usefixtures("_threads")
def test_a_torch_module_gets_halves():
    module, sizes = torch.nn.Linear(3, 1), []
    twin = copy.deepcopy(module)
    twin.register_forward_hook(lambda _, inputs, outputs: sizes.append(len(outputs)))
    compare_with_collect(module, "cpu", 1e-5, other=twin, make=lambda: envs.Pendulum(1050, step_limit=4))
    assert sizes == [512, 538] * 6


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize(
    ("model", "make"),
    [
        (
            nn.Sequential(3, nn.Standardize(normalizer_for(3, clip=1)), nn.Dense(9, "gelu"), nn.Dense(1)),
            lambda: envs.Pendulum(1050, step_limit=4),
        ),
        (nn.MLP(3, [300, 300], 1, dtype="float64"), lambda: envs.Pendulum(5)),
        (mlp(), lambda: gymnasium.make_vec("Pendulum-v1", 2)),
        (nn.MLP(envs.Bottleneck(1).observation_dim, [8], envs.Bottleneck(1).action_dim), lambda: envs.Bottleneck(3)),
    ],
)
def test_a_native_policy_collects_the_same(model, make, moves):
    if model.dtype == np.float64:
        runners = [rlt.OnPolicyRunner(make(), nn.GaussianPolicy(copy.deepcopy(model)), 3, seed=0) for _ in range(2)]
        runners[0]._policy.to("cuda" if moves else "cpu")
        close(runners[0].collect_hybrid().actions, runners[1].collect().actions, 1e-12)
    else:
        compare_with_collect(copy.deepcopy(model), "cuda", 1e-3, make=make, moves=moves)


def test_a_step_is_one_launch_for_each_half_and_copies_nothing(emulator):
    runner = rlt.OnPolicyRunner(envs.Pendulum(1024), nn.GaussianPolicy(nn.MLP(3, [8], 1)), 3)
    runner.collect_hybrid()
    counts = emulator.counted(runner.collect_hybrid)
    assert (counts["launches"], counts["waits"], counts["bytes_fetched"]) == (6, 6, 0) and counts["bytes_sent"] < 4096


def test_what_it_refuses():
    runner = rlt.OnPolicyRunner(envs.Pendulum(1), nn.GaussianPolicy(nn.Sequential(3, nn.GRU(4), nn.Dense(1))), 3)
    runner.collect()
    for arguments, message in [(["cuda"], "GRU"), (["tpu"], "device is 'tpu'"), (["cpu", True], "graph is set")]:
        with pytest.raises(ValueError, match=message):
            runner.collect_hybrid(*arguments)
    assert not runner.collect().reset.any()


@needs_torch_gpu
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("count", [5, 1050])
def test_a_torch_policy_on_cuda_collects_the_same(count, graph):
    module = torch.nn.Linear(3, 1)
    twin = copy.deepcopy(module).cuda()
    compare_with_collect(module, "cuda", 1e-3, other=twin, make=lambda: envs.Pendulum(count), graph=graph)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_rl_tools_runner_collects_the_same_with_its_actor_on_the_gpu(home):
    plain, hybrid = small_runner(), small_runner()
    hybrid._policy.to(home)
    for _ in range(2):
        for runner in (plain, hybrid):
            biases = runner._policy.parameters()["1.biases"]
            biases.value = np.asarray(biases.value) + 0.25
        expected, found = plain.collect(), hybrid.collect_hybrid("cuda")
        close(found.scalar_data, expected.scalar_data, 1e-9)
        close(found.all_observations, expected.all_observations, 1e-9)
    assert hybrid._on_device.device == "cuda:0"
    close(hybrid.collect().scalar_data, plain.collect().scalar_data, 1e-9)
