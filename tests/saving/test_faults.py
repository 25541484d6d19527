import contextlib
import importlib
import os

import numpy as np
import pytest

import everything
import fuzzing
import rltools_py as rlt
from helpers import mlp, python, same, values
from rltools_py import envs, nn, optim


@pytest.fixture
def saved(tmp_path):
    rlt.save(tmp_path / "file", model=nn.Sequential(1, nn.Dense(1)), normalizer=rlt.RunningNormalizer(1), note="text")
    return tmp_path / "file"


def test_a_change_to_any_byte_and_any_cut_is_a_checkpoint_error(saved):
    data = saved.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:at]):
            saved.write_bytes(damaged)
            with pytest.raises(rlt.CheckpointError, match="cut short" if len(damaged) < len(data) else None):
                rlt.load(saved)


def setting(name, value):
    def change(contents):
        contents["components"][0]["settings"][name] = value
        return contents

    return lambda data: fuzzing.resealed(data, fuzzing.with_contents(change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data + b"\0", "past its end"),
        (lambda data: data[:-12] + b"1234" + data[-8:], "damaged"),
        (lambda data: data.replace(b'"version": "1"', b'"version": "2"'), "newer"),
        (lambda data: b"\x80\x04a pickle" * 9, "not an rltools_py checkpoint"),
        (
            lambda data: importlib.import_module("safetensors.numpy").save({"x": np.ones(2)}),
            "not an rltools_py checkpoint",
        ),
        (setting("layers", [["dense", 2**20, "relu"], ["dense", 999, "relu"]]), r"do not fit.*expected \(1048576, 1\)"),
        (setting("layers", [["dense", 1, "RELU>; evil"]]), "do not fit"),
        (lambda data: fuzzing.resealed(data.replace(b'Sequential\\"', b'Custom\\"    ')), "do not fit.*Custom"),
    ],
)
def test_the_error_says_what_is_wrong_before_anything_is_compiled(change, message, saved, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    saved.write_bytes(change(saved.read_bytes()))
    with pytest.raises(rlt.CheckpointError, match=message):
        rlt.load(saved)


def test_a_state_that_does_not_fit_leaves_its_target_as_it_was():
    parts, other = everything.after(2), everything.after(1, seed=1)
    for name, part in parts.items():
        state = other[name].state_dict()
        last = list(state)[-1]
        wrong = [state | {last: np.zeros((9, 9, 9))}, state | {last: "text"}, state | {"more": 1}, {}]
        for bad in [*wrong, {key: state[key] for key in list(state)[:-1]}, mlp().state_dict()]:
            with pytest.raises(rlt.CheckpointError, match="state"):
                part.load_state_dict(bad)
    same(everything.future(parts), everything.future(everything.after(2)))


@pytest.mark.parametrize(("handler", "status"), [("SIG_IGN", 1), ("SIG_DFL", -25)], ids=["a full disk", "a kill"])
def test_the_old_file_is_whole_after(handler, status, saved):
    before = saved.read_bytes()
    code = f"""
        import resource, signal, sys, numpy, rltools_py as rlt
        signal.signal(signal.SIGXFSZ, signal.{handler})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        rlt.save(sys.argv[1], x=numpy.ones(100_000))
    """
    assert python(code, saved, check=False).returncode == status and saved.read_bytes() == before
    assert status < 0 or list(saved.parent.iterdir()) == [saved]


def test_paths_that_are_no_files_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "no" / "folder"):
        for call in (rlt.save, rlt.load, nn.load_rl_tools):
            with pytest.raises(OSError, match=path.name):
                call(path)


def test_rubbish_in_any_view_causes_no_memory_error(random):
    for _ in range(40):
        parts = everything.after(1)
        rollout, moments = parts["runner"].collect(), parts["adam"].moments()
        views = [a for a in vars(rollout).values() if isinstance(a, np.ndarray)] + [
            m for p in moments.values() for m in p
        ]
        views += [a for p in parts["policy"].parameters().values() for a in (p.value, p.grad)]
        views += [parts["normalizer"].std, parts["env"].state, parts["buffer"].truncated, parts["named"]["terminated"]]
        for view in (views[index] for index in random.integers(0, len(views), 6)):
            view[...] = np.frombuffer(random.bytes(view.nbytes), view.dtype).reshape(view.shape)
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            list(rollout.minibatches(3))
            everything.future(parts)
        assert 0 < len(parts["buffer"]) <= 50


