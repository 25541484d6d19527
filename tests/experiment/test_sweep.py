"""Many seeds in one call."""

import json
import os
import random
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import optional
from helpers import offline_python, python
from rltools_py import experiment
from rltools_py.examples import ppo

optional.require("joblib")
pytestmark = pytest.mark.unsanitized  # the work is in other processes


def curves(results):
    return [(run.seed, run.setting, run.curve) for run in results.runs]


def test_a_closure_runs_for_each_seed_and_combination(capsys):
    offset = 100
    results = experiment.sweep(
        lambda seed, a, b: SimpleNamespace(curve=[(0, np.float32(offset)), (np.int64(a), seed + len(b))]),
        seeds=[7, 3],
        settings={"a": np.array([1, 2]), "b": ["x", (4, 4)]},
    )
    assert curves(results) == [
        (seed, {"a": a, "b": b}, [(0, 100), (a, seed + len(b))])
        for a in (1, 2)
        for b in ("x", (4, 4))
        for seed in (7, 3)
    ]
    assert {run.error for run in results.runs} == {None} and "8/8" in capsys.readouterr().err


def test_any_number_of_workers_gives_what_a_plain_call_gives():
    def train(seed):
        return ppo.train(ppo.Config(seed=seed, total_steps=8192, progress=False))

    plain = [(seed, {}, train(seed).curve) for seed in range(3)]
    assert plain[0][2] != plain[1][2]
    assert [curves(experiment.sweep(train, seeds=3, workers=workers)) for workers in (1, 2)] == [plain, plain]


def test_no_run_sees_what_an_earlier_one_did():
    calls = []

    def train(seed, given):
        calls.append(seed), given.append(seed)
        return [(len(calls), random.random()), (len(given), np.random.random())]

    results = experiment.sweep(train, seeds=3, settings={"given": [[]]}, workers=1)
    expected = [[(1, random.Random(seed).random()), (1, np.random.RandomState(seed).random())] for seed in range(3)]
    assert [run.curve for run in results.runs] == expected and not calls


def test_it_takes_the_functions_of_a_notebook():
    code = """
        import dataclasses, numpy as np, rltools_py as rlt
        from rltools_py import envs, experiment

        @dataclasses.dataclass
        class Gain:
            size: float

        @rlt.jit
        def doubled(x):
            return 2 * x

        def step(states, actions, random):
            return states + 1, doubled(states[:, 0]), states[:, 0] > 9

        def train(seed, gain):
            env = envs.Functional(lambda random, count: np.full((count, 1), 1.0 + seed), step, 2, 1)
            env.reset(seed=seed)
            return [(1, gain.size * env.step(np.zeros(1, int))[1][0] + doubled(np.ones(1))[0])]

        doubled(np.ones(1))
        print([run.curve for run in experiment.sweep(train, seeds=2, settings={"gain": [Gain(10)]}).runs])
    """
    assert python(code).stdout.strip() == "[[(1, 22.0)], [(1, 42.0)]]"


@pytest.mark.parametrize("workers", [1, 2])
def test_runs_that_raise_or_are_killed_are_reported_and_the_others_go_on(workers):
    here = os.getpid()

    def train(seed):
        assert os.getpid() != here
        if seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == 4:
            raise SystemExit(3)
        time.sleep(0.1)
        return [(1, 12 / (seed - 2))]

    with pytest.warns(UserWarning, match="3 of 6 runs failed.*seed=1"):
        results = experiment.sweep(train, seeds=6, workers=workers)
    assert [run.curve for run in results.runs] == [[(1, -6)], [], [], [(1, 12)], [], [(1, 4)]]
    errors = [run.error for run in results.runs if run.error]
    assert "lost" in errors[0] and "ZeroDivisionError" in errors[1] and "SystemExit: 3" in errors[2]
    assert results.summary()[0].iqm == pytest.approx(10 / 3) and "3 of 6" in str(results.summary())


def test_one_worker_makes_one_run_at_a_time():
    def train(seed):
        start = time.time()
        time.sleep(0.1)
        return [(0, start), (1, time.time())]

    times = [time for run in experiment.sweep(train, seeds=4, workers=1).runs for _, time in run.curve]
    assert times == sorted(times)


