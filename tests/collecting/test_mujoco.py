import copy
import ctypes.util
import os
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rltools_py as rlt
from helpers import close, python, same
from optional import mujoco
from rltools_py import envs, nn

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")
TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
SLIDER = """
<mujoco>{}
  <worldbody><body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body></worldbody>
  <actuator><motor joint="x" {}/></actuator>
</mujoco>
"""


@pytest.fixture(autouse=True)
def leaves_no_file(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    yield
    assert not list((tmp_path / "here").iterdir())


def gymnasiums(*arguments):
    assert not os.listdir()
    env = gymnasium.make(*arguments)
    Path("MUJOCO_LOG.TXT").unlink(missing_ok=True)  # which its HalfCheetah writes
    return env


def travel(before, actions, after):
    return after.xpos[:, 1, 0] - before.xpos[:, 1, 0] + after.subtree_linvel[:, 1, 0] + after.time - actions[:, 0]


def slider(folder, count=2, options="", motor='ctrlrange="-3 5"', **functions):
    (folder / "slider.xml").write_text(SLIDER.format(options, motor))
    return envs.MuJoCo(folder / "slider.xml", count, **{"reward": travel} | functions)


@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_gymnasiums_from_the_same_state(name, random):
    ours, theirs = envs.MuJoCo(name, 1, dtype="float64", seed=0, step_limit=150), gymnasiums(name, 150)
    observations, ends = ours.reset()[0], set()
    close(ours.single_action_space.high, theirs.action_space.high, 1e-7)
    for _ in range(4):
        theirs.reset()
        mujoco.mj_resetData(theirs.unwrapped.model, theirs.unwrapped.data)
        theirs.unwrapped.set_state(ours.qpos[0], ours.qvel[0])
        close(observations[0], theirs.unwrapped._get_obs(), 1e-12)
        ended = False
        while not ended:
            action = random.uniform(-1, 1, ours.action_dim) * ours.single_action_space.high
            observation, reward, *flags, _ = theirs.step(action)
            observations, rewards, terminated, truncated, infos = ours.step([action])
            close(infos.get("final_obs", observations)[0], observation, 1e-10), close(rewards[0], reward, 1e-9)
            assert [terminated[0], truncated[0]] == flags
            ended = any(flags)
        ends.add(flags[0])
    assert (True in ends) == (name != "HalfCheetah-v5")


@pytest.mark.parametrize("name", TASKS)
def test_a_task_starts_as_gymnasiums_and_passes_its_checker(name):
    ours, theirs = envs.make(f"mujoco/{name}", 500), gymnasiums(name).unwrapped
    ours.reset(seed=0)
    states = np.array([(theirs.reset(seed=seed), theirs.state_vector())[1] for seed in range(500)])
    own = np.hstack([ours.qpos, ours.qvel])
    (
        close((own.mean(0) - states.mean(0)) / states.std(0), 0 * own[0], 0.3),
        close(own.std(0) / states.std(0), 1 + 0 * own[0], 0.1),
    )
    check_env(gymnasium.make(f"rltools_py/{name}").unwrapped, skip_render_check=True)


def runner_on(env):
    return rlt.OnPolicyRunner(
        env, nn.GaussianPolicy(nn.MLP(env.observation_dim, [8], env.action_dim, seed=0)), 30, seed=0
    )


@pytest.mark.parametrize("name", ["Ant-v5", "Hopper-v5"])
def test_it_resumes_exactly_on_any_number_of_threads(name, tmp_path):
    runner = runner_on(envs.MuJoCo(name, 5))
    runner.collect()
    rlt.save(tmp_path / "file", runner=runner)
    twins = rlt.load(tmp_path / "file")["runner"], pickle.loads(pickle.dumps(runner)), copy.deepcopy(runner)
    expected = runner.collect()
    try:
        for threads, twin in enumerate(twins, 1):
            rlt.set_num_threads(threads)
            rollout = twin.collect()
            same(rollout.observations, expected.observations), same(rollout.rewards, expected.rewards)
    finally:
        rlt.set_num_threads(1)


def test_any_file_works_with_its_functions(tmp_path):
    functions = {
        "observe": lambda data: np.stack([data.qvel[:, 0], data.time], -1),
        "terminated": lambda data: data.qvel[:, 0] > 1.1,
        "reset": lambda random, qpos, qvel: (qpos + random.uniform(1, 2, qpos.shape), qvel + 1),
    }
    env = slider(tmp_path, frame_skip=10, dtype="float64", **functions)
    same(env.reset()[0], [[1, 0], [1, 0]])
    assert env.single_action_space == gymnasium.spaces.Box(-3, 5, dtype=float) and (env.qpos >= 1).all()
    observations, rewards, *_ = env.step([[100], [-2]])
    close(observations, [[1.05, 0.02], [0.98, 0.02]], 1e-12)
    gain = np.array([2.5, -1]) * 0.002  # in speed, at each of the nine steps that the derived fields have seen
    close(rewards, 0.002 * (9 + 45 * gain) + (1 + 9 * gain) + 0.02 - [5, -2], 1e-12)
    rlt.save(tmp_path / "file", env=env)
    twin = rlt.load(tmp_path / "file", env=slider(tmp_path, frame_skip=10, **functions))["env"]
    for each in (env, twin):
        assert [each.step([[4], [4]])[2].tolist() for _ in range(2)] == [[False, False], [True, False]]
    same(env.qpos, twin.qpos)
    env.set_state([[7], [8]], [[0], [0]])
    close(env.step([[0], [0]])[1], [0.02, 0.02], 1e-12), same(env.qpos, [[7], [8]])


def test_it_serves_the_off_policy_runner_and_evaluate(tmp_path):
    env, buffer = slider(tmp_path, step_limit=10), rlt.ReplayBuffer(2, 1, 200, num_envs=2)
    policy = nn.SquashedGaussianPolicy(nn.MLP(2, [], 2), bounds=(-3, 5))
    same(rlt.OffPolicyRunner(env, policy, buffer, seed=0).collect(100, random=True).lengths, [10] * 20)
    assert -3 < buffer.actions.min() < -2.5 and 4.5 < buffer.actions.max() < 5
    assert len(set(rlt.evaluate(env, policy, 4))) == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_an_unstable_simulation_is_an_error_each_time(threads, tmp_path, capfd):
    env = slider(tmp_path, 40, motor='gear="1e13"', frame_skip=5)
    rlt.set_num_threads(threads)
    try:
        for _ in range(2):
            env.reset()
            with pytest.raises(ValueError, match=r"environment 33.*unstable"):
                env.step(np.arange(40)[:, None] >= 33)
        with pytest.raises(ValueError, match="unstable"):
            runner_on(env).collect()
    finally:
        rlt.set_num_threads(1)
    env.reset()
    assert not env.step(np.zeros((40, 1)))[0].any() and capfd.readouterr() == ("", "")


def test_an_error_of_mujocos_is_no_exit(tmp_path):
    def fail(model, data):
        raise RuntimeError("from a callback")

    env = slider(tmp_path, 40)
    env.reset()
    mujoco.set_mjcb_control(fail)
    try:
        with pytest.raises(RuntimeError, match="from a callback"):
            env.step(np.zeros((40, 1)))
    finally:
        mujoco.set_mjcb_control(None)


def test_what_does_not_fit_is_refused(tmp_path, monkeypatch):
    for change, error, words in [
        ({"options": "<nonsense/>"}, ValueError, "not a model.*"),
        ({"options": '<option><flag sleep="enable"/></option>'}, ValueError, "sleep"),
        ({"reward": lambda before, actions, after: after.qpos}, ValueError, "reward returns rewards of shape"),
        ({"observe": lambda data: data.efc_force}, AttributeError, "data.efc_force"),
        ({"reset": lambda random, qpos, qvel: qpos}, ValueError, "reset returns"),
        ({"observe": lambda data: np.log(data.qpos)}, ValueError, "observe gave -inf"),
        ({"reward": None}, ValueError, "Hopper-v5"),
    ]:
        with pytest.raises(error, match=words):
            slider(tmp_path, **change).reset()
    with pytest.raises(FileNotFoundError):
        envs.MuJoCo("absent.xml", 1, reward=travel)
    with pytest.raises(ValueError, match="its own functions"):
        envs.MuJoCo("Ant-v5", 1, reward=travel)
    monkeypatch.setattr(mujoco, "mj_version", lambda: 337)
    with pytest.raises(ImportError, match="does not fit"):
        envs.MuJoCo("Ant-v5", 1)


def test_the_package_works_without_mujoco():
    code = """
        import sys
        sys.modules["mujoco"] = None
        from rltools_py import envs
        envs.make("cartpole", 2).reset()
        envs.make("mujoco/Ant-v5", 2)
    """
    assert "extra 'mujoco'" in python(code, check=False).stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize("library", ["osmesa", "disable"])
def test_it_renders_where_mujoco_can_and_says_so_elsewhere(library):
    if library == "osmesa" and not ctypes.util.find_library("OSMesa"):
        pytest.skip("OSMesa is not installed")
    code = """
        import gymnasium, rltools_py
        env = gymnasium.make("rltools_py/Hopper-v5", render_mode="rgb_array")
        env.reset(seed=0)
        first = env.render()
        for _ in range(5):
            env.step([1, 1, 1])
        print(first.shape, (env.render() != first).any())
    """
    done = python(code, check=False, MUJOCO_GL=library)
    assert "(240, 320, 3) True" in done.stdout if library == "osmesa" else "cannot render here" in done.stderr


@pytest.mark.unsanitized
def test_the_locomotion_example_draws_its_robot():
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("OSMesa is not installed")
    code = """
        import copy, numpy as np
        from rltools_py.examples import locomotion
        from rltools_py.integrations.gymnasium import Env
        native = locomotion.Task(locomotion.Config()).make(1)
        env = Env(native, render_mode="rgb_array")
        env.reset(seed=0)
        first = env.render()
        env.step(np.ones(12))
        print(first.shape, (env.render() != first).any(), copy.deepcopy(native).num_envs)
    """
    done = python(code, MUJOCO_GL="osmesa")
    assert "(240, 320, 3) True 1" in done.stdout and "Exception" not in done.stderr
