"""An environment of one's own, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import residency
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import FLOAT64, refuse_in_a_trace
from rltools_py._trace.tracer import Tracer
from rltools_py._types import DTypeLike
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._traced import (
    PROBE_ROWS,
    FixedRandom,
    FunctionNames,
    OwnRandom,
    Programs,
    TracedEnv,
    probe,
    probe_actions,
)


@dataclass(frozen=True, eq=False)
class Recipe:
    reset: Callable[..., Any]
    step: Callable[..., Any]
    action_space: Any
    observe: Callable[..., Any] | None

    def __deepcopy__(self, memo: Any) -> "Recipe":
        return self

    def observed(self, states: Any) -> Any:
        return states if self.observe is None else self.observe(states)


def _checked_bounds(call: str, space: Any) -> tuple[Array, Array]:
    low, high = (
        np.atleast_1d(_checks.array(call, "action_space", end)) for end in _checks.pair(call, "action_space", space)
    )
    is_flat = (
        low.ndim == high.ndim == 1 and low.size and high.size and (low.size == high.size or 1 in (low.size, high.size))
    )
    if not is_flat or not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise _checks.wrong_value(call, "action_space", space, "a number of choices, or (low, high) with low <= high")
    low, high = np.array(np.broadcast_arrays(low, high), float)
    return low, high


@saveable
class Functional(TracedEnv):
    """An environment of NumPy functions on batches. They are traced as by `jit`, and then run natively.

        reset(random, count) -> states [count, width]
        step(states, actions, random) -> (states, rewards [count], terminated [count])
        observe(states) -> observations [count, ...]; by default the states

    `action_space` is a number of choices, and actions are then integers, `[count]`; or `(low, high)`, to which they are
    clipped, `[count, width]`. `random` is like `rlt.Random`, with a stream for each environment. Each row of a result
    must follow from that row of the arguments. A file holds its states, and `load` takes the functions from `env=`.
    """

    _computes_in: np.dtype[Any] | None = None  # if not in its own dtype

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        action_space: int | tuple[ArrayLike, ArrayLike],
        num_envs: int,
        *,
        observe: Callable[..., Any] | None = None,
        step_limit: int | None = None,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._start(Recipe(reset, step, action_space, observe), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _start(self, recipe: Recipe, num_envs: int, **options: Any) -> None:
        call = type(self).__name__
        refuse_in_a_trace("Making an environment")
        self._recipe = recipe
        if isinstance(recipe.action_space, tuple | list) or np.ndim(recipe.action_space):
            self._bounds = _checked_bounds(call, recipe.action_space)
        else:
            self._choices = _checks.width(call, "action_space", recipe.action_space)
            self._bounds = np.zeros(1), np.array([self._choices - 1.0])
        self._function_names = FunctionNames("reset", "step", "step", "step" if recipe.observe is None else "observe")
        self._probe(call)
        NativeEnv.__init__(self, num_envs, **options)

    def _probe(self, call: str) -> None:
        recipe, random = self._recipe, FixedRandom()
        actions = np.arange(1, PROBE_ROWS + 1) % self._choices if self._choices else probe_actions(*self._bounds)

        def for_reset(rows: slice) -> tuple[Any, ...]:
            return random, len(actions[rows])

        def for_step(rows: slice) -> tuple[Any, ...]:
            return states[rows].copy(), actions[rows].copy(), random

        (states,) = probe(call, "reset", recipe.reset, for_reset, {"states": (None,)})
        self._width = _checks.width(call, "the width of a state", states.shape[1])
        shapes = {"states": (self._width,), "rewards": (), "terminated": ()}
        for _ in range(2):  # after the first, the states differ
            states = probe(call, "step", recipe.step, for_step, shapes)[0]
        observe = np.copy if recipe.observe is None else recipe.observe
        (seen,) = probe(call, "observe", observe, lambda rows: for_step(rows)[:1], {"observations": (...,)})
        self._observation_shape = seen.shape[1:] if seen.ndim > 2 else ()

    def _traced(self, dtype: np.dtype[Any]) -> Programs:
        recipe: Recipe = self._recipe
        first, seeing, stepping = (MappedTrace(self._computes_in or dtype) for _ in range(3))

        def step() -> list[Any]:
            states = stepping.argument((self._width,)).copy()
            actions = stepping.argument(() if self._choices else self._bounds[0].shape, dtype)
            if self._choices:
                actions = Tracer(stepping, actions.cast(FLOAT64).value, (1,), (), "i", FLOAT64)
            states, rewards, terminated = recipe.step(states, actions.promoted().copy(), OwnRandom(stepping))
            states = constant(stepping, states).astype(float).promoted()
            ended = constant(stepping, terminated).astype(bool)
            return [(states, None), (rewards, dtype), (ended, dtype), (recipe.observed(states.copy()), dtype)]

        return self._programs(
            dtype,
            first.program(lambda: [(recipe.reset(OwnRandom(first), 1), None)]),
            seeing.program(lambda: [(recipe.observed(seeing.argument((self._width,)).copy()), dtype)]),
            stepping.program(step),
            stepping.drawn > 0,
        )

    @property
    def state(self) -> Array:
        """A view, `[num_envs, width]`, of the states."""
        return residency.current_view(self._native.part(core.Part.STATES).view(self._computes_in or self._dtype))

    def _features(self) -> dict[str, str]:
        return {"envs.Functional": f"envs.{self._name}"}

    def _step_kind(self, dtype: np.dtype[Any]) -> Programs:
        return self._compiled[dtype.name]

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"env": self._recipe, "env_kind": self._kind()}

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {name: value for name, value in settings.items() if name not in ("env", "env_kind")}
        self._start(self._recipe_in(settings["env"], Recipe), **options)
        if settings["env_kind"] != self._kind():
            raise ValueError(f"env is {self._kind()}, expected {settings['env_kind']}")

    def _kind(self) -> Any:
        actions = f"{self._choices} choices" if self._choices else f"{self.action_dim} actions"
        return f"a {self._dtype} Functional of {self._width} states, {self.observation_dim} observations and {actions}"
