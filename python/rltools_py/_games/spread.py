"""MPE's simple_spread (Lowe et al., 2017): three agents must cover three landmarks, and not collide."""

from typing import Any

import numpy as np

import rltools_py as rlt

States = dict[str, Any]

AGENTS, RADIUS = 3, 0.15
OTHERS = np.array([[1, 2], [0, 2], [0, 1]])
PUSHES = 5.0 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # by the action
SECONDS, DAMPING, STIFFNESS, SOFTNESS = 0.1, 0.25, 100.0, 1e-3
OWN_SHARE = 0.5  # of an agent's reward, which is for its own collisions. The rest is the team's, for the landmarks


def reset(random: Any, count: int) -> States:
    shape = count, AGENTS, 2
    return {
        "places": random.uniform(-1, 1, shape),
        "speeds": np.zeros(shape),
        "landmarks": random.uniform(-1, 1, shape),
    }


def to_the_others(places: Any) -> Any:
    """`[count, agents, others, 2]`."""
    return places[:, OTHERS] - places[:, :, None]


def to_the_landmarks(states: States) -> Any:
    """`[count, agents, landmarks, 2]`."""
    return states["landmarks"][:, None] - states["places"][:, :, None]


def uncovered(states: States) -> Any:
    """The distances from each landmark to its nearest agent, added up."""
    return np.linalg.norm(to_the_landmarks(states), axis=-1).min(1).sum(-1)


def step(states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
    offsets = to_the_others(states["places"])
    distances = np.linalg.norm(offsets, axis=-1, keepdims=True)
    overlaps = SOFTNESS * np.logaddexp(0, (2 * RADIUS - distances) / SOFTNESS)
    forces = rlt.array(PUSHES)[actions] - (STIFFNESS * overlaps * offsets / np.maximum(distances, 1e-9)).sum(2)
    states["places"] += SECONDS * states["speeds"]
    states["speeds"] = (1 - DAMPING) * states["speeds"] + SECONDS * forces
    collisions = (np.linalg.norm(to_the_others(states["places"]), axis=-1) < 2 * RADIUS).sum(-1)
    return states, -OWN_SHARE * collisions - (1 - OWN_SHARE) * uncovered(states)[:, None], np.zeros(len(actions), bool)


def observe(states: States) -> Any:
    """An agent's speed and place, the way to each landmark and other agent, and their messages, which are 0."""
    shape = len(states["places"]), AGENTS, -1
    around = to_the_landmarks(states).reshape(shape), to_the_others(states["places"]).reshape(shape)
    return np.concatenate([states["speeds"], states["places"], *around, np.zeros((*shape[:2], 4))], -1)


def privileged(states: States) -> Any:
    """For each agent's critic, what all of them see."""
    seen = observe(states)
    return seen.reshape(len(seen), 1, -1).repeat(AGENTS, 1)


def render(state: States) -> Any:
    up, right = np.meshgrid(np.linspace(1.5, -1.5, 192), np.linspace(-1.5, 1.5, 192), indexing="ij")
    picture = np.full((*up.shape, 3), 255, np.uint8)
    for name, radius, color in (("places", RADIUS, (90, 90, 215)), ("landmarks", 0.05, (64, 64, 64))):
        for x, y in state[name]:
            picture[np.hypot(right - x, up - y) < radius] = color
    return picture


def functions() -> dict[str, Any]:
    """For `envs.Functional(**functions(), num_envs=..., step_limit=25)`."""
    seeing = {"observe": observe, "privileged": privileged, "infos": lambda states: {"uncovered": uncovered(states)}}
    return seeing | {"reset": reset, "step": step, "action_space": len(PUSHES), "render": render, "num_agents": AGENTS}
