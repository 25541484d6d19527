import importlib.resources

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from helpers import python
from rltools_py import envs
from rltools_py.integrations.gymnasium import Env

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


@pytest.mark.parametrize(
    "start",
    [
        "import gymnasium, rltools_py",
        "import rltools_py, gymnasium, rltools_py.integrations.gymnasium",
        "import rltools_py; rltools_py.envs.make('rltools_py/Pendulum-v0', 2); import gymnasium",
    ],
)
def test_the_ids_are_registered_once(start):
    assert not python(f"{start}; gymnasium.make('rltools_py/Pendulum-v0')").stderr


def test_a_native_environment_has_spaces_and_takes_gymnasiums_wrappers():
    native = envs.Pendulum(3, dtype="float64")
    assert native.single_action_space == gymnasium.spaces.Box(-1, 1, (1,), np.float64)
    assert native.observation_space == gymnasium.vector.utils.batch_space(native.single_observation_space, 3)
    wrapped = gymnasium.wrappers.vector.TransformReward(native.to_gymnasium(), lambda rewards: -rewards)
    wrapped.reset(seed=0)
    observations, rewards, *_ = wrapped.step(native.action_space.sample())
    assert (rewards > 0).all() and np.array_equal(observations[:, 2], native.state[:, 1])
    with pytest.raises(ValueError, match="num_envs=1"):
        Env(native)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_a_users_own_environment_passes_the_checker():
    header = importlib.resources.files("rltools_py.examples") / "point_mass.h"
    check_env(Env(envs.Custom(str(header), "example::PointMass", 1)), skip_render_check=True)
