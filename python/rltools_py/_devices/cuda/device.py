"""An NVIDIA GPU behind the device interface."""

from collections.abc import Sequence
from typing import Any

from rltools_py._devices.cuda import advantages, driver, environments
from rltools_py._devices.cuda.gpu import Gpu
from rltools_py._devices.cuda.graph import CudaGraph
from rltools_py._devices.cuda.program import CudaProgram
from rltools_py._devices.interface import Port
from rltools_py._native import core

_FEATURES = {"envs.Functional", "masks", *(f"envs.{name}" for name in environments.BUILT_IN)}


class Cuda(Gpu):
    @classmethod
    def describe(cls, call: str, index: int) -> str:
        return f"compute capability {driver.architecture(call, index) / 10}"

    @classmethod
    def supports(cls, feature: str) -> bool:
        return feature in _FEATURES

    def graph(self, call: str, *, rows: int = 0, steps: int | None = None, borrows: bool = False) -> CudaGraph:
        return CudaGraph(call, self, rows, steps, borrows)

    def compile(self, graph: CudaGraph, inputs: Sequence[Port], outputs: Sequence[Port]) -> CudaProgram:
        return CudaProgram(graph, inputs, outputs)

    def gae(self, call: str, layout: core.Layout, *arguments: Any) -> tuple[Any, Any]:
        return advantages.gae(call, self, layout, *arguments)
