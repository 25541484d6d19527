"""Several alike models as one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._native import core, native_dtype
from rltools_py._normalizer import RunningNormalizer
from rltools_py._saving.component import Component, Peek, Pieces, saveable
from rltools_py._signals import uninterrupted
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.trace import Trace
from rltools_py._types import PathLike, TorchModule
from rltools_py.nn import _exporting
from rltools_py.nn._copying import Copier, require_alike
from rltools_py.nn._parameters import Parameter, Trainable, distinct
from rltools_py.nn._selectors import Selection
from rltools_py.nn._sequential import Sequential


@saveable
class Ensemble(Trainable):
    """Several models on one input, such as SAC's critics. It shares their parameters, and indexing it gives a member.

    Args:
        models: Models with layers of the same sizes.
    """

    def __init__(self, models: Sequence[Sequential]) -> None:
        if not isinstance(models, list | tuple) or not all(isinstance(model, Sequential) for model in models):
            raise _checks.wrong_type("Ensemble", "models", models, "a list of models")
        if not models or len({id(model) for model in models}) < len(models):
            raise ValueError("Ensemble: models is empty or repeats a model, expected each member once.")
        for model in models:
            require_alike("Ensemble", "a member", models[0], model)
        self._models = tuple(models)
        self._locked = host_locks("Ensemble", [], self._state_locks())
        self._copier = Copier(models)

    @property
    def input_dim(self) -> int | tuple[int, ...]:
        """The width of a row of input, or the shape of an image."""
        return self._models[0].input_dim

    @property
    def output_dim(self) -> int | tuple[int, ...]:
        """The width of a member's row of output, or the shape of an image."""
        return self._models[0].output_dim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its parameters and results."""
        return self._models[0].dtype

    def __len__(self) -> int:
        return len(self._models)

    def __getitem__(self, index: int) -> Sequential:
        return self._models[index]

    def __iter__(self) -> Iterator[Sequential]:
        return iter(self._models)

    def _emit_call(self, trace: Trace, x: ArrayLike, training: bool) -> Any:
        return np.stack([model(x, training=training) for model in self._models])

    @traced_as(_emit_call, array="x")
    def __call__(self, x: ArrayLike, *, training: bool = False) -> Array:
        """Runs every member. Recurrent ones start from a state of 0.

        Args:
            x: `[..., input_dim]`.
            training: Whether to use dropout and batch statistics.

        Returns:
            `[members, ..., output_dim]`.
        """
        with self._locked:
            return np.stack([model(x, training=training) for model in self._models])

    def forward(self, x: ArrayLike, *, training: bool = True) -> Array:
        """Runs every member, and keeps what `backward` needs.

        Args:
            x: `[..., input_dim]`.
            training: Whether to use dropout and batch statistics.

        Returns:
            `[members, ..., output_dim]`.
        """
        self._require_the_cpu("Ensemble.forward")
        with self._locked:
            outputs = np.stack([model.forward(x, training=training) for model in self._models])
            self._kept = outputs.shape, [model._programs.forwards for model in self._models]
        return outputs

    def backward(
        self, d_output: ArrayLike, *, skip: Selection | None = None, input_gradient: bool = False
    ) -> Array | None:
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            d_output: The loss's gradient by that call's result, `[members, ..., output_dim]`.
            skip: A selector of whole layers, whose gradients are left out.
            input_gradient: Also works out the gradient by the input.

        Returns:
            That gradient, summed over the members, or else None.
        """
        call = "Ensemble.backward"
        with self._locked, uninterrupted():
            shape, forwards = getattr(self, "_kept", ((), None))
            if forwards != [model._programs.forwards for model in self._models]:
                raise ValueError(f"{call}: the members' last pass is not the ensemble's: call forward first.")
            given = core.shaped(call, "d_output", d_output, native_dtype(self.dtype), shape)
            found: list[Any] = [
                model.backward(d, skip=skip, input_gradient=input_gradient)
                for model, d in zip(self._models, given, strict=True)
            ]
        return np.sum(found, 0) if input_gradient else None

    def copy_from(self, other: "Ensemble", tau: float = 1.0, *, select: Selection | None = None) -> None:
        """Calls each member's `copy_from`.

        Args:
            other: An ensemble with as many members. Each member follows the one of its own index.
            tau: The share of the way to go. With 1, it is a plain copy.
            select: A selector of the parameters that follow. By default all do.
        """
        call = "Ensemble.copy_from"
        if not isinstance(other, Ensemble):
            raise _checks.wrong_type(call, "other", other, "an nn.Ensemble")
        if len(other) != len(self):
            raise ValueError(f"{call}: other has {len(other)} members, expected {len(self)}.")
        self._copier(call, other, other._models, tau, select)

    def parameters(self) -> dict[str, Parameter]:
        """The members', each name prefixed by its member's index: `"1/0.weights"`. One that they share comes once."""
        return distinct((f"{i}/{name}", p) for i, model in enumerate(self) for name, p in model.parameters().items())

    def to_torch(self) -> TorchModule:
        """A `torch.nn.Module` of the members' `to_torch`, which stacks their outputs."""
        from rltools_py._export import pytorch

        self._require_the_cpu("Ensemble.to_torch")
        tensors: dict[Any, Any] = {}
        return pytorch.Ensemble([_exporting.torch_module(model._architecture, tensors) for model in self._models])

    def export_onnx(self, path: PathLike, *, normalizer: RunningNormalizer | None = None) -> None:
        """Writes ONNX that maps "input" to "output", `[members, batch, ...]`. The members must not be recurrent.

        Args:
            path: The file to write.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
        """
        architectures = [model._architecture for model in self._models]
        with self._locked:
            _exporting.write_stacked_onnx("Ensemble.export_onnx", architectures, self.dtype, path, normalizer)

    @property
    def flat_gradients(self) -> Array:
        """A single member's. Several members' gradients are not contiguous, and have no one view."""
        if len(self) > 1:
            raise ValueError("Ensemble.flat_gradients: the members' gradients lie apart. Use each member's.")
        return self._models[0].flat_gradients

    def _settings(self) -> dict[str, Any]:
        return {"models": list(self._models)}

    def _construct(self, settings: dict[str, Any]) -> None:
        Ensemble.__init__(self, settings["models"])

    def _kind(self) -> Any:
        return ["Ensemble", len(self)]

    def _members(self) -> dict[str, Component]:
        return {str(index): model for index, model in enumerate(self._models)}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {}

    def _state_locks(self) -> list[Any]:
        return [lock for model in self._models for lock in model._locks]

    def _features(self) -> dict[str, str]:
        return {name: words for model in self._models for name, words in model._features().items()}

    def __repr__(self) -> str:
        return f"Ensemble({len(self)} of {self._models[0]!r})"
