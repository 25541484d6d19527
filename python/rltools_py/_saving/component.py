"""What every component can do with its state."""

import copy
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices.residency import host_locks
from rltools_py._errors import CheckpointError
from rltools_py._signals import uninterrupted

# An array, or the pieces of one along its first axis.
Pieces = Array | list[Array]
# Reads one of the arrays that are being loaded.
Peek = Callable[[str], Array]
Shapes = Mapping[str, tuple[int, ...]]
Kind = TypeVar("Kind", bound=type)

# All that a file can name. These names are part of the format.
KINDS: dict[str, Any] = {}


def saveable_as(name: str) -> Callable[[Kind], Kind]:
    """Registers a class under the name that files have for it."""

    def register(kind: Kind) -> Kind:
        if KINDS.setdefault(name, kind) is not kind:
            raise ValueError(f"{kind} and {KINDS[name]} would both be saved as {name!r}.")
        return kind

    return register


def saveable(kind: Kind) -> Kind:
    """The same, under the class's own name."""
    return saveable_as(kind.__name__)(kind)


def kind_name(kind: type) -> str | None:
    """That of the nearest base class which files can name."""
    return next((name for base in kind.__mro__ for name, known in KINDS.items() if known is base), None)


def pieces_of(value: Pieces) -> list[Array]:
    return value if isinstance(value, list) else [value]


def shape_of(value: Pieces) -> tuple[int, ...]:
    return (sum(map(len, value)), *value[0].shape[1:]) if isinstance(value, list) else value.shape


def require_shapes(found: Shapes, expected: Shapes) -> None:
    for name, shape in expected.items():
        if found.get(name) != shape:
            raise ValueError(f"{name} has shape {found.get(name)}, expected {shape}")


