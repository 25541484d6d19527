"""Connect Four against an opponent, who answers each move within the same step. Row 0 is the top."""

import functools
from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

PLAYER, OPPONENT = range(2)
ROWS, COLUMNS = 6, 7
# A bitboard has 7 bits for each column, from the bottom up. These are the steps to a cell's neighbours on a line.
LINES = 1, 6, 7, 8


def drop(states: States, side: int, column: Any, moves: Any) -> Any:
    """Adds a stone of that side where it `moves`; returns whether the side has four in a line."""
    rows = np.arange(len(column))
    height = states["heights"][rows, column]
    states["heights"][rows, column] = height + moves
    states["stones"][rows, side, np.maximum(ROWS - 1 - height, 0), column] |= moves
    states["bitboards"][:, side] = board = states["bitboards"][:, side] | moves.astype(int) << (7 * column + height)
    fours = 0
    for line in LINES:
        pairs = board & board >> line
        fours |= pairs & pairs >> 2 * line
    return fours != 0


def answer(states: States, random: Any, opponent: Any) -> Any:
    """The opponent's column. Without a policy, all legal ones are equally likely."""
    legal = mask(states)
    if opponent is None:
        return np.where(legal, random.random(legal.shape), -1).argmax(-1)
    seen = states["stones"][:, ::-1].reshape(len(legal), *np.atleast_1d(opponent.model.input_dim))
    return np.where(legal, opponent.model(seen) + random.gumbel(size=legal.shape), -np.inf).argmax(-1)


def reset(random: Any, count: int, opponent: Any) -> States:
    states = {
        "stones": rlt.array(np.zeros((count, 2, ROWS, COLUMNS), bool)),
        "heights": rlt.array(np.zeros((count, COLUMNS), int)),
        "bitboards": rlt.array(np.zeros((count, 2), int)),
    }
    drop(states, OPPONENT, answer(states, random, opponent), moves=random.random(count) < 0.5)
    return states


def step(states: States, actions: Any, random: Any, opponent: Any) -> tuple[States, Any, Any]:
    wins = drop(states, PLAYER, actions, moves=np.ones(len(actions), bool))
    loses = drop(states, OPPONENT, answer(states, random, opponent), moves=~wins & mask(states).any(-1))
    return states, wins * 1.0 - loses, wins | loses | ~mask(states).any(-1)


def observe(states: States) -> Any:
    return states["stones"]


def mask(states: States) -> Any:
    return states["heights"] < ROWS


def render(state: States) -> Any:
    down, right = np.indices((24, 24)) - 11.5
    owners = (state["stones"] * np.array([1, 2])[:, None, None]).sum(0)
    colors = np.array([[30, 70, 180], [240, 240, 240], [220, 50, 40], [250, 210, 60]], np.uint8)
    return colors[np.kron(1 + owners, np.hypot(down, right) < 10)]


def functions(opponent: Any = None) -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=...)`."""
    playing = {"reset": functools.partial(reset, opponent=opponent), "step": functools.partial(step, opponent=opponent)}
    return playing | {"action_space": COLUMNS, "observe": observe, "mask": mask, "render": render}
