"""Turns nested layers into a flat list of nodes, and into their C++ type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rltools_py import _checks
from rltools_py._compile import shapes
from rltools_py.nn._layers import GRU, MAX_LAYERS, Dense, Group, Layer, Parallel, Standardize

KINDS = ("dense", "gru", "standardize", "parallel", "copy")  # as in drivers/plan.h


@dataclass
class Node:
    kind: str
    layer: Layer | None
    name: str  # "2", or "0.1.2" for layer 2 of branch 1 of layer 0
    inputs: int
    outputs: int
    groups: tuple[str, ...]
    index: int
    previous: int  # the node whose outputs it reads; -1 for the model's input
    end: int  # the first node that is not inside it
    activation: str = "identity"
    role: str = "normal"
    branches: list[tuple[slice, list["Node"]]] = field(default_factory=list)

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        if self.kind == "dense":
            return {"weights": (self.outputs, self.inputs), "biases": (self.outputs,)}
        gates = 3 * self.outputs
        return {
            "weights_input": (gates, self.inputs),
            "biases_input": (gates,),
            "weights_hidden": (gates, self.outputs),
            "biases_hidden": (gates,),
        } if self.kind == "gru" else {}  # fmt: skip

    def __str__(self) -> str:
        extra = f", {self.activation}" if self.kind == "dense" else ""
        groups = "" if self.groups == ("default",) else f"  in {', '.join(map(repr, self.groups))}"
        kind = type(self.layer).__name__ if self.layer else "Copy"
        return f"{self.name}: {kind}({self.inputs} -> {self.outputs}{extra}){groups}"


class Plan:
    """`nodes` has every layer, a parallel one before those inside it; `chain` has the outermost ones."""

    def __init__(self, call: str, dtype: str, inputs: int, layers: Sequence[Layer]) -> None:
        self._call, self._number = call, shapes.NUMBER_TYPES[dtype]
        self._tags: dict[str, int] = {}
        self._groups_seen = 0
        self.nodes: list[Node] = []
        self.chain: list[Node] = []
        types = list(self._add_all(layers, self.chain, "", inputs, -1, ()))
        plain = all(node.kind == "dense" for node in self.nodes)
        self.shape = shapes.network_of(dtype, [inputs, *(node.outputs for node in self.chain)], types, plain)
        self._mark(self.chain, "input", 1)
        self._mark(self.chain, "output", -1)

    def description(self) -> list[tuple[int, ...]]:
        return [
            (KINDS.index(n.kind), n.inputs, n.outputs, shapes.ACTIVATIONS.index(n.activation), n.previous, n.end)
            for n in self.nodes
        ]

    def _add_all(
        self,
        layers: Sequence[Layer | None],
        chain: list[Node],
        prefix: str,
        inputs: int,
        source: int,
        groups: tuple[str, ...],
    ) -> Iterator[str]:
        """Append to a chain whose first layer reads `inputs` columns from the node `source`."""
        for layer in layers:
            if isinstance(layer, Group):
                self._groups_seen = _checks.size(
                    self._call, "the number of groups", self._groups_seen + 1, high=MAX_LAYERS
                )
                default = layer.name == "default"  # it leaves the membership as it is
                tag = "DefaultTag" if default else f"Tag<{self._tags.setdefault(layer.name, len(self._tags))}>"
                inner = groups if default or layer.name in groups else (*groups, layer.name)
                yield f"Group<{tag}, {', '.join(self._add_all(layer.layers, chain, prefix, inputs, source, inner))}>"
                continue
            index = _checks.size(self._call, "the number of layers", len(self.nodes) + 1, high=MAX_LAYERS) - 1
            width, previous = (chain[-1].outputs, chain[-1].index) if chain else (inputs, source)
            node = Node(
                "copy", layer, f"{prefix}{len(chain)}", width, width, groups or ("default",), index, previous, index + 1
            )
            self.nodes.append(node)
            chain.append(node)
            yield self._fill(node, groups)

    def _fill(self, node: Node, groups: tuple[str, ...]) -> str:
        layer, start = node.layer, f"{self._number}, {node.index}"
        if isinstance(layer, Dense):
            node.kind, node.outputs, node.activation = "dense", layer.output_dim, layer.activation
            return shapes.dense(self._number, node.index, node.outputs, node.activation)
        if isinstance(layer, GRU):
            node.kind, node.outputs = "gru", layer.hidden_dim
            return f"Gru<{start}, {node.outputs}>"
        if isinstance(layer, Standardize):
            node.kind = "standardize"
            return f"Standardize<{start}>"
        if isinstance(layer, Parallel):
            node.kind = "parallel"
            types = [
                self._add_branch(node, branch.columns, branch.layers or [None], groups) for branch in layer.branches
            ]
            joined = sum(chain[-1].outputs for _, chain in node.branches)
            node.outputs, node.end = _checks.width(self._call, "the branches' joined width", joined), len(self.nodes)
            return f"Parallel<{start}, {', '.join(types)}>"
        return f"Copy<{start}>"

    def _add_branch(self, node: Node, columns: slice, layers: Sequence[Layer | None], groups: tuple[str, ...]) -> str:
        first, end, _ = columns.indices(node.inputs)
        if first >= end or any(abs(bound or 0) > node.inputs for bound in (columns.start, columns.stop)):
            raise _checks.wrong_value(self._call, "a branch's columns", columns, f"some of the {node.inputs} there are")
        chain: list[Node] = []
        types = ", ".join(
            self._add_all(layers, chain, f"{node.name}.{len(node.branches)}.", end - first, node.previous, groups)
        )
        node.branches.append((slice(first, end), chain))
        return f"Branch<{self._number}, {first}, {end}, {chain[-1].index}, {types}>"

    def _mark(self, chain: list[Node], role: str, direction: int) -> bool:
        """Give the role to the first layers with parameters from that end; return whether there are any."""
        for node in chain[::direction]:
            if node.parameter_shapes():
                node.role = role
                return True
            if sum(self._mark(branch, role, direction) for _, branch in node.branches):
                return True
        return False
