"""MuJoCo's physics, with a task in NumPy."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.shapes import concatenate
from rltools_py._trace.trace import FLOAT64, refuse_in_a_trace
from rltools_py._types import DTypeLike
from rltools_py.envs import _mujoco_tasks
from rltools_py.envs._mujoco_library import Simulator
from rltools_py.envs._mujoco_tasks import STEP_LIMIT, TASKS, MujocoRecipe
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._traced import (
    PROBE_ROWS,
    FixedRandom,
    FunctionNames,
    OwnRandom,
    Programs,
    TracedEnv,
    probe,
    probe_actions,
)


class Data:
    """Has the arrays of MuJoCo's `MjData`, each with a first axis for the environments."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def __getattr__(self, name: str) -> Any:
        return self._read(name)


def _positions_and_velocities(data: Data) -> Any:
    return np.concatenate([data.qpos, data.qvel], -1)


def _never(data: Data) -> Any:
    return np.zeros(len(data.qpos), bool)


def _as_they_are(random: Any, qpos: Any, qvel: Any) -> tuple[Any, Any]:
    return qpos, qvel


@saveable
class MuJoCo(TracedEnv):
    """Gymnasium's Hopper-v5, Walker2d-v5, HalfCheetah-v5, Ant-v5 or Humanoid-v5, or the MJCF file `xml_path`.

    A file comes with NumPy functions on batches, which are traced as by `jit`:

        reward(before, actions, after) -> [count]       data.qpos, .qvel, .xpos, ... are [count, ...]
        observe(data) -> [count, width]                 by default qpos and qvel
        terminated(data) -> [count]                     by default never
        reset(random, qpos, qvel) -> (qpos, qvel)       from the model's own

    A step is `frame_skip` of MuJoCo's, with the actions clipped to the model's own bounds. As after `mj_step`, what is
    derived, such as `xpos`, is from before the last integration. It needs the `mujoco` extra.
    """

    _own_limit, _function_names = STEP_LIMIT, FunctionNames("reset", "MuJoCo", "reward", "observe")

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
        step_limit: int | None = STEP_LIMIT,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        task: str | MujocoRecipe
        if isinstance(xml_path, str) and xml_path in TASKS:
            if any(given is not None for given in (frame_skip, observe, reward, terminated, reset)):
                raise ValueError(f"MuJoCo: {xml_path} has its own functions and frame_skip. For others, give a file.")
            task = xml_path
        elif reward is None:
            raise _checks.wrong_value("MuJoCo", "xml_path", xml_path, f"one of {list(TASKS)}, or a file and a reward")
        else:
            skip = _checks.size("MuJoCo", "frame_skip", 1 if frame_skip is None else frame_skip, high=10_000)
            path = _checks.path("MuJoCo", "xml_path", xml_path).absolute()
            task = MujocoRecipe(path, skip, reward, observe, terminated, reset)
        self._start(task, num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _start(self, task: str | MujocoRecipe, num_envs: int, **options: Any) -> None:
        refuse_in_a_trace("Making an environment")
        self._task, self._count = task if isinstance(task, str) else None, _checks.size("MuJoCo", "num_envs", num_envs)
        path = _mujoco_tasks.model_path(task) if isinstance(task, str) else task.path
        self._simulator = Simulator(path, is_users=self._task is None)
        self._recipe = recipe = _mujoco_tasks.recipe(task, self._simulator.model) if isinstance(task, str) else task
        self._observe = _positions_and_velocities if recipe.observe is None else recipe.observe
        self._terminated = _never if recipe.terminated is None else recipe.terminated
        self._reset = _as_they_are if recipe.reset is None else recipe.reset
        self._bounds = self._simulator.bounds
        self._probe()
        NativeEnv.__init__(self, num_envs, **options)

    def _probe(self) -> None:
        """This also finds the fields that the functions read."""
        at_rest, actions = self._simulator.at_rest, probe_actions(*self._bounds)

        def data(rows: slice, change: float = 0.01) -> Data:
            return Data(lambda name: np.add.outer(change * np.arange(1, PROBE_ROWS + 1), at_rest(name))[rows])

        def for_reset(rows: slice) -> tuple[Any, ...]:
            return FixedRandom(), data(rows, 0).qpos, data(rows, 0).qvel

        def for_reward(rows: slice) -> tuple[Any, ...]:
            return data(rows), actions[rows].copy(), data(rows, 0.02)

        probe("MuJoCo", "reset", self._reset, for_reset, {name: at_rest(name).shape for name in ("qpos", "qvel")})
        probe("MuJoCo", "reward", self._recipe.reward, for_reward, {"rewards": ()})
        probe("MuJoCo", "terminated", self._terminated, lambda rows: (data(rows),), {"flags": ()})
        (seen,) = probe("MuJoCo", "observe", self._observe, lambda rows: (data(rows),), {"observations": (...,)})
        self._observation_shape = seen.shape[1:] if seen.ndim > 2 else ()

    def _traced(self, dtype: np.dtype[Any]) -> Programs:
        simulator, row = self._simulator, (self._simulator.width,)
        first, seeing, stepping = (MappedTrace(FLOAT64) for _ in range(3))

        def data(rows: Any) -> Data:
            return Data(lambda name: simulator.field(rows, name).copy())

        def reset() -> list[Any]:
            qpos, qvel = (constant(first, simulator.at_rest(name)[None]) for name in ("qpos", "qvel"))
            parts = np.zeros((1, 1)), *self._reset(OwnRandom(first), qpos, qvel)
            rest = np.zeros((1, simulator.width - 1 - qpos.size - qvel.size))
            return [(concatenate([constant(first, part) for part in (*parts, rest)], -1), None)]

        def step() -> list[Any]:
            before, actions = stepping.argument(row), stepping.argument(self._bounds[0].shape, dtype)
            stepping.keys()
            after = stepping.argument(row)
            rewards = self._recipe.reward(data(before), actions.promoted().copy(), data(after))
            ended = constant(stepping, self._terminated(data(after))).astype(bool)
            return [(after, None), (rewards, dtype), (ended, dtype), (self._observe(data(after)), dtype)]

        observe = seeing.program(lambda: [(self._observe(data(seeing.argument(row))), dtype)])
        return self._programs(dtype, first.program(reset), observe, stepping.program(step), False)

    def _physics(self) -> tuple[core.Mujoco | None, Any]:
        return self._simulator.physics(self._recipe.frame_skip, self._count)

    @property
    def _rows(self) -> Array:
        return self._native.part(core.Part.STATES).view(FLOAT64)

    @property
    def qpos(self) -> Array:
        """A copy of the positions, `[num_envs, nq]`."""
        return self._simulator.field(self._rows, "qpos").copy()

    @property
    def qvel(self) -> Array:
        """A copy of the velocities, `[num_envs, nv]`."""
        return self._simulator.field(self._rows, "qvel").copy()

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> None:
        """Put the simulations there, as a reset would. The episodes' step counts stay."""
        call, rows, physics = "MuJoCo.set_state", np.zeros_like(self._rows), self._own.code.physics
        assert physics
        for name, given in {"qpos": qpos, "qvel": qvel}.items():
            place = self._simulator.field(rows, name)
            place[...] = core.shaped(call, name, given, core.Dtype.FLOAT64, place.shape)
        if not np.isfinite(rows).all():
            raise ValueError(f"{call}: qpos or qvel holds NaN or infinity, expected finite numbers.")
        with host_locks(call, [self._native], []), uninterrupted():
            for index, row in enumerate(rows):
                if problem := physics.start(row):
                    raise ValueError(f"{call}: MuJoCo failed in environment {index}: {problem}")
            self._rows[...], self._started = rows, True

    def _frame(self, index: int, observation: Array) -> Array:
        return self._simulator.picture(self._rows[index].copy())

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"task": self._task} if self._task else {"env": self._recipe})

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {name: value for name, value in settings.items() if name not in ("env", "task")}
        task = _checks.choice("it", "task", settings["task"], TASKS) if "task" in settings else None
        self._start(task or self._recipe_in(settings["env"], MujocoRecipe), **options)

    def _kind(self) -> Any:
        return f"a {self._dtype} MuJoCo {self._task or list(self._simulator.columns)}"

    def __repr__(self) -> str:
        return f"MuJoCo({self._task or os.fspath(self._recipe.path)!r}, num_envs={self.num_envs})"
