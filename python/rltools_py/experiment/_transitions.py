"""Files of transitions, as D4RL names their arrays."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rltools_py import _checks, envs
from rltools_py._replay.buffer import ReplayBuffer
from rltools_py._types import PathLike

# In the order of a buffer's `extend`, each with the names that it goes by. The last may be missing.
_FIELDS = (
    ("observations",),
    ("actions",),
    ("rewards",),
    ("next_observations",),
    ("terminated", "terminals"),
    ("truncated", "timeouts"),
)
_NOTES = ("infos", "metadata")  # D4RL's, about the simulator and the policy that made the file


def _arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".h5", ".hdf5"):
        with _checks.extra("load_transitions", "h5py", "hdf5").File(path) as file:
            return {name: np.asarray(file[name]) for name in file if name not in _NOTES}
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is no archive of arrays, expected a file from np.savez, or one that ends in .hdf5")
    with np.load(path) as archive:
        return {name: archive[name] for name in archive if name.partition("/")[0] not in _NOTES}


def load_transitions(path: PathLike, spec: envs.Spec, seed: int | None = None) -> ReplayBuffer:
    """Reads offline data in D4RL's layout.

    The file has the arrays `observations`, `actions`, `rewards`, `next_observations`, and `terminals` or `terminated`.
    It may have `timeouts` or `truncated`. D4RL's `infos` and `metadata` are not read, and any other array is refused.

    Args:
        path: An .npz or .hdf5 file.
        spec: The `envs.Spec` of the environment, which the arrays must fit.
        seed: Sets the buffer's sampling.

    Returns:
        A `ReplayBuffer` with every step.
    """
    try:
        arrays = _arrays(Path(path).expanduser())
        found = [next((arrays.pop(name) for name in names if name in arrays), None) for names in _FIELDS]
        missing = [names[0] for names, array in zip(_FIELDS[:-1], found, strict=False) if array is None]
        if missing or arrays:
            problem = f"it lacks {', '.join(missing)}" if missing else f"it also has {', '.join(arrays)}"
            raise ValueError(f"{problem}, expected {', '.join(' or '.join(names) for names in _FIELDS)}")
        steps: list[Any] = [
            _checks.array("it", names[0], x) for names, x in zip(_FIELDS, found, strict=True) if x is not None
        ]
        if not steps[0].ndim or not len(steps[0]) or not all(np.isfinite(array).all() for array in steps):
            raise ValueError("it has no steps, or holds NaN or infinity")
        buffer = ReplayBuffer(spec.observation_dim, spec.action_dim, len(steps[0]), seed=seed)
        buffer.extend(*(x[:, 0] if place in (2, 4, 5) and x.shape[1:] == (1,) else x for place, x in enumerate(steps)))
    except (ValueError, TypeError, zipfile.BadZipFile) as error:
        raise ValueError(f"load_transitions: the data in {path} cannot be used: {error}") from None
    return buffer
