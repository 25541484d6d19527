"""MiniGrid's DoorKey (Chevalier-Boisvert et al., 2023): fetch the key, open the door, and reach the goal."""

import functools
from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

TURN_LEFT, TURN_RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = range(7)
UNSEEN, EMPTY, WALL, GOAL, KEY, OPEN, CLOSED, LOCKED = np.arange(8, dtype=np.uint8)
# How each of those is observed: MiniGrid's numbers for its kind, its color and its state.
SYMBOLS = np.array([[0, 0, 0], [1, 0, 0], [2, 5, 0], [8, 1, 0], [5, 4, 0], [4, 4, 0], [4, 4, 1], [4, 4, 2]], np.uint8)
IS_CLEAR = np.isin(np.arange(8), [EMPTY, GOAL, KEY, OPEN])
IS_FLOOR = np.isin(np.arange(8), [EMPTY, GOAL, OPEN])
HEADINGS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])  # east, south, west and north, as (down, right)
MARGIN = 5  # of walls around the room, so that a view never leaves the grid

# A view has 7 lines of 7 cells. For one line, a set of cells is 7 bits.
BITS = 2 ** np.arange(7)
AS_CELLS = np.arange(128)[:, None] & BITS != 0


def light_tables() -> tuple[Any, Any]:
    """By a line's cells that are lit and those that are clear: the ones seen, and those lit in the next."""
    seen, clear = np.indices((128, 128))
    for _ in range(7):
        passing = seen & clear
        spread = (passing | passing << 1 | passing >> 1) & 127
        seen = seen | spread
    return seen, spread


SEEN, LIT_NEXT = light_tables()


def reset(random: Any, count: int, size: int) -> States:
    rows, inner = np.arange(count), size - 2
    room = np.full((size, size), WALL)
    room[1:-1, 1:-1], room[-2, -2] = EMPTY, GOAL
    grid = rlt.array(np.tile(np.pad(room, MARGIN, constant_values=WALL), (count, 1, 1)))
    wall = random.integers(2, size - 2, count)
    grid[rows, :, MARGIN + wall] = WALL
    grid[rows, MARGIN + random.integers(1, size - 2, count), MARGIN + wall] = LOCKED

    # Two different cells on the left of the wall, which are numbered column by column.
    agent, key = random.integers((wall - 1) * inner), random.integers((wall - 1) * inner - 1)
    key += key >= agent
    grid[rows, MARGIN + 1 + key % inner, MARGIN + 1 + key // inner] = KEY
    return {
        "grid": grid,
        "place": (MARGIN + 1 + agent % inner) * grid.shape[-1] + MARGIN + 1 + agent // inner,  # among all cells
        "heading": random.integers(4, size=count),
        "has_key": np.zeros(count, bool),
        "steps": np.zeros(count, int),
    }


def step(states: States, actions: Any, random: Any, size: int) -> tuple[States, Any, Any]:
    rows, has_key = np.arange(len(actions)), states["has_key"]
    cells = states["grid"].reshape(len(rows), -1)
    ahead = states["place"] + rlt.array(HEADINGS @ [states["grid"].shape[-1], 1])[states["heading"]]
    found = cells[rows, ahead]
    walks = (actions == FORWARD) & rlt.array(IS_FLOOR)[found]
    picks_up, drops = (actions == PICK_UP) & (found == KEY), (actions == DROP) & (found == EMPTY) & has_key
    opens = (actions == TOGGLE) & ((found == CLOSED) | ((found == LOCKED) & has_key))
    closes = (actions == TOGGLE) & (found == OPEN)
    cells[rows, ahead] = np.select([picks_up, drops, opens, closes], [EMPTY, KEY, OPEN, CLOSED], found)

    states["place"] = np.where(walks, ahead, states["place"])
    states["heading"] = (states["heading"] + (actions == TURN_RIGHT) - (actions == TURN_LEFT)) % 4
    states["has_key"] = has_key ^ (picks_up | drops)
    states["steps"] += 1
    arrives = walks & (found == GOAL)
    return states, arrives * (1 - 0.9 * states["steps"] / (10 * size**2)), arrives


def observe(states: States) -> Any:
    """`[across, along, 3]`, with the agent at `[3, 6]`. Its own cell shows what it carries."""
    rows, forward = np.arange(len(states["place"])), HEADINGS @ [states["grid"].shape[-1], 1]
    across, along = np.indices((7, 7))
    offsets = (across - 3) * np.roll(forward, -1)[:, None, None] + (6 - along) * forward[:, None, None]
    places = states["place"][:, None, None] + rlt.array(offsets)[states["heading"]]
    view = states["grid"].reshape(len(rows), -1)[rows[:, None, None], places]

    clear = (rlt.array(IS_CLEAR)[view] * BITS[:, None]).sum(1)
    is_seen, lit = rlt.array(np.zeros((len(rows), 7, 7), bool)), np.full(len(rows), BITS[3])
    for line in reversed(range(7)):
        is_seen[:, :, line] = rlt.array(AS_CELLS)[rlt.array(SEEN)[lit, clear[:, line]]]
        lit = rlt.array(LIT_NEXT)[lit, clear[:, line]]
    view = np.where(is_seen, view, UNSEEN)
    view[:, 3, 6] = np.where(states["has_key"], KEY, EMPTY)
    return rlt.array(SYMBOLS)[view]


def render(state: States) -> Any:
    colors = [
        [0, 0, 0],
        [0, 0, 0],
        [100, 100, 100],
        [0, 200, 0],
        [255, 255, 0],
        [70, 70, 0],
        [170, 170, 0],
        [200, 140, 0],
    ]
    picture = np.array(colors, np.uint8)[state["grid"]].repeat(16, 0).repeat(16, 1)
    middle = 16 * np.array(np.unravel_index(state["place"], state["grid"].shape)) + 8
    for (y, x), half in ((middle, 5), (middle + 5 * HEADINGS[state["heading"]], 2)):  # the body and the nose
        picture[y - half : y + half, x - half : x + half] = (255, 120, 0) if state["has_key"] else (255, 0, 0)
    return picture[16 * MARGIN : -16 * MARGIN, 16 * MARGIN : -16 * MARGIN]


def functions(size: int = 8) -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=..., step_limit=10 * size**2)`."""
    sized = {"reset": functools.partial(reset, size=size), "step": functools.partial(step, size=size)}
    return sized | {"action_space": 7, "observe": observe, "render": render}
