"""Descriptions of layers. They hold no numbers, so one may be used in many models."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._compile.shapes import ACTIVATIONS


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
class Dense:
    """`activation(x @ weights.T + biases)`.

    `activation` is "identity", "relu", "tanh", "fast_tanh", "sigmoid" or "rl_tools_gelu". The layer starts
    as torch's `Linear` does, unless `init` is `Orthogonal(gain)` or "orthogonal".
    """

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

    def _initialize(self, weights: Array, biases: Array, random: Generator) -> None:
        if self.init:
            weights[...] = self.init._draw(weights.shape[0], weights.shape[1], random)
            return
        bound = 1 / math.sqrt(weights.shape[1])
        for array in (weights, biases):
            array[...] = random.uniform(-bound, bound, array.shape)
