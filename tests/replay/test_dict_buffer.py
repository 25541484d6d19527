import shutil
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import rltools_py as rlt
from helpers import python, same
from optional import torch

ROW = {"obs": {"image": np.full((2, 2), 255, "uint8"), "id": 2**62 + 1}, "reward": np.float32(0.5), "truncated": False}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64", "complex64"])
def test_a_dtype_and_its_values_are_kept_exactly(dtype):
    rows = np.array([0, 1, np.iinfo(dtype).max if "int" in dtype else 1], dtype)
    buffer = rlt.DictReplayBuffer(3, seed=0)
    buffer.extend({"x": rows[:1].astype(rows.dtype.newbyteorder())})
    buffer.add({"x": rows[1]})
    buffer.add(MappingProxyType({"x": rows[2:]}))
    batch = buffer.sample(20)
    assert batch["x"].dtype == buffer["x"].dtype == dtype
    same(batch["x"], rows[batch.indices])


def test_nested_fields_come_back_nested():
    buffer = rlt.DictReplayBuffer(4)
    buffer.add(ROW)
    buffer.add({"truncated": 0, "reward": 0.5, "obs": {"id": torch.tensor(2**62 + 1), "image": [[255] * 2] * 2}})
    batch = buffer.sample(3)
    assert list(batch) == buffer.keys() == ["obs", "reward", "truncated"] and "obs" in buffer
    same(batch["obs"]["id"], [2**62 + 1] * 3)
    same(batch.weights, [1, 1, 1])
    buffer["obs"]["image"][:] = 3
    assert buffer["obs", "image"].shape == (4, 2, 2) and (buffer.sample(1)["obs"]["image"] == 3).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b.add({"obs": ROW["obs"], "truncated": 0}), ValueError, r"fields\['reward'\] is missing"),
        (lambda b: b.add(ROW | {"obs": ROW["obs"] | {"x": 1}}), ValueError, r"fields\['obs'\]\['x'\] is extra"),
        (lambda b: b.add(ROW | {"reward": [1, 2]}), ValueError, r"fields\['reward'\] has shape \(2,\), expected \(\)"),
        (lambda b: b.add(ROW | {"truncated": 0.5}), ValueError, "cannot keep"),
        (lambda b: b.add(ROW | {"obs": {"id": 0, "image": [[256] * 2] * 2}}), ValueError, "uint8, cannot keep"),
        (lambda b: b.add(ROW | {"reward": "high"}), TypeError, "reward"),
        (lambda b: b.add([1]), TypeError, "expected a mapping"),
        (lambda b: b.extend(ROW), ValueError, r"has shape \(2, 2\), expected \(2, 2, 2\)"),
        (lambda b: b.push({"x": np.zeros((2, 3))}, [1, 4]), ValueError, "lengths"),
        (lambda b: b.push({"x": np.zeros(2)}), ValueError, "2 leading axes"),
        (lambda b: b["action"], KeyError, "no field 'action'"),
        (lambda b: rlt.DictReplayBuffer(4).sample(1), ValueError, "empty"),
        (lambda b: rlt.DictReplayBuffer(4).add({}), ValueError, "empty"),
        (lambda b: rlt.DictReplayBuffer(2**40).add(ROW), MemoryError, "GiB"),
    ],
)
def test_an_error_says_what_is_wrong_and_leaves_the_buffer_as_it_was(call, error, message):
    buffer = rlt.DictReplayBuffer(1)
    buffer.add(ROW)
    with pytest.raises(error, match=message):
        call(buffer)
    assert len(buffer) == 1 and buffer["obs", "id"][0] == 2**62 + 1 and buffer["reward"][0] == 0.5


WRITE = """
    import os, sys, numpy as np, rltools_py as rlt
    buffer = rlt.DictReplayBuffer(5, sampler=rlt.Prioritized(0.5, 1), path=sys.argv[1])
    buffer.push({"../n": {"x": np.arange(6, dtype="int16").reshape(2, 3)}})
    buffer.update_priorities([1, 3, 4], [0, 4, 16])
    os._exit(0)
"""


