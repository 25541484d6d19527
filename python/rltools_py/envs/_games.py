"""The built-in games, as classes that a file can name. Their rules are in the package `_games`."""

import importlib
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._saving.component import Component, saveable
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.tracer import Tracer
from rltools_py._types import DTypeLike
from rltools_py.envs._functional import Functional, Recipe
from rltools_py.envs._native import NativeEnv

MINATAR = {"Breakout": "breakout", "Asterix": "asterix", "Freeway": "freeway", "SpaceInvaders": "space_invaders"}


def _functions(module: str, *arguments: Any) -> dict[str, Any]:
    """The rules are written as a user's would be, and so import the whole package."""
    return importlib.import_module(f"rltools_py._games.{module}").functions(*arguments)


class _Game(Functional):
    _arguments: dict[str, Any]  # its own

    def _settings(self) -> dict[str, Any]:
        return NativeEnv._settings(self) | self._arguments

    def _construct(self, settings: dict[str, Any]) -> None:
        game: Any = next(kind for kind in type(self).__mro__ if _Game in kind.__bases__)
        game.__init__(self, **settings)

    def _kind(self) -> Any:
        named = [value for value in self._arguments.values() if isinstance(value, str)]
        return [*named, super()._kind()]


@saveable
class MinAtar(_Game):
    """One of MinAtar's games, as its `-v1` ids have them.

    So it has the fewest actions, a tenth of which repeat the last one, and its difficulty rises. Observations are
    bools, `[channels, 10, 10]`.

    Args:
        game: "Breakout", "Asterix", "Freeway" or "SpaceInvaders".
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    def __init__(
        self,
        game: str,
        num_envs: int,
        *,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        self._arguments = {"game": _checks.choice("MinAtar", "game", game, MINATAR)}
        self._start(Recipe(**_functions(MINATAR[game])), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def __repr__(self) -> str:
        return f"MinAtar({self._arguments['game']!r}, num_envs={self.num_envs})"


@saveable
class DoorKey(_Game):
    """MiniGrid's DoorKey, with its 7 actions, and a limit of `10 * size**2` steps.

    Observations are its view of symbols: uint8, `[7, 7, 3]`.

    Args:
        num_envs: How many environments step at once.
        size: The room's side, in cells.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    def __init__(
        self,
        num_envs: int,
        size: int = 8,
        *,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        size = _checks.size("DoorKey", "size", size, 5, 1024)
        self._arguments, self._own_limit = {"size": size}, 10 * size**2
        self._start(Recipe(**_functions("door_key", size)), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)


def _check_opponent(opponent: Any) -> None:
    model = getattr(opponent, "model", None)
    if getattr(opponent, "_head", None) != "categorical" or not isinstance(model, Component):
        raise _checks.wrong_type("ConnectFour", "opponent", opponent, "a CategoricalPolicy on a native model, or None")
    model = opponent.model
    if model.input_dim not in (84, (2, 6, 7)) or model.output_dim != 7 or model.state_dim:
        raise ValueError(
            f"ConnectFour: the opponent's model maps {model.input_dim} to {model.output_dim}, expected (2, 6, 7) or 84 "
            "to 7, and no recurrent layer."
        )


@saveable
class ConnectFour(_Game):
    """Connect Four against an opponent.

    Observations are bools, `[2, 6, 7]`, with the mover's stones first and the top row first. Who starts is drawn. The
    reward is 1 for a win, -1 for a loss, and else 0. The masks mark the columns that are not full, and a move into
    another is an error.

    Args:
        num_envs: How many environments step at once.
        opponent: A `CategoricalPolicy`, which is read at each step, and sampled among the legal moves. By default the
            opponent moves at random.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    def __init__(
        self,
        num_envs: int,
        opponent: Any = None,
        *,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
        step_limit: int | None = None,
    ) -> None:
        if opponent is not None:
            _check_opponent(opponent)
        self._arguments, functions = {"opponent": opponent}, _functions("connect_four", opponent)

        def step(states: Any, actions: Any, random: Any) -> Any:
            if isinstance(actions, Tracer):
                is_legal = functions["mask"](states)[np.arange(1), actions]
                actions = checked(actions, is_legal, "The move is illegal: its column is full.")
            return functions["step"](states, actions, random)

        checking: dict[str, Any] = functions | {"step": step}
        self._start(Recipe(**checking), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)


@saveable
class Spread(_Game):
    """MPE's simple_spread: three agents must cover three landmarks within 25 steps, and not collide.

    Each has 18 observations and 5 actions. Its privileged observation is those of all three, and the info "uncovered"
    is the sum of the distances from each landmark to its nearest agent.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    _own_limit = 25

    def __init__(
        self, num_envs: int, *, dtype: DTypeLike = "float32", seed: int | None = None, step_limit: int | None = None
    ) -> None:
        self._arguments = {}
        self._start(Recipe(**_functions("spread")), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)
