"""A model in the `mujoco` package, and its data for the extension."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core

_VERSIONS = range(4_002_000, 5_000_000)  # as `mj_version` counts
_PICTURE = (240, 320)


class Simulator:
    """`columns` says where each field that a function has read lies in a row of state: see rl/mujoco.h."""

    def __init__(self, path: Path, *, is_users: bool) -> None:
        self._is_users = is_users  # and so they can do something about its warnings
        self._mujoco = mujoco = _checks.extra("MuJoCo", "mujoco", "mujoco")
        if mujoco.mj_version() not in _VERSIONS:
            raise ImportError(
                f"MuJoCo: the installed version, {mujoco.__version__}, does not fit: expected 4.2 to 4.x."
            )
        if not path.is_file():
            raise FileNotFoundError(f"MuJoCo: {path} is not a file.")
        try:
            with self._without_a_log():
                self.model = model = mujoco.MjModel.from_xml_path(os.fspath(path))
                self._blank = mujoco.MjData(model)
        except (ValueError, mujoco.FatalError) as error:
            raise ValueError(f"MuJoCo: {path} is not a model that MuJoCo can load: {error}") from None
        if not model.nu or not model.nv:
            raise ValueError(f"MuJoCo: the model in {path} has no actuator or no joint, expected some to act with.")
        if model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP:
            raise ValueError(f"MuJoCo: the model in {path} enables sleep, which a saved state cannot hold.")
        self._signature = int(mujoco.mjtState.mjSTATE_INTEGRATION)
        self.width = self._integration_size = mujoco.mj_stateSize(model, self._signature)
        self.columns = {"time": (0, ()), "qpos": (1, (model.nq,)), "qvel": (1 + model.nq, (model.nv,))}
        self._fields: list[str] = []  # that lie after the integration state
        self._renderer: Any = None

    @contextlib.contextmanager
    def _without_a_log(self) -> Iterator[None]:
        """MuJoCo's own handler would write its warnings to a file in the working folder."""
        said: list[str] = []
        before = self._mujoco.get_mju_user_warning()
        self._mujoco.set_mju_user_warning(said.append)
        try:
            yield
        finally:
            self._mujoco.set_mju_user_warning(before)
        for text in said if self._is_users else ():
            warnings.warn(f"MuJoCo: {text}", stacklevel=6)

    @property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.where(
            self.model.actuator_ctrllimited[:, None], self.model.actuator_ctrlrange, [-np.inf, np.inf]
        ).T
        return low, high

    def at_rest(self, name: str) -> Array:
        """A field's value before any step. From now on, a row of state has it."""
        value = getattr(self._blank, name, None)
        if name not in self.columns:
            if not isinstance(value, np.ndarray) or value.dtype != np.float64 or not value.size:
                raise AttributeError(
                    f"MuJoCo: data.{name} cannot be read, expected an array of MjData's that has a fixed size in this "
                    "model, such as qpos, qvel, xpos or sensordata."
                )
            self.columns[name], self.width = (self.width, value.shape), self.width + value.size
            self._fields.append(name)
        return np.array(value)

    def field(self, rows: Any, name: str) -> Any:
        first, shape = self.columns[name]
        return rows[:, first : first + math.prod(shape)].reshape(len(rows), *shape)

    def physics(self, frame_skip: int, count: int) -> tuple[core.Mujoco, Any]:
        """For that many environments, with what it needs kept."""
        mujoco, fields = self._mujoco, self._fields
        kept = [mujoco.MjData(self.model) for _ in range(min(count, max(os.cpu_count() or 1, core.threads())))]
        settings = core.MujocoSettings(
            frame_skip=frame_skip,
            controls=self.model.nu,
            integration_size=self._integration_size,
            integration_signature=self._signature,
            position_and_velocity_signature=int(mujoco.mjtState.mjSTATE_QPOS) | int(mujoco.mjtState.mjSTATE_QVEL),
            field_sizes=[math.prod(self.columns[name][1]) for name in fields],
            needs_forces=bool({"cacc", "cfrc_int", "cfrc_ext"}.intersection(fields)),
            needs_momenta=bool({"subtree_linvel", "subtree_angmom"}.intersection(fields)),
            step_work=2e4 * self.model.nv * frame_skip,
        )
        slots = [(data._address, data.ctrl, [getattr(data, name) for name in fields]) for data in kept]
        folder = Path(mujoco.__file__).parent
        library = next(folder.glob("libmujoco.*"), folder / "libmujoco")
        try:
            return core.Mujoco(os.fsencode(library), self.model._address, slots, settings), (self.model, kept)
        except ValueError as error:
            raise ImportError(f"MuJoCo: the installed version, {mujoco.__version__}, does not fit: {error}.") from None

    def picture(self, row: Array) -> Array:
        """From the model's first camera, if it has one."""
        mujoco, model, data = self._mujoco, self.model, self._mujoco.MjData(self.model)
        with self._without_a_log():
            try:
                self._renderer = self._renderer or mujoco.Renderer(model, *_PICTURE)
            except Exception as error:  # each OpenGL library fails in its own way
                raise RuntimeError(
                    f"MuJoCo cannot render here: {error}. Without a display, set MUJOCO_GL to egl or osmesa."
                ) from error
            mujoco.mj_setState(model, data, row[: self._integration_size], self._signature)
            mujoco.mj_forward(model, data)
            self._renderer.update_scene(data, 0 if model.ncam else -1)
            return self._renderer.render()
