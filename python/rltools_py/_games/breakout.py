"""MinAtar's Breakout (Young and Tian, 2019). The planes are the paddle, the ball, its trail and the bricks."""

from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

STAY, LEFT, RIGHT = range(3)
STICKY = 0.1  # how often the last action is repeated instead
WALL = np.zeros((10, 10), bool)
WALL[1:4] = True


def reset(random: Any, count: int) -> States:
    from_the_right = random.integers(2, size=count)
    return {
        "action": np.full(count, STAY),
        "paddle": np.full(count, 4),
        "x": 9 * from_the_right,
        "y": np.full(count, 3),
        "dx": 1 - 2 * from_the_right,
        "dy": np.full(count, 1),
        "last_x": 9 * from_the_right,
        "last_y": np.full(count, 3),
        "touches": np.zeros(count, bool),  # a brick. The ball breaks only the first of several in a row
        "bricks": np.tile(WALL, (count, 1, 1)),
    }


def step(states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
    rows, bricks = np.arange(len(actions)), states["bricks"]
    action = np.where(random.random(len(actions)) < STICKY, states["action"], actions)
    paddle = (states["paddle"] + (action == RIGHT) - (action == LEFT)).clip(0, 9)

    last_x, last_y, dx, dy = states["x"], states["y"], states["dx"], states["dy"]
    x, y = (last_x + dx).clip(0, 9), np.maximum(last_y + dy, 0)
    at_a_side, at_the_top = x == last_x, y == last_y
    is_brick = bricks[rows, y, x]
    touches = is_brick & ~at_the_top
    breaks = touches & ~states["touches"]
    bricks[rows, y, x] = is_brick & ~breaks

    at_the_bottom = (y == 9) & ~touches
    bricks |= WALL & (at_the_bottom & ~bricks.any((1, 2)))[:, None, None]
    on_its_top = at_the_bottom & (last_x == paddle)
    on_its_edge = at_the_bottom & ~on_its_top & (x == paddle)
    bounces = breaks | on_its_top | on_its_edge
    states |= {
        "action": action,
        "paddle": paddle,
        "x": x,
        "y": np.where(bounces, last_y, y),
        "dx": np.where(at_a_side != on_its_edge, -dx, dx),
        "dy": np.where(at_the_top | bounces, -dy, dy),
        "last_x": last_x,
        "last_y": last_y,
        "touches": touches,
    }
    return states, breaks, at_the_bottom & ~bounces


def observe(states: States) -> Any:
    rows = np.arange(len(states["x"]))
    planes = rlt.array(np.zeros((len(rows), 4, 10, 10), bool))
    planes[rows, 0, 9, states["paddle"]] = True
    planes[rows, 1, states["y"], states["x"]] = True
    planes[rows, 2, states["last_y"], states["last_x"]] = True
    planes[:, 3] = states["bricks"]
    return planes


def render(state: States) -> Any:
    planes = observe({name: x[None] for name, x in state.items()})[0]
    colors = np.array([[0, 0, 0], [80, 160, 255], [255, 255, 255], [110, 110, 110], [230, 120, 60]], np.uint8)
    return colors[(planes * np.arange(1, len(colors))[:, None, None]).max(0)].repeat(16, 0).repeat(16, 1)


def functions() -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=...)`."""
    return {"reset": reset, "step": step, "action_space": 3, "observe": observe, "render": render}
