"""Native environments."""

import abc
import contextlib
import functools
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import residency
from rltools_py._devices.array import uploaded
from rltools_py._devices.interface import Accelerator
from rltools_py._devices.residency import host_locks
from rltools_py._moving import Movable
from rltools_py._native import core
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import Trace, active
from rltools_py._trace.tracer import Tracer
from rltools_py._types import DTypeLike
from rltools_py.envs import _pictures
from rltools_py.envs._spaces import Spec
from rltools_py.envs._step_op import StepProgram

if TYPE_CHECKING:
    import gymnasium


class Code(NamedTuple):
    """The extension's type of environment, and what must live as long as its instances."""

    native: core.Instantiation
    kept: Any = None
    physics: core.Mujoco | None = None

    def info(self) -> core.EnvironmentInfo:
        return core.environment_info(self.native)


class Instances:
    """The extension's environments, and the part of their memory that is their state."""

    def __init__(self, native: core.Environments, code: Code, owned: Array) -> None:
        self.native, self.code, self._owned = native, code, owned

    def memory(self) -> dict[str, Pieces]:
        """What an instance owns is left out: its bytes read as 0, and `loaded` passes over them."""
        parts = {part.name.lower(): self.native.part(part) for part in core.Part}
        if any(part is None for part in parts.values()):
            raise TypeError("The environment cannot be saved or copied: its C++ types are not trivially copyable.")
        return parts | ({"instances": parts["instances"] * ~self._owned} if self._owned.any() else {})

    def loaded(self, memory: dict[str, Any]) -> None:
        if self._owned.any():
            self.native.part(core.Part.INSTANCES)[:, ~self._owned] = memory["instances"][:, ~self._owned]


def _owned_bytes(code: core.Instantiation) -> Array:
    """The addresses and handles in a user's type: what differs between new instances, or points somewhere."""
    fresh = core.Environments(code, 2, 0, 0, False, 0).part(core.Part.INSTANCES)
    if fresh is None:
        return np.zeros(0, bool)
    word = 8 if fresh.shape[1] % 8 == 0 else 1
    first, second = fresh.view(f"u{word}")
    points = [word == 8 and core.is_address(number) for number in first.tolist()]
    return np.repeat((first != second) | np.array(points, bool), word)


