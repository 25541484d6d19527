"""The settings of rl-tools' optimizers, in the order of their structs, and with rl-tools' defaults."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rltools_py import _checks
from rltools_py.nn._selectors import Decay, checked_decay

_CALL = "templates.Model"
Settings = dict[str, list[float]]  # by the names of the holder's fields


def _adam(
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-7,
    eps_sqrt: float = 1e-7,
    weight_decay: Decay = 0.0,
    bias_lr_factor: float = 1.0,
) -> Settings:
    both = [_checks.real(_CALL, "betas", beta, 0, 1) for beta in _checks.pair(_CALL, "betas", betas)]
    if max(both) == 1:
        raise _checks.wrong_value(_CALL, "betas", betas, "two numbers below 1")
    epsilons = _checks.real(_CALL, "eps", eps, 0), _checks.real(_CALL, "eps_sqrt", eps_sqrt, 0)
    decays = map(checked_decay(_CALL, weight_decay).__getitem__, ("normal", "input", "output"))
    factor = _checks.real(_CALL, "bias_lr_factor", bias_lr_factor, 0)
    return {"settings": [_checks.real(_CALL, "lr", lr, 0), *both, *epsilons, *decays, factor]}


def _sgd(lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0.0, nesterov: bool = False) -> Settings:
    numbers = [
        _checks.real(_CALL, "lr", lr, 0),
        _checks.real(_CALL, "momentum", momentum, 0, 1),
        _checks.real(_CALL, "weight_decay", weight_decay, 0),
    ]
    return {"settings": numbers, "nesterov": [_checks.flag(_CALL, "nesterov", nesterov)]}


def checked_settings(optimizer: str, given: Mapping[str, Any]) -> Settings:
    read: Callable[..., Settings] = _sgd if optimizer == "sgd" else _adam
    known = inspect.signature(read).parameters
    if unknown := given.keys() - known:
        raise TypeError(f"{_CALL}: {optimizer!r} has no setting {min(unknown)!r}, expected some of {', '.join(known)}.")
    return read(**given)
