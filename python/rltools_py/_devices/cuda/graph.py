"""A graph for a GPU. Most ops go into it as they are, and get their CUDA rule when the plan is lowered.

An op that the GPU does in several passes, or that the CPU lacks, has a decomposition instead: a function that emits
other ops in its place, before the plan is made.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rltools_py._devices.cuda.gpu import Gpu
from rltools_py._native import core

ValueType = tuple[core.Dtype, int, int]  # with the rows and the width
Decomposition = Callable[..., Sequence[int]]  # of the graph, the inputs, and the attributes as keywords
_DECOMPOSITIONS: dict[str, Decomposition] = {}


def decomposition(name: str) -> Callable[[Decomposition], Decomposition]:
    return lambda function: _DECOMPOSITIONS.setdefault(name, function)


class CudaGraph(core.Graph):
    """`Accelerator.graph` describes its settings."""

    def __init__(self, call: str, gpu: Gpu, rows: int, steps: int | None, borrows: bool) -> None:
        super().__init__()
        self.fuses = False
        self.call, self.gpu, self.rows, self.steps, self.borrows = call, gpu, rows, steps, borrows

    def apply(self, name: str, inputs: Sequence[int], attributes: dict[str, Any], /) -> list[int]:
        if name in _DECOMPOSITIONS:
            return list(_DECOMPOSITIONS[name](self, *inputs, **attributes))
        return super().apply(name, inputs, attributes)

    def count(self, rows: int) -> int:
        """A value's rows as a number."""
        return self.rows if rows >= core.ANY_ROWS else rows

    def op(self, name: str, *inputs: int, **attributes: Any) -> int:
        """An op's one output."""
        return self.apply(name, inputs, attributes)[0]

    def cuda_op(
        self,
        name: str,
        inputs: Sequence[int] = (),
        outputs: Sequence[ValueType] = (),
        *,
        effect: core.Effect = core.Effect.ORDERED,
        rows: int = 0,
        **attributes: Any,
    ) -> list[int]:
        """An op that has a CUDA rule alone. With `rows`, it works row by row."""
        return self.add_device_op(name, inputs, attributes, outputs, effect, rows)
