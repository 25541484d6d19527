"""A model as a layer of another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Shareable, Site, emit_chain
from rltools_py.nn._layers.containers import place_inside


@dataclass(frozen=True, repr=False)
class Shared(Layer):
    """The model's layers are placed again, for their new groups and roles, but keep its memory."""

    _kind = "shared"

    model: Any

    def _size(self, node: LayerNode, site: Site) -> None:
        theirs = self.model._architecture
        # A branch's columns are flat, and may hold an image.
        if node.input_shape not in (theirs.input_shape, (math.prod(theirs.input_shape),)):
            raise node.misfit(site.call, str(theirs.input_shape))
        first = len(site.nodes)
        chain = place_inside(node, site, self.model._layers, theirs.input_shape)
        for inner, origin in zip(site.nodes[first:], theirs.nodes, strict=True):
            inner.origin = origin
        node.branches.append((slice(0, node.inputs), chain))
        node.output_shape = chain[-1].output_shape

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return emit_chain(node.branches[0][1], x, context)

    def _saved(self) -> list[Any]:
        return [self.model]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        (model,) = saved
        if not isinstance(model, Shareable):
            raise ValueError("a shared layer is no model")
        return model._as_layer()

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        inner = node.branches[0][1][0].input_shape
        if inner != node.input_shape:
            yield parts.torch.nn.Unflatten(-1, inner)
        yield from tensors[0]

    def __repr__(self) -> str:
        return f"a shared {type(self.model).__name__}"
