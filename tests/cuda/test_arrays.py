"""DeviceArray, DLPack, and GAE on a GPU's arrays."""

import gc

import numpy as np
import pytest

import emulating
import layouts
import rltools_py as rlt
from helpers import close, on_gpu, same
from optional import torch
from rltools_py._devices import array as device_array
from rltools_py._devices.cuda import gpu
from rltools_py._native import core

EPISODES = [(45, True), (1, False), (700, False), (600, True), (800, True), (7, True)]
needs_torch_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")


class Foreign:
    """Another library's array, which is known by the standard's methods alone."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.streams.append(options["stream"])
        return self.array.__dlpack__(**options)

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(array)


def test_views_copies_and_conversions():
    host = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = on_gpu(host)
    assert (x.shape, x.dtype, x.ndim, x.size, len(x), x.device) == ((2, 3, 4), np.float32, 3, 24, 2, "cuda:0")
    for key in 1, (0, -1, 2), (..., slice(None, None, -2)), (slice(1, 1),), (slice(None), None, 1):
        same(x[key].numpy(), host[key]), same(x[key].reshape(-1), host[key].reshape(-1))
    before = x.copy()
    x[:, 1], host[:, 1] = on_gpu([9, 8, 7, 6]), [9, 8, 7, 6]
    same(np.asarray(x, np.int8), host), same(before[1, 1], [16, 17, 18, 19])
    assert float(x[0, 0, 3]) == 3 and int(x[1, 1, 0]) == 9
    for key, error in ([0, 1], TypeError), (2, IndexError), (True, TypeError):
        with pytest.raises(error):
            x[key]


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int32", "uint16", "int64", "bool"])
def test_any_librarys_array_goes_in_with_any_strides(dtype):
    host = np.array([[0, 1, -3.5, 6e-6], [100, -128, 0, 2]]).astype(int if dtype[0] != "f" else float).astype(dtype)
    given = Foreign(on_gpu(host)[:, 1::2])
    same(rlt.jit(lambda x: 2.0 * x)(given), 2.0 * host[:, 1::2].astype(float))
    assert set(given.streams) == {1}


class Interfaced:
    """Another library's array, which has `__cuda_array_interface__` alone."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


def test_the_cuda_array_interface_goes_both_ways():
    x = on_gpu(np.arange(12, dtype=np.int32).reshape(3, 4))
    given = {"shape": (3, 4), "typestr": "<i4", "strides": None, "data": (x._address, False), "stream": 1, "version": 3}
    assert x.__cuda_array_interface__ == given and x[:0].__cuda_array_interface__["data"] == (0, False)
    assert device_array.imported("", "", Interfaced(x), x._device)._address == x._address
    same(rlt.jit(lambda x: x + 1)(Interfaced(x[::-1, 1::2])), x.numpy()[::-1, 1::2] + 1)
    close(
        rlt.gae(*map(Interfaced, (x[:2], x, on_gpu(np.zeros((2, 4))))))[0],
        rlt.gae(x.numpy()[:2], x.numpy(), np.zeros((2, 4)))[0],
        1e-4,
    )
    for changes in {"typestr": "<c8"}, {"typestr": ">i4"}, {"mask": x}:
        with pytest.raises(TypeError, match="real numbers"):
            rlt.jit(lambda x: x)(Interfaced(x, **changes))


def test_we_wait_for_the_stream_that_the_interface_names(emulator):
    source, x, stream = on_gpu(np.arange(4.0)), on_gpu(np.zeros(4)), emulating.new_stream()
    x.numpy()
    x._device.native.run(gpu.conversion(source, x), stream)
    same(rlt.jit(lambda x: x + 1)(Interfaced(x, stream=stream)), [1, 2, 3, 4])


def test_bfloat16_is_read_as_float32():
    tensor = torch.tensor([1.5, -2e20, 0]).bfloat16()
    x = on_gpu(tensor.view(torch.int16).numpy())
    x.dtype = device_array.BFLOAT16
    same(rlt.jit(lambda x: x)(Foreign(x)), tensor.float())


def test_memory_is_shared_and_outlives_its_first_owner():
    x = on_gpu(np.arange(4.0))
    seen, copied = device_array.imported("", "", Foreign(x), x._device), core.Imported(x.__dlpack__(copy=True))
    assert seen._address == x._address != copied.layout()[0]
    del x
    gc.collect()
    same(seen, np.arange(4.0))


