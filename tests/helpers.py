import os
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pytest

import optional
import rltools_py as rlt
from optional import torch
from rltools_py import nn
from rltools_py._devices import array as device_array
from rltools_py._devices.cuda.device import Cuda


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def same(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def on_gpu(array, index=0):
    return device_array.uploaded(Cuda.open("the tests", index), np.asarray(array))


def python(code, *arguments, check=True, **environment):
    """Runs code in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    if package := optional.absent_in(done.stderr):
        optional.skip_for(package)
    assert not check or done.returncode == 0, done.stderr
    return done


def offline_python(code, *arguments):
    """In a network with only a loopback, since Ray looks for the machine's address and for cloud metadata."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["env", *isolated, "true"], capture_output=True).returncode:
        pytest.skip("no network namespaces")
    start = """
        import fcntl, os, socket, struct
        fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    """
    command = [*isolated, sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def gymnasium_score(agent, episodes=50):
    """The mean return on Gymnasium's own Pendulum."""
    env = gymnasium.make_vec("Pendulum-v1", episodes)
    observations, total = env.reset(seed=0)[0], 0
    for _ in range(200):
        observations, rewards, *_ = env.step(2 * agent.act(observations))
        total += rewards.mean()
    return total


def mlp(outputs=1, seed=0, **options):
    return nn.MLP(3, [64, 64], outputs, seed=seed, **options)


def normalizer_for(dim, **options):
    normalizer = rlt.RunningNormalizer(dim, **options)
    normalizer.update(np.random.default_rng(0).normal(1, 3, (20, dim)))
    return normalizer


def mixed(dtype="float64"):
    """Every kind of layer: nested, grouped, on overlapping columns, and with two GRUs."""
    inner = nn.Parallel(nn.Branch(slice(0, 3), nn.Group("memory", nn.GRU(4))), nn.Branch(slice(2, 16)))
    left = nn.Branch(slice(0, 4), nn.Group("left", nn.Dense(16, "relu"), nn.Dense(16, "relu")))
    outer = nn.Parallel(left, nn.Branch(slice(2, 6), nn.Dense(16, "relu"), inner))
    head = nn.Dense(16, "relu"), nn.Group("memory", nn.GRU(3)), nn.Dense(2)
    return nn.Sequential(6, nn.Standardize(normalizer_for(6, clip=1.5)), outer, *head, dtype=dtype, seed=0)


def fill_gradients(model, random, scale=1.0):
    for parameter in model.parameters().values():
        parameter.grad[...] = random.normal(0, scale, parameter.grad.shape)


def values(model):
    return np.concatenate([np.ravel(p.value) for p in model.parameters().values()])


def gradients(model):
    return np.concatenate([np.ravel(p.grad) for p in model.parameters().values()])


def as_lists(model, activations):
    """A model's layers as the reference takes them."""
    arrays = [p.value.tolist() for p in model.parameters().values()]
    return list(zip(arrays[::2], arrays[1::2], activations, strict=True))


def _fast_tanh(x):
    x = x.clamp(-3, 3)
    return x * (27 + x**2) / (27 + 9 * x**2)


TORCH_ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "fast_tanh": _fast_tanh,
    "rl_tools_gelu": lambda x: x / 2 * (1 + torch.tanh((x + 0.044715 * x**3) / (2 * torch.pi) ** 0.5)),
}


class TorchTwin:
    """A float64 copy of a dense model, in torch."""

    def __init__(self, model, activations=("relu", "relu", "identity")):
        self.activations = activations
        self.tensors = [
            torch.tensor(p.value, dtype=torch.float64, requires_grad=True) for p in model.parameters().values()
        ]

    def __call__(self, x):
        x = torch.as_tensor(x).double()
        for index, activation in enumerate(self.activations):
            x = TORCH_ACTIVATIONS[activation](x @ self.tensors[2 * index].T + self.tensors[2 * index + 1])
        return x

    def values(self):
        return torch.cat([tensor.detach().ravel() for tensor in self.tensors]).numpy()

    def gradients(self):
        return torch.cat([tensor.grad.ravel() for tensor in self.tensors]).numpy()
