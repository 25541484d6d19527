"""Where the runner and `evaluate` meet Gymnasium's wrappers, modes and processes."""

import copy
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

import rltools_py as rlt
import rltools_py.integrations.gymnasium
from helpers import close, mlp, same
from rltools_py import envs, nn


def pendulums(count=2, mode=AutoresetMode.SAME_STEP, kind="sync"):
    return gymnasium.make_vec("Pendulum-v1", count, kind, {"autoreset_mode": mode}, max_episode_steps=3)


def runner_on(env, steps=4):
    return rlt.OnPolicyRunner(env, nn.GaussianPolicy(mlp()), steps, seed=0)


class Unhashable(gymnasium.Wrapper):
    __hash__ = None


@pytest.mark.parametrize(
    "make",
    [
        lambda: (env := pendulums(), env),
        lambda: (env := pendulums(), wrappers.RecordEpisodeStatistics(env)),
        lambda: (env := pendulums(), env.envs[1]),
        lambda: (env := Unhashable(gymnasium.make("Pendulum-v1", max_episode_steps=3)), env),
        lambda: (env := envs.Pendulum(2, step_limit=3).to_gymnasium(), env),
    ],
)
def test_training_goes_on_with_new_starts_after_each_evaluation(make):
    trained, scored = make()
    runner, starts = runner_on(trained), set()
    for _ in range(4):
        rollout = runner.collect()
        assert rollout.reset[0].all()
        starts.add(rollout.observations[0].tobytes())
        rlt.evaluate(scored, nn.GaussianPolicy(mlp()), 2, seed=1)
    assert len(starts) == 4


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_evaluate_puts_the_random_stream_back_for_a_loop_of_ones_own(kind):
    env, twin = pendulums(kind=kind), pendulums()
    env.reset(seed=5), twin.reset(seed=5)
    rlt.evaluate(env, nn.GaussianPolicy(mlp()), 2, seed=1)
    same(env.reset()[0], twin.reset()[0])
    env.close()


def test_nan_logits_are_no_action():
    policy = nn.CategoricalPolicy(lambda x: np.full((len(x), 2), np.nan))
    with pytest.raises(ValueError, match="action of environment 0 at step 0"):
        rlt.evaluate(envs.make("CartPole-v1", 1), policy, 1)
    with pytest.raises(ValueError, match="NaN"):
        policy(np.zeros(4))


