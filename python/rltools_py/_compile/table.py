"""Reads a table of dims, such as bindings/shapes.toml. The build loads this module on its own."""

import itertools
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import templates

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


def _check_networks(entry: dict[str, Any], key: str, shortest: int) -> None:
    """Networks have run-time sizes, so these keys ask for nothing. Tables that have them stay valid."""
    if key in entry or key == "sizes":
        _size_lists(entry, key, shortest)
    _names(entry, "activations", "relu", ("identity", "relu", "tanh", "fast_tanh", "sigmoid", "rl_tools_gelu"))
    _names(entry, "dtypes", "float32", templates.NUMBER_TYPES)


def _network(entry: dict[str, Any]) -> Iterator[templates.Template]:
    _check_networks(entry, "sizes", 2)
    return iter(())


def _replays(entry: dict[str, Any], all_sizes: list[list[int]]) -> Iterator[templates.Template]:
    for sizes, dtype in itertools.product(all_sizes, _names(entry, "dtypes", "float32", templates.NUMBER_TYPES)):
        observations, actions, *privileged = sizes
        yield templates.replay(dtype, observations, actions, sum(privileged))


def _replay(entry: dict[str, Any]) -> Iterator[templates.Template]:
    return _replays(entry, _size_lists(entry, "sizes", 2, 3))


def _normalizer(entry: dict[str, Any]) -> Iterator[templates.Template]:
    return (templates.normalizer(dim) for (dim,) in _size_lists(entry, "sizes", 1, 1))


def _task(entry: dict[str, Any]) -> Iterator[templates.Template]:
    discrete = entry.get("discrete", False)
    if not isinstance(discrete, bool):
        raise ValueError(f"discrete is {discrete!r}, expected true or false")
    _check_networks(entry, "hidden", 0)
    for observations, actions in _size_lists(entry, "sizes", 2, 2):
        yield from _replays(entry, [[observations, 1 if discrete else actions]])
        yield templates.normalizer(observations)


_KINDS = {
    "network": (_network, {"sizes", "activations", "dtypes"}),
    "replay": (_replay, {"sizes", "dtypes"}),
    "normalizer": (_normalizer, {"sizes"}),
    "task": (_task, {"sizes", "hidden", "activations", "dtypes", "discrete"}),
}


def read(path: Path) -> list[templates.Template]:
    """What the table asks for, each once."""
    found: list[templates.Template] = []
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
