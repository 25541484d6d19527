import concurrent.futures
import sys

import numpy as np
import pytest

import rltools_py as rlt
from helpers import python, same
from rltools_py import envs, nn, optim


@pytest.fixture(autouse=True)
def one_thread_again():
    yield
    rlt.set_num_threads(1)


def collect(env, *layers, kind=nn.GaussianPolicy):
    model = nn.Sequential(env.observation_dim, nn.Dense(64, "tanh"), *layers, nn.Dense(env.action_dim), seed=0)
    normalizer = rlt.RunningNormalizer(env.observation_dim)
    runner = rlt.OnPolicyRunner(env, kind(model), 30, normalizer=normalizer, step_limit=7, seed=0)
    runner.collect()
    return np.concatenate([a.ravel() for a in vars(runner.collect()).values() if isinstance(a, np.ndarray)])


def with_a_python_model(model):
    return nn.GaussianPolicy(lambda rows: model(rows), seed=0)


def update(rows=300, rule=optim.Adam):
    model, x = nn.MLP(17, [256, 256], 6, seed=0), np.random.default_rng(0).normal(size=(rows, 17))
    optimizer = rule(model, lr=1e-3)
    d_input = model.backward(model.forward(x), input_gradient=True)
    gradients = model.flat_gradients.copy()
    optimizer.step()
    optimizer.zero_grad()
    assert not model.flat_gradients.any()
    return np.concatenate([d_input.ravel(), gradients, model(x).ravel()])


WORKS = {
    "pendulum": lambda: collect(envs.Pendulum(1025)),
    "quadrotor": lambda: collect(envs.Quadrotor(600), nn.Dense(37, "relu")),
    "agents with memory": lambda: collect(envs.Bottleneck(99), nn.GRU(20)),
    "Python model": lambda: collect(envs.Pendulum(1025), kind=with_a_python_model),
    "update": update,
    "large update": lambda: update(2051),
    "update on few rows": lambda: update(40),
    "SGD": lambda: update(rule=optim.SGD),
    "Lamb": lambda: update(rule=optim.Lamb),
}


@pytest.mark.parametrize("work", WORKS.values(), ids=WORKS)
def test_results_are_the_same_for_any_number_of_threads(work):
    expected = work()
    for count in (2, 3, 7):
        rlt.set_num_threads(count)
        same(work(), expected)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_first_fault_is_reported_from_any_thread(threads):
    rlt.set_num_threads(threads)
    model = nn.MLP(3, [64, 64], 1, seed=0)
    runner = rlt.OnPolicyRunner(envs.Pendulum(1024), nn.GaussianPolicy(model), 32, seed=0)
    runner.collect()
    state = runner.state_dict()
    state["next_observations"][[700, 1000]] = np.nan
    runner.load_state_dict(state)
    with pytest.raises(ValueError, match="action of environment 700 at step 0"):
        runner.collect()
    assert np.isfinite(runner.collect().rewards).all()


@pytest.mark.parametrize("at", [0, 40_000, -1])
def test_a_gradient_that_is_not_finite_is_found_in_any_threads_share(at):
    rlt.set_num_threads(3)
    model = nn.MLP(17, [256, 256], 6, seed=0)
    before = model(np.ones((1, 17))).copy()
    model.flat_gradients[:] = 1
    model.flat_gradients[at] = np.inf
    with pytest.raises(ValueError, match="gradient of"):
        optim.Adam(model).step()
    same(model(np.ones((1, 17))), before)


@pytest.mark.parametrize("inputs", [16, 37, 256])
def test_a_rows_result_does_not_depend_on_its_place(inputs):
    model = nn.Sequential(inputs, nn.Dense(2), seed=0)
    outputs = model(np.tile(np.random.default_rng(0).normal(size=inputs), (50, 1)))
    same(outputs, np.tile(outputs[0], (50, 1)))


def test_python_threads_share_the_pool():
    expected = update()
    rlt.set_num_threads(3)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for result in pool.map(update, [300] * 24):
            same(result, expected)


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_start_only_when_asked_for_and_again_in_a_forked_child():
    python("""
        import os, numpy as np, rltools_py as rlt
        model, x = rlt.nn.MLP(17, [256, 256], 6), np.ones((512, 17))
        def new_threads():
            before = len(os.listdir("/proc/self/task"))
            model(x)
            return len(os.listdir("/proc/self/task")) - before
        assert rlt.get_num_threads() == 1 and new_threads() == 0
        rlt.set_num_threads(2)
        assert new_threads() == 1
        if not (child := os.fork()):
            os._exit(new_threads())
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    """)


@pytest.mark.parametrize("count", [0, -1, 1.5, 257, None])
def test_a_bad_number_is_refused(count):
    with pytest.raises((TypeError, ValueError), match="n is"):
        rlt.set_num_threads(count)
    assert rlt.get_num_threads() == 1