@pytest.mark.parametrize("size", [0, -1, 2.5, 2**62, 2**200, None, "3"])
def test_a_bad_size_is_refused_before_compiling(size, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    policy = nn.GaussianPolicy(mlp())
    for make, sizes in [
        (rlt.ReplayBuffer, (7, 7, 7)),
        (rlt.FiniteHorizonReplayBuffer, (7, 7, 7, 7)),
        (rlt.TrajectoryBuffer, (7, 7, 7)),
        (rlt.DictReplayBuffer, (7,)),
        (rlt.RunningNormalizer, (7,)),
        (envs.Quadrotor, (7,)),
        (lambda a, b, c: nn.Sequential(a, nn.GRU(b), nn.Dense(c)), (7, 7, 7)),
        (lambda steps: rlt.OnPolicyRunner(envs.Pendulum(1), policy, steps), (7,)),
    ]:
        for place in range(len(sizes)):
            with pytest.raises((ValueError, TypeError), match="expected an integer"):
                make(*sizes[:place], size, *sizes[place + 1 :])


def test_mutated_files_load_or_are_refused():
    outcomes = fuzzing.run(0, lambda files: files >= 400)
    assert outcomes["ours", "loaded"] > 10 and outcomes["ours", "CheckpointError"] > 100


@pytest.mark.unsanitized
def test_saving_and_loading_need_little_memory_beyond_the_buffer(tmp_path):
    code = """
        import resource, sys, numpy as np, rltools_py as rlt
        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        rows, before = np.ones((1000, 17), "float32"), peak()
        buffer = rlt.ReplayBuffer(17, 6, 2_000_000)
        while not buffer.full:
            buffer.extend(rows, rows[:, :6], rows[:, 0], rows, rows[:, 0])
        rlt.save(sys.argv[1], buffer=buffer)
        del buffer
        assert rlt.load(sys.argv[1])["buffer"].full and peak() - before < 1.1 * 2_000_000 * 43 * 4
    """
    python(code, tmp_path / "file")
    (tmp_path / "file").unlink()


@pytest.mark.unsanitized
def test_a_soak_of_ten_million_calls_and_a_thousand_creations_shows_flat_memory():
    python(f"""
        import contextlib, gc, resource, sys, numpy as np, rltools_py as rlt
        sys.path.append({os.path.dirname(everything.__file__)!r})
        import everything
        parts, x = everything.after(1), np.ones(3, "float32")
        buffer, normalizer, model = parts["finite"], parts["normalizer"], parts["squashed"].model
        def tracing():
            q = rlt.nn.MLP(3, [8], 1)
            optimizer = rlt.optim.Adam(q)
            return rlt.jit(lambda x, scale: optimizer.minimize(scale * (q(x) + q(buffer.sample(2).observations)).sum()))
        update = tracing()
        def soak(rounds):
            for _ in range(rounds):
                everything.after(1)
                tracing()(x, 1.0)
                with contextlib.suppress(ValueError):
                    update(x, np.nan)
                with contextlib.suppress(ValueError):
                    buffer.add(x, x, x, x, x)
                for _ in range(100):
                    buffer.sample(2), model(x), normalizer.normalize(x), parts["sgd"].zero_grad(), update(x, 0.0)
                    for _ in range(96):
                        buffer.add(x, 1.0, 1.0, x, False)
                gc.collect(1)
            gc.collect()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert soak(150) * 1.05 > soak(1000)
    """)


def test_an_optimizers_state_leaves_its_model_alone():
    model = mlp()
    before = values(model)
    optim.Adam(model).load_state_dict(optim.Adam(mlp(seed=1)).state_dict())
    same(values(model), before)


@pytest.mark.parametrize("name", ["quadrotor", "memory", "flag", "bottleneck", "acrobot", "reacher", "pendulum"])
def test_an_environment_survives_a_state_of_any_bytes(name, random):
    env = envs.make(name, 3)
    observations, _ = env.reset()
    state = env.state_dict()
    rubbish = np.frombuffer(random.bytes(state["states"].nbytes), np.uint8).reshape(state["states"].shape)
    env.load_state_dict(state | {"states": rubbish})
    with contextlib.suppress(ValueError):
        env.step(np.zeros((*observations.shape[:-1], env.action_dim)))
    assert np.isfinite(env.reset()[0]).all()
