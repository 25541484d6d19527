"""The folder in which a sweep keeps its finished runs. docs/experiments.md gives its format."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rltools_py._files import replacing
from rltools_py.experiment._results import Curve

_FORMAT, _VERSION = "rltools_py sweep", 1


def _name_of(value: Any) -> str:
    if isinstance(value, functools.partial):
        return f"{_name_of(value.func)}{_as_json([value.args, value.keywords])}"
    return getattr(value, "__qualname__", type(value).__qualname__)


def _as_json(values: Any) -> Any:
    """What tells a setting from others, in any later process."""

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        text = (
            _name_of(value) if isinstance(value, functools.partial) or hasattr(value, "__qualname__") else repr(value)
        )
        if " at 0x" in text or text.endswith("<lambda>"):
            raise ValueError(f"sweep: a folder cannot tell the setting {value!r} from others. Pass a name for it.")
        return text

    return json.loads(json.dumps(values, default=described), parse_constant=str)


def _write(path: Path, contents: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(contents).encode())


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"sweep: {path} is damaged: {error}.") from None


class SweepFolder:
    """A run is known by its setting's place in the product of the settings, and by its seed."""

    def __init__(self, path: Path, function: Callable[..., Any], settings: Mapping[str, Sequence[Any]]) -> None:
        self._path, index = path, path / "sweep.json"
        ours = {"function": _name_of(function), "settings": _as_json(list(settings.items()))}
        path.mkdir(parents=True, exist_ok=True)
        if not index.exists():
            if any(path.glob("setting*-seed*.json")):
                raise ValueError(f"sweep: {path} has runs but no sweep.json, which would tell their settings.")
            _write(index, {"format": _FORMAT, "version": _VERSION, **ours})
        theirs = _read(index)
        if not isinstance(theirs, dict) or (theirs.get("format"), theirs.get("version")) != (_FORMAT, _VERSION):
            raise ValueError(f"sweep: {index} is not a sweep's, or is of a newer format.")
        for key, value in ours.items():
            if json.dumps(theirs.get(key)) != json.dumps(value):
                raise ValueError(
                    f"sweep: {path} was made with the {key} {theirs.get(key)}, and not {value}. Use another."
                )

    def _file(self, setting: int, seed: int) -> Path:
        return self._path / f"setting{setting}-seed{seed}.json"

    def load(self, setting: int, seed: int) -> Curve | None:
        if not (path := self._file(setting, seed)).exists():
            return None
        points = _read(path)
        if not points or not isinstance(points, list) or not all(_is_a_point(point) for point in points):
            raise ValueError(f"sweep: {path} holds no curve. Delete it to have that run made again.")
        return [(steps, score) for steps, score in points]

    def save(self, setting: int, seed: int, curve: Curve) -> None:
        _write(self._file(setting, seed), curve)


def _is_a_point(point: object) -> bool:
    return isinstance(point, list) and len(point) == 2 and all(isinstance(number, int | float) for number in point)
