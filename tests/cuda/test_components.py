"""Moving, saving, random numbers, the normalizer and the replay buffer."""

import copy
import gc
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, on_gpu, same, values
from rltools_py import envs, nn, optim
from rltools_py.examples import locomotion


def test_a_model_moves_in_place_and_old_views_stay_safe(random):
    model, x = mlp(), random.normal(size=(4, 3))
    function, optimizer = rlt.jit(lambda x: 2 * model(x)), optim.Adam(model)
    expected, old = function(x), model.parameters()["2.biases"].value
    assert model.to("cuda") is model and model.device == optimizer.device == "cuda:0"
    view = model.parameters()["2.biases"].value
    assert isinstance(view, rlt.DeviceArray) and isinstance(function(x), rlt.DeviceArray)
    view[...] = 1 + old
    close(function(x), expected + 2)
    assert model.to("cpu").device == optimizer.device == "cpu"
    assert type(function(x)) is np.ndarray
    close(function(x), expected + 2)
    model = function = optimizer = None
    gc.collect()
    same(view, old)


def test_a_traced_function_reads_views_and_arrays_as_they_are_at_each_call():
    variable, table = nn.Variable([1.0, 2.0]).to("cuda"), on_gpu(np.arange(6.0).reshape(2, 3))
    view, column = variable.value, table[:, 1]
    function = rlt.jit(lambda: view * column + variable.grad)
    same(function(), [1, 8])
    variable.value, variable.grad, table[0] = [3, 4], on_gpu([10, 20]), 5
    same(function(), [25, 36])


def test_mixed_devices_are_named():
    here, there, x = mlp(), mlp().to("cuda"), np.zeros(3)
    random, other = rlt.Random(0), mlp().to("cuda:1") if len(_cards()) > 1 else here
    calls = [
        lambda: rlt.jit(lambda: here(x) + there(x))(),
        lambda: rlt.jit(lambda: there(random.normal(size=3)))(),
        lambda: rlt.jit(lambda x: here(x))(on_gpu(x)),
        lambda: here(on_gpu(x)),
        lambda: here.copy_from(there),
        lambda: there.copy_from(here),
        lambda: optim.Adam([here, there]).step(),
        lambda: optim.Adam([there, here]).step(),
        lambda: rlt.OnPolicyRunner(envs.Pendulum(2), nn.GaussianPolicy(mlp()).to("cuda"), 2).collect(),
        lambda: rlt.gae(on_gpu(x), np.zeros(4), x),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"cuda:0.*cpu|cpu.*cuda:0"):
            call()
    with pytest.raises(ValueError, match=rf"{other.device}.*cuda:0"):
        rlt.jit(lambda x: other(x))(on_gpu(x))


def _cards():
    return [index for index in range(2) if _opens(index)]


def _opens(index):
    try:
        return on_gpu(0, index) is not None
    except rlt.DeviceError:
        return False


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: envs.Flag(1).to("cuda"), "envs.Flag"),
        (lambda: envs.MuJoCo("Hopper-v5", 1).to("cuda"), "envs.MuJoCo"),
        (lambda: locomotion.Task(locomotion.Config()).make(1).to("cuda"), "with Physics"),
        (lambda: rlt.ReplayBuffer(1, 1, 4, sampler=rlt.Prioritized()).to("cuda"), "priorities"),
        (lambda: rlt.ReplayBuffer(1, 1, 4).to("cuda").sample_sequences(1, 2).rewards.numpy(), "no whole window"),
        (lambda: nn.GaussianPolicy(np.sin).to("cuda"), "not an nn.Sequential"),
        (lambda: mlp().to("cuda").forward(np.zeros(3)), "Sequential.forward"),
        (lambda: mlp().to("cuda").to_torch(), "to_torch"),
        (lambda: mlp().to("tpu"), "tpu"),
    ],
)
def test_what_cannot_run_there_is_refused_by_name(make, name):
    with pytest.raises(ValueError, match=name):
        make()