@pytest.mark.parametrize("source", ["a process that did not close it", "version 1"])
def test_a_mapped_buffer_reopens_with_its_rows_episodes_and_priorities(source, tmp_path):
    path = tmp_path / "new" / "buffer"
    if source == "version 1":
        shutil.copytree(Path(__file__).parents[1] / "data" / "mapped_buffer_v1", path)
    else:
        python(WRITE, path)
    buffer = rlt.DictReplayBuffer(5, sampler=rlt.Prioritized(0.5, 1), path=path, seed=0)
    assert (len(buffer), buffer.position, buffer["../n", "x"].dtype) == (5, 1, "int16")
    batch = buffer.sample_sequences(200, 2)
    found = set(zip(map(tuple, batch["../n"]["x"].tolist()), batch.weights, strict=True))
    assert found == {((3, 4), 1), ((4, 5), 0.5)}
    buffer.add({"../n": {"x": 9}})
    buffer.flush()
    same(rlt.DictReplayBuffer(5, path=path)["../n", "x"], [5, 9, 2, 3, 4])


def test_a_kill_during_a_write_leaves_no_torn_row(tmp_path):
    code = """
        import signal, sys, numpy as np, rltools_py as rlt
        buffer = rlt.DictReplayBuffer(4, path=sys.argv[1])
        rows = np.arange(7, dtype="uint8").repeat(10**6).reshape(7, -1)
        buffer.add({"a": rows[0], "b": rows[0]})
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while True:
            for row in rows:
                buffer.add({"a": row, "b": row})
    """
    assert python(code, tmp_path, check=False).returncode < 0
    buffer = rlt.DictReplayBuffer(4, path=tmp_path)
    batch = buffer.sample(30)
    assert len(buffer) >= 3 and (batch["a"] == batch["a"][:, :1]).all() and (batch["b"] == batch["a"]).all()


def test_rows_stored_without_a_sampler_start_with_equal_priorities(tmp_path):
    rlt.DictReplayBuffer(9, path=tmp_path).extend({"x": [0, 1, 2]})
    batch = rlt.DictReplayBuffer(9, sampler=rlt.Prioritized(), path=tmp_path).sample(99)
    assert set(batch["x"]) == {0, 1, 2} and set(batch.weights) == {1}


def test_a_folder_that_does_not_fit_is_refused_and_kept(tmp_path):
    python(WRITE, tmp_path)
    data = (tmp_path / "replay.bin").read_bytes()
    with pytest.raises(ValueError, match="capacity is 6, expected 5"):
        rlt.DictReplayBuffer(6, path=tmp_path)
    with pytest.raises(ValueError, match=r"alpha is 0.6, expected 0.5"):
        rlt.DictReplayBuffer(5, sampler=rlt.Prioritized(), path=tmp_path)
    assert (tmp_path / "replay.bin").read_bytes() == data
    (tmp_path / "replay.bin").write_bytes(data[:-1])
    with pytest.raises(rlt.CheckpointError, match="cut short"):
        rlt.DictReplayBuffer(5, path=tmp_path)
    description = tmp_path / "replay.json"
    description.write_text(description.read_text().replace("int16", "object"))
    with pytest.raises(rlt.CheckpointError, match="dtype"):
        rlt.DictReplayBuffer(5, path=tmp_path)


def test_rubbish_in_the_file_causes_no_memory_error(tmp_path, random):
    python(WRITE, tmp_path)
    size = (tmp_path / "replay.bin").stat().st_size
    for _ in range(300):
        (tmp_path / "replay.bin").write_bytes(random.bytes(size))
        buffer = rlt.DictReplayBuffer(5, sampler=rlt.Prioritized(0.5), path=tmp_path)
        buffer.add({"../n": {"x": 1}})
        assert set(buffer.sample(20).indices) <= set(range(5))


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_fields_of_every_length_are_sampled_whole(rows):
    random, buffer = np.random.default_rng(0), rlt.DictReplayBuffer(20, seed=0)
    widths = 1, 3, 64, 129, 512, 513, 576, 1505, 4096, 4097, 28_224
    fields = {str(width): random.integers(0, 256, (20, width), np.uint8) for width in widths}
    buffer.extend(fields)
    batch = buffer.sample(rows)
    for name, stored in fields.items():
        same(batch[name], stored[batch.indices])


