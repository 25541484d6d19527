"""Models."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.random import default_rng

from rltools_py import _checks, _compile, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import shapes
from rltools_py._native import typed
from rltools_py.nn._layers import Dense, Orthogonal
from rltools_py.nn._parameters import Parameter, Trainable
from rltools_py.nn._selectors import Masks, Selection

MAX_LAYERS = 64


class Sequential(Trainable):
    """Layers in a row, on inputs of width `input_dim`.

    A new combination of widths, activations and dtype is compiled once. The number of rows is free.
    """

    def __init__(self, input_dim: int, *layers: Dense, dtype: Any = "float32", seed: int | None = None) -> None:
        call = type(self).__name__
        self._input_dim = _checks.width(call, "input_dim", input_dim)
        self._dtype = _checks.dtype(call, dtype)
        self._seed = _seeds.resolve(call, seed)
        for index, layer in enumerate(layers):
            if not isinstance(layer, Dense):
                raise _checks.wrong_type(call, f"layers[{index}]", layer, "a layer, such as nn.Dense(64)")
        _checks.size(call, "the number of layers", len(layers), high=MAX_LAYERS)
        self._layers = layers

        inputs = [self._input_dim, *(layer.output_dim for layer in layers[:-1])]
        self._sizes = [(layer.output_dim, width) for layer, width in zip(layers, inputs, strict=True)]
        count = sum(outputs * (width + 1) for outputs, width in self._sizes)
        _checks.fits_in_memory(call, 4 * count * self._dtype.itemsize)
        shape = shapes.network(self._dtype.name, self._input_dim, [(x.output_dim, x.activation) for x in layers])
        description = [
            (width, layer.output_dim, shapes.ACTIVATIONS.index(layer.activation))
            for layer, width in zip(layers, inputs, strict=True)
        ]
        self._native = typed(self._dtype).Network(_compile.load(shape), description)
        self._parameters = self._lay_out()
        self._skips = Masks(self._parameters, by_layer=True)
        random = default_rng(_seeds.derive(self._seed, "weights"))
        for index, layer in enumerate(layers):
            weights, biases = (self._parameters[f"{index}.{name}"].value for name in ("weights", "biases"))
            layer._initialize(weights, biases, random)

    def _lay_out(self) -> dict[str, Parameter]:
        parameters, offset = {}, 0
        for index, size in enumerate(self._sizes):
            role = "output" if index == len(self._sizes) - 1 else "normal" if index else "input"
            for category, shape in (("weights", size), ("biases", size[:1])):
                parameter = Parameter(self._native, offset, shape, role, category)
                parameters[f"{index}.{category}"] = parameter
                offset += parameter._size
        return parameters

    @property
    def input_dim(self) -> int:
        """The width of a row of input."""
        return self._input_dim

    @property
    def output_dim(self) -> int:
        """The width of a row of output."""
        return self._layers[-1].output_dim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its parameters and results."""
        return self._dtype

    def __call__(self, x: ArrayLike, out: Array | None = None) -> Array:
        """Inference on `[input_dim]` or `[..., input_dim]`. It leaves the last `forward` as it is."""
        return self._native.evaluate("Sequential", x, out)

    def forward(self, x: ArrayLike) -> Array:
        """As a call, but keeps what `backward` needs, a copy of `x` included."""
        return self._native.forward("Sequential.forward", x)

    @overload
    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: Literal[True]
    ) -> Array: ...

    @overload
    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: bool = False
    ) -> Array | None: ...

    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: bool = False
    ) -> Array | None:
        """Add the last `forward`'s gradients to the parameters'. `d_output` has the shape of its result.

        `skip` leaves out the gradients of the layers that it selects, and all work that nothing else needs.
        Returns the gradient of the input if `input_gradient` is set.
        """
        call = "Sequential.backward"
        skipped = None if skip is None else self._skips.flags(call, "skip", skip)
        return self._native.backward(call, d_output, skipped, input_gradient)

    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        self._native.zero_grad("Sequential.zero_grad")

    def copy_from(self, other: "Sequential", tau: float = 1.0) -> None:
        """Set each value to `tau * other + (1 - tau) * self`. The layers' sizes must match."""
        call = "Sequential.copy_from"
        if not isinstance(other, Sequential):
            raise _checks.wrong_type(call, "other", other, "an nn.Sequential")
        if other._sizes != self._sizes or other._dtype != self._dtype:
            raise ValueError(f"{call}: other is {other!r}, expected the sizes and dtype of {self!r}.")
        self._native.copy_from(call, other._native, tau)

    def parameters(self) -> dict[str, Parameter]:
        """`{"0.weights": ..., "0.biases": ..., "1.weights": ...}`."""
        return dict(self._parameters)

    def __repr__(self) -> str:
        layers = ", ".join(f"Dense({layer.output_dim}, {layer.activation!r})" for layer in self._layers)
        return f"Sequential({self._input_dim}, {layers}, dtype={self._dtype.name!r})"


class MLP(Sequential):
    """Dense layers of the `hidden` widths, with `activation`, and then one of `output_dim`.

    `init` is the hidden layers' and `output_init` the last one's, which follows `init` unless it is given.
    """

    def __init__(
        self,
        input_dim: int,
        hidden: Iterable[int],
        output_dim: int,
        activation: str = "relu",
        *,
        output_activation: str = "identity",
        init: Orthogonal | str | None = None,
        output_init: Orthogonal | str | None = None,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        if isinstance(hidden, str | bytes) or not isinstance(hidden, Iterable) or getattr(hidden, "ndim", 1) != 1:
            raise _checks.wrong_type("MLP", "hidden", hidden, "a list of widths, such as [64, 64]")
        Dense(1, activation, init=init)  # checks these two even if there is no hidden layer
        layers = [
            Dense(_checks.width("MLP", f"hidden[{index}]", width), activation, init=init)
            for index, width in zip(range(MAX_LAYERS), hidden, strict=False)
        ]
        last = Dense(_checks.width("MLP", "output_dim", output_dim), output_activation, init=output_init or init)
        super().__init__(input_dim, *layers, last, dtype=dtype, seed=seed)
