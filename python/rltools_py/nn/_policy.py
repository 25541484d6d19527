"""What every policy shares."""

import abc
import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices.residency import host_locks
from rltools_py._export import cpp
from rltools_py._export.records import Record
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.operands import as_traced, live
from rltools_py._trace.trace import Trace, active
from rltools_py._trace.tracer import Tracer
from rltools_py._types import PathLike, TorchModule
from rltools_py.nn import _exporting
from rltools_py.nn import _policy_programs as programs
from rltools_py.nn._backends import backend_for
from rltools_py.nn._distributions import Distribution
from rltools_py.nn._parameters import Parameter, Trainable
from rltools_py.nn._selectors import Selection, SelectionFlags
from rltools_py.nn._sequential import Sequential


class Policy(Trainable):
    """A model, and a distribution over actions that its output sets.

    A kind of policy defines `_distribution`. Sampling, log-probabilities, gradients, acting and ONNX follow from it.
    """

    _head: str  # its kind in checkpoints
    _sampling: programs.Computation = staticmethod(programs.reparameterized_sample)

    def __init__(self, model: Any, dtype: Any, seed: int | None) -> None:
        self._name = call = type(self).__name__
        chosen = None if dtype is None else _checks.dtype(call, dtype)
        self._backend = backend_for(call, "model", model, chosen)
        if chosen is not None and chosen != self.dtype:
            raise _checks.wrong_value(call, "dtype", dtype, f"the model's, {self.dtype.name}")
        seed = _seeds.resolve(call, self._backend.seed if seed is None else seed)
        self._stream = Generator(_seeds.derive(seed, "policy"))
        self._generator = self._stream._native
        self._locks: list[core.Lock] = [self._generator, *self._backend.locks]
        self._locked = host_locks(call, [], self._locks)
        self._own_stores: list[core.Store] = []  # of the parameters beside the model's
        self._kept: Any = None  # by `forward`, for `backward`
        self._programs: dict[tuple[programs.Computation, int, bool], core.Program] = {}

    @property
    def _locked_for_a_pass(self) -> contextlib.AbstractContextManager[Any]:
        """No lock is held across a model in Python, which may call another policy."""
        self._require_the_cpu(f"{self._name}.forward")
        return self._locked if self._backend.locks else contextlib.nullcontext()

    @abc.abstractmethod
    def _distribution(self, outputs: Any, *own_parameters: Any) -> Distribution: ...

    @abc.abstractmethod
    def _check_outputs(self, call: str, width: int) -> None:
        """That the model's outputs can be that wide."""

    @abc.abstractmethod
    def _fit(self, call: str, action_dim: int) -> None:
        """Check that the policy's actions are that wide."""

    def _output_dim(self, action_dim: int) -> int:
        """The width of the model's outputs."""
        return action_dim

    def _noise_dim(self, output_dim: int) -> int:
        return output_dim

    def _own_values(self) -> list[Array]:
        return [store.values for store in self._own_stores]

    def _live_distribution(self, outputs: Tracer) -> Distribution:
        """For a program that reads the policy's own parameters at each run."""
        return self._distribution(outputs, *(live(outputs.trace, values) for values in self._own_values()))

    def _distribution_of(self, outputs: Any, **options: Any) -> Any:
        """For users: with the own parameters as they are now, and with the policy's stream."""
        self._check_outputs(self._name, outputs.shape[-1])
        made = self._distribution(outputs, *(as_traced(values).copy() for values in self._own_values()), **options)
        made._random = self._stream
        return made

    def _run(self, call: str, computation: programs.Computation, *arguments: Any, is_gradient: bool = False) -> Any:
        """The arguments start with the model's outputs and the own parameters."""
        key = computation, arguments[0].shape[-1], is_gradient
        if key not in self._programs:
            widths = _checks.width(self._name, "the model's output", key[1]), *map(len, self._own_values())
            self._programs[key] = programs.compiled(computation, self._distribution, self.dtype, widths, is_gradient)
        return self._programs[key].run(call, arguments)

    def _mode(self, call: str, outputs: Array) -> Array:
        self._check_outputs(call, outputs.shape[-1])
        return self._run(call, programs.mode, outputs, *self._own_values())[0]

    def _noise(self, outputs: Array) -> Array:
        shape = *outputs.shape[:-1], self._noise_dim(outputs.shape[-1])
        return self._generator.draw(True, self._backend.native_dtype, math.prod(shape)).reshape(shape)

    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        self._check_outputs(call, outputs.shape[-1])
        return self._run(call, self._sampling, outputs, *self._own_values(), self._noise(outputs))

    @property
    def model(self) -> Any:
        """The model, as it was given."""
        return self._backend.model

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its results."""
        return self._backend.dtype

    def _emit_call(self, trace: Trace, observations: ArrayLike) -> Any:
        return self._distribution_of(self._outputs(observations)).mode()

    def _emit_sample(self, trace: Trace, observations: ArrayLike) -> Any:
        return self._distribution_of(self._outputs(observations)).sample()

    def _emit_step(self, trace: Trace, observations: ArrayLike, state: Any, reset: Any, sample: bool) -> Any:
        noisy = _checks.flag(f"{self._name}.step", "sample", sample)
        outputs, state = self._native_model().step(observations, state, reset=reset)
        distribution = self._distribution_of(outputs)
        return distribution.sample()[0] if noisy else distribution.mode(), state

    @traced_as(_emit_call, array="observations")
    def __call__(self, observations: ArrayLike) -> Array:
        """Acts without noise.

        Args:
            observations: `[observation_dim]` or `[..., observation_dim]`.

        Returns:
            The actions, which are `[..., action_dim]`, or `[...]` for a choice.
        """
        return self._mode(self._name, self._backend.evaluate(self._name, self._backend.rows(self._name, observations)))

    @traced_as(_emit_sample, array="observations")
    def sample(self, observations: ArrayLike) -> tuple[Array, Array]:
        """Draws actions.

        Args:
            observations: `[..., observation_dim]`.

        Returns:
            `(actions, log_probs)`. The log-probabilities are `[...]`.
        """
        call = f"{self._name}.sample"
        return self._draw(call, self._backend.evaluate(call, self._backend.rows(call, observations)))

    @traced_as(_emit_step, array="observations")
    def step(
        self,
        observations: ArrayLike,
        state: ArrayLike | None = None,
        *,
        reset: ArrayLike | None = None,
        sample: bool = False,
    ) -> tuple[Array, Array]:
        """Runs a recurrent policy for one time step.

        Args:
            observations: `[batch, observation_dim]`.
            state: `[batch, state_dim]`. By default it is 0.
            reset: `[batch]` bools: the rows whose state goes back to 0 first.
            sample: Adds the noise.

        Returns:
            `(actions, next state)`.
        """
        call = f"{self._name}.step"
        noisy = _checks.flag(call, "sample", sample)
        outputs, state = self._backend.step(call, self._backend.rows(call, observations), state, reset)
        return self._draw(call, outputs)[0] if noisy else self._mode(call, outputs), state

    def _native_model(self) -> Sequential:
        if not isinstance(self.model, Sequential):
            raise TypeError(f"jit: the model of this {self._name} cannot be traced, expected an nn.Sequential.")
        return self.model

    def _outputs(self, observations: ArrayLike, state: Any = None, reset: Any = None, training: bool = False) -> Any:
        call = f"{self._name}.distribution"
        training = _checks.flag(call, "training", training)
        if active.trace:
            return self._native_model()(observations, state=state, reset=reset, training=training)
        return self._backend.evaluate(call, self._backend.rows(call, observations), state, reset, training)

    def _refuse_mask(self, mask: Any) -> None:
        if mask is not None:
            raise ValueError(f"{self._name}.distribution: mask was given, expected None: the actions are continuous.")

    def to_torch(self) -> TorchModule:
        """A `torch.nn.Module` that gives the noiseless actions. It shares `.model`, and `.log_std` if there is one."""
        from rltools_py._export import pytorch

        model = self._backend.to_torch(f"{self._name}.to_torch")
        log_std = self.parameters().get("log_std")
        return pytorch.Policy(model, self._head, pytorch.shared(log_std.value, log_std.grad) if log_std else None)

    def _exported_model(self, call: str) -> Sequential:
        if not isinstance(self.model, Sequential):
            raise ValueError(f"{call}: the model is {self.model!r}, expected an nn.Sequential. See nn.from_torch.")
        return self.model

    def _exported_bounds(self, call: str, bounds: Any) -> Array | None:
        """`[2, action_dim]`."""
        if bounds is None:
            return None
        ends = [_checks.array(call, "bounds", end) for end in _checks.pair(call, "bounds", bounds)]
        width = self._noise_dim(self.model.output_dim)
        if (
            self._choice_sizes()
            or any(end.shape not in ((), (1,), (width,)) for end in ends)
            or not np.all(ends[0] <= ends[1])
        ):
            raise _checks.wrong_value(
                call, "bounds", bounds, f"(low, high) for {width} continuous actions, with low <= high"
            )
        return np.array([np.broadcast_to(end, width) for end in ends], self.dtype)

    def export_onnx(
        self,
        path: PathLike,
        normalizer: RunningNormalizer | None = None,
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        """Writes the policy as ONNX. It needs the `onnx` extra.

        The graph maps observations, "input", to the noiseless actions, "output". A recurrent one also maps "state" to
        "next_state".

        Args:
            path: The file to write.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
            bounds: `(low, high)`, to which the actions are clipped, as a runner's are.
        """
        call = f"{self._name}.export_onnx"
        model, ends = self._exported_model(call), self._exported_bounds(call, bounds)

        def actions(outputs: Tracer) -> Any:
            mode = self._live_distribution(outputs).mode()
            return mode if ends is None else np.minimum(np.maximum(mode, ends[0]), ends[1])

        with model._locked:
            _exporting.write_onnx(call, model._architecture, self.dtype, path, normalizer, actions)

    def export_cpp(
        self,
        path: PathLike,
        normalizer: RunningNormalizer | None = None,
        *,
        namespace: str = "rl_tools::checkpoint::actor",
        sequence_length: int = 1,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        """Writes rl-tools' C++ checkpoint, with a function `act` from observations to the noiseless actions.

        rl-tools has no layer that chooses. So a categorical policy's `act` gives the logits, and its `choose` the
        actions. It needs a compiler.

        Args:
            path: The header to write.
            normalizer: A `RunningNormalizer` to put in front, so that the export takes raw observations.
            namespace: The C++ namespace of the policy.
            sequence_length: The steps that rl-tools' `evaluate` takes at once.
            bounds: `(low, high)`, to which `act` clips the actions.
        """
        call = f"{self._name}.export_cpp"
        model = self._exported_model(call)
        records, shape = model._records(call, normalizer) + self._head_records(), model._architecture.input_shape
        cpp.write(
            call,
            records,
            shape,
            self.dtype,
            path,
            namespace,
            sequence_length,
            self._choice_sizes(),
            self._exported_bounds(call, bounds),
        )

    def _head_records(self) -> list[Record]:
        """Layers after the model's that give the noiseless actions, for the C++ export."""
        return []

    def _choice_sizes(self) -> tuple[int, ...]:
        """How many choices each part of a discrete action has."""
        return ()

    def parameters(self) -> dict[str, Parameter]:
        """The model's parameters, if it is native."""
        return self._backend.parameters()

    def _emit_zero_grad(self, trace: Trace) -> None:
        self._native_model()
        super()._emit_zero_grad(trace)

    @traced_as(_emit_zero_grad)
    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        with self._locked:
            self._backend.zero_grad()
            for store in self._own_stores:
                store.zero_grad(f"{self._name}.zero_grad")

    @functools.cached_property
    def _skips(self) -> SelectionFlags:
        return SelectionFlags(self.parameters(), by_layer=True)

    def _forward(self, call: str, computation: programs.Computation, outputs: Array, given: Array) -> Any:
        """The distribution's half of a `forward`. It keeps `outputs` and `given`, so nobody else may have them."""
        arguments = outputs, *(values.copy() for values in self._own_values()), given
        results = self._run(call, computation, *arguments)
        self._kept = computation, arguments
        return results

    def _backward(self, call: str, d_results: Sequence[ArrayLike], skip: Selection | None) -> None:
        """Each own parameter counts as a last layer for `skip`."""
        with self._locked_for_a_pass:
            computation, arguments = self._last_forward(call)
            d_outputs, *d_own = self._run(call, computation, *arguments, *d_results, is_gradient=True)
            skipped = bytes(len(d_own)) if skip is None else self._skips.flags(call, "skip", skip)
            layers, before = len(skipped) - len(d_own), self._backend.backwards
            try:
                self._backend.backward(call, d_outputs, None if skip is None else skipped[:layers])
            finally:  # Ctrl-C may come just as the model's gradients are complete
                for store, gradient, is_skipped in zip(self._own_stores, d_own, skipped[layers:], strict=True):
                    if self._backend.backwards != before and not is_skipped:
                        store.gradients[...] += gradient

    def _or_zeros(self, call: str, d_entropies: ArrayLike | None) -> ArrayLike:
        return np.zeros(self._last_forward(call)[1][0].shape[:-1], self.dtype) if d_entropies is None else d_entropies

    def _last_forward(self, call: str) -> tuple[programs.Computation, tuple[Array, ...]]:
        if self._kept is None:
            raise ValueError(f"{call}: there is no pass to go back through: call forward first.")
        return self._kept

    def _settings(self) -> dict[str, Any]:
        return {"model": self.model, "dtype": self.dtype.name}

    def _kind(self) -> Any:
        return self._head

    def _members(self) -> dict[str, Component]:
        return {"model": self.model} if isinstance(self.model, Sequential) else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._stream._memory(incoming)

    def _state_locks(self) -> list[Any]:
        return self._locks

    def _features(self) -> dict[str, str]:
        if isinstance(self.model, Sequential):
            return self.model._features()
        words = "a policy whose model is not an nn.Sequential (move a torch module itself, for collect_hybrid)"
        return {"models in Python": words}

    def __repr__(self) -> str:
        return f"{self._name}({self.model!r})"
