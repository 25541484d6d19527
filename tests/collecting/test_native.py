import importlib.resources

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import envs, nn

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
