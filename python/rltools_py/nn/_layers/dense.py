"""The dense layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site, fill_uniformly
from rltools_py.nn._layers.elementwise import ACTIVATIONS, torch_activation


def dense(node: LayerNode, x: Tracer, weights: Tracer, biases: Tracer, activation: str = "identity") -> Tracer:
    """On each token of `x`, whose last axis holds them one after another."""
    value = x.op("dense", weights, biases, activation=ACTIVATIONS[activation], bfloat16=node.memory.bfloat16)
    return x.like(value, (*x.shape[:-1], x.shape[-1] // weights.shape[1] * biases.size))


@dataclass(frozen=True)
class Orthogonal:
    """For a layer's `init=`: orthogonal weights, and biases of zero.

    Args:
        gain: Multiplies the weights.
    """

    gain: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "gain", _checks.real("Orthogonal", "gain", self.gain))

    def _draw(self, outputs: int, inputs: int, random: Generator) -> Array:
        q, r = np.linalg.qr(random.standard_normal((max(outputs, inputs), min(outputs, inputs))))
        q *= self.gain * np.copysign(1, np.diag(r))  # without the signs, QR is not uniform
        return q if outputs >= inputs else q.T


def checked_init(call: str, init: object) -> Orthogonal | None:
    if isinstance(init, str):
        _checks.choice(call, "init", init, ["orthogonal"])
        return Orthogonal()
    if not isinstance(init, Orthogonal | None):
        raise _checks.wrong_type(call, "init", init, "None, 'orthogonal' or an nn.Orthogonal")
    return init


def initialize(node: LayerNode, init: Orthogonal | None, random: Generator) -> None:
    """Weights whose first axis runs over the outputs, and biases."""
    weights = node.arrays["weights"]
    if init:
        weights[...] = init._draw(len(weights), weights[0].size, random).reshape(weights.shape)
    else:
        fill_uniformly(node, weights[0].size, random)


@dataclass(frozen=True, init=False)
class Dense(Layer):
    """Works out `activation(x @ weights.T + biases)`, from `[..., inputs]` to `[..., output_dim]`.

    On `(tokens, width)` it works on each token, and gives `(tokens, output_dim)`.

    Args:
        output_dim: The width of the output.
        activation: One of `Activation`'s names.
        init: `Orthogonal(gain)` or "orthogonal". By default the weights start as torch's do.
    """

    _kind, _has_matrices = "dense", True

    output_dim: int
    activation: str
    init: Orthogonal | None

    def __init__(self, output_dim: int, activation: str = "identity", *, init: Orthogonal | str | None = None) -> None:
        object.__setattr__(self, "output_dim", _checks.width("Dense", "output_dim", output_dim))
        object.__setattr__(self, "activation", _checks.choice("Dense", "activation", activation, ACTIVATIONS))
        object.__setattr__(self, "init", checked_init("Dense", init))

    def _size(self, node: LayerNode, site: Site) -> None:
        if len(node.input_shape) > 2:
            node.require_flat(site.call)
        *tokens, inputs = node.input_shape
        node.output_shape, node.activation = (*tokens, self.output_dim), self.activation
        node.parameter_shapes = {"weights": (self.output_dim, inputs), "biases": (self.output_dim,)}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        initialize(node, self.init, random)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        weights, biases = node.tracers(x)
        return dense(node, x, weights, biases, self.activation)

    def _saved(self) -> list[Any]:
        return [self.output_dim, self.activation]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        # On the meta device a layer draws no weights, which would move torch's global generator.
        linear = parts.torch.nn.Linear(node.input_shape[-1], self.output_dim, device="meta")
        linear.weight, linear.bias = tensors
        yield linear
        yield from torch_activation(self.activation, parts)
