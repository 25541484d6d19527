"""`normalize_rewards`: dividing rewards by the running deviation of the discounted return."""

from typing import Any

import numpy as np

from rltools_py._advantages import TIME_FIRST, gae
from rltools_py._checks import Array
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.advantages import traced_gae
from rltools_py._trace.broadcasting import in_float64
from rltools_py._trace.operands import constant
from rltools_py._trace.storing import write_view
from rltools_py._trace.trace import FLOAT64, Trace

_LEAST_DEVIATION = 1e-8


def needed_arrays(steps: int, count: int) -> dict[str, Any]:
    """The shapes and dtypes of those that it needs beside a rollout's."""
    shapes = {"running_discounted": (count,), "returns_before": (steps + 1, count), "discounted": (steps, count)}
    return {name: (shape, FLOAT64) for name, shape in shapes.items()}


def normalize(arrays: dict[str, Array], gamma: float, statistics: RunningNormalizer) -> None:
    """Updates the statistics with the rollout's returns, and then divides all its rewards by one number.

    A step's return is `reward + gamma * the return before`, from its episode's start. That is GAE, backwards in time.
    """
    rewards, carried = arrays["rewards"], arrays["running_discounted"]
    before = np.zeros((len(rewards) + 1, len(carried)))
    before[-1] = carried
    returns = gae(rewards[::-1].astype(float), before, arrays["reset"][::-1], gamma=gamma, lam=1)[1][::-1]
    carried[...] = returns[-1]
    if arrays["valid"].any():
        statistics.update(returns[arrays["valid"], None])
    if statistics.std[0] > _LEAST_DEVIATION:
        rewards /= statistics.std  # in float64


def emit_normalize(trace: Trace, arrays: dict[str, Array], gamma: float, statistics: RunningNormalizer) -> None:
    """The same as ops. The returns go through memory of their own, which keeps them float64 in any trace."""
    rewards, carried = arrays["rewards"], arrays["running_discounted"]
    before, returns = arrays["returns_before"], arrays["discounted"]
    write_view(trace, before[-1], carried)
    arguments = rewards[::-1], before, arrays["reset"][::-1], None, None, None, None, gamma, 1.0
    write_view(trace, returns[::-1], traced_gae(trace, "gae", TIME_FIRST, *arguments, FLOAT64)[1])
    write_view(trace, carried, returns[-1])
    trace.effect("update_normalizer", [constant(trace, returns).value], normalizer=statistics._native)
    deviation: Any = statistics.std
    divisor = in_float64("where", in_float64("less", _LEAST_DEVIATION, deviation), deviation, 1.0)
    write_view(trace, rewards, in_float64("divide", constant(trace, rewards), divisor))
