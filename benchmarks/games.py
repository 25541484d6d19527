"""Environments in NumPy beside JAX's: 256 of them for 128 steps. Each side keeps every observation, reward and flag."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numba
import numpy as np
import pgx
import xminigrid
from benchmarks import harness
from benchmarks.harness import Row, Work, compare
from xminigrid.wrappers import GymAutoResetWrapper

import rltools_py as rlt
from rltools_py import envs, nn

COUNT, STEPS, SIDE = 256, 128, 64
RANDOM = np.random.default_rng(0)
WORLD, ACTIONS = RANDOM.integers(2, size=SIDE * SIDE).astype(np.uint8), RANDOM.integers(4, size=(STEPS, COUNT))
VIEW, MOVES = (SIDE * np.arange(-3, 4)[:, None] + np.arange(-3, 4)).ravel(), np.array([-SIDE, 1, SIDE, -1])
LOW, HIGH, START = 4 * SIDE, (SIDE - 4) * SIDE, SIDE * (SIDE + 1) // 2
# `reset(key)` gives (observation, state), and `step(key, state, action)` those, the reward and the end.
JaxEnv = tuple[Callable[..., Any], Callable[..., Any]]


def our_world(copies: int = 1) -> Work:
    """An agent walks on 64 x 64 cells, eats the one that it is on, and sees 7 x 7. More `copies` are never touched."""

    def reset(random: Any, count: int) -> Any:
        return {"world": np.tile(WORLD, (count, copies)), "place": np.full(count, START)}

    def step(states: Any, actions: Any, random: Any) -> Any:
        rows, world = np.arange(len(actions)), states["world"]
        place = (states["place"] + rlt.array(MOVES)[actions]).clip(LOW, HIGH)
        eaten, world[rows, place] = world[rows, place], 0
        return {"world": world, "place": place}, eaten, place < 0

    def observe(states: Any) -> Any:
        return states["world"][np.arange(len(states["place"]))[:, None], states["place"][:, None] + VIEW]

    env = envs.Functional(reset, step, 4, COUNT, observe=observe, step_limit=500, seed=0)
    env.reset()
    run = rlt.jit(lambda actions: rlt.scan(lambda _, row: (None, env.step(row)[:2]), None, actions)[1])
    return lambda: run(ACTIONS)[1].sum()


def jax_world() -> Work:
    def step(state: Any, action: Any) -> Any:
        world, place, age = state
        place = jnp.clip(place + jnp.asarray(MOVES)[action], LOW, HIGH)
        eaten, world, ended = world[place], world.at[place].set(0), age == 499
        world, place = jnp.where(ended, WORLD, world), jnp.where(ended, START, place)
        return (world, place, jnp.where(ended, 0, age + 1)), (world[place + VIEW], eaten)

    run = jax.jit(lambda state, actions: jax.lax.scan(jax.vmap(step), state, actions), donate_argnums=0)
    state = [(jnp.tile(WORLD, (COUNT, 1)), jnp.full(COUNT, START, int), jnp.zeros(COUNT, int))]

    def work() -> Any:
        state[0], (_, eaten) = jax.block_until_ready(run(state[0], ACTIONS))
        return np.asarray(eaten).sum()

    return work


def numba_world() -> Work:
    @numba.njit
    def step(worlds: Any, places: Any, ages: Any, actions: Any, seen: Any, eaten: Any) -> Any:
        for i in range(COUNT):
            place = places[i] = min(max(places[i] + MOVES[actions[i]], LOW), HIGH)
            eaten[i], worlds[i, place] = worlds[i, place], 0
            ages[i] += 1
            if ages[i] == 500:
                worlds[i], places[i], ages[i] = WORLD, START, 0
            for j in range(49):
                seen[i, j] = worlds[i, places[i] + VIEW[j]]
        return eaten.sum()

    state = np.tile(WORLD, (COUNT, 1)), np.full(COUNT, START), np.zeros(COUNT, int)
    seen, eaten = np.zeros((COUNT, 49), np.uint8), np.zeros(COUNT, np.float32)
    return lambda: sum(step(*state, row, seen, eaten) for row in ACTIONS)


def at_random(env: Any) -> Work:
    """Under the masks, if it has those."""
    random, count, mask = rlt.Random(0), env.num_envs, env.reset()[1].get("action_mask")
    legal = rlt.State(True if mask is None else mask)

    def step(_: None, __: None) -> Any:
        if mask is None:
            return None, env.step(random.integers(env.action_dim, size=count))[:4]
        *results, infos = env.step(np.where(legal.value, random.random(mask.shape), -1).argmax(-1))
        legal.assign(infos["action_mask"])
        return None, results

    return rlt.jit(lambda: rlt.scan(step, None, length=STEPS)[1])


def of_gymnax(name: str) -> JaxEnv:
    env, settings = gymnax.make(name)

    def step(key: Any, state: Any, action: Any) -> Any:
        seen, state, reward, terminated, truncated, _ = env.step(key, state, action, settings)
        return seen, state, reward, terminated | truncated

    return lambda key: env.reset(key, settings), step


def xminigrids() -> JaxEnv:
    env, settings = xminigrid.make("MiniGrid-DoorKey-8x8")
    env = GymAutoResetWrapper(env)

    def step(key: Any, state: Any, action: Any) -> Any:
        state = env.step(settings, state, action)
        return state.observation, state, state.reward, state.last()

    return lambda key: ((state := env.reset(settings, key)).observation, state), step


def pgxs() -> JaxEnv:
    """A step is a random legal move of each side."""
    env = pgx.make("connect_four")

    def step(key: Any, state: Any, _: Any) -> Any:
        keys, player, reward = jax.random.split(key, 3), state.current_player, 0
        for each in keys[:2]:
            state = env.step(state, jnp.where(state.legal_action_mask, jax.random.uniform(each, (7,)), -1).argmax())
            reward += state.rewards[player]
        ended = state.terminated
        state = jax.tree.map(lambda new, old: jnp.where(ended, new, old), env.init(keys[2]), state)
        return state.observation, state, reward, ended

    return lambda key: ((state := env.init(key)).observation, state), step


def scanned(env: JaxEnv, choices: int, model: nn.Sequential | None = None) -> Work:
    """With random actions, or with those that the model draws. It writes over its last rollout."""
    layers = [jnp.array(p.value.T) for n, p in model.parameters().items() if "weights" in n] if model else []

    def body(carry: Any, drawn: Any) -> Any:
        (x, states), (key, actions) = carry, drawn
        if layers:
            hidden = x
            for weights in layers[:-1]:
                hidden = jax.nn.relu(hidden @ weights)
            actions = (hidden @ layers[-1] + actions).argmax(-1)
        seen, states, rewards, ended = jax.vmap(env[1])(jax.random.split(key, COUNT), states, actions)
        return (seen, states), (x, actions, rewards, ended)

    def run(carry: Any, key: Any, kept: Any) -> Any:
        key, other = jax.random.split(key)
        shape = STEPS, COUNT
        noise = jax.random.gumbel(key, (*shape, choices)) if layers else jax.random.randint(key, shape, 0, choices)
        return *jax.lax.scan(body, carry, (jax.random.split(other, STEPS), noise)), other

    key = jax.random.key(0)
    state = list(jax.jit(lambda: run(jax.vmap(env[0])(jax.random.split(key, COUNT)), key, None))())
    again = jax.jit(run, donate_argnums=2, keep_unused=True)

    def work() -> None:
        state[:] = jax.block_until_ready(again(state[0], state[2], state[1]))

    return work


def on_two_threads(name: str, work: Work, per: int, target: float) -> Row:
    def with_threads(count: int) -> object:
        rlt.set_num_threads(count)
        return work()

    with harness.cores(2):
        row = compare(name, lambda: with_threads(2), {"one thread": lambda: with_threads(1)}, target, per)
    rlt.set_num_threads(1)
    return row


def rows() -> Iterator[Row]:
    per, ours, theirs, in_place = STEPS * COUNT, our_world(), jax_world(), numba_world()
    assert ours() == theirs() == in_place()
    yield compare("A step of a 64 x 64 world", ours, {"JAX": theirs}, 3, per)
    yield compare("The same, beside a loop in place", ours, {"numba": in_place}, 0.4, per)
    yield compare("The same, with ten times the cells", our_world(10), {"64 x 64": ours}, None, per)
    for game in ("Breakout", "Asterix", "Freeway", "SpaceInvaders"):
        env = envs.MinAtar(game, COUNT, seed=0)
        peers = {"gymnax": scanned(of_gymnax(f"{game}-MinAtar"), env.action_dim)}
        yield compare(f"A random step of MinAtar's {game}", at_random(env), peers, 2.5, per)
    yield compare("Of DoorKey", at_random(envs.DoorKey(COUNT)), {"xminigrid": scanned(xminigrids(), 6)}, 2, per)
    yield compare("Of ConnectFour", at_random(envs.ConnectFour(COUNT)), {"pgx": scanned(pgxs(), 7)}, 2, per)
    model = nn.MLP(4, [64, 64], 2, seed=0)
    collect = rlt.OnPolicyRunner(envs.CartPole(COUNT), nn.CategoricalPolicy(model), STEPS, seed=0).collect
    peers = {"gymnax": scanned(of_gymnax("CartPole-v1"), 2, model)}
    yield compare("A step of `collect` on CartPole, with an MLP", collect, peers, 2, per)
    if len(harness.ALL_CORES) > 1:
        policy = nn.CategoricalPolicy(nn.MLP(84, [], 7, seed=0))
        collect = rlt.OnPolicyRunner(envs.ConnectFour(4096), policy, 32, seed=0).collect
        yield on_two_threads("`collect` on 4,096 of ConnectFour, on two threads", collect, 32 * 4096, 1.7)
