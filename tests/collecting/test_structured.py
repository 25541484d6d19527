"""Environments with a dict of states, masks, infos, components and several agents."""

import copy

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import envs, nn


def each(count):
    return np.arange(count)


WRITES = [
    lambda x, i: x.__setitem__((each(len(x)), i, i - 3), x[:, 0, 1]),
    lambda x, i: x.__setitem__((each(len(x)), slice(None, None, -2), i), x[:, 1, :3]),
    lambda x, i: x.__setitem__((each(len(x))[:, None], 2, i[:, None] - [0, 2, 0]), x[:, 5, :3]),
    lambda x, i: x.__setitem__((each(len(x))[:, None], (i[:, None] + each(3)) % 6), x[:, :3].copy()),
    lambda x, i: x.__setitem__((slice(None), slice(1, None)), x[:, :-1]),
    lambda x, i: x.__setitem__(..., np.where((i > 2)[:, None, None], np.roll(x, 1, 2), np.maximum(x, x.mT))),
    lambda x, i: x.__setitem__(x == x[:, :1, :1], 1),
    lambda x, i: np.add.at(x, (each(len(x)), i, 2), x[:, 3, 3]),
    lambda x, i: x.__iadd__(x[:, ::-1].copy()),
    lambda x, i: x.__setitem__((slice(None), 0), np.take_along_axis(x[:, 4], (i[:, None] * each(6)) % 6, 1)),
    lambda x, i: x.__setitem__((slice(None), 3), (x.sum(1) > 3) ^ x.any((1, 2))[:, None] ^ x.all(2)),
]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "uint32", "int64", "float32"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_in_place_is_numpys(write, dtype, random):
    def step(states, actions, random):
        x = states["nested"]["x"]
        before = x.copy()
        write(x, actions)
        states["old"] = before[each(len(x)), actions] if dtype != "int8" else states["old"]
        return states, (x != before).sum((1, 2)) if dtype == "int16" else actions, actions > 9

    def reset(random, count):
        return {"nested": {"x": np.zeros((count, 6, 6), dtype)}, "old": np.zeros((count, 6), dtype)}

    env = envs.Functional(reset, step, 6, 300, observe=lambda states: states["nested"]["x"][:, 1:4])
    env.reset()
    env.state["nested"]["x"][...] = random.integers(-100, 100, (300, 6, 6)) * (random.random((300, 6, 6)) < 0.7)
    actions = random.integers(6, size=300)
    expected, rewards, _ = step(copy.deepcopy(env.state), actions, None)
    seen, own, *_ = env.step(actions)
    assert env.state["old"].dtype == dtype and seen.dtype == (dtype if dtype in ("bool", "uint8") else "float32")
    same(env.state["nested"]["x"], expected["nested"]["x"]), same(env.state["old"], expected["old"])
    same(own, rewards), same(seen, expected["nested"]["x"][:, 1:4].astype(seen.dtype))


def start(random, count):
    return {"at": np.zeros(count, int), "trail": np.zeros((count, 300))}


def walk(states, actions, random):
    states["at"] += actions
    states["trail"][each(len(actions)), states["at"]] = 1 / (states["at"] - 7)
    return states, actions, states["at"] == 4


def walking(count=40, step=walk, **options):
    return envs.Functional(start, step, 3, count, **{"observe": lambda s: s["at"][:, None], "seed": 0} | options)


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (299, r"step failed in environment 33: The index 300 is out of bounds.*test_structured.py"),
        (6, "step gave inf in the state of environment 33"),
        (8, "mask rules out every action in environment 33"),
    ],
)
def test_an_error_names_the_function_and_the_environment(at, words):
    env = walking(mask=lambda s: (s["at"] != 9)[:, None].repeat(3, 1))
    env.reset()
    env.state["at"][33] = at
    with pytest.raises(ValueError, match=words):
        env.step(np.ones(40, int))
    env.reset()
    same(env.step(np.ones(40, int))[0], np.ones((40, 1)))


