"""An earlier release's results and files still hold. `pinned.py` says how they were made."""

import pickle
import shutil

import numpy as np
import pytest

import everything
import pinned
import rltools_py as rlt
from helpers import close, mixed, same, values
from optional import torch
from rltools_py import envs, nn
from rltools_py.examples import ppo


def unpickled(name):
    return pickle.loads((pinned.FOLDER / f"{name}.pickle").read_bytes())


RESULTS = {name: np.array(numbers, dtype) for name, (dtype, numbers) in unpickled("results").items()}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("topic", pinned.TOPICS)
def test_fixed_seeds_give_the_same_results(topic, dtype):
    found = pinned.results(topic, dtype)
    assert found.keys() == {name for name in RESULTS if name.startswith(f"{topic.__name__} {dtype}")}
    # Noise has float32's resolution in both dtypes, and each instruction set rounds it in its own way.
    tolerance = 2e-5 if dtype == "float32" or topic in (pinned.policies, pinned.rollouts) else 1e-11
    for name, array in found.items():
        assert (array.dtype, array.shape) == (RESULTS[name].dtype, RESULTS[name].shape), name
        if array.dtype.kind != "f" or (name.endswith(" weights") and topic is pinned.networks and "orth" not in name):
            np.testing.assert_array_equal(array, RESULTS[name], name)
        else:
            np.testing.assert_allclose(array, RESULTS[name], tolerance, tolerance, err_msg=name)


def from_states():
    parts = everything.after(1, seed=5)
    for name, state in unpickled("states").items():
        parts[name].load_state_dict(state)
    return parts


@pytest.mark.parametrize(
    "load", [lambda: unpickled("everything"), lambda: rlt.load(pinned.FOLDER / "everything.safetensors"), from_states]
)
def test_every_saved_component_goes_on_as_it_did(load):
    close(everything.future(load()), RESULTS["future"], 2e-4)


def test_pickled_environments_layers_batches_and_modules_open():
    old, new = unpickled("plain"), pinned.plain_objects()
    for then, now in zip(old["envs"], new["envs"], strict=True):
        actions = np.full(now.action_space.shape, 0.5)
        assert isinstance(then, envs.NativeEnv)
        close(then.step(actions)[0], now.step(actions)[0])
    same(*(values(nn.Sequential(3, *objects["layers"], seed=0)) for objects in (old, new)))
    assert old["layers"] == new["layers"] and [loss.loss for loss in old["losses"]] == [4, -2, -1]
    for then, now in zip(old["batches"], new["batches"], strict=True):
        assert type(then) is type(now)
        same(then.indices, now.indices)
    x = np.random.default_rng(0).normal(size=(3, 2, 6))
    close(old["module"](torch.from_numpy(x)).detach(), mixed()(x), 1e-10)


def test_sb3s_pickles_of_our_buffer_open():
    old, new = unpickled("sb3"), pinned.sb3_buffers()
    same(old["dict"].observations["b"], new["dict"].observations["b"])
    buffer = old["box"]
    assert (buffer.pos, buffer.full) == (2, True)
    same(buffer.rewards, [[5, 15], [6, 16], [2, 12], [3, 13], [4, 14]])
    batch = buffer.sample(200)
    found = {(*row, reward) for row, (reward,) in zip(batch.observations.tolist(), batch.rewards.tolist(), strict=True)}
    first = {(2, 0, 3.5), (3, 0, 3), (4, 0, 6.5), (5, 0, 8), (6, 0, 6)}
    assert found == first | {(2, 1, 18.5), (3, 1, 20), (4, 1, 21.5), (5, 1, 23), (6, 1, 16)}


def test_a_mapped_folder_opens_with_its_priorities_and_episodes(tmp_path):
    buffer = pinned.mapped(shutil.copytree(pinned.FOLDER / "mapped", tmp_path / "copy"))
    same(buffer.sample_sequences(16, 2)["x"]["y"], RESULTS["mapped"])


def test_ppo_resumes():
    config = ppo.Config(total_steps=64, resume=str(pinned.FOLDER / "ppo.safetensors"), **pinned.PPO)
    close(values(ppo.train(config).policy), RESULTS["ppo"], 1e-4)
