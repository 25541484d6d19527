"""Layers in which tokens attend to each other."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site
from rltools_py.nn._layers.dense import dense
from rltools_py.nn._layers.elementwise import ACTIVATIONS
from rltools_py.nn._layers.norms import layer_norm


def _affine_shapes(name: str, *weights: int) -> dict[str, Shape]:
    return {f"weights_{name}": weights, f"biases_{name}": weights[:1]}


def _fill(node: LayerNode, name: str, bound: float, random: Generator) -> None:
    node.arrays[name][...] = random.uniform(-bound, bound, node.arrays[name].shape)


class _SelfAttention(Layer):
    """Its first four arrays are the attention's."""

    _has_matrices = True

    heads: int
    causal: bool

    def __post_init__(self) -> None:
        call = type(self).__name__
        object.__setattr__(self, "heads", _checks.width(call, "heads", self.heads))
        object.__setattr__(self, "causal", _checks.flag(call, "causal", self.causal))

    def _size(self, node: LayerNode, site: Site) -> None:
        width = node.input_shape[-1]
        if len(node.input_shape) != 2 or width % self.heads:
            raise node.misfit(site.call, f"(tokens, width), with a width that is a multiple of its {self.heads} heads")
        node.detail = f"{self.heads} heads" + ", causal" * self.causal
        node.parameter_shapes = _affine_shapes("input", 3 * width, width) | _affine_shapes("output", width, width)

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        width = node.input_shape[1]
        _fill(node, "weights_input", math.sqrt(6 / (4 * width)), random)  # Glorot's
        _fill(node, "weights_output", 1 / math.sqrt(width), random)

    def _attend(self, node: LayerNode, x: Tracer, arrays: list[Tracer]) -> Tracer:
        (weights, biases, output_weights, output_biases), (tokens, width) = arrays, node.input_shape
        thirds = [slice(first, first + width) for first in range(0, 3 * width, width)]
        q, k, v = (dense(node, x, weights[third], biases[third]) for third in thirds)
        sizes = {"queries": tokens, "keys": tokens, "heads": self.heads, "depth": width // self.heads}
        return dense(node, x.like(q.op("attention", k, v, **sizes, causal=self.causal)), output_weights, output_biases)


@dataclass(frozen=True)
class Attention(_SelfAttention):
    """Self-attention, as torch's `MultiheadAttention`: from `(tokens, width)` to the same shape.

    Its "weights_input", `[3 * width, width]`, make the queries, the keys and the values. Its "weights_output" join the
    heads.

    Args:
        heads: Their number, which must divide the width.
        causal: Lets a token see only itself and those before it.
    """

    _kind = "attention"

    heads: int
    _: KW_ONLY
    causal: bool = False

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return self._attend(node, x, node.tracers(x))

    def _saved(self) -> list[Any]:
        return [self.heads, self.causal]

    _options = _saved

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        heads, causal = saved
        return cls(heads, causal=causal)

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.Attention(tensors, self.heads, self.causal)


@dataclass(frozen=True)
class TransformerBlock(_SelfAttention):
    """torch's `TransformerEncoderLayer` with the norm first and no dropout, from `(tokens, width)` to the same shape.

        x = x + attention(norm1(x))
        x = x + down(activation(up(norm2(x))))

    Args:
        heads: Of the attention. Their number must divide the width.
        hidden: The width of the dense layer `up`.
        causal: Lets a token see only itself and those before it.
        activation: One of `Activation`'s names.
    """

    _kind = "transformer_block"

    heads: int
    hidden: int
    _: KW_ONLY
    causal: bool = False
    activation: str = "gelu"

    def __post_init__(self) -> None:
        super().__post_init__()
        call = "TransformerBlock"
        object.__setattr__(self, "hidden", _checks.width(call, "hidden", self.hidden))
        object.__setattr__(self, "activation", _checks.choice(call, "activation", self.activation, ACTIVATIONS))

    def _size(self, node: LayerNode, site: Site) -> None:
        super()._size(node, site)
        tokens, width = node.input_shape
        _checks.size(site.call, f"the hidden size of layer {node.name}", tokens * self.hidden, high=_checks.MAX_IMAGE)
        node.activation, node.detail = self.activation, f"{node.detail}, hidden {self.hidden}"
        node.parameter_shapes |= _affine_shapes("up", self.hidden, width) | _affine_shapes("down", width, self.hidden)
        node.parameter_shapes |= _affine_shapes("norm1", width) | _affine_shapes("norm2", width)

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        super()._initialize(call, node, random)
        for name, inputs in ("up", node.input_shape[1]), ("down", self.hidden):
            _fill(node, f"weights_{name}", 1 / math.sqrt(inputs), random)
            _fill(node, f"biases_{name}", 1 / math.sqrt(inputs), random)
        node.arrays["weights_norm1"][...] = node.arrays["weights_norm2"][...] = 1

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        arrays = node.tracers(x)
        up, down, norm1, norm2 = zip(arrays[4::2], arrays[5::2], strict=True)
        x = x + self._attend(node, layer_norm(x, *norm1), arrays[:4])
        return x + dense(node, dense(node, layer_norm(x, *norm2), *up, self.activation), *down)

    def _saved(self) -> list[Any]:
        return [self.heads, self.hidden, self.causal, self.activation]

    _options = _saved

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        heads, hidden, causal, activation = saved
        return cls(heads, hidden, causal=causal, activation=activation)

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.TransformerBlock(tensors, self.heads, self.causal, self.activation)
