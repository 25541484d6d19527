"""Optimizers."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import templates
from rltools_py._devices import residency
from rltools_py._devices.residency import host_locks
from rltools_py._native import core
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.dispatch import run_as_program, traced_as
from rltools_py._trace.functions import float64_value, get_number, set_number, setting
from rltools_py._trace.gradients import checked_scalar
from rltools_py._trace.operands import as_traced, constant
from rltools_py._trace.trace import FLOAT64, Trace, active, refuse_in_a_trace
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._gradients import add_gradients
from rltools_py.nn._parameters import Parameter, Trainable, distinct
from rltools_py.nn._policy import Policy
from rltools_py.nn._selectors import Decay, Selection, SelectionFlags, checked_decay

__all__ = ["SGD", "Adam", "Lamb", "Muon", "Optimizer"]

Models = Trainable | Sequence[Trainable]


def _gather(call: str, model: Models) -> dict[str, Parameter]:
    """Every parameter once. With several models, a name starts with its model's index in the list."""
    listed = isinstance(model, list | tuple)
    named: list[tuple[str, Parameter]] = []
    for index, item in enumerate(model if isinstance(model, list | tuple) else [model]):
        if not isinstance(item, Trainable):
            raise _checks.wrong_type(call, "model", item, "a model, a policy, or a list of them")
        if isinstance(item, Policy) and item._backend.untrained:
            warnings.warn(f"{call}: {item._backend.untrained}", stacklevel=4)
        named += [(f"{index}/{name}" if listed else name, each) for name, each in item.parameters().items()]
    found = distinct(named)
    if not found:
        raise ValueError(f"{call}: model has no native parameters, expected at least one.")
    if len({parameter.value.dtype for parameter in found.values()}) > 1:
        raise ValueError(f"{call}: model mixes float32 and float64, expected one dtype.")
    return found


