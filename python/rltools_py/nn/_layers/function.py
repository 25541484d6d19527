"""The one layer of an `nn.Functional`: a recorded function, whose parts are placed inside it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rltools_py._trace.shapes import concatenate
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site
from rltools_py.nn._layers.shared import Shared
from rltools_py.nn._recording import RecordedFunction


@dataclass(frozen=True, repr=False)
class SharedVariable(Layer):
    """It takes no input, and gives the `nn.Variable`'s values."""

    _kind = "variable"

    variable: Any

    def _size(self, node: LayerNode, site: Site) -> None:
        node.parameter_shapes = {"value": node.input_shape}
        node.origin = replace(node)
        node.origin.memory = self.variable._layer_memory

    def _category(self, name: str) -> str:
        return "variable"

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return node.tracers(x)[0]

    def __repr__(self) -> str:
        return "a shared Variable"


@dataclass(frozen=True, repr=False, eq=False)
class Function(Layer):
    """`parts` are by their names in the recording: "body", or "critics.1" for a member of an ensemble."""

    _kind = "function"

    name: str
    recording: RecordedFunction
    parts: Mapping[str, Shared | SharedVariable]

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape, node.detail = self.recording.output_shape, self.name
        for name, part in self.parts.items():
            if isinstance(part, Shared):
                shape, own = part.model._architecture.input_shape, ()
            else:
                shape, own = part.variable._parameter._shape, part.variable._parameter.groups
            named = (*site.groups, name.partition(".")[0], *own)
            groups = tuple(dict.fromkeys(group for group in named if group != "default"))
            inside = replace(site, chain=[], input_shape=shape, depth=site.depth + 1, groups=groups)
            part._place(inside, name)
            node.branches.append((slice(0, node.inputs), inside.chain))

    def _outer_branches(self, node: LayerNode, role: str) -> list[list[LayerNode]]:
        layers = [name for name, part in self.parts.items() if isinstance(part, Shared) and part.model.parameters()]
        outer = self.recording.outer_parts(layers)[role]
        return [chain for name, (_, chain) in zip(self.parts, node.branches, strict=True) if name in outer]

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        nodes = {name: chain[0] for name, (_, chain) in zip(self.parts, node.branches, strict=True)}

        def emit_part(name: str, inputs: list[int], count: int) -> int:
            part = nodes[name]
            given = x.like(inputs[0], (x.rows, count, part.inputs), (0,)) if inputs else x
            return part.layer._emit(part, given, context).with_rows(given.row_axes if inputs else ()).value

        # Where it is a part of another function, a row may hold several of its inputs.
        rows = x.like(x.value, (x.rows, x.width), (0,))
        starts = range(0, x.width, node.inputs)
        inputs = [rows[:, first : first + node.inputs] for first in starts] if len(starts) > 1 else [rows]
        outputs = [rows.like(self.recording.replay(each, emit_part), (x.rows, node.outputs)) for each in inputs]
        joined = concatenate(outputs, -1).with_rows((0,)) if len(outputs) > 1 else outputs[0]
        return x.like(joined.value, (*x.shape[:-1], node.outputs))

    def __repr__(self) -> str:
        return f"the function {self.name}"
