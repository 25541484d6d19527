"""Saving, the table of dims, the cache, and calls of a user's C++."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import rltools_py as rlt
from helpers import python, same
from objects.shared import CALLS, built_in_network, built_in_objects
from rltools_py import envs, nn, templates
from rltools_py._compile import table
from rltools_py.examples import ppo_templates


def advance(buffer, normalizer, model, runner):
    data = runner.collect()
    x = data.observations[:256]
    normalizer.update(x)
    model.zero_grad()
    model.backward(x, model.forward(normalizer.normalize(x)) - data.rewards[:256])
    model.step(freeze=nn.Only("features"))
    model.lr, runner.log_std = 0.9 * model.lr, runner.log_std - 0.1
    for row in range(3):
        buffer.add(x[row], data.actions[row], data.rewards[row], x[row + 1], False, row == 1)
    return np.concatenate([each.ravel() for each in (data.scalar_data, buffer.data, buffer.episode_start, model(x))])


def test_they_save_pickle_and_resume_exactly(tmp_path):
    parts = built_in_objects()
    advance(**parts)
    rlt.save(tmp_path / "file", **parts)
    fresh = built_in_objects()
    for name, part in fresh.items():
        part.load_state_dict(parts[name].state_dict())
    others = rlt.load(tmp_path / "file"), pickle.loads(pickle.dumps(parts)), copy.deepcopy(parts), fresh
    same(pickle.loads(pickle.dumps(parts["runner"].dataset)).rewards, parts["runner"].dataset.rewards)
    for _ in range(2):
        expected = advance(**parts)
        for other in others:
            same(advance(**other), expected)
    with pytest.raises(rlt.CheckpointError, match="kind"):
        rlt.ReplayBuffer(3, 1, 10_000).load_state_dict(parts["buffer"].state_dict())


def test_the_manuals_sizes_need_no_compiler_and_others_say_that_they_compile(tmp_path):
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from objects.shared import built_in_objects
        built_in_objects()["runner"].collect()
    """
    assert python(code, CXX="/no/such/compiler", RLTOOLS_PY_CACHE=str(tmp_path)).stderr == ""
    (tmp_path / "table.toml").write_text("[[ReplayBuffer]]\nsizes = [[2, 2, 30_000_000]]\n")
    code = f"from rltools_py.__main__ import main; main(['compile', {str(tmp_path / 'table.toml')!r}])"
    assert "compiling rl-tools' float32 ReplayBuffer of 30000000" in python(code, RLTOOLS_PY_CACHE=str(tmp_path)).stderr
    code = "import rltools_py as rlt; rlt.templates.ReplayBuffer(2, 2, 30_000_000)"  # rl-tools would print its size
    assert python(code, CXX="/no/such/compiler", RLTOOLS_PY_CACHE=str(tmp_path)).stderr == ""


def test_sizes_beyond_memory_are_refused_before_compiling(monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    for make in (
        lambda: templates.ReplayBuffer(1000, 1, 2**40),
        lambda: templates.RunningNormalizer(1000, 2**40),
        lambda: templates.Model(built_in_network(), 2**40),
        lambda: templates.Model(built_in_network(), 2**40, sequence_length=2**40),
        lambda: templates.OnPolicyRunner(envs.Pendulum(1000), nn.GaussianPolicy(built_in_network()), 2**40),
    ):
        with pytest.raises(MemoryError, match="GiB"):
            make()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("[[RunningNormalizer]]\nsizes = [[3, 1]]", "batch size"),
        ("[[Model]]\nsizes = [[3, 1]]", "batch_sizes"),
        ("[[Model]]\nsizes = [[3, 1]]\nbatch_sizes = [2]\ngroups = ['a']", "groups"),
        ("[[Model]]\nsizes = [[3, 1]]\nbatch_sizes = [2]\nfreeze = ['a']", "freeze"),
        ("[[OnPolicyRunner]]\nsizes = [[3, 1]]\nenvs = ['Car>']", "envs"),
    ],
)
def test_a_wrong_entry_of_the_table_is_named(entry, message, tmp_path):
    (tmp_path / "table").write_text(entry)
    with pytest.raises(ValueError, match=message):
        table.read(tmp_path / "table")


def test_a_call_gets_the_objects_themselves_and_its_faults_are_errors():
    parts = built_in_objects()
    parts["runner"].collect()
    parts["buffer"].add(np.zeros(3), 0, 3, np.zeros(3), False, False)
    faults = (ValueError, "an assertion"), (RuntimeError, "own, 100%s"), (RuntimeError, r"C\+\+"), (MemoryError, None)
    for fault, (kind, message) in enumerate(faults, 1):
        with pytest.raises(kind, match=message):
            templates.call(CALLS, "lab::touch", *parts.values(), 0.5, fault, False)
    assert templates.call(CALLS, "lab::touch", *parts.values(), np.float32(0.5), 0, True) == -(1024 % 200)
    changed = parts["buffer"].rewards[0], parts["normalizer"].mean[0, :1], parts["model"].parameters()["2.biases"].value
    same(changed, [[1.5], [0.5], [0.5]])


@pytest.mark.unsanitized
def test_a_calls_path_and_name_stay_text_and_a_changed_header_is_compiled_again(tmp_path):
    header = tmp_path / 'a "header"\n#error; $(odd) é.h'
    (tmp_path / "beside.h").write_text(CALLS.read_text())
    header.write_text('#include "beside.h"')
    assert templates.call(header, "lab::twice", -(2**61) - 1) == -(2**62) - 2
    header.write_text(CALLS.read_text().replace("return 2 * number", "return missing"))
    with pytest.raises(rlt.CompileError, match="missing"):
        templates.call(header, "lab::twice", 1)
    with pytest.raises(ValueError, match="the name of a C\\+\\+ function"):
        templates.call(header, "f(); int g")
    with pytest.raises(FileNotFoundError):
        templates.call(tmp_path / "none.h", "f")
    with pytest.raises(TypeError, match="argument 1"):
        templates.call(header, "f", 1, "text")


@pytest.mark.unsanitized
def test_the_example_learns_with_its_first_layer_frozen():
    agent = ppo_templates.train(ppo_templates.Config(progress=False, eval_episodes=20))
    before, after = built_in_network().parameters(), agent.policy.parameters()
    assert agent.evaluate().mean() > -350
    assert [(after[name].value == before[name].value).all() for name in ("0.weights", "1.weights")] == [True, False]
