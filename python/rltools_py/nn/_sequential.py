"""Models."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.random import default_rng

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._export import checkpoints, cpp
from rltools_py._export.records import Record
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._saving.component import Component, Peek, Pieces, Shapes, require_shapes, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.operands import as_traced
from rltools_py._trace.trace import Trace, refuse_in_a_trace
from rltools_py._trace.tracer import Shape
from rltools_py._types import DTypeLike, PathLike, TorchModule
from rltools_py.nn import _exporting
from rltools_py.nn._architecture import Architecture
from rltools_py.nn._copying import Copier
from rltools_py.nn._layers import Dense, Orthogonal, Standardize
from rltools_py.nn._layers.base import MAX_LAYERS, Layer, Shareable, checked_layers, from_plain, shown, to_plain
from rltools_py.nn._layers.elementwise import Activation, Dropout, Flatten
from rltools_py.nn._layers.norms import BatchNorm, LayerNorm
from rltools_py.nn._layers.shared import Shared
from rltools_py.nn._model_programs import ModelPrograms
from rltools_py.nn._parameters import Parameter, Trainable, memory_of, parameter_of
from rltools_py.nn._selectors import Selection, SelectionFlags

_PRECISIONS = ("bfloat16", "tf32")
_NORMS = {"layer": LayerNorm, "batch": BatchNorm}


@saveable
class Sequential(Trainable, Shareable):
    """A model of layers in a row.

    A model with a GRU or an LSTM is recurrent. It takes sequences, `[steps, batch, input_dim]`, or one `step` at a
    time.

    Args:
        input_dim: The width of an input, or a shape: `(channels, height, width)` for images, or `(tokens, width)`.
        *layers: A layer may be another model, whose parameters the two then share.
        precision: With "bfloat16", matrix products round their operands to that, and sum in float32. All that is stored
            stays float32. "tf32" is for GPUs, and is float32 on a CPU.
        dtype: "float32" or "float64".
        seed: Sets the first weights, and the dropout.
    """

    def __init__(
        self,
        input_dim: int | Shape,
        *layers: "Layer | Sequential",
        precision: str | None = None,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        call = type(self).__name__
        refuse_in_a_trace(f"Making an {call}")
        shape = _checks.shape(call, "input_dim", input_dim)
        self._dtype = _checks.dtype(call, dtype)
        self._precision = None if precision is None else _checks.choice(call, "precision", precision, _PRECISIONS)
        if self._precision and self._dtype != np.float32:
            raise _checks.wrong_value(call, "precision", precision, "None for a float64 model")
        self._seed = _seeds.resolve(call, seed)
        self._layers = checked_layers(call, layers)
        self._architecture = architecture = Architecture(call, shape, self._layers)
        if any(node.kind == "conv2d" for node in architecture.own_nodes):
            _checks.warn_if_channels_last(call, "input_dim", shape)
        drops = any(node.kind == "dropout" for node in architecture.own_nodes)
        self._stream = Generator(_seeds.derive(self._seed, "dropout")) if drops else None
        stream = self._stream._native if self._stream else None
        self._store = architecture.allocate(call, self._dtype, stream, self._precision == "bfloat16")
        vars(self._store)["precision"] = self._precision or "float32"  # for an accelerator's products
        streams = dict.fromkeys(node.memory.stream for node in architecture.nodes if node.memory.stream)
        self._locks: list[core.Lock] = [*architecture.stores, *streams]
        self._locked = host_locks(call, [], self._locks)
        random = default_rng(_seeds.derive(self._seed, "weights"))
        for node in architecture.own_nodes:
            node.layer._initialize(call, node, random)
        self._parameters = {
            f"{node.name}.{name}": parameter_of(node, name)
            for node in architecture.distinct_nodes()
            for name in node.parameter_shapes
        }
        self._programs, self._copier = ModelPrograms(architecture, self._dtype), Copier([self])
        self._skips = SelectionFlags(self._parameters, by_layer=True)

    def _as_layer(self) -> Layer:
        return Shared(self)

    @property
    def input_dim(self) -> int | tuple[int, ...]:
        """The width of a row of input, or the shape of an image."""
        return shown(self._architecture.input_shape)

    @property
    def output_dim(self) -> int | tuple[int, ...]:
        """The width of a row of output, or the shape of an image."""
        return shown(self._architecture.output_shape)

    @property
    def precision(self) -> str | None:
        """As it was given."""
        return self._precision

    @property
    def state_dim(self) -> int:
        """The width of a row of state: all recurrent layers' side by side. 0 if the model is not recurrent."""
        return self._architecture.state_dim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its parameters and results."""
        return self._dtype

    def _emit_call(self, trace: Trace, x: ArrayLike, state: Any, reset: Any, training: bool) -> Any:
        return self._architecture.emit_call(trace, "Sequential", x, state, reset, False, training)[0]

    def _emit_step(self, trace: Trace, x: ArrayLike, state: Any, reset: Any, training: bool) -> Any:
        return self._architecture.emit_call(trace, "Sequential.step", x, state, reset, True, training)

    @traced_as(_emit_call, array="x")
    def __call__(
        self,
        x: ArrayLike,
        out: Array | None = None,
        *,
        state: ArrayLike | None = None,
        reset: ArrayLike | None = None,
        training: bool = False,
    ) -> Array:
        """Runs the model. It leaves what the last `forward` kept as it is.

        Args:
            x: `[input_dim]` or `[..., input_dim]`. A recurrent model takes `[steps, batch, input_dim]`.
            out: An array to write the result to.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            `[..., output_dim]`.
        """
        return self._programs.evaluate("Sequential", x, out, state, reset, training)

    @traced_as(_emit_step, array="x")
    def step(
        self, x: ArrayLike, state: ArrayLike | None = None, *, reset: ArrayLike | None = None, training: bool = False
    ) -> tuple[Array, Array]:
        """Runs a recurrent model for one time step.

        Args:
            x: `[batch, input_dim]`.
            state: `[batch, state_dim]`. By default it is 0.
            reset: `[batch]` bools: the rows whose state goes back to 0 first.
            training: Whether to use dropout and batch statistics.

        Returns:
            `(output, next state)`, which are `[batch, output_dim]` and `[batch, state_dim]`.
        """
        return self._programs.step("Sequential.step", x, state, reset, training)

    def forward(
        self, x: ArrayLike, *, state: ArrayLike | None = None, reset: ArrayLike | None = None, training: bool = True
    ) -> Array:
        """Runs the model, and keeps what `backward` needs, which includes a copy of `x`.

        Args:
            x: As for a call.
            state: For a recurrent model, `[batch, state_dim]`: its state before the first step. By default that is 0.
            reset: For a recurrent model, `[steps, batch]` bools: the steps before which its state goes back to 0.
            training: Whether to use dropout and batch statistics.

        Returns:
            `[..., output_dim]`.
        """
        self._require_the_cpu("Sequential.forward")
        return self._programs.forward("Sequential.forward", x, state, reset, training)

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
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            d_output: The loss's gradient by that call's result, in its shape.
            skip: A selector of whole layers. Their gradients are left out, and so is all work that nothing else needs.
            input_gradient: Also works out the gradient by the input.

        Returns:
            That gradient, in the shape of the input, or else None.
        """
        call = "Sequential.backward"
        skipped = None if skip is None else self._skips.flags(call, "skip", skip)
        return self._programs.backward(call, d_output, skipped, input_gradient)

    def copy_from(self, other: "Sequential", tau: float = 1.0, *, select: Selection | None = None) -> None:
        """Sets each parameter and statistic to `tau * other + (1 - tau) * self`, as for a target network.

        Args:
            other: A model whose layers have the same sizes.
            tau: The share of the way to go. With 1, it is a plain copy.
            select: A selector. Only the parameters that it picks then follow, and only they must match. Statistics
                follow in the layers that it picks whole.
        """
        if not isinstance(other, Sequential):
            raise _checks.wrong_type("Sequential.copy_from", "other", other, "an nn.Sequential")
        self._copier("Sequential.copy_from", other, (other,), tau, select)

    def parameters(self) -> dict[str, Parameter]:
        """Each `Parameter` by its name, such as "0.weights", "0.biases" and "1.weights"."""
        return dict(self._parameters)

    def statistics(self) -> dict[str, Array]:
        """Views of the numbers that no optimizer changes.

        A `Standardize` layer has "0.mean", "0.precision" and "0.clip"; a `BatchNorm`, "running_mean" and "running_var".
        """
        return {
            f"{node.name}.{name}": as_traced(node.arrays[name].view())
            for node in self._architecture.distinct_nodes()
            for name in node.constant_shapes
        }

    def set_statistics(self, normalizer: RunningNormalizer, layer: str | None = None) -> None:
        """Makes a `Standardize` layer do what a normalizer does now.

        Args:
            normalizer: A `RunningNormalizer` of the layer's width.
            layer: Picks one of several such layers by its name, such as "0".
        """
        call = "Sequential.set_statistics"
        nodes = {node.name: node for node in self._architecture.nodes if isinstance(node.layer, Standardize)}
        if not nodes:
            raise ValueError(f"{call}: the model has no Standardize layer.")
        name = next(iter(nodes)) if layer is None and len(nodes) == 1 else _checks.choice(call, "layer", layer, nodes)
        constants = RunningNormalizer._constants(call, normalizer, nodes[name].inputs)
        with self._locked, uninterrupted():
            nodes[name].memory.store.mark_changed()
            for key, values in constants.items():
                nodes[name].arrays[key][...] = values

    def _records(self, call: str, normalizer: RunningNormalizer | None = None) -> list[Record]:
        with self._locked:
            return _exporting.records(call, self._architecture, self._dtype, normalizer)

    def to_torch(self) -> TorchModule:
        """A `torch.nn.Module` on the same values, gradients and statistics. No `zero_grad` of torch's cuts the link.

        Like any new module, it is in training mode.
        """
        self._require_the_cpu("Sequential.to_torch")
        return _exporting.torch_module(self._architecture)

    def export_cpp(
        self,
        path: PathLike,
        *,
        normalizer: RunningNormalizer | None = None,
        namespace: str = "rl_tools::checkpoint::actor",
        sequence_length: int = 1,
    ) -> None:
        """Writes rl-tools' C++ checkpoint, with the groups. It needs a compiler.

        In C++, `evaluate_step` keeps a GRU's state until `reset`, as `step` does here.

        Args:
            path: The header to write.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
            namespace: The C++ namespace of the model.
            sequence_length: The steps that rl-tools' `evaluate` takes at once.
        """
        call = "Sequential.export_cpp"
        records = self._records(call, normalizer)
        cpp.write(call, records, self._architecture.input_shape, self._dtype, path, namespace, sequence_length)

    def export_onnx(self, path: PathLike, *, normalizer: RunningNormalizer | None = None) -> None:
        """Writes the model as ONNX. It needs the `onnx` extra.

        The graph maps "input" to "output", with a batch of any size. A recurrent one also maps "state" to "next_state".

        Args:
            path: The file to write.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
        """
        with self._locked:
            _exporting.write_onnx("Sequential.export_onnx", self._architecture, self._dtype, path, normalizer)

    def save_rl_tools(
        self, path: PathLike, *, group: str = "actor", normalizer: RunningNormalizer | None = None
    ) -> None:
        """Writes rl-tools' own kind of checkpoint.

        Args:
            path: The file. It is HDF5 if this ends in .h5 or .hdf5, and else tar.
            group: The group in the file that holds the model.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
        """
        call = "Sequential.save_rl_tools"
        checkpoints.write(
            call, self._records(call, normalizer), self._architecture.input_shape, self._dtype, path, group
        )

    def to_json(self) -> str:
        """The parameters and gradients, laid out as by rl-tools' `nn_analytics`. NaN and infinity are null."""
        with self._locked:
            return _exporting.analytics(self._architecture)

    def _settings(self) -> dict[str, Any]:
        layers, precision = [*map(to_plain, self._layers)], {"precision": self._precision} if self._precision else {}
        return {
            "input_dim": self.input_dim,
            "layers": layers,
            "dtype": self._dtype.name,
            "seed": self._seed,
        } | precision

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {"dtype": settings["dtype"], "seed": settings["seed"], "precision": settings.get("precision")}
        Sequential.__init__(self, settings["input_dim"], *map(from_plain, settings["layers"]), **options)

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        inputs = _checks.shape("a model", "input_dim", settings["input_dim"])
        for node in Architecture("a model", inputs, [*map(from_plain, settings["layers"])]).own_nodes:
            own = node.parameter_shapes | node.constant_shapes
            require_shapes(shapes, {f"{node.name}.{name}": shape for name, shape in own.items()})

    def _kind(self) -> Any:
        return [
            f"{n.kind} {shown(n.input_shape)} {shown(n.output_shape)} {n.activation} {n.detail}".rstrip()
            + "".join(f" {c.start}" for c, _ in n.branches)
            for n in self._architecture.nodes
        ]

    def _members(self) -> dict[str, Component]:
        return {node.name: node.layer.model for node in self._architecture.own_nodes if isinstance(node.layer, Shared)}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        own = {name: parameter for name, parameter in self._parameters.items() if parameter._store is self._store}
        constants = {
            f"{n.name}.{name}": n.arrays[name] for n in self._architecture.own_nodes for name in n.constant_shapes
        }
        stream = self._stream._memory(incoming) if self._stream else {}
        return memory_of(own) | constants | {f"dropout.{name}": array for name, array in stream.items()}

    def _loading(self) -> None:
        self._store.mark_changed()

    @property
    def flat_gradients(self) -> Array:
        """One flat view of all the gradients, as for reducing them between processes. A shared model has its own."""
        stores = {parameter._store for parameter in self._parameters.values()} or {self._store}
        if len(stores) > 1:
            raise ValueError("Sequential.flat_gradients: a shared model's gradients lie apart. Use each parameter's.")
        return as_traced(stores.pop().gradients)

    def _features(self) -> dict[str, str]:
        is_rounded = any(node.memory.bfloat16 for node in self._architecture.nodes)
        return {"bfloat16": "a model with bfloat16 products"} if is_rounded else {}

    def _state_locks(self) -> list[Any]:
        return self._locks

    def __repr__(self) -> str:
        head = f"{type(self).__name__}({self.input_dim} -> {self.output_dim}, {self._dtype.name}"
        head += f" with {self._precision} products" if self._precision else ""
        count = sum(parameter._size for parameter in self._parameters.values())
        lines = ("  " * (1 + node.depth) + str(node) for node in self._architecture.nodes)
        return "\n".join([f"{head}, {count:,} parameters)", *lines])


