"""Layers that have no parameters, and treat each number alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rltools_py import _checks
from rltools_py._native import core
from rltools_py._trace.operands import constant
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site

ACTIVATIONS = {member.name.lower(): member for member in core.Activation}


def activated(x: Tracer, name: str) -> Tracer:
    return x if name == "identity" else x.like(x.op("activation", activation=ACTIVATIONS[name]))


def torch_activation(name: str, parts: Any) -> Iterator[Any]:
    if name != "identity":
        yield parts.ACTIVATIONS[name]()


@dataclass(frozen=True)
class Activation(Layer):
    """A function of each number.

    Args:
        name: One of torch's "relu", "tanh", "sigmoid", "silu", "elu", "leaky_relu", "mish" and "gelu", or "identity".
            "fast_tanh" and "rl_tools_gelu" are rl-tools' own. The second is no usual GELU. It gives 0.697 at 1, where
            "gelu" gives 0.841.
    """

    _kind, _channels_last = "activation", None

    name: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", _checks.choice("Activation", "name", self.name, ACTIVATIONS))

    def _size(self, node: LayerNode, site: Site) -> None:
        node.activation = node.detail = self.name

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return activated(x, self.name)

    def _saved(self) -> list[Any]:
        return [self.name]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        return torch_activation(self.name, parts)


@dataclass(frozen=True)
class Scale(Layer):
    """Multiplies each number by a constant.

    Args:
        factor: With `1 / 255`, it brings uint8 images to [0, 1].
    """

    _kind, _channels_last = "scale", None

    factor: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "factor", _checks.real("Scale", "factor", self.factor))

    def _size(self, node: LayerNode, site: Site) -> None:
        node.detail = f"times {self.factor}"

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return x * self.factor

    def _saved(self) -> list[Any]:
        return [self.factor]

    _options = _saved

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.Scale(self.factor)


@dataclass(frozen=True)
class Flatten(Layer):
    """Makes a row of an image, in C's order."""

    _kind = "flatten"

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape = (node.inputs,)

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.torch.nn.Flatten(-len(node.input_shape))


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, it zeroes numbers at random, and divides the others by `1 - p`.

    It draws from a stream of its model's, which follows the model's seed and is saved with it.

    Args:
        p: The probability of a zero.
    """

    _kind = "dropout"
    _differs_in_training = True

    p: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", _checks.real("Dropout", "p", self.p, 0, 1))

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        stream, trace = node.memory.stream, x.trace
        if not context.training or not self.p:
            return x
        assert stream
        (keys,) = trace.effect("draw_keys", [], 1, generator=stream, rows=x.rows)
        scale = constant(trace, 1 / (1 - self.p) if self.p < 1 else 0.0)
        threshold = min(round(self.p * 2**32), 2**32 - 1)
        return x.like(trace.emit("dropout", [x.value, keys, scale.value], threshold=threshold)[0])

    def _saved(self) -> list[Any]:
        return [self.p]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.torch.nn.Dropout(self.p)
