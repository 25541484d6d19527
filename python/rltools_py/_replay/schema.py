"""The names, shapes and dtypes of a DictReplayBuffer's fields."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._native import core

Path = tuple[str, ...]
MAX_DEPTH, MAX_AXES = 32, 12
FLAGS = ("terminated", "truncated")
# The same in offline data sets. A field of such a name counts if it has one number a row.
OFFLINE_FLAGS = ("terminals", "terminations", "timeouts", "truncations")
# Some libraries set these on an episode's last step, some only if it terminated, and some on the next one's first.
UNCLEAR_FLAGS = (
    "dones",
    "done",
    "terminal",
    "termination",
    "timeout",
    "truncation",
    "is_last",
    "is_terminal",
    "episode_starts",
)


class Field(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def subscripts(path: Path) -> str:
    return "".join(f"[{name!r}]" for name in path)


def label(path: Path) -> str:
    return f"fields{subscripts(path)}"


def ends_episodes(field: Field) -> bool:
    return field.path[-1] in FLAGS or (field.path[-1] in OFFLINE_FLAGS and math.prod(field.shape) == 1)


def unclear_flag(fields: list[Field]) -> str | None:
    """A field that may end episodes, unless those that clearly do cover both kinds of end."""
    clear = {field.path[-1] for field in fields if ends_episodes(field)}
    if clear & {"terminated", "terminals", "terminations"} and clear & {"truncated", "timeouts", "truncations"}:
        return None
    return next((label(field.path) for field in fields if field.path[-1] in UNCLEAR_FLAGS), None)


def role(field: Field, ends: Collection[str]) -> core.Role:
    """What the field is to an n-step sample. Those named in `ends` end episodes too."""
    if ends_episodes(field) or field.path[-1] in ends:
        return core.Role.END
    if field.path == ("rewards",) and field.dtype.kind != "c":
        return core.Role.REWARD
    return core.Role.OUTCOME if any(name.startswith("next_") for name in field.path) else core.Role.START


def flatten(call: str, fields: object, path: Path = ()) -> dict[Path, Any]:
    """Each leaf of nested mappings, by its path."""
    if not isinstance(fields, Mapping):
        if path:
            return {path: fields}
        raise _checks.wrong_type(call, "fields", fields, "a mapping from names to arrays")
    if not len(fields) or len(path) >= MAX_DEPTH:
        raise ValueError(f"{call}: {label(path[:3])} is empty or nests too deeply, expected some arrays.")
    leaves: dict[Path, Any] = {}
    for name, value in fields.items():
        leaves |= flatten(call, value, (*path, _checks.text(call, "a field's name", name)))
    return leaves


def nest(leaves: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in leaves:
        branch = tree
        for name in path[:-1]:
            branch = branch.setdefault(name, {})
        branch[path[-1]] = value
    return tree


def infer(call: str, leaves: Mapping[Path, Any], leading_axes: int) -> list[Field]:
    fields = []
    for path, value in leaves.items():
        array = _checks.array(call, label(path), value, "biufc")
        if array.ndim > leading_axes + MAX_AXES:
            raise ValueError(f"{call}: {label(path)} has {array.ndim} axes, expected rows of at most {MAX_AXES}.")
        fields.append(Field(path, array.shape[leading_axes:], np.dtype(array.dtype.name)))
    return fields


def require_same_names(call: str, fields: list[Field], leaves: Mapping[Path, Any]) -> None:
    known = {field.path for field in fields}
    problems = [f"{label(path)} is missing" for path in sorted(known - leaves.keys())]
    problems += [f"{label(path)} is extra" for path in sorted(leaves.keys() - known)]
    if problems:
        raise ValueError(f"{call}: {', '.join(problems)}; expected the fields of the first write.")


def to_json(fields: list[Field]) -> list[dict[str, Any]]:
    return [{"path": list(f.path), "shape": list(f.shape), "dtype": f.dtype.name} for f in fields]


def from_json(entries: Any) -> list[Field]:
    """Raises ValueError, TypeError or KeyError for anything that `to_json` would not have written."""
    call, fields = "the fields", []
    for entry in entries:
        path = tuple(_checks.text(call, "a name", name) for name in entry["path"])
        shape = tuple(_checks.size(call, "a size", size, 0) for size in entry["shape"])
        fields.append(Field(path, shape, np.dtype(_checks.choice(call, "a dtype", entry["dtype"], _checks.DTYPES))))
    paths = [field.path for field in fields]
    if (
        not all(paths)
        or any(len(field.shape) > MAX_AXES for field in fields)
        or sorted(flatten(call, nest((path, 0) for path in paths))) != sorted(paths)
    ):
        raise ValueError(f"{call} do not form a tree")
    return fields


def with_leading_axes(call: str, fields: Any, axes: int) -> tuple[dict[Path, _checks.Array], tuple[int, ...]]:
    leaves = flatten(call, fields)
    arrays = {path: _checks.array(call, label(path), value, "biufc") for path, value in leaves.items()}
    leading = next(iter(arrays.values())).shape[:axes]
    for path, array in arrays.items():
        if array.ndim < axes or array.shape[:axes] != leading:
            expected = f"it to start with {leading}" if len(leading) == axes else f"{axes} leading axes"
            raise ValueError(f"{call}: {label(path)} has shape {array.shape}, expected {expected}.")
    return arrays, leading