@saveable
class MLP(Sequential):
    """A `Sequential` of dense layers.

    With `dropout` or a `norm`, each hidden layer is `Dense`, dropout, norm and activation, in that order.

    Args:
        input_dim: The width of an input, or the shape of an image, which is flattened first.
        hidden: The widths of the hidden layers, such as `[64, 64]`.
        output_dim: The width of the output.
        activation: For the hidden layers: one of `Activation`'s names.
        output_activation: For the last layer.
        init: How the hidden layers start, as for `Dense`.
        output_init: How the last layer starts. By default it follows `init`.
        norm: "layer" or "batch".
        dropout: The share of the hidden numbers that are zeroed in training.
        precision: As for `Sequential`.
        dtype: "float32" or "float64".
        seed: Sets the first weights, and the dropout.
    """

    def __init__(
        self,
        input_dim: int | Shape,
        hidden: Iterable[int],
        output_dim: int,
        activation: str = "relu",
        *,
        output_activation: str = "identity",
        init: Orthogonal | str | None = None,
        output_init: Orthogonal | str | None = None,
        norm: str | None = None,
        dropout: float = 0.0,
        precision: str | None = None,
        dtype: DTypeLike = "float32",
        seed: int | None = None,
    ) -> None:
        if isinstance(hidden, str | bytes) or not isinstance(hidden, Iterable) or getattr(hidden, "ndim", 1) != 1:
            raise _checks.wrong_type("MLP", "hidden", hidden, "a list of widths, such as [64, 64]")
        Dense(1, activation, init=init)  # checks these two even if there is no hidden layer
        after: list[Layer] = [Dropout(dropout)] if _checks.real("MLP", "dropout", dropout, 0, 1) else []
        after += [] if norm is None else [_NORMS[_checks.choice("MLP", "norm", norm, _NORMS)]()]
        layers: list[Layer] = [Flatten()] if len(_checks.shape("MLP", "input_dim", input_dim)) > 1 else []
        for index, given in zip(range(MAX_LAYERS), hidden, strict=False):
            width = _checks.width("MLP", f"hidden[{index}]", given)
            layers += (
                [Dense(width, init=init), *after, Activation(activation)]
                if after
                else [Dense(width, activation, init=init)]
            )
        last = Dense(_checks.width("MLP", "output_dim", output_dim), output_activation, init=output_init or init)
        super().__init__(input_dim, *layers, last, precision=precision, dtype=dtype, seed=seed)
