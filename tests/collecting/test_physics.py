import copy

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from optional import mujoco
from rltools_py import envs, nn

BALL = """<mujoco>{}<worldbody><geom type="plane" size="5 5 1"/>
  <body pos="0 0 0.099"><freejoint/><geom size="0.1" mass="1.2"/>
    <body pos="0.1 0 0.1"><joint name="arm" axis="0 1 0"/><geom size="0.03" pos="0.1 0 0"/></body></body>
  </worldbody><actuator><intvelocity joint="arm" actrange="-1 1" ctrlrange="-2 2" kp="0.1"/></actuator>
  <keyframe><key name="up" qpos="0 0 0.099 1 0 0 0 0.5" act="0.5"/></keyframe></mujoco>"""


def ball(options=""):
    return mujoco.MjModel.from_xml_string(BALL.format(options))


@pytest.mark.parametrize("threads", [1, 3])
def test_each_environment_is_mj_step_on_its_own_model(threads, random):
    physics, critic = envs.Physics(ball(), vary=["body_mass", "geom_friction"]), nn.MLP(8, [], 1)

    def reset(random, count):
        data = physics.start(count, keyframe="up")
        data.model.body_mass[:, 1] *= random.uniform(0.5, 2, count)
        return {"data": physics.forward(data)}

    def step(states, actions, random):
        data, height = states["data"], states["data"].xpos[:, 2, 2]
        data.ctrl[...] = actions
        data.qvel[:, 0] += 0.1
        data = physics.step(data, 3)
        return {"data": data}, height + 0 * critic(data.qpos)[:, 0], data.unstable

    env = envs.Functional(reset, step, (-1, 1), 40, observe=lambda s: s["data"].cfrc_ext[:, 1], seed=0)
    env.reset()
    actions, own = random.uniform(-1, 1, (5, 40, 1)).astype("float32"), env.state["data"]
    rlt.set_num_threads(threads)
    try:
        env = [(env.step(row), copy.deepcopy(env))[1] for row in actions[:2]][-1]
        seen = [env.step(row)[0] for row in actions[2:]][-1]
    finally:
        rlt.set_num_threads(1)
    assert hasattr(own, "xpos") and not hasattr(own, "xmat") and len(set(own.model.body_mass[:, 1])) == 40
    for index in range(40):
        model = ball()
        model.body_mass, data = own.model.body_mass[index], mujoco.MjData(model)
        mujoco.mj_setConst(model, data), mujoco.mj_resetDataKeyframe(model, data, 0), mujoco.mj_forward(model, data)
        for row in actions:
            data.ctrl, data.qvel[0] = row[index], data.qvel[0] + 0.1
            mujoco.mj_step(model, data, 3)
        mujoco.mj_rnePostConstraint(model, data)
        same(env.state["data"].qpos[index], data.qpos), same(seen[index], data.cfrc_ext[1].astype("float32"))


def test_it_is_the_same_in_jit_and_an_unstable_simulation_stays():
    physics, model = envs.Physics(ball()), nn.MLP(8, [], 1)
    data = physics.start(3, "up")
    data.qvel[:, 0] = [0.1, 1e12, 0.3]

    def run(data):
        data = rlt.scan(lambda data, _: (physics.step(data, 2), None), data, length=3)[0]
        return data, model(data.qpos)

    plain, traced = run(data)[0], rlt.jit(run)(data)[0]
    for name in ("qpos", "xpos", "unstable"):
        same(getattr(plain, name), getattr(traced, name))
    same(plain.unstable, [False, True, False]), same(plain.qvel[1], data.qvel[1]), close(plain.time, [0.012, 0, 0.012])


@pytest.mark.parametrize("name", ["nbody", "geom_size", "body_parentid", "dof_M0", "nonsense"])
def test_what_cannot_vary_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} cannot be varied"):
        envs.Physics(ball(), vary=[name])


def test_ipc_contact_is_refused():
    flex = '<flexcomp name="f" count="2 2 1" spacing="1 1 1" dim="2"><edge equality="true"/></flexcomp>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{flex}</worldbody></mujoco>")
    model.flex_ipc[:] = True
    with pytest.raises(ValueError, match="IPC"):
        envs.Physics(model)


def test_a_files_task_has_keyframes_forces_and_ends_alone(tmp_path):
    (tmp_path / "ball.xml").write_text(BALL.format('<option><flag clampctrl="disable"/></option>'))

    def make(**options):
        def observe(data):
            return np.stack([data.qpos[:, 7], data.act[:, 0], data.cfrc_ext[:, 1, 5], data.body_awake[:, 1]], -1)

        return envs.MuJoCo(tmp_path / "ball.xml", 2, reward=lambda *_: _[1][:, 0] * 0 + 1, observe=observe, **options)

    env = make(keyframe="up", unstable="end")
    seen = env.reset()[0]
    assert (seen[:, :2] == 0.5).all() and (seen[:, 2] > 5).all() and env.single_action_space.high == np.inf
    _, rewards, terminated, *_ = env.step([[0], [1e20]])
    same(rewards, [1, 0]), same(terminated, [False, True])
    env = make()
    with pytest.raises(ValueError, match=r'environment 1.*unstable="end"'):
        env.reset(), env.step([[0], [1e20]])
    assert envs.MuJoCo("Hopper-v5", 1).to_gymnasium().metadata["render_fps"] == 125