def test_a_squashed_policy_is_scored_in_its_bounds_and_warns_without_them():
    model = mlp(2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        bounded = rlt.evaluate(pendulums(), nn.SquashedGaussianPolicy(model, bounds=(-2, 2)), 2, seed=0)
        rlt.evaluate(envs.Pendulum(1), nn.SquashedGaussianPolicy(model), 1)
    close(bounded, rlt.evaluate(pendulums(), nn.GaussianPolicy(lambda x: 2 * np.tanh(model(x)[:, :1])), 2, seed=0))
    with pytest.warns(UserWarning, match="bounds="):
        rlt.evaluate(pendulums(), nn.SquashedGaussianPolicy(model), 2)


@pytest.mark.parametrize("limit", [None, 7, 230])
def test_gymnasiums_step_limit_holds_above_and_below_ours(limit):
    options = {"max_episode_steps": limit} if limit else {}
    single, vector = (
        gymnasium.make("rltools_py/Pendulum-v0", **options),
        gymnasium.make_vec("rltools_py/Pendulum-v0", **options),
    )
    single.reset(), vector.reset()
    for truncated in ([single.step([0.0])[3] for _ in range(231)], [vector.step([[0.0]])[3][0] for _ in range(231)]):
        assert truncated.index(True) + 1 == (limit or 200)


def test_frames_show_the_state():
    env = gymnasium.wrappers.RenderCollection(gymnasium.make("rltools_py/Pendulum-v0", render_mode="rgb_array"))
    cosine, sine, _ = env.reset(seed=3)[0]
    (frame,) = env.render()
    rows, columns = np.nonzero(frame[..., 1] < 255)
    close([64 - rows.mean(), 64 - columns.mean()] / np.float64(25.6), [cosine, sine], 0.1)
    vector = gymnasium.make_vec("rltools_py/Reacher-v0", 2, render_mode="rgb_array")
    vector.reset(seed=0)
    assert (vector.render()[0] != vector.render()[1]).any()


@pytest.mark.parametrize("name", ["Pendulum", "Quadrotor"])
def test_next_step_mode_is_gymnasiums_own_on_the_same_episodes(name):
    made = [
        gymnasium.make_vec(f"rltools_py/{name}-v0", 3, autoreset_mode=m, max_episode_steps=3)
        for m in ("next_step", "SameStep")
    ]
    actions, (first, _) = np.full(made[0].action_space.shape, 0.3), made[0].reset(seed=0)
    same(first, made[1].reset(seed=0)[0])
    for _ in range(2):
        for _ in range(3):
            ours, theirs = made[0].step(actions), made[1].step(actions)
            same(ours[1:4], theirs[1:4])
        same(ours[0], np.stack(theirs[4]["final_obs"]))
        observations, rewards, terminated, truncated, infos = made[0].step(-actions)
        same(observations, theirs[0])
        same(infos.get("privileged"), theirs[4].get("privileged"))
        assert not (rewards.any() or terminated.any() or truncated.any())
    wrapped = wrappers.NormalizeObservation(wrappers.FlattenObservation(made[0]))
    assert wrapped.reset()[0].shape == first.shape


def test_actions_have_a_discrete_spaces_dtype():
    env, seen = gymnasium.make("CartPole-v1"), []
    space = gymnasium.spaces.Discrete(2, start=3, dtype=np.uint8)
    env = gymnasium.wrappers.TransformAction(env, lambda action: seen.append(action) or int(action) - 3, space)
    rlt.OnPolicyRunner(env, nn.CategoricalPolicy(nn.MLP(4, [], 2)), 9, seed=0).collect()
    assert {action.dtype for action in seen} == {np.dtype("uint8")} and {*map(int, seen)} == {3, 4}


class Older(gymnasium.vector.VectorWrapper):
    """Same-step, with the final observation under another key, and perhaps with no mode declared."""

    def __init__(self, key, declared):
        super().__init__(pendulums())
        self.key, self.metadata = key, {"autoreset_mode": AutoresetMode.SAME_STEP} if declared else {}

    unwrapped = property(lambda self: self)

    def step(self, actions):
        *results, infos = self.env.step(actions)
        return *results, {self.key: infos["final_obs"]} if "final_obs" in infos else {}


@pytest.mark.parametrize(
    "make", [lambda: Older("final_observation", False), lambda: wrappers.DictInfoToList(pendulums())]
)
def test_other_forms_of_the_final_observation_give_the_same_rollout(make):
    rollout, expected = runner_on(make(), 8).collect(), runner_on(pendulums(), 8).collect()
    assert rollout.valid.all()
    same(rollout.final_observations, expected.final_observations)


def test_a_missing_final_observation_is_named():
    with pytest.raises(ValueError, match="no 'final_obs' for environment 0"):
        runner_on(Older("other", True)).collect()


@pytest.mark.parametrize("heard", [0, 1])
def test_an_async_environment_that_was_interrupted_collects_again(heard):
    env = pendulums(kind="async")
    runner = runner_on(env)

    def interrupted():
        for pipe in env.parent_pipes[:heard]:
            pipe.recv()
        raise KeyboardInterrupt

    env.step_wait = interrupted
    with pytest.raises(KeyboardInterrupt):
        runner.collect()
    del env.step_wait
    same(runner.collect().reset[:, 0], [1, 0, 0, 1])
    env.close()


class Rebuilt(gymnasium.envs.classic_control.PendulumEnv, gymnasium.utils.EzPickle):
    """Copies itself as Gymnasium's MuJoCo environments do."""

    def __init__(self):
        super().__init__()
        gymnasium.utils.EzPickle.__init__(self)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda runner: pickle.loads(pickle.dumps(runner))])
def test_a_copy_goes_on_in_mid_episode_only_if_its_simulator_does(duplicate, monkeypatch):
    monkeypatch.setattr(Rebuilt, "__module__", "helpers")
    monkeypatch.setattr("helpers.Rebuilt", Rebuilt, raising=False)
    whole, rebuilt = (runner_on(gymnasium.vector.SyncVectorEnv([kind])) for kind in (PendulumEnv, Rebuilt))
    whole.collect(), rebuilt.collect()
    same(duplicate(whole).collect().observations, whole.collect().observations)
    assert duplicate(rebuilt).collect().reset[0].all() and not rebuilt.collect().reset.any()


def in_two_threads(*calls):
    pool = ThreadPoolExecutor(2)
    futures = [pool.submit(call) for call in calls]
    pool.shutdown(wait=False)
    return [future.exception(60) for future in futures]


def test_self_play_in_two_threads_does_not_deadlock():
    policies, both = [nn.GaussianPolicy(mlp(seed=seed)) for seed in range(2)], threading.Barrier(2, timeout=30)

    def against(opponent):
        def play(action):
            both.wait()
            return opponent.sample(np.zeros(3))[0] + action

        env = gymnasium.make("Pendulum-v1")
        return gymnasium.wrappers.TransformAction(env, play, env.action_space)

    runners = [rlt.OnPolicyRunner(against(other), own, 5) for own, other in (policies, policies[::-1])]
    assert in_two_threads(*(runner.collect for runner in runners)) == [None, None]


def test_callbacks_that_wait_for_each_other_get_an_error():
    buffers, both = [rlt.ReplayBuffer(1, 1, 2) for _ in range(2)], threading.Barrier(2, timeout=30)

    def relabel(own, other):
        own.add([0], [0], 0, [0], False)
        return lambda: own.recalculate_rewards(lambda *_: [both.wait() + len(other)])

    errors = in_two_threads(relabel(*buffers), relabel(*buffers[::-1]))
    assert sorted(type(error).__name__ for error in errors) == ["NoneType", "ValueError"]
