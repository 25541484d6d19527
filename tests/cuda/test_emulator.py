"""The emulator catches the faults that it is there for."""

import gc

import numpy as np
import pytest

import rltools_py as rlt
from emulating import in_a_new_process
from helpers import close, mlp, on_gpu
from rltools_py import envs, nn
from rltools_py._devices.cuda import launches, ordering

PRELUDE = """
import numpy as np
from rltools_py._devices import array
from rltools_py._devices.cuda.device import Cuda
from rltools_py._native import core
x = array.uploaded(Cuda.open("", 0), np.zeros(4))
"""


def test_a_removed_barrier_between_instructions(emulator, monkeypatch, random):
    x = random.normal(size=(40, 3))
    expected = mlp()(x)
    close(mlp().to("cuda")(x), expected)
    for removed in range(3):  # after the copy of the input, and after each hidden layer

        def fewer(instructions, removed=removed):
            levels = ordering.in_levels(instructions)
            levels[removed : removed + 2] = [[each for level in levels[removed : removed + 2] for each in level]]
            return levels

        monkeypatch.setattr(launches, "in_levels", fewer)
        found = []
        for emulator.backwards in False, True:
            found.append(mlp().to("cuda")(x).numpy())
        assert not np.allclose(found, expected, atol=1e-3)


def test_removed_barriers_in_a_kernel(emulator):
    arguments = np.ones(3000), np.zeros(3001), np.zeros(3000)
    emulator.skips_barriers = True
    assert not np.allclose(rlt.gae(*map(on_gpu, arguments))[0], rlt.gae(*arguments)[0])


def test_a_removed_wait(emulator):
    ours, theirs = (rlt.OnPolicyRunner(envs.Pendulum(4), nn.GaussianPolicy(mlp()), 2, seed=0) for _ in range(2))
    close(ours.collect_hybrid().actions, theirs.collect().actions)
    gc.collect()  # which frees pinned memory, after a wait
    emulator.skips_waits = True
    found = ours.collect_hybrid().actions
    emulator.skips_waits = False
    assert not np.allclose(found, theirs.collect().actions, atol=1e-4)


@pytest.mark.usefixtures("emulator")
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("x.copy().numpy()", 0),
        ("x.shape = (5,); x.copy().numpy()", 70),
        ("x._owner = None; x.copy().numpy()", 70),
        ("x.numpy(); core.bytes_at(None, x._address, 1).sum()", -11),
    ],
    ids=["nothing", "an index out of range", "freed memory", "the host reading the device's memory"],
)
def test_a_wrong_access(code, status):
    done = in_a_new_process(PRELUDE + code, check=False)
    assert done.returncode == status and ("out of range" in done.stderr) == (status == 70)
