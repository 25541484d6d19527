import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rltools_py as rlt
from helpers import close, mlp, same
from rltools_py import envs, nn

BOX = spaces.Box(-np.inf, np.inf, (2,), np.float64)


class Counter(gymnasium.Env):
    """Shows (episode, step) in one array that it reuses. Even episodes terminate and odd ones time out."""

    observation_space, action_space = BOX, spaces.Box(-0.1, 0.1, (1,), np.float64)

    def __init__(self, length=3, fault=None, resets_in_place=True):
        self.resets_in_place = resets_in_place
        self.length, self.fault, self.shown, self.actions = length, fault, np.array([-1.0, 0]), []

    def reset(self, *, seed=None, options=None):
        self.shown = self.shown if self.resets_in_place else self.shown.copy()
        self.shown[:] = self.shown[0] + 1, 0
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.shown[1] += 1
        over, even = self.shown[1] == self.length, self.shown[0] % 2 == 0
        if self.fault and len(self.actions) == 2:
            return self.fault(self.shown)
        return self.shown, 1.0, over and even, over and not even, {}


def counters(mode, *lengths, kind=SyncVectorEnv, **options):
    # In same-step mode Gymnasium itself keeps the final observation uncopied across the reset.
    make = functools.partial(Counter, resets_in_place=mode != AutoresetMode.SAME_STEP)
    return kind([functools.partial(make, length) for length in lengths], autoreset_mode=mode, copy=False, **options)


def blind():
    return nn.GaussianPolicy(lambda x: np.zeros(len(x)), log_std=2.0)


def without_metadata(mode):
    class ThirdParty:
        def __init__(self, env):
            self.step, self.reset, self.num_envs = env.step, env.reset, env.num_envs
            self.single_observation_space, self.single_action_space = BOX, Counter.action_space

    return ThirdParty(counters(mode, 3, 2))


MAKERS = {
    **{mode.value: functools.partial(counters, mode, 3, 2) for mode in AutoresetMode},
    **{f"async {m.value}": functools.partial(counters, m, 3, 2, kind=AsyncVectorEnv) for m in AutoresetMode},
    "next-step, undeclared": functools.partial(without_metadata, AutoresetMode.NEXT_STEP),
    "same-step, undeclared": functools.partial(without_metadata, AutoresetMode.SAME_STEP),
    "single": Counter,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_every_autoreset_mode_gives_the_same_episodes_statistics_and_advantages(kind):
    env, policy = MAKERS[kind](), blind()
    runner = rlt.OnPolicyRunner(env, policy, 8, critic=lambda x: 10 * x[:, 1], seed=0)
    first, second = runner.collect().copy(), runner.collect()
    real = first.valid[:, 0]
    same(first.observations[real, 0][:6], [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]])
    flags = [getattr(first, name)[real, 0][:6] for name in ("reset", "terminated", "truncated")]
    same(flags, [[1, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]])
    same(first.final_observations[real, 0][:6], [[0, 0], [0, 0], [0, 3], [0, 0], [0, 0], [1, 3]])
    same(first.gae(0.5, 1)[0][real, 0][:6], [1.75, -8.5, -19, 5.5, -1, -4])
    for rollout in (first, second):
        same(rollout.episode_returns, rollout.episode_lengths)
        assert set(rollout.episode_lengths) == ({3} if kind == "single" else {2, 3})
        assert not rollout.reset[~rollout.valid].any() and np.abs(rollout.actions).max() > 1

    normalizer = rlt.RunningNormalizer(2)
    rollout = rlt.OnPolicyRunner(env, policy, 24, normalizer=normalizer).collect()
    assert normalizer.count == rollout.valid.sum() and normalizer.mean[1] < 1.001
    close(normalizer.mean, rollout.observations[rollout.valid].mean(0))
    same(rlt.evaluate(env, policy, 5), [3] * 5 if kind == "single" else [3, 2, 3, 2, 3])
    assert runner.collect().reset[0].all()  # others have used its environments meanwhile
    getattr(env, "close", tuple)()


