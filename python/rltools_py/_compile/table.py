"""Reads a table of shapes, such as bindings/shapes.toml. The build loads this module on its own."""

import itertools
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import shapes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _size_lists(entry: dict[str, Any], key: str, shortest: int, longest: int = 65) -> list[list[int]]:
    value = entry.get(key)
    if not isinstance(value, list) or not all(
        isinstance(sizes, list)
        and shortest <= len(sizes) <= longest
        and all(type(size) is int and 1 <= size <= 2**20 for size in sizes)
        for sizes in value
    ):
        raise ValueError(f"{key} is {value!r}, expected a list of lists of {shortest} to {longest} sizes")
    return value


def _names(entry: dict[str, Any], key: str, default: str, choices: Collection[str]) -> list[str]:
    value = entry.get(key, [default])
    if not isinstance(value, list) or not all(isinstance(name, str) and name in choices for name in value):
        raise ValueError(f"{key} is {value!r}, expected a list of some of {list(choices)}")
    return value


def _mlps(entry: dict[str, Any], all_sizes: list[list[int]]) -> Iterator[shapes.Shape]:
    activations = _names(entry, "activations", "relu", shapes.ACTIVATIONS)
    dtypes = _names(entry, "dtypes", "float32", shapes.NUMBER_TYPES)
    for (inputs, *hidden, outputs), activation, dtype in itertools.product(all_sizes, activations, dtypes):
        yield shapes.network(dtype, inputs, [*((width, activation) for width in hidden), (outputs, "identity")])


def _network(entry: dict[str, Any]) -> Iterator[shapes.Shape]:
    return _mlps(entry, _size_lists(entry, "sizes", 2))


def _replays(entry: dict[str, Any], all_sizes: list[list[int]]) -> Iterator[shapes.Shape]:
    for sizes, dtype in itertools.product(all_sizes, _names(entry, "dtypes", "float32", shapes.NUMBER_TYPES)):
        yield shapes.replay(dtype, *[*sizes, 0][:3])


def _replay(entry: dict[str, Any]) -> Iterator[shapes.Shape]:
    return _replays(entry, _size_lists(entry, "sizes", 2, 3))


def _task(entry: dict[str, Any]) -> Iterator[shapes.Shape]:
    discrete = entry.get("discrete", False)
    if not isinstance(discrete, bool):
        raise ValueError(f"discrete is {discrete!r}, expected true or false")
    for observations, actions in _size_lists(entry, "sizes", 2, 2):
        yield from _replays(entry, [[observations, 1 if discrete else actions]])
        ends = [(observations, actions), (observations, 1)]
        if not discrete:
            ends += [(observations, 2 * actions), (observations + actions, 1)]
        hidden = _size_lists(entry, "hidden", 0, 63)
        yield from _mlps(entry, [[first, *middle, last] for first, last in ends for middle in hidden])


_KINDS = {
    "network": (_network, {"sizes", "activations", "dtypes"}),
    "replay": (_replay, {"sizes", "dtypes"}),
    "task": (_task, {"sizes", "hidden", "activations", "dtypes", "discrete"}),
}


def read(path: Path) -> list[shapes.Shape]:
    """The table's shapes, each once."""
    found: list[shapes.Shape] = []
    place = ""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        for kind, entries in tomllib.loads(text).items():
            place = ""
            if kind not in _KINDS or not isinstance(entries, list):
                raise ValueError(f"found {kind!r}, expected " + " or ".join(f"[[{k}]]" for k in _KINDS))
            expand, keys = _KINDS[kind]
            for number, entry in enumerate(entries, 1):
                place = f", [[{kind}]] number {number}"
                if not isinstance(entry, dict) or entry.keys() - keys:
                    raise ValueError(f"found {entry!r}, expected only the keys {sorted(keys)}")
                found += expand(entry)
    except ValueError as error:
        raise ValueError(f"{path}{place}: {error}.") from None
    return list(dict.fromkeys(found))