def twins(random, **options):
    """A Dict buffer and a ReplayBuffer that hold the same steps, past a wrap-around."""
    named = rlt.DictReplayBuffer(60, num_envs=3, seed=1, **options)
    plain = rlt.ReplayBuffer(2, 1, 60, num_envs=3, dtype="float64", seed=1)
    rows = {"observations": (2,), "actions": (1,), "rewards": (), "next_observations": (2,)}
    steps = {name: random.normal(size=(40, 3, *row)) for name, row in rows.items()}
    steps |= {name: random.random((40, 3)) < 0.1 for name in ("terminated", "truncated")}
    mask = random.random((40, 3)) < 0.8
    for buffer in (named, plain):
        buffer.end_episode([True, False, False])
    named.extend({name: array[:-1] for name, array in steps.items()}, mask[:-1])
    named.add({name: array[-1] for name, array in steps.items()}, mask=mask[-1])
    plain.extend(*steps.values(), mask=mask)
    return named, plain


@pytest.mark.parametrize("n_step", [1, 4])
def test_with_environments_and_n_steps_it_samples_as_a_replay_buffer_does(n_step, random):
    named, plain = twins(random)
    same(named["rewards"], plain.rewards)
    same(named.position, plain.position)
    for draw in (lambda b: b.sample(200, n_step=n_step, gamma=0.5), lambda b: b.sample_sequences(9, 3, n_step=n_step)):
        ours, theirs = draw(named), draw(plain)
        for name, array in {**ours, "indices": ours.indices, "discounts": ours.discounts}.items():
            same(array, getattr(theirs, name))


def test_n_steps_sum_rewards_of_any_real_dtype_and_follow_nested_next_fields():
    buffer = rlt.DictReplayBuffer(9, seed=0)
    steps = np.arange(5)
    buffer.extend({"t": steps, "rewards": np.int8([1, -2, 4, 8, 16]), "next_x": {"y": steps}, "truncated": steps == 2})
    batch = buffer.sample(100, n_step=2, gamma=0.5)
    found = set(
        zip(batch["t"], batch["rewards"], batch["next_x"]["y"], batch["truncated"], batch.discounts, strict=True)
    )
    assert found == {(0, 0, 1, 0, 0.25), (1, 0, 2, 1, 0.25), (2, 4, 2, 1, 0.5), (3, 16, 4, 0, 0.25), (4, 16, 4, 0, 0.5)}
    unrewarded = rlt.DictReplayBuffer(2)
    unrewarded.add({"reward": 1.0})
    with pytest.raises(ValueError, match="field named 'rewards'"):
        unrewarded.sample(1, n_step=2)


def test_out_is_filled_in_place(random):
    named, plain = twins(random)
    batch, _ = named.sample(5), plain.sample(5)
    rewards = batch["rewards"]
    assert named.sample(5, n_step=2, out=batch) is batch and batch["rewards"] is rewards
    same(rewards, plain.sample(5, n_step=2).rewards)
    with pytest.raises(ValueError, match=r"out\['observations'\] has shape \(5, 2\)"):
        named.sample(6, out=batch)
    with pytest.raises(TypeError, match="out is"):
        named.sample(5, out={})


def test_environments_survive_a_folder_and_a_file(random, tmp_path):
    named, _ = twins(random, path=tmp_path / "rows")
    rlt.save(tmp_path / "file", buffer=named)
    for other in (rlt.DictReplayBuffer(60, num_envs=3, path=tmp_path / "rows"), rlt.load(tmp_path / "file")["buffer"]):
        same(other["actions"], named["actions"])
        same(other.position, named.position)
    with pytest.raises(ValueError, match="num_envs is None, expected 3"):
        rlt.DictReplayBuffer(60, path=tmp_path / "rows")


def test_pushed_trajectories_stay_whole_over_several_rings():
    buffer = rlt.DictReplayBuffer(20, num_envs=2, seed=0)
    buffer.push({"x": np.arange(12).reshape(3, 4)}, [4, 2, 3])
    same(buffer["x"][:, :5], [[0, 1, 2, 3, 0], [4, 5, 8, 9, 10]])
    assert {*map(tuple, buffer.sample_sequences(200, 3)["x"].tolist())} == {(0, 1, 2), (1, 2, 3), (8, 9, 10)}
    buffer.add({"x": [20, 30]})
    buffer.end_episode([True, False])
    buffer.add({"x": [21, 31]})
    assert {20, 30} & {*buffer.sample_sequences(200, 2)["x"][:, 0]} == {30}
