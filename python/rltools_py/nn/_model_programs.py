"""A model's native programs, for calls outside `jit`."""

from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices.cpu import CPU
from rltools_py._native import core
from rltools_py._trace.operands import ports
from rltools_py._trace.trace import UINT8, Trace
from rltools_py.nn._architecture import Architecture


def bytes_of(array: Array) -> Array | None:
    """The array as uint8, if it is that or bool."""
    return array.view(UINT8) if array.dtype in (UINT8, bool) else None


class ModelPrograms:
    """There is a program for training or not, for floats or bytes, and for sequences or a step. They take flat rows.

    Each is made when it is first needed. The one that ran the last `forward` keeps what `backward` needs.
    """

    def __init__(self, architecture: Architecture, dtype: np.dtype[Any]) -> None:
        self._architecture, self._dtype = architecture, dtype
        self._known: dict[tuple[bool, bool, bool], core.Model] = {}
        self._plain = self._taped = self._program(False, False, False)
        self._is_flat = len(architecture.input_shape) == len(architecture.output_shape) == 1
        self._has_one_form = self._is_flat and not architecture.differs_in_training

    def _program(self, training: bool, on_bytes: bool, is_step: bool) -> core.Model:
        key = (
            training and self._architecture.differs_in_training,
            on_bytes,
            is_step and self._architecture.state_dim > 0,
        )
        return self._known.get(key) or self._known.setdefault(key, self._compiled(*key))

    def _compiled(self, training: bool, on_bytes: bool, is_step: bool) -> core.Model:
        architecture, trace = self._architecture, Trace(self._dtype)
        architecture.use(trace)
        x, state, reset = architecture.declare_inputs(
            trace, core.ANY_ROWS if is_step else core.ANY_SEQUENCES, UINT8 if on_bytes else None
        )
        floats = x.astype(float).promoted()
        outputs, next_state = architecture.emit(floats, state, reset, training)
        parameters = []
        for layer, node in enumerate(node for node in architecture.distinct_nodes() if node.parameter_shapes):
            parameters += [
                (trace.memory(node.arrays[name]), layer, node.gradient(name)) for name in node.parameter_shapes
            ]
        inference = trace.compile(CPU, ports(x, state, reset), ports(outputs, next_state))
        listed = [(trace.scope.lowered[value], layer, gradient) for value, layer, gradient in parameters]
        return core.Model(inference, trace.scope.lowered[floats.value], listed)

    def flat(self, call: str, name: str, images: Any) -> Array:
        """A shaped input as flat rows. Bytes stay bytes."""
        given = _checks.array(call, name, images)
        rows = given.reshape(*self._architecture.leading(call, name, given.shape), self._architecture.inputs)
        return rows if (as_bytes := bytes_of(rows)) is None else as_bytes

    def _prepared(self, call: str, x: Any, training: Any, is_step: bool) -> tuple[core.Model, Any]:
        training = _checks.flag(call, "training", training)
        if self._is_flat:
            return self._program(training, False, is_step), x
        rows = self.flat(call, "x", x)
        if self._architecture.state_dim and not is_step and rows.ndim != 3:
            shape = self._architecture.input_shape
            expected = ", ".join(map(str, shape))
            raise ValueError(
                f"{call}: x has shape {rows.shape[:-1] + shape}, expected (steps, batch, {expected}), "
                "since the model is recurrent. For one step, call step."
            )
        return self._program(training, rows.dtype == UINT8, is_step), rows

    def _shaped(self, outputs: Array) -> Array:
        return outputs if self._is_flat else outputs.reshape(*outputs.shape[:-1], *self._architecture.output_shape)

    def evaluate(self, call: str, x: Any, out: Any, state: Any, reset: Any, training: Any) -> Array:
        if training is False and self._is_flat:
            return self._plain.evaluate(call, x, out, state, reset)
        program, rows = self._prepared(call, x, training, False)
        if len(self._architecture.output_shape) == 1:
            return program.evaluate(call, rows, out, state, reset)
        if out is not None:
            raise ValueError(f"{call}: out was given, expected None: the model's outputs are images.")
        return self._shaped(program.evaluate(call, rows, None, state, reset))

    def step(self, call: str, x: Any, state: Any, reset: Any, training: Any) -> tuple[Array, Array]:
        program, rows = self._prepared(call, x, training, True)
        outputs, next_state = program.step(call, rows, state, reset)
        return self._shaped(outputs), next_state

    def forward(self, call: str, x: Any, state: Any, reset: Any, training: Any) -> Array:
        if training is True and self._has_one_form:
            return self._plain.forward(call, x, state, reset)
        program, rows = self._prepared(call, x, training, False)
        before = program.forwards
        try:
            return self._shaped(program.forward(call, rows, state, reset))
        finally:  # Ctrl-C may come just as the pass is complete
            if program.forwards != before:
                self._taped = program

    def backward(self, call: str, d_output: Any, skipped: bytes | None, input_gradient: Any) -> Array | None:
        if self._is_flat:
            return self._taped.backward(call, d_output, skipped, input_gradient)
        if len(shape := self._architecture.output_shape) > 1:
            given = _checks.array(call, "d_output", d_output)
            if given.shape[-len(shape) :] != shape:
                raise ValueError(f"{call}: d_output has shape {given.shape}, expected it to end in {shape}.")
            d_output = given.reshape(*given.shape[: -len(shape)], self._architecture.chain[-1].outputs)
        d_input = self._taped.backward(call, d_output, skipped, input_gradient)
        return None if d_input is None else d_input.reshape(*d_input.shape[:-1], *self._architecture.input_shape)

    @property
    def forwards(self) -> int:
        """How many forward passes have completed."""
        return sum(program.forwards for program in [*self._known.values()])

    @property
    def backwards(self) -> int:
        return sum(program.backwards for program in [*self._known.values()])
