"""The games, and environments with a dict of states, masks, infos, components and agents, against the CPU's."""

import copy

import numpy as np
import pytest

import rltools_py as rlt
from collecting import test_structured
from cuda.test_collecting import runner_for, same_rollouts
from helpers import close, same
from rltools_py import envs, nn
from rltools_py._trace.trees import by_path

GAMES = {
    **{name: lambda count, name=name, **options: envs.MinAtar(name, count, **options) for name in envs.MINATAR},
    **{kind.__name__: kind for kind in (envs.DoorKey, envs.ConnectFour, envs.Spread)},
}


def same_trees(found, expected):
    found, expected = by_path(found), by_path(expected)
    assert found.keys() == expected.keys()
    for path, x in expected.items():
        assert found[path].dtype == x.dtype, path
        close(np.asarray(found[path], float), x.astype(float))


@pytest.mark.parametrize("name", GAMES)
def test_a_game_steps_as_on_the_cpu(name, random):
    ours, theirs = (GAMES[name](5, seed=0, step_limit=11).to(device) for device in ("cuda", "cpu"))
    (seen, infos), (expected, more) = ours.reset(), theirs.reset()
    same(seen, expected)
    for _ in range(25):
        legal = more.get("action_mask", np.ones((*theirs._leading, theirs.action_dim)))
        same(infos.get("action_mask", legal), legal)
        actions = (random.random(legal.shape) * legal).argmax(-1)
        (*found, infos), (*results, more) = ours.step(actions), theirs.step(actions)
        same_trees([found, ours.state], [results, theirs.state])
        for index in np.flatnonzero(infos["_final_obs"]):
            close(np.asarray(infos["final_obs"][index], float), more["final_obs"][index].astype(float))
            for key, x in infos.get("final_info", {}).items():
                same(x[index], more["final_info"][key][index])


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("name", ["Breakout", "DoorKey", "ConnectFour", "Spread"])
def test_a_runner_collects_a_game(name):
    runners = [runner_for(GAMES[name](5), device, steps=7, step_limit=9) for device in ("cuda", "cpu")]
    for _ in range(2):
        same_rollouts(*(runner.collect() for runner in runners), 1e-4)
    for found, expected in zip(*(runner.episodes()[:2] for runner in runners), strict=True):
        close(found, expected)


def test_images_of_bytes_go_into_a_rollout_and_a_buffer():
    def run(device):
        env = envs.MinAtar("Breakout", 3).to(device)
        shape = env.single_observation_space.shape
        policy = nn.CategoricalPolicy(
            nn.Sequential(shape, nn.Conv2d(2, 3), nn.Flatten(), nn.Dense(env.action_dim), seed=0)
        )
        rollout = rlt.OnPolicyRunner(env, policy.to(device), 4, seed=0).collect()
        buffer = rlt.ReplayBuffer(shape, 1, 60, num_envs=3, observation_dtype="bool", seed=0).to(device)
        rlt.OffPolicyRunner(env, policy, buffer, seed=0).collect(15)
        batch = buffer.sample(20)
        return rollout.observations, rollout.log_probs, batch.observations, batch.next_observations, batch.actions

    same_trees(run("cuda"), run("cpu"))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "float32"])
@pytest.mark.parametrize("write", test_structured.WRITES)
def test_a_write_in_place_is_numpys(write, dtype, random):
    def step(states, actions, random):
        write(states["x"], actions)
        return states, states["x"].sum((1, 2)) % 7, actions > 9

    env = envs.Functional(
        lambda random, count: {"x": np.zeros((count, 6, 6), dtype)}, step, 6, 9, observe=lambda s: s["x"][:, 0]
    )
    env.reset()
    env.state["x"][...] = random.integers(-100, 100, (9, 6, 6)) * (random.random((9, 6, 6)) < 0.7)
    actions = random.integers(6, size=9)
    expected, rewards, _ = step(copy.deepcopy(env.state), actions, None)
    same(env.to("cuda").step(actions)[1], rewards), same(env.state["x"], expected["x"])


def curriculum(device, mask=lambda s: np.stack([s["at"] < 2, s["at"] > 0, s["at"] < 99], -1) & (s["at"] < 4)[:, None]):
    gain, dynamics = rlt.State(np.float32(1)).to(device), nn.MLP(1, [4], 1, seed=0).to(device)

    def step(states, actions, random):
        states["at"] += actions
        return states, gain.value * dynamics(states["at"][:, None] * 1.0)[:, 0], states["at"] >= 4

    functions = {"mask": mask, "privileged": lambda s: s["trail"][:, :2] + 1, "infos": lambda s: {"far": s["at"] > 4}}
    return gain, test_structured.walking(6, step, **functions).to(device)


def test_masks_infos_and_live_components_in_both_runners():
    def run(device):
        gain, env = curriculum(device)
        on_policy = runner_for(
            env, device, steps=6, infos=["far"], critic_normalizer=rlt.RunningNormalizer(2).to(device)
        )
        buffer = rlt.ReplayBuffer(1, 1, 120, num_envs=6, mask_dim=3, privileged_dim=2, seed=0).to(device)
        normalizer = rlt.RunningNormalizer(1).to(device)
        off_policy = rlt.OffPolicyRunner(env, on_policy._policy, buffer, normalizer=normalizer, seed=0)
        first = on_policy.collect().rewards.copy()
        gain.assign(3)
        rollout, episodes = on_policy.collect(), [off_policy.collect(5, random=True), off_policy.collect(5)]
        batch = buffer.sample(50)
        arrays = first, rollout.rewards, rollout.masks, rollout.privileged, rollout.episode_infos["far"], normalizer.std
        stored = batch.masks, batch.next_masks, batch.next_privileged, batch.next_observations
        return [*arrays, *stored], [[*each.infos] for each in (*episodes, on_policy.episodes(), off_policy.episodes())]

    (found, infos), (expected, more) = run("cuda"), run("cpu")
    same_trees(found, expected)
    assert infos == more and all(more)


def test_what_the_cpu_checks_is_checked():
    env = curriculum("cuda", mask=lambda s: (s["at"] < 2)[:, None].repeat(3, 1))[1]
    for actions, message in ([3] * 6, "no choice"), ([0.5] * 6, "no choice"), ([2] * 6, "rules out every action"):
        env.reset()
        with pytest.raises(ValueError, match=message):
            env.step(actions)[0].numpy()
    with pytest.raises(ValueError, match=r"on cpu.*cuda:0"):
        env = curriculum("cpu")[1].to("cuda")
        env.reset(), env.step([0] * 6)
