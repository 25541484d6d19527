"""Selections of parameters, for `freeze=`, `update=`, `select=` and `skip=`."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from rltools_py import _checks
from rltools_py._compile.networks import SelectorTree
from rltools_py.nn._parameters import Parameter

ROLES = ("input", "normal", "output")
CATEGORIES = ("weights", "biases", "log_std", "variable")
Decay = float | Mapping[str, float]


class Selector:
    """Picks parameters. Selectors combine with `|`, `&` and `~`; calling one tests a parameter."""

    __slots__ = ("_fixed", "_groups", "_parts_layers", "_test", "_text", "_tree")

    def __init__(
        self,
        text: str,
        test: Callable[[Parameter], object],
        *parts: "Selector",
        groups: tuple[str, ...] = (),
        parts_layers: bool = False,
        fixed: bool = True,
    ) -> None:
        self._text, self._test = text, test
        self._groups: tuple[str, ...] = groups  # that it names
        self._parts_layers: bool = parts_layers  # it looks at a role or a category
        self._fixed: bool = fixed  # its text decides what it picks
        self._tree: SelectorTree | None = None  # if it has a type in C++
        for part in parts:
            self._groups += part._groups
            self._parts_layers |= part._parts_layers
            self._fixed &= part._fixed

    def _made_of(self, operator: str, *parts: "Selector") -> "Selector":
        if all(part._tree for part in parts):
            self._tree = operator, *(part._tree for part in parts)
        return self

    def __call__(self, parameter: Parameter) -> bool:
        """Tests a parameter.

        Args:
            parameter: A `Parameter`.

        Returns:
            Whether the selector picks it.
        """
        return bool(self._test(parameter))

    def __or__(self, other: "Selection") -> "Selector":
        second = as_selector("Selector", "the right side of |", other)
        return Selector(f"({self} | {second})", lambda p: self(p) or second(p), self, second)._made_of(
            "any", self, second
        )

    def __and__(self, other: "Selection") -> "Selector":
        second = as_selector("Selector", "the right side of &", other)
        return Selector(f"({self} & {second})", lambda p: self(p) and second(p), self, second)._made_of(
            "every", self, second
        )

    __ror__, __rand__ = __or__, __and__

    def __invert__(self) -> "Selector":
        return Selector(f"~{self}", lambda p: not self(p), self)._made_of("not", self)

    def __bool__(self) -> bool:
        raise TypeError("Selector: combine selectors with |, & and ~, not with 'or', 'and' and 'not'.")

    def __repr__(self) -> str:
        return self._text


Selection: TypeAlias = Selector | Callable[[Parameter], object]


class All(Selector):
    """Every parameter."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__("All()", lambda _: True)
        self._tree = ("all",)


class Only(Selector):
    """Selects the parameters in any of some groups.

    Args:
        *groups: Their names. Parameters in no group are in "default".
    """

    __slots__ = ()

    def __init__(self, *groups: str) -> None:
        for group in groups:
            if not isinstance(group, str):
                raise _checks.wrong_type("Only", "a group", group, "a name")
        text = f"Only({', '.join(map(repr, groups))})"
        super().__init__(text, lambda p: any(group in groups for group in p.groups), groups=groups)
        self._tree = "only", *groups


class Role(Selector):
    """Selects parameters by their layer's place.

    Args:
        role: "input" for the first layer, "output" for the last or only one, or "normal" for those between.
    """

    __slots__ = ()

    def __init__(self, role: str) -> None:
        _checks.choice("Role", "role", role, ROLES)
        super().__init__(f"Role({role!r})", lambda p: p.role == role, parts_layers=True)
        self._tree = "role", role


class Category(Selector):
    """Selects parameters by their kind.

    Args:
        category: "weights", "biases", a policy's "log_std", or a free-standing "variable".
    """

    __slots__ = ()

    def __init__(self, category: str) -> None:
        _checks.choice("Category", "category", category, CATEGORIES)
        super().__init__(f"Category({category!r})", lambda p: p.category == category, parts_layers=True)
        self._tree = "category", category


class Where(Selector):
    """Selects parameters by a function.

    Args:
        predicate: From a `Parameter` to a bool. It is asked afresh at each use.
    """

    __slots__ = ()

    def __init__(self, predicate: Callable[[Parameter], object]) -> None:
        if not callable(predicate) or isinstance(predicate, type):
            raise _checks.wrong_type("Where", "predicate", predicate, "a function of a Parameter")
        super().__init__(f"Where({predicate!r})", predicate, fixed=False)


def as_selector(call: str, name: str, value: object) -> Selector:
    if isinstance(value, Selector):
        return value
    if not callable(value) or isinstance(value, type):
        raise _checks.wrong_type(call, name, value, "a selector, such as nn.Only('encoder'), or a predicate")
    return Where(value)


def checked_decay(call: str, decay: Decay) -> dict[str, float]:
    """A weight decay for each role."""
    if not isinstance(decay, Mapping):
        return dict.fromkeys(ROLES, _checks.real(call, "weight_decay", decay, 0))
    return dict.fromkeys(ROLES, 0.0) | {
        _checks.choice(call, "a key of weight_decay", role, ROLES): _checks.real(call, "weight_decay", value, 0)
        for role, value in decay.items()
    }


class SelectionFlags:
    """Turns selections into flags for the extension: one for each parameter, or for each layer."""

    def __init__(self, parameters: Mapping[str, Parameter], *, by_layer: bool = False) -> None:
        self._by_layer = by_layer
        self._units: dict[str, list[Parameter]] = {}
        for name, parameter in parameters.items():
            self._units.setdefault(name.rpartition(".")[0] or name if by_layer else name, []).append(parameter)
        self._groups = {group for parameter in parameters.values() for group in parameter.groups}
        self._known: dict[str, bytes] = {}

    def flags(self, call: str, name: str, selection: Selection) -> bytes:
        if isinstance(selection, Selector) and (known := self._known.get(selection._text)):
            return known
        selector = as_selector(call, name, selection)
        for group in selector._groups:
            if group not in self._groups and group != "default":
                raise ValueError(f"{call}: {name} names the group {group!r}, expected some of {sorted(self._groups)}.")
        picks = [set(map(selector, parameters)) for parameters in self._units.values()]
        if self._by_layer and (selector._parts_layers or any(len(pick) > 1 for pick in picks)):
            raise ValueError(f"{call}: {name} is {selector}, expected whole layers, and so no Role or Category.")
        flags = bytes(pick.pop() for pick in picks)
        if selector._fixed and len(self._known) < 1000:
            self._known[selector._text] = flags
        return flags
