"""Which of a MuJoCo model's arrays can differ between simulations, and what `mj_setConst` derives from them."""

import contextlib
import copy
import ctypes
import itertools
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py.envs._mujoco_library import arrays_of, without_a_log

_KINDS = ("actuator_", "body_", "dof_", "eq_", "geom_", "jnt_", "pair_", "qpos", "sensor_", "site_", "tendon_")
_REFUSED = {
    "the bounding volumes of collisions would not follow it": "geom_size geom_pos geom_quat geom_aabb geom_rbound",
    "mj_setConst derives it from others": "body_subtreemass body_invweight0 dof_invweight0 dof_M0 dof_length "
    "actuator_acc0 actuator_length0 tendon_invweight0 tendon_length0",
}
_WORD = 8


def checked_names(call: str, model: Any, vary: object) -> list[str]:
    if not isinstance(vary, list | tuple):
        raise _checks.wrong_type(call, "vary", vary, "a list of names, such as ['body_mass']")
    names = list(dict.fromkeys(_checks.text(call, "a name in vary", name) for name in vary))
    for name in names:
        array, reasons = getattr(model, name, None), [why for why, listed in _REFUSED.items() if name in listed.split()]
        if not isinstance(array, np.ndarray) or array.dtype != np.float64 or not name.startswith(_KINDS):
            reasons = ["it is no array of physical numbers in MjModel, as body_mass and geom_friction are"]
        elif not array.size:
            reasons = ["it is empty in this model"]
        if reasons:
            raise ValueError(f"{call}: {name} cannot be varied: {reasons[0]}.")
    return names


def _header(model: Any) -> Array:
    """The words of the mjModel itself that come before its pointers: its sizes, flags, options and statistics."""
    first_array, address = model.qpos0.ctypes.data, model._address
    count = next(i for i in itertools.count() if ctypes.c_uint64.from_address(address + _WORD * i).value == first_array)
    return core.bytes_at(model, address, _WORD * count).view(np.uint64)


class Derived:
    """What changes in a model when those arrays do. It is found by changing them, so no version's list is needed."""

    def __init__(self, mujoco: Any, model: Any, names: list[str]) -> None:
        self._names: list[str] = []
        self._words: list[int] = []
        if not names:
            return
        trial, random = copy.copy(model), np.random.default_rng(0)
        before, changed = _header(trial).copy(), set[str]()
        arrays, originals, words = arrays_of(trial), arrays_of(model), np.zeros(len(before), bool)
        # One alone may be what MuJoCo refuses, such as moving the centre of mass of a body that it has simplified.
        for chosen in ([], *([name] for name in names), names):
            for name in names:
                old = originals[name]
                new = old * random.uniform(1.1, 1.3, old.shape) + random.uniform(0.01, 0.02, old.shape)
                arrays[name][...] = new if name in chosen else old
            with without_a_log(mujoco), contextlib.suppress(mujoco.FatalError):
                mujoco.mj_setConst(trial, mujoco.MjData(trial))
            changed |= {name for name, x in arrays.items() if not np.array_equal(x, originals[name], equal_nan=True)}
            words |= _header(trial) != before
        self._names, self._words = sorted(changed - {*names}), np.flatnonzero(words).tolist()

    def arrays(self, model: Any) -> list[Array]:
        """Views of that model's."""
        header = _header(model) if self._words else np.zeros(0)
        return [*(getattr(model, name) for name in self._names), *(header[word : word + 1] for word in self._words)]
