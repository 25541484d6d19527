"""rl-tools' OnPolicyRunner."""

import copy
import pickle
import time
from pathlib import Path

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from objects.shared import CALLS, built_in_network, small_runner
from reference import networks, pendulum
from rltools_py import envs, examples, nn, templates


def test_a_collection_follows_the_reference():
    runner = small_runner(log_std=0.5)
    parameters = runner._policy.parameters()
    for call in range(3):
        parameters["1.biases"].value += 0.25  # which the next one reads
        runner.log_std -= 0.1
        data, arrays = runner.collect(), [each.value.tolist() for each in parameters.values()]
        for row, seen in enumerate(data.observations.tolist()):
            means, (action,) = (
                networks.evaluate([(*arrays[:2], "tanh"), (*arrays[2:4], "identity")], seen),
                data.actions[row],
            )
            following, reward = pendulum.step(seen, action)
            reward -= 0.004 * (max(action**2, 1) - 1)  # rl-tools' reward has the action before its clip
            age = (12 * call + row // 3) % 5
            close([*data.actions_mean[row], *data.rewards[row]], [*means, reward], 1e-9)
            close(data.action_log_probs[row], [networks.gaussian_log_prob(means, arrays[4], [action])], 1e-9)
            assert (data.reset[row], data.truncated[row], data.terminated[row]) == (age == 0, age == 4, 0)
            assert np.allclose(data.all_observations[row + 3], following) == (age < 4)
        assert np.abs(data.actions).max() > 1
    assert (small_runner(seed=1).collect().actions != small_runner().collect().actions).all()


def test_a_model_acts_with_the_noise_of_log_std():
    model = templates.Model(built_in_network(), 256)
    runner = templates.OnPolicyRunner(envs.Pendulum(4), model, 1024, log_std=-1)
    model.parameters()["2.biases"].value += 0.5
    data = runner.collect()
    close(data.actions_mean[:256], model(data.observations[:256]))
    noise = (data.actions - data.actions_mean) * np.e
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05 and data.truncated.sum() == 20


def test_a_recurrent_policy_remembers_until_its_episode_ends_and_resumes():
    branches = nn.Parallel(nn.Branch(slice(0, 2), nn.GRU(3)), nn.Branch(slice(1, 3)))
    model = nn.Sequential(3, nn.Standardize(), branches, nn.GRU(4), nn.Dense(1), dtype="float64", seed=0)
    runner = templates.OnPolicyRunner(envs.Pendulum(2, step_limit=7), nn.GaussianPolicy(model), 5)
    parts = []
    for _ in range(3):
        data = runner.collect()
        parts.append([each.reshape(5, 2, -1).copy() for each in (data.observations, data.reset, data.actions_mean)])
        runner = pickle.loads(pickle.dumps(runner))
    observations, reset, means = (np.concatenate(each) for each in zip(*parts, strict=True))
    close(means, model(observations, reset=reset[..., 0]), 1e-10)
    runner._network.set_statistics(rlt.RunningNormalizer(3, clip=1, dtype="float64"))
    for message, call in {"cannot clip": runner.collect, "GRU": runner.collect_hybrid}.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["acrobot", "reacher", "flag", "memory", "quadrotor", "bottleneck"])
def test_each_environment_collects_and_survives_any_state_and_any_action(name, random):
    env = envs.make(name, 3)
    policy = nn.GaussianPolicy(nn.MLP(env.observation_dim, [], env.action_dim, seed=0), -1)
    runner = templates.OnPolicyRunner(env, policy, 40)
    data = runner.collect()
    seen, actions = (each.reshape(120, env.num_agents, -1) for each in (data.observations, data.actions))
    close(data.action_log_probs[:, 0], policy.distribution(seen).log_prob(actions).sum(1), 1e-3)
    assert data.all_observations_privileged.shape == (123, env.privileged_dim or env.observation_dim)
    good = runner.state_dict()
    for size in (1e30, np.nan):
        policy.parameters()["0.biases"].value = np.full(env.action_dim, size)
        runner.load_state_dict(good | {"states": random.integers(256, size=good["states"].shape, dtype=np.uint8)})
        try:
            runner.collect()
        except ValueError as error:
            assert "templates.OnPolicyRunner.collect" in str(error)
        else:
            assert size == 1e30


@pytest.mark.unsanitized
def test_a_custom_environment_collects_resumes_and_goes_to_a_call(tmp_path):
    def make():
        return envs.Custom(Path(examples.__file__).with_name("point_mass.h"), "example::PointMass", 2)

    env = make()
    runner = templates.OnPolicyRunner(env, nn.GaussianPolicy(nn.MLP(env.observation_dim, [], env.action_dim)), 9)
    assert templates.call(CALLS, "lab::is_running", runner) is False
    runner.collect()
    assert templates.call(CALLS, "lab::is_running", runner) is True
    rlt.save(tmp_path / "file", runner=runner)
    others = rlt.load(tmp_path / "file", env=make())["runner"], copy.deepcopy(runner)
    expected = runner.collect().scalar_data
    for other in others:
        same(other.collect().scalar_data, expected)
    with pytest.raises(rlt.CheckpointError, match="env is a float32 Pendulum"):
        rlt.load(tmp_path / "file", env=envs.Pendulum(2))


@pytest.mark.unsanitized
@pytest.mark.native_speed
def test_ctrl_c_stops_a_long_collection(ctrl_c):
    runner = templates.OnPolicyRunner(envs.Pendulum(2), nn.GaussianPolicy(nn.MLP(3, [1024, 1024], 1, seed=0)), 10**6)
    start = time.perf_counter()
    ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        runner.collect()
    assert time.perf_counter() - start < 5 and runner.dataset.rewards[0] < 0 == runner.dataset.rewards[-1]


def test_errors():
    policy, pendulums = nn.GaussianPolicy(built_in_network()), envs.Pendulum(4)
    for message, arguments in {
        "env is": (envs.CartPole(4), policy, 8),
        "policy is": (pendulums, nn.CategoricalPolicy(built_in_network()), 8),
        "GaussianPolicy of an nn.Sequential": (pendulums, nn.GaussianPolicy(np.tanh), 8),
    }.items():
        with pytest.raises(TypeError, match=message):
            templates.OnPolicyRunner(*arguments)
    with pytest.raises(ValueError, match="maps 3 to 1"):
        templates.OnPolicyRunner(envs.Reacher(4), policy, 8)
    for log_std in (1.0, [0, 0], np.nan):
        with pytest.raises(ValueError, match="log_std"):
            templates.OnPolicyRunner(pendulums, policy, 1024, log_std=log_std)
    runner = templates.OnPolicyRunner(pendulums, policy, 1024)
    policy.parameters()["2.biases"].value = [np.nan]
    with pytest.raises(ValueError, match="an action is NaN"):
        runner.collect()
    policy.parameters()["2.biases"].value = [0]
    assert np.isfinite(runner.collect().scalar_data).all()
