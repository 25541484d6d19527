import copy
import multiprocessing
import pickle
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import everything
import optional
import rltools_py as rlt
from helpers import close, mlp, python, same, values
from optional import safetensors, torch
from rltools_py import envs, experiment, nn
from rltools_py.examples import ppo, sac

TESTS = Path(__file__).parents[1]


def in_place(parts, tmp_path):
    others = everything.after(1, seed=9)
    views = others["buffer"].rewards, others["normalizer"].mean, others["critic"].parameters()["1.biases"].value
    for name, part in parts.items():
        others[name].load_state_dict(part.state_dict())
    same(views[1], parts["normalizer"].mean)
    same(views[2], parts["critic"].parameters()["1.biases"].value)
    same(views[0][0, 0], parts["buffer"].rewards[0, 0])
    return others


def through_a_file(parts, tmp_path):
    rlt.save(tmp_path / "file", **parts)
    return rlt.load(tmp_path / "file")


@pytest.mark.parametrize("rounds", [1, 2, 9])
@pytest.mark.parametrize(
    "clone", [through_a_file, in_place, lambda p, _: copy.deepcopy(p), lambda p, _: pickle.loads(pickle.dumps(p))]
)
def test_a_clone_goes_on_bit_for_bit_and_leaves_the_original_alone(clone, rounds, tmp_path):
    parts = everything.after(rounds)
    same(everything.future(clone(parts, tmp_path)), expected := everything.future(everything.after(rounds)))
    same(everything.future(parts), expected)


def test_a_new_process_goes_on_bit_for_bit(tmp_path):
    parts = everything.after(2)
    rlt.save(tmp_path / "file", **parts)
    code = "import everything as e, numpy, rltools_py as r; numpy.save(sys.argv[2], e.future(r.load(sys.argv[1])))"
    python(f"import sys; sys.path.append({str(TESTS)!r}); {code}", tmp_path / "file", tmp_path / "future")
    same(np.load(tmp_path / "future.npy"), everything.future(parts))


