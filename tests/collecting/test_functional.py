import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rltools_py as rlt
from helpers import close, same
from reference import cart_pole
from rltools_py import envs, nn
from rltools_py.integrations.gymnasium import Env

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")
MIXING = np.array([[0.9, 0.2, 0], [-0.3, 0.8, 0.1], [0, 0.1, 0.5]])


def start(random, count):
    return np.concatenate([random.normal(size=(count, 2)), np.zeros((count, 1))], -1)


def drift(states, actions, random):
    moved = states @ MIXING + 0.1 * np.concatenate([actions, actions[:, [1]] ** 2], -1)
    turned = np.take_along_axis(moved, moved.argsort(-1), -1).reshape(len(moved), 3, 1)[:, ::-1, 0]
    return moved, turned[:, 0] - np.linalg.norm(moved, axis=-1), moved[:, 0] > 1


def noisy(states, actions, random):
    return drift(states + random.uniform(-0.1, 0.1, states.shape), actions, random)


def look(states):
    return np.stack([np.sin(states).sum(1), *states.T], -1)


def drifting(count, step=noisy, **options):
    return envs.Functional(start, step, ([-1, 0], [2, 0.5]), count, observe=look, step_limit=9, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_it_steps_as_its_functions_do_in_numpy(dtype, tolerance, random):
    env, ages, ends = drifting(37, drift, dtype=dtype, seed=0), np.zeros(37), set()
    close(env.reset()[0], look(env.state), tolerance)
    for _ in range(30):
        actions = random.normal(size=(37, 2))
        states, rewards, terminated = drift(env.state.copy(), actions.clip([-1, 0], [2, 0.5]), None)
        observations, *results, infos = env.step(actions)
        ages += 1
        close(results[0], rewards, tolerance), same(results[1], terminated), same(results[2], (ages == 9) & ~terminated)
        ended = terminated | (ages == 9)
        close(observations, look(env.state), tolerance), close(env.state[~ended], states[~ended], tolerance)
        for i in np.flatnonzero(ended):
            close(infos["final_obs"][i], look(states)[i], tolerance)
            ends.add(bool(terminated[i]))
        assert not env.state[ended, 2].any()
        ages[ended] = 0
    assert ends == {True, False}


def test_each_environment_draws_from_its_own_stream():
    def reset(random, count):
        draws = (
            random.normal(2, 3, count),
            random.uniform(1, 3, count),
            random.integers(2, 5, count),
            random.random(count),
        )
        return np.stack(draws, -1)

    def make(count):
        return envs.Functional(reset, lambda s, a, random: (reset(random, len(s)), a * 1.0, a > 5), 2, count, seed=1)

    env, few = make(20_000), make(3)
    first, second = env.reset()[0], env.step(np.zeros(20_000))[0]
    same(few.reset()[0], first[:3]), same(few.step([0, 1, 0])[0], second[:3])
    for draws in (first, second):
        close(draws.mean(0), [2, 2, 3, 0.5], 0.02), close(draws.var(0), [9, 1 / 3, 2 / 3, 1 / 12], 0.03)
    assert set(first[:, 2]) == {2, 3, 4} and abs(np.mean(np.abs(first[:, 0] - 2) > 6) - 0.0455) < 0.005
    close(np.corrcoef(np.hstack([first[1:], second[1:], first[:-1]]).T), np.eye(12), 0.03)


def runner_on(env, seed=0):
    spec = envs.describe(env)
    model = nn.MLP(spec.observation_dim, [64, 64], spec.action_dim, seed=0)
    return rlt.OnPolicyRunner(env, (nn.CategoricalPolicy if spec.discrete else nn.GaussianPolicy)(model), 40, seed=seed)


@pytest.mark.parametrize("make", [drifting, envs.CartPole])
def test_threads_change_no_result(make):
    results = []
    for threads in (1, 3):
        rlt.set_num_threads(threads)
        try:
            results.append(runner_on(make(333)).collect())
        finally:
            rlt.set_num_threads(1)
    for name in ("observations", "rewards", "final_observations", "episode_returns"):
        same(*(getattr(each, name) for each in results))


@pytest.mark.parametrize("make", [drifting, envs.CartPole])
def test_it_resumes_exactly_and_serves_every_runner(make, tmp_path):
    env = make(5, seed=0)
    runner, actions = runner_on(env), np.zeros(env.action_space.shape)
    env.reset(), runner.collect()
    rlt.save(tmp_path / "file", env=env, runner=runner)
    loaded = rlt.load(tmp_path / "file", env=make(5) if make is drifting else None)
    twins = [(loaded["env"], loaded["runner"]), pickle.loads(pickle.dumps((env, runner))), copy.deepcopy((env, runner))]
    expected = [env.step(actions)[0] for _ in range(20)], runner.collect().observations
    for twin, its_runner in twins:
        (
            same([twin.step(actions)[0] for _ in range(20)], expected[0]),
            same(its_runner.collect().observations, expected[1]),
        )
    buffer = rlt.ReplayBuffer(4, actions[0].size, 500, num_envs=5)
    episodes = rlt.OffPolicyRunner(env, runner._policy, buffer).collect(100, random=True)
    assert len(buffer) == 500 and episodes.lengths.sum() > 200 and len(np.unique(buffer.actions)) > 1
    assert np.isfinite(rlt.evaluate(env, runner._policy, 7)).sum() == 7
    check_env(Env(make(1), render_mode="rgb_array"), skip_close_check=True)


def test_a_file_needs_the_same_functions(tmp_path):
    rlt.save(tmp_path / "file", env=drifting(2))
    for env in (None, envs.Pendulum(2), envs.Functional(start, drift, ([0, 0], 1), 2)):
        with pytest.raises(rlt.CheckpointError, match="env"):
            rlt.load(tmp_path / "file", env=env)


def test_cart_pole_is_gymnasiums_step_for_step():
    ours, theirs, ends = envs.make("cartpole", 1), gymnasium.make("CartPole-v1"), set()
    ours.reset(seed=0)
    for episode in range(6):
        theirs.reset()
        theirs.unwrapped.state = state = ours.state[0].copy()
        assert np.abs(state).max() <= 0.05
        while True:
            before = ours.state[0].copy()
            action = int(before @ [0.1, 0.3, 1, 0.5] > 0) if episode % 2 else episode % 4 // 2
            theirs.unwrapped.state, (state, fell) = before, cart_pole.step(before, action)
            observation, *results, _ = theirs.step(action)
            observations, *own, infos = ours.step([action])
            close(infos.get("final_obs", observations)[0], observation, 1e-7), close(observation, state, 1e-7)
            assert [each[0] for each in own] == results and fell == results[1]
            if any(results[1:]):
                ends.add(results[1])
                break
    assert ends == {True, False} and gymnasium.make("rltools_py/CartPole-v0").action_space == theirs.action_space
    for bad in ([2], [0.5], [[0, 1]], [np.nan]):
        with pytest.raises(ValueError, match="actions"):
            ours.step(bad)


def test_observations_may_be_images():
    env = envs.Functional(start, drift, ([0, 0], 1), 4, observe=lambda s: (s[:, :, None] * s[:, None])[:, None])
    assert env.reset()[0].shape == env.observation_space.shape == (4, 1, 3, 3)
    policy = nn.GaussianPolicy(nn.Sequential((1, 3, 3), nn.Conv2d(2, 3), nn.Flatten()))
    assert rlt.OnPolicyRunner(env, policy, 5).collect().observations.shape == (5, 4, 1, 3, 3)


GOOD = {"reset": start, "step": drift, "action_space": ([0, 0], 1), "observe": look}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reset": lambda random, count: np.zeros(count)}, r"reset returns states of shape \(7,\).*\[count, width\]"),
        ({"reset": lambda random, count: np.zeros((7, 3))}, "reset returns states"),
        ({"reset": lambda random, count: np.arange(3.0 * count).reshape(count, 3)}, "reset gives an environment other"),
        ({"reset": lambda random, count: np.random.rand(count, 3)}, "reset draws from NumPy"),
        ({"step": lambda s, a, random: (s[:, :2], s[:, 0], s[:, 0] > 0)}, r"step returns states .*\[count, 3\]"),
        (
            {"step": lambda s, a, random: (s, s[:, 0] - a[:, :1], s[:, 0] > 0)},
            r"step returns rewards of shape \(7, 7\)",
        ),
        ({"step": lambda s, a, random: (s, s[:, 0], False)}, "step returns terminated"),
        ({"step": lambda s, a, random: (s, s[:, 0])}, "step returns a tuple"),
        (
            {"step": lambda s, a, random: (s, a[:, 0] - a.mean(), s[:, 0] > 0)},
            "step gives an environment other rewards",
        ),
        ({"step": lambda s, a, random: drift(s if s[0, 0] else -s, a, random)}, "np.where.*test_functional.py"),
        ({"observe": lambda states: states.T}, "observe returns observations"),
        ({"observe": lambda s: rlt.State(0).assign(1) or s}, "cannot be traced|cannot change"),
        ({"observe": 3}, "observe is 3"),
        ({"action_space": (1, 0)}, "action_space"),
        ({"action_space": 0}, "action_space"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_at_once(change, words):
    with pytest.raises((ValueError, TypeError), match=words):
        envs.Functional(**GOOD | change, num_envs=3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reset": lambda random, count: np.log(start(random, count))}, "reset gave -?(nan|inf) in the state"),
        ({"step": lambda s, a, random: (np.sqrt(s), s[:, 0], s[:, 0] > 9)}, "step gave -?nan in the state"),
        ({"step": lambda s, a, random: (s, 1 / s[:, 2], s[:, 0] > 9)}, "step gave inf in the reward of environment 0"),
        ({"observe": np.sqrt}, "observe gave -?nan in the observation"),
    ],
)
def test_a_nan_names_its_function(change, words):
    env = envs.Functional(**GOOD | change, num_envs=30, seed=0)
    with pytest.raises(ValueError, match=words):
        runner_on(env).collect()
    with pytest.raises(ValueError, match=words):
        env.reset(), env.step(np.zeros((30, 2)))
    with pytest.raises(ValueError, match="call reset"):
        env.step(np.zeros((30, 2)))
