"""What every policy shares."""

import abc
import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._cuda.array import operand
from rltools_py._export import cpp
from rltools_py._export.records import Record
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py._trace.jit import eagerly
from rltools_py._trace.routines import Signature
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import active
from rltools_py.nn import _exporting
from rltools_py.nn._backends import backend_for
from rltools_py.nn._distributions import Distribution
from rltools_py.nn._parameters import Parameter, Trainable, zero_grad
from rltools_py.nn._selectors import Masks, Selection
from rltools_py.nn._sequential import PathLike, Sequential

Kind = TypeVar("Kind", bound=Distribution)


class Policy(Trainable):
    """A model, and a distribution over actions that its output sets."""

    _head: str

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
        self._locked = core.Locks(call, [], self._locks)
        self._own_stores: list[core.Store] = []  # of the parameters beside the model's
        self._kept: Any = None  # by `forward`, for `backward`
        self._routines: dict[tuple[str, int], core.Routine] = {}

    @property
    def _locked_for_a_pass(self) -> contextlib.AbstractContextManager[Any]:
        """No lock is held across a model in Python, which may call another policy."""
        if self._generator._home:
            self._refuse_a_gpu(f"{self._name}.forward")
        return self._locked if self._backend.locks else contextlib.nullcontext()

    def _routine(self, write: Callable[[Signature, int], list[StandIn]], width: int) -> core.Routine:
        """The routine that `write` traces, for a model's outputs of that width."""
        key = write.__name__, width
        if key not in self._routines:
            takes = Signature(self.dtype)
            self._routines[key] = takes.returning(*write(takes, _checks.width(self._name, "the model's output", width)))
        return self._routines[key]

    @property
    def model(self) -> Any:
        """The model, as it was given."""
        return self._backend.model

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its results."""
        return self._backend.dtype

    def __call__(self, observations: ArrayLike) -> Array:
        """The noiseless actions, for `[observation_dim]` or `[..., observation_dim]`."""
        if active.trace:
            return self._distribution(self._outputs(observations)).mode()
        if self._generator._home:
            return eagerly(Policy.__call__, self, operand(self._name, "observations", observations))
        return self._mode(self._name, self._backend.evaluate(self._name, self._backend.rows(self._name, observations)))

    def sample(self, observations: ArrayLike) -> tuple[Array, Array]:
        """Draw `(actions, log_probs)` for `[..., observation_dim]`. The log-probabilities are `[...]`."""
        if active.trace:
            return self._owning(self._distribution(self._outputs(observations))).sample()
        call = f"{self._name}.sample"
        if self._generator._home:
            return eagerly(Policy.sample, self, operand(call, "observations", observations))
        return self._draw(call, self._backend.evaluate(call, self._backend.rows(call, observations)))

    def step(
        self,
        observations: ArrayLike,
        state: ArrayLike | None = None,
        *,
        reset: ArrayLike | None = None,
        sample: bool = False,
    ) -> tuple[Array, Array]:
        """One time step of a recurrent policy, as its model's `step`; returns `(actions, next state)`.

        `observations` are `[batch, observation_dim]`, and `state` is `[batch, state_dim]`. `sample` adds the noise.
        """
        call = f"{self._name}.step"
        noisy = _checks.flag(call, "sample", sample)
        if active.trace:
            outputs, state = self._native_model().step(observations, state, reset=reset)
            distribution = self._owning(self._distribution(outputs))
            return distribution.sample()[0] if noisy else distribution.mode(), state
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

    def _owning(self, distribution: Kind) -> Kind:
        distribution._random = self._stream
        return distribution

    def _refuse_mask(self, mask: Any) -> None:
        if mask is not None:
            raise ValueError(f"{self._name}.distribution: mask was given, expected None: the actions are continuous.")

    @abc.abstractmethod
    def _distribution(self, outputs: Any) -> Any:
        """For the model's outputs."""

    def to_torch(self) -> Any:
        """A `torch.nn.Module` that gives the noiseless actions. It shares `.model`, and `.log_std` if there is one."""
        from rltools_py._export import pytorch

        model = self._backend.to_torch(f"{self._name}.to_torch")
        log_std = self.parameters().get("log_std")
        return pytorch.Policy(model, self._head, pytorch.shared(log_std.value, log_std.grad) if log_std else None)

    def _exported_model(self, call: str) -> Sequential:
        if not isinstance(self.model, Sequential):
            raise ValueError(f"{call}: the model is {self.model!r}, expected an nn.Sequential. See nn.from_torch.")
        return self.model

    def export_onnx(self, path: PathLike, normalizer: RunningNormalizer | None = None) -> None:
        """Write ONNX from observations, "input", to the noiseless actions, "output", with `normalizer` in front.

        A recurrent policy's takes "state" too, and gives "next_state".
        """
        call = f"{self._name}.export_onnx"
        model = self._exported_model(call)
        with model._locked:
            _exporting.write_onnx(call, model._plan, self.dtype, path, normalizer, self._exported_actions)

    def export_cpp(
        self,
        path: PathLike,
        normalizer: RunningNormalizer | None = None,
        *,
        namespace: str = "rl_tools::checkpoint::actor",
        sequence_length: int = 1,
    ) -> None:
        """Write rl-tools' C++ checkpoint, from observations to the noiseless actions, as a model's `export_cpp` does.

        rl-tools has no layer that chooses, so a categorical policy's gives the logits, and its `choose` the actions.
        """
        call = f"{self._name}.export_cpp"
        model = self._exported_model(call)
        records, shape = model._records(call, normalizer) + self._head_records(), model._plan.input_shape
        cpp.write(call, records, shape, self.dtype, path, namespace, sequence_length, self._choice_sizes())

    def _exported_actions(self, outputs: StandIn) -> StandIn:
        """The noiseless actions, in ops that ONNX has."""
        return self._emit_actions(outputs, None)

    def _head_records(self) -> list[Record]:
        """The same as layers after the model's."""
        return []

    def _choice_sizes(self) -> tuple[int, ...]:
        """How many choices each part of a discrete action has."""
        return ()

    @abc.abstractmethod
    def _mode(self, call: str, outputs: Array) -> Array:
        """The noiseless actions for the model's outputs."""

    @abc.abstractmethod
    def _draw(self, call: str, outputs: Array) -> tuple[Array, Array]:
        """Actions and their log-probabilities for the model's outputs."""

    @abc.abstractmethod
    def _emit_actions(self, outputs: StandIn, noise: StandIn | None) -> StandIn:
        """The same in a trace: drawn with standard normal `noise`, or without it the noiseless ones."""

    def _copy_own_parameters(self) -> list[Array]:
        """Those beside the model's."""
        return []

    def _log_probs(self, call: str, outputs: Array, *more: Array) -> Array:
        """For the model's outputs, its own parameters, and actions."""
        raise NotImplementedError

    def _output_dim(self, action_dim: int) -> int:
        """The width of the model's outputs."""
        return action_dim

    @abc.abstractmethod
    def _fit(self, call: str, action_dim: int) -> None:
        """Check that the policy's actions are that wide."""

    def parameters(self) -> dict[str, Parameter]:
        """The model's parameters, if it is native."""
        return self._backend.parameters()

    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        with contextlib.nullcontext() if active.trace or self._generator._home else self._locked:
            (self._native_model() if active.trace else self._backend).zero_grad()
            for store in self._own_stores:
                zero_grad(f"{self._name}.zero_grad", store)

    @functools.cached_property
    def _skips(self) -> Masks:
        return Masks(self.parameters(), by_layer=True)

    def _skipped(self, call: str, skip: Selection | None) -> bytes | None:
        return None if skip is None else self._skips.flags(call, "skip", skip)

    def _or_zeros(self, gradient: ArrayLike | None, outputs: Array) -> ArrayLike:
        return np.zeros(outputs.shape[:-1], self.dtype) if gradient is None else gradient

    def _last_forward(self, call: str) -> Any:
        if self._kept is None:
            raise ValueError(f"{call}: there is no pass to go back through: call forward first.")
        return self._kept

    def _settings(self) -> dict[str, Any]:
        return {"model": self.model, "dtype": self.dtype.name}

    def _construct(self, settings: dict[str, Any]) -> None:
        next(kind for kind in type(self).__mro__ if Policy in kind.__bases__).__init__(self, **settings)  # type: ignore[misc]

    def _kind(self) -> Any:
        return self._head

    def _members(self) -> dict[str, Component]:
        return {"model": self.model} if isinstance(self.model, Sequential) else {}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return self._stream._memory(incoming)

    def _state_locks(self) -> list[Any]:
        return self._locks

    def _why_not_on_a_gpu(self) -> str | None:
        if isinstance(self.model, Sequential):
            return self.model._why_not_on_a_gpu()
        return "a policy whose model is not an nn.Sequential (move a torch module itself, for collect_hybrid)"

    def _moved(self) -> None:
        if isinstance(self.model, Sequential):
            self.model._moved()

    def __repr__(self) -> str:
        return f"{self._name}({self.model!r})"
