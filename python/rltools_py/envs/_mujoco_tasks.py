"""Gymnasium's five MuJoCo tasks of version 5, with their default settings, as functions of a model's data."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class MujocoRecipe:
    path: Path
    frame_skip: int
    reward: Callable[..., Any]
    observe: Callable[..., Any] | None = None
    terminated: Callable[..., Any] | None = None
    reset: Callable[..., Any] | None = None
    keyframe: str | int | None = None
    unstable: str = "raise"

    def __deepcopy__(self, memo: Any) -> "MujocoRecipe":
        return self


def _joined(*parts: Any) -> Any:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], -1)


def _inside(x: Any, low: float, high: float) -> Any:
    return (low < x) & (x < high)


class _Task:
    """Its reward is for moving forward and for staying healthy, less some costs."""

    file: str
    frame_skip = 5
    noise: float
    has_normal_speeds = False
    control_cost: float
    health_reward = 1.0

    def __init__(self, model: Any) -> None:
        self.model, self.seconds = model, model.opt.timestep * self.frame_skip

    def reset(self, random: Any, qpos: Any, qvel: Any) -> tuple[Any, Any]:
        speeds = random.normal(size=qvel.shape) if self.has_normal_speeds else random.uniform(-1, 1, qvel.shape)
        return qpos + self.noise * random.uniform(-1, 1, qpos.shape), qvel + self.noise * speeds

    def progress(self, data: Any) -> Any:
        return data.qpos[:, 0]

    def is_healthy(self, data: Any) -> Any:
        return np.ones(len(data.qpos), bool)

    def contact_cost(self, data: Any) -> Any:
        return 0.0

    def observe(self, data: Any) -> Any:
        return _joined(data.qpos[:, 1:], data.qvel.clip(-10, 10))

    def reward(self, before: Any, actions: Any, after: Any) -> Any:
        gains = (self.progress(after) - self.progress(before)) / self.seconds + self.health_reward * self.is_healthy(
            after
        )
        return gains - self.control_cost * (actions**2).sum(-1) - self.contact_cost(after)

    def terminated(self, data: Any) -> Any:
        return ~self.is_healthy(data)


class _Hopper(_Task):
    file, frame_skip, noise, control_cost = "hopper.xml", 4, 0.005, 0.001

    def is_healthy(self, data: Any) -> Any:
        is_tame = _inside(_joined(data.qpos[:, 2:], data.qvel), -100, 100).all(-1)
        return is_tame & (data.qpos[:, 1] > 0.7) & _inside(data.qpos[:, 2], -0.2, 0.2)


class _Walker2d(_Task):
    file, frame_skip, noise, control_cost = "walker2d_v5.xml", 4, 0.005, 0.001

    def is_healthy(self, data: Any) -> Any:
        return _inside(data.qpos[:, 1], 0.8, 2) & _inside(data.qpos[:, 2], -1, 1)


class _HalfCheetah(_Task):
    file, noise, has_normal_speeds, control_cost, health_reward = "half_cheetah.xml", 0.1, True, 0.1, 0.0

    def observe(self, data: Any) -> Any:
        return _joined(data.qpos[:, 1:], data.qvel)


class _Ant(_Task):
    file, noise, has_normal_speeds, control_cost = "ant.xml", 0.1, True, 0.5

    def progress(self, data: Any) -> Any:
        return data.xpos[:, 1, 0]

    def is_healthy(self, data: Any) -> Any:
        return (data.qpos[:, 2] >= 0.2) & (data.qpos[:, 2] <= 1)

    def contact_cost(self, data: Any) -> Any:
        return 5e-4 * (data.cfrc_ext.clip(-1, 1) ** 2).sum((1, 2))

    def observe(self, data: Any) -> Any:
        return _joined(data.qpos[:, 2:], data.qvel, data.cfrc_ext[:, 1:].clip(-1, 1))


class _Humanoid(_Task):
    file, noise, control_cost, health_reward = "humanoid.xml", 0.01, 0.1, 5.0

    def progress(self, data: Any) -> Any:
        """Of the centre of mass, which counts a quarter more."""
        return 1.25 * (data.xipos[..., 0] * self.model.body_mass).sum(-1) / self.model.body_mass.sum()

    def is_healthy(self, data: Any) -> Any:
        return _inside(data.qpos[:, 2], 1, 2)

    def contact_cost(self, data: Any) -> Any:
        return np.minimum(5e-7 * (data.cfrc_ext**2).sum((1, 2)), 10)

    def observe(self, data: Any) -> Any:
        bodies = data.cinert[:, 1:], data.cvel[:, 1:]
        return _joined(data.qpos[:, 2:], data.qvel, *bodies, data.qfrc_actuator[:, 6:], data.cfrc_ext[:, 1:])


TASKS: dict[str, type[_Task]] = {f"{kind.__name__[1:]}-v5": kind for kind in _Task.__subclasses__()}
STEP_LIMIT = 1000


def model_path(name: str) -> Path:
    """Among those that Gymnasium installs."""
    found = importlib.util.find_spec("gymnasium")
    if found is None or found.origin is None:
        raise ImportError(f"MuJoCo: {name} needs gymnasium for its model, which rltools_py's extra 'mujoco' installs.")
    return Path(found.origin).parent / "envs" / "mujoco" / "assets" / TASKS[name].file


def recipe(name: str, model: Any) -> MujocoRecipe:
    task = TASKS[name](model)
    return MujocoRecipe(model_path(name), task.frame_skip, task.reward, task.observe, task.terminated, task.reset)


Recipe = MujocoRecipe  # the name that older pickles use
