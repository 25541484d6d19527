"""What a policy or a runner needs of a model, whether that is native, a torch module or a function."""

import contextlib
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core, native_dtype
from rltools_py._trace.tracer import Shape
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._sequential import Sequential

Check = Callable[[int], object]


def _refuse_state(call: str, state: Any, reset: Any) -> None:
    if state is not None or reset is not None:
        raise ValueError(f"{call}: state or reset was given, expected None: the model is not recurrent.")


def _takes_a_state(method: Any) -> bool:
    """Whether it needs a second argument, or names one for a state."""
    plain = [p for p in inspect.signature(method).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return len(plain) > 1 and (plain[1].default is plain[1].empty or plain[1].name in ("state", "hidden", "hx"))


class Backend:
    """A plain function of a batch of observations. Nothing trains it."""

    input_dim: int | None = None  # of its rows, which are flat
    image_shape: Shape | None = None  # as users give those, if the model takes images
    output_dim: int | None = None
    seed: int | None = None
    state_dim = 0
    _backwards = 0
    untrained: str | None = (
        "the policy's model is a function, which gets no gradient, so log_std alone is trained, if there is one. "
        "Give the policy the model itself."
    )

    def __init__(self, model: Any, dtype: np.dtype[Any]) -> None:
        self.model, self.dtype = model, dtype
        self.native_dtype = native_dtype(dtype)
        self.locks: list[core.Lock] = []

    def rows(self, call: str, observations: ArrayLike) -> Array:
        """The observations, checked, as `[..., input_dim]` in the model's dtype. Images of bytes stay so."""
        if self.input_dim is None:
            return np.atleast_1d(_checks.array(call, "observations", observations)).astype(self.dtype)
        return core.rows(call, "observations", observations, self.native_dtype, self.input_dim)

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None, training: bool = False) -> Array:
        """`[..., input_dim]` to `[..., output_dim]`."""
        _refuse_state(call, state, reset)
        return self._result(call, rows, self.model(rows.reshape(-1, rows.shape[-1]).copy()))

    def step(self, call: str, rows: Array, state: Any, reset: Any) -> tuple[Array, Array]:
        return self.evaluate(call, rows), np.zeros((*rows.shape[:-1], 0), self.dtype)

    def forward(self, call: str, rows: Array, state: Any, reset: Any, training: bool, check: Check) -> Array:
        """`check` gets the output's width, and may raise before the last pass is forgotten."""
        output = self.evaluate(call, rows, state, reset)
        check(output.shape[-1])
        return output

    def to_torch(self, call: str) -> Any:
        raise ValueError(f"{call}: the model is the function {self.model!r}, which cannot be converted.")

    def backward(self, call: str, d_output: Array, skipped: bytes | None) -> None:
        """Add the last `forward`'s gradients to the model's. `skipped` has a flag for each native layer."""
        warnings.warn(f"{call}: {self.untrained}", stacklevel=3)
        self._backwards += 1

    @property
    def backwards(self) -> int:
        """How many backward passes have completed."""
        return self._backwards

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """For scoring: nothing in the model is random, or learns."""
        yield

    def parameters(self) -> dict[str, Parameter]:
        return {}

    def zero_grad(self) -> None:
        pass

    def as_given(self, rows: Array) -> Array:
        """Flat rows, as the model takes them."""
        return rows.reshape(*rows.shape[:-1], *self.image_shape) if self.image_shape else rows

    def _result(self, call: str, rows: Array, output: ArrayLike) -> Array:
        result = _checks.array(call, "the model's output", output)
        count = rows.size // rows.shape[-1]
        if result.ndim not in (1, 2) or len(result) != count:
            raise ValueError(f"{call}: the model's output has shape {result.shape}, expected ({count}, width).")
        width = result.shape[1] if result.ndim == 2 else 1
        return result.astype(self.dtype, order="C").reshape(*rows.shape[:-1], width)


