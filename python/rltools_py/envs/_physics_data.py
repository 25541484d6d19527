"""Simulations' arrays."""

from typing import Any, NoReturn

from rltools_py._trace.trees import PreciseFields

# MuJoCo's integration state, in its order, by the bits of mjtState.
STATE = {
    "time": "TIME",
    "qpos": "QPOS",
    "qvel": "QVEL",
    "act": "ACT",
    "history": "HISTORY",
    "qacc_warmstart": "WARMSTART",
    "ctrl": "CTRL",
    "qfrc_applied": "QFRC_APPLIED",
    "xfrc_applied": "XFRC_APPLIED",
    "eq_active": "EQ_ACTIVE",
    "mocap_pos": "MOCAP_POS",
    "mocap_quat": "MOCAP_QUAT",
    "userdata": "USERDATA",
    "plugin_state": "PLUGIN",
    "plastic": "PLASTIC",
}
# All that a simulation's future depends on. The other arrays are derived from these.
WHOLE_STATE = frozenset([*STATE, "unstable", "model", "_constants"])


class VariedArrays(PreciseFields):
    """The arrays of `MjModel` that `vary` names, each with a first axis for the simulations."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"Physics: data.model has only {list(vars(self))}, which `vary` names, and no {name}.")


class Data(PreciseFields):
    """The arrays of `MjData`, each with a first axis for the simulations, and `model` and `unstable`."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"Physics: data.{name} cannot be read, expected an array of MjData's that has a fixed size in this model, "
            "such as qpos, qvel, xpos or sensordata. An environment's state keeps only those that its step reads."
        )

    def __repr__(self) -> str:
        return f"Data(count={len(self.qpos)})"