def test_a_full_card_is_a_memory_error_and_loses_nothing(emulator):
    model, expected = mlp(), values(mlp())
    optimizer = optim.Adam(model)
    gc.collect()
    on_gpu(0)
    emulator.memory_limit = emulator.bytes_held + 3 * expected.nbytes  # room for the model, and not for its moments
    with pytest.raises(MemoryError, match="out of memory"):
        model.to("cuda")
    assert model.device == optimizer.device == "cpu"
    del optimizer
    gc.collect()
    model.to("cuda")
    with pytest.raises(MemoryError):
        model(np.zeros((100000, 3)))
    same(values(model), expected)


def test_memory_is_given_back(emulator):
    def train():
        policy = nn.GaussianPolicy(mlp()).to("cuda")
        rlt.OnPolicyRunner(envs.Pendulum(2).to("cuda"), policy, 2, critic=mlp().to("cuda")).collect().gae()
        optim.Adam(policy).step()

    held = []
    for _ in range(2):
        train()
        gc.collect()
        on_gpu(0).numpy()  # a call, which frees what has died
        held.append(emulator.bytes_held)
    assert held[0] == held[1]


def test_random_numbers_are_the_cpus_however_many_chunks_they_take():
    def draws(device):
        random = rlt.Random(3).to(device)
        found = [random.normal(1.0, 2.0, size) for size in (1, 33, (70, 300))]
        found += [random.uniform(-1, 1, 5), random.random((3, 900)), random.integers(2, 1000, 700), random.normal()]
        return [*found, random.to("cpu").random(4), random.normal(size=4)]

    for found, expected in zip(draws("cuda"), draws("cpu"), strict=True):
        assert found.dtype == expected.dtype
        close(found, expected, 1e-5)


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("options", [{"clip": 1.5}, {"rule": "batch_average", "batch_size": 900}, {"dtype": "float64"}])
def test_the_normalizer(options, random):
    ours, theirs = rlt.RunningNormalizer(7, **options).to("cuda"), rlt.RunningNormalizer(7, **options)
    for shift in 100, 90, 120:
        x = random.normal(shift, 3, (3, 300, 7)).astype(ours.dtype)
        for normalizer in ours, theirs:
            normalizer.update(x)
            normalizer.mean[0] = 5
        close(ours.normalize(on_gpu(x)), theirs.normalize(x)), close(ours.denormalize(x), theirs.denormalize(x))
    with pytest.raises(ValueError, match="NaN"):
        ours.update(x * np.nan)
        ours.std.numpy()
    assert ours.count == 2700
    close(ours.std, theirs.std), close(ours.to("cpu").normalize(x), theirs.normalize(x))


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize(
    "options",
    [{}, {"num_envs": 3, "privileged_dim": 2, "dtype": "float64"}, {"observation_dtype": "uint8", "state_dim": 1}],
)
def test_the_buffer_stores_and_draws_what_the_cpus_does(options, random):
    ours, theirs = (rlt.ReplayBuffer((2, 3), 2, 70, seed=0, **options) for _ in range(2))
    each = (options["num_envs"],) if "num_envs" in options else ()

    def steps(*leading):
        def numbers(*row):
            return random.integers(0, 200, (*leading, *each, *row), np.uint8)

        more = {
            name: numbers(size)
            for kind in ("privileged", "state")
            if (size := options.get(f"{kind}_dim"))
            for name in (kind, f"next_{kind}")
        }
        return (numbers(2, 3), numbers(2), numbers(), numbers(2, 3), numbers() < 20, numbers() < 10), more

    uneven = steps(5)
    for buffer in ours, theirs:
        buffer.extend(*uneven[0], **uneven[1], mask=uneven[0][2] < 150)
    ours.to("cuda")
    for leading in (), (9,), (), (100,), (30,):
        arrays, more = steps(*leading)
        (ours.extend if leading else ours.add)(*map(on_gpu, arrays), **more)
        (theirs.extend if leading else theirs.add)(*arrays, **more)
        assert len(ours) == len(theirs)
        same(ours.position, theirs.position)
        for n_step in 1, 4:
            found, expected = (buffer.sample(300, n_step=n_step, gamma=0.9) for buffer in (ours, theirs))
            for name in rlt.Batch.__dataclass_fields__:
                if getattr(expected, name) is not None:
                    close(getattr(found, name), getattr(expected, name), 1e-6)
        ours.end_episode(), theirs.end_episode()
    same(ours.rewards, theirs.rewards)
    assert ours == theirs == copy.deepcopy(ours)


