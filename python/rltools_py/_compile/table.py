"""Reads a table of dims, such as bindings/shapes.toml. The build loads this module on its own."""

import itertools
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import objects, templates
from .networks import THEIR_ACTIVATIONS, LayerType, NetworkType

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _size_lists(
    entry: dict[str, Any], key: str, shortest: int, longest: int = 65, most: int = 2**20
) -> list[list[int]]:
    value = entry.get(key)
    if not isinstance(value, list) or not all(
        isinstance(sizes, list)
        and shortest <= len(sizes) <= longest
        and all(type(size) is int and 1 <= size <= most for size in sizes)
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
    _names(entry, "activations", "relu", THEIR_ACTIVATIONS)
    _dtypes(entry)


def _network(entry: dict[str, Any]) -> Iterator[templates.Template]:
    _check_networks(entry, "sizes", 2)
    return iter(())


def _replays(entry: dict[str, Any], all_sizes: list[list[int]]) -> Iterator[templates.Template]:
    for sizes, dtype in itertools.product(all_sizes, _dtypes(entry)):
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


def _dtypes(entry: dict[str, Any]) -> list[str]:
    return _names(entry, "dtypes", "float32", templates.NUMBER_TYPES)


def _counts(entry: dict[str, Any], key: str) -> list[int]:
    value = entry.get(key)
    if not isinstance(value, list) or not all(type(size) is int and 1 <= size <= 2**40 for size in value):
        raise ValueError(f"{key} is {value!r}, expected a list of sizes")
    return value


def _replay_buffer(entry: dict[str, Any]) -> Iterator[templates.Template]:
    for sizes, dtype in itertools.product(_size_lists(entry, "sizes", 3, 3, 2**40), _dtypes(entry)):
        yield objects.replay_buffer(dtype, *sizes).template()


def _running_normalizer(entry: dict[str, Any]) -> Iterator[templates.Template]:
    for (dim, batch_size), dtype in itertools.product(_size_lists(entry, "sizes", 2, 2, 2**40), _dtypes(entry)):
        if batch_size < 2:
            raise ValueError("a batch size is 1, expected 2 or more")
        yield objects.running_normalizer(dtype, dim, batch_size).template()


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _mlps(entry: dict[str, Any]) -> Iterator[NetworkType]:
    activations = _names(entry, "activations", "relu", THEIR_ACTIVATIONS)
    for (inputs, *widths), activation, dtype in itertools.product(
        _size_lists(entry, "sizes", 2), activations, _dtypes(entry)
    ):
        groups = entry.get("groups", [[]] * len(widths))
        if not isinstance(groups, list) or len(groups) != len(widths) or not all(map(_is_names, groups)):
            raise ValueError(f"groups is {groups!r}, expected a list of names for each of the {len(widths)} layers")
        chain = [
            LayerType("dense", width, activation, groups=tuple(names))
            for width, names in zip(widths, groups, strict=True)
        ]
        chain[0] = chain[0]._replace(role="input")
        chain[-1] = chain[-1]._replace(role="output", activation="identity")
        yield NetworkType(dtype, (inputs,), chain)


def _model(entry: dict[str, Any]) -> Iterator[templates.Template]:
    optimizers = _names(entry, "optimizers", "adam", objects.OPTIMIZERS)
    for network, batch_size, optimizer in itertools.product(_mlps(entry), _counts(entry, "batch_sizes"), optimizers):
        model = objects.model(network, 1, batch_size, optimizer)
        yield model.template()
        for argument in sorted(entry.keys() & {"freeze", "update", "skip"}):
            groups = _names(entry, argument, "default", [*network.tags(), "default"])
            yield objects.selected(model, network, argument, ("only", *groups))


def _on_policy_runner(entry: dict[str, Any]) -> Iterator[templates.Template]:
    names = _names(entry, "envs", "Pendulum", templates.ENVIRONMENTS)
    for network, name, count, steps in itertools.product(
        _mlps(entry), names, _counts(entry, "num_envs"), _counts(entry, "steps")
    ):
        environments = objects.Environments(objects.built_in_environment(network.dtype, name), count)
        yield objects.on_policy_runner(environments, network, steps).template()


_MLP_KEYS = {"sizes", "activations", "dtypes"}
_KINDS = {
    "network": (_network, _MLP_KEYS),
    "replay": (_replay, {"sizes", "dtypes"}),
    "normalizer": (_normalizer, {"sizes"}),
    "task": (_task, {"sizes", "hidden", "activations", "dtypes", "discrete"}),
    "ReplayBuffer": (_replay_buffer, {"sizes", "dtypes"}),
    "RunningNormalizer": (_running_normalizer, {"sizes", "dtypes"}),
    "Model": (_model, _MLP_KEYS | {"batch_sizes", "optimizers", "groups", "freeze", "update", "skip"}),
    "OnPolicyRunner": (_on_policy_runner, _MLP_KEYS | {"envs", "num_envs", "steps"}),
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
