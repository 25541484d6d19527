"""The `mujoco` package: loading a model, its arrays, and its pictures."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py.envs._physics_data import STATE

_VERSIONS = range(4_002_000, 5_000_000)  # as `mj_version` counts
_PICTURE = (240, 320)
_HOOK = threading.RLock()  # MuJoCo has one for all threads


def package(call: str) -> Any:
    mujoco = _checks.extra(call, "mujoco", "mujoco")
    if mujoco.mj_version() not in _VERSIONS:
        raise unfit(call, "expected 4.2 to 4.x")
    return mujoco


def unfit(call: str, reason: str) -> ImportError:
    version = _checks.extra(call, "mujoco", "mujoco").__version__
    return ImportError(
        f"{call}: the installed version of MuJoCo, {version}, does not fit: {reason}. It is tested with mujoco==4.2.*."
    )


def library_path(mujoco: Any) -> bytes:
    folder = Path(mujoco.__file__).parent
    return os.fsencode(next(folder.glob("libmujoco.*"), folder / "libmujoco"))


@contextlib.contextmanager
def without_a_log(mujoco: Any, call: str | None = None) -> Iterator[None]:
    """MuJoCo's own handler would write its warnings to a file in the working folder. With `call`, they are Python's."""
    said: list[str] = []
    with _HOOK:
        before = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(said.append)
        try:
            with contextlib.nullcontext() if call else warnings.catch_warnings():
                if not call:
                    warnings.simplefilter("ignore")
                yield
        finally:
            mujoco.set_mju_user_warning(before)
    for text in said if call else ():
        warnings.warn(f"{call}: {text}", stacklevel=6)


def load(call: str, path: Path, *, is_users: bool = True) -> Any:
    """Only a user can do something about a model's warnings."""
    mujoco = package(call)
    if not path.is_file():
        raise FileNotFoundError(f"{call}: {path} is not a file.")
    try:
        with without_a_log(mujoco, call if is_users else None):
            return mujoco.MjModel.from_xml_path(os.fspath(path))
    except (ValueError, mujoco.FatalError) as error:
        raise ValueError(f"{call}: {path} is not a model that MuJoCo can load: {error}") from None


def require_whole_state(call: str, mujoco: Any, model: Any) -> None:
    """Refuses what keeps a state outside `mj_getState`, which would leak from one simulation to another."""
    bits, flags = mujoco.mjtEnableBit, model.opt.enableflags
    has_ipc = model.flex_ipc.any() or (model.nflex and flags & bits.mjENBL_IPC)
    for name, is_used in {"sleep": flags & bits.mjENBL_SLEEP, "IPC contact": has_ipc}.items():
        if is_used:
            raise ValueError(f"{call}: the model enables {name}, whose state MuJoCo cannot save or restore.")
    known = sum(int(getattr(mujoco.mjtState, f"mjSTATE_{name}", 0)) for name in STATE.values())
    if known != int(mujoco.mjtState.mjSTATE_INTEGRATION):
        raise unfit(call, "its state has other parts")


def arrays_of(holder: Any) -> dict[str, Array]:
    """Those of an MjModel or a new MjData that have numbers, and memory of their own which stays."""
    found = {name: getattr(holder, name) for name in dir(holder) if not name.startswith("_")}
    return {
        name: x
        for name, x in found.items()
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and np.shares_memory(x, getattr(holder, name))
    }


class Camera:
    """The model's first, if it has one."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._renderer: Any = None

    def picture(self, state: Array) -> Array:
        """Of an integration state."""
        mujoco, model = package("render"), self._model
        with without_a_log(mujoco):
            try:
                self._renderer = self._renderer or mujoco.Renderer(model, *_PICTURE)
            except Exception as error:  # each OpenGL library fails in its own way
                raise RuntimeError(
                    f"MuJoCo cannot render here: {error}. Without a display, set MUJOCO_GL to egl or osmesa."
                ) from error
            data = mujoco.MjData(model)
            mujoco.mj_setState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
            mujoco.mj_forward(model, data)
            self._renderer.update_scene(data, 0 if model.ncam else -1)
            return self._renderer.render()
