"""Each game beside its original package: from the same state and action the same step, and the same rates."""

import copy
import importlib

import gymnasium
import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import envs, nn
from rltools_py.integrations.gymnasium import Env

pytestmark = [pytest.mark.filterwarnings("ignore:.*WARN"), pytest.mark.unsanitized]
GAMES = {"Breakout": "breakout", "Asterix": "asterix", "Freeway": "freeway", "SpaceInvaders": "space_invaders"}


def minatars(game):
    return pytest.importorskip(f"minatar.environments.{GAMES[game]}").Env()


def copy_chance(game, theirs, s):
    """Gives theirs what ours has drawn in this step, or at its reset."""
    if game == "Freeway":

        def randomize(initialize=False):
            places = [0] * 8 if initialize else [car[0] for car in theirs.cars]
            theirs.cars = [[x, i + 1, abs(p), p] for i, (x, p) in enumerate(zip(places, s["paces"], strict=True))]

        theirs._randomize_cars = randomize
    elif game == "Asterix":

        def spawn():
            for i in np.flatnonzero(s["directions"]):
                right = s["directions"][i] > 0
                theirs.entities[i] = theirs.entities[i] or [0 if right else 9, i + 1, right, s["is_gold"][i]]

        theirs._spawn_entity = spawn


@pytest.mark.parametrize("game", GAMES)
def test_minatar_step_for_step(game, random):
    ours, theirs, total, ends = envs.MinAtar(game, 1, seed=0), minatars(game), 0, 0
    actions, state, seen, is_over = theirs.minimal_action_set(), ours.state, ours.reset()[0], True
    for _ in range(6000):
        if is_over:
            copy_chance(game, theirs, {name: x[0] for name, x in state.items()})
            theirs.reset()
            if game == "Breakout":
                theirs.ball_x = theirs.last_x = state["x"][0]
                theirs.ball_dir = 3 if theirs.ball_x else 2
        same(seen[0], theirs.state().transpose(2, 0, 1))
        action = random.integers(len(actions))
        if game == "Breakout" and random.random() < 0.97:  # to clear the wall
            action = [0, 2, 1][np.sign(state["x"][0] + state["dx"][0] - state["paddle"][0])]
        if game == "Freeway" and random.random() < 0.7:
            action = 1
        before = copy.deepcopy(theirs) if game == "SpaceInvaders" else None
        seen, rewards, (is_over,), *_ = ours.step([action])
        total, ends = total + rewards[0], ends + is_over
        if game == "Asterix" and (is_over or rewards[0]) and theirs.spawn_timer == 0 and not 2 < theirs.player_x < 7:
            seen, is_over = ours.reset()[0], True  # what was drawn may be gone already
            continue
        if is_over:  # the state is the next episode's, so whether the action stuck is not known
            tries = [copy.deepcopy(before or theirs) for _ in actions]
            assert any(each.act(a) == (rewards[0], True) for each, a in zip(tries, actions, strict=True))
            continue
        copy_chance(game, theirs, {name: x[0] for name, x in state.items()})
        assert theirs.act(actions[state["action"][0]]) == (rewards[0], False)
    assert total > 20 and ends > 1


@pytest.mark.parametrize("game", GAMES)
def test_minatar_rates(game, random):
    ours, theirs = envs.MinAtar(game, 400, seed=0), [minatars(game) for _ in range(400)]
    ours.reset()
    for index, each in enumerate(theirs):
        each.random = np.random.RandomState(index)
        each.reset()
    stuck = []
    for _ in range(25 if game == "Asterix" else 3):
        last = ours.state["action"].copy()
        seen = ours.step(1 - last)[0]
        stuck += [(ours.state["action"] == last).mean()]
        for each in theirs:
            each.act(0)
    planes = np.mean([each.state() for each in theirs], 0).transpose(2, 0, 1)
    assert abs(np.mean(stuck) - 0.1) < 0.03
    close(seen.mean(0)[1:].sum((1, 2)), planes[1:].sum((1, 2)), 0.25)
    close(seen.mean(0)[1:4, :, :5].sum((1, 2)), planes[1:4, :, :5].sum((1, 2)), 0.25)


@pytest.mark.parametrize("size", [5, 8])
def test_door_key_step_for_step(size, random):
    pytest.importorskip("minigrid")
    theirs, ours, kinds = gymnasium.make(f"MiniGrid-DoorKey-{size}x{size}-v0").unwrapped, envs.DoorKey(1, size), set()
    codes = {(1, 0): 1, (2, 0): 2, (8, 0): 3, (5, 0): 4, (4, 2): 7}
    starts = []
    for episode in range(200):
        theirs.reset(seed=episode), ours.reset(seed=episode)
        grid = [[codes[kind, state] for kind, _, state in row] for row in theirs.grid.encode().swapaxes(0, 1)]
        starts.append([np.equal(each, [[[4]], [[7]]]) for each in (grid, ours.state["grid"][0, 5:-5, 5:-5])])
        ours.state["grid"][0, 5:-5, 5:-5], ours.state["heading"][0] = grid, theirs.agent_dir
        ours.state["place"][0] = (theirs.agent_pos[1] + 5) * (size + 10) + theirs.agent_pos[0] + 5
        while episode < 40 // (size - 4):
            action = random.choice(7, p=[0.15, 0.15, 0.3, 0.15, 0.02, 0.2, 0.03])
            observation, reward, *flags, _ = theirs.step(action)
            seen, rewards, terminated, truncated, infos = ours.step([action])
            same(infos.get("final_obs", seen)[0], observation["image"]), close(rewards[0], reward, 1e-6)
            assert (terminated[0], terminated[0] or truncated[0]) == (flags[0], any(flags))
            kinds |= {tuple(cell) for cell in observation["image"].reshape(-1, 3)}
            if any(flags):
                break
    assert len(kinds) == 8
    assert np.abs(np.subtract(*np.mean(starts, 0))).max() < 0.15