def test_an_empty_buffer_and_a_wrong_step():
    buffer = rlt.ReplayBuffer(2, 1, 8).to("cuda")
    with pytest.raises(ValueError, match="the buffer is empty"):
        buffer.sample(4).rewards.numpy()
    with pytest.raises(ValueError, match=r"action has shape \(3,\), expected \(1,\)"):
        buffer.add(np.zeros(2), np.zeros(3), 0, np.zeros(2), False)
    with pytest.raises(ValueError, match="terminated holds other numbers"):
        buffer.add(np.zeros(2), np.zeros(1), 0, np.zeros(2), on_gpu(0.5))
        len(buffer)
    assert len(buffer) == 0


def test_what_is_saved_on_a_gpu_loads_on_the_cpu(tmp_path):
    policy, normalizer = nn.GaussianPolicy(mlp()).to("cuda"), rlt.RunningNormalizer(3).to("cuda")
    optimizer = optim.Adam(policy)
    runner = rlt.OnPolicyRunner(envs.Pendulum(3).to("cuda"), policy, 4, normalizer=normalizer, seed=0)
    rollout = runner.collect()
    rlt.jit(lambda x: optimizer.minimize(policy(x).sum()))(rollout.observations)
    parts = {"policy": policy, "optimizer": optimizer, "runner": runner, "rollout": rollout}
    rlt.save(tmp_path / "all.safetensors", **parts)
    policy.export_onnx(tmp_path / "policy.onnx", normalizer)
    copies = [rlt.load(tmp_path / "all.safetensors"), pickle.loads(pickle.dumps(parts))]
    rewards, returns = rollout.rewards.numpy(), rlt.evaluate(envs.Pendulum(2), policy, 2, normalizer=normalizer, seed=0)
    following = runner.collect().observations
    for loaded in copies:
        assert loaded["policy"].device == "cpu" and loaded["optimizer"].age == 1
        same(values(loaded["policy"]), values(policy)), same(loaded["rollout"].rewards, rewards)
        again = rlt.evaluate(envs.Pendulum(2), loaded["policy"], 2, normalizer=loaded["runner"]._normalizer, seed=0)
        same(again, returns), close(loaded["runner"].collect().observations, following, 1e-4)
    policy.load_state_dict(nn.GaussianPolicy(mlp(seed=5)).state_dict())
    same(values(policy.model), values(mlp(seed=5)))


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize(("length", "count"), [(2, 300), (4, 20), (14, 9)], ids=["common", "fewer", "rare"])
@pytest.mark.parametrize("options", [{}, {"time_first": True, "n_step": 3}, {"cross_episodes": True}])
def test_sequences_are_the_cpus(length, count, options, random):
    theirs = rlt.ReplayBuffer(2, 1, 1200, num_envs=3, seed=0)
    for _ in range(500):
        x = random.normal(size=(3, 2))
        theirs.add(x, x[:, :1], x[:, 0], -x, random.random(3) < 0.2, mask=random.random(3) < [0.2, 1, 1])
    ours = copy.deepcopy(theirs).to("cuda")
    for _ in range(2):
        found, expected = (buffer.sample_sequences(count, length, **options) for buffer in (ours, theirs))
        for name in "observations", "rewards", "next_observations", "terminated", "discounts", "indices":
            close(getattr(found, name), getattr(expected, name))
        if "cross_episodes" in options:
            same(found.is_first, expected.is_first)


def test_episodes_that_are_all_too_short_hold_no_window():
    buffer = rlt.ReplayBuffer(1, 1, 20)
    buffer.extend(*np.ones((2, 9, 1)), np.ones(9), np.ones((9, 1)), np.arange(9) % 2)
    with pytest.raises(ValueError, match="no whole window of length 3"):
        buffer.to("cuda").sample_sequences(4, 3).rewards.numpy()
