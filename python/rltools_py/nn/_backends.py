"""What a policy or a runner needs of a model, whether that is native, a torch module or a function."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._native import core, native_dtype
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._sequential import Sequential


def _refuse_state(call: str, state: Any, reset: Any) -> None:
    if state is not None or reset is not None:
        raise ValueError(f"{call}: state or reset was given, expected None: only a native model can be recurrent.")


class Backend:
    """A plain function of a batch of observations. Nothing trains it."""

    input_dim: int | None = None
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
        """The observations, checked, as `[..., input_dim]` in the model's dtype."""
        if self.input_dim is None:
            return np.atleast_1d(_checks.array(call, "observations", observations)).astype(self.dtype)
        return core.rows(call, "observations", observations, self.native_dtype, self.input_dim)

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None) -> Array:
        """`[..., input_dim]` to `[..., output_dim]`."""
        _refuse_state(call, state, reset)
        return self._result(call, rows, self.model(rows.reshape(-1, rows.shape[-1]).copy()))

    def step(self, call: str, rows: Array, state: Any, reset: Any) -> tuple[Array, Array]:
        return self.evaluate(call, rows), np.zeros((*rows.shape[:-1], 0), self.dtype)

    def forward(self, call: str, rows: Array, state: Any, reset: Any, check: Callable[[int], object]) -> Array:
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

    def as_function(self, call: str) -> Callable[[Array], Array]:
        return lambda rows: self.evaluate(call, rows)

    def _result(self, call: str, rows: Array, output: ArrayLike) -> Array:
        result = _checks.array(call, "the model's output", output)
        count = rows.size // rows.shape[-1]
        if result.ndim not in (1, 2) or len(result) != count:
            raise ValueError(f"{call}: the model's output has shape {result.shape}, expected ({count}, width).")
        width = result.shape[1] if result.ndim == 2 else 1
        return result.astype(self.dtype, order="C").reshape(*rows.shape[:-1], width)


class TorchBackend(Backend):
    """A torch module. Its gradients go to its own tensors, for a torch optimizer."""

    untrained = (
        "the policy's model is a torch module, so this trains log_std alone, if there is one. "
        "Give the module's parameters to a torch optimizer."
    )

    def __init__(self, model: Any, dtype: np.dtype[Any]) -> None:
        super().__init__(model, dtype)
        self._torch = sys.modules["torch"]
        self._output: Any = None

    def _tensor(self, rows: Array) -> Any:
        tensor = self._torch.tensor(rows.reshape(-1, rows.shape[-1]))
        like = next(self.model.parameters(), None)
        return tensor if like is None else tensor.to(like.device, like.dtype)

    def _from_module(self, call: str, rows: Array, output: Any) -> Array:
        return self._result(call, rows, output.cpu() if self._torch.is_tensor(output) else output)

    def to_torch(self, call: str) -> Any:
        return self.model

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None) -> Array:
        _refuse_state(call, state, reset)
        with self._torch.no_grad():
            return self._from_module(call, rows, self.model(self._tensor(rows)))

    def forward(self, call: str, rows: Array, state: Any, reset: Any, check: Callable[[int], object]) -> Array:
        _refuse_state(call, state, reset)
        with self._torch.enable_grad():
            output = self.model(self._tensor(rows))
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

    def __init__(self, model: Sequential) -> None:
        super().__init__(model, model.dtype)
        self.input_dim, self.output_dim, self.seed = model.input_dim, model.output_dim, model._seed
        self._native, self.state_dim = model._native, model.state_dim
        self.locks = [model._store]
        self._forwards = 0

    def to_torch(self, call: str) -> Any:
        return self.model.to_torch()

    def evaluate(self, call: str, rows: Array, state: Any = None, reset: Any = None) -> Array:
        return self._native.evaluate(call, rows, None, state, reset)

    def step(self, call: str, rows: Array, state: Any, reset: Any) -> tuple[Array, Array]:
        return self.model._stepper.step(call, rows, state, reset)

    def forward(self, call: str, rows: Array, state: Any, reset: Any, check: Callable[[int], object]) -> Array:
        check(self.output_dim)
        output = self._native.forward(call, rows, state, reset)
        self._forwards = self._native.forwards
        return output

    def backward(self, call: str, d_output: Array, skipped: bytes | None) -> None:
        if self._native.forwards != self._forwards:
            raise ValueError(f"{call}: the model has run another forward since the policy's. Call forward again.")
        self._native.backward(call, d_output, skipped, False)

    @property
    def backwards(self) -> int:
        return self._native.backwards

    def parameters(self) -> dict[str, Parameter]:
        return self.model.parameters()

    def zero_grad(self) -> None:
        self.model.zero_grad()


def backend_for(call: str, name: str, model: Any, dtype: Any = None) -> Backend:
    """`dtype` is for a model that has none of its own."""
    if isinstance(model, Sequential):
        return NativeBackend(model)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        doubles = any(parameter.dtype == torch.float64 for parameter in model.parameters())
        return TorchBackend(model, np.dtype(dtype or ("float64" if doubles else "float32")))
    if not callable(model) or isinstance(model, type):
        raise _checks.wrong_type(call, name, model, "an nn.Sequential, a torch module or a function")
    return Backend(model, np.dtype(dtype or "float32"))