class TorchBackend(Backend):
    """A torch module. Its gradients go to its own tensors, for a torch optimizer, and its mode is its own.

    With an attribute `input_dim` that is a shape, it takes images. With a `state_dim`, it is recurrent: its `step`, or
    else its `forward`, takes `(observations, state)` for one step, and gives `(outputs, next state)`.
    """

    untrained = (
        "the policy's model is a torch module, so this trains log_std alone, if there is one. "
        "Give the module's parameters to a torch optimizer."
    )

    def __init__(self, call: str, model: Any, dtype: np.dtype[Any]) -> None:
        super().__init__(model, dtype)
        self._torch = sys.modules["torch"]
        self._output: Any = None
        if isinstance(shape := getattr(model, "input_dim", None), tuple) and len(shape) > 1:
            self.image_shape = _checks.shape(call, "the module's input_dim", shape)
        self._step = getattr(model, "step", model)
        # Modules that are not recurrent have a `state_dim` too, as the width of their observations.
        if hasattr(model, "state_dim") and _takes_a_state(getattr(model, "step", model.forward)):
            self.state_dim = _checks.size(call, "the module's state_dim", model.state_dim, 0, _checks.MAX_WIDTH)

    def rows(self, call: str, observations: ArrayLike) -> Array:
        if not self.image_shape:
            return super().rows(call, observations)
        given, shape = _checks.array(call, "observations", observations), self.image_shape
        if given.shape[-len(shape) :] != shape:
            advice = _checks.layout_advice(given.shape, shape)
            raise ValueError(f"{call}: observations has shape {given.shape}, expected it to end in {shape}.{advice}")
        return given.reshape(*given.shape[: -len(shape)], math.prod(shape))

    def _tensor(self, array: Array) -> Any:
        tensor, like = self._torch.tensor(array), next(self.model.parameters(), None)
        return tensor.to(getattr(self._torch, self.dtype.name)) if like is None else tensor.to(like.device, like.dtype)

    def _inputs(self, rows: Array) -> Any:
        return self._tensor(self.as_given(rows.reshape(-1, rows.shape[-1])))

    def _from_module(self, call: str, rows: Array, output: Any) -> Array:
        if isinstance(output, tuple):
            raise TypeError(
                f"{call}: the module gives a tuple, expected one tensor. A recurrent one needs an attribute state_dim, "
                "and maps (observations, state) to (outputs, next state)."
            )
        return self._result(call, rows, output.cpu() if self._torch.is_tensor(output) else output)

    def to_torch(self, call: str) -> Any:
        return self.model

    def _steps(self, call: str, rows: Array, state: Any, reset: Any, is_step: bool) -> tuple[Any, Any]:
        """The outputs and the last state as tensors, for one step of `[..., width]` or for `[steps, batch, width]`."""
        if not is_step and rows.ndim != 3:
            raise ValueError(
                f"{call}: the observations have the leading shape {rows.shape[:-1]}, expected (steps, batch), "
                "since the model is recurrent. For one step, call step."
            )
        leading = rows.shape[:-1]
        shape, steps = (*(leading if is_step else leading[1:]), self.state_dim), 1 if is_step else len(rows)
        start = np.zeros(shape) if state is None else core.shaped(call, "state", state, self.native_dtype, shape)
        starts = np.zeros(leading) if reset is None else core.shaped(call, "reset", reset, self.native_dtype, leading)
        hidden, outputs = self._tensor(start.reshape(-1, self.state_dim)), []
        for seen, marks in zip(rows.reshape(steps, -1, rows.shape[-1]), starts.reshape(steps, -1, 1), strict=True):
            result = self._step(self._inputs(seen), hidden.masked_fill(self._tensor(marks) != 0, 0))
            if not isinstance(result, tuple) or len(result) != 2 or getattr(result[1], "shape", ()) != hidden.shape:
                raise _checks.wrong_value(
                    call, "the module's result", result, f"(outputs, a next state of shape {tuple(hidden.shape)})"
                )
            output, hidden = result
            outputs.append(output)
        return self._torch.cat(outputs), hidden.reshape(shape)

    def _outputs(self, call: str, rows: Array, state: Any, reset: Any) -> Any:
        if self.state_dim:
            return self._steps(call, rows, state, reset, is_step=False)[0]
        _refuse_state(call, state, reset)
        return self.model(self._inputs(rows))

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None, training: bool = False) -> Array:
        with self._torch.no_grad():
            return self._from_module(call, rows, self._outputs(call, rows, state, reset))

    def step(self, call: str, rows: Array, state: Any, reset: Any) -> tuple[Array, Array]:
        if not self.state_dim:
            return super().step(call, rows, state, reset)
        with self._torch.no_grad():
            outputs, last = self._steps(call, rows, state, reset, is_step=True)
        return self._from_module(call, rows, outputs), _checks.array(call, "the state", last.cpu()).astype(self.dtype)

    def forward(self, call: str, rows: Array, state: Any, reset: Any, training: bool, check: Check) -> Array:
        with self._torch.enable_grad():
            output = self._outputs(call, rows, state, reset)
        result = self._from_module(call, rows, output)
        check(result.shape[-1])
        self._output = output
        return result

    def backward(self, call: str, d_output: Array, skipped: bytes | None) -> None:
        if getattr(self._output, "requires_grad", False):
            gradient = self._torch.from_numpy(d_output).to(self._output).reshape(self._output.shape)
            self._output.backward(gradient, retain_graph=True)
        self._backwards += 1

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            self.model.eval()
            yield
        finally:
            for module, training in modes:
                module.training = training

    def zero_grad(self) -> None:
        self.model.zero_grad()


