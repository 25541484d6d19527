"""Parameters that belong to no model."""

import functools
import math
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import residency
from rltools_py._devices.residency import host_locks
from rltools_py._native import core, native_dtype
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable
from rltools_py._trace.routines import Signature
from rltools_py._trace.trace import FLOAT64, active
from rltools_py._types import DTypeLike
from rltools_py.nn._layers.base import LayerMemory
from rltools_py.nn._parameters import Parameter, Trainable, memory_of


@saveable
class Variable(Trainable):
    """A free-standing array that an optimizer can train. It never decays.

    Args:
        value: Its first numbers, of any shape.
        group: Its group, for selectors.
        dtype: "float32" or "float64".
    """

    def __init__(self, value: ArrayLike, *, group: str = "default", dtype: DTypeLike = "float32") -> None:
        call = type(self).__name__
        start, number = _checks.array(call, "value", value), _checks.dtype(call, dtype)
        if not start.size or not (np.abs(start, dtype=float) <= _checks.LARGEST).all():
            raise _checks.wrong_value(call, "value", value, "one finite number or more")
        groups = (_checks.text(call, "group", group),)
        self._native = core.Store(native_dtype(number), start.size)
        self._parameter = Parameter(self._native, 0, start.shape, "normal", "variable", groups)
        self._parameter.value = start
        arrays = {"value": self._parameter._view(self._native.values)}
        self._layer_memory = LayerMemory(self._native, None, False, {"value": 0}, arrays)  # as a part of a model

    @property
    def value(self) -> Array:
        """A view of the values. Assigning copies into it."""
        return self._parameter.value

    @value.setter
    def value(self, new: ArrayLike) -> None:
        self._parameter.value = new

    @property
    def grad(self) -> Array:
        """A view of the gradient. Assigning copies into it."""
        return self._parameter.grad

    @grad.setter
    def grad(self, new: ArrayLike) -> None:
        self._parameter.grad = new

    def _result(self, value: Any) -> Any:
        """What a call gives for these values."""
        return value.copy()

    def __call__(self) -> Any:
        """A copy of the values; inside `jit`, with a gradient."""
        return self._result(self.value)

    def parameters(self) -> dict[str, Parameter]:
        """`{"value": ...}`."""
        return {"value": self._parameter}

    def _settings(self) -> dict[str, Any]:
        return {"shape": self.value.shape, "group": self._parameter.groups[0], "dtype": self.value.dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        Variable.__init__(self, np.zeros(settings["shape"]), group=settings["group"], dtype=settings["dtype"])

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {"value": settings["shape"]})

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return memory_of(self.parameters())

    def _state_locks(self) -> list[Any]:
        return [self._native]


@functools.cache
def _mean() -> core.Program:
    takes = Signature(FLOAT64, needs_rows=True)
    return takes.returning(takes.scalars("log_probs").mean())


@saveable
class Temperature(Variable):
    """SAC's weight of the entropy, which is learned so that the policy's entropy nears a target.

    Its `value` is the logarithm. Calling it gives the temperature.

    Args:
        target_entropy: Usually `-action_dim`.
        initial: The first temperature.
        group: Its group, for selectors.
        dtype: "float32" or "float64".
    """

    def __init__(
        self, target_entropy: float, initial: float = 1.0, *, group: str = "default", dtype: DTypeLike = "float32"
    ) -> None:
        self._target = _checks.real("Temperature", "target_entropy", target_entropy)
        start = _checks.real("Temperature", "initial", initial, 0)
        if start == 0:
            raise _checks.wrong_value("Temperature", "initial", initial, "a number above 0")
        super().__init__(math.log(start), group=group, dtype=dtype)
        self._values, self._gradients = self._native.values, self._native.gradients
        self._locked = host_locks("Temperature.backward", [self._native], [])

    @property
    def target_entropy(self) -> float:
        """As it was given."""
        return self._target

    def _result(self, value: Any) -> Any:
        return np.exp(np.minimum(value, 80.0))

    def __call__(self) -> Any:
        """The temperature, as a float; inside `jit`, with a gradient."""
        if active.trace:
            return self._result(self.value)
        return math.exp(min(float(residency.current_view(self._values)[0]), 80.0))

    def backward(self, log_probs: ArrayLike) -> None:
        """Adds the gradient of `-log(temperature) * mean(log_probs + target_entropy)`.

        Args:
            log_probs: `[batch]`, of actions that the policy drew.
        """
        self._require_the_cpu("Temperature.backward")
        (mean,) = _mean().run("Temperature.backward", (log_probs,))
        with self._locked:
            self._gradients[0] -= mean + self._target

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"target_entropy": self._target}

    def _construct(self, settings: dict[str, Any]) -> None:
        Temperature.__init__(self, settings["target_entropy"], group=settings["group"], dtype=settings["dtype"])
