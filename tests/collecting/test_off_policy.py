"""The off-policy runner, against plain loops."""

import copy
import pickle
import sys

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, same
from rltools_py import envs, nn


def steer(observations, gain):
    return gain * observations[:, 2:]


def runner_for(env, act, observed=3, **options):
    buffer = rlt.ReplayBuffer(observed, 1, 1000, num_envs=2, **options)
    return rlt.OffPolicyRunner(env, act, buffer, seed=0), buffer


class Counter(gymnasium.Env):
    """Observes its step, and ends at the third: by time-out if the action is 0."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, "float32"), {"count": 0}

    def step(self, action):
        self.count += 1
        ends = self.count == 3
        return np.full(1, self.count, "float32"), 2.0, ends and action == 1, ends and action == 0, {"count": self.count}


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
@pytest.mark.parametrize("wrap", [rlt.jit, lambda function: function])
def test_every_autoreset_mode_gives_true_final_observations_and_no_reset_row(mode, wrap):
    env = gymnasium.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
    runner, buffer = runner_for(env, wrap(lambda observations: np.arange(2)), 1)
    runner.collect(2)
    episodes = runner.collect(5 if mode.name == "NEXT_STEP" else 4)
    assert len(buffer) == 12 and episodes.infos == [{"count": 3}] * 4
    same([episodes.returns, episodes.lengths], [[6] * 4, [3] * 4])
    same(buffer.observations[:, :6, 0], [[0, 1, 2] * 2] * 2)
    same(buffer.next_observations[:, :6, 0], [[1, 2, 3] * 2] * 2)
    same([buffer.truncated[0, :6], buffer.terminated[1, :6]], [[0, 0, 1] * 2] * 2)
    same(buffer.actions[:, :6, 0], [[0] * 6, [1] * 6])


def test_a_native_loop_stores_pendulums_steps_with_or_without_jit():
    (native, buffer), (plain, other) = (runner_for(envs.Pendulum(2), act) for act in (rlt.jit(steer), steer))
    for gain in 0.5, -0.25:
        episodes, _ = native.collect(150, gain), plain.collect(150, gain)
    assert buffer == other and episodes.infos == [{}, {}]
    close(episodes.returns, buffer.rewards[:, :200].sum(1), 1e-4)
    same(buffer.actions[:, :150, 0], (0.5 * buffer.observations[:, :150, 2]).clip(-1, 1))
    theirs = gymnasium.make("Pendulum-v1").unwrapped
    for row in 0, 198, 199, 200, 299:
        cosine, sine, speed = buffer.observations[1, row]
        theirs.state = np.array([np.arctan2(sine, cosine), speed])
        reached, reward, *_ = theirs.step(2 * buffer.actions[1, row])
        close([*buffer.next_observations[1, row], buffer.rewards[1, row]], [*reached, reward], 1e-4)
        assert buffer.truncated[1, row] == (row == 199)


@pytest.mark.parametrize("act", [nn.SquashedGaussianPolicy(mlp(2)), rlt.jit(lambda observations: observations[:, :1])])
def test_a_native_loop_never_enters_the_interpreter_and_answers_ctrl_c(act, ctrl_c):
    runner, buffer = runner_for(envs.Pendulum(2), act)
    runner.collect(1)
    calls = {1: [], 300: []}
    for steps, events in calls.items():
        sys.setprofile(lambda *event, events=events: events.append(event[1]))
        runner.collect(steps)
        sys.setprofile(None)
    assert len(calls[300]) <= len(calls[1]) + 4
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        runner.collect(10**11)
    newest = (buffer.position - 1) % 500
    runner.collect(1)
    assert buffer.truncated[[0, 1], newest].all()


def loaded(parts, folder):
    rlt.save(folder / "file", parts=parts)
    return rlt.load(folder / "file")["parts"]


@pytest.mark.parametrize(
    "duplicate", [loaded, lambda x, _: copy.deepcopy(x), lambda x, _: pickle.loads(pickle.dumps(x))]
)
def test_a_policy_is_sampled_and_a_copy_goes_on_alike(duplicate, tmp_path):
    policy = nn.GaussianPolicy(mlp(), np.log(0.1))
    runner, buffer = runner_for(envs.Pendulum(2), policy)
    runner.collect(250)
    twin, twins_buffer = duplicate((runner, buffer), tmp_path)
    runner.collect(250), twin.collect(250)
    assert buffer == twins_buffer
    close((buffer.actions - policy(buffer.observations))[abs(buffer.actions) < 1].std(), 0.1, 0.01)


@pytest.mark.parametrize(
    ("name", "observed", "ends"), [("pendulum", 3, (-1, 1)), ("Pendulum-v1", 3, (-2, 2)), ("CartPole-v1", 4, (0, 1))]
)
def test_random_actions_cover_their_space(name, observed, ends):
    runner, buffer = runner_for(envs.make(name, 2), steer, observed)
    runner.collect(600, random=True)
    close([buffer.actions.min(), buffer.actions.max(), buffer.actions.mean()], [*ends, np.mean(ends)], 0.1)


def test_a_failed_collect_keeps_its_steps_so_far_and_the_next_starts_new_episodes():
    torques = iter([0, 0, 0, np.nan, 0])
    buffer = rlt.ReplayBuffer(3, 1, 10)
    runner = rlt.OffPolicyRunner(envs.Pendulum(1), lambda _: np.full((1, 1), next(torques)), buffer, seed=0)
    with pytest.raises(ValueError, match="finite"):
        runner.collect(5)
    assert len(buffer) == 3
    runner.collect(1)
    same(buffer.episode_starts[:4], [0, 0, 0, 3])


def test_a_critics_observation_is_stored_if_the_buffer_has_room():
    env = envs.Quadrotor(1)
    spec = envs.describe(env)
    buffer = rlt.ReplayBuffer(spec.observation_dim, spec.action_dim, 9, privileged_dim=spec.privileged_dim)
    rlt.OffPolicyRunner(env, steer, buffer, seed=0).collect(3, random=True)
    same(buffer.privileged[1:3], buffer.next_privileged[:2])
    assert buffer.privileged[:3].any(1).all()


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: runner_for(envs.Pendulum(3), steer), "num_envs"),
        (lambda: runner_for(envs.Pendulum(2), steer, 4), "observation_dim"),
        (lambda: runner_for(envs.Pendulum(2), steer, state_dim=2), "state_dim"),
        (lambda: runner_for(envs.Pendulum(2), nn.GaussianPolicy(mlp()), dtype="float64"), "float64"),
        (lambda: runner_for(envs.Pendulum(2), np.tanh)[0].collect(1), "shape"),
        (lambda: runner_for(envs.Pendulum(2), rlt.jit(np.tanh))[0].collect(1), "shape"),
        (lambda: runner_for(envs.Pendulum(2), rlt.jit(steer))[0].collect(1, np.nan), "finite"),
        (lambda: runner_for(envs.make("CartPole-v1", 2), lambda x: [0, 2], 4)[0].collect(1), "whole numbers"),
    ],
)
def test_parts_that_do_not_fit_are_refused(call, text):
    with pytest.raises(ValueError, match=text):
        call()


@pytest.mark.parametrize("way", ["python", "jit", "traced"])
def test_act_gets_normalized_observations_and_the_starts_and_the_buffer_raw_ones(way, tmp_path):
    normalizer, ages = rlt.RunningNormalizer(3), rlt.State(np.zeros(4, "float32"))
    normalizer.update(np.random.default_rng(0).normal(1, 3, (20, 3)))
    before, buffer = copy.deepcopy(normalizer), rlt.ReplayBuffer(3, 1, 48, num_envs=4)

    def act(observations, *, is_first):
        ages.assign(np.where(is_first, 0, ages.value + 1))
        return 0.1 * ages.value + 0.1 * observations[:, 0]

    act = act if way == "python" else rlt.jit(act)
    runner = rlt.OffPolicyRunner(
        envs.Pendulum(4, step_limit=5), act, buffer, normalizer=normalizer, extras=["is_first"]
    )
    (rlt.jit(runner.collect) if way == "traced" else runner.collect)(12)
    close(buffer.actions[..., 0], 0.1 * (np.arange(12) % 5) + 0.1 * before.normalize(buffer.observations)[..., 0])
    for seen in buffer.observations, buffer.next_observations:
        close(np.hypot(seen[..., 0], seen[..., 1]), np.ones((4, 12)))
    before.update(buffer.observations)
    close(normalizer.mean, before.mean), close(normalizer.std, before.std)
    rlt.save(tmp_path / "file", runner=runner, buffer=buffer)
    loaded, kept = rlt.load(tmp_path / "file", act=act), ages.value.copy()
    runner.collect(3), ages.assign(kept), loaded["runner"].collect(3)
    assert loaded["buffer"] == buffer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extras": ["mask"]}, "environment has none"),
        ({"extras": ["time"]}, "a name in extras"),
        ({"extras": "mask"}, "a list of names"),
        ({"normalizer": rlt.RunningNormalizer(2)}, "width 2"),
        ({"normalizer": rlt.RunningNormalizer(3, dtype="float64")}, "expected float32"),
        ({"mask_key": "legal"}, "None for a native environment"),
    ],
)
def test_options_that_do_not_fit_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rlt.OffPolicyRunner(envs.Pendulum(1), np.zeros_like, rlt.ReplayBuffer(3, 1, 9), **options)
