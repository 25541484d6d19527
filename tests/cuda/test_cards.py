"""What differs between a CPU and a real card, and between cards: their numbers, their sizes and their contexts."""

import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import emulating
import rltools_py as rlt
from cuda.test_arrays import Foreign
from helpers import close, mlp, on_gpu, same, values
from rltools_py import envs, nn, optim
from rltools_py._devices import array
from rltools_py._devices.cuda import gpu
from rltools_py._devices.cuda.device import Cuda


@pytest.mark.parametrize("precision", [None, "tf32"])
@pytest.mark.parametrize("layer", ["0.weights", "1.weights", "0.biases"])
def test_a_nan_goes_through_a_product(precision, layer):
    policy = nn.GaussianPolicy(nn.MLP(3, [16], 1, "tanh", precision=precision, seed=0))
    policy.parameters()[layer].value.reshape(-1)[0] = np.nan
    runner = rlt.OnPolicyRunner(envs.Pendulum(4).to("cuda"), policy.to("cuda"), 2)
    with pytest.raises(ValueError, match="an action holds NaN"):
        runner.collect().actions.numpy()


def test_a_long_sum_keeps_float32s_accuracy(random):
    model, x = nn.Sequential(3136, nn.Dense(16), seed=0), random.uniform(size=(16, 3136)).astype(np.float32)
    weights, biases = (each.value for each in model.parameters().values())
    weights[...] = np.abs(weights)
    exact = x.astype(float) @ weights.T.astype(float) + biases
    np.testing.assert_allclose(model.to("cuda")(x), exact, 1e-6)


@pytest.mark.parametrize("card", emulating.CARDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_card_trains_the_cpus_weights(card, dtype, emulator, random):
    x = random.normal(size=(200, 3))

    def trained(device):
        model = nn.MLP(3, [64, 64], 2, dtype=dtype, seed=0).to(device)
        optimizer = optim.SGD(model, 0.1)
        rlt.jit(lambda x: optimizer.minimize(np.sin(model(x)).mean())).repeat(2, x)
        return values(model)

    close(trained(emulator.card(card)), trained("cpu"), 1e-6)


@pytest.mark.parametrize(
    ("card", "dtype", "products"), [("H100", "float32", 0), ("H100", "float64", 1), ("T4", "float32", 1)]
)
def test_without_tensor_cores_cublas_takes_all_but_the_smallest_layers(card, dtype, products, emulator):
    model = nn.MLP(3, [64, 64], 1, dtype=dtype).to(emulator.card(card))
    assert emulator.counted(lambda: model(np.ones((8, 3))))["products"] == products


def test_the_second_card_makes_no_context_on_the_first(emulator):
    code = """
        import threading, numpy as np
        from rltools_py import nn
        model = nn.MLP(3, [300, 300], 1).to("cuda:1")
        thread = threading.Thread(target=lambda: model(np.ones(3)).numpy())
        thread.start(), thread.join()
        print(emulating.has_context(0), emulating.has_context(1))
    """
    assert emulating.in_a_new_process(code).stdout.split() == ["False", "True"]


@pytest.mark.usefixtures("emulator")
def test_torch_is_asked_for_a_tensor_on_that_tensors_device(monkeypatch):
    current = [0]

    class Tensor(Foreign):
        def __dlpack__(self, **options):
            if current[-1] != self.__dlpack_device__()[1]:
                raise BufferError("Can't export tensors on a different CUDA device index.")
            return super().__dlpack__(**options)

    class Device:
        def __init__(self, index):
            self.index = index

        def __enter__(self):
            current.append(self.index)

        def __exit__(self, *error):
            current.pop()

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=SimpleNamespace(device=Device)))
    same(rlt.jit(lambda x: x + 1)(Tensor(on_gpu(np.arange(3.0), 1))), [1, 2, 3])
    assert current == [0]


def test_what_dies_during_another_librarys_capture_is_freed_by_our_next_call(emulator):
    def things():
        model, function = mlp().to("cuda"), rlt.jit(lambda x: 2 * x)
        runner = rlt.OnPolicyRunner(envs.Pendulum(2), nn.GaussianPolicy(mlp()), 2)
        borrowed, shared = array.imported("", "", Foreign(on_gpu(np.ones(3))), x._device), on_gpu(np.ones(3))
        shared.__dlpack__(stream=emulating.new_stream())
        return model, model(x), function, function(x), runner, runner.collect_hybrid(), borrowed, shared

    x = on_gpu(np.ones(3, np.float32))
    gc.collect(), x.numpy(), x.numpy()
    before, broken, kept = emulator.bytes_held, emulator.captures_broken, things()
    emulator.other_library_captures = True
    del kept
    gc.collect()
    emulator.other_library_captures = False
    assert emulator.captures_broken == broken and emulator.bytes_held > before
    for _ in range(3):  # borrowed memory goes back once the work that was queued is done
        x.numpy()
    assert emulator.bytes_held <= before


def test_beside_a_large_buffer_a_wait_gives_no_memory_back(emulator):
    emulator.memory_limit, device = 1 << 33, Cuda.open("", 0)
    large, x = device.allocate(3 << 29), on_gpu(np.ones(3))
    before = emulator.bytes_given_back
    for _ in range(3):
        device.allocate(1 << 20)
        x.numpy()
    assert emulator.bytes_given_back == before
    del large
    x.numpy(), x.numpy()
    assert emulator.bytes_given_back >= before + (1 << 28)


@pytest.mark.parametrize(("driver", "waits"), [(13000, 0), (12040, 1)])
def test_a_result_that_another_stream_reads_is_freed_after_that(driver, waits, emulator):
    emulator.driver_version = driver
    x, stream = on_gpu(np.arange(4.0)), emulating.new_stream()
    device = x._device
    seen, target = array.pinned(device, (4,), np.float64)
    gc.collect(), x.numpy()
    x.__dlpack__(stream=stream)
    device.native.run(gpu.conversion(x, target), stream)
    before = emulator.waits
    del x
    other = on_gpu(np.zeros(4))
    assert emulator.waits == before + waits
    other.numpy(), device.native.wait(device.native.mark(stream, 0))
    assert seen.tolist() == [0, 1, 2, 3]