class NativeBackend(Backend):
    output_dim: int
    untrained = None

    def __init__(self, call: str, name: str, model: Sequential) -> None:
        super().__init__(model, model.dtype)
        architecture = model._architecture
        if len(architecture.output_shape) > 1:
            raise ValueError(
                f"{call}: {name} gives images of {architecture.output_shape}, expected rows. End it with Flatten."
            )
        self.input_dim, self.output_dim, self.seed = architecture.inputs, architecture.output_shape[0], model._seed
        self.image_shape = architecture.input_shape if len(architecture.input_shape) > 1 else None
        self._programs, self.state_dim = model._programs, model.state_dim
        self.locks = list(model._locks)
        self._forwards = 0

    def rows(self, call: str, observations: ArrayLike) -> Array:
        if self.image_shape:
            return self._programs.flat(call, "observations", observations)
        return super().rows(call, observations)

    def to_torch(self, call: str) -> Any:
        return self.model.to_torch()

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None, training: bool = False) -> Array:
        return self._programs.evaluate(call, self.as_given(rows), None, state, reset, training)

    def step(self, call: str, rows: Array, state: Any, reset: Any) -> tuple[Array, Array]:
        return self._programs.step(call, self.as_given(rows), state, reset, False)

    def forward(self, call: str, rows: Array, state: Any, reset: Any, training: bool, check: Check) -> Array:
        check(self.output_dim)
        output = self._programs.forward(call, self.as_given(rows), state, reset, training)
        self._forwards = self._programs.forwards
        return output

    def backward(self, call: str, d_output: Array, skipped: bytes | None) -> None:
        if self._programs.forwards != self._forwards:
            raise ValueError(f"{call}: the model has run another forward since the policy's. Call forward again.")
        self._programs.backward(call, d_output, skipped, False)

    @property
    def backwards(self) -> int:
        return self._programs.backwards

    def parameters(self) -> dict[str, Parameter]:
        return self.model.parameters()

    def zero_grad(self) -> None:
        self.model.zero_grad()


def backend_for(call: str, name: str, model: Any, dtype: Any = None) -> Backend:
    """`dtype` is for a model that has none of its own."""
    if isinstance(model, Sequential):
        return NativeBackend(call, name, model)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        doubles = any(parameter.dtype == torch.float64 for parameter in model.parameters())
        return TorchBackend(call, model, np.dtype(dtype or ("float64" if doubles else "float32")))
    if not callable(model) or isinstance(model, type):
        raise _checks.wrong_type(call, name, model, "an nn.Sequential, a torch module or a function")
    return Backend(model, np.dtype(dtype or "float32"))
