"""The layer that does what a normalizer does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._normalizer import RunningNormalizer
from rltools_py._trace.stand_in import StandIn
from rltools_py.nn._layers.base import Layer, Node, Pass, Site


def standardized(x: StandIn, mean: StandIn, precision: StandIn, clip: StandIn) -> StandIn:
    return ((x - mean) * precision).clip(-clip, clip)


@dataclass(frozen=True)
class Standardize(Layer):
    """`clip((x - mean) * precision)`, with constants that no optimizer changes.

    They are taken from `normalizer` when a model is made, and later by the model's `set_statistics`.
    """

    _kind = "standardize"

    normalizer: RunningNormalizer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.normalizer, RunningNormalizer | None):
            raise _checks.wrong_type("Standardize", "normalizer", self.normalizer, "a RunningNormalizer or None")

    def _size(self, node: Node, site: Site) -> None:
        node.require_flat(site.call)
        node.constant_shapes = {"mean": (node.inputs,), "precision": (node.inputs,), "clip": (1,)}

    def _initialize(self, call: str, node: Node, random: Generator) -> None:
        normalizer = self.normalizer or RunningNormalizer(node.inputs, epsilon=0)
        for name, values in RunningNormalizer._constants(call, normalizer, node.inputs).items():
            node.arrays[name][...] = values

    def _emit(self, node: Node, x: StandIn, run: Pass) -> StandIn:
        return standardized(x, *node.stand_ins(x))

    def _to_torch(self, node: Node, tensors: list[Any], parts: Any) -> Iterator[Any]:
        module = parts.Standardize()
        for name, tensor in zip(node.arrays, tensors, strict=True):
            module.register_buffer(name, tensor)
        yield module
