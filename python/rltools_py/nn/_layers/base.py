"""What a layer is, and its place in a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._trace.stand_in import Shape, StandIn, live

MAX_LAYERS = 64
_KINDS: dict[str, type["Layer"]] = {}


@dataclass
class Node:
    """A layer in a model. The layer fills in its sizes, and the model then gives it memory."""

    layer: "Layer"
    name: str  # "2", or "0.1.2" for layer 2 of branch 1 of layer 0
    inputs: int
    outputs: int
    groups: tuple[str, ...]
    parameter_shapes: dict[str, Shape] = field(default_factory=dict)
    constant_shapes: dict[str, Shape] = field(default_factory=dict)
    state_dim: int = 0
    activation: str = "identity"
    branches: list[tuple[slice, list["Node"]]] = field(default_factory=list)

    role: str = "normal"
    state_offset: int = 0
    arrays: dict[str, Array] = field(default_factory=dict)  # views of its parameters, and then its constants

    @property
    def kind(self) -> str:
        return self.layer._kind

    def stand_ins(self, x: StandIn) -> list[StandIn]:
        """Its arrays, for the trace that `x` is in."""
        return [live(x.trace, array, f"layer{self.name}.{name}") for name, array in self.arrays.items()]

    def __str__(self) -> str:
        extra = f", {self.activation}" if hasattr(self.layer, "activation") else ""
        groups = "" if self.groups == ("default",) else f"  in {', '.join(map(repr, self.groups))}"
        return f"{self.name}: {type(self.layer).__name__}({self.inputs} -> {self.outputs}{extra}){groups}"


@dataclass
class Recurrence:
    """What recurrent layers take and give in one pass."""

    state: StandIn  # [sequences, the model's state_dim]
    reset: StandIn  # for each row of the input
    next_states: list[StandIn] = field(default_factory=list)


@dataclass
class Site:
    """Where layers are being placed: at the end of `chain`, whose first layer takes `inputs` columns."""

    call: str
    nodes: list[Node]  # all of the model's, one that has branches before those inside it
    chain: list[Node]
    inputs: int
    prefix: str = ""
    groups: tuple[str, ...] = ()
    groups_seen: list[str] = field(default_factory=list)


class Layer:
    """A kind of layer is one subclass. It has `_kind`, its name in checkpoints, and overrides what it needs."""

    _kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            _KINDS[cls._kind] = cls

    def _place(self, site: Site) -> None:
        _checks.size(site.call, "the number of layers", len(site.nodes) + 1, high=MAX_LAYERS)
        width = site.chain[-1].outputs if site.chain else site.inputs
        node = Node(self, f"{site.prefix}{len(site.chain)}", width, width, site.groups or ("default",))
        site.nodes.append(node)
        site.chain.append(node)
        self._size(node, site)

    def _size(self, node: Node, site: Site) -> None:
        """Set the node's outputs, its arrays' shapes and its state, given its inputs."""

    def _initialize(self, call: str, node: Node, random: Generator) -> None:
        """Fill the node's arrays, which start as zeros."""

    def _emit(self, node: Node, x: StandIn, recurrence: Recurrence | None) -> StandIn:
        """Its outputs for `x`, `[..., inputs]`, whose leading axes are the rows."""
        return x

    def _saved(self) -> list[Any]:
        """What `_from_saved` takes, as plain values. How the layer started does not matter there."""
        return []

    @classmethod
    def _from_saved(cls, *saved: Any) -> "Layer":
        return cls(*saved)

    def _to_torch(self, node: Node, tensors: list[Any], parts: Any) -> Iterator[Any]:
        """torch modules that do the same on these tensors of its arrays. `parts` is `_export.pytorch`."""
        raise ValueError(f"to_torch: the layer {node} has no form in torch.")


def fill_uniformly(node: Node, fan_in: int, random: Generator) -> None:
    """As torch's layers start."""
    bound = 1 / math.sqrt(fan_in)
    for array in node.arrays.values():
        array[...] = random.uniform(-bound, bound, array.shape)


def emit_chain(chain: Sequence[Node], x: StandIn, recurrence: Recurrence | None) -> StandIn:
    for node in chain:
        x = node.layer._emit(node, x, recurrence)
    return x


def checked_layers(call: str, layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise _checks.wrong_type(call, f"layers[{index}]", layer, "a layer, such as nn.Dense(64)")
    _checks.size(call, "the number of layers", len(layers), high=MAX_LAYERS)
    return layers


def to_plain(layer: Layer) -> list[Any]:
    return [layer._kind, *layer._saved()]


def from_plain(plain: list[Any]) -> Layer:
    kind, *saved = plain
    return _KINDS[kind]._from_saved(*saved)
