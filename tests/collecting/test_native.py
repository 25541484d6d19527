import copy
import importlib.resources
import subprocess

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, python, same
from rltools_py import envs, nn
from rltools_py._compile import toolchain

EXAMPLE = importlib.resources.files("rltools_py.examples") / "point_mass.h"


@pytest.mark.parametrize("name", ["acrobot", "reacher", "flag", "memory", "quadrotor", "bottleneck"])
def test_a_rollout_is_what_stepping_the_environment_gives(name):
    env = envs.make(name, 17)
    spec, steps = envs.describe(env), env.step_limit + 2
    policy = nn.GaussianPolicy(lambda x: np.tanh(x[:, : spec.action_dim]), -1.0)
    rollout = rlt.OnPolicyRunner(env, policy, steps, critic=lambda x: x[:, -1], seed=3).collect()
    observations, infos = env.reset(seed=3)
    for t in range(steps):
        same(rollout.observations[t], observations)
        same(rollout.values[t], infos.get("privileged", observations)[:, -1])
        observations, rewards, terminated, truncated, infos = env.step(rollout.actions[t])
        same([rollout.rewards[t], rollout.terminated[t], rollout.truncated[t]], [rewards, terminated, truncated])
    assert len(rollout.episode_lengths) >= 17 and rollout.episode_lengths.max() <= env.step_limit
    assert np.ptp(rollout.observations) > 0 and (rollout.privileged is None) == (
        name not in ("quadrotor", "bottleneck")
    )
    close(policy.forward(rollout.observations, rollout.actions)[0], rollout.log_probs, 1e-4)


def test_agents_share_one_actor_and_one_normalizer():
    env = envs.Bottleneck(3)
    policy, normalizer = (
        nn.GaussianPolicy(nn.MLP(env.observation_dim, [8], 2)),
        rlt.RunningNormalizer(env.observation_dim),
    )
    rollout = rlt.OnPolicyRunner(env, policy, 5, normalizer=normalizer).collect()
    assert rollout.actions.shape == (5, 3, 2, 2) and normalizer.count == 30
    close(rollout.action_means, policy(rollout.observations))
    assert rlt.evaluate(env, policy, 2, normalizer=normalizer).shape == (2,)


def test_the_worked_example_follows_its_equations():
    env = envs.Custom(EXAMPLE, "example::PointMass", 5)
    r = rlt.OnPolicyRunner(
        env, nn.GaussianPolicy(lambda x: x[:, 0] * 9), 80, critic=lambda x: x[:, 2], seed=0
    ).collect()
    position, velocity, mass = np.moveaxis(r.privileged, -1, 0)
    position = position + 0.1 * (velocity + 0.1 * r.actions[..., 0].clip(-1, 1) / mass)
    close(r.rewards, 1 - position**2 / 4)
    same(r.terminated, np.abs(position) > 2)
    assert r.terminated.any() and len(set(mass[:, 0])) > 1
    same(r.final_values, mass * (r.terminated + r.truncated))


def test_editing_a_header_or_one_that_it_includes_recompiles(tmp_path, capfd):
    folder = tmp_path / "a $folder; #with 'odd' text"
    folder.mkdir()
    text = EXAMPLE.read_text().replace("LIMIT = 50", "LIMIT = STEPS").replace("#pragma once", '#include "steps.h"')
    limits = []
    for header, included in ((text, 7), (text, 7), (text, 8), (text.replace("= STEPS", "= 2 * STEPS"), 8)):
        (tmp_path / "mass.h").write_text(header)
        (folder / "steps.h").write_text(f"#define STEPS {included}")
        limits.append(envs.Custom(tmp_path / "mass.h", "example::PointMass", 1, include_dirs=[folder]).step_limit)
    assert limits == [7, 7, 8, 16] and capfd.readouterr().err.count("compiling") == 3


def test_a_users_mistakes_are_errors(tmp_path):
    header = tmp_path / "mass.h"
    failing = 'rl_tools::utils::assert_exit(device, state.velocity == 0, "too fast");\n    constexpr T DT'
    header.write_text(
        EXAMPLE.read_text().replace("T step(Device&,", "T step(Device& device,").replace("constexpr T DT", failing)
    )
    runner = rlt.OnPolicyRunner(envs.Custom(header, "example::PointMass", 1), nn.GaussianPolicy(lambda x: x[:, 0]), 3)
    with pytest.raises(RuntimeError, match=r"too fast.*at step 1"):
        runner.collect()
    with pytest.raises(rlt.CompileError, match="Missing"):
        envs.Custom(header, "example::Missing", 1)
    with pytest.raises(ValueError, match="name is"):
        envs.Custom(header, "A>; evil<", 1)
    with pytest.raises(ValueError, match="pendulum"):
        envs.make("Nothing-v0", 1)


