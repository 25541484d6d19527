"""What is read from a vector environment's infos: final observations, an episode's last entries, and masks."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py.envs._spaces import Spec


def final_observation(infos: Any, index: int) -> Any:
    """None if it is not there. Gymnasium's `DictInfoToList` makes the infos a list, with a dict for each."""
    for key in ("final_obs", "final_observation"):  # the second is that of Gymnasium before 1.0
        if isinstance(infos, list | tuple):
            if key in infos[index]:
                return infos[index][key]
        elif key in infos:
            return item(infos[key], index)
    return None


def last_info(infos: Any, index: Any) -> dict[str, Any]:
    """One environment's, from the step that ended its episode. In same-step mode, that is under "final_info"."""
    if isinstance(infos, list | tuple):
        own = infos[index]
    else:
        own = {
            key: last_info(value, index) if isinstance(value, dict) else value[index] if np.ndim(value) else value
            for key, value in infos.items()
            if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
        }
    return own.get("final_info", {key: value for key, value in own.items() if key != "final_obs"})


def item(batch: Any, index: int) -> Any:
    """Vector environments batch a dict's entries one by one, or keep whole dicts in an object array."""
    if isinstance(batch, dict):
        return {key: item(value, index) for key, value in batch.items() if not str(key).startswith("_")}
    return tuple(item(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


class ActionMasks:
    """`legal`, `[num_envs, choices]`, marks the actions that the next step may take.

    `final` does so for the last observation of each episode that has just ended.
    """

    def __init__(self, call: str, key: str, observed: Any, spec: Spec) -> None:
        self._call, self._key, self._sizes = call, key, spec.action_sizes or (spec.action_dim,)
        self._is_observed = hasattr(observed, "keys") and key in observed.spaces
        self.legal = np.ones((spec.num_envs, spec.action_dim), bool)
        self.final = self.legal.copy()

    def _in_infos(self, infos: Any, index: int) -> Any:
        key, is_list = self._key, isinstance(infos, list | tuple)
        own = infos[index] if is_list else infos
        if key not in own or (not is_list and f"_{key}" in infos and not infos[f"_{key}"][index]):
            raise ValueError(f"{self._call}: mask_key is {key!r}, which neither the observation nor the infos have.")
        return own[key] if is_list else item(own[key], index)

    def take(self, observations: Any, infos: Any, chosen: Array | None = None) -> None:
        """Of all environments, or of the `chosen` ones. The masks of several choices may be joined, or in a tuple."""
        count = len(self.legal)
        observed = self._joined(observations[self._key], count) if self._is_observed else None
        for index in range(count) if chosen is None else np.flatnonzero(chosen).tolist():
            row = self._joined(self._in_infos(infos, index), 1)[0] if observed is None else observed[index]
            if not self._allows_an_action(row):
                raise ValueError(f"{self._call}: the mask of environment {index} rules out every action.")
            self.legal[index] = row

    def take_final(self, observations: Any, infos: Any, ended: Array) -> None:
        """Where a last step has no mask, or one that rules out every action, all count as legal."""
        for index in np.flatnonzero(ended).tolist():
            if not self._is_observed:
                given = last_info(infos, index).get(self._key)
                row = None if given is None else self._joined(given, 1)[0]
            elif (last := final_observation(infos, index)) is not None:
                row = self._joined(last[self._key], 1)[0]
            else:
                row = self._joined(observations[self._key], len(ended))[index]
            self.final[index] = True if row is None or not self._allows_an_action(row) else row

    def _allows_an_action(self, row: Array) -> bool:
        return bool(np.logical_or.reduceat(row, np.cumsum((0, *self._sizes[:-1]))).all())

    def _joined(self, given: Any, count: int) -> Array:
        is_nested = isinstance(given, tuple) and len(given) == len(self._sizes)
        parts = [_checks.array(self._call, "the mask", part) for part in (given if is_nested else [given])]
        if sum(part.size for part in parts) != count * self.legal.shape[1] or any(part.size % count for part in parts):
            raise ValueError(
                f"{self._call}: the mask has shape {' and '.join(str(part.shape) for part in parts)}, expected "
                f"{self.legal.shape[1]} entries for each environment."
            )
        return np.concatenate([part.reshape(count, -1) for part in parts], -1) != 0