class NativeEnv(Movable, abc.ABC):
    """`num_envs` native environments, as a Gymnasium vector environment in same-step mode.

    Actions are clipped to their bounds. A runner, and `evaluate`, work on instances of their own, so they leave this
    object's episodes and each other's alone, unless a `Custom` type's instances share something that changes. With
    several agents, observations and actions are `[num_envs, num_agents, ...]`. The spaces, `metadata` and
    `to_gymnasium` need the `gym` extra.
    """

    _is_thread_safe, _may_own_memory = True, False
    _choices = 0  # of a discrete action
    _bounds: tuple[Array, Array] = (np.array(-1.0), np.array(1.0))
    _observation_shape: tuple[int, ...] = ()  # if it is no row
    _own_limit = 0  # if its code has none
    _step_program: StepProgram | None = None
    _step_buffers: "weakref.ref[residency.DeviceBuffers]"  # that it was made for

    def __init__(
        self, num_envs: int, *, dtype: DTypeLike = "float32", seed: int | None = None, step_limit: int | None = None
    ) -> None:
        self._name = type(self).__name__
        count, self._dtype = _checks.size(self._name, "num_envs", num_envs), _checks.dtype(self._name, dtype)
        seed = _seeds.resolve(self._name, seed)
        self._compiled: dict[str, Any] = {}
        self._info = info = self._code(self._dtype).info()
        if self._choices and (info.action_dim, info.agents) != (1, 1):
            raise ValueError(
                f"{self._name}: choices was given, but an action is {info.action_dim} numbers, expected 1."
            )
        low, high = (bound.astype(self._dtype if bound.ndim else np.float32) for bound in self._bounds)
        self._spec = Spec(
            count,
            info.observation_dim // info.agents,
            self._choices or info.action_dim // info.agents,
            info.privileged_dim or None,
            info.agents,
            bool(self._choices),
            low,
            high,
            _shape=self._observation_shape,
        )
        self._limit = None if step_limit is None else _checks.size(self._name, "step_limit", step_limit, 0)
        self._own = self._instances(self._name, self._dtype, count, self.step_limit, seed)
        self._native = self._own.native

    @property
    def _started(self) -> bool:
        return self._native.has_started

    @_started.setter
    def _started(self, value: bool) -> None:
        self._native.has_started = value

    @abc.abstractmethod
    def _code(self, dtype: np.dtype[Any]) -> Code: ...

    def _step_kind(self, dtype: np.dtype[Any]) -> object:
        """The attribute `kind` of the op `environment_step`, for the environments that an accelerator supports."""
        raise NotImplementedError

    def _features(self) -> dict[str, str]:
        return {"environments on the host": f"envs.{self._name}"}

    def _instances(self, call: str, dtype: np.dtype[Any], count: int, step_limit: int, seed: int) -> Instances:
        _checks.fits_in_memory(call, count * self._info.instance_bytes)
        code, sizes = self._code(dtype), ("observation_dim", "privileged_dim", "action_dim", "agents")
        info = code.info()
        if any(getattr(info, size) != getattr(self._info, size) for size in sizes):
            raise ValueError(f"{call}: the environment has other sizes in {dtype} than in {self._dtype}.")
        options = step_limit, self._choices, self._is_thread_safe, _seeds.derive(seed, "episodes")
        owned = _owned_bytes(code.native) if self._may_own_memory else np.zeros(0, bool)
        return Instances(core.Environments(code.native, count, *options), code, owned)

    @property
    def num_envs(self) -> int:
        """How many step together."""
        return self._spec.num_envs

    @property
    def num_agents(self) -> int:
        """How many act in each. They share one policy."""
        return self._spec.num_agents

    @property
    def observation_dim(self) -> int:
        """The width of an agent's observation."""
        return self._spec.observation_dim

    @property
    def privileged_dim(self) -> int | None:
        """The width of the critic's own observation, if it has one. `infos["privileged"]` holds it."""
        return self._spec.privileged_dim

    @property
    def action_dim(self) -> int:
        """The width of an agent's action, or the number of choices."""
        return self._spec.action_dim

    @property
    def step_limit(self) -> int:
        """The number of steps after which an episode is truncated: its own, unless one was given. 0 is none."""
        return (self._info.step_limit or self._own_limit) if self._limit is None else self._limit

    def _gymnasium(self) -> Any:
        return _checks.extra(self._name, "gymnasium", "gym")

    @functools.cached_property
    def _spaces(self) -> tuple[Any, ...]:
        gymnasium, spec, agents = self._gymnasium(), self._spec, (self.num_agents,) * (self.num_agents > 1)
        observed = gymnasium.spaces.Box(-np.inf, np.inf, (*agents, *spec.observation_shape), self._dtype.type)
        if spec.discrete:
            acted = gymnasium.spaces.Discrete(spec.action_dim)
        else:
            bounds = (np.full((*agents, spec.action_dim), bound, self._dtype) for bound in self._bounds)
            acted = gymnasium.spaces.Box(*bounds, dtype=self._dtype.type)
        return observed, acted, *(gymnasium.vector.utils.batch_space(each, self.num_envs) for each in (observed, acted))

    @property
    def single_observation_space(self) -> "gymnasium.Space[Any]":
        """An unbounded `Box`."""
        return self._spaces[0]

    @property
    def single_action_space(self) -> "gymnasium.Space[Any]":
        """`Discrete`, or a `Box` of the bounds, which for rl-tools' environments are -1 and 1."""
        return self._spaces[1]

    @property
    def observation_space(self) -> "gymnasium.Space[Any]":
        """The single space, with a leading `[num_envs]` axis."""
        return self._spaces[2]

    @property
    def action_space(self) -> "gymnasium.Space[Any]":
        """The single space, with a leading `[num_envs]` axis."""
        return self._spaces[3]

    @property
    def metadata(self) -> dict[str, Any]:
        """Names the autoreset mode."""
        return {"autoreset_mode": self._gymnasium().vector.AutoresetMode.SAME_STEP}

    def to_gymnasium(
        self, autoreset_mode: "str | gymnasium.vector.AutoresetMode" = "same_step"
    ) -> "gymnasium.vector.VectorEnv[Any, Any, Any]":
        """A `gymnasium.vector.VectorEnv` that steps this object, as Gymnasium's wrappers require.

        Several of those need `autoreset_mode="next_step"`.
        """
        from rltools_py.envs._gymnasium_forms import VectorEnv

        return VectorEnv(self, autoreset_mode=autoreset_mode)

    def _infos(self, privileged: Array) -> dict[str, Any]:
        return {"privileged": privileged, "_privileged": np.ones(len(privileged), bool)} if privileged.size else {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Start new episodes; returns `(observations, infos)`. With no seed, the random stream runs on."""
        call = f"{self._name}.reset"
        if options:
            raise _checks.wrong_value(call, "options", options, "None")
        derived = None if seed is None else _seeds.derive(_seeds.resolve(call, seed), "episodes")
        try:
            with host_locks(call, [], [self._native]):
                observations, privileged = self._native.reset(call, derived)
        except core.StepError:
            self._started = False
            raise
        self._started = True
        if isinstance(device := self._device, Accelerator):
            infos = {"privileged": uploaded(device, privileged)} if privileged.size else {}
            return cast(Any, uploaded(device, self._shaped(observations))), infos
        return self._shaped(observations), self._infos(privileged)

    def _shaped(self, rows: Array) -> Array:
        return rows.reshape(-1, *self._observation_shape) if self._observation_shape else rows

    def _checked_choices(self, call: str, actions: ArrayLike) -> Array:
        given = _checks.array(call, "actions", actions)
        if given.shape not in ((self.num_envs,), (self.num_envs, 1)):
            raise ValueError(f"{call}: actions has shape {given.shape}, expected ({self.num_envs},).")
        if not ((given >= 0) & (given < self._choices) & (given == np.floor(given))).all():
            raise _checks.wrong_value(call, "actions", given.tolist(), f"whole numbers from 0 to {self._choices - 1}")
        return given.reshape(-1, 1)

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Returns `(observations, rewards, terminated, truncated, infos)` for `[num_envs, action_dim]`, or for choices.

        Where an episode ends, the observation is the next episode's first. The last one is then in
        `infos["final_obs"]`, an object array that `infos["_final_obs"]` masks. After a function has given NaN or a
        simulation has failed, it needs a `reset`. On a GPU, `infos["final_obs"]` is always there, with rows of 0 where
        no episode ended. Inside `jit`, `infos` is empty.
        """
        call = f"{self._name}.step"
        if active.trace:
            return self._emit_step(active.trace, call, actions)
        if not self._started:
            raise ValueError(f"{call}: no episode has started: call reset first.")
        if residency.moves.count and (buffers := residency.buffers_of(self._native)):
            if self._step_program is None or buffers is not self._step_buffers():
                self._step_program, self._step_buffers = StepProgram(call, self, buffers.device), weakref.ref(buffers)
            return self._step_program(actions)
        given = self._checked_choices(call, actions) if self._choices else actions
        observations, privileged, final, rewards, terminated, truncated = self._native.step(call, given)
        observations, final = self._shaped(observations), self._shaped(final)
        terminated, truncated = terminated.astype(bool), truncated.astype(bool)
        ended, infos = terminated | truncated, self._infos(privileged)
        if np.count_nonzero(ended):
            last = np.full(len(ended), None, object)
            for index in np.flatnonzero(ended):
                last[index] = final[index]
            infos |= {"final_obs": last, "_final_obs": ended, "final_info": {}, "_final_info": ended.copy()}
        return observations, rewards, terminated, truncated, infos

    def _emit_step(self, trace: Trace, call: str, actions: ArrayLike) -> Any:
        trace.suggest(self._dtype)
        count, agents = self.num_envs, (self.num_agents,) * (self.num_agents > 1)
        given: Any = constant(trace, actions)
        expected = (count, *agents, 1 if self._choices else self.action_dim)
        if given.shape != expected and (*given.shape, 1) != expected:
            raise ValueError(
                f"{call}: actions has shape {given.shape}, expected {expected[: -1 if self._choices else None]}."
            )
        rows = given.astype(float).reshape(count, -1).with_rows((0,))
        if self._choices:
            is_choice = rows == np.clip(np.floor(rows), 0, self._choices - 1)
            rows = checked(
                rows, is_choice, f"{call}: an action is wrong, expected whole numbers from 0 to {self._choices - 1}."
            )
        made = trace.effect(
            "step_environments", [rows.cast(self._dtype).value], 4, environments=self._native, call=call
        )
        shapes = (count, *agents, *self._spec.observation_shape), (count,), (count,), (count,)
        results = zip(made, shapes, "ffbb", strict=True)
        return *(Tracer(trace, value, shape, (0,), kind, self._dtype) for value, shape, kind in results), {}

    def _require_pausable(self, call: str) -> None:
        if self._own._owned.any() or any(self._native.part(part) is None for part in core.Part):
            raise ValueError(
                f"{call}: next-step mode must undo a step, which cannot be done in memory that an instance owns."
            )

    def _step_all_but(self, paused: Array, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        before = [(part, part[paused]) for part in map(self._native.part, core.Part)]
        result = self.step(actions)
        for part, rows in before:
            part[paused] = rows
        return result

    def _generators(self) -> list[Array]:
        return [self._native.part(core.Part.GENERATORS)]

    def _frame(self, index: int, observation: Array) -> Array:
        return _pictures.frame(self._name, observation)

    def close(self) -> None:
        """Does nothing: there is nothing to release."""

    def _settings(self) -> dict[str, Any]:
        return {"num_envs": self.num_envs, "dtype": self._dtype.name} | (
            {} if self._limit is None else {"step_limit": self._limit}
        )

    def _construct(self, settings: dict[str, Any]) -> None:
        NativeEnv.__init__(self, **settings)

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        require_shapes(shapes, {"generators": (settings["num_envs"], 32)})

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        return {"started": np.array(self._started)} | self._own.memory()

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._started = bool(memory["started"])
        self._own.loaded(memory)

    def _state_locks(self) -> list[Any]:
        return [self._native]

    def __repr__(self) -> str:
        return f"{self._name}(num_envs={self.num_envs})"


class NativeSource:
    """A runner's own instances of a native environment, for the collector."""

    undisturbed = is_native = True

    def __init__(self, call: str, env: NativeEnv, dtype: np.dtype[Any], step_limit: int, seed: int) -> None:
        self.call, self.spec = call, env._spec
        self._own = env._instances(call, dtype, env.num_envs, step_limit, seed)
        self.step_limit = step_limit
        self.for_collector = self._own.native
        self.locks: list[Any] = []

    def borrowed(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def reseed(self, entropy: bytes) -> None:
        """Nobody else has these instances."""

    def culprit(self, error: BaseException) -> int | None:
        return None

    def memory(self) -> dict[str, Pieces]:
        return self._own.memory()

    def loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._own.loaded(memory)
