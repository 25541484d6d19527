"""The layer that does what a normalizer does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site


def standardized(x: Tracer, mean: Tracer, precision: Tracer, clip: Tracer) -> Tracer:
    return ((x - mean) * precision).clip(-clip, clip)


@dataclass(frozen=True)
class Standardize(Layer):
    """Works out `clip((x - mean) * precision)`, with constants that no optimizer changes.

    Args:
        normalizer: Gives the constants when a model is made. The model's `set_statistics` sets them later.
    """

    _kind = "standardize"

    normalizer: RunningNormalizer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.normalizer, RunningNormalizer | None):
            raise _checks.wrong_type("Standardize", "normalizer", self.normalizer, "a RunningNormalizer or None")

    def _size(self, node: LayerNode, site: Site) -> None:
        node.require_flat(site.call)
        node.constant_shapes = {"mean": (node.inputs,), "precision": (node.inputs,), "clip": (1,)}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        normalizer = self.normalizer or RunningNormalizer(node.inputs, epsilon=0)
        for name, values in RunningNormalizer._constants(call, normalizer, node.inputs).items():
            node.arrays[name][...] = values

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return standardized(x, *node.tracers(x))

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        module = parts.Standardize()
        for name, tensor in zip(node.arrays, tensors, strict=True):
            module.register_buffer(name, tensor)
        yield module