def test_a_file_of_version_1_opens_whole():
    parts = rlt.load(TESTS / "data" / "checkpoint_v1.safetensors")
    close(everything.future(parts), parts["future"], 1e-3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_components_work_in_a_worker(method, monkeypatch):
    monkeypatch.syspath_prepend(TESTS)
    parts = everything.after(1)
    with multiprocessing.get_context(method).Pool(1) as pool:
        same(pool.apply_async(everything.future, (parts,)).get(120), everything.future(parts))


def test_a_fork_frees_what_other_threads_held():
    python("""
        import os, signal, threading, rltools_py as rlt
        from rltools_py import envs, nn
        normalizer, inside, leave = rlt.RunningNormalizer(3), threading.Event(), threading.Event()
        def wait(x):
            inside.set(), leave.wait()
            return x[:, 0]
        runner = rlt.OnPolicyRunner(envs.Pendulum(1), nn.GaussianPolicy(wait), 1, normalizer=normalizer)
        threading.Thread(target=runner.collect).start()
        inside.wait()
        if not os.fork():
            signal.alarm(30)
            normalizer.update([1, 2, 3])
            os._exit(0)
        leave.set()
        assert os.wait()[1] == 0
    """)


@pytest.mark.parametrize("name", ["acrobot", "reacher", "flag", "memory", "quadrotor", "bottleneck"])
def test_every_native_environment_is_saved_in_mid_episode(name, tmp_path):
    env = envs.make(name, 2)
    actions = np.ones((2, 2, 2) if name == "bottleneck" else (2, env.action_dim)) / 3
    env.reset()
    env.step(actions)
    other = through_a_file({"env": env}, tmp_path)["env"]
    for _ in range(env.step_limit + 1):
        same(other.step(actions)[0], env.step(actions)[0])


def test_a_runner_on_gymnasium_or_on_a_header_is_loaded_with_an_environment(tmp_path):
    def runner_on(env, width):
        runner = rlt.OnPolicyRunner(env, nn.GaussianPolicy(nn.MLP(width, [64, 64], 1)), 5)
        runner.collect()
        return runner

    header = Path(rlt.__file__).parent / "examples" / "point_mass.h"
    supplied = {"gym": gymnasium.make_vec("Pendulum-v1", 2), "own": envs.Custom(header, "example::PointMass", 2)}
    runners = {"gym": runner_on(gymnasium.make_vec("Pendulum-v1", 2), 3), "own": runner_on(supplied["own"], 2)}
    rlt.save(tmp_path / "file", **runners)
    assert b"point_mass" not in (tmp_path / "file").read_bytes()
    with pytest.raises(rlt.CheckpointError, match=r"'gym' runs on an environment.*env="):
        rlt.load(tmp_path / "file")
    loaded, copied = rlt.load(tmp_path / "file", env=supplied), copy.deepcopy(runners["gym"])
    same(loaded["own"].collect().observations, runners["own"].collect().observations)
    expected, restarted = runners["gym"].collect(), loaded["gym"].collect()
    same(copied.collect().observations, expected.observations)
    assert restarted.reset[0].all()
    close(restarted.actions - restarted.action_means, expected.actions - expected.action_means)


def test_the_file_is_safetensors_and_holds_plain_values_too(tmp_path):
    plain = {"path": {"é\n": [1, 2.5, None, (True, float("inf"))]}, "empty": rlt.DictReplayBuffer(3)}
    model, array = mlp(), np.arange(6, dtype=">c16").reshape(2, 3).T
    rlt.save(tmp_path / "no suffix", model=model, array=array, **plain)
    loaded = rlt.load(tmp_path / "no suffix")
    assert loaded["path"] == plain["path"] and len(loaded["empty"]) == 0 and type(loaded["model"]) is nn.MLP
    same(loaded["array"], array)
    with safetensors.safe_open(tmp_path / "no suffix", "numpy") as file:
        assert file.metadata()["version"] == "1"
        same(file.get_tensor("0/1.weights"), model.parameters()["1.weights"].value)
    with pytest.raises(TypeError, match="policy is"):
        rlt.save(tmp_path / "other", policy=nn.GaussianPolicy(torch.nn.Linear(1, 1), [0]))
    assert [path.name for path in tmp_path.iterdir()] == ["no suffix"]


def test_a_part_filled_buffer_saves_only_its_rows(tmp_path):
    buffer, rows = rlt.ReplayBuffer(3, 1, 10**7, num_envs=10, sampler=rlt.Prioritized()), np.ones((100, 10, 3))
    buffer.extend(rows, rows[..., 0], rows[..., 0], rows, rows[..., 0], mask=np.tile(np.arange(10) == 4, (100, 1)))
    assert through_a_file({"buffer": buffer}, tmp_path)["buffer"] == buffer
    assert (tmp_path / "file").stat().st_size < 100 * 11 * 4 + 2000


def test_an_unwritten_dict_buffer_takes_a_states_fields():
    buffer, other = rlt.DictReplayBuffer(3), rlt.DictReplayBuffer(3)
    buffer.add({"x": np.int8(4)})
    other.load_state_dict(buffer.state_dict())
    same(other.sample(1)["x"], [4])


@pytest.mark.parametrize(("example", "steps"), [(ppo, 409_600), (sac, 2000)], ids=["ppo", "sac"])
def test_an_example_saves_on_ctrl_c_and_resumes_exactly(example, steps, tmp_path, monkeypatch):
    optional.require("tensorboardX")

    def interrupted(*arguments):
        if not next(countdown):
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    def flags(name):
        return ["--total-steps", str(steps), "--no-progress", "--checkpoint", f"{name}.ckpt", "--csv", f"{name}.csv"]

    monkeypatch.chdir(tmp_path)
    original, countdown = experiment.Run.record, iter(range(0, -(10**6), -1))
    example.main(flags("whole"))
    monkeypatch.setattr(experiment.Run, "record", interrupted)
    with pytest.raises(SystemExit, match="130"):
        example.main(flags("broken"))
    assert 0 < rlt.load("broken.ckpt")["steps"] < steps
    with pytest.raises(SystemExit, match="2"):
        example.main([*flags("broken"), "--resume", "--lr", "0.5"])
    example.main([*flags("broken"), "--resume", "--tensorboard", "board"])
    same(values(rlt.load("broken.ckpt")["policy"]), values(rlt.load("whole.ckpt")["policy"]))
    assert Path("broken.csv").read_text() == Path("whole.csv").read_text() != ""
    assert b"return" in next(Path("board").iterdir()).read_bytes()
