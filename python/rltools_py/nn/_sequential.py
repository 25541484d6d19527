"""Models."""

import math
import os
from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.random import default_rng

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._export import checkpoints, cpp
from rltools_py._export.records import Record
from rltools_py._native import core, native_dtype
from rltools_py._normalizer import RunningNormalizer
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.functions import setting
from rltools_py._trace.stand_in import as_traced
from rltools_py._trace.trace import Trace, active, refuse_in_a_trace
from rltools_py.nn import _exporting
from rltools_py.nn._layers import Dense, Orthogonal, Standardize
from rltools_py.nn._layers.base import MAX_LAYERS, Layer, checked_layers, from_plain, to_plain
from rltools_py.nn._parameters import Parameter, Trainable, memory_of, zero_grad
from rltools_py.nn._plan import Plan
from rltools_py.nn._selectors import Masks, Selection

PathLike = str | os.PathLike[str]


@saveable
class Sequential(Trainable):
    """Layers in a row, on inputs of width `input_dim`.

    A model with a GRU is recurrent: it takes sequences, `[steps, batch, input_dim]`, or one `step` at a time.
    """

    def __init__(self, input_dim: int, *layers: Layer, dtype: Any = "float32", seed: int | None = None) -> None:
        call = type(self).__name__
        refuse_in_a_trace(f"Making an {call}")
        self._input_dim = _checks.width(call, "input_dim", input_dim)
        self._dtype = _checks.dtype(call, dtype)
        self._seed = _seeds.resolve(call, seed)
        self._layers = checked_layers(call, layers)
        self._plan = plan = Plan(call, self._input_dim, layers)
        count = sum(math.prod(shape) for node in plan.nodes for shape in node.parameter_shapes.values())
        constants = sum(math.prod(shape) for node in plan.nodes for shape in node.constant_shapes.values())
        _checks.fits_in_memory(call, 4 * count * self._dtype.itemsize)
        self._store = core.Store(native_dtype(self._dtype), count, constants)
        self._locked = core.Locks(call, [], [self._store])
        self._lay_out()
        random = default_rng(_seeds.derive(self._seed, "weights"))
        for node in plan.nodes:
            node.layer._initialize(call, node, random)
        self._native = self._stepper = plan.program(self._store, self._dtype, core.ANY_SEQUENCES)
        if plan.state_dim:
            self._stepper = plan.program(self._store, self._dtype, core.ANY_ROWS)
        self._skips = Masks(self._parameters, by_layer=True)
        self._structure = [(n.kind, n.inputs, n.outputs, [columns for columns, _ in n.branches]) for n in plan.nodes]

    def _lay_out(self) -> None:
        self._parameters: dict[str, Parameter] = {}
        offset = 0
        for node in self._plan.nodes:
            for name, shape in node.parameter_shapes.items():
                parameter = Parameter(self._store, offset, shape, node.role, name.partition("_")[0], node.groups)
                self._parameters[f"{node.name}.{name}"] = parameter
                node.arrays[name] = parameter._view(self._store.values)
                offset += parameter._size
        self._constants: dict[str, Array] = {}
        for node in self._plan.nodes:
            for name, shape in node.constant_shapes.items():
                view = self._store.values[offset : offset + math.prod(shape)].reshape(shape)
                self._constants[f"{node.name}.{name}"] = node.arrays[name] = view
                offset += view.size

    @property
    def input_dim(self) -> int:
        """The width of a row of input."""
        return self._input_dim

    @property
    def output_dim(self) -> int:
        """The width of a row of output."""
        return self._plan.chain[-1].outputs

    @property
    def state_dim(self) -> int:
        """The width of a row of state: all GRUs' side by side. 0 if the model is not recurrent."""
        return self._plan.state_dim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its parameters and results."""
        return self._dtype

    def __call__(
        self, x: ArrayLike, out: Array | None = None, *, state: ArrayLike | None = None, reset: ArrayLike | None = None
    ) -> Array:
        """Inference on `[input_dim]` or `[..., input_dim]`. It leaves the last `forward` as it is.

        A recurrent model starts from `state`, `[batch, state_dim]`, or from 0, and from 0 again before each
        step that `reset`, `[steps, batch]`, marks.
        """
        if active.trace:
            if out is not None:
                raise TypeError("jit: a model's call cannot be traced with out=.")
            return self._traced(active.trace, "Sequential", x, state, reset, is_step=False)[0]
        return self._native.evaluate("Sequential", x, out, state, reset)

    def _traced(self, trace: Trace, call: str, x: Any, state: Any, reset: Any, is_step: bool) -> Any:
        trace.use(self._store, self._dtype)
        return self._plan.emit_call(trace, call, x, state, reset, is_step)

    def step(
        self, x: ArrayLike, state: ArrayLike | None = None, *, reset: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """One time step for each row of `x`; returns `(output, next state)`."""
        if active.trace:
            return self._traced(active.trace, "Sequential.step", x, state, reset, is_step=True)
        return self._stepper.step("Sequential.step", x, state, reset)

    def forward(self, x: ArrayLike, *, state: ArrayLike | None = None, reset: ArrayLike | None = None) -> Array:
        """As a call, but keeps what `backward` needs, a copy of `x` included."""
        return self._native.forward("Sequential.forward", x, state, reset)

    @overload
    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: Literal[True]
    ) -> Array: ...

    @overload
    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: bool = False
    ) -> Array | None: ...

    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: bool = False
    ) -> Array | None:
        """Add the last `forward`'s gradients to the parameters'. `d_output` has the shape of its result.

        `skip` leaves out the gradients of the layers that it selects, and all work that nothing else needs.
        Returns the gradient of the input if `input_gradient` is set.
        """
        call = "Sequential.backward"
        skipped = None if skip is None else self._skips.flags(call, "skip", skip)
        return self._native.backward(call, d_output, skipped, input_gradient)

    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        zero_grad("Sequential.zero_grad", self._store)

    def copy_from(self, other: "Sequential", tau: float = 1.0) -> None:
        """Set each value to `tau * other + (1 - tau) * self`. The layers' sizes must match; groups need not."""
        call = "Sequential.copy_from"
        self._require_alike(call, "other", other)
        trace = active.trace
        if trace is None:
            return self._store.copy_from(call, other._store, tau)
        share = setting(trace, call, "tau", tau, 0, 1)
        trace.effect("copy_from", [share], 0, lambda graph, x: graph.copy_from(x[0], self._store, other._store))
        trace.overwrite(self._store.values)

    def _require_alike(self, call: str, name: str, other: object) -> None:
        if not isinstance(other, Sequential):
            raise _checks.wrong_type(call, name, other, "an nn.Sequential")
        if other._structure != self._structure or other._dtype != self._dtype:
            raise ValueError(f"{call}: {name} is {other!r}, expected the sizes and dtype of {self!r}.")

    def parameters(self) -> dict[str, Parameter]:
        """`{"0.weights": ..., "0.biases": ..., "1.weights": ...}`."""
        return dict(self._parameters)

    def statistics(self) -> dict[str, Array]:
        """Views of each `Standardize` layer's constants: `{"0.mean": ..., "0.precision": ..., "0.clip": ...}`."""
        return {name: as_traced(array.view()) for name, array in self._constants.items()}

    def set_statistics(self, normalizer: RunningNormalizer, layer: str | None = None) -> None:
        """Make a `Standardize` layer do what the normalizer does now. `layer`, such as "0", picks one of several."""
        call = "Sequential.set_statistics"
        nodes = {node.name: node for node in self._plan.nodes if isinstance(node.layer, Standardize)}
        if not nodes:
            raise ValueError(f"{call}: the model has no Standardize layer.")
        name = next(iter(nodes)) if layer is None and len(nodes) == 1 else _checks.choice(call, "layer", layer, nodes)
        constants = RunningNormalizer._constants(call, normalizer, nodes[name].inputs)
        with self._locked, uninterrupted():
            self._store.mark_changed()
            for key, values in constants.items():
                nodes[name].arrays[key][...] = values

    def _records(self, call: str, normalizer: RunningNormalizer | None = None) -> list[Record]:
        with self._locked:
            return _exporting.records(call, self._plan, self._dtype, normalizer)

    def to_torch(self) -> Any:
        """A `torch.nn.Module` on the same values and gradients. No `zero_grad` of torch's cuts the link."""
        return _exporting.torch_module(self._plan, self._parameters)

    def export_cpp(
        self,
        path: PathLike,
        *,
        normalizer: RunningNormalizer | None = None,
        namespace: str = "rl_tools::checkpoint::actor",
        sequence_length: int = 1,
    ) -> None:
        """Write rl-tools' C++ checkpoint, with the groups, and with `normalizer` in front. It needs a compiler.

        `sequence_length` is that of `evaluate`. `evaluate_step` keeps a GRU's state until `reset`, as `step` does.
        """
        cpp.write(self._records(cpp.CALL, normalizer), self._input_dim, self._dtype, path, namespace, sequence_length)

    def export_onnx(self, path: PathLike, *, normalizer: RunningNormalizer | None = None) -> None:
        """Write ONNX: "input" to "output" with a free batch axis, and "state" to "next_state" if recurrent."""
        with self._locked:
            _exporting.write_onnx(self._plan, self._dtype, path, normalizer)

    def save_rl_tools(
        self, path: PathLike, *, group: str = "actor", normalizer: RunningNormalizer | None = None
    ) -> None:
        """Write rl-tools' checkpoint, with `normalizer` in front: HDF5 if `path` ends in .h5 or .hdf5, else tar."""
        call = "Sequential.save_rl_tools"
        checkpoints.write(call, self._records(call, normalizer), self._input_dim, self._dtype, path, group)

    def to_json(self) -> str:
        """The parameters and gradients, laid out as by rl-tools' `nn_analytics`. NaN and infinity are null."""
        with self._locked:
            return _exporting.analytics(self._plan, self._parameters)

    def _settings(self) -> dict[str, Any]:
        layers = [*map(to_plain, self._layers)]
        return {"input_dim": self._input_dim, "layers": layers, "dtype": self._dtype.name, "seed": self._seed}

    def _construct(self, settings: dict[str, Any]) -> None:
        layers = map(from_plain, settings["layers"])
        Sequential.__init__(self, settings["input_dim"], *layers, dtype=settings["dtype"], seed=settings["seed"])

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        inputs = _checks.width("a model", "input_dim", settings["input_dim"])
        for node in Plan("a model", inputs, [*map(from_plain, settings["layers"])]).nodes:
            own = node.parameter_shapes | node.constant_shapes
            require_shapes(shapes, {f"{node.name}.{name}": shape for name, shape in own.items()})

    def _kind(self) -> Any:
        return [
            f"{n.kind} {n.inputs} {n.outputs} {n.activation}" + "".join(f" {c.start}" for c, _ in n.branches)
            for n in self._plan.nodes
        ]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return memory_of(self._parameters) | self._constants

    def _loading(self) -> None:
        self._store.mark_changed()

    @property
    def flat_gradients(self) -> Array:
        """One flat view of all the gradients, as for reducing them between processes."""
        return as_traced(self._store.gradients)

    def _state_locks(self) -> list[Any]:
        return [self._store]

    def __repr__(self) -> str:
        head = f"{type(self).__name__}({self._input_dim} -> {self.output_dim}, {self._dtype.name}"
        lines = ("  " * (1 + node.name.count(".") // 2) + str(node) for node in self._plan.nodes)
        return "\n".join([f"{head}, {len(self._store.gradients):,} parameters)", *lines])


@saveable
class MLP(Sequential):
    """Dense layers of the `hidden` widths, with `activation`, and then one of `output_dim`.

    `init` is the hidden layers' and `output_init` the last one's, which follows `init` unless it is given.
    """

    def __init__(
        self,
        input_dim: int,
        hidden: Iterable[int],
        output_dim: int,
        activation: str = "relu",
        *,
        output_activation: str = "identity",
        init: Orthogonal | str | None = None,
        output_init: Orthogonal | str | None = None,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        if isinstance(hidden, str | bytes) or not isinstance(hidden, Iterable) or getattr(hidden, "ndim", 1) != 1:
            raise _checks.wrong_type("MLP", "hidden", hidden, "a list of widths, such as [64, 64]")
        Dense(1, activation, init=init)  # checks these two even if there is no hidden layer
        layers = [
            Dense(_checks.width("MLP", f"hidden[{index}]", width), activation, init=init)
            for index, width in zip(range(MAX_LAYERS), hidden, strict=False)
        ]
        last = Dense(_checks.width("MLP", "output_dim", output_dim), output_activation, init=output_init or init)
        super().__init__(input_dim, *layers, last, dtype=dtype, seed=seed)
