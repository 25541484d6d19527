"""The CPU, whose kernels are the extension's."""

from collections.abc import Sequence

from rltools_py._devices.interface import Device, Port
from rltools_py._native import core


class Cpu(Device[core.Program]):
    name = "cpu"

    @classmethod
    def supports(cls, feature: str) -> bool:
        return True

    def graph(self, call: str) -> core.Graph:
        return core.Graph()

    def compile(self, graph: core.Graph, inputs: Sequence[Port], outputs: Sequence[Port]) -> core.Program:
        def native(ports: Sequence[Port]) -> list[core.Port]:
            return [core.Port(port.value, port.form, port.name, port.shape, *port.bounds) for port in ports]

        return core.Program(graph, native(inputs), native(outputs), any(port.needs_rows for port in inputs))

    gae = staticmethod(core.gae)  # with no Python call, which a short rollout would feel


CPU = Cpu()