@pytest.mark.parametrize("change", [{"new": np.zeros(1)}, {"at": np.zeros(1)}, {"at": np.zeros((1, 2), int)}])
def test_a_state_keeps_its_keys_shapes_and_dtypes(change):
    def step(states, actions, random):
        return states | {name: x.repeat(len(actions), 0) for name, x in change.items()}, actions, actions > 5

    with pytest.raises(ValueError, match=r"step returns states.*(new|at)"):
        walking(step=step)


def test_the_runners_use_masks_infos_and_a_live_curriculum():
    level = rlt.State(np.int16([0, 1]))
    env = walking(
        mask=lambda s: each(3) == level.value[np.ones_like(s["at"])][:, None],
        infos=lambda s: {"arrived": s["at"] == 4, "level": level.value[1] + 0 * s["at"]},
        privileged=lambda s, random: s["at"][:, None] + random.random((len(s["at"]), 2)),
    )
    policy, normalizer = nn.CategoricalPolicy(nn.MLP(1, [], 3)), rlt.RunningNormalizer(2)
    runner = rlt.OnPolicyRunner(env, policy, 4, infos=["level"], critic_normalizer=normalizer)
    rollout = runner.collect()
    same(rollout.episode_infos["level"], [1] * 40), close(normalizer.mean, [2, 2], 0.1)
    level.assign([0, 2])
    assert runner.episodes().infos == [{"level": 1}] * 40
    runner = rlt.OnPolicyRunner(env, policy, 4, infos=["level"], critic_normalizer=normalizer)
    twin = copy.deepcopy(runner)
    traced = rlt.jit(lambda: runner.collect().privileged)()
    same(traced, twin.collect().privileged), close(traced.mean(), -0.5 / 1.15, 0.1)
    assert runner.episodes().infos == [{"level": 2}] * 80
    buffer = rlt.ReplayBuffer(1, 1, 400, num_envs=40, mask_dim=3)
    assert rlt.OffPolicyRunner(env, policy, buffer).collect(2, random=True).infos[0] == {"arrived": True, "level": 2}
    same(rlt.evaluate(env, policy, 3), [4] * 3)


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (envs.Choices(3, 5), [2, 4]),
        (gymnasium.spaces.Discrete(3, start=-1), -1),
        (gymnasium.spaces.MultiBinary(2), [0, 1]),
        (gymnasium.spaces.Box(-2, 2, (2, 2)), [[1, 2], [-1, 0]]),
    ],
)
def test_each_agent_acts_in_any_space(space, action):
    def step(states, actions, random):
        return states, actions.reshape(len(states), 2, -1).sum(-1) * [1, 10], states[:, 0] > 0

    env = envs.Functional(lambda _, n: np.zeros((n, 2)), step, space, 3, observe=lambda s: s[..., None], num_agents=2)
    env.reset()
    same(env.step([[action] * 2] * 3)[1], [np.sum(action) * np.array([1, 10])] * 3)
    assert envs.describe(env).num_envs == 6 and env.action_space.contains(
        np.array([[action] * 2] * 3, env.action_space.dtype)
    )


def test_a_list_of_two_integers_warns():
    with pytest.warns(UserWarning, match=r"Choices\(3, 5\)"):
        envs.Functional(lambda _, n: np.zeros((n, 1)), lambda s, a, _: (s, a[:, 0], s[:, 0] > 0), [3, 5], 1)


@pytest.mark.parametrize("layer", [nn.GRU(4), nn.LSTM(4), nn.Dense(4, "tanh")])
def test_a_model_can_be_the_dynamics(layer):
    model = nn.Sequential(4, layer, nn.LayerNorm(), seed=0)

    def reset(random, count):
        return {"x": random.normal(size=(count, 4)), "memory": random.normal(size=(count, max(model.state_dim, 1)))}

    def step(states, actions, random):
        if model.state_dim:
            states["x"], states["memory"] = model.step(states["x"], states["memory"])
        return states | {"x": model.step(states["x"])[0]}, actions, actions > 3

    env = envs.Functional(reset, step, 2, 300, observe=lambda states: states["x"])
    env.reset()
    for parameter in model.parameters().values():
        parameter.value[...] *= 1.5
    expected = step(copy.deepcopy(env.state), np.zeros(300, int), None)[0]
    close(env.step(np.zeros(300, int))[0], expected["x"], 1e-4), close(env.state["memory"], expected["memory"], 1e-4)
