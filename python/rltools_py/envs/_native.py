"""Native environments."""

import abc
import contextlib
import functools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rltools_py import _checks, _devices, _seeds
from rltools_py._checks import Array, ArrayLike
from rltools_py._devices import residency
from rltools_py._devices.array import uploaded
from rltools_py._devices.interface import Accelerator
from rltools_py._devices.residency import host_locks
from rltools_py._moving import Movable
from rltools_py._native import core
from rltools_py._saving.component import Peek, Pieces, Shapes, require_shapes
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import BOOL, INT64, Trace, active
from rltools_py._trace.tracer import Tracer
from rltools_py._types import DTypeLike
from rltools_py.envs import _pictures
from rltools_py.envs._action_spaces import ActionSpace, of_choices
from rltools_py.envs._actions import Actions
from rltools_py.envs._instances import Code, Instances, owned_bytes
from rltools_py.envs._spaces import Spec
from rltools_py.envs._step_op import emit_own_step

if TYPE_CHECKING:
    import gymnasium


class NativeEnv(Movable, abc.ABC):
    """Environments that step natively, with the interface of a Gymnasium vector environment in same-step mode.

    Actions are clipped to their bounds. With several agents, observations and actions are
    `[num_envs, num_agents, ...]`. The spaces, `metadata` and `to_gymnasium` need the `gym` extra.

    A runner, and `evaluate`, work on instances of their own. So they leave this object's episodes and each other's
    alone, unless a `Custom` type's instances share something that changes.

    Args:
        num_envs: How many environments step at once.
        dtype: "float32" or "float64".
        seed: Sets its random numbers. With None, they differ from run to run.
        step_limit: Replaces the environment's own limit on an episode's steps.
    """

    _is_thread_safe, _may_own_memory = True, False
    _choices = 0  # of the discrete action of one in C++
    _action_space: ActionSpace
    _columns = 1  # its agents, if a runner makes a column of each
    _frames_per_second = 20
    _own_limit = 0  # if its code has none

    def __init__(
        self, num_envs: int, *, dtype: DTypeLike = "float32", seed: int | None = None, step_limit: int | None = None
    ) -> None:
        self._name = type(self).__name__
        count, self._dtype = _checks.size(self._name, "num_envs", num_envs), _checks.dtype(self._name, dtype)
        seed = _seeds.resolve(self._name, seed)
        self._compiled: dict[str, Any] = {}
        code = self._code(self._dtype)
        self._info = info = code.info()
        if self._choices and (info.action_dim, info.agents) != (1, 1):
            raise ValueError(
                f"{self._name}: choices was given, but an action is {info.action_dim} numbers, expected 1."
            )
        if not hasattr(self, "_action_space"):
            unit = ActionSpace((info.action_dim // info.agents,), np.array(-1.0), np.array(1.0))
            self._action_space = of_choices((self._choices,)) if self._choices else unit
        space = self._action_space
        low, high = (bound.astype(self._dtype if bound.ndim else np.float32) for bound in (space.low, space.high))
        self._spec = Spec(
            count * self._columns,
            info.observation_dim // info.agents,
            sum(space.sizes) or space.width,
            info.privileged_dim or None,
            info.agents,
            bool(space.sizes),
            low,
            high,
            space.sizes if space.sizes and space.shape else None,
            _actions=None if space.given is None else Actions(self._name, space.given),
            _shape=code.observation_shape,
            _dtype=code.byte_dtype,
            _mask_dim=info.mask_dim,
        )
        self._leading = (count, *(self.num_agents,) * (self.num_agents > 1))
        self._limit = None if step_limit is None else _checks.size(self._name, "step_limit", step_limit, 0)
        self._own = self._instances(self._name, self._dtype, count, self.step_limit, seed, self._spec._has_bytes)
        self._native = self._own.native

    @property
    def _started(self) -> bool:
        return self._native.has_started

    @_started.setter
    def _started(self, value: bool) -> None:
        self._native.has_started = value

    @abc.abstractmethod
    def _code(self, dtype: np.dtype[Any], as_bytes: bool = False) -> Code: ...

    def _step_kind(self, dtype: np.dtype[Any]) -> object:
        """The attribute `kind` of the op `environment_step`, for the environments that an accelerator supports."""
        raise NotImplementedError

    def _features(self) -> dict[str, str]:
        return {"environments on the host": f"envs.{self._name}"}

    def _instances(
        self, call: str, dtype: np.dtype[Any], count: int, step_limit: int, seed: int, as_bytes: bool = False
    ) -> Instances:
        _checks.fits_in_memory(call, count * self._info.instance_bytes)
        code, sizes = self._code(dtype, as_bytes), ("observation_dim", "privileged_dim", "action_dim", "agents")
        info = code.info()
        if any(getattr(info, size) != getattr(self._info, size) for size in sizes):
            raise ValueError(f"{call}: the environment has other sizes in {dtype} than in {self._dtype}.")
        options = step_limit, self._action_space.sizes, self._is_thread_safe, _seeds.derive(seed, "episodes")
        owned = owned_bytes(code.native) if self._may_own_memory else np.zeros(0, bool)
        return Instances(core.Environments(code.native, count * self._columns, *options), code, owned)

    @property
    def num_envs(self) -> int:
        """How many step together."""
        return self._spec.num_envs // self._columns

    @property
    def num_agents(self) -> int:
        """How many act in each. They share one policy."""
        return self._spec.num_agents * self._columns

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
        gymnasium, spec, agents = self._gymnasium(), self._spec, self._leading[1:]
        low, high = (0, 1 if spec._dtype == BOOL else 255) if spec._has_bytes else (-np.inf, np.inf)
        dtype = spec._dtype if spec._has_bytes else self._dtype
        observed = gymnasium.spaces.Box(low, high, (*agents, *spec.observation_shape), dtype.type)
        acted = self._action_space.as_gymnasiums(gymnasium.spaces, agents, self._dtype)
        return observed, acted, *(gymnasium.vector.utils.batch_space(each, self.num_envs) for each in (observed, acted))

    @property
    def single_observation_space(self) -> "gymnasium.Space[Any]":
        """A `Box`, which for floats is unbounded."""
        return self._spaces[0]

    @property
    def single_action_space(self) -> "gymnasium.Space[Any]":
        """`Discrete`, `MultiDiscrete`, or a `Box` of the bounds, which for rl-tools' environments are -1 and 1."""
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
        """Makes the kind of object that Gymnasium's wrappers require.

        Args:
            autoreset_mode: "same_step" or "next_step". Several wrappers need the second.

        Returns:
            A `gymnasium.vector.VectorEnv` that steps this object.
        """
        from rltools_py.envs._gymnasium_forms import VectorEnv

        return VectorEnv(self, autoreset_mode=autoreset_mode)

    def _shaped(self, observations: Any) -> Any:
        if self._columns == 1 and not self._spec._shape:
            return observations
        return observations.reshape(*self._leading, *self._spec.observation_shape)

    def _extras(self, privileged: Any, masks: Any) -> dict[str, Any]:
        """Those of the two that it has, as entries of the infos."""
        leading = self._leading if self._columns > 1 else self._leading[:1]
        extras = {"privileged": privileged.reshape(*leading, -1)} if self._spec.privileged_dim else {}
        return extras | {"action_mask": masks.reshape(*leading, -1)} if self._spec._mask_dim else extras

    def _infos(self, privileged: Array, masks: Array) -> dict[str, Any]:
        infos = self._extras(privileged, masks)
        return infos and infos | {f"_{name}": np.ones(self.num_envs, bool) for name in infos}

    def _final_infos(self, observed: tuple[Array, ...], rows: Array, ended: Array) -> dict[str, Any]:
        last = np.full(len(ended), None, object)
        last[ended] = np.fromiter(self._shaped(observed[0])[ended], object)
        entries = self._own.code.infos_by_name(np.where(ended[:, None], rows[:: self._columns], 0)) if rows.size else {}
        if self._spec._mask_dim:
            entries["action_mask"] = masks = self._extras(*observed[1:])["action_mask"]
            masks[~ended] = False
        entries |= {f"_{name}": ended.copy() for name in entries}
        return {"final_obs": last, "_final_obs": ended, "final_info": entries, "_final_info": ended.copy()}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """Starts new episodes.

        Args:
            seed: Sets the random streams. With None, they run on.
            options: Is there for the sake of Gymnasium, and must be None or empty.

        Returns:
            `(observations, infos)`, with observations of `[num_envs, ...]`. The infos have "privileged" and
            "action_mask", if the environment has those.
        """
        call = f"{self._name}.reset"
        if options:
            raise _checks.wrong_value(call, "options", options, "None")
        derived = None if seed is None else _seeds.derive(_seeds.resolve(call, seed), "episodes")
        with host_locks(call, [], [self._native, *self._own.code.components]):
            observations, privileged, masks = self._native.reset(call, derived)
        if isinstance(device := self._device, Accelerator):
            infos = {name: uploaded(device, x) for name, x in self._extras(privileged, masks).items()}
            return cast(Any, uploaded(device, self._shaped(observations))), infos
        return self._shaped(observations), self._infos(privileged, masks)

    def _as_rows(self, call: str, actions: Any) -> Any:
        """As the extension takes them."""
        space = self._action_space
        expected = (*self._leading, *space.shape)
        if actions.shape not in (expected, (*self._leading, space.width)) and (*actions.shape, 1) != expected:
            raise ValueError(f"{call}: actions has shape {actions.shape}, expected {expected}.")
        if space.given is not None and space.start.any():
            actions = actions.reshape(expected) - space.start
        return actions.reshape(self._spec.num_envs, *self._leading[1:] * (self._columns == 1), space.width)

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Takes a step in every environment. After a function or a simulation has failed, it needs a `reset`.

        Where an episode ends, the observation is the next episode's first. The last one is then in
        `infos["final_obs"]`, an object array that `infos["_final_obs"]` masks. The environment's own infos are in
        `infos["final_info"]`.

        On a GPU, both are always there, as arrays with rows of 0 where no episode ended. Inside `jit`, the infos have
        no more than after a `reset`.

        Args:
            actions: `[num_envs, action_dim]`, or `[num_envs]` integers for a choice.

        Returns:
            `(observations, rewards, terminated, truncated, infos)`. The rewards and the flags are `[num_envs]`.
        """
        call, native = f"{self._name}.step", self._native
        if active.trace:
            return self._emit_step(active.trace, call, actions)
        if not native.has_started:
            raise ValueError(f"{call}: no episode has started: call reset first.")
        if residency.moves.count and residency.buffers_of(native):
            return run_as_program(
                NativeEnv._step_with_ends, call, self, call, _devices.any_array(call, "actions", actions)
            )
        if self._spec.discrete or self._columns > 1 or len(self._action_space.shape) != 1:
            actions = self._as_rows(call, _checks.array(call, "actions", actions))
        if components := self._own.code.components:
            with host_locks(call, [], [native, *components]):
                results = native.step(call, actions)
        else:
            results = native.step(call, actions)
        (observations, privileged, masks), rewards, terminated, truncated, last = results
        infos = self._infos(privileged, masks) if self._spec.privileged_dim or self._spec._mask_dim else {}
        if last:
            infos |= self._final_infos(last[0], last[1], terminated | truncated)
        rewards = rewards.reshape(self._leading) if self._columns > 1 else rewards
        return self._shaped(observations), rewards, terminated, truncated, infos

    def _step_with_ends(self, call: str, actions: ArrayLike) -> Any:
        assert active.trace is not None
        active.trace.use(self._native, self._dtype)
        return self._emit_step(active.trace, call, actions, with_ends=True)

    def _emit_step_on(self, device: Accelerator, call: str, actions: Tracer, with_ends: bool) -> Any:
        step, spec, count = emit_own_step(call, self, device, actions), self._spec, self.num_envs
        observed = (step.observations, step.final_observations)
        first, last = (
            x.astype(spec._dtype if spec._has_bytes else float).reshape(*self._leading, *spec.observation_shape)
            for x in observed
        )
        terminated, truncated = (x.reshape(count, -1)[:, 0] for x in (step.terminated, step.truncated))
        infos = self._extras(step.privileged, step.masks)
        if with_ends:
            ended, columns = terminated | truncated, step.infos.reshape(count, -1)
            named = enumerate(self._own.code.info_dtypes.items())
            entries = {name: np.where(ended, columns[:, index], 0).astype(dtype) for index, (name, dtype) in named}
            if spec._mask_dim:
                entries["action_mask"] = self._extras(step.privileged, step.final_masks)["action_mask"]
            infos |= {"final_obs": last, "_final_obs": ended} | ({"final_info": entries} if entries else {})
        return first, step.rewards.reshape(self._leading), terminated, truncated, infos

    def _emit_step(self, trace: Trace, call: str, actions: ArrayLike, with_ends: bool = False) -> Any:
        trace.suggest(self._dtype)
        for component in self._own.code.components:
            trace.use(component)
        spec, count = self._spec, self._spec.num_envs
        rows = self._as_rows(call, constant(trace, actions)).astype(float).reshape(count, -1).with_rows((0,))
        if isinstance(device := self._device, Accelerator):
            return self._emit_step_on(device, call, rows.cast(self._dtype), with_ends)
        values = trace.effect(
            "step_environments", [rows.cast(self._dtype).value], 6, environments=self._native, call=call
        )

        def result(index: int, width: int, kind: str = "f", storage: Any = self._dtype) -> Any:
            made = Tracer(trace, values[index], (count, max(width, 1)), (0,), kind, storage)
            made.integer_dtype = storage if kind == "i" else INT64
            return made

        kind = (spec._dtype.kind.replace("u", "i"), spec._dtype) if spec._has_bytes else ()
        observations = result(0, self._info.observation_dim, *kind).reshape(*self._leading, *spec.observation_shape)
        rewards = result(1, 1).reshape(self._leading if self._columns > 1 else count)
        terminated, truncated = (result(index, 1, "b").reshape(self.num_envs, -1)[:, 0] for index in (2, 3))
        extras = self._extras(result(4, self._info.privileged_dim), result(5, spec._mask_dim, "b", BOOL))
        return observations, rewards, terminated, truncated, extras

    def _state_arrays(self) -> dict[str, Array]:
        """Views of the part STATES, each with a row for each environment."""
        return {"": self._native.part(core.Part.STATES)}

    def _require_pausable(self, call: str) -> None:
        if self._own._owned.any() or any(self._native.part(part) is None for part in core.Part):
            raise ValueError(
                f"{call}: next-step mode must undo a step, which cannot be done in memory that an instance owns."
            )

    def _step_all_but(self, paused: Array, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        others = [self._native.part(part) for part in core.Part if part is not core.Part.STATES]
        before = [(part, part[paused]) for part in (*self._state_arrays().values(), *others)]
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

    def __init__(
        self, call: str, env: NativeEnv, dtype: np.dtype[Any], step_limit: int, seed: int, as_bytes: bool
    ) -> None:
        self.call, self.spec = call, env._spec
        self.instances = env._instances(call, dtype, env.num_envs, step_limit, seed, as_bytes)
        self.step_limit, self.code, self.columns = step_limit, self.instances.code, env._columns
        self.for_collector = self.instances.native
        self.locks: list[Any] = []
        self.components = list(self.code.components)

    def borrowed(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def reseed(self, entropy: bytes) -> None:
        """Nobody else has these instances."""

    def culprit(self, error: BaseException) -> int | None:
        return None

    def memory(self) -> dict[str, Pieces]:
        return self.instances.memory()

    def loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self.instances.loaded(memory)