class Optimizer(Component):
    """The base of all optimizers. Each has moments of its own, and an age, which counts its steps.

    Args:
        model: A model, a policy, a `Variable`, or a list of those.
        lr: The learning rate. It can be set later, as `optimizer.lr`.
        betas: The shares of the two moments that are kept.
        eps: Keeps the divisor above 0.
        weight_decay: Acts on the weights alone, and not on the biases. It may map roles to numbers, as
            `{"normal": 0.01}`.
        bias_lr_factor: Multiplies the biases' learning rate.
    """

    _rule: str

    def __init__(
        self,
        model: Models,
        lr: float,
        betas: tuple[float, float],
        eps: float,
        weight_decay: Decay,
        bias_lr_factor: float,
    ) -> None:
        call = self._rule
        self._parameters = parameters = _gather(call, model)
        self._model = list(model) if isinstance(model, list | tuple) else model
        dtype = next(iter(parameters.values())).value.dtype
        lr = _checks.real(call, "lr", lr, 0)
        self._betas = tuple(_checks.real(call, "betas", beta, 0, 1) for beta in _checks.pair(call, "betas", betas))
        if call != "SGD" and dtype.type(max(self._betas)) == 1:
            raise _checks.wrong_value(call, "betas", betas, "two numbers below 1")
        # With no epsilon, a gradient of 0 would give 0 / 0.
        self._eps = max(_checks.real(call, "eps", eps, 0), float(np.finfo(dtype).tiny))
        self._decay = checked_decay(call, weight_decay)
        self._bias_lr_factor = _checks.real(call, "bias_lr_factor", bias_lr_factor, 0)
        slots = [
            (
                repr(name),
                p._store,
                p._offset,
                p._size,
                self._decay[p.role] if p.category == "weights" else 0.0,
                self._bias_lr_factor if p.category == "biases" else 1.0,
            )
            for name, p in parameters.items()
        ]
        _checks.fits_in_memory(call, 4 * dtype.itemsize * sum(p._size for p in parameters.values()))
        rule = _compile.load(templates.update_rule(dtype.name, "Adam" if call == "Muon" else call))
        self._native = core.Optimizer(call, rule, slots, lr, self._betas[0], self._betas[1], self._eps)
        self._masks, self._step_call = SelectionFlags(parameters), f"{call}.step"
        self._first_store = slots[0][1]
        residency.optimizers.add(self)
        if residency.buffers_of(self._first_store):
            residency.move(call, self._host_arrays(), residency.device_of(self._first_store))

    def _host_arrays(self) -> residency.HostArrays:
        return residency.host_arrays([self._native])

    @property
    def device(self) -> str:
        """That of its models, with which it moves."""
        return residency.device_of(self._native).name

    @property
    def lr(self) -> float:
        """The learning rate. It can be set, also inside `jit`."""
        if active.trace:
            return get_number(active.trace, self._native.lr_view)
        if residency.is_out_of_date(self._native):
            return float(residency.device_view(self._native.lr_view))
        return self._native.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if active.trace:
            return set_number(active.trace, self._rule, "lr", self._native.lr_view, lr)
        rate = _checks.real(self._rule, "lr", lr, 0)
        if residency.is_out_of_date(self._native):
            residency.device_view(self._native.lr_view)[...] = self._native.lr_view[...] = rate
        else:
            self._native.lr = rate

    @property
    def age(self) -> int:
        """The number of steps since the start or the last `reset`, whatever they froze."""
        refuse_in_a_trace(f"{self._rule}.age")
        return (
            int(residency.device_view(self._native.age_view))
            if residency.is_out_of_date(self._native)
            else self._native.age
        )

    def step(self, *, freeze: Selection | None = None, update: Selection | None = None) -> None:
        """Updates the parameters from their gradients, which stay as they are.

        If a selected gradient is not finite, that is an error, and nothing changes. The optimizer's age advances at
        every step. So the first steps after a long freeze can be several times `lr`.

        Args:
            freeze: A selector of parameters to leave alone, with their moments and their decay.
            update: A selector of the only parameters to change. `update=s` is `freeze=~s`.
        """
        self._step(*self._selection(self._step_call, freeze, update))

    def _selection(self, call: str, freeze: Selection | None, update: Selection | None) -> tuple[bytes | None, bool]:
        """A flag for each parameter, and which of its two values selects."""
        if update is None:
            return None if freeze is None else self._masks.flags(call, "freeze", freeze), False
        if freeze is not None:
            raise ValueError(f"{call}: both freeze and update were given, expected one of them.")
        return self._masks.flags(call, "update", update), True

    def _selected(self, flags: bytes | None, wanted: bool) -> list[bool]:
        return [True] * len(self._parameters) if flags is None else [bool(flag) == wanted for flag in flags]

    def _effect(
        self, trace: Trace, name: str, inputs: Sequence[int] = (), outputs: int = 0, **attributes: Any
    ) -> range:
        for parameter in self._parameters.values():
            trace.use(parameter._store)
        return trace.effect(name, inputs, outputs, optimizer=self._native, **attributes)

    def _emit_step(self, trace: Trace, flags: bytes | None, wanted: bool) -> None:
        selected = self._selected(flags, wanted)
        self._effect(trace, "step", selected=None if all(selected) else selected)
        for parameter in itertools.compress(self._parameters.values(), selected):
            trace.overwrite(parameter._view(parameter._store.values))

    def _emit_clip(self, trace: Trace, limit: Any, flags: bytes | None, wanted: bool = True) -> Any:
        selected = self._selected(flags, wanted)
        inputs = [] if limit is None else [float64_value(trace, limit)]
        (norm,) = self._effect(trace, "clip_grad_norm", inputs, 1, selected=None if all(selected) else selected)
        return Tracer(trace, norm, (), (), "f", FLOAT64)

    def _emit_zero_grad(self, trace: Trace) -> None:
        self._effect(trace, "zero_grad")

    @traced_as(_emit_step)
    def _step(self, flags: bytes | None, wanted: bool) -> None:
        self._native.step(flags, wanted)

    @traced_as(_emit_clip)
    def _clip(self, limit: Any, flags: bytes | None) -> float:
        return self._native.clip_grad_norm(limit, flags)

    def minimize(
        self,
        loss: ArrayLike,
        *,
        max_grad_norm: float | None = None,
        freeze: Selection | None = None,
        update: Selection | None = None,
    ) -> Array:
        """Sets the gradients to those of a loss, clips them, and steps. It works only inside `jit`.

        Only this optimizer's parameters get gradients, and a frozen one's is 0.

        Args:
            loss: A scalar.
            max_grad_norm: Scales the gradients down to this joint norm, if theirs is larger.
            freeze: A selector of parameters to leave alone, with their moments and their decay.
            update: A selector of the only parameters to change. `update=s` is `freeze=~s`.

        Returns:
            Their norm before the clip.
        """
        call = f"{self._rule}.minimize"
        traced, selection = checked_scalar(call, "loss", loss), self._selection(call, freeze, update)
        limit = None if max_grad_norm is None else setting(call, "max_grad_norm", max_grad_norm, 0, math.inf)
        trace, trained = traced.trace, itertools.compress(self._parameters.values(), self._selected(*selection))
        self.zero_grad()
        add_gradients(call, traced, trained)
        norm = self._emit_clip(trace, limit, *selection)
        self._emit_step(trace, *selection)
        return norm

    @traced_as(_emit_zero_grad)
    def zero_grad(self) -> None:
        """Set its models' gradients to 0."""
        self._native.zero_grad()

    def reset(self) -> None:
        """Forget the moments and the age."""
        with host_locks(self._rule, [], [self._native, *(slot[1] for slot in self._native.slots)]):
            self._native.reset()

    def clip_grad_norm(self, max_norm: float, select: Selection | None = None) -> float:
        """Scales gradients by `min(1, max_norm / (norm + 1e-6))`, where `norm` is their joint norm.

        Args:
            max_norm: The largest norm to allow.
            select: A selector of the parameters. By default it takes all.

        Returns:
            That `norm`.
        """
        call = f"{self._rule}.clip_grad_norm"
        flags = None if select is None else self._masks.flags(call, "select", select)
        return self._clip(setting(call, "max_norm", max_norm, 0, math.inf), flags)

    def moments(self) -> dict[str, tuple[Array, ...]]:
        """Views of each parameter's first and second moment; for SGD, of its velocity alone.

        With a list of models, a name starts with the model's index in it: "1/0.weights".
        """
        kept = 1 if self._rule == "SGD" else 2
        return {
            name: tuple(as_traced(moment.reshape(parameter._shape)) for moment in moments[:kept])
            for (name, parameter), moments in zip(self._parameters.items(), self._native.moments, strict=True)
        }

    def _settings(self) -> dict[str, Any]:
        decay = {"weight_decay": self._decay, "bias_lr_factor": self._bias_lr_factor}
        return {"model": self._model, "lr": self.lr, "betas": self._betas, "eps": self._eps, **decay}

    def _construct(self, settings: dict[str, Any]) -> None:
        Optimizer.__init__(self, **settings)

    def _kind(self) -> Any:
        return self._rule

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        moments = {f"{name}.moment{i}": m for name, pair in self.moments().items() for i, m in enumerate(pair, 1)}
        return {"age": np.array(self.age, np.uint64), "lr": np.array(self.lr), **moments}

    def _validate(self, incoming: Peek) -> None:
        _checks.real("the state", "lr", incoming("lr"), 0)
        _checks.size("the state", "age", incoming("age"), 0, 2**63)

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._native.age, self.lr = int(memory["age"]), float(memory["lr"])

    def _state_locks(self) -> list[Any]:
        return [self._native]

    def __repr__(self) -> str:
        return f"{self._rule}({len(self._parameters)} parameters, lr={self.lr}, age={self.age})"