class Mixed(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 9, (2, 2), np.uint8), kind=spaces.Discrete(3, start=5), secret=BOX
    )
    action_space = spaces.Discrete(4, start=-1)

    def reset(self, *, seed=None, options=None):
        return {"image": np.uint8([[1, 2], [3, 4]]), "kind": 5, "secret": np.zeros(2)}, {}

    def step(self, action):
        return (
            {"image": np.zeros((2, 2), np.uint8), "kind": 7, "secret": np.array([8.0, 9])},
            float(action),
            False,
            True,
            {},
        )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_dict_observations_are_flattened_and_a_key_can_be_the_critics(mode):
    env, policy = SyncVectorEnv([Mixed] * 2, autoreset_mode=mode), nn.CategoricalPolicy(lambda x: x[:, :4] / 4)
    spec = envs.describe(env, privileged_key="secret")
    assert (spec.observation_dim, spec.critic_dim, spec.action_dim, spec.discrete) == (7, 2, 4, True)
    rollout = rlt.OnPolicyRunner(env, policy, 400, critic=lambda x: x.sum(1), privileged_key="secret", seed=0).collect()
    same([rollout.observations[0, 1], rollout.final_observations[0, 1]], [[1, 2, 3, 4, 1, 0, 0], [0] * 6 + [1]])
    assert rollout.final_values[0, 1] == 17 and rollout.privileged.shape == (400, 2, 2)
    chosen, chances = rollout.actions[rollout.valid], np.exp(np.arange(4) / 4) / np.exp(np.arange(4) / 4).sum()
    assert chosen.dtype == "int64"
    same(rollout.rewards[rollout.valid], chosen - 1)
    close(rollout.log_probs[rollout.valid], np.log(chances)[chosen])
    close(np.bincount(chosen) / len(chosen), chances, 0.06)
    same(rlt.evaluate(env, policy, 2, privileged_key="secret"), [2, 2])


def fail(_):
    raise ZeroDivisionError("boom")


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (fail, ZeroDivisionError),
        (lambda shown: (shown, np.nan, False, False, {}), ValueError),
        (lambda shown: (shown * np.nan, 0.0, False, False, {}), ValueError),
        (lambda shown: (shown * np.nan, 0.0, True, False, {}), ValueError),
        (lambda shown: (np.zeros(5), 0.0, False, False, {}), ValueError),
    ],
)
def test_a_fault_names_its_environment_and_step_and_the_runner_goes_on(fault, error):
    env = SyncVectorEnv([Counter, functools.partial(Counter, fault=fault)], autoreset_mode=AutoresetMode.SAME_STEP)
    runner = rlt.OnPolicyRunner(env, blind(), 6)
    with pytest.raises(error, match="environment 1 at step 1"):
        runner.collect()
    same(runner.collect().episode_lengths, [3] * 4)


@pytest.mark.parametrize(("model", "error"), [(fail, ZeroDivisionError), (lambda x: x, ValueError)])
def test_a_fault_of_the_policy_names_its_step(model, error):
    with pytest.raises(error, match="at step 0"):
        rlt.OnPolicyRunner(counters(AutoresetMode.NEXT_STEP, 3, 3), nn.GaussianPolicy(model), 2).collect()


def test_a_seed_repeats_a_rollout():
    policy = nn.GaussianPolicy(mlp())
    runners = (rlt.OnPolicyRunner(gymnasium.make_vec("Pendulum-v1", 2), policy, 210, seed=4) for _ in range(2))
    same(*(runner.collect().observations for runner in runners))


@pytest.mark.unsanitized
def test_envpool():
    env = pytest.importorskip("envpool").make("CartPole-v1", env_type="gymnasium", num_envs=3)
    rollout = rlt.OnPolicyRunner(env, nn.CategoricalPolicy(nn.MLP(4, [64, 64], 2)), 200).collect()
    same(rollout.episode_returns, rollout.episode_lengths)
    same(~rollout.valid[1:], rollout.terminated[:-1] == 1)
    assert len(rollout.episode_lengths) > 10


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"observation_space": spaces.Sequence(BOX)}, {}, "observation space is Sequence"),
        ({"observation_space": spaces.Dict(a=spaces.Text(3))}, {}, r"observation\['a'\] space is Text"),
        ({"action_space": spaces.Text(2)}, {}, "action space is Text"),
        ({"action_space": spaces.Discrete(2)}, {}, "expected a CategoricalPolicy"),
        ({}, {"step_limit": 5}, "step_limit"),
        ({}, {"privileged_key": "secret"}, "not a Dict"),
    ],
)
def test_what_does_not_fit_is_named(changes, options, message):
    with pytest.raises(ValueError, match=message):
        rlt.OnPolicyRunner(type("Changed", (Counter,), changes)(), blind(), 1, **options)
