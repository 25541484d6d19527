import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rltools_py.integrations.gymnasium  # noqa: F401
from rltools_py import envs

NAMES = ["Pendulum", "Acrobot", "Reacher", "Flag", "Memory", "Quadrotor", "Bottleneck"]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(f"rltools_py/{name}-v0").unwrapped)


@pytest.mark.parametrize("name", NAMES)
def test_the_vector_form_is_the_native_environment(name):
    env, native = gymnasium.make_vec(f"rltools_py/{name}-v0", 3), getattr(envs, name)(3)
    assert np.array_equal(env.reset(seed=1)[0], native.reset(seed=1)[0])
    actions = env.action_space.sample()
    observations = env.step(actions)[0]
    assert observations in env.observation_space and np.array_equal(observations, native.step(actions)[0])


def test_the_single_form_ends_on_the_final_observation():
    env, native = gymnasium.make("rltools_py/Pendulum-v0"), envs.Pendulum(1)
    env.reset(seed=0), native.reset(seed=0)
    for step in range(1, 201):
        observation, _, terminated, truncated, _ = env.step(np.ones(1, "float32"))
        infos = native.step([[1]])[-1]
        assert (terminated, truncated) == (False, step == 200)
    assert np.array_equal(observation, infos["final_obs"][0])
