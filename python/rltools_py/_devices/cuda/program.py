"""A program on a GPU: the CPU's own plan of it, lowered to launches and recorded as CUDA graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py._devices import array, residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cpu import CPU
from rltools_py._devices.cuda.emitter import FLOAT64
from rltools_py._devices.cuda.gpu import Recording
from rltools_py._devices.cuda.graph import CudaGraph
from rltools_py._devices.cuda.instructions import Matrix, Space
from rltools_py._devices.cuda.launches import Launches
from rltools_py._devices.cuda.lowering import Lowering
from rltools_py._devices.interface import Port, mixed_devices
from rltools_py._native import core

_COMPONENTS_IN_WORDS = {
    "Store": "a model or a variable",
    "Generator": "a Random, or a policy's stream",
    "Lock": "a State",
    "Environments": "an environment",
}


def _require_one_device(graph: CudaGraph) -> None:
    for component in graph.components:
        device, kind = residency.device_of(component), type(component).__name__
        if device is not graph.gpu and not (graph.borrows and device is CPU):
            raise mixed_devices(graph.call, _COMPONENTS_IN_WORDS.get(kind, f"a {kind}"), device, "the rest", graph.gpu)


class CudaProgram:
    """Each call sends a table of its arguments' and results' addresses, and replays its CUDA graphs."""

    def __init__(self, graph: CudaGraph, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        _require_one_device(graph)
        self._gpu, self._components = graph.gpu, graph.components
        self.plan = plan = CPU.compile(graph, inputs, outputs)
        self._preparations: list[Callable[[], None]] = []
        tf32 = {getattr(each, "precision", None) for each in graph.components} - {None} == {"tf32"}
        lowering = Lowering(graph, plan, tf32, self._preparations)

        given, returned = ([port for port in ports if port.array is None] for ports in (inputs, outputs))
        passed = [
            Matrix(*lowering.sizes_of(port.value), index, Space.ARGUMENT, is_bound=True)
            for index, port in enumerate([*given, *returned])
        ]
        self._arguments = passed[: len(given)]
        self._results = [(port.shape, x.dtype) for port, x in zip(returned, passed[len(given) :], strict=True)]
        self._table = np.zeros(2 * len(passed), np.int64)  # the addresses, and then room for as many floats
        self._sent_table = array.empty(self._gpu, self._table.shape, np.int64)

        work = lowering.program(inputs, outputs, [matrix.whole for matrix in passed])
        self._launches = launches = Launches(self._gpu, work, self._sent_table._address)
        self._recording = Recording(self._gpu, launches.commands, launches)
        self._locked = core.Locks(graph.call, [plan], self._components)

    def refresh(self) -> None:
        self._launches.refresh()

    def run(self, call: str, arguments: Sequence[Any], count: int = 1) -> tuple[DeviceArray, ...]:
        operands = [self._operand(call, *pair) for pair in zip(arguments, self._arguments, strict=True)]
        results = tuple(array.empty(self._gpu, shape, dtype) for shape, dtype in self._results)
        with self._locked:
            residency.refuse_under_host_locks(call, self._components)
            for prepare in self._preparations:
                prepare()
            if self._table.size:
                self._send_table([*operands, *results])
            for _ in range(count):
                self._recording.replay()
        return results

    def _operand(self, call: str, given: Any, matrix: Matrix) -> float | DeviceArray:
        if type(given) is float and (matrix.dtype, matrix.rows, matrix.width) == (FLOAT64, 1, 1):
            return given
        return array.to_device(call, "an argument", given, self._gpu, matrix.dtype)

    def _send_table(self, operands: Sequence[float | DeviceArray]) -> None:
        floats, first_float = self._table.view(FLOAT64), len(operands)
        for index, operand in enumerate(operands):
            if isinstance(operand, float):
                floats[first_float + index] = operand
                self._table[index] = self._sent_table._address + 8 * (first_float + index)
            else:
                self._table[index] = operand._address
        self._gpu.upload(self._sent_table._address, self._table)
