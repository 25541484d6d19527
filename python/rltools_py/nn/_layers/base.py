"""What a layer is, and its place in a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._trace.operands import live
from rltools_py._trace.tracer import Shape, Tracer

MAX_LAYERS = 64
_KINDS: dict[str, type["Layer"]] = {}


def shown(shape: Shape) -> int | Shape:
    """A shape as users give it: a width is a number."""
    return shape[0] if len(shape) == 1 else shape


@dataclass
class LayerNode:
    """A layer in a model. The layer fills in its sizes, and the model then gives it memory.

    Whatever its shapes, a layer takes and gives flat rows.
    """

    layer: "Layer"
    name: str  # "2", or "0.1.2" for layer 2 of branch 1 of layer 0
    depth: int  # how many layers it lies in
    input_shape: Shape
    output_shape: Shape
    groups: tuple[str, ...]
    parameter_shapes: dict[str, Shape] = field(default_factory=dict)
    constant_shapes: dict[str, Shape] = field(default_factory=dict)
    state_dim: int = 0
    activation: str = "identity"
    detail: str = ""  # what else its results depend on
    branches: list[tuple[slice, list["LayerNode"]]] = field(default_factory=list)

    role: str = "normal"
    state_offset: int = 0
    origin: "LayerNode | None" = None  # the same layer in the shared model that owns it
    memory: "LayerMemory" = field(init=False)

    @property
    def kind(self) -> str:
        return self.layer._kind

    @property
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @property
    def arrays(self) -> dict[str, Array]:
        return self.memory.arrays

    def gradient(self, name: str) -> Array:
        """A view of a parameter's."""
        first, values = self.memory.offsets[name], self.arrays[name]
        return self.memory.store.gradients[first : first + values.size].reshape(values.shape)

    def tracers(self, x: Tracer) -> list[Tracer]:
        """Its arrays, for the trace that `x` is in."""
        return [live(x.trace, array, f"layer{self.name}.{name}") for name, array in self.arrays.items()]

    def misfit(self, call: str, expected: str) -> ValueError:
        return ValueError(
            f"{call}: layer {self.name}, {self.layer!r}, gets the shape {self.input_shape}, expected {expected}."
        )

    def require_flat(self, call: str) -> None:
        if len(self.input_shape) > 1:
            raise self.misfit(call, f"({self.inputs},). Put nn.Flatten() before it")

    def __str__(self) -> str:
        extra = f", {self.detail}" if self.detail else ""
        extra += f", {self.activation}" if hasattr(self.layer, "activation") else ""
        groups = "" if self.groups == ("default",) else f"  in {', '.join(map(repr, self.groups))}"
        sizes = f"{shown(self.input_shape)} -> {shown(self.output_shape)}"
        return f"{self.name}: {type(self.layer).__name__}({sizes}{extra}){groups}"


@dataclass(eq=False)
class LayerMemory:
    """What a node has from the model that owns it."""

    store: core.Store
    stream: core.Generator | None  # for dropout
    bfloat16: bool  # products round their operands to bfloat16
    offsets: dict[str, int] = field(default_factory=dict)  # in the store: its parameters', and then its constants'
    arrays: dict[str, Array] = field(default_factory=dict)  # views of those


@dataclass
class ForwardContext:
    """What layers take and give in one pass, beside their rows."""

    training: bool = False
    state: Tracer | None = None  # [sequences, the model's state_dim]
    reset: Tracer | None = None  # for each row of the input
    next_states: list[Tracer] = field(default_factory=list)
    channels_last: bool = False  # how the images lie at this point of the pass


@dataclass
class Site:
    """Where layers are being placed: at the end of `chain`, whose first layer takes `input_shape`."""

    call: str
    nodes: list[LayerNode]  # all of the model's, one that has branches before those inside it
    chain: list[LayerNode]
    input_shape: Shape
    prefix: str = ""
    depth: int = 0
    groups: tuple[str, ...] = ()
    groups_seen: list[str] = field(default_factory=list)