@saveable
class Adam(Optimizer):
    """Steps as `torch.optim.AdamW` does.

    At step t, with `b1, b2 = betas`:

        m = b1 * m + (1 - b1) * grad
        v = b2 * v + (1 - b2) * grad**2
        value -= lr * (m / (1 - b1**t) / (sqrt(v / (1 - b2**t)) + eps) + weight_decay * value)

    Args:
        model: A model, a policy, a `Variable`, or a list of those.
        lr: The learning rate. It can be set later, as `optimizer.lr`.
        betas: The shares of the two moments that are kept.
        eps: Keeps the divisor above 0.
        weight_decay: Acts on the weights alone, and not on the biases. It may map roles to numbers, as
            `{"normal": 0.01}`.
        bias_lr_factor: Multiplies the biases' learning rate.
    """

    _rule = "Adam"

    def __init__(
        self,
        model: Models,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: Decay = 0.0,
        *,
        bias_lr_factor: float = 1.0,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, bias_lr_factor)


@saveable
class SGD(Optimizer):
    """Steps as `torch.optim.SGD` does.

        velocity = momentum * velocity + grad + weight_decay * value
        value -= lr * velocity

    Args:
        model: A model, a policy, a `Variable`, or a list of those.
        lr: The learning rate. It can be set later, as `optimizer.lr`.
        momentum: The share of the velocity that is kept.
        weight_decay: Acts on the weights alone, and not on the biases. It may map roles to numbers, as
            `{"normal": 0.01}`.
        bias_lr_factor: Multiplies the biases' learning rate.
    """

    _rule = "SGD"

    def __init__(
        self, model: Models, lr: float, momentum: float = 0.0, weight_decay: Decay = 0.0, *, bias_lr_factor: float = 1.0
    ) -> None:
        betas = _checks.real("SGD", "momentum", momentum, 0, 1), 0.0
        super().__init__(model, lr, betas, 0.0, weight_decay, bias_lr_factor)


