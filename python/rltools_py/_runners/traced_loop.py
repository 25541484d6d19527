"""The collection loop as one traced program, which is how an accelerator runs all its steps with no wait."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import array, residency
from rltools_py._devices.array import DeviceArray, LazyDeviceArray
from rltools_py._devices.interface import Accelerator, AcceleratorProgram, Port
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners.collection import Loop
from rltools_py._trace.broadcasting import in_float64
from rltools_py._trace.operands import new_input
from rltools_py._trace.trace import FLOAT64, Trace, tracing
from rltools_py._trace.tracer import Tracer
from rltools_py.envs._native import NativeEnv, NativeSource
from rltools_py.envs._step_op import emit_step, require_finite
from rltools_py.nn._policy import Policy

# The loop's arrays that go from one rollout to the next. Only these move with a runner.
CARRIED = ("next_observations", "next_privileged", "running_returns", "running_lengths", "running_discounted")


class TracedLoop:
    """`arrays` are the device's own, laid out as the native loop's.

    With no `policy`, a step takes the actions that it finds there. `episodes`, `[steps, num_envs, 2]`, has the return
    and the length of each episode that ended, and is otherwise 0.
    """

    def __init__(
        self,
        device: Accelerator,
        loop: Loop,
        env: NativeEnv,
        generator: Generator,
        policy: Policy | None,
        normalizer: RunningNormalizer | None = None,
        gamma: float | None = None,
    ) -> None:
        assert isinstance(loop.source, NativeSource)
        self._device, self._source, self._env, self._normalizer = device, loop.source, env, normalizer
        call, dtype = loop.source.call, loop.arrays["rewards"].dtype
        self._steps, self._count = loop.arrays["rewards"].shape
        self.arrays = arrays = {
            name: residency.device_view(host) if name in CARRIED else array.zeros(device, host.shape, host.dtype)
            for name, host in loop.arrays.items()
            if host.size and (normalizer or name != "raw_observations")
        }
        arrays["valid"][...] = True
        arrays["noise"] = array.empty(device, arrays["actions"].shape, dtype)
        self.episodes = arrays["episodes"] = array.empty(device, (self._steps, self._count, 2), FLOAT64)

        self._trace = trace = Trace(dtype)
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        with tracing(trace):
            seen = self._observe(self._read("next_observations"))
            actions = self._act(policy, seen) if policy else self._read("actions")
            require_finite(actions, f"{call}: an action")
            self._step(actions, gamma)
        steps = trace.compile(device, self._inputs, self._outputs, call, rows=self._count, steps=self._steps)
        self._programs = [self._drawing_noise(generator), steps] if policy else [steps]

    def _drawing_noise(self, generator: Generator) -> AcceleratorProgram:
        noise, trace = self.arrays["noise"], Trace(self._trace.dtype)
        drawn = generator._emit_draw(trace, (1, noise.size), normal=True)
        return trace.compile(self._device, [], [Port(drawn.value, array=noise)], self._source.call)

    def _read(self, name: str) -> Any:
        """This step's rows, `[num_envs, width]`."""
        source, per_step = self.arrays[name], name not in CARRIED
        width = source.size // (self._count * (self._steps if per_step else 1))
        x = new_input(self._trace, (core.ANY_ROWS, width), (0,), source.dtype)
        self._inputs.append(Port(x.value, array=source, per_step=per_step))
        return x if source.dtype != self._trace.dtype else Tracer(self._trace, x.value, x.shape, x.row_axes)

    def _write(self, name: str, x: Any, *, next_step: bool = False) -> None:
        """Into this step's rows, or the next one's, if the rollout has that array."""
        if name in self.arrays:
            per_step = name not in CARRIED
            target = self.arrays[name][int(next_step) :][: self._steps] if per_step else self.arrays[name]
            self._outputs.append(Port(x.cast(target.dtype).value, array=target, per_step=per_step))

    def _normalized(self, raw: Any) -> Any:
        return self._normalizer.normalize(raw) if self._normalizer else raw

    def _observe(self, raw: Tracer, *, next_step: bool = False) -> Tracer:
        seen = self._normalized(raw)
        self._write("raw_observations", raw, next_step=next_step)
        self._write("observations", seen, next_step=next_step)
        return seen

    def _act(self, policy: Policy, seen: Tracer) -> Tracer:
        for store in policy._stores():
            self._trace.use(store)
        outputs, _ = policy.model._architecture.emit(seen, None, None)
        distribution = policy._live_distribution(outputs)
        actions = distribution._action_rows(self._read("noise")).cast(None)
        self._write("action_means", outputs)
        self._write("actions", actions)
        if "log_probs" in self.arrays:
            taken = distribution._from_rows(actions)
            self._write("choices", taken)
            self._write("log_probs", distribution.log_prob(taken))
        return actions

    def _step(self, actions: Tracer, gamma: float | None) -> None:
        source = self._source
        step = emit_step(self._env, source.for_collector, source.step_limit, actions)
        require_finite(step.rewards, f"{source.call}: a reward")
        require_finite(step.observations, f"{source.call}: an observation")
        ended = step.terminated | step.truncated
        self._observe(step.observations, next_step=True)
        self._write("next_observations", step.observations)
        self._write("final_observations", np.where(ended, self._normalized(step.final_observations), 0.0))
        if "privileged" in self.arrays:
            self._write("privileged", self._read("next_privileged"))
            self._write("privileged", step.privileged, next_step=True)
            self._write("next_privileged", step.privileged)
        for name in ("final_privileged", "rewards", "terminated", "truncated"):
            self._write(name, getattr(step, name))
        self._count_episodes(step.rewards, ended, gamma)

    def _count_episodes(self, rewards: Tracer, ended: Tracer, gamma: float | None) -> None:
        age = self._read("running_lengths")
        self._write("reset", age == 0)
        returns, lengths = in_float64("add", self._read("running_returns"), rewards), in_float64("add", age, 1)
        self._write("running_returns", in_float64("where", ended, 0, returns))
        self._write("running_lengths", in_float64("where", ended, 0, lengths))
        both = returns.like(returns.op("join", lengths), (core.ANY_ROWS, 2))
        self._write("episodes", in_float64("where", ended, both, 0))
        if gamma is not None:
            carried = in_float64("multiply", self._read("running_discounted"), gamma)
            discounted = in_float64("add", rewards, in_float64("where", age, carried, 0))
            self.arrays["discounted"] = array.empty(self._device, (self._steps, self._count, 1), FLOAT64)
            self._write("running_discounted", discounted)
            self._write("discounted", discounted)

    def start_episodes(self) -> None:
        """On the host, which is the one time that a `collect` waits."""
        call, native = self._source.call, self._source.for_collector
        with residency.host_locks(call, [], [native]):
            first = dict(zip(("next_observations", "next_privileged"), native.reset(call, None)[:2], strict=True))
        for name in self.arrays.keys() & CARRIED:
            self.arrays[name][...] = first[name].reshape(self.arrays[name].shape) if name in first else 0

    def run(self) -> None:
        for program in self._programs:
            program.run(self._source.call, ())


def summary(episodes: DeviceArray, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The returns and the lengths of those that ended. The device is waited for only when they are looked at."""

    @functools.cache
    def ended() -> Array:
        rows = episodes.numpy().reshape(-1, 2)
        return rows[rows[:, 1] > 0]

    def column(index: int, kind: Any) -> DeviceArray:
        return LazyDeviceArray(lambda: array.uploaded(episodes._device, ended()[:, index].astype(kind)))

    return column(0, dtype), column(1, np.int64)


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