class Layer:
    """A kind of layer is one subclass. It has `_kind`, its name in checkpoints, and overrides what it needs."""

    _kind: ClassVar[str]
    _differs_in_training: ClassVar[bool] = False
    # Whether `_emit` takes and gives images with their channels last. None if either order will do.
    _channels_last: ClassVar[bool | None] = False
    _has_matrices: ClassVar[bool] = False  # whether its weights of two axes are linear maps, as Muon needs them

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            _KINDS[cls._kind] = cls

    def _place(self, site: Site, name: str = "") -> None:
        """Adds its node to the site. By default, that is named by its index."""
        _checks.size(site.call, "the number of layers", len(site.nodes) + 1, high=MAX_LAYERS)
        shape = site.chain[-1].output_shape if site.chain else site.input_shape
        name = f"{site.prefix}{name or len(site.chain)}"
        node = LayerNode(self, name, site.depth, shape, shape, site.groups or ("default",))
        site.nodes.append(node)
        site.chain.append(node)
        self._size(node, site)
        _checks.size(site.call, f"the size of layer {node.name}'s output", node.outputs, high=_checks.MAX_IMAGE)

    def _size(self, node: LayerNode, site: Site) -> None:
        """Set the node's output shape, its arrays' shapes and its state, given its input shape."""

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        """Fill the node's arrays, which start as zeros."""

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        """Its outputs for `x`, `[..., inputs]`, whose leading axes are the rows."""
        return x

    def _outer_branches(self, node: LayerNode, role: str) -> list[list[LayerNode]]:
        """The chains within the node that lie at its "input" or its "output"."""
        return [chain for _, chain in node.branches]

    def _category(self, name: str) -> str:
        """Of its parameter of that name."""
        return name.partition("_")[0]

    def _saved(self) -> list[Any]:
        """What `_from_saved` takes, as plain values. How the layer started does not matter there."""
        return []

    @classmethod
    def _from_saved(cls, *saved: Any) -> "Layer":
        return cls(*saved)

    def _options(self) -> list[Any]:
        """For its record: what neither its arrays nor its activation tell."""
        return []

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        """torch modules that do the same on these tensors of its arrays. `parts` is `_export.pytorch`."""
        raise ValueError(f"to_torch: the layer {node} has no form in torch.")


def fill_uniformly(node: LayerNode, fan_in: int, random: Generator) -> None:
    """As torch's layers start."""
    bound = 1 / math.sqrt(fan_in)
    for array in node.arrays.values():
        array[...] = random.uniform(-bound, bound, array.shape)


def _laid_out(x: Tracer, shape: Shape, channels_last: bool | None, context: ForwardContext) -> Tracer:
    """`x` holds images of that shape. ONNX keeps their channels first throughout."""
    if channels_last in (None, context.channels_last) or x.trace.is_for_onnx:
        return x
    context.channels_last = bool(channels_last)
    size, channels = math.prod(shape), shape[0]
    length = size // channels if channels_last else channels  # of the lines that become columns
    return x.like(x.op("view", offset=0, sizes=[x.width // size, length, size // length], strides=[size, 1, length]))


def emit_chain(chain: Sequence[LayerNode], x: Tracer, context: ForwardContext) -> Tracer:
    """The result's channels lie as those of `x` do. In between, they move only where a layer needs that."""
    given = context.channels_last
    for node in chain:
        x = node.layer._emit(node, _laid_out(x, node.input_shape, node.layer._channels_last, context), context)
    return _laid_out(x, chain[-1].output_shape, given, context)


class Shareable:
    """A model that can be a layer of others."""

    def _as_layer(self) -> Layer:
        raise NotImplementedError


def checked_layers(call: str, layers: tuple[Layer | Shareable, ...]) -> tuple[Layer, ...]:
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer | Shareable):
            raise _checks.wrong_type(call, f"layers[{index}]", layer, "a layer, such as nn.Dense(64)")
    _checks.size(call, "the number of layers", len(layers), high=MAX_LAYERS)
    return tuple(layer._as_layer() if isinstance(layer, Shareable) else layer for layer in layers)


def to_plain(layer: Layer) -> list[Any]:
    return [layer._kind, *layer._saved()]


def from_plain(plain: list[Any]) -> Layer:
    kind, *saved = plain
    return _KINDS[kind]._from_saved(*saved)
