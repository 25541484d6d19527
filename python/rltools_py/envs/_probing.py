"""Runs an environment's functions in plain NumPy, on some environments and on the last of them alone.

Their trace is of one environment, and so would not show a wrong broadcast, or a use of the others.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._moving import Movable
from rltools_py._random import Random
from rltools_py._trace import names
from rltools_py._trace.tracer import Shape
from rltools_py.envs._action_spaces import ActionSpace
from rltools_py.envs._recipes import Recipe, ResultChecks
from rltools_py.envs._states import Structure

ROWS = 7


class FixedRandom(Random):
    """So that two calls can be compared."""

    def __init__(self) -> None:
        pass

    def _state_locks(self) -> list[Any]:
        return []

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        return np.full(shape, 0.37)[()]

    def _below(self, call: str, spans: Any, shape: Shape) -> Any:
        return (self._draw(shape) * spans).astype(np.int64)


def compared(call: str, name: str, function: Any, run: Callable[[slice, int], dict[str, Array]]) -> dict[str, Array]:
    """`run(rows, count)` calls the function on some of the ROWS, and labels its results. Returns those for all."""
    if not callable(function):
        raise _checks.wrong_type(call, name, function, "a function")
    parts = names.Names(function).instances_of(Movable) if residency.moves.count else []
    on_the_host = residency.host_locks(call, [], [lock for part in parts for lock in part._state_locks()])
    with np.errstate(all="ignore"), on_the_host:
        together, named = run(slice(None), ROWS), names.Names(function)
        streams = named.random_states()
        alone = run(slice(-1, None), 1)
    if streams != named.random_states():
        raise ValueError(
            f"{call}: {name} draws from NumPy's or Python's random numbers, which would be drawn once for all "
            "environments and steps. Draw from the argument `random` of reset and step."
        )
    for label, batch in together.items():
        last = alone.get(label, np.empty(0))
        if batch[-1:].shape != last.shape or not np.allclose(batch[-1:] * 1.0, last * 1.0, 1e-4, 1e-6, equal_nan=True):
            raise ValueError(
                f"{call}: {name} gives an environment other {label} alone than among others. Each row must follow "
                "from that row of the arguments, and from `random`."
            )
    return together


def bounded_actions(low: Array, high: Array) -> Array:
    return np.clip(np.linspace(-0.9, 0.8, ROWS)[:, None] + np.clip(0, low + 0.9, high - 0.8), low, high)


class Probe:
    """Making it checks `reset`, and gives the states' `structure`."""

    def __init__(self, call: str, recipe: Recipe, space: ActionSpace) -> None:
        self._call, self._recipe, self._space, self._random = call, recipe, space, FixedRandom()

        def reset(rows: slice, count: int) -> dict[str, Array]:
            states = recipe.reset(self._random, count)
            if count == ROWS:
                self.structure = Structure(call, states, count)
            return self._labelled("reset", states, count)

        self._states = compared(call, "reset", recipe.reset, reset)

    def _labelled(self, function: str, states: Any, count: int) -> dict[str, Array]:
        return {f"states{path}": x for path, x in self.structure.take(function, states, count).items()}

    def _copy(self, rows: slice, count: int) -> Any:
        leaves = self.structure.leaves.items()
        return self.structure.tree({p: self._states[f"states{p}"][rows].astype(x.dtype.name) for p, x in leaves}, count)

    def _results(self, count: int) -> ResultChecks:
        return ResultChecks(self._call, self._recipe, sum(self._space.sizes), count)

    def _observed(self, name: str) -> Array:
        def run(rows: slice, count: int) -> dict[str, Array]:
            given = self._recipe.observed(name, self._copy(rows, count), self._random)
            return {"observations": self._results(count).of_observer(name, given)}

        function = getattr(self._recipe, name)
        return compared(self._call, name, np.copy if function is None else function, run)["observations"]

    def _actions(self) -> Array:
        """Legal ones, which differ from row to row."""
        space, agents = self._space, self._recipe.agents
        if not space.sizes:
            rows = bounded_actions(space.low, space.high).reshape(ROWS, *[1] * len(agents), *space.shape)
            return np.broadcast_to(rows, (ROWS, *agents, *space.shape))
        shape = ROWS, self._recipe.num_agents, sum(space.sizes)
        legal = np.ones(shape, bool) if self._recipe.mask is None else self._observed("mask").reshape(shape) != 0
        turns = np.arange(1, ROWS + 1)[:, None] + np.arange(self._recipe.num_agents)
        counts = [part.cumsum(-1) for part in np.split(legal, np.cumsum(space.sizes)[:-1], -1)]
        chosen = [(each > (turns % np.maximum(each[..., -1], 1))[..., None]).argmax(-1) for each in counts]
        return np.stack(chosen, -1).reshape(ROWS, *agents, *space.shape) + space.start

    def _step(self) -> None:
        actions = self._actions()

        def run(rows: slice, count: int) -> dict[str, Array]:
            given = self._recipe.step(self._copy(rows, count), actions[rows].copy(), self._random)
            states, rewards, terminated = self._results(count).of_step(given)
            return self._labelled("step", states, count) | {"rewards": rewards, "terminated": terminated}

        self._states = compared(self._call, "step", self._recipe.step, run)

    def _infos(self, rows: slice, count: int) -> dict[str, Array]:
        assert self._recipe.infos is not None
        return self._results(count).of_infos(self._recipe.infos(self._copy(rows, count)))

    def check_the_others(self) -> None:
        """An index that is out of range here may be in range in every real step. If not, that step says where."""
        with contextlib.suppress(IndexError):
            for _ in range(2):  # after the first, the states differ
                self._step()
        for name in self._recipe.observers():
            with contextlib.suppress(IndexError):
                self._observed(name)
        if self._recipe.infos is not None:
            with contextlib.suppress(IndexError):
                compared(self._call, "infos", self._recipe.infos, self._infos)
