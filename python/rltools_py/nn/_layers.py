"""Descriptions of layers. They hold no numbers, so one may be used in many models."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._compile.shapes import ACTIVATIONS
from rltools_py._normalizer import RunningNormalizer

MAX_LAYERS = 64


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


@dataclass(frozen=True)
class GRU:
    """A gated recurrent unit, as torch's. Its output is its state, which starts at 0."""

    hidden_dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden_dim", _checks.width("GRU", "hidden_dim", self.hidden_dim))


@dataclass(frozen=True)
class Standardize:
    """`clip((x - mean) * precision)`, with constants that no optimizer changes.

    They are taken from `normalizer` when a model is made, and later by the model's `set_statistics`.
    """

    normalizer: RunningNormalizer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.normalizer, RunningNormalizer | None):
            raise _checks.wrong_type("Standardize", "normalizer", self.normalizer, "a RunningNormalizer or None")


@dataclass(frozen=True, init=False)
class Group:
    """Names some layers, for `nn.Only`. Groups nest, may share a name, and take no index."""

    name: str
    layers: tuple["Layer", ...]

    def __init__(self, name: str, *layers: "Layer") -> None:
        object.__setattr__(self, "name", _checks.text("Group", "name", name))
        object.__setattr__(self, "layers", checked_layers("Group", layers))


@dataclass(frozen=True, init=False)
class Branch:
    """For `Parallel`: layers on a slice of the input's columns. With no layers, it passes them on."""

    columns: slice
    layers: tuple["Layer", ...]

    def __init__(self, columns: slice, *layers: "Layer") -> None:
        if not isinstance(columns, slice):
            raise _checks.wrong_type("Branch", "columns", columns, "a slice, such as slice(0, 3)")
        if columns.step not in (None, 1):
            raise _checks.wrong_value("Branch", "columns", columns, "a slice with no step")
        start, stop = (
            None if bound is None else _checks.size("Branch", "columns", bound, -_checks.MAX_WIDTH)
            for bound in (columns.start, columns.stop)
        )
        object.__setattr__(self, "columns", slice(start, stop))
        object.__setattr__(self, "layers", checked_layers("Branch", layers) if layers else ())


@dataclass(frozen=True, init=False)
class Parallel:
    """Branches side by side. Their outputs are joined, in order, for the layers that follow."""

    branches: tuple[Branch, ...]

    def __init__(self, *branches: Branch) -> None:
        for index, branch in enumerate(branches):
            if not isinstance(branch, Branch):
                raise _checks.wrong_type("Parallel", f"branches[{index}]", branch, "an nn.Branch")
        _checks.size("Parallel", "the number of branches", len(branches), high=MAX_LAYERS)
        object.__setattr__(self, "branches", branches)


Layer: TypeAlias = Dense | GRU | Standardize | Group | Parallel


def checked_layers(call: str, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise _checks.wrong_type(call, f"layers[{index}]", layer, "a layer, such as nn.Dense(64)")
    _checks.size(call, "the number of layers", len(layers), high=MAX_LAYERS)
    return layers


def to_plain(layer: Layer) -> list[Any]:
    """A layer as a checkpoint holds it. How it started does not matter there."""
    if isinstance(layer, Dense):
        return ["dense", layer.output_dim, layer.activation]
    if isinstance(layer, Group):
        return ["group", layer.name, *map(to_plain, layer.layers)]
    if isinstance(layer, Parallel):
        return ["parallel", *([b.columns.start, b.columns.stop, *map(to_plain, b.layers)] for b in layer.branches)]
    return ["gru", layer.hidden_dim] if isinstance(layer, GRU) else ["standardize"]


def from_plain(plain: list[Any]) -> Layer:
    kind, *rest = plain
    if kind == "group":
        return Group(rest[0], *map(from_plain, rest[1:]))
    if kind == "parallel":
        return Parallel(*(Branch(slice(first, end), *map(from_plain, layers)) for first, end, *layers in rest))
    simple: dict[str, Any] = {"dense": Dense, "gru": GRU, "standardize": Standardize}
    return simple[kind](*rest)
