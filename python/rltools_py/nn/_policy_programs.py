"""A policy's native programs, for calls outside a trace. All follow from its distribution.

Each takes the model's outputs, then the policy's own parameters, and then what its function here declares.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._native import core
from rltools_py._trace.gradients import gradients
from rltools_py._trace.routines import Signature
from rltools_py.nn._distributions import Distribution

# Declares further arguments, and gives the results by name.
Computation = Callable[[Signature, Any], dict[str, Any]]


def _noise(takes: Signature, distribution: Distribution) -> Any:
    return takes.vectors("noise", distribution._noise_shape()[-1])


def mode(takes: Signature, distribution: Distribution) -> dict[str, Any]:
    return {"action_rows": distribution._action_rows(None)}


def sample(takes: Signature, distribution: Distribution) -> dict[str, Any]:
    actions = distribution._from_rows(distribution._action_rows(_noise(takes, distribution)))
    return {"actions": actions, "log_probs": distribution.log_prob(actions)}


def reparameterized_sample(takes: Signature, distribution: Distribution) -> dict[str, Any]:
    return dict(zip(("actions", "log_probs"), distribution._sample(_noise(takes, distribution)), strict=True))


def log_probs(takes: Signature, distribution: Distribution) -> dict[str, Any]:
    return {"log_probs": distribution.log_prob(distribution._declare_actions(takes))}


def log_probs_and_entropies(takes: Signature, distribution: Any) -> dict[str, Any]:
    return log_probs(takes, distribution) | {"entropies": distribution.entropy()}


def compiled(
    computation: Computation,
    distribution: Callable[..., Distribution],
    dtype: np.dtype[Any],
    widths: Sequence[int],
    is_gradient: bool,
) -> core.Program:
    """`widths` are those of the outputs, and of each own parameter.

    A gradient's program also takes the gradient of each result, and gives those of the outputs and the parameters.
    """
    takes = Signature(dtype)
    parameters = [takes.vectors("the model's output", widths[0]), *(takes.shared("a parameter", n) for n in widths[1:])]
    results = computation(takes, distribution(*parameters))
    if not is_gradient:
        return takes.returning(*results.values())
    seeds = [takes.like(f"d_{name}", result) for name, result in results.items()]
    return takes.returning(*gradients(list(results.values()), seeds, parameters))
