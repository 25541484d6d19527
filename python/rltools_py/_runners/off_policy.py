"""The off-policy runner."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _seeds
from rltools_py._devices import residency
from rltools_py._devices.residency import host_locks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._replay.buffer import ReplayBuffer
from rltools_py._runners.actions import COLLECT, ActionSource
from rltools_py._runners.collection import (
    Loop,
    PolicyProgram,
    check_normalizer,
    check_parts,
    keys_for,
    require_shape,
    warn_if_out_of_range,
)
from rltools_py._runners.episodes import Episodes as Episodes  # pickles name it by this module
from rltools_py._runners.filling import DeviceFiller
from rltools_py._runners.on_device import DeviceLoop
from rltools_py._runners.runner import Runner
from rltools_py._saving.component import saveable
from rltools_py._trace.blocks import Block
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.jit import Jit
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import BOOL, UINT8, Trace, active, untraced
from rltools_py._types import EnvLike, ModelLike
from rltools_py.envs import _sources
from rltools_py.envs._gym import GymSource
from rltools_py.nn._backends import NativeBackend
from rltools_py.nn._policy import Policy

_EXTRAS = "mask", "is_first"


@saveable
class OffPolicyRunner(Runner):
    """Steps environments, and adds each step to a replay buffer. Episodes run on from one `collect` to the next.

    The buffer gets the actions as clipped to their bounds, and each episode's true final observation. It gets no row
    that only reset an environment. With a native environment, and a native policy or a `jit` function, the loop never
    enters the interpreter.

    Args:
        env: A native environment, or any of Gymnasium's, vector or single.
        act: A policy, which is sampled. Or a function `act(observations, *arguments)`, from
            `[num_envs, observation_dim]` to the actions.
        buffer: A `ReplayBuffer` for as many environments. If it has a `mask_dim`, it stores the legal actions.
        mask_key: Names the entry of a Dict observation, or else of the infos, that marks the legal actions. A native
            environment's own masks need no key. A policy and random actions keep to the masks.
        normalizer: Makes `act` get normalized observations, while the buffer gets raw ones. It is fixed during a
            `collect`, and updated after it.
        extras: Names of keywords that a function also gets. "mask" is the legal actions, `[num_envs, choices]`.
            "is_first", `[num_envs]`, marks the environments whose episode starts with this step.
        seed: Sets the episodes' starts and the noise.
    """

    _label = "OffPolicyRunner"

    def __init__(
        self,
        env: EnvLike,
        act: ModelLike,
        buffer: ReplayBuffer,
        *,
        mask_key: str | None = None,
        normalizer: RunningNormalizer | None = None,
        extras: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        call, seed = "OffPolicyRunner", _seeds.resolve("OffPolicyRunner", seed)
        if not isinstance(buffer, ReplayBuffer):
            raise _checks.wrong_type(call, "buffer", buffer, "an rlt.ReplayBuffer")
        if not callable(act):
            raise _checks.wrong_type(call, "act", act, "a policy, or a function of the observations")
        self._env, self._act, self._buffer = env, act, buffer
        self._shape, self._normalizer = buffer._storage.like.shape[1:], normalizer
        self._keys = keys_for(call, env, buffer._storage.like.size, None, mask_key)
        keeps_bytes = buffer._storage.like.dtype != buffer._dtype
        self._source = source = _sources.source_for(call, env, buffer._dtype, self._keys, None, seed, keeps_bytes)
        self._check_buffer(call)
        self._extras = self._checked_extras(call, extras)
        check_normalizer(call, normalizer, source.spec, keeps_bytes)
        if normalizer and (normalizer.dtype != buffer._dtype or normalizer._batch_size):
            raise ValueError(f"{call}: normalizer is {normalizer!r}, expected {buffer._dtype} and the default rule.")
        outputs = state_dim = 0
        if isinstance(act, Policy):
            warn_if_out_of_range(call, act, check_parts(call, env, act, None, self._keys))
            if act.dtype != buffer._dtype:
                raise ValueError(f"{call}: act is {act.dtype}, expected the buffer's {buffer._dtype}.")
            if act._backend.image_shape not in (None, self._shape):
                raise ValueError(
                    f"{call}: act takes images of {act._backend.image_shape}, expected the buffer's {self._shape}."
                )
            outputs, state_dim = act._output_dim(source.spec.action_dim), act._backend.state_dim
        self._loop = Loop(call, source, buffer._dtype, outputs, state_dim, normalizer is not None, 1, keeps_bytes, {})
        source.call = COLLECT
        self._use(Generator(_seeds.derive(seed, "runner")))
        self._acting: PolicyProgram | None = None

    def _use(self, generator: Generator) -> None:
        super()._use(generator)
        self._actions = actions = ActionSource(self._source, generator, self._buffer._dtype)
        self._random = Jit(actions.random, actions.checked)
        self._traced, self._checked = None, Jit(actions.checked)
        if isinstance(self._act, Jit):
            self._traced = Jit(self._call_act, actions.checked)
            self._traced._name = self._act._name
        count, spec = actions.shape[0], self._source.spec
        # Like what the loop gives a function: see FunctionActor in bindings/rl/actor.h.
        observations = np.zeros((count, spec.observation_dim), self._buffer._storage.like.dtype)
        self._examples = observations, np.ones((count, spec.action_dim), bool), np.zeros(count, bool)

    def _call_act(self, observations: Any, masks: Any, is_first: Any, *arguments: Any) -> Any:
        extras = {name: x for name, x in zip(_EXTRAS, (masks, is_first), strict=True) if name in self._extras}
        return self._act(observations.reshape(len(observations), *self._shape), *arguments, **extras)

    def _checked_extras(self, call: str, extras: object) -> list[str]:
        if not isinstance(extras, list | tuple):
            raise _checks.wrong_type(call, "extras", extras, "a list of names, such as ['is_first']")
        names = [_checks.choice(call, "a name in extras", name, _EXTRAS) for name in extras]
        if names and isinstance(self._act, Policy):
            raise _checks.wrong_value(call, "extras", extras, "none for a policy, which needs none")
        if "mask" in names and not self._source.spec._mask_dim:
            raise ValueError(f"{call}: extras names 'mask', but the environment has none. Give its mask_key.")
        return names

    def _check_buffer(self, call: str) -> None:
        spec, has = self._source.spec, self._buffer._settings()
        if spec.num_agents > 1:
            raise ValueError(f"{call}: env has {spec.num_agents} agents, expected one.")
        if len(self._shape) > 1:
            require_shape(call, "buffer", self._shape, spec)
        stored_dtype = self._buffer._storage.like.dtype
        if stored_dtype != self._buffer._dtype and not (spec._has_bytes and stored_dtype in (np.uint8, spec._dtype)):
            expected = "None or 'uint8'" if spec._has_bytes else "None"
            raise ValueError(
                f"{call}: buffer has observation_dtype={stored_dtype.name!r}, expected {expected} for this env."
            )
        needed = {
            "observation_dim": self._shape if len(self._shape) > 1 else spec.observation_dim,
            "action_dim": spec._action_width,
            "num_envs": spec.num_envs,
            "privileged_dim": has["privileged_dim"] and spec.privileged_dim,
            "state_dim": None,
            "mask_dim": spec._mask_dim or None,
        }
        for name, value in (has | {"num_envs": has["num_envs"] or 1}).items():
            if value != needed.get(name, value):
                raise ValueError(f"{call}: buffer has {name}={has[name]}, expected {needed[name]} for this env.")

    def collect(self, steps: int, *arguments: Any, random: bool = False) -> Episodes:
        """Takes steps in all environments, and stores them.

        After an error or Ctrl-C, the steps so far are in the buffer, and the next call starts new episodes.

        Args:
            steps: How many steps each environment takes.
            *arguments: Passed on to the function that acts.
            random: Draws the actions uniformly from their space instead.

        Returns:
            The `Episodes` that ended. Inside `jit` it is None, and `episodes()` has them.
        """
        steps, source = _checks.size(COLLECT, "steps", steps), self._source
        random, infos = _checks.flag(COLLECT, "random", random), list[dict[str, Any]]()
        if arguments and isinstance(self._act, Policy) and not random:
            raise TypeError(f"{COLLECT}: arguments were given, but act is a policy, which takes none.")
        if active.trace:
            return self._emit_collect(active.trace, steps, arguments, random)
        if residency.moves.count and (on_device := self._follow_parts()):
            if random or not self._parts_in_python():
                return self._filler(on_device).listed(
                    run_as_program(OffPolicyRunner._fill, COLLECT, self, steps, arguments, random)
                )
            return self._filler(on_device).fill_from_python(steps, self._acting_function(arguments, random))
        with self._locked:
            act, more, locked = self._actor(arguments, random)
            resume = self._begin()
            if not resume:
                self._buffer.end_episode()
            if isinstance(source, GymSource):
                source.last_infos = infos
            normalizer = self._normalizer._native if self._normalizer else None
            parts = source.for_collector, act, more, self._generator._native, self._buffer
            with locked:
                try:
                    returns, lengths, rows = self._loop.native.fill(
                        COLLECT, resume, *parts, steps, self._actions.bounds, normalizer
                    )
                except Exception as error:
                    _sources.locate(error, source, self._loop.native.steps_taken)
                    raise
                finally:
                    self._log.add_infos(infos)
            self._running = True
        return Episodes(returns, lengths, self._loop.infos_of(rows) if source.is_native else infos)

    def _follow_parts(self) -> DeviceLoop | None:
        parts: dict[str, list[Any]] = {
            "buffer": [self._buffer],
            "act": self._act._locks if isinstance(self._act, Policy) else [],
        }
        parts["normalizer"] = self._normalizer._state_locks() if self._normalizer else []
        return self._move_to(parts, self._buffer.end_episode)

    def _filler(self, on_device: DeviceLoop) -> DeviceFiller:
        known = vars(self).get("_known_filler")
        if known is None or known.on_device is not on_device:
            known = self._known_filler = DeviceFiller(
                on_device, self._loop, self._buffer, self._normalizer, self._actions
            )
        return known

    def _acting_function(self, arguments: tuple[Any, ...], random: bool) -> Callable[..., Any]:
        """Of the observations, the masks and the flags for an episode's first step."""
        return self._actions.random if random else lambda *inputs: self._call_act(*inputs, *arguments)

    def _fill(self, steps: int, arguments: tuple[Any, ...], random: bool, lists: bool = True) -> Any:
        """The ops of a `collect` on an accelerator."""
        assert self._on_device is not None
        act = self._act if isinstance(self._act, Policy) and not random else self._acting_function(arguments, random)
        return self._filler(self._on_device).emit(steps, act, lists)

    def _parts_in_python(self) -> list[str]:
        act = self._act
        is_native = isinstance(act._backend, NativeBackend) if isinstance(act, Policy) else isinstance(act, Jit)
        return super()._parts_in_python() + ([] if is_native else ["act"])

    def _emit_collect(self, trace: Trace, steps: int, arguments: tuple[Any, ...], random: bool) -> Any:
        if self._prepare_trace(unused="act" if random else ""):
            return self._fill(steps, arguments, random, lists=False)
        act, attributes = self._act, self._op_attributes(trace)
        attributes |= {"buffer": self._buffer, "steps": steps, "bounds": self._actions.bounds}
        attributes["normalizer"] = self._normalizer and self._normalizer._native
        trace.use(self._buffer, self._buffer._dtype)
        if self._normalizer:
            trace.use(self._normalizer._native)
        if isinstance(act, Policy) and not random:
            act.model._architecture.use(trace)
            with untraced():
                policy = self._policy_program(act, has_model=True).program
            trace.effect("collect_steps", policy=policy, **attributes)
            return
        block = Block(trace, COLLECT)
        with block.tracing():
            observations, *flags = self._examples
            given = [new_input(trace, observations.shape, dtype=UINT8 if self._loop.keeps_bytes else None)]
            given += [new_input(trace, each.shape, dtype=BOOL) for each in flags]
            for each in given:
                each.is_read_only = True
            block.inputs = [each.value for each in given]
            actions = self._acting_function(arguments, random)(*given)
            block.outputs = [self._actions.checked(actions).in_order().cast(None).value]
        if block.written:
            raise TypeError(f"{COLLECT}: act writes to an array from outside. Keep that in an rlt.State.")

        def lowering(graph: core.Graph, values: list[int]) -> list[int]:
            return graph.apply("collect_steps", values, {"act": block.lower()[0], **attributes})

        trace.record("collect_steps", lowering, block.attach(), 0)
        block.finish()

    def _policy_program(self, policy: Policy, has_model: bool) -> PolicyProgram:
        self._acting = self._acting or PolicyProgram(policy, self._loop, noisy=True, has_model=has_model)
        return self._acting

    def _actor(self, arguments: tuple[Any, ...], random: bool) -> tuple[Any, Any, Any]:
        """What the collector's `fill` takes as `act` and `more`, and what to hold meanwhile."""
        act, is_native, nothing = self._act, self._source.is_native, contextlib.nullcontext()
        if isinstance(act, Policy) and not random:
            model = self._loop.outside(act._backend)
            acting = self._policy_program(act, has_model=model is None)
            return acting.native, model, acting.locked(COLLECT, self._buffer)
        traced, given = (self._random, ()) if random else (self._traced, arguments)
        if traced is not None and (is_native or random):
            leaves: list[Any] = []
            compiled = traced._program((*self._examples, *given), {}, leaves)
            if is_native:
                return compiled.plan, compiled.inputs(leaves), host_locks(COLLECT, [], [self._buffer])
        function: Callable[..., Any] = self._random if random else self._call_act
        return lambda *inputs: self._actions.checked(function(*inputs, *given)), None, nothing

    def _settings(self) -> dict[str, Any]:
        links = {"env": self._env, "act": self._act, "buffer": self._buffer, "generator": self._generator}
        options = {"mask_key": self._keys.mask, "normalizer": self._normalizer, "extras": self._extras or None}
        return links | {name: value for name, value in options.items() if value is not None} | self._recognizing()

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {name: settings[name] for name in ("mask_key", "normalizer", "extras") if name in settings}
        OffPolicyRunner.__init__(self, settings["env"], settings["act"], settings["buffer"], **options)
        self._restore(settings)
