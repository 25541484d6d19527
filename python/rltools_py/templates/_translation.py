"""How a Sequential's layers and numbers correspond to those of rl-tools' model."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rltools_py._checks import Array
from rltools_py._export.records import Record
from rltools_py._export.their_layers import for_rl_tools, network_type
from rltools_py.nn._layers.base import LayerNode
from rltools_py.nn._sequential import Sequential


class Link(NamedTuple):
    """rl-tools' array number `place` is `array.flat[indices]` of the array of that `name` in the `layer`."""

    place: int
    layer: str
    name: str
    indices: Array


def _every(records: list[Record]) -> Iterator[Record]:
    for record in records:
        yield record
        for _, chain in record.branches:
            yield from _every(chain)


def _require_no_clip(call: str, node: LayerNode) -> None:
    if "clip" in node.arrays and math.isfinite(node.arrays["clip"][0]):
        raise ValueError(f"{call}: rl-tools' Standardize cannot clip, as layer {node} does.")


def _require_plain_layers(call: str, model: Sequential) -> None:
    """The exports put other layers in the place of these, which would not train as they do."""
    architecture = model._architecture
    if model.precision == "bfloat16" or any(node.memory.bfloat16 for node in architecture.nodes):
        raise ValueError(f"{call}: the model has bfloat16 products, expected float32 or float64.")
    if len(architecture.distinct_nodes()) < len(architecture.nodes):
        raise ValueError(f"{call}: rl-tools cannot use one layer's weights twice, as this model's shared layers do.")
    for node in architecture.nodes:
        _require_no_clip(call, node)
        if node.kind == "scale":
            raise ValueError(f"{call}: rl-tools has no layer like layer {node}.")


class Translation:
    """rl-tools' arrays are in the order of `for_each_parameter`, in bindings/rl_tools/layers.h."""

    def __init__(self, call: str, model: Sequential) -> None:
        with model._locked:
            _require_plain_layers(call, model)
        shape, records = model._architecture.input_shape, model._records(call)
        for record in _every(records):  # each number gives way to its index, which then shows where it goes
            record.arrays |= {
                name: np.arange(a.size).reshape(a.shape) for name, a in record.arrays.items() if name != "clip"
            }
        branches, head = for_rl_tools(call, records, shape, model.dtype)
        self.network = network_type(model.dtype, shape, branches, head)
        layers = [*(record for _, chain in branches for record in chain), *head]
        arrays = [(record.name, *item) for record in layers for item in record.arrays.items()]
        self.names = [name for _, name, _ in arrays]
        nodes = _nodes(model)
        self.links = [
            Link(place, *each) for place, each in enumerate(arrays) if each[0] and each[1] in nodes[each[0]].arrays
        ]
        self._numbers = sum(array.size for *_, array in arrays)
        self._outputs = sum(node.inputs + node.outputs for node in nodes.values())

    def count_numbers(self, rows: int) -> int:
        """A bound on those that a model with an optimizer keeps, for batches of that many rows."""
        return 5 * self._numbers + 8 * rows * self._outputs

    def work(self, rows: int) -> float:
        return float(rows * (self._numbers + 8 * self._outputs))

    def initialize(self, values: Sequence[Array]) -> None:
        """Sets those that no layer of ours has, and which do not start at 0."""
        for name, array in zip(self.names, values, strict=True):
            if name in ("precision", "running_std"):
                array[...] = 1

    def read(self, call: str, model: Sequential, values: Sequence[Array]) -> None:
        """Copies the model's numbers to rl-tools' `values`."""
        nodes = _nodes(model)
        with model._locked:
            for node in nodes.values():
                _require_no_clip(call, node)
            for link in self.links:
                values[link.place][...] = nodes[link.layer].arrays[link.name].take(link.indices)

    def write(self, call: str, model: Sequential, values: Sequence[Array]) -> None:
        """The reverse. It refuses numbers that the model has no place for."""
        nodes, linked = _nodes(model), {link.place for link in self.links}
        for place, name in enumerate(self.names):
            if (
                place not in linked
                and not name.startswith("running_")
                and (values[place] != (name == "precision")).any()
            ):
                raise ValueError(f"{call}: rl-tools' {name} has been changed, and our layer has none.")
        with model._locked:
            for store in model._stores():
                store.mark_changed()
            for link in self.links:
                nodes[link.layer].arrays[link.name].put(link.indices, values[link.place])


def _nodes(model: Sequential) -> dict[str, LayerNode]:
    return {node.name: node for node in model._architecture.nodes}
