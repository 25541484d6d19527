"""What environments that are written in NumPy share: their random numbers, their checks and their saved form."""

import abc
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._random import Random
from rltools_py._trace import names
from rltools_py._trace.broadcasting import in_float64
from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import FLOAT64
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.envs._native import Code, NativeEnv

PROBE_ROWS = 7


class OwnRandom(Random):
    """A traced function's argument `random`: each environment draws from its own stream."""

    def __init__(self, trace: MappedTrace) -> None:
        self._trace, self._keys = trace, trace.keys()

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        _checks.width("random", "the number of draws", math.prod(shape))
        first: Any = self._trace.uniform(self._keys, shape, None)
        if not normal:
            return first
        return np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * self._draw(shape, normal=False))

    def _below(self, call: str, spans: Any, shape: Shape) -> Any:
        if not isinstance(spans, Tracer) and not ((spans > 0) & (spans <= 2**24)).all():
            raise _checks.wrong_value(call, "high - low", spans.tolist(), "from 1 to 2**24")
        shares = self._trace.uniform(self._keys, shape, FLOAT64)
        drawn = in_float64("floor", in_float64("multiply", shares, constant(self._trace, spans)))
        return Tracer(self._trace, drawn.value, shape, (), "i", FLOAT64)


class FixedRandom(Random):
    """For the probe, which compares two calls."""

    def __init__(self) -> None:
        pass

    def _state_locks(self) -> list[Any]:
        return []

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        return np.full(shape, 0.37)[()]

    def _below(self, call: str, spans: Any, shape: Shape) -> Any:
        return (self._draw(shape) * spans).astype(np.int64)


def _fits(shape: Shape, pattern: tuple[Any, ...]) -> bool:
    """None in the pattern is any size, and `...` any further axes."""
    if pattern[-1] is ...:
        pattern = (*pattern[:-1], *[None] * (len(shape) - len(pattern) + 1))
    return len(shape) == len(pattern) and all(
        size and each in (None, size) for size, each in zip(shape, pattern, strict=True)
    )


def probe(
    call: str,
    name: str,
    function: Callable[..., Any],
    arguments: Callable[[slice], tuple[Any, ...]],
    row_shapes: Mapping[str, tuple[Any, ...]],
) -> list[Array]:
    """Runs a user's function in plain NumPy, on some environments and on the last alone; returns the first results.

    `arguments` gives those for some of PROBE_ROWS rows. Its trace is of one environment, and so would not show a wrong
    broadcast, or a use of the others.
    """
    if not callable(function):
        raise _checks.wrong_type(call, name, function, "a function")

    def results(rows: slice, count: int) -> list[Array]:
        with np.errstate(all="ignore"):
            given = function(*arguments(rows))
        parts = given if len(row_shapes) > 1 else [given]
        if not isinstance(parts, tuple | list) or len(parts) != len(row_shapes):
            raise ValueError(f"{call}: {name} returns a {type(given).__name__}, expected ({', '.join(row_shapes)}).")
        arrays = [_checks.array(call, f"what {name} returns", part).astype(float) for part in parts]
        for array, (label, shape) in zip(arrays, row_shapes.items(), strict=True):
            if not _fits(array.shape, (count, *shape)):
                sizes = ", ".join(map(str, ("count", *shape))).replace("None", "width").replace("Ellipsis", "...")
                raise ValueError(
                    f"{call}: {name} returns {label} of shape {array.shape} for a count of {count}, expected [{sizes}]."
                )
        return arrays

    together, named = results(slice(None), PROBE_ROWS), names.Names(function)
    streams = named.random_states()
    alone = results(slice(-1, None), 1)
    if streams != named.random_states():
        raise ValueError(
            f"{call}: {name} draws from NumPy's or Python's random numbers, which would be drawn once for all "
            "environments and steps. Draw from the argument `random` of reset and step."
        )
    for label, batch, last in zip(row_shapes, together, alone, strict=True):
        if batch[-1:].shape != last.shape or not np.allclose(batch[-1:], last, 1e-4, 1e-6, equal_nan=True):
            raise ValueError(
                f"{call}: {name} gives an environment other {label} alone than among others. Each row must follow "
                "from that row of the arguments, and from `random`."
            )
    return together


def probe_actions(low: Array, high: Array) -> Array:
    return np.clip(np.linspace(-0.9, 0.8, PROBE_ROWS)[:, None] + np.clip(0, low + 0.9, high - 0.8), low, high)


class FunctionNames(NamedTuple):
    """For errors: the user's functions that give the first states, the next ones, the rewards and the observations."""

    reset: str
    step: str
    reward: str
    observe: str


class Programs(NamedTuple):
    """As rl/traced_environments.h describes them."""

    reset: core.Program
    observe: core.Program
    step: core.Program
    step_draws: bool
    bounds: tuple[Array, Array]  # of the actions
    names: FunctionNames


# By recipe and dtype. Copies of an environment share them, since its functions' arrays may have changed meanwhile.
_PROGRAMS: "weakref.WeakKeyDictionary[Any, dict[str, Programs]]" = weakref.WeakKeyDictionary()


class TracedEnv(NativeEnv):
    """`_recipe` is what a file cannot hold. It takes that from the environment that `load` is given."""

    _recipe: Any
    _function_names: FunctionNames

    @abc.abstractmethod
    def _traced(self, dtype: np.dtype[Any]) -> Programs: ...

    def _programs(
        self, dtype: np.dtype[Any], reset: core.Program, observe: core.Program, step: core.Program, step_draws: bool
    ) -> Programs:
        bounds = self._bounds[0].astype(dtype), self._bounds[1].astype(dtype)
        return Programs(reset, observe, step, step_draws, bounds, self._function_names)

    def _physics(self) -> tuple[core.Mujoco | None, Any]:
        """For new instances, with what it needs kept."""
        return None, None

    def _code(self, dtype: np.dtype[Any]) -> Code:
        self._compiled = _PROGRAMS.setdefault(self._recipe, self._compiled)
        if dtype.name not in self._compiled:
            self._compiled[dtype.name] = self._traced(dtype)
        programs, (physics, kept) = self._compiled[dtype.name], self._physics()
        low, high = (bound.tolist() for bound in programs.bounds)
        made = core.TracedType(
            programs.reset,
            programs.observe,
            programs.step,
            programs.step_draws,
            low,
            high,
            programs.names,
            physics,
        )
        return Code(made.code, (made, programs, kept), physics)

    def _recipe_in(self, given: Any, kind: type) -> Any:
        recipe = getattr(given, "_recipe", given)
        if not isinstance(recipe, kind):
            raise ValueError(f"env is {given!r}, expected an envs.{type(self).__name__} with the same functions")
        return recipe
