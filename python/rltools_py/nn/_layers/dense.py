"""The dense layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._trace.stand_in import StandIn
from rltools_py.nn._layers.base import Layer, Node, Recurrence, Site, fill_uniformly

ACTIVATIONS = {member.name.lower(): member for member in core.Activation}


def dense(x: StandIn, weights: StandIn, biases: StandIn, activation: str = "identity") -> StandIn:
    value = x.op("dense", weights, biases, attributes=[ACTIVATIONS[activation]])
    return x.like(value, (*x.shape[:-1], biases.size))


@dataclass(frozen=True)
class Orthogonal:
    """For `Dense(init=)`: orthogonal weights times `gain`, and zero biases."""

    gain: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "gain", _checks.real("Orthogonal", "gain", self.gain))

    def _draw(self, outputs: int, inputs: int, random: Generator) -> Array:
        q, r = np.linalg.qr(random.standard_normal((max(outputs, inputs), min(outputs, inputs))))
        q *= self.gain * np.copysign(1, np.diag(r))  # without the signs, QR is not uniform
        return q if outputs >= inputs else q.T


@dataclass(frozen=True, init=False)
class Dense(Layer):
    """`activation(x @ weights.T + biases)`.

    `activation` is "identity", "relu", "tanh", "fast_tanh", "sigmoid" or "rl_tools_gelu". The layer starts
    as torch's `Linear` does, unless `init` is `Orthogonal(gain)` or "orthogonal".
    """

    _kind = "dense"

    output_dim: int
    activation: str
    init: Orthogonal | None

    def __init__(self, output_dim: int, activation: str = "identity", *, init: Orthogonal | str | None = None) -> None:
        if isinstance(activation, str) and activation == "gelu":
            raise ValueError(
                "Dense: activation 'gelu' is not offered, because rl-tools' GELU is not the usual function "
                "(0.697 at 1, where torch gives 0.841). To get rl-tools' own, pass 'rl_tools_gelu'."
            )
        if isinstance(init, str):
            _checks.choice("Dense", "init", init, ["orthogonal"])
            init = Orthogonal()
        elif not isinstance(init, Orthogonal | None):
            raise _checks.wrong_type("Dense", "init", init, "None, 'orthogonal' or an nn.Orthogonal")
        object.__setattr__(self, "output_dim", _checks.width("Dense", "output_dim", output_dim))
        object.__setattr__(self, "activation", _checks.choice("Dense", "activation", activation, ACTIVATIONS))
        object.__setattr__(self, "init", init)

    def _size(self, node: Node, site: Site) -> None:
        node.outputs, node.activation = self.output_dim, self.activation
        node.parameter_shapes = {"weights": (node.outputs, node.inputs), "biases": (node.outputs,)}

    def _initialize(self, call: str, node: Node, random: Generator) -> None:
        if self.init:
            node.arrays["weights"][...] = self.init._draw(node.outputs, node.inputs, random)
        else:
            fill_uniformly(node, node.inputs, random)

    def _emit(self, node: Node, x: StandIn, recurrence: Recurrence | None) -> StandIn:
        weights, biases = node.stand_ins(x)
        return dense(x, weights, biases, self.activation)

    def _saved(self) -> list[Any]:
        return [self.output_dim, self.activation]

    def _to_torch(self, node: Node, tensors: list[Any], parts: Any) -> Iterator[Any]:
        # On the meta device a layer draws no weights, which would move torch's global generator.
        linear = parts.torch.nn.Linear(node.inputs, node.outputs, device="meta")
        linear.weight, linear.bias = tensors
        yield linear
        if self.activation != "identity":
            yield parts.ACTIVATIONS[self.activation]()
