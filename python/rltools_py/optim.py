"""Optimizers."""

from collections.abc import Sequence

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._compile import shapes
from rltools_py._native import typed
from rltools_py.nn._parameters import Parameter, Trainable

__all__ = ["Adam"]


def _gather(call: str, model: Trainable | Sequence[Trainable]) -> dict[str, Parameter]:
    """Every parameter once. With several models, a name starts with its model's place in the list."""
    listed = isinstance(model, list | tuple)
    found: dict[int, tuple[str, Parameter]] = {}
    for index, item in enumerate(model if isinstance(model, list | tuple) else [model]):
        if not isinstance(item, Trainable):
            raise _checks.wrong_type(call, "model", item, "a model, a policy, or a list of them")
        for name, parameter in item.parameters().items():
            found.setdefault(id(parameter), (f"{index}/{name}" if listed else name, parameter))
    if not found:
        raise ValueError(f"{call}: model has no native parameters, expected at least one.")
    if len({parameter.value.dtype for _, parameter in found.values()}) > 1:
        raise ValueError(f"{call}: model mixes float32 and float64, expected one dtype.")
    return dict(found.values())


class Adam:
    """Steps as `torch.optim.AdamW` does, with decay on the weights category only.

    `model` is a model, a policy, or a list of them. The moments are the optimizer's own.
    """

    def __init__(
        self,
        model: Trainable | Sequence[Trainable],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        call = "Adam"
        parameters = _gather(call, model)
        dtype = next(iter(parameters.values())).value.dtype
        lr = _checks.real(call, "lr", lr, 0)
        below_one = float(np.nextafter(dtype.type(1), dtype.type(0)))
        beta1, beta2 = (_checks.real(call, "betas", beta, 0, 1) for beta in _checks.pair(call, "betas", betas))
        if max(beta1, beta2) > below_one:
            raise _checks.wrong_value(call, "betas", betas, "two numbers below 1")
        # With no epsilon, a gradient of 0 would give 0 / 0.
        eps = max(_checks.real(call, "eps", eps, 0), float(np.finfo(dtype).tiny))
        decay = _checks.real(call, "weight_decay", weight_decay, 0)
        slots = [
            (repr(name), p._store, p._offset, p._size, decay if p.category == "weights" else 0.0)
            for name, p in parameters.items()
        ]
        _checks.fits_in_memory(call, 4 * dtype.itemsize * sum(p._size for p in parameters.values()))
        rule = _compile.load(shapes.update_rule(dtype.name, call))
        self._native = typed(dtype).Optimizer(call, rule, slots, lr, beta1, beta2, eps)

    @property
    def lr(self) -> float:
        """The learning rate. It can be set."""
        return self._native.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._native.lr = _checks.real("Adam", "lr", lr, 0)

    def step(self) -> None:
        """Update the values; the gradients stay. One that is not finite is an error, and nothing changes."""
        self._native.step()

    def zero_grad(self) -> None:
        """Set its models' gradients to 0."""
        self._native.zero_grad()

    def reset(self) -> None:
        """Forget the moments and the age."""
        self._native.reset()

    def clip_grad_norm(self, max_norm: float) -> float:
        """Scale its models' gradients to a joint norm of at most `max_norm`; returns the norm before."""
        return self._native.clip_grad_norm(max_norm)
