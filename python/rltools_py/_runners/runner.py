"""What the two runners share: going on with episodes, and being saved."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Accelerator
from rltools_py._devices.residency import host_locks
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._runners.collection import Loop
from rltools_py._runners.episodes import EpisodeLog, Episodes
from rltools_py._runners.on_device import DeviceLoop
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py._trace.trace import Trace, untraced
from rltools_py.envs import Custom, NativeEnv


class Runner(Component):
    """Episodes run on from one `collect` to the next, unless something came between."""

    _label: str  # its class's name in a state
    _env: Any
    _loop: Loop
    _infos: list[str] | None = None  # the names of those to keep, if not all
    _on_device: DeviceLoop | None = None

    def _use(self, generator: Generator) -> None:
        self._generator, source = generator, self._loop.source
        self._log = EpisodeLog(self._loop, self._infos)
        self._locked = host_locks(
            source.call, [self._loop.native, *source.locks], [generator._native, *source.components]
        )

    @property
    def _running(self) -> bool:
        return bool(self._loop.running)

    @_running.setter
    def _running(self, value: bool) -> None:
        self._loop.running[...] = value

    def episodes(self) -> Episodes:
        """The episodes that have ended since this was last called, or the newest million of them.

        This is how to get those of a traced `collect`. A saved or copied runner starts with none.
        """
        with core.Locks(f"{self._label}.episodes", [self._loop.native], []):
            self._fetch_episodes()
            return self._log.take()

    def _fetch_episodes(self) -> None:
        if self._on_device:
            self._loop.native.log_episodes(self._on_device.take_episodes().ravel())

    def _parts_in_python(self) -> list[str]:
        return [] if self._loop.source.is_native else ["env"]

    def _follow_parts(self) -> DeviceLoop | None:
        """Moves to the device of its parts; returns its loop there, or None on the CPU."""
        raise NotImplementedError

    def _prepare_trace(self, unused: str = "") -> DeviceLoop | None:
        """For a traced `collect`. The part `unused` need not be native."""
        if outside := [part for part in self._parts_in_python() if part != unused]:
            call = self._loop.source.call
            raise TypeError(f"jit: {call} cannot be traced, since its {outside[0]} runs in Python. Call it outside.")
        with untraced():
            return self._follow_parts() if residency.moves.count else None

    def _op_attributes(self, trace: Trace) -> dict[str, Any]:
        """What the CPU's op of a traced `collect` takes."""
        source = self._loop.source
        for component in source.components:
            trace.use(component)
        parts = {
            "collector": self._loop.native,
            "environments": source.for_collector,
            "generator": self._generator._native,
        }
        return parts | {"running": self._loop.running, "call": source.call}

    def _move_to(
        self, parts: dict[str, list[core.Lock]], on_start: Callable[[], None] = lambda: None, *, on_host: bool = False
    ) -> DeviceLoop | None:
        """Moves its own memory to the device of the environment and the other `parts`."""
        source, loop = self._loop.source, self._loop
        everything = {"env": self._env._state_locks() if isinstance(self._env, NativeEnv) else [core.Lock()]} | parts
        device = CPU if on_host else residency.common_device(source.call, everything)
        if device is not (self._on_device.device if self._on_device else CPU):
            self._fetch_episodes()
            if self._on_device:
                self._on_device.drop_failed_episodes()
            arrays = {id(array): array for array in loop.arrays.values()}
            own = residency.host_arrays([source.for_collector, self._generator._native])
            residency.move(source.call, [*own, (loop.native, list(arrays.values()))], device)
            self._on_device = None
            if isinstance(device, Accelerator):
                self._on_device = DeviceLoop(device, loop, self._env, self._generator, on_start)
        return self._on_device

    def _begin(self) -> bool:
        """Whether the episodes go on. Those of this call do only if it sets `_running` at its end."""
        source = self._loop.source
        if not source.undisturbed:
            source.reseed(self._generator._native.state["noise"].tobytes())
        resume, self._running = self._running and source.undisturbed, False
        return resume

    def _recognizing(self) -> dict[str, Any]:
        """A setting for an environment that a file does not hold, but can tell from others."""
        return {"env_kind": self._env._kind()} if isinstance(self._env, Custom) else {}

    def _restore(self, settings: dict[str, Any]) -> None:
        """The end of `_construct`."""
        if settings.get("env_kind") not in (None, self._kind()[1]):
            raise ValueError(f"env is {self._kind()[1]}, expected {settings['env_kind']}")
        if not isinstance(settings["generator"], Generator):
            raise ValueError("it has no generator")
        self._use(settings["generator"])

    def _kind(self) -> Any:
        return [self._label, self._env._kind() if isinstance(self._env, Component) else "Gymnasium"]

    def _members(self) -> dict[str, Component]:
        return {"generator": self._generator}

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        arrays = self._loop.arrays
        carried = (name for name in arrays if name.startswith(("next_", "running_")) or name.endswith("_state"))
        memory = {"running": np.array(self._running), **{name: arrays[name] for name in carried}}
        masks = memory.pop("next_masks")
        return memory | self._loop.source.memory() | ({"masks": masks} if masks.size else {})

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._running = bool(memory["running"])
        self._loop.source.loaded(memory, linked)

    def _state_locks(self) -> list[Any]:
        source = self._loop.source
        return [self._loop.native, *([source.for_collector] if source.is_native else [])]
