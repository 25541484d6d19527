"""A runner on an accelerator: its steps as one traced loop, and its episodes, for which nothing waits."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._devices import array, residency
from rltools_py._devices.array import DeviceArray, LazyDeviceArray
from rltools_py._devices.interface import Accelerator, Lowered, Port
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._normalizer import RunningNormalizer
from rltools_py._runners.collection import Loop
from rltools_py._runners.collector_step import CollectorStep
from rltools_py._trace.operands import read_rows
from rltools_py._trace.trace import FLOAT64, PRECISE, Trace, untraced
from rltools_py._trace.tracer import Tracer
from rltools_py.envs._native import NativeEnv, NativeSource
from rltools_py.nn._policy import Policy


class DeviceLoop:
    """It works on the device buffers of the native loop's arrays. `on_start` is called when new episodes start.

    A row of episodes is a return, a length and the environment's infos. Its length is 0 where none ended.
    """

    def __init__(
        self, device: Accelerator, loop: Loop, env: NativeEnv, generator: Generator, on_start: Callable[[], None]
    ) -> None:
        assert isinstance(loop.source, NativeSource)
        self.device, self._loop, self._source, self._env = device, loop, loop.source, env
        self._generator, self._on_start, self._failures = generator, on_start, device.failures
        self.arrays = {name: residency.device_view(host) for name, host in loop.arrays.items() if host.size}
        self.arrays["valid"][...] = True
        self.episode_width = 2 + len(loop.source.code.info_dtypes)
        self.arrays["noise"] = array.empty(device, self.arrays["actions"].shape, self.arrays["actions"].dtype)
        self.arrays["episodes"] = array.empty(device, (*self.arrays["valid"].shape, self.episode_width), FLOAT64)
        self._ring = array.empty(device, (core.MOST_LOGGED_EPISODES, self.episode_width), FLOAT64)
        self._total, self._taken = array.zeros(device, (1,), FLOAT64), 0

    def drop_failed_episodes(self) -> None:
        if self.device.failures != self._failures:
            self._failures, self._loop.running[...] = self.device.failures, False

    def prepare(self) -> None:
        """Starts new episodes if it must. That is done on the host, and is the one time that a `collect` waits."""
        self.drop_failed_episodes()
        if self._loop.running:
            return
        source = self._source
        self._on_start()
        with residency.host_locks(source.call, [], [source.for_collector, *source.components]):
            first = source.for_collector.reset(source.call, None)
        for name, observed in zip(("next_observations", "next_privileged", "next_masks"), first, strict=True):
            if name in self.arrays:
                self.arrays[name][...] = observed.reshape(self.arrays[name].shape)
        for name in self.arrays:
            if name.startswith("running_"):
                self.arrays[name][...] = 0
        self._loop.running[...] = True

    def _drawing_noise(self) -> Lowered:
        noise = self.arrays["noise"]
        trace = Trace(noise.dtype)
        drawn = self._generator._emit_draw(trace, (1, noise.size), normal=True)
        return trace.lowered(self.device, [], [Port(drawn.value, array=noise)], self._source.call)

    def emit(
        self, trace: Trace, policy: Policy | None, normalizer: RunningNormalizer | None, for_a_buffer: bool
    ) -> Tracer:
        """Fills the arrays, as `CollectorStep` describes; returns the rows of episodes, `[steps, num_envs, width]`."""
        with untraced():
            steps = CollectorStep(self._source, self._env, self.arrays, policy, normalizer, for_a_buffer).lowered(
                self.device
            )
            bodies = [self._drawing_noise(), steps] if policy else [steps]
        trace.use(self._loop.native)
        for body in bodies:
            for component in body.graph.components:
                trace.use(component)
            trace.effect("call", body=body, prepare=self.prepare)
        episodes = read_rows(trace, self.arrays["episodes"])
        episodes.storage = PRECISE
        trace.effect("log_episodes", [episodes.value], ring=self._ring, total=self._total)
        return episodes

    def take_episodes(self) -> Array:
        """The rows of those that have ended since the last call. It waits for the device."""
        total, length = int(self._total), len(self._ring)
        first, self._taken = max(self._taken, total - length), total
        start, end = first % length, first % length + total - first
        return np.concatenate([self._ring[start:end].numpy(), self._ring[: max(end - length, 0)].numpy()])


class EndedEpisodes:
    """Those among a call's rows of episodes. The device is waited for only when they are looked at."""

    def __init__(self, episodes: DeviceArray) -> None:
        self._episodes = episodes

    @functools.cached_property
    def rows(self) -> Array:
        rows = self._episodes.numpy().reshape(-1, self._episodes.shape[-1])
        return rows[rows[:, 1] > 0]

    def column(self, index: int, dtype: Any) -> Any:
        return LazyDeviceArray(lambda: array.uploaded(self._episodes._device, self.rows[:, index].astype(dtype)))


class LazyInfos(Sequence[dict[str, Any]]):
    """A dict for each of those episodes."""

    def __init__(self, ended: EndedEpisodes, loop: Loop) -> None:
        self._listed = functools.cache(lambda: loop.infos_of(ended.rows[:, 2:]))

    def __len__(self) -> int:
        return len(self._listed())

    def __getitem__(self, index: Any) -> Any:
        return self._listed()[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._listed())

    def __reduce__(self) -> Any:
        return list, (self._listed(),)