def test_connect_four_is_pgxs(random):
    theirs, jax = pytest.importorskip("pgx").make("connect_four"), importlib.import_module("jax")
    ours, move, results, starts = envs.ConnectFour(1, seed=0), jax.jit(theirs.step), set(), []
    seen, infos = ours.reset()
    for _ in range(150):
        state, is_over = theirs.init(jax.random.key(0)), False
        starts.append(seen.any())
        state = move(state, seen[0, 1].any(0).argmax()) if seen.any() else state
        while not is_over:
            same(seen[0], np.moveaxis(state.observation, -1, 0)), same(infos["action_mask"][0], state.legal_action_mask)
            action, player, before = random.choice(np.flatnonzero(infos["action_mask"])), state.current_player, seen[0]
            seen, rewards, (is_over,), _, infos = ours.step([action])
            state, added = move(state, action), infos.get("final_obs", seen)[0][1] & ~before[1]
            assert added.sum() == (not state.terminated)
            state = move(state, added.any(0).argmax()) if added.any() else state
            assert (rewards[0], is_over) == (state.rewards[player], state.terminated)
        results.add(rewards[0])
    assert {-1, 1} <= results and 0.35 < np.mean(starts) < 0.65


def test_connect_fours_opponent_is_live_and_a_full_column_is_an_error():
    opponent = nn.CategoricalPolicy(nn.MLP(84, [], 7))
    env, (weights, biases) = envs.ConnectFour(3, opponent, seed=0), opponent.parameters().values()
    weights.value[...] = 0
    for column in (2, 5):
        biases.value[...] = 100 * (np.arange(7) == column)
        env.reset()
        same(env.step([0, 0, 0])[0][:, 1].any(1), [np.arange(7) == column] * 3)
    env.state["heights"][1, 3] = 6
    with pytest.raises(ValueError, match="step failed in environment 1: The move is illegal"):
        env.step([3, 3, 3])


def test_spread_is_mpes_also_through_pettingzoo(random):
    theirs = envs.from_pettingzoo(pytest.importorskip("mpe2.simple_spread_v4").parallel_env, 20)
    ours, (expected, _) = envs.Spread(20, dtype="float64"), theirs.reset(seed=0)
    ours.reset()
    ours.state["places"][...] = expected[..., 2:4]
    ours.state["landmarks"][...] = expected[:, 0, 4:10].reshape(20, 3, 2) + expected[:, :1, 2:4]
    for step in range(25):
        actions = random.integers(5, size=(20, 3))
        (*own, infos), (*results, their_infos) = ours.step(actions), theirs.step(actions)
        if step == 24:
            own[0], results[0] = np.stack(infos["final_obs"]), np.stack(their_infos["final_obs"])
        else:
            close(infos["privileged"], their_infos["privileged"], 1e-3)
        for pair in zip(own, results, strict=True):
            close(*np.array(pair, float), 1e-3)
    policy = nn.CategoricalPolicy(nn.MLP(18, [], 5))
    for env in (ours, theirs):
        env = envs.Spread(20) if env is ours else env
        rollout = rlt.OnPolicyRunner(env, policy, 25, critic=nn.MLP(54, [], 1)).collect()
        assert rollout.values.shape == (26, 60) and rollout.truncated[-1].all()
        same(rollout.privileged[:, 1::3], rollout.observations.reshape(25, 20, 54))


@pytest.mark.parametrize("name", ["doorkey", "connectfour", "spread", *(f"minatar/{game}" for game in GAMES)])
def test_a_game_renders_resumes_and_ignores_threads(name, tmp_path):
    single = Env(name, render_mode="rgb_array")
    assert single.observation_space.contains(single.reset(seed=0)[0])
    assert single.observation_space.contains(single.step(single.action_space.sample())[0])
    assert single.render().dtype == np.uint8 and len(np.unique(single.render().reshape(-1, 3), axis=0)) > 1
    env = envs.make(name, 100)
    spec = envs.describe(env)
    model = nn.Sequential(spec.observation_shape, nn.Flatten(), nn.Dense(spec.action_dim), seed=0)
    runner = rlt.OnPolicyRunner(env, nn.CategoricalPolicy(model), 60, seed=0)
    runner.collect()
    rlt.save(tmp_path / "file", runner=runner)
    twin, expected = rlt.load(tmp_path / "file")["runner"], runner.collect()
    rlt.set_num_threads(3)
    try:
        rollout = twin.collect()
    finally:
        rlt.set_num_threads(1)
    same(rollout.observations, expected.observations), same(rollout.rewards, expected.rewards)
