"""MinAtar's Freeway (Young and Tian, 2019). The planes are the chicken, the cars, and their trails by speed."""

from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

STAY, UP, DOWN = range(3)
STICKY = 0.1  # how often the last action is repeated instead
LANES, COLUMN = np.arange(1, 9), 4
PACES = np.array([-5, -4, -3, -2, -1, 1, 2, 3, 4, 5])  # the steps between a car's moves, with its direction as the sign
REST, DURATION = 3, 2500


def draw_paces(random: Any, count: int) -> Any:
    return rlt.array(PACES)[random.integers(len(PACES), size=(count, 8))]


def reset(random: Any, count: int) -> States:
    numbers, paces = {"action": STAY, "y": 9, "rest": REST, "time_left": DURATION}, draw_paces(random, count)
    cars = {"places": np.zeros((count, 8), int), "paces": paces, "timers": abs(paces)}
    return {name: np.full(count, number) for name, number in numbers.items()} | cars


def wrapped(places: Any) -> Any:
    return np.where(places < 0, 9, np.where(places > 9, 0, places))


def step(states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
    rows = np.arange(len(actions))
    action = np.where(random.random(len(rows)) < STICKY, states["action"], actions)
    hops = (action != STAY) & (states["rest"] == 0)
    y = (states["y"] + hops * np.where(action == UP, -1, 1)).clip(0, 9)
    crosses = y == 0

    paces = np.where(crosses[:, None], draw_paces(random, len(rows)), states["paces"])
    timers = np.where(crosses[:, None], abs(paces), states["timers"])
    places = np.where(timers == 0, wrapped(states["places"] + paces.clip(-1, 1)), states["places"])
    lane = y.clip(1, 8) - 1
    is_hit = (states["places"][rows, lane] == COLUMN) | (places[rows, lane] == COLUMN)
    states |= {
        "action": action,
        "y": np.where(crosses | is_hit, 9, y),
        "rest": np.maximum(np.where(hops, REST, states["rest"]) - 1, 0),
        "time_left": states["time_left"] - 1,
        "places": places,
        "paces": paces,
        "timers": np.where(timers == 0, abs(paces), timers - 1),
    }
    return states, crosses, states["time_left"] < 0


def observe(states: States) -> Any:
    rows, places, paces = np.arange(len(states["y"])), states["places"], states["paces"]
    planes = rlt.array(np.zeros((len(rows), 7, 10, 10), bool))
    planes[rows, 0, states["y"], COLUMN] = True
    planes[rows[:, None], 1, LANES, places] = True
    planes[rows[:, None], 1 + abs(paces), LANES, wrapped(places - paces.clip(-1, 1))] = True
    return planes


def render(state: States) -> Any:
    planes = observe({name: x[None] for name, x in state.items()})[0]
    colors = np.array(
        [[0, 0, 0], [250, 210, 60], [230, 70, 60], *([shade] * 3 for shade in range(200, 50, -30))], np.uint8
    )
    return colors[(planes * np.arange(1, len(colors))[:, None, None]).max(0)].repeat(16, 0).repeat(16, 1)


def functions() -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=...)`."""
    return {"reset": reset, "step": step, "action_space": 3, "observe": observe, "render": render}
