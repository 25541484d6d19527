"""What `save` refuses, what `load` leaves out, and loads that are interrupted."""

import copy
import os
import signal

import numpy as np
import pytest

import everything
import rltools_py as rlt
from helpers import mlp, python, same, values
from optional import torch
from rltools_py import envs, nn


@pytest.mark.parametrize("view", ["mean", "std"])
def test_a_good_file_is_not_replaced_by_one_that_cannot_be_loaded(view, tmp_path):
    normalizer = rlt.RunningNormalizer(2)
    rlt.save(tmp_path / "file", normalizer=normalizer)
    getattr(normalizer, view)[0] = np.nan
    with pytest.raises(ValueError, match="could not be loaded again"):
        rlt.save(tmp_path / "file", normalizer=normalizer)
    assert rlt.load(tmp_path / "file")["normalizer"].mean[0] == 0 and os.listdir(tmp_path) == ["file"]


def test_numpy_scalars_keep_their_dtype(tmp_path):
    scalars = [
        np.float32(0.1),
        np.uint64(2**64 - 1),
        np.bool_(True),
        np.float16("inf"),
        np.complex64(1j),
        np.float64(2),
    ]
    rlt.save(tmp_path / "file", scalars=scalars)
    assert [(type(x), x) for x in rlt.load(tmp_path / "file")["scalars"]] == [(type(x), x) for x in scalars]


def test_a_killed_saves_draft_is_cleared_and_a_living_ones_is_not(tmp_path):
    killed = (
        "import os, sys, rltools_py as rlt; os.fsync = lambda _: os.kill(os.getpid(), 9); rlt.save(sys.argv[1], a=1)"
    )
    python(killed, tmp_path / "step_1", check=False)
    assert [name[-5:] for name in os.listdir(tmp_path)] == [".part"]
    with rlt._files.replacing(tmp_path / "living"):
        rlt.save(tmp_path / "step_2", a=1)
    assert sorted(os.listdir(tmp_path)) == ["living", "step_2"]


def test_only_builds_what_is_named_and_still_notices_damage(tmp_path):
    policy, path = nn.GaussianPolicy(mlp()), tmp_path / "file"
    runner = rlt.OnPolicyRunner(envs.make("Pendulum-v1", 1), policy, 2)
    rlt.save(path, first=np.ones(99), runner=runner, pair={"a": (policy, np.arange(3))})
    (loaded,) = rlt.load(path, only=["pair"]).values()
    same(values(loaded["a"][0]), values(policy))
    same(loaded["a"][1], [0, 1, 2])
    with pytest.raises(ValueError, match="'first', 'runner', 'pair'"):
        rlt.load(path, only=["policy"])
    with pytest.raises(TypeError, match="list of names"):
        rlt.load(path, only="pair")
    path.write_bytes(path.read_bytes()[:-100] + b"?" + path.read_bytes()[-99:])
    with pytest.raises(rlt.CheckpointError, match="checksum"):
        rlt.load(path, only=["pair"])


@pytest.mark.parametrize("name", ["policy", "buffer", "named", "adam"])
def test_ctrl_c_in_a_load_waits_for_its_end(name, monkeypatch):
    source, target = everything.after(2)[name], everything.after(1, seed=1)[name]
    loading = type(target)._loading
    monkeypatch.setattr(type(target), "_loading", lambda self: (loading(self), signal.raise_signal(signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        target.load_state_dict(source.state_dict())
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    for key, array in source.state_dict().items():
        same(target.state_dict()[key], array)


def test_states_go_through_torchs_safe_load(tmp_path):
    parts, others = everything.after(2), everything.after(1, seed=1)
    states = {
        name: {key: value if key == "kind" else torch.from_numpy(value) for key, value in part.state_dict().items()}
        for name, part in parts.items()
    }
    torch.save(states, tmp_path / "file")
    for name, state in torch.load(tmp_path / "file").items():
        others[name].load_state_dict(state)
    same(everything.future(others), everything.future(copy.deepcopy(parts)))


@pytest.mark.unsanitized
def test_a_deep_copy_takes_the_copys_memory_alone():
    python("""
        import copy, resource, numpy as np, rltools_py as rlt
        buffer, rows = rlt.ReplayBuffer(510, 1, 50_000), np.ones((500, 510), "float32")
        while not buffer.full:
            buffer.extend(rows, rows[:, 0], rows[:, 0], rows, 0 * rows[:, 0])
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        before, twin = peak(), copy.deepcopy(buffer)
        assert peak() - before < 1.1 * 4096 * 50_000 and twin.rewards.all()
    """)
