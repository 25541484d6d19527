"""Layers that hold others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rltools_py import _checks
from rltools_py._trace.shapes import concatenate
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._layers.base import (
    MAX_LAYERS,
    ForwardContext,
    Layer,
    LayerNode,
    Shareable,
    Site,
    checked_layers,
    emit_chain,
    from_plain,
    to_plain,
)


def place_inside(
    node: LayerNode, site: Site, layers: Sequence[Layer], shape: Shape, prefix: str = ""
) -> list[LayerNode]:
    """A chain of those layers, within the node, on inputs of that shape."""
    inside = replace(site, chain=[], input_shape=shape, prefix=f"{node.name}.{prefix}", depth=site.depth + 1)
    for layer in layers:
        layer._place(inside)
    return inside.chain


@dataclass(frozen=True, init=False)
class Group(Layer):
    """Gives some layers a name, for `nn.Only`. Groups nest, and take no index among the layers.

    Args:
        name: Several groups may share it.
        *layers: The layers, in a row.
    """

    _kind = "group"

    name: str
    layers: tuple[Layer, ...]

    def __init__(self, name: str, *layers: Layer | Shareable) -> None:
        object.__setattr__(self, "name", _checks.text("Group", "name", name))
        object.__setattr__(self, "layers", checked_layers("Group", layers))

    def _place(self, site: Site, name: str = "") -> None:
        site.groups_seen.append(self.name)
        _checks.size(site.call, "the number of groups", len(site.groups_seen), high=MAX_LAYERS)
        is_new = self.name != "default" and self.name not in site.groups
        inside = replace(site, groups=(*site.groups, self.name)) if is_new else site
        for layer in self.layers:
            layer._place(inside)

    def _saved(self) -> list[Any]:
        return [self.name, *map(to_plain, self.layers)]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        name, *layers = saved
        return cls(name, *map(from_plain, layers))


@dataclass(frozen=True, init=False)
class Branch:
    """One branch of a `Parallel`.

    Args:
        columns: The slice of the input's columns that it gets.
        *layers: What it does to them. With none, it passes them on.
    """

    columns: slice
    layers: tuple[Layer, ...]

    def __init__(self, columns: slice, *layers: Layer | Shareable) -> None:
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


class Copy(Layer):
    """The one layer of a branch that has none."""

    _kind = "copy"

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        return iter(())


@dataclass(frozen=True, init=False)
class Parallel(Layer):
    """Layers side by side, on slices of the input. Their outputs are joined, in order, for the layers that follow.

    Args:
        *branches: Each is a `Branch`.
    """

    _kind = "parallel"

    branches: tuple[Branch, ...]

    def __init__(self, *branches: Branch) -> None:
        for index, branch in enumerate(branches):
            if not isinstance(branch, Branch):
                raise _checks.wrong_type("Parallel", f"branches[{index}]", branch, "an nn.Branch")
        _checks.size("Parallel", "the number of branches", len(branches), high=MAX_LAYERS)
        object.__setattr__(self, "branches", branches)

    def _size(self, node: LayerNode, site: Site) -> None:
        node.require_flat(site.call)
        for number, branch in enumerate(self.branches):
            columns = branch.columns
            first, end, _ = columns.indices(node.inputs)
            if first >= end or any(abs(bound or 0) > node.inputs for bound in (columns.start, columns.stop)):
                raise _checks.wrong_value(
                    site.call, "a branch's columns", columns, f"some of the {node.inputs} there are"
                )
            chain = place_inside(node, site, branch.layers or [Copy()], (end - first,), f"{number}.")
            node.branches.append((slice(first, end), chain))
        joined = sum(chain[-1].outputs for _, chain in node.branches)
        node.output_shape = (_checks.width(site.call, "the branches' joined width", joined),)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        outputs = [emit_chain(chain, x[..., columns], context) for columns, chain in node.branches]
        return concatenate(outputs, -1)

    def _saved(self) -> list[Any]:
        return [[b.columns.start, b.columns.stop, *map(to_plain, b.layers)] for b in self.branches]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        return cls(*(Branch(slice(first, end), *map(from_plain, layers)) for first, end, *layers in saved))

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        """`tensors` holds each branch's modules."""
        yield parts.Parallel([columns for columns, _ in node.branches], [parts.Chain(*modules) for modules in tensors])


@dataclass(frozen=True, init=False)
class Residual(Layer):
    """Works out `x + layers(x)`.

    Args:
        *layers: Layers in a row, which must keep the shape.
    """

    _kind, _channels_last = "residual", None

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer | Shareable) -> None:
        object.__setattr__(self, "layers", checked_layers("Residual", layers))

    def _size(self, node: LayerNode, site: Site) -> None:
        chain = place_inside(node, site, self.layers, node.input_shape)
        if chain[-1].output_shape != node.input_shape:
            raise node.misfit(site.call, f"the one that its layers give, {chain[-1].output_shape}")
        node.branches.append((slice(0, node.inputs), chain))

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return x + emit_chain(node.branches[0][1], x, context)

    def _saved(self) -> list[Any]:
        return [*map(to_plain, self.layers)]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        return cls(*map(from_plain, saved))

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield parts.Residual(*tensors[0])
