"""A program on a GPU: the CPU's own plan of it, lowered to launches and recorded as a CUDA graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rltools_py._devices import array, residency
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cpu import CPU
from rltools_py._devices.cuda import effects, environments, generators, layers, optimizers, replay  # noqa: F401, rules
from rltools_py._devices.cuda.gpu import Recording
from rltools_py._devices.cuda.graph import CudaGraph
from rltools_py._devices.cuda.instructions import Instruction, Matrix, Slot, Space, Work
from rltools_py._devices.cuda.launches import Launches, TiledStage
from rltools_py._devices.cuda.ops import FLOAT64, RULES, Emitter, PlannedOp
from rltools_py._devices.interface import Port, mixed_devices
from rltools_py._native import core, numpy_dtype

_OPS_IN_WORDS = {"gru": "a GRU", "lstm": "an LSTM", "decode": "an array of a dtype that programs lack"}
_COMPONENTS_IN_WORDS = {"Store": "a model or a variable", "Generator": "a Random, or a policy's stream"}


class _Lowering:
    """A plan's stages as work for the GPU. `ports` has the matrices of its inputs and outputs."""

    def __init__(self, graph: CudaGraph, plan: core.Program, ports: Mapping[int, Matrix]) -> None:
        self._graph, self._plan = graph, plan
        self._slots = {value: matrix.whole for value, matrix in ports.items()}

    def parts(self) -> Iterator[Work | TiledStage]:
        graph, stages = self._graph, self._plan.stages()
        trains = any(name.endswith("_weights") for *_, ops in stages for name, *_ in ops)
        tf32 = {getattr(each, "precision", None) for each in graph.components} - {None} == {"tf32"}
        for rows, _, listed in stages:
            emit = Emitter(graph, graph.count(rows), trains=trains, tf32=tf32)
            for op in optimizers.fused([self._op(emit, *each) for each in listed]):
                RULES[op.name](emit, op)
                if rows == 1:
                    yield from (*emit.before, *emit.work, *emit.after)
                    emit.before, emit.work, emit.after = [], [], []
            if rows > 1:
                yield from (*emit.before, TiledStage(emit.rows, emit.work, emit.after))

    def _op(
        self, emit: Emitter, name: str, inputs: list[int], outputs: list[int], attributes: Any, source_line: str
    ) -> PlannedOp:
        if name not in RULES:
            raise emit.refuse(_OPS_IN_WORDS.get(name.partition("_")[0], f"the op {name}"))
        reads, writes = ([self._slot(emit, value) for value in values] for values in (inputs, outputs))
        return PlannedOp(name, reads, writes, attributes, source_line)

    def _slot(self, emit: Emitter, value: int) -> Slot:
        if value not in self._slots:
            sizes, address = _sizes_of(self._graph, self._plan, value), self._plan.describe(value)[3]
            self._slots[value] = self._fixed(emit, *sizes, address) if address else emit.matrix(*sizes)
        return self._slots[value]

    def _fixed(self, emit: Emitter, dtype: np.dtype[Any], rows: int, width: int, address: int) -> Slot:
        """A component's device buffer, or else a copy of the host's numbers."""
        numbers = core.bytes_at(self._plan, address, rows * width * dtype.itemsize).view(dtype)
        buffer = residency.find_device_view(numbers)
        if buffer is None:
            return emit.constant(numbers, dtype, rows)
        return Matrix(dtype, rows, width, buffer._address, owner=buffer).whole


def _sizes_of(graph: CudaGraph, plan: core.Program, value: int) -> tuple[np.dtype[Any], int, int]:
    dtype, rows, width, _ = plan.describe(value)
    return numpy_dtype(dtype), graph.count(rows), width


def _require_one_device(graph: CudaGraph) -> None:
    for component in graph.components:
        device, kind = residency.device_of(component), type(component).__name__
        if device is not graph.gpu and not (graph.borrows and device is CPU):
            raise mixed_devices(graph.call, _COMPONENTS_IN_WORDS.get(kind, f"a {kind}"), device, "the rest", graph.gpu)


class CudaProgram:
    """Each call sends a table of its arguments' and results' addresses, and replays one CUDA graph.

    In a loop, an output whose array is also an input's is carried from one step to the next.
    """

    def __init__(self, graph: CudaGraph, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        _require_one_device(graph)
        self._gpu, self._components = graph.gpu, graph.components
        self.plan = plan = CPU.compile(graph, inputs, outputs)
        outputs = [port._replace(value=value) for port, value in zip(outputs, plan.outputs, strict=True)]

        passed = [port for port in (*inputs, *outputs) if port.array is None]
        matrices = {
            port.value: Matrix(*_sizes_of(graph, plan, port.value), index, Space.ARGUMENT, is_bound=True)
            for index, port in enumerate(passed)
        }
        self._arguments = [matrices[port.value] for port in inputs if port.array is None]
        self._results = [(port.shape, matrices[port.value].dtype) for port in outputs if port.array is None]
        self._table = np.zeros(2 * len(passed), np.int64)  # the addresses, and then room for as many floats
        self._sent_table = array.empty(self._gpu, self._table.shape, np.int64)
        matrices |= {port.value: self._bound(graph, port) for port in (*inputs, *outputs) if port.array is not None}

        read, carries = {port.array._address for port in inputs if port.array is not None}, []
        for port in outputs:
            if port.array is not None and port.array._address in read:
                kept, matrices[port.value] = matrices[port.value], Matrix(*_sizes_of(graph, plan, port.value))
                carries.append(Instruction("copy", (matrices[port.value].whole, kept.whole), graph.rows, False))

        parts = list(_Lowering(graph, plan, matrices).parts())
        tiled = [part for part in parts if isinstance(part, TiledStage)]
        if carries:
            tiled[-1].work.extend(carries)
        start = parts.index(tiled[0]) if tiled and graph.steps is not None else len(parts)
        launches = Launches(self._gpu, parts[:start], parts[start:], graph.steps or 0, self._sent_table._address)
        self._launches, self._recording = launches, Recording(self._gpu, launches.commands, launches)
        self._locked = core.Locks(graph.call, [plan], self._components)

    def _bound(self, graph: CudaGraph, port: Port) -> Matrix:
        assert port.array is not None
        dtype, rows, width = _sizes_of(graph, self.plan, port.value)
        step_bytes = rows * width * dtype.itemsize if port.per_step else 0
        return Matrix(dtype, rows, width, port.array._address, step_bytes=step_bytes, owner=port.array, is_bound=True)

    def refresh(self) -> None:
        self._launches.refresh()

    def run(self, call: str, arguments: Sequence[Any], count: int = 1) -> tuple[DeviceArray, ...]:
        operands = [self._operand(call, *pair) for pair in zip(arguments, self._arguments, strict=True)]
        results = tuple(array.empty(self._gpu, shape, dtype) for shape, dtype in self._results)
        with self._locked:
            residency.refuse_under_host_locks(call, self._components)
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
