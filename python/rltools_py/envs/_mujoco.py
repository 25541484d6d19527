"""MuJoCo's physics, with a task in NumPy."""

import dataclasses
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.trace import FLOAT64, refuse_in_a_trace
from rltools_py._types import DTypeLike
from rltools_py.envs import _mujoco_library, _mujoco_tasks
from rltools_py.envs._action_spaces import ActionSpace
from rltools_py.envs._functional import Functional
from rltools_py.envs._mujoco_rows import RowTask
from rltools_py.envs._mujoco_tasks import STEP_LIMIT, TASKS, MujocoRecipe
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._physics import Physics
from rltools_py.envs._recipes import FunctionNames, Recipe
from rltools_py.envs._states import Structure
from rltools_py.envs._traced import Functions

# Copies of an environment share its programs, and so its physics.
_PHYSICS: "weakref.WeakKeyDictionary[MujocoRecipe, Physics]" = weakref.WeakKeyDictionary()


def _physics(path: Any, is_users: bool) -> Physics:
    model = _mujoco_library.load("MuJoCo", path, is_users=is_users)
    if not model.nu or not model.nv:
        raise ValueError(f"MuJoCo: the model in {path} has no actuator or no joint, expected some to act with.")
    _mujoco_library.require_whole_state("MuJoCo", _mujoco_library.package("MuJoCo"), model)
    return Physics(model)


@saveable
class MuJoCo(Functional):
    """One of Gymnasium's MuJoCo tasks, or your own reward on a model file. It needs the `mujoco` extra.

    Your functions are NumPy on batches, and are traced as by `jit`. Their data has the arrays of `MjData`, such as
    `qpos`, `qvel` and `xpos`, each `[count, ...]`. As after `mj_step`, what is derived, such as `xpos`, is from before
    the last integration. Actions are clipped to the model's own bounds.

    Args:
        xml_path: "Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5" or "Humanoid-v5", or an MJCF file.
        num_envs: How many environments step at once.
        frame_skip: How many of MuJoCo's steps make one step.
        observe: `observe(data)` gives `[count, width]`. By default it is `qpos` and `qvel`.
        reward: `reward(before, actions, after)` gives `[count]`, from the data before and after a step.
        terminated: `terminated(data)` gives `[count]` bools. By default no episode terminates.
        reset: `reset(random, qpos, qvel)` gives the first `(qpos, qvel)`, from the model's own.
        keyframe: The name or index of a keyframe, to start from instead.
        unstable: With "raise", a simulation that goes unstable is an error. With "end", its episode terminates with a
            reward of 0.
        step_limit: An episode is truncated after that many steps.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
    """

    _own_limit, _computes_in = STEP_LIMIT, FLOAT64

    def __init__(
        self,
        xml_path: str | os.PathLike[str],
        num_envs: int,
        *,
        frame_skip: int | None = None,
        observe: Callable[..., Any] | None = None,
        reward: Callable[..., Any] | None = None,
        terminated: Callable[..., Any] | None = None,
        reset: Callable[..., Any] | None = None,
        keyframe: str | int | None = None,
        unstable: str = "raise",
        step_limit: int | None = STEP_LIMIT,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        task: str | MujocoRecipe
        unstable = _checks.choice("MuJoCo", "unstable", unstable, ["raise", "end"])
        if isinstance(xml_path, str) and xml_path in TASKS:
            if any(given is not None for given in (frame_skip, observe, reward, terminated, reset, keyframe)):
                raise ValueError(f"MuJoCo: {xml_path} has its own functions and frame_skip. For others, give a file.")
            task = xml_path
        elif reward is None:
            raise _checks.wrong_value("MuJoCo", "xml_path", xml_path, f"one of {list(TASKS)}, or a file and a reward")
        else:
            skip = _checks.size("MuJoCo", "frame_skip", 1 if frame_skip is None else frame_skip, high=10_000)
            path = _checks.path("MuJoCo", "xml_path", xml_path).absolute()
            task = MujocoRecipe(path, skip, reward, observe, terminated, reset, keyframe, unstable)
        self._start_task(task, num_envs, unstable=unstable, dtype=dtype, seed=seed, step_limit=step_limit)

    def _start_task(self, task: str | MujocoRecipe, num_envs: int, unstable: str = "raise", **options: Any) -> None:
        refuse_in_a_trace("Making an environment")
        self._task = task if isinstance(task, str) else None
        if isinstance(task, str):
            physics = _physics(_mujoco_tasks.model_path(task), is_users=False)
            recipe = dataclasses.replace(_mujoco_tasks.recipe(task, physics.model), unstable=unstable)
        else:
            recipe, physics = task, _PHYSICS.get(task) or _physics(task.path, is_users=True)
        _PHYSICS[recipe] = physics
        self._row_task = rows = RowTask(physics, recipe, starts_without_forces=self._task is not None)
        self._frames_per_second = max(round(1 / (physics.model.opt.timestep * recipe.frame_skip)), 1)
        own = Recipe(rows.reset, rows.step, None, rows.observe, render=rows.render)
        space, structure = (
            ActionSpace(rows.bounds[0].shape, *rows.bounds),
            Structure("MuJoCo", np.zeros((1, rows.width)), 1),
        )
        names = FunctionNames("reset", "MuJoCo", "reward", "observe")
        self._start_traced(recipe, Functions("MuJoCo", own, space, structure, names, FLOAT64))
        NativeEnv.__init__(self, num_envs, **options)

    @property
    def model(self) -> Any:
        """The `MjModel`, which has the names."""
        return self._row_task.physics.model

    @property
    def qpos(self) -> Array:
        """A copy of the positions, `[num_envs, nq]`."""
        return self._row_task.field(self.state, "qpos")

    @property
    def qvel(self) -> Array:
        """A copy of the velocities, `[num_envs, nv]`."""
        return self._row_task.field(self.state, "qvel")

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        """Puts the simulations in a state, as a reset would. The episodes' step counts stay.

        Args:
            qpos: The positions, `[num_envs, nq]`.
            qvel: The velocities, `[num_envs, nv]`.
        """
        call, sizes = "MuJoCo.set_state", (self.model.nq, self.model.nv)
        refuse_in_a_trace(call)
        given = [
            core.shaped(call, name, x, core.Dtype.FLOAT64, (self.num_envs, size))
            for name, x, size in zip(("qpos", "qvel"), (qpos, qvel), sizes, strict=True)
        ]
        if not all(np.isfinite(x).all() for x in given):
            raise ValueError(f"{call}: qpos or qvel holds NaN or infinity, expected finite numbers.")
        rows = self._row_task.started(self.num_envs, lambda *_: given)
        with host_locks(call, [self._native], []), uninterrupted():
            self.state[...], self._started = rows, True

    def _features(self) -> dict[str, str]:
        return NativeEnv._features(self)

    def _settings(self) -> dict[str, Any]:
        if not self._task:
            return NativeEnv._settings(self) | {"env": self._recipe}
        unstable = {} if self._recipe.unstable == "raise" else {"unstable": self._recipe.unstable}
        return NativeEnv._settings(self) | {"task": self._task} | unstable

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {name: value for name, value in settings.items() if name not in ("env", "task")}
        task = _checks.choice("it", "task", settings["task"], TASKS) if "task" in settings else None
        self._start_task(task or self._recipe_in(settings["env"], MujocoRecipe), **options)

    def _kind(self) -> Any:
        return f"a {self._dtype} MuJoCo {self._task or list(self._row_task.columns)}"

    def __repr__(self) -> str:
        return f"MuJoCo({self._task or os.fspath(self._recipe.path)!r}, num_envs={self.num_envs})"
