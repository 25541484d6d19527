"""MinAtar's Asterix (Young and Tian, 2019). The planes are the player, the enemies, the trails and the gold."""

from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

STAY, LEFT, UP, RIGHT, DOWN = range(5)
STICKY = 0.1  # how often the last action is repeated instead
LANES = np.arange(1, 9)  # each holds at most one enemy or piece of gold
LEVEL_STEPS = 100


def reset(random: Any, count: int) -> States:
    numbers = {"action": STAY, "x": 5, "y": 5, "level": 0, "level_timer": LEVEL_STEPS}
    numbers |= {"spawn_interval": 10, "spawn_timer": 10, "move_interval": 5, "move_timer": 5}
    return {name: np.full(count, number) for name, number in numbers.items()} | {
        "places": np.zeros((count, 8), int),
        "directions": np.zeros((count, 8), int),  # 0 in a free lane
        "is_gold": np.zeros((count, 8), bool),
    }


def spawn(states: States, random: Any) -> None:
    """In one of the free lanes, if it is time and there is one."""
    rows, is_free = np.arange(len(states["x"])), states["directions"] == 0
    free_so_far = is_free.cumsum(-1)
    lane = (free_so_far > random.random((len(rows), 1)) * free_so_far[:, -1:]).argmax(-1)
    is_due = states["spawn_timer"] == 0
    spawns, from_the_left = is_due & is_free[rows, lane], random.random(len(rows)) < 1 / 2
    new = {"places": np.where(from_the_left, 0, 9), "directions": np.where(from_the_left, 1, -1)}
    for name, value in (new | {"is_gold": random.random(len(rows)) < 1 / 3}).items():
        states[name][rows, lane] = np.where(spawns, value, states[name][rows, lane])
    states["spawn_timer"] = np.where(is_due, states["spawn_interval"] - 1, states["spawn_timer"] - 1)


def meet(states: States) -> tuple[Any, Any]:
    """Whether the player finds gold, which it takes, and whether it meets an enemy."""
    rows, lane = np.arange(len(states["x"])), states["y"] - 1
    direction, is_gold = states["directions"][rows, lane], states["is_gold"][rows, lane]
    meets = (direction != 0) & (states["places"][rows, lane] == states["x"])
    states["directions"][rows, lane] = np.where(meets & is_gold, 0, direction)
    return meets & is_gold, meets & ~is_gold


def move(states: States) -> None:
    is_due = states["move_timer"] == 0
    moved = states["places"] + states["directions"] * is_due[:, None]
    states["places"] = moved.clip(0, 9)
    states["directions"] = np.where(moved == states["places"], states["directions"], 0)
    states["move_timer"] = np.where(is_due, states["move_interval"] - 1, states["move_timer"] - 1)


def get_harder(states: States) -> None:
    can_rise = (states["spawn_interval"] > 1) | (states["move_interval"] > 1)
    rises = can_rise & (states["level_timer"] < 0)
    states["move_interval"] -= rises & (states["move_interval"] > 1) & (states["level"] % 2 == 1)
    states["spawn_interval"] -= rises & (states["spawn_interval"] > 1)
    states["level"] += rises
    states["level_timer"] = np.where(rises, LEVEL_STEPS, states["level_timer"] - can_rise)


def step(states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
    states["action"] = action = np.where(random.random(len(actions)) < STICKY, states["action"], actions)
    spawn(states, random)
    states["x"] = (states["x"] + (action == RIGHT) - (action == LEFT)).clip(0, 9)
    states["y"] = (states["y"] + (action == DOWN) - (action == UP)).clip(1, 8)
    gold_before, enemy_before = meet(states)
    move(states)
    gold_after, enemy_after = meet(states)
    get_harder(states)
    return states, gold_before | gold_after, enemy_before | enemy_after


def observe(states: States) -> Any:
    rows, places = np.arange(len(states["x"])), states["places"]
    is_taken, behind = states["directions"] != 0, places - states["directions"]
    planes = rlt.array(np.zeros((len(rows), 4, 10, 10), bool))
    planes[rows, 0, states["y"], states["x"]] = True
    planes[rows[:, None], 1 + 2 * states["is_gold"], LANES, places] = is_taken
    planes[rows[:, None], 2, LANES, behind.clip(0, 9)] = is_taken & (behind == behind.clip(0, 9))
    return planes


def render(state: States) -> Any:
    planes = observe({name: x[None] for name, x in state.items()})[0]
    colors = np.array([[0, 0, 0], [80, 160, 255], [230, 70, 60], [90, 90, 90], [250, 210, 60]], np.uint8)
    return colors[(planes * np.arange(1, len(colors))[:, None, None]).max(0)].repeat(16, 0).repeat(16, 1)


def functions() -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=...)`."""
    return {"reset": reset, "step": step, "action_space": 5, "observe": observe, "render": render}
