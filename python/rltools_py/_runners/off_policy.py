"""The off-policy runner."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks, _devices, _seeds
from rltools_py._devices import array, residency
from rltools_py._devices.interface import Accelerator
from rltools_py._devices.residency import host_locks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._replay.buffer import ReplayBuffer
from rltools_py._runners import traced_loop
from rltools_py._runners.collection import Loop, PolicyProgram, check_parts, require_shape, warn_if_out_of_range
from rltools_py._runners.episodes import Episodes as Episodes  # pickles name it by this module
from rltools_py._runners.runner import Runner
from rltools_py._saving.component import saveable
from rltools_py._trace.blocks import Block
from rltools_py._trace.broadcasting import checked
from rltools_py._trace.dispatch import run_as_program
from rltools_py._trace.jit import Jit
from rltools_py._trace.operands import constant, new_input
from rltools_py._trace.trace import Trace, active, untraced
from rltools_py._trace.tracer import Tracer
from rltools_py._types import EnvLike, ModelLike
from rltools_py.envs import _sources
from rltools_py.envs._gym import GymSource
from rltools_py.envs._spaces import Keys
from rltools_py.nn._backends import NativeBackend
from rltools_py.nn._policy import Policy

_COLLECT = "OffPolicyRunner.collect"
_TAKEN = (
    "observations",
    "final_observations",
    "privileged",
    "final_privileged",
    "actions",
    "rewards",
    "terminated",
    "truncated",
)


class _ActionSource:
    """Checks what a function gives, and draws at random. Either is `[num_envs, width]`."""

    def __init__(self, source: _sources.Source, generator: Generator, dtype: np.dtype[Any]) -> None:
        spec, self._generator, self._dtype = source.spec, generator, dtype
        self._is_discrete, self.shape = spec.discrete, (spec.num_envs, spec._action_width)
        last_choices = np.array(spec.action_sizes or spec.action_dim) - 1
        ends = (0, last_choices) if spec.discrete else (spec.action_low.ravel(), spec.action_high.ravel())
        self.bounds = np.array([np.broadcast_to(end, self.shape[1]) for end in ends], np.float64)

    def checked(self, result: Any) -> Any:
        call, name = _COLLECT, "act's result"
        if isinstance(result, tuple):
            raise _checks.wrong_type(call, name, result, "the actions alone")
        actions: Any = constant(active.trace, result) if active.trace else _checks.array(call, name, result)
        if actions.shape != self.shape and (*actions.shape, 1) != self.shape:
            raise ValueError(f"{call}: {name} has shape {actions.shape}, expected {self.shape}.")
        if isinstance(actions, Tracer):
            actions.trace.suggest(self._dtype)
            if actions.trace.dtype != self._dtype:
                raise ValueError(f"{call}: act is {actions.trace.dtype}, expected the buffer's {self._dtype}.")
        rows = actions.astype(float).reshape(self.shape)
        if not self._is_discrete:
            return rows
        is_valid = rows == np.clip(np.floor(rows), *self.bounds)
        expected = "whole numbers from 0 to " + ", ".join(f"{each:.0f}" for each in self.bounds[1])
        if isinstance(rows, Tracer):
            return checked(rows, is_valid, f"{call}: {name} is no choice, expected {expected}.")
        if not is_valid.all():
            raise _checks.wrong_value(call, name, actions.tolist(), expected)
        return rows

    def random(self, observations: Any) -> Any:
        if not np.isfinite(self.bounds).all():
            raise ValueError(f"{_COLLECT}: random is set, but the actions have no finite bounds to draw within.")
        shares, (low, high) = self._generator._draw(self.shape, normal=False), self.bounds
        return np.floor(shares * (high + 1)) if self._is_discrete else low + (high - low) * shares


@saveable
class OffPolicyRunner(Runner):
    """Steps the environments, and adds each step to `buffer`. Episodes run on from one `collect` to the next.

    `act` is a policy, which is sampled, or a function `act(observations, *arguments)` that gives the actions. With a
    native environment, and a native policy or a `jit` function, the loop never enters the interpreter. The buffer gets
    the actions as clipped to their bounds, each episode's true final observation, and no row that only reset.
    """

    _label = "OffPolicyRunner"
    _device_policy: Policy | None = None  # that its loop on a GPU has

    def __init__(self, env: EnvLike, act: ModelLike, buffer: ReplayBuffer, *, seed: int | None = None) -> None:
        call, seed = "OffPolicyRunner", _seeds.resolve("OffPolicyRunner", seed)
        if not isinstance(buffer, ReplayBuffer):
            raise _checks.wrong_type(call, "buffer", buffer, "an rlt.ReplayBuffer")
        if not callable(act):
            raise _checks.wrong_type(call, "act", act, "a policy, or a function of the observations")
        self._env, self._act, self._buffer = env, act, buffer
        self._source = source = _sources.source_for(call, env, buffer._dtype, Keys(), None, seed)
        self._shape = buffer._storage.like.shape[1:]
        self._check_buffer(call)
        keeps_bytes = buffer._storage.like.dtype != buffer._dtype
        outputs = state_dim = 0
        if isinstance(act, Policy):
            warn_if_out_of_range(call, act, check_parts(call, env, act, None, Keys()))
            if act.dtype != buffer._dtype:
                raise ValueError(f"{call}: act is {act.dtype}, expected the buffer's {buffer._dtype}.")
            if act._backend.image_shape not in (None, self._shape):
                raise ValueError(
                    f"{call}: act takes images of {act._backend.image_shape}, expected the buffer's {self._shape}."
                )
            outputs, state_dim = act._output_dim(source.spec.action_dim), act._backend.state_dim
        self._loop = Loop(call, source, buffer._dtype, outputs, state_dim, False, 1, keeps_bytes, {})
        source.call = _COLLECT
        self._use(Generator(_seeds.derive(seed, "runner")))
        self._acting: PolicyProgram | None = None

    def _use(self, generator: Generator) -> None:
        super()._use(generator)
        self._actions = actions = _ActionSource(self._source, generator, self._buffer._dtype)
        self._random = Jit(actions.random, actions.checked)
        self._traced, self._checked = None, Jit(actions.checked)
        if isinstance(self._act, Jit):
            self._traced = Jit(self._act._function if len(self._shape) == 1 else self._on_flat_rows, actions.checked)
        self._example = np.zeros((actions.shape[0], self._source.spec.observation_dim), self._buffer._dtype)

    def _on_flat_rows(self, observations: Any, *arguments: Any) -> Any:
        return self._act(observations.reshape(len(observations), *self._shape), *arguments)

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
        }
        for name, value in (has | {"num_envs": has["num_envs"] or 1}).items():
            if value != needed.get(name, value):
                raise ValueError(f"{call}: buffer has {name}={has[name]}, expected {needed[name]} for this env.")

    def collect(self, steps: int, *arguments: Any, random: bool = False) -> Episodes:
        """That many steps of each environment. With `random`, the actions are drawn uniformly from their space.

        After an error or Ctrl-C, the steps so far are in the buffer, and the next call starts new episodes. Inside
        `jit` it returns None, and `episodes()` has them.
        """
        steps, source = _checks.size(_COLLECT, "steps", steps), self._source
        random, infos = _checks.flag(_COLLECT, "random", random), list[dict[str, Any]]()
        if arguments and isinstance(self._act, Policy) and not random:
            raise TypeError(f"{_COLLECT}: arguments were given, but act is a policy, which takes none.")
        if active.trace:
            return self._emit_collect(active.trace, steps, arguments, random)
        if residency.moves.count and (device := self._find_device()):
            return self._collect_on(device, steps, arguments, random)
        with self._locked:
            act, more, locked = self._actor(arguments, random)
            resume = self._begin()
            if not resume:
                self._buffer.end_episode()
            if isinstance(source, GymSource):
                source.last_infos = infos
            parts = source.for_collector, act, more, self._generator._native, self._buffer
            with locked:
                try:
                    returns, lengths = self._loop.native.fill(_COLLECT, resume, *parts, steps, self._actions.bounds)
                except Exception as error:
                    _sources.locate(error, source, self._loop.native.steps_taken)
                    raise
                finally:
                    self._log.add_infos(infos)
            self._running = True
        return Episodes(returns, lengths, [{} for _ in lengths] if source.is_native else infos)

    def _find_device(self) -> Accelerator | None:
        acting = self._act._locks if isinstance(self._act, Policy) else []
        return self._move_to_parts({"buffer": [self._buffer], "act": acting}, ("noise", "random"))

    def _parts_in_python(self) -> list[str]:
        act = self._act
        is_native = isinstance(act._backend, NativeBackend) if isinstance(act, Policy) else isinstance(act, Jit)
        return super()._parts_in_python() + ([] if is_native else ["act"])

    def _emit_collect(self, trace: Trace, steps: int, arguments: tuple[Any, ...], random: bool) -> Any:
        act, attributes = self._act, self._op_attributes(unused="act" if random else "")
        attributes |= {"buffer": self._buffer, "steps": steps, "bounds": self._actions.bounds}
        trace.use(self._buffer, self._buffer._dtype)
        if isinstance(act, Policy) and not random:
            act.model._architecture.use(trace)
            with untraced():
                policy = self._policy_program(act, has_model=True).program
            trace.effect("collect_steps", policy=policy, **attributes)
            return
        block = Block(trace, _COLLECT)
        with block.tracing():
            observations = new_input(trace, self._example.shape)
            observations.is_read_only, block.inputs = True, [observations.value]
            actions = self._actions.random(observations) if random else self._on_flat_rows(observations, *arguments)
            block.outputs = [self._actions.checked(actions).in_order().cast(None).value]
        if block.written:
            raise TypeError(f"{_COLLECT}: act writes to an array from outside. Keep that in an rlt.State.")

        def lowering(graph: core.Graph, values: list[int]) -> list[int]:
            return graph.apply("collect_steps", values, {"act": block.lower()[0], **attributes})

        trace.record("collect_steps", lowering, block.attach(), 0)
        block.finish()

    def _policy_program(self, policy: Policy, has_model: bool) -> PolicyProgram:
        self._acting = self._acting or PolicyProgram(policy, self._loop, noisy=True, has_model=has_model)
        return self._acting

    def _collect_on(self, device: Accelerator, steps: int, arguments: tuple[Any, ...], random: bool) -> Episodes:
        policy = self._act if isinstance(self._act, Policy) and not random else None
        with self._locked_on_device:
            if self._traced_loop is None or self._device_policy is not policy:
                self._traced_loop = traced_loop.TracedLoop(device, self._loop, self._env, self._generator, policy)
                self._device_policy = policy
            loop, episodes = self._traced_loop, array.empty(device, (steps, self._source.spec.num_envs, 2), np.float64)
            if not self._begin():
                self._buffer.end_episode()
                loop.start_episodes()
            arrays = {name: loop.arrays[name] for name in _TAKEN if name in loop.arrays}
            for step in range(steps):
                if policy is None:
                    arrays["actions"][0] = self._acted(loop.arrays["next_observations"], arguments, random).reshape(
                        arrays["actions"].shape[1:]
                    )
                loop.run()
                episodes[step] = loop.episodes[0]
                self._buffer.add(**run_as_program(OffPolicyRunner._transitions, _COLLECT, self, arrays))
            self._running = True
        returns, lengths = traced_loop.summary(episodes, self._buffer._dtype)
        self._log.add_from_device(returns, lengths, episodes.size // 2)
        return Episodes(returns, lengths, traced_loop.NoInfos(lengths))

    def _acted(self, observations: Any, arguments: tuple[Any, ...], random: bool) -> Any:
        if random:
            return self._random(observations)
        if self._traced:
            return self._traced(observations, *arguments)
        given = _devices.any_array(_COLLECT, "act's result", self._on_flat_rows(observations.copy(), *arguments))
        return self._checked(
            array.to_device(_COLLECT, "act's result", given, observations._device, self._buffer._dtype)
        )

    def _transitions(self, step: dict[str, Any]) -> dict[str, Any]:
        """What the buffer gets of a rollout of one step: see bindings/rl/table_sink.h."""
        made = {"reward": step["rewards"][0], "terminated": step["terminated"][0], "truncated": step["truncated"][0]}
        made["action"] = step["actions"].reshape(self._actions.shape).clip(*self._actions.bounds)
        ended, has_privileged = (
            (made["terminated"] + made["truncated"])[:, None],
            self._buffer._columns["privileged"].size,
        )
        for name, field in {
            "observations": "observation",
            **({"privileged": "privileged"} if has_privileged else {}),
        }.items():
            shape = (len(ended), *self._shape) if name == "observations" else step[name].shape[1:]
            reached = np.where(ended, step[f"final_{name}"][0], step[name][1])
            made |= {field: step[name][0].reshape(shape), f"next_{field}": reached.reshape(shape)}
        return made if self._buffer._index.is_vector else {name: value[0] for name, value in made.items()}

    def _actor(self, arguments: tuple[Any, ...], random: bool) -> tuple[Any, Any, Any]:
        """What the collector's `fill` takes as `act` and `more`, and what to hold meanwhile."""
        act, is_native, nothing = self._act, self._source.is_native, contextlib.nullcontext()
        if isinstance(act, Policy) and not random:
            model = self._loop.outside(act._backend)
            acting = self._policy_program(act, has_model=model is None)
            return acting.native, model, acting.locked(_COLLECT, self._buffer)
        traced, given = (self._random, ()) if random else (self._traced, arguments)
        if traced is not None and (is_native or random):
            leaves: list[Any] = []
            compiled = traced._program((self._example, *given), {}, leaves)
            if is_native:
                return compiled.plan, compiled.inputs(leaves), host_locks(_COLLECT, [], [self._buffer])
        function: Callable[..., Any] = self._random if random else self._on_flat_rows
        return lambda observations: self._actions.checked(function(observations, *given)), None, nothing

    def _settings(self) -> dict[str, Any]:
        return {
            "env": self._env,
            "act": self._act,
            "buffer": self._buffer,
            "generator": self._generator,
        } | self._recognizing()

    def _construct(self, settings: dict[str, Any]) -> None:
        OffPolicyRunner.__init__(self, settings["env"], settings["act"], settings["buffer"])
        self._restore(settings)
