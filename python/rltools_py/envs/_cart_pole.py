"""Gymnasium's CartPole-v1."""

import math
from typing import Any

import numpy as np

from rltools_py._saving.component import saveable
from rltools_py._trace.trace import FLOAT64
from rltools_py._types import DTypeLike
from rltools_py.envs._functional import Functional, Recipe
from rltools_py.envs._native import NativeEnv

GRAVITY, FORCE, SECONDS = 9.8, 10.0, 0.02
MASS, POLE_MASS, HALF_LENGTH = 1.1, 0.1, 0.5
LEVER = POLE_MASS * HALF_LENGTH / MASS
MOST_DISTANCE, MOST_ANGLE = 2.4, math.radians(12)


def _reset(random: Any, count: int) -> Any:
    return random.uniform(-0.05, 0.05, (count, 4))


def _step(states: Any, actions: Any, random: Any) -> tuple[Any, Any, Any]:
    position, speed, angle, spin = states.T
    sine, cosine = np.sin(angle), np.cos(angle)
    push = 2 * FORCE / MASS * actions - FORCE / MASS + LEVER * spin**2 * sine
    turning = (GRAVITY * sine - cosine * push) / (4 / 3 * HALF_LENGTH - LEVER * cosine**2)
    acceleration = push - LEVER * turning * cosine
    position, angle = position + SECONDS * speed, angle + SECONDS * spin
    following = np.stack([position, speed + SECONDS * acceleration, angle, spin + SECONDS * turning], -1)
    return following, np.ones(len(states)), (np.abs(position) > MOST_DISTANCE) | (np.abs(angle) > MOST_ANGLE)


@saveable
class CartPole(Functional):
    """Gymnasium's CartPole-v1, step for step. As there, the state is float64: position, velocity, angle and spin.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    _computes_in, _own_limit = FLOAT64, 500

    def __init__(
        self, num_envs: int, *, dtype: DTypeLike = "float32", seed: int | None = None, step_limit: int | None = None
    ) -> None:
        self._start(Recipe(_reset, _step, 2), num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _settings(self) -> dict[str, Any]:
        return NativeEnv._settings(self)

    def _construct(self, settings: dict[str, Any]) -> None:
        CartPole.__init__(self, **settings)

    def _kind(self) -> Any:
        return f"a {self._dtype} CartPole"
