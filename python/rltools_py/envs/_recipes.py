"""The functions of an environment that is written in NumPy, and the shapes of what they give."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rltools_py import _checks
from rltools_py._trace.tracer import Shape, Tracer


class FunctionNames(NamedTuple):
    """For errors: the user's functions that give the first states, the next ones, the rewards and the observations."""

    reset: str
    step: str
    reward: str
    observe: str


def _takes_random(function: Callable[..., Any]) -> bool:
    """Whether it has a second parameter with no default."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:2]
    except (ValueError, TypeError):  # as for some of NumPy's own
        return False
    return any(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a file cannot hold."""

    reset: Callable[..., Any]
    step: Callable[..., Any]
    action_space: Any
    observe: Callable[..., Any] | None = None
    privileged: Callable[..., Any] | None = None
    mask: Callable[..., Any] | None = None
    infos: Callable[..., Any] | None = None
    render: Callable[..., Any] | None = None
    num_agents: int = 1

    def __deepcopy__(self, memo: Any) -> "Recipe":
        return self

    @property
    def agents(self) -> Shape:
        """The axis for them, if there are several."""
        return (self.num_agents,) * (self.num_agents > 1)

    def observers(self) -> list[str]:
        """The names of the functions that give what is observed, in the order of the programs."""
        return ["observe", *(name for name in ("privileged", "mask") if getattr(self, name) is not None)]

    def observed(self, name: str, states: Any, random: Any) -> Any:
        function = getattr(self, name)
        if function is None:
            return states
        return function(states, random) if name != "mask" and _takes_random(function) else function(states)


class ResultChecks:
    """Checks the shapes of what the functions give for `count` environments, as arrays or as tracers."""

    def __init__(self, call: str, recipe: Recipe, choices: int, count: int) -> None:
        self._call, self._agents, self._choices, self._count = call, recipe.agents, choices, count

    def checked(self, function: str, label: str, given: Any, row: tuple[Any, ...]) -> Any:
        """None in `row` is any size, and `...` at its end any further axes."""
        x = given if isinstance(given, Tracer) else _checks.array(self._call, f"what {function} returns", given)
        sizes = (self._count, *row)
        if sizes[-1] is ...:
            sizes = (*sizes[:-1], *[None] * (x.ndim - len(sizes) + 1))
        if len(sizes) != x.ndim or not all(n and m in (None, n) for n, m in zip(x.shape, sizes, strict=True)):
            expected = ", ".join(map(str, ("count", *row))).replace("None", "width").replace("Ellipsis", "...")
            raise ValueError(
                f"{self._call}: {function} returns {label} of shape {x.shape} for a count of {self._count}, "
                f"expected [{expected}]."
            )
        return x

    def parts(self, function: str, given: Any, labels: tuple[str, ...]) -> Any:
        if not isinstance(given, tuple | list) or len(given) != len(labels):
            raise ValueError(
                f"{self._call}: {function} returns a {type(given).__name__}, expected ({', '.join(labels)})."
            )
        return given

    def of_step(self, given: Any) -> tuple[Any, Any, Any]:
        states, rewards, terminated = self.parts("step", given, ("states", "rewards", "terminated"))
        rewards = self.checked("step", "rewards", rewards, self._agents)
        return states, rewards, self.checked("step", "terminated", terminated, ())

    def of_observer(self, name: str, given: Any) -> Any:
        if name == "mask":
            return self.checked(name, "masks", given, (*self._agents, self._choices))
        return self.checked(name, "observations", given, (*self._agents, ...))

    def of_infos(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ValueError(f"{self._call}: infos returns a {type(given).__name__}, expected a dict of named arrays.")
        return {name: self.checked("infos", repr(name), x, ()) for name, x in given.items()}
