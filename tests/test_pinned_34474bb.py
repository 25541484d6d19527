"""Release 34474bb's results and files still hold. `pinned_34474bb.py` says how they were made."""

import pickle
import shutil

import numpy as np
import pytest

import pinned_34474bb as pinned
import rltools_py as rlt
from helpers import close, same
from rltools_py import nn


def unpickled(name):
    return pickle.loads((pinned.FOLDER / f"{name}.pickle").read_bytes())


RESULTS = {name: np.array(numbers, dtype) for name, (dtype, numbers) in unpickled("results").items()}
FORMS = ["checkpoint", "pickle", "states"]


def opened(name, form, fresh, **unsaved):
    if form == "checkpoint":
        return rlt.load(pinned.FOLDER / f"{name}.safetensors", **unsaved)
    if form == "pickle":
        return unpickled(name)
    for key, state in unpickled(f"{name}_states").items():
        fresh[key].load_state_dict(state)
    return fresh


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fixed_seeds_give_the_same_results(dtype):
    close(pinned.future(pinned.make(dtype)), RESULTS[f"first rounds {dtype}"], 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_component_goes_on_as_it_did(form):
    close(pinned.future(opened("newer", form, pinned.make(), env=pinned.drifting())), RESULTS["newer"], 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_robot_goes_on_as_it_did(form):
    close(pinned.advance_robot(opened("robot", form, pinned.make_robot())), RESULTS["robot"], 1e-4)


def test_pickled_layers_distributions_and_functions_open():
    old, new = unpickled("plain"), pinned.plain_objects()
    assert old["layers"] == new["layers"]
    same(*(pinned.values(nn.Sequential((2, 6, 6), *objects["layers"], seed=0)) for objects in (old, new)))
    for then, now in zip(old["distributions"], new["distributions"], strict=True):
        close(then.log_prob(then.mode()), now.log_prob(now.mode()))
        close(*(each.sample(rlt.Random(0))[0] for each in (then, now)))
    same(*(pinned.after(1)["steps"].sample(8, hindsight=objects["hindsight"]).rewards for objects in (old, new)))
    close(old["episodes"].returns, new["episodes"].returns)
    assert old["jit"](np.array([3.0])) == 1.5 and old["spec"].observation_shape == (4,)


def test_a_mapped_folder_of_several_environments_opens_with_its_priorities_and_episodes(tmp_path):
    buffer = pinned.mapped(shutil.copytree(pinned.FOLDER / "mapped", tmp_path / "copy"))
    same(buffer.sample_sequences(16, 2)["x"]["y"], RESULTS["mapped"])


@pytest.mark.parametrize("name", [name for name in pinned.EXAMPLES if not name.startswith("sac")])  # see test_sac.py
def test_an_example_resumes(name):
    resumed = pinned.trained(name, 64, resume=str(pinned.FOLDER / f"example_{name}.safetensors"))
    close(resumed, RESULTS[f"example {name}"], 1e-4)
