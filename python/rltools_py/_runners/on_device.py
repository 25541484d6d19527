"""Collection on a GPU. The policy and the environments are one program, which runs all steps with no wait."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._cuda import array, homes
from rltools_py._cuda.array import DeviceArray, Pending
from rltools_py._cuda.card import Card
from rltools_py._cuda.graph import DeviceGraph
from rltools_py._cuda.program import BoundProgram
from rltools_py._generator import Generator
from rltools_py._native import core, native_dtype
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners.collection import Loop
from rltools_py._trace.bound import BoundTrace
from rltools_py._trace.stand_in import StandIn
from rltools_py._trace.trace import FLOAT64, tracing
from rltools_py.envs._native import NativeEnv, NativeSource
from rltools_py.nn._policy import Policy

# The loop's arrays that go from one rollout to the next. The others have no twin: a GPU's rollout has its own.
CARRIED = ("next_observations", "next_privileged", "running_returns", "running_lengths", "running_discounted")


class DeviceLoop:
    """`arrays` are as the loop's. With no `policy`, a step takes the actions that it finds there.

    `episodes`, `[steps, num_envs, 2]`, has the return and the length of each that ended, and else 0.
    """

    def __init__(
        self,
        card: Card,
        loop: Loop,
        env: NativeEnv,
        generator: Generator,
        policy: Policy | None,
        normalizer: RunningNormalizer | None = None,
        gamma: float | None = None,
    ) -> None:
        assert isinstance(loop.source, NativeSource)
        self._loop, self._source, self._env = loop, loop.source, env
        call, host, dtype = loop.source.call, loop.arrays, loop.arrays["rewards"].dtype
        self._steps, count = host["rewards"].shape
        self.arrays = arrays = {
            name: homes.on_device(each) if name in CARRIED else array.zeros(card, each.shape, each.dtype)
            for name, each in host.items()
            if each.size and (normalizer or name != "raw_observations")
        }
        arrays["valid"][...] = True
        self.episodes = array.empty(card, (self._steps, count, 2), FLOAT64)
        self._trace = trace = BoundTrace(call, card, dtype, count, self._steps)
        self._noise = noise = array.empty(card, arrays["actions"].shape, dtype)
        with tracing(trace):
            self._normalizer = normalizer
            seen = self._observe("observations", trace.read(arrays["next_observations"]))
            actions = self._act(policy, seen, noise) if policy else trace.read(arrays["actions"], stepped=True)
            trace.require_finite(actions, f"{call}: an action holds NaN or infinity, expected finite numbers.")
            self._step(actions, gamma)
        self._programs = [trace.program()]
        if policy:
            graph = DeviceGraph(call, card)
            (drawn,) = graph.draw(generator._native, True, native_dtype(dtype), 1, noise.size)
            self._programs.insert(0, BoundProgram(graph, [], [(drawn, noise, False)], 1, 1))
        self._locked = core.Locks(call, [], [*trace.graph.components, self._source.for_collector], on_device=True)

    def _write(self, name: str, value: int, later: bool = False) -> None:
        """Of an array that is a step longer, it writes the first steps or the `later` ones."""
        if name in self.arrays:
            self._trace.write(value, self.arrays[name][int(later) :][: self._steps], stepped=True)

    def _normalized(self, raw: int) -> int:
        normalizer = self._normalizer
        return normalizer.normalize(self._trace.stand_in(raw, normalizer.dim)).value if normalizer else raw  # type: ignore[attr-defined]

    def _observe(self, name: str, raw: int, later: bool = False) -> int:
        seen = self._normalized(raw)
        self._write(f"raw_{name}", raw, later)
        self._write(name, seen, later)
        return seen

    def _act(self, policy: Policy, seen: int, noise: DeviceArray) -> int:
        trace, spec, plan = self._trace, self._source.spec, policy.model._plan
        plan.use(trace, trace.dtype)
        outputs, _ = plan.emit(trace.stand_in(seen, spec.observation_dim), None, None)
        drawn = trace.stand_in(trace.read(noise, stepped=True), spec._action_width)
        actions = policy._emit_actions(outputs, drawn).held_as(None)
        for name, value in {"action_means": outputs, "actions": actions}.items():
            self._write(name, value.value)
        if "log_probs" in self.arrays:
            taken: Any = actions
            if spec.discrete:  # a NaN is reported as an action
                taken = np.where(actions == actions, actions, 0).astype(int)
                self._write("choices", taken.value)
            taken = taken[:, 0] if spec.discrete and not spec.action_sizes else taken
            self._write("log_probs", policy._distribution(outputs).log_prob(taken).value)
        return actions.value

    def _step(self, actions: int, gamma: float | None) -> None:
        trace, arrays, source = self._trace, self.arrays, self._source
        step = self._env._emit_step(trace, source.for_collector, source.step_limit, actions)
        for what, value in {"a reward": step.rewards, "an observation": step.observations}.items():
            trace.require_finite(value, f"{source.call}: {what} holds NaN or infinity, expected finite numbers.")
        ended = trace.op("add", step.terminated, step.truncated)
        self._observe("observations", step.observations, later=True)
        trace.write(step.observations, arrays["next_observations"])
        self._write(
            "final_observations", trace.where(ended, self._normalized(step.final_observations), trace.number(0))
        )
        if "privileged" in arrays:
            self._write("privileged", trace.read(arrays["next_privileged"]))
            self._write("privileged", step.privileged, later=True)
            trace.write(step.privileged, arrays["next_privileged"])
        for name in ("final_privileged", "rewards", "terminated", "truncated"):
            self._write(name, getattr(step, name))

        zero, rewards = trace.number(0, FLOAT64), trace.cast(step.rewards, FLOAT64)
        before = trace.cast(trace.read(arrays["running_lengths"]), FLOAT64)
        self._write("reset", trace.op("equal", before, zero))
        totals = {
            "running_returns": trace.op("add", trace.read(arrays["running_returns"]), rewards),
            "running_lengths": trace.op("add", before, trace.number(1, FLOAT64)),
        }
        for name, total in totals.items():
            trace.write(trace.where(ended, zero, total, FLOAT64), arrays[name])
        trace.write(trace.where(ended, trace.op("join", *totals.values()), zero, FLOAT64), self.episodes, stepped=True)
        if gamma is not None:
            carried = trace.op("multiply", trace.read(arrays["running_discounted"]), trace.number(gamma, FLOAT64))
            discounted = trace.op("add", rewards, trace.where(before, carried, zero, FLOAT64))
            trace.write(discounted, arrays["running_discounted"])
            arrays["discounted"] = array.empty(trace.graph.card, (*arrays["rewards"].shape, 1), FLOAT64)
            self._write("discounted", discounted)

    def start_episodes(self) -> None:
        """On the host, which is the one time that a `collect` waits."""
        call, host, native = self._source.call, self._loop.arrays, self._source.for_collector
        with core.Locks(call, [], [native]):
            first = dict(zip(CARRIED, native.reset(call, None), strict=False))
        for name in CARRIED:
            if name in self.arrays:
                self.arrays[name][...] = first[name].reshape(host[name].shape) if name in first else 0

    def run(self) -> None:
        with self._locked:
            for program in self._programs:
                program.replay()


def summary(episodes: DeviceArray, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The returns and the lengths of those that ended. The GPU is waited for only when they are looked at."""

    @functools.cache
    def ended() -> Array:
        rows = episodes.numpy().reshape(-1, 2)
        return rows[rows[:, 1] > 0]

    def column(place: int, kind: Any) -> DeviceArray:
        return array.uploaded(episodes._card, ended()[:, place].astype(kind))

    return Pending(functools.partial(column, 0, dtype)), Pending(functools.partial(column, 1, np.int64))


class NoInfos(Sequence[dict[str, Any]]):
    """An empty dict for each episode, whose number is not known yet."""

    def __init__(self, lengths: DeviceArray) -> None:
        self._lengths = lengths

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, index: Any) -> Any:
        return [*self][index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return ({} for _ in range(len(self)))


def traced_values(critic: Any, seen: StandIn, final: StandIn, terminated: StandIn, truncated: StandIn) -> Any:
    """The values of all steps, and the final ones."""

    def values(rows: Any) -> Any:
        return critic(rows.reshape(*rows.shape[:2], *critic._plan.input_shape))[..., 0]

    return values(seen), np.where(terminated + truncated, values(final), 0)
