"""MinAtar's Space Invaders (Young and Tian, 2019).

The planes are the cannon, the aliens, those again while they go left and while they go right, and each side's bullets.
"""

from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

STAY, LEFT, RIGHT, FIRE = range(4)
STICKY = 0.1  # how often the last action is repeated instead
RELOAD, ALIENS_RELOAD, SLOWEST, FASTEST = 5, 10, 12, 6  # in steps
FLEET = np.zeros((10, 10), bool)
FLEET[:4, 2:8] = True
# For each place of the cannon, the columns from the nearest to the furthest.
BY_DISTANCE = abs(np.arange(10)[:, None] - np.arange(10)).argsort(kind="stable")


def reset(random: Any, count: int) -> States:
    numbers = {"action": STAY, "x": 5, "reload": 0, "direction": -1}
    numbers |= {"move_interval": SLOWEST, "move_timer": SLOWEST, "shot_timer": ALIENS_RELOAD}
    return {name: np.full(count, number) for name, number in numbers.items()} | {
        "aliens": np.tile(FLEET, (count, 1, 1)),
        "own_bullets": np.zeros((count, 10, 10), bool),
        "their_bullets": np.zeros((count, 10, 10), bool),
    }


def move_aliens(states: States) -> Any:
    """Sideways, or down where they have reached a side. Returns whether they go down from the last row."""
    aliens, direction, is_due = states["aliens"], states["direction"], states["move_timer"] == 0
    rows = np.arange(len(aliens))
    turns = is_due & aliens[rows, :, np.where(direction < 0, 0, 9)].any(-1)
    shift = np.where(turns, 10, direction * is_due)  # along the cells, taken row by row
    cells = aliens.reshape(len(rows), 100)
    cells = np.concatenate([cells[:, -10:], cells, cells[:, :1]], -1)
    states["aliens"] = cells[rows[:, None], (10 - shift)[:, None] + np.arange(100)].reshape(aliens.shape)
    states["direction"] = np.where(turns, -direction, direction)
    pause = np.minimum(aliens.sum((1, 2)), states["move_interval"])  # the last few are faster
    states["move_timer"] = np.where(is_due, pause, states["move_timer"]) - 1
    return turns & aliens[:, 9].any(-1)


def let_an_alien_shoot(states: States) -> None:
    """The lowest one of the column that is nearest to the cannon."""
    aliens, is_due = states["aliens"], states["shot_timer"] == 0
    rows, columns = np.arange(len(aliens)), rlt.array(BY_DISTANCE)[states["x"]]
    x = columns[rows, aliens.any(1)[rows[:, None], columns].argmax(-1)]
    y = 9 - aliens[rows, ::-1, x].argmax(-1)
    states["their_bullets"][rows, y, x] |= is_due
    states["shot_timer"] = np.where(is_due, ALIENS_RELOAD, states["shot_timer"]) - 1


def step(states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
    rows = np.arange(len(actions))
    states["action"] = action = np.where(random.random(len(rows)) < STICKY, states["action"], actions)
    states["x"] = x = (states["x"] + (action == RIGHT) - (action == LEFT)).clip(0, 9)
    fires = (action == FIRE) & (states["reload"] == 0)
    states["reload"] = np.maximum(np.where(fires, RELOAD, states["reload"]) - 1, 0)

    own, theirs = states["own_bullets"], states["their_bullets"]
    own[:, :9], own[:, 9] = own[:, 1:], False
    own[rows, 8, x] |= fires
    theirs[:, 1:], theirs[:, 0] = theirs[:, :9], False
    is_lost = theirs[rows, 9, x] | states["aliens"][rows, 9, x]
    is_lost |= move_aliens(states)
    is_lost |= states["aliens"][rows, 9, x]
    let_an_alien_shoot(states)

    hits = states["aliens"] & own
    own ^= hits
    states["aliens"] ^= hits
    is_cleared = ~states["aliens"].any((1, 2))
    states["aliens"] |= FLEET & is_cleared[:, None, None]
    states["move_interval"] -= is_cleared & (states["move_interval"] > FASTEST)
    return states, hits.sum((1, 2)), is_lost


def observe(states: States) -> Any:
    rows, aliens = np.arange(len(states["x"])), states["aliens"]
    planes = rlt.array(np.zeros((len(rows), 6, 10, 10), bool))
    planes[rows, 0, 9, states["x"]] = True
    planes[:, 1] = planes[rows, np.where(states["direction"] < 0, 2, 3)] = aliens
    planes[:, 4], planes[:, 5] = states["own_bullets"], states["their_bullets"]
    return planes


def render(state: States) -> Any:
    planes = observe({name: x[None] for name, x in state.items()})[0]
    colors = np.array([[0, 0, 0], [80, 160, 255], *[[90, 200, 90]] * 3, [255, 255, 255], [230, 70, 60]], np.uint8)
    return colors[(planes * np.arange(1, len(colors))[:, None, None]).max(0)].repeat(16, 0).repeat(16, 1)


def functions() -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=...)`."""
    return {"reset": reset, "step": step, "action_space": 4, "observe": observe, "render": render}
