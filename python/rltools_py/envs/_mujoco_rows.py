"""A task of `envs.MuJoCo` as the functions of a `Functional`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py.envs._mujoco_library import Camera
from rltools_py.envs._mujoco_tasks import MujocoRecipe
from rltools_py.envs._physics import FORCES, Physics
from rltools_py.envs._physics_data import Data, VariedArrays
from rltools_py.envs._probing import ROWS, FixedRandom, bounded_actions, compared
from rltools_py.envs._recipes import Recipe, ResultChecks

_ADVICE = 'To end such an episode and go on, make the environment with unstable="end".'


class _Fields:
    """What a task's functions get as `data`."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def __getattr__(self, name: str) -> Any:
        return self._read(name)


def _positions_and_velocities(data: Any) -> Any:
    return np.concatenate([data.qpos, data.qvel], -1)


def _never(data: Any) -> Any:
    return np.zeros(len(data.qpos), bool)


def _as_they_are(random: Any, qpos: Any, qvel: Any) -> tuple[Any, Any]:
    return qpos, qvel


class RowTask:
    """A state is one row: MuJoCo's integration state, and then the other arrays that the task reads.

    `columns` says where each array that it reads starts. Checkpoints hold such rows.
    """

    def __init__(self, physics: Physics, recipe: MujocoRecipe, *, starts_without_forces: bool) -> None:
        self.physics, self._recipe, model = physics, recipe, physics.model
        self._starts_without_forces = starts_without_forces  # as Gymnasium's tasks do
        self._observe = _positions_and_velocities if recipe.observe is None else recipe.observe
        self._terminated = _never if recipe.terminated is None else recipe.terminated
        self._reset = _as_they_are if recipe.reset is None else recipe.reset
        self._advice, self._camera = _ADVICE if recipe.unstable == "raise" else "", Camera(model)
        is_clamped = not model.opt.disableflags & physics._mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
        low, high = np.where(
            model.actuator_ctrllimited[:, None] & is_clamped, model.actuator_ctrlrange, [-np.inf, np.inf]
        ).T
        self.bounds: tuple[Array, Array] = low, high
        self.width = physics._state_size
        self.columns = {"time": 0, "qpos": 1, "qvel": 1 + model.nq}
        self._first = physics.start(1, recipe.keyframe)
        self._probe()

    def _at_the_start(self, name: str) -> Array:
        """One simulation's array. From now on, a row has it."""
        blank = self.physics._blank.get(name, np.zeros(0))
        if not blank.size:
            raise AttributeError(
                f"MuJoCo: data.{name} cannot be read, expected an array of MjData's that has a fixed size in this "
                "model, such as qpos, qvel, xpos or sensordata."
            )
        if name not in self.columns:
            self.columns[name], self.width = self.width, self.width + blank.size
        return getattr(self._first, name)[0]

    def _probe(self) -> None:
        """This also finds the arrays that the functions read."""
        actions, model = bounded_actions(*self.bounds), self.physics.model

        def data(rows: slice, change: float = 0.01) -> _Fields:
            def read(name: str) -> Array:
                start = self._at_the_start(name)
                return np.add.outer(change * np.arange(1, ROWS + 1), start)[rows].astype(start.dtype)

            return _Fields(read)

        def probe(name: str, function: Any, arguments: Callable[[slice], Any], **rows: tuple[Any, ...]) -> None:
            def run(chosen: slice, count: int) -> dict[str, Array]:
                given, results = (
                    function(*arguments(chosen)),
                    ResultChecks("MuJoCo", Recipe(function, function, None), 0, count),
                )
                parts = results.parts(name, given, tuple(rows)) if len(rows) > 1 else [given]
                return {
                    label: results.checked(name, label, x, rows[label]) for label, x in zip(rows, parts, strict=True)
                }

            compared("MuJoCo", name, function, run)

        def for_reset(rows: slice) -> tuple[Any, ...]:
            return FixedRandom(), data(rows, 0).qpos, data(rows, 0).qvel

        probe("reset", self._reset, for_reset, qpos=(model.nq,), qvel=(model.nv,))
        probe(
            "reward", self._recipe.reward, lambda rows: (data(rows), actions[rows].copy(), data(rows, 0.02)), rewards=()
        )
        probe("terminated", self._terminated, lambda rows: (data(rows),), flags=())
        probe("observe", self._observe, lambda rows: (data(rows),), observations=(...,))

    def field(self, rows: Any, name: str) -> Any:
        first, like = self.columns[name], self.physics._blank[name]
        return rows[:, first : first + like.size].reshape(len(rows), *like.shape).astype(like.dtype)

    def _view(self, rows: Any) -> _Fields:
        return _Fields(lambda name: self.field(rows, name))

    def _rows(self, data: Data) -> Any:
        others = [getattr(data, name).reshape(len(data.qpos), -1) for name in list(self.columns)[3:]]
        return np.concatenate([self.physics._state("MuJoCo", data), *others], -1)

    def started(self, count: int, place: Callable[[Any, Any], Any]) -> Any:
        """`place(qpos, qvel)` gives the new ones."""
        data = self.physics.start(count, self._recipe.keyframe)
        data.qpos, data.qvel = place(data.qpos, data.qvel)
        data = self.physics._simulate("MuJoCo", data, 0, self._advice)
        for name in FORCES if self._starts_without_forces else ():
            setattr(data, name, np.zeros(getattr(data, name).shape))
        return self._rows(data)

    def reset(self, random: Any, count: int) -> Any:
        return self.started(count, lambda qpos, qvel: self._reset(random, qpos, qvel))

    def step(self, rows: Any, actions: Any, random: Any) -> tuple[Any, Any, Any]:
        state = self.physics._from_state(rows[:, : self.physics._state_size]) | {"ctrl": actions}
        data = Data(**state, unstable=np.zeros(len(rows), bool), model=VariedArrays())
        data = self.physics._simulate("MuJoCo", data, self._recipe.frame_skip, self._advice)
        after = self._rows(data)
        rewards = self._recipe.reward(self._view(rows), actions.copy(), self._view(after))
        ended = np.logical_or(self._terminated(self._view(after)), data.unstable)
        return after, np.where(data.unstable, 0.0, rewards), ended

    def observe(self, rows: Any) -> Any:
        return self._observe(self._view(rows))

    def render(self, row: Array) -> Array:
        return self._camera.picture(row[: self.physics._state_size])
