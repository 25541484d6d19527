import gymnasium
import numpy as np
import pytest

from helpers import close, same
from objects.shared import small_runner
from rltools_py import envs


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pendulum_is_gymnasiums_with_twice_the_action(dtype, random):
    env, theirs = envs.Pendulum(19, dtype=dtype), gymnasium.make("Pendulum-v1").unwrapped
    env.reset(seed=0)
    for _ in range(150):
        states, actions = env.state.copy(), random.normal(0.5, 1, (19, 1))
        observations, rewards, *_ = env.step(actions)
        for index in range(19):
            theirs.state = states[index].astype(float)
            observation, reward, *_ = theirs.step(2 * actions[index])
            close([*observations[index], rewards[index]], [*observation, reward], 3e-6)


def test_pendulum_is_rl_tools_generic_one():
    runner, env = small_runner(log_std=-2), envs.Pendulum(36, dtype="float64")
    env.reset()
    for _ in range(5):
        data = runner.collect()
        (cos, sin, speed), goes_on = data.observations.T, data.truncated[:, 0] == 0
        env.state[:] = np.column_stack([np.arctan2(sin, cos) + 8 * np.pi, speed])
        observations, rewards, *_ = env.step(data.actions)
        close(observations[goes_on], data.all_observations[3:][goes_on], 1e-12)
        is_within = np.abs(data.actions[:, 0]) <= 1  # rl-tools' reward has the action before its clip
        close(rewards[is_within], data.rewards[is_within, 0], 1e-12)


def test_episodes_start_anywhere_and_follow_the_seed():
    env = envs.Pendulum(20_000)
    first, _ = env.reset(seed=1)
    for column, bound in zip(env.state.T, (np.pi, 1), strict=True):
        close(np.quantile(column / bound, [0, 0.25, 0.5, 0.75, 1]), [-1, -0.5, 0, 0.5, 1], 0.02)
    assert (env.reset()[0] != first).any()
    same(env.reset(seed=1)[0], first)
    same(envs.Pendulum(3, seed=1).reset()[0], first[:3])


def test_the_200th_step_is_truncated_and_starts_the_next_episode():
    env = envs.Pendulum(2)
    env.reset(seed=0)
    for _ in range(199):
        _, _, terminated, truncated, infos = env.step([[0], [0]])
        assert not terminated.any() and not truncated.any() and not infos
    env.state[:] = [0, 8]
    observations, _, terminated, truncated, infos = env.step([[0], [0]])
    assert truncated.dtype == bool and truncated.all() and infos["_final_obs"].all() and not terminated.any()
    close(infos["final_obs"][1], [np.cos(0.4), np.sin(0.4), 8])
    assert np.abs(observations[:, 2]).max() <= 1


def test_a_bad_step_changes_nothing():
    env = envs.Pendulum(2)
    with pytest.raises(ValueError, match="call reset first"):
        env.step([[0], [0]])
    env.reset()
    before = env.state.copy()
    with pytest.raises(ValueError, match="actions holds nan for environment 1"):
        env.step([[0], [np.nan]])
    with pytest.raises(ValueError, match=r"actions has shape \(1, 1\), expected \(2, 1\)"):
        env.step([[0]])
    same(env.state, before)
