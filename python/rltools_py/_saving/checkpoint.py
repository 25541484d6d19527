"""`save` and `load`."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._errors import CheckpointError
from rltools_py._files import open_regular, replacing
from rltools_py._saving import container
from rltools_py._saving.component import KINDS, construct, kind_name, locked, require_loadable
from rltools_py._saving.container import Refused
from rltools_py._types import EnvLike, ModelLike

# The settings that the caller of `load` gives unless they are components, and their tags in a file.
_SUPPLIED = {"env": "supplied", "act": "supplied_act"}


class _Encoder:
    """Turns objects into JSON. A component comes after those that it is linked to."""

    def __init__(self) -> None:
        self.components: list[Any] = []
        self.described: list[dict[str, Any]] = []
        self.arrays: dict[str, Array] = {}
        self._places: dict[int, int] = {}
        self._functions: dict[str, Any] = {}

    def encode(self, name: str, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return {"scalar": [value.dtype.name, value.tobytes().hex()]}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(name, item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(name, list(value))}
        if isinstance(value, dict):
            return {
                "dict": {_checks.text("save", f"a key of {name}", k): self.encode(name, v) for k, v in value.items()}
            }
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            self.arrays[key := f"array/{len(self.arrays)}"] = np.asarray(value, value.dtype.name, order="C")
            return {"array": [key, value.dtype.name, value.shape]}
        if isinstance(value, np.random.Generator) and type(value.bit_generator) is np.random.PCG64:
            return {"numpy_generator": value.bit_generator.state}
        if kind := kind_name(type(value)):
            return {"component": self._place(name, kind, value)}
        raise _checks.wrong_type("save", name, value, "components with native models, arrays and plain values")

    def _setting(self, name: str, key: str, value: Any) -> Any:
        if key in _SUPPLIED and not kind_name(type(value)):
            return {_SUPPLIED[key]: name}
        if key != "function":
            return self.encode(name, value)
        if not isinstance(own_name := getattr(value, "__name__", None), str):
            raise ValueError(f"save: {name}'s function, {value!r}, has no __name__ by which load could find it.")
        if self._functions.setdefault(own_name, value) != value:
            raise ValueError(f"save: two models have different functions named {own_name!r}, expected one for a name.")
        return {"supplied_function": own_name}

    def _place(self, name: str, kind: str, component: Any) -> int:
        if id(component) not in self._places:
            encoded = {key: self._setting(name, key, value) for key, value in component._settings().items()}
            self._places[id(component)] = len(self.components)
            self.components.append(component)
            self.described.append({"kind": kind, "settings": encoded})
        return self._places[id(component)]


def save(path: str | os.PathLike[str], /, **objects: Any) -> None:
    """Writes components, with all that they are linked to, to one file.

    If the call fails or the process dies, a file that was there stays as it was.

    Args:
        path: The file. No ending is added to it.
        **objects: Components, arrays, NumPy generators and plain values, or lists, tuples and dicts of any of those.
    """
    target, encoder = _checks.path("save", "path", path), _Encoder()
    try:
        for name, value in objects.items():
            encoder.encode(name, value)
    except RecursionError:
        raise ValueError("save: an object contains itself, or nests too deeply.") from None
    with locked("save", encoder.components):
        encoder = _Encoder()  # again, now that nothing can change
        contents = {"objects": {name: encoder.encode(name, value) for name, value in objects.items()}}
        memories = [require_loadable("save", component) for component in encoder.components]
        tensors = {f"{i}/{name}": value for i, memory in enumerate(memories) for name, value in memory.items()}
        with replacing(target) as file:
            container.write(file, contents | {"components": encoder.described}, tensors | encoder.arrays)
            file.flush()
            file.seek(0)
            try:
                container.Reader(file)
            except Refused as problem:
                raise ValueError(f"save: the file could not be loaded again: {problem}. Nothing was changed.") from None


class _Decoder:
    def __init__(self, reader: container.Reader, env: Any, act: Any, functions: Mapping[str, Any]) -> None:
        self._reader, self._env, self._act, self._functions = reader, env, act, functions
        self._components: dict[int, Any] = {}
        self._arrays: dict[str, Array] = {}

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, inner),) = value.items()
        if tag == "tuple":
            return tuple(self.decode(list(inner)))
        if tag == "dict":
            return {name: self.decode(item) for name, item in inner.items()}
        if tag == "array":
            return self._array(*inner)
        if tag == "scalar":
            (scalar,) = np.frombuffer(
                bytes.fromhex(inner[1]), _checks.choice("a scalar", "its dtype", inner[0], _checks.DTYPES)
            )
            return scalar
        if tag == "numpy_generator":
            generator = np.random.default_rng(0)
            generator.bit_generator.state = inner
            return generator
        if tag == "supplied":
            env = self._env.get(inner) if isinstance(self._env, Mapping) else self._env
            if env is None:
                raise Refused(
                    f"{inner!r} runs on an environment that a file cannot hold. Pass one, as load(path, env=...)"
                )
            return env
        if tag == "supplied_act":
            act = self._act.get(inner) if isinstance(self._act, Mapping) else self._act
            if act is None:
                raise Refused(
                    f"{inner!r} acts by a function, which a file cannot hold. Pass it, as load(path, act=...)"
                )
            return act
        if tag == "supplied_function":
            if inner not in self._functions:
                raise Refused(
                    f"a model is made of the function {inner!r}, which a file cannot hold. "
                    "Pass it, as load(path, functions=[...])"
                )
            return self._functions[inner]
        return {"component": self._components}[tag][inner]

    def _array(self, key: str, dtype: str, shape: list[int]) -> Array:
        if math.prod(shape) > math.prod(self._reader.entries[key][1]):
            raise ValueError(f"{key} is smaller than its shape")
        self._arrays[key] = np.empty(shape, _checks.choice("an array", "its dtype", dtype, _checks.DTYPES))
        return self._arrays[key]

    def _component(self, prefix: str, kind: Any, encoded: dict[str, Any]) -> Any:
        reader = self._reader
        settings = {name: self.decode(value) for name, value in encoded.items()}
        shapes = {name.removeprefix(prefix): e[1] for name, e in reader.entries.items() if name.startswith(prefix)}
        kind._check_sizes(settings, shapes)
        component = construct(kind, settings)
        memory = component._memory(peek := lambda name: reader.peek(prefix + name))
        component._validate(peek)
        for name, value in memory.items():
            reader.read_into(prefix + name, value)
        component._loaded(memory, False)
        return component

    def objects(self, names: Sequence[str]) -> dict[str, Any]:
        entries = self._reader.contents["components"]
        encoded = {name: self._reader.contents["objects"][name] for name in names}
        needed = set(_places_in(list(encoded.values())))
        for place in reversed(range(len(entries))):  # each comes after those that it is linked to
            if place in needed:
                needed.update(_places_in(list(entries[place]["settings"].values())))
        for place in sorted(needed):
            self._components[place] = self._component(
                f"{place}/", KINDS[entries[place]["kind"]], entries[place]["settings"]
            )
        objects = {name: self.decode(value) for name, value in encoded.items()}
        for key in sorted(self._arrays, key=lambda key: (self._reader.entries[key][2], self._arrays[key].size)):
            self._reader.read_into(key, self._arrays[key])
        return objects


def _places_in(value: Any) -> Iterator[int]:
    """The components that an encoded value names."""
    if isinstance(value, list):
        for item in value:
            yield from _places_in(item)
    elif isinstance(value, dict):
        ((tag, inner),) = value.items()
        if tag == "component":
            yield inner
        elif tag in ("tuple", "dict"):
            yield from _places_in(list(inner.values()) if tag == "dict" else inner)


def _wanted(reader: container.Reader, only: Sequence[str] | None) -> list[str]:
    try:
        present = list(reader.contents["objects"])
    except (TypeError, KeyError):
        raise Refused("it is damaged: it lists no objects") from None
    return present if only is None else [_checks.choice("load", "a name in only", name, present) for name in only]


def _by_name(functions: object) -> dict[str, Any]:
    if not isinstance(functions, list | tuple) or not all(callable(f) and hasattr(f, "__name__") for f in functions):
        raise _checks.wrong_type("load", "functions", functions, "a list of functions")
    named = {function.__name__: function for function in functions}
    if any(named[function.__name__] != function for function in functions):
        raise ValueError("load: two of the functions have one name, by which they cannot be told apart.")
    return named


def load(
    path: str | os.PathLike[str],
    *,
    env: EnvLike | None = None,
    act: ModelLike | None = None,
    only: Sequence[str] | None = None,
    functions: Sequence[Callable[..., Any]] = (),
) -> dict[str, Any]:
    """Builds anew what `save` wrote, with the same links between the objects.

    Args:
        path: The file.
        env: For a runner whose environment a file cannot hold, such as Gymnasium's or an `envs.Custom`. Pass one, or a
            dict by the runners' names.
        act: For a runner that acts by a function, in the same way.
        only: The names to build. What they are not linked to takes no memory, and needs no `env`.
        functions: The function of each `nn.Functional`. It is found by its `__name__`.

    Returns:
        A dict of the objects, by the names that `save` was given.
    """
    source = _checks.path("load", "path", path)
    if not isinstance(only, list | tuple | set | None):
        raise _checks.wrong_type("load", "only", only, "a list of names")
    named_functions = _by_name(functions)
    with open_regular(source) as file:
        try:
            reader = container.Reader(file)
            names = _wanted(reader, only)
            try:
                objects = _Decoder(reader, env, act, named_functions).objects(names)
            except (
                ValueError,
                TypeError,
                LookupError,
                AttributeError,
                ArithmeticError,
                MemoryError,
                RecursionError,
            ) as error:
                reader.finish()  # damage is the likelier cause, and the one to name
                raise Refused(f"its contents do not fit: {type(error).__name__}: {error}") from None
            reader.finish()
        except Refused as problem:
            raise CheckpointError(f"load: {source} cannot be loaded: {problem}.") from None
    return objects