@pytest.mark.parametrize("result", [None, [], [1, 2], [(1, 2, 3)], [(1, np.nan)], [(2, 0), (1, 0)], [(0.5, 1)], "ab"])
def test_a_result_that_is_no_curve_is_that_runs_error(result):
    with pytest.warns(UserWarning, match="sweep: the function's"):
        results = experiment.sweep(lambda seed: result, seeds=1)
    assert np.isnan(results.summary()[0][1:]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "all differ"),
        ({"seeds": 1.5}, "seeds"),
        ({"seeds": [-1]}, "seed"),
        ({"workers": 0}, "workers"),
        ({"settings": {"lr": 0.1}}, "list of the values"),
        ({"settings": {"name": "relu"}}, "list of the values"),
        ({"settings": {"lr": []}}, "list of the values"),
        ({"settings": {"seed": [1]}}, "seeds is for"),
        ({"settings": [{"lr": 1}]}, "dict of lists"),
        ({"settings": {"lock": [threading.Lock()]}}, "cannot be pickled"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        experiment.sweep(print, **{"seeds": 2} | arguments)


def noting(folder):
    """A training that leaves a line for each run, and fails for the seed that the file `broken` names."""

    def train(seed, rate):
        with (folder / "calls").open("a") as file:
            print(seed, rate, file=file)
        assert not (folder / f"broken{seed}").exists()
        return [(5, seed + rate / 3)]

    return train


def test_a_folder_keeps_the_finished_runs_and_refuses_other_settings(tmp_path):
    train, options = noting(tmp_path), {"settings": {"rate": [1, 2]}, "folder": tmp_path / "kept"}
    (tmp_path / "broken1").touch()
    with pytest.warns(UserWarning, match="2 of 4"):
        experiment.sweep(train, seeds=2, **options)
    (tmp_path / "broken1").unlink(), (tmp_path / "calls").unlink()
    results = experiment.sweep(train, seeds=3, **options)
    assert sorted((tmp_path / "calls").read_text().splitlines()) == ["1 1", "1 2", "2 1", "2 2"]
    assert curves(results) == curves(experiment.sweep(train, seeds=3, settings=options["settings"]))
    assert curves(experiment.sweep(train, seeds=3, **options)) == curves(results)

    before = {path: path.read_bytes() for path in options["folder"].iterdir()}
    for settings in ({"rate": [2, 1]}, {"rate": [1, 2.5]}, {"speed": [1, 2]}, None):
        with pytest.raises(ValueError, match="was made with the settings"):
            experiment.sweep(train, seeds=3, **options | {"settings": settings})
    with pytest.raises(ValueError, match="was made with the function"):
        experiment.sweep(print, seeds=3, **options)
    with pytest.raises(ValueError, match="Pass a name"):
        experiment.sweep(train, seeds=3, **options | {"settings": {"rate": [object()]}})
    assert before == {path: path.read_bytes() for path in options["folder"].iterdir()}
    (options["folder"] / "setting0-seed2.json").write_text("[[5, 1")
    with pytest.raises(ValueError, match=r"seed2\.json is damaged"):
        experiment.sweep(train, seeds=3, **options)


def test_a_sweep_that_is_killed_goes_on_where_it_was(tmp_path):
    code = """
        import os, pathlib, sys, time
        from rltools_py import experiment
        folder, parent = pathlib.Path(sys.argv[1]), os.getpid()

        def train(seed):
            if seed == 2 and sys.argv[2] == "1":
                while not (folder / "setting0-seed1.json").exists():
                    time.sleep(0.01)
                os.killpg(parent, 9)
            return [(int(sys.argv[2]), seed)]

        os.setpgid(0, 0)
        print([run.curve for run in experiment.sweep(train, seeds=4, workers=1, folder=folder).runs])
    """
    assert python(code, tmp_path, 1, check=False).returncode == -9
    assert python(code, tmp_path, 2).stdout.strip() == "[[(1, 0.0)], [(1, 1.0)], [(2, 2.0)], [(2, 3.0)]]"


def test_a_folder_of_format_1_opens(tmp_path):
    index = {"format": "rltools_py sweep", "version": 1, "function": "print", "settings": [["hidden", [[8], [4, 4]]]]}
    files = {"sweep": index, "setting0-seed0": [[1, 0.5]], "setting1-seed0": [[1, 2.0], [3, 4.0]]}
    for name, contents in files.items():
        Path(tmp_path, f"{name}.json").write_text(json.dumps(contents))
    results = experiment.sweep(print, seeds=1, settings={"hidden": [(8,), (4, 4)]}, folder=tmp_path)
    assert [run.curve for run in results.runs] == [[(1, 0.5)], [(1, 2.0), (3, 4.0)]]


def test_rays_backend_takes_it_to_a_cluster():
    code = """
        import joblib, os, ray, ray.util.joblib, warnings
        from rltools_py import experiment
        from rltools_py.examples import ppo
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
        ray.util.joblib.register_ray()

        def train(seed):
            return ppo.train(ppo.Config(seed=seed, total_steps=8192, progress=False))

        def on_an_actor(seed):
            assert ray.is_initialized() and ray.get_runtime_context().get_actor_id() and seed != 1
            return os._exit(1) if seed == 2 else train(seed)

        with joblib.parallel_config(backend="ray"), warnings.catch_warnings(record=True):
            runs = experiment.sweep(on_an_actor, seeds=5).runs
        assert "AssertionError" in runs[1].error and "lost" in runs[2].error, runs
        assert [runs[seed].curve for seed in (0, 3, 4)] == [train(seed).curve for seed in (0, 3, 4)], runs
    """
    offline_python(code)
