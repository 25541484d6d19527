"""The body of a loop or a branch, which is traced into a program of its own."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.scope import Scope
from rltools_py._trace.trace import Trace
from rltools_py._trace.tracer import Tracer


class Block:
    """Its program takes the `inputs`, and then the values that it has captured from the scope around it."""

    def __init__(self, trace: Trace, call: str, loop: int | None = None) -> None:
        self._trace, self.scope = trace, Scope(trace.scope, trace.count, call, loop)
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.written: list[Tracer] = []  # arrays from outside, which are as before once it has been traced

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Components' views are read anew inside it, and again after it."""
        trace, outer = self._trace, self._trace.scope
        trace.scope, trace.effects = self.scope, trace.effects + 1
        try:
            yield
        finally:
            trace.scope, trace.effects = outer, trace.effects + 1
            trace.hidden.update(range(self.scope.start, trace.count))
            for x, before in self.scope.outer_arrays.values():
                _restore(x, before)
                self.written.append(x)
            self.scope.outer_arrays.clear()

    def used_values(self) -> set[int]:
        return {*self.outputs, *(value for op in self.scope.ops for value in op.inputs)}

    def attach(self) -> list[int]:
        """Call it where its op is emitted. Returns what that op takes after the body's own inputs."""
        self.captured = sorted(value for value in self.used_values() if value < self.scope.start)
        self.scope.entering += [(value, value) for value in self.captured]
        labels = self._trace.labels
        read = [self._trace.memory(view, labels[value].partition("[")[0]) for value, view in self.scope.views.items()]
        return [*self.captured, *read]

    def finish(self) -> None:
        """Call it after its op has been emitted."""
        for view in self.scope.overwritten:
            self._trace.overwrite(view)
        self.written = []  # the trace keeps the block, and must keep no tracer

    def lower(self) -> tuple[core.Program, list[int]]:
        """Its program, and the values there that are components' memory."""
        scope, outer, device = self.scope, self.scope.parent, self._trace.device
        assert outer is not None
        if scope.loop is None and not device.supports("branches"):
            raise ValueError(f"{scope.call}: it cannot run on {device}. Use np.where, or rlt.scan.")
        graph = device.graph(self._trace.call)
        scope.lowered |= {value: graph.input(*outer.graph.type(outer.lowered[value])) for value in self.captured}
        self._trace.lower(scope, graph)
        inputs, outputs = (
            [Port(scope.lowered[v]) for v in each] for each in (self.inputs + self.captured, self.outputs)
        )
        program = CPU.compile(graph, inputs, outputs)
        vars(program).update(graph=graph, labels=labels_of(self._trace, scope, self.inputs + self.captured))
        return program, [scope.lowered[value] for value in scope.views]


def labels_of(trace: Trace, scope: Scope, inputs: list[int]) -> dict[int, str]:
    """The names of a lowered scope's values in `explain`."""
    labels = {scope.lowered[value]: trace.labels[value] for value in scope.views}
    return labels | {scope.lowered[value]: f"argument{index}" for index, value in enumerate(inputs)}


def unroll_or_refuse(scope: Scope, reason: str) -> None:
    """Has the function traced again, with every turn of that scope's loop, if it has a fixed length."""
    if scope.loop is None:
        raise ValueError(f"{scope.call}: {reason}.")
    raise core.NeedsUnrolling(scope.loop)


def _restore(x: Tracer, before: dict[str, Any]) -> None:
    writes = x.version + 1  # so that its views are read again
    vars(x).clear()
    vars(x).update(before)
    x.writes = writes
    x.value = x._value