class Component:
    """Has `state_dict` and `load_state_dict`, and works with `rlt.save`, pickle and `deepcopy`."""

    def _settings(self) -> dict[str, Any]:
        """What `_construct` takes: plain values, and the components that this one is linked to."""
        raise NotImplementedError

    def _construct(self, settings: dict[str, Any]) -> None:
        """Initialize a blank instance."""
        raise NotImplementedError

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        """Check a file's settings against its arrays, before anything is allocated."""

    def _kind(self) -> Any:
        """What must be the same, beside the arrays' shapes, for a state to fit."""
        return None

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        """The state, as views where it is in arrays and else as copies. With `incoming`, the arrays to load into."""
        raise NotImplementedError

    def _validate(self, incoming: Peek) -> None:
        """Raise ValueError for values that cannot be taken."""

    def _loading(self) -> None:
        """Called before the memory is written."""

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        """Called after it is written. `linked` says that outside objects were copied too, as by pickle."""

    def _members(self) -> dict[str, "Component"]:
        """The linked components whose state is part of this one's `state_dict`."""
        return {}

    def _state_locks(self) -> list[Any]:
        return []

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state: arrays by name, and "kind", which says what they fit."""
        return state_dict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes a saved state in place, so that views stay valid. If the state does not fit, nothing changes.

        Args:
            state: The result of `state_dict`, from a component of the same kind and sizes.
        """
        load_state_dict(self, state)

    def __reduce__(self) -> tuple[Any, ...]:
        with locked("pickle", [self]):
            arrays = _copies(require_loadable("pickle", self))
            return construct, (type(self), self._settings()), (arrays, _users_attributes(self, arrays))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Straight from memory to memory, where the way through `__reduce__` would make three copies."""
        with locked("deepcopy", [self]):
            settings = self._settings()
        clone = memo[id(self)] = construct(type(self), copy.deepcopy(settings, memo))
        with locked("deepcopy", [self, clone]):
            memory = require_loadable("deepcopy", self)
            places = clone._memory(functools.partial(_joined, memory))
            for name, value in places.items():
                for target, source in zip(pieces_of(value), pieces_of(memory[name]), strict=True):
                    target[...] = source
            clone._loaded(places, True)
        vars(clone).update(copy.deepcopy(_users_attributes(self, memory), memo))
        return clone

    def __setstate__(self, state: tuple[dict[str, Array], dict[str, Any]]) -> None:
        _take("pickle", {"": self}, state[0], linked=True)
        vars(self).update(state[1])


def mixing_in(base: type) -> Callable[[Kind], Kind]:
    """Gives a Component's methods to a class that derives from the extension's, and so can have no other base."""

    def decorate(kind: Kind) -> Kind:
        for name, member in (item for each in base.__mro__[:-1] for item in vars(each).items()):
            if name not in vars(kind) and (callable(member) or isinstance(member, staticmethod | property)):
                setattr(kind, name, member)
        return kind

    return decorate


def construct(kind: Any, settings: dict[str, Any]) -> Any:
    component = kind.__new__(kind)
    component._construct(settings)
    return component


def locked(call: str, components: Any) -> Any:
    return host_locks(call, [], [lock for component in components for lock in component._state_locks()])


def _family(component: Any) -> dict[str, Any]:
    family = {"": component}
    for name, member in component._members().items():
        family |= {f"{name}.{prefix}": each for prefix, each in _family(member).items()}
    return family


def _users_attributes(component: Any, memory: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in vars(component).items() if not name.startswith("_") and name not in memory}


def _joined(memory: Mapping[str, Pieces], name: str) -> Array:
    value = memory[name]
    return np.concatenate(value) if isinstance(value, list) else value.copy()


def _copies(memory: Mapping[str, Pieces]) -> dict[str, Array]:
    return {name: _joined(memory, name) for name in memory}


def require_loadable(call: str, component: Any) -> dict[str, Pieces]:
    """Its memory, unless that would be refused when it is loaded."""
    memory = component._memory(None)
    try:
        component._validate(functools.partial(_joined, memory))
    except ValueError as error:
        raise ValueError(f"{call}: {component!r} could not be loaded again: {error}. Nothing was changed.") from None
    return memory


def kind_text(component: Any) -> str:
    return json.dumps([member._kind() for member in _family(component).values()])


def state_dict(component: Any) -> dict[str, Any]:
    family = _family(component)
    with locked(f"{type(component).__name__}.state_dict", family.values()):
        arrays = {
            prefix + name: a for prefix, member in family.items() for name, a in _copies(member._memory(None)).items()
        }
        return {"kind": kind_text(component)} | arrays


def load_state_dict(component: Any, state: Mapping[str, Any]) -> None:
    call = f"{type(component).__name__}.load_state_dict"
    if not isinstance(state, Mapping):
        raise _checks.wrong_type(call, "state", state, "a dict from state_dict")
    if str(state.get("kind")) != kind_text(component):
        raise CheckpointError(
            f"{call}: the state does not fit: its kind is {state.get('kind')}, expected {kind_text(component)}."
        )
    _take(call, _family(component), {name: value for name, value in state.items() if name != "kind"}, linked=False)


def _prefixed(arrays: dict[str, Array], prefix: str, name: str) -> Array:
    return arrays[prefix + name]


def _take(call: str, family: dict[str, Any], state: Mapping[str, Any], linked: bool) -> None:
    with locked(call, family.values()):
        try:
            arrays = {name: _checks.array("the state", repr(name), value, "biufc") for name, value in state.items()}
            places = {}
            for prefix, member in family.items():
                peek = functools.partial(_prefixed, arrays, prefix)
                places[prefix] = member._memory(peek)
                member._validate(peek)
            wanted = {prefix + name: value for prefix, memory in places.items() for name, value in memory.items()}
            if odd := wanted.keys() ^ arrays.keys():
                raise ValueError(f"{', '.join(sorted(map(repr, odd)))} is missing or extra")
            require_shapes({name: a.shape for name, a in arrays.items()}, {n: shape_of(v) for n, v in wanted.items()})
            for name, value in wanted.items():
                if arrays[name].dtype != pieces_of(value)[0].dtype:
                    raise ValueError(f"{name} has dtype {arrays[name].dtype}, expected {pieces_of(value)[0].dtype}")
        except (ValueError, TypeError, KeyError) as error:
            raise CheckpointError(f"{call}: the state does not fit: {error}") from None
        with uninterrupted():
            for member in family.values():
                member._loading()
            for name, value in wanted.items():
                first = 0
                for piece in pieces_of(value):
                    piece[...] = arrays[name][first : first + len(piece)] if piece.ndim else arrays[name]
                    first += len(piece) if piece.ndim else 0
            for prefix, member in family.items():
                member._loaded(places[prefix], linked)