POINT_MASS = importlib.resources.files("rltools_py.examples") / "point_mass.h"


def test_what_an_instance_owns_is_never_copied_or_saved(tmp_path):
    text = POINT_MASS.read_text().replace("    using TI = Index;", "    using TI = Index;\n T* owned; size_t steps;")
    for name, body in {"malloc": "e.owned = new T(0.1)", "free": "delete e.owned"}.items():
        text = text.replace(
            f"{name}(Device&, PointMass<T, TI>&) {{}}", f"{name}(Device&, PointMass<T, TI>& e) {{ {body}; }}"
        )
    text = text.replace("T step(Device&, PointMass<T, TI>&,", "T step(Device&, PointMass<T, TI>& e,")
    (tmp_path / "owner.h").write_text(text.replace("constexpr T DT = T(0.1);", "const T DT = *e.owned * ++e.steps;"))
    code = """
        import copy, pickle, sys, numpy as np, rltools_py as rlt
        from rltools_py import envs, nn
        env, path = envs.Custom(sys.argv[1], "example::PointMass", 3), sys.argv[2]
        runner = rlt.OnPolicyRunner(env, nn.GaussianPolicy(nn.MLP(2, [], 1, seed=0)), 3, seed=0)
        runner.collect()
        if sys.argv[3] == "first":
            rlt.save(path, runner=runner)
        twins = [copy.deepcopy(runner), pickle.loads(pickle.dumps(runner)), rlt.load(path, env=env)["runner"]]
        expected = runner.collect().observations.copy()
        del runner
        assert all(np.array_equal(twin.collect().observations, expected) for twin in twins)
    """
    for turn in ("first", "second"):
        python(code, tmp_path / "owner.h", tmp_path / "file", turn)


def test_a_file_is_refused_another_custom_type_of_the_same_size(tmp_path):
    (tmp_path / "other.h").write_text(POINT_MASS.read_text().replace("PointMass", "Other"))
    env, other = (
        envs.Custom(str(POINT_MASS), "example::PointMass", 1),
        envs.Custom(tmp_path / "other.h", "example::Other", 1),
    )
    rlt.save(tmp_path / "file", runner=rlt.OnPolicyRunner(env, nn.GaussianPolicy(nn.MLP(2, [], 1)), 3))
    with pytest.raises(rlt.CheckpointError, match="Other, expected a float32 example::PointMass"):
        rlt.load(tmp_path / "file", env=other)


def test_a_header_that_is_edited_while_it_compiles_is_compiled_again(tmp_path, monkeypatch):
    header, build = tmp_path / "mass.h", toolchain.build
    header.write_text(POINT_MASS.read_text())

    def build_and_edit(*arguments):
        build(*arguments)
        if "LIMIT = 50" in header.read_text():
            header.write_text(header.read_text().replace("LIMIT = 50", "LIMIT = 60"))

    monkeypatch.setattr(toolchain, "build", build_and_edit)
    assert [envs.Custom(header, "example::PointMass", 1).step_limit for _ in range(2)] == [60, 60]


@pytest.mark.parametrize("file", ["libpush.so", "libpush.a"])
def test_a_custom_one_with_choices_a_library_and_threads(file, tmp_path):
    folder = tmp_path / "a, b"
    folder.mkdir()
    (folder / "push.cpp").write_text("double push(int choice) { return choice * choice; }")
    subprocess.run([*toolchain.compiler(), "-fPIC", "-c", "push.cpp"], cwd=folder, check=True)
    linking = (
        ["ar", "rc", file]
        if file.endswith(".a")
        else [*toolchain.compiler(), "-shared", f"-Wl,-soname,{file}", "-o", file]
    )
    subprocess.run([*linking, "push.o"], cwd=folder, check=True)
    action = "rl_tools::get(action, 0, 0)"
    header = EXAMPLE.read_text().replace(f"{action} / parameters.mass", f"T(push(int({action})))")
    (folder / "env.h").write_text(header.replace("namespace example {", "double push(int);\nnamespace example {"))
    options = {"libraries": [folder / file, "m"], "choices": 4, "thread_safe": True}
    env = copy.deepcopy(envs.Custom(folder / "env.h", "example::PointMass", 256, **options))
    env.reset()
    close(env.step(np.arange(256) % 4)[0][:4, 1], [0, 0.1, 0.4, 0.9])
    assert env.single_action_space.n == env.action_dim == 4
    rewards = []
    for threads in (2, 1):
        rlt.set_num_threads(threads)
        policy = nn.CategoricalPolicy(nn.MLP(2, [64], 4, seed=0))
        rewards.append(rlt.OnPolicyRunner(env, policy, 50, seed=0).collect().rewards)
    same(*rewards)
    with pytest.raises(FileNotFoundError, match="-Wl"):
        envs.Custom(folder / "env.h", "example::PointMass", 1, libraries=["-Wl,-z"])