@saveable
class Lamb(Optimizer):
    """rl-tools' Lamb. It steps along Adam's direction plus `weight_decay / 2 * value`, times a trust ratio.

    A parameter's trust ratio is `norm(value) / norm(direction)`. It is at most 10, and it is 1 if either norm is 0.

    Args:
        model: A model, a policy, a `Variable`, or a list of those.
        lr: The learning rate. It can be set later, as `optimizer.lr`.
        betas: As for `Adam`.
        eps: As for `Adam`.
        weight_decay: Acts on the weights alone, and not on the biases. It may map roles to numbers, as
            `{"normal": 0.01}`.
        bias_lr_factor: Multiplies the biases' learning rate.
    """

    _rule = "Lamb"

    def __init__(
        self,
        model: Models,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: Decay = 0.0,
        *,
        bias_lr_factor: float = 1.0,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, bias_lr_factor)


def _orthogonalized(matrix: Any, coefficients: Sequence[float], steps: int, eps: float) -> Any:
    """With its singular values brought near 1, by Newton and Schulz's iteration."""
    is_tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], coefficients
    x = (matrix.T if is_tall else matrix) / np.maximum(np.sqrt(np.square(matrix).sum()), eps)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x.T if is_tall else x


@saveable
class Muon(Optimizer):
    """`torch.optim.Muon` on the weight matrices of dense, recurrent and attention layers, and `Adam` on the rest.

    A matrix's step is:

        m = momentum * m + (1 - momentum) * grad
        direction = orthogonalize(momentum * m + (1 - momentum) * grad if nesterov else m)
        value -= lr * (scale * direction + weight_decay * value)

    torch orthogonalizes in bfloat16, and this does it in the model's dtype. The other parameters get the same `lr` and
    `weight_decay`.

    Args:
        models: A model, a policy, a `Variable`, or a list of those.
        lr: The learning rate. It can be set later, as `optimizer.lr`.
        weight_decay: Acts on the weights alone, and not on the biases. It may map roles to numbers, as
            `{"normal": 0.01}`.
        momentum: The share of m that is kept.
        nesterov: Looks a step ahead, as above.
        ns_coefficients: Of the Newton-Schulz iteration that orthogonalizes.
        eps: The smallest norm by which a matrix is divided before that.
        ns_steps: The turns of that iteration.
        adjust_lr_fn: By default, `scale` is `sqrt(max(1, rows / columns))`. With "match_rms_adamw", it is
            `0.2 * sqrt(max(rows, columns))`.
        adam_betas: Adam's `betas`, for the other parameters.
        adam_eps: Its `eps`.
        bias_lr_factor: Multiplies the biases' learning rate.
    """

    _rule = "Muon"

    def __init__(
        self,
        models: Models,
        lr: float = 1e-3,
        weight_decay: Decay = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        adam_betas: tuple[float, float] = (0.9, 0.999),
        adam_eps: float = 1e-8,
        bias_lr_factor: float = 1.0,
    ) -> None:
        call = "Muon"
        if not isinstance(ns_coefficients, tuple | list) or len(ns_coefficients) != 3:
            raise _checks.wrong_value(call, "ns_coefficients", ns_coefficients, "three numbers")
        scalings = ["original", "match_rms_adamw"]
        self._options: dict[str, Any] = {
            "momentum": _checks.real(call, "momentum", momentum, 0, 1),
            "nesterov": _checks.flag(call, "nesterov", nesterov),
            "ns_coefficients": [_checks.real(call, "ns_coefficients", each) for each in ns_coefficients],
            "eps": max(_checks.real(call, "eps", eps, 0), float(np.finfo(np.float32).tiny)),
            "ns_steps": _checks.size(call, "ns_steps", ns_steps, 0, 99),
            "adjust_lr_fn": _checks.choice(
                call, "adjust_lr_fn", "original" if adjust_lr_fn is None else adjust_lr_fn, scalings
            ),
        }
        super().__init__(models, lr, adam_betas, adam_eps, weight_decay, bias_lr_factor)

    def _next_matrix(self, name: str, moment: Any) -> tuple[Any, Any]:
        """That parameter's next value and moment."""
        parameter, options = self._parameters[name], self._options
        (rows, columns), momentum, given = parameter._shape, options["momentum"], parameter.grad
        message = (
            f"Muon.step: the gradient of {name!r} is too large or NaN, expected finite squares. Nothing was changed."
        )
        squares: Any = np.square(given).sum()
        gradient = given * checked(constant(squares.trace, 1.0), np.isfinite(squares), message)
        moment = moment + (1 - momentum) * (gradient - moment)
        direction = gradient + momentum * (moment - gradient) if options["nesterov"] else moment
        direction = _orthogonalized(direction, options["ns_coefficients"], options["ns_steps"], options["eps"])
        is_original = options["adjust_lr_fn"] == "original"
        scale = math.sqrt(max(1, rows / columns)) if is_original else 0.2 * math.sqrt(max(rows, columns))
        return parameter.value * (1 - self.lr * self._decay[parameter.role]) - self.lr * scale * direction, moment

    def _emit_step(self, trace: Trace, flags: bytes | None, wanted: bool) -> None:
        """Adam's own check comes after the matrices', and before any of them changes."""
        trace.use(self._native)
        selected = dict(zip(self._parameters, self._selected(flags, wanted), strict=True))
        matrices = [name for name, parameter in self._parameters.items() if selected[name] and parameter._is_matrix]
        moments = self.moments()
        following = [self._next_matrix(name, moments[name][0]) for name in matrices]
        super()._emit_step(trace, bytes(flag and name not in matrices for name, flag in selected.items()), True)
        for name, (value, moment) in zip(matrices, following, strict=True):
            self._parameters[name].value = value
            moments[name][0][...] = moment

    def _traced_step(self, flags: bytes | None, wanted: bool) -> None:
        assert active.trace
        self._emit_step(active.trace, flags, wanted)

    def _step(self, flags: bytes | None, wanted: bool) -> None:
        run_as_program(Muon._traced_step, self._step_call, self, flags, wanted)

    def _settings(self) -> dict[str, Any]:
        shared = super()._settings()
        names = {"model": "models", "betas": "adam_betas", "eps": "adam_eps"}
        return {names.get(name, name): value for name, value in shared.items()} | self._options

    def _construct(self, settings: dict[str, Any]) -> None:
        Muon.__init__(self, **settings)
