"""A learned vector for each integer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._trace.trace import FLOAT64
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site

MOST_TOKENS = 2**24  # a model takes its inputs as floats, and float32 has every integer up to here


@dataclass(frozen=True)
class Embedding(Layer):
    """Looks up a learned row for each integer, as torch's: from the shape `(...)` to `(..., width)`.

    The weights are `[count, width]`, and start standard normal.

    Args:
        count: The number of rows. An input that is no integer from 0 to `count - 1` is a ValueError.
        width: Of a row.
    """

    _kind = "embedding"

    count: int
    width: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", _checks.size("Embedding", "count", self.count, high=MOST_TOKENS))
        object.__setattr__(self, "width", _checks.width("Embedding", "width", self.width))

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape, node.detail = (*node.input_shape, self.width), f"of {self.count} tokens"
        node.parameter_shapes = {"weights": (self.count, self.width)}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        node.arrays["weights"][...] = random.standard_normal((self.count, self.width))

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        (table,) = node.tracers(x)
        is_valid: Any = np.floor(x).clip(0, self.count - 1) == x
        message = (
            f"Layer {node.name}, an Embedding, got a token out of range, expected integers from 0 to {self.count - 1}."
        )
        tokens = x.like(x.op("checked", is_valid.cast(None), message=message)).cast(FLOAT64)
        rows = table.op("take", tokens, length=self.count, inner=self.width, blocks=True)
        return x.like(rows, (*x.shape[:-1], node.outputs))

    def _saved(self) -> list[Any]:
        return [self.count, self.width]

    _options = _saved

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        embedding = parts.Embedding(self.count, self.width, device="meta")
        (embedding.weight,) = tensors
        yield embedding