def test_the_standards_arguments():
    x = on_gpu(np.arange(4.0))
    assert x.__dlpack_device__() == (2, 0)
    assert "dltensor_versioned" in repr(x.__dlpack__(max_version=(1, 0))) and '"dltensor"' in repr(x.__dlpack__())
    same(np.from_dlpack(x, device="cpu"), np.arange(4.0))
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    for stream in 0, -2, "default":
        with pytest.raises(ValueError, match="stream"):
            x.__dlpack__(stream=stream)


@pytest.mark.parametrize("removed", [False, True])
def test_a_consumers_stream_waits_for_ours(emulator, removed):
    """What a kernel on that stream sees of a result that is still queued."""
    x, stream = rlt.jit(lambda x: x + 1)(on_gpu(np.arange(4.0))), emulating.new_stream()
    device = x._device
    seen, target = device_array.pinned(device, (4,), np.float64)
    emulator.skips_waits = removed
    x.__dlpack__(stream=stream)
    emulator.skips_waits = False
    device.native.run(gpu.conversion(x, target), stream)
    device.native.wait(device.native.mark(stream, 0))
    assert (seen.tolist() == [1, 2, 3, 4]) != removed


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gae_in_every_layout(dtype, random):
    for name, arguments, expected in layouts.of(random, EPISODES, dtype):
        results = getattr(rlt, name)(**{key: Foreign(on_gpu(x)) for key, x in arguments.items()}, gamma=0.9, lam=0.8)
        for found, right in zip(results, expected, strict=True):
            assert type(found) is Foreign and found.array.dtype == dtype
            close(found.array.numpy()[~np.isnan(right)], right[~np.isnan(right)], 1e-5)


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("shape", [(1, 2), (24, 70), (700, 3), (9000, 2), (5000, 1), (5000,), (0, 4)])
def test_gae_on_columns_with_a_mask_and_no_discount(shape, random):
    rewards, final = random.normal(size=(2, *shape))
    values, (ends, cuts, skips) = random.normal(size=(shape[0] + 1, *shape[1:])), random.random((3, *shape))
    arguments = rewards, values, ends < 0.0003, (cuts < 0.0003).astype(np.float32)
    for mask in None, skips > 0.3:
        expected = rlt.gae(*arguments, final_values=final, mask=mask, gamma=1, lam=1)
        out, there = (on_gpu(rewards), on_gpu(rewards)), None if mask is None else on_gpu(mask)
        found = rlt.gae(*map(on_gpu, arguments), final_values=on_gpu(final), mask=there, out=out, gamma=1, lam=1)
        assert found[0] is out[0]
        close(found, expected, 1e-9)


def test_gae_never_waits_and_reports_wrong_numbers_later(emulator):
    rewards, values, flags = on_gpu(np.ones(6)), on_gpu(np.ones(8)), on_gpu(np.ones(2, bool))
    assert emulator.counted(lambda: rlt.gae_packed(rewards, values, on_gpu([0, 2, 6]), flags))["waits"] == 0
    for offsets in [0, 7, 6], [1, 2, 6], [0, 2, 5], [0, -(2**40), 6], [0, 2, 2**40]:
        with pytest.raises(ValueError, match="cu_seqlens must run from 0"):
            rlt.gae_packed(rewards, values, offsets, flags)[0].numpy()
    with pytest.raises(ValueError, match="final_values is None"):
        rlt.gae(rewards, values[1:], on_gpu(np.zeros(6)), rewards)[0].numpy()
    with pytest.raises(ValueError, match="values has shape"):
        rlt.gae(rewards, values, rewards)


@needs_torch_gpu
def test_torch_shares_memory_both_ways():
    x = on_gpu(np.arange(4.0))
    torch.from_dlpack(x).add_(1)
    same(rlt.jit(lambda x, y: x + y)(x, torch.ones(4, device="cuda")), [2, 3, 4, 5])


@needs_torch_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gae_on_tensors_can_be_captured_on_the_callers_stream(dtype, random):
    for name, arguments, expected in layouts.of(random, EPISODES, dtype):
        tensors = {key: torch.from_numpy(array).cuda() for key, array in arguments.items()}
        rewards, graph = tensors["rewards"].clone(), torch.cuda.CUDAGraph()
        getattr(rlt, name)(**tensors)
        tensors["rewards"].zero_()
        with torch.cuda.graph(graph):
            advantages, _ = getattr(rlt, name)(**tensors, gamma=0.9, lam=0.8)
        tensors["rewards"].copy_(rewards)
        graph.replay()
        close(advantages.cpu(), expected[0], 1e-4)
