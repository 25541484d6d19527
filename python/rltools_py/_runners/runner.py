"""What the two runners share: going on with episodes, and being saved."""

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
from rltools_py._runners.traced_loop import CARRIED, TracedLoop
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py._trace.trace import Trace, untraced
from rltools_py.envs import Custom, NativeEnv


class Runner(Component):
    """Episodes run on from one `collect` to the next, unless something came between."""

    _label: str  # its class's name in a state
    _env: Any
    _loop: Loop
    _infos: list[str] | None = None  # the names of those to keep, if not all
    _traced_loop: TracedLoop | None = None  # on an accelerator
    _buffers: list[Any] | None = None  # its parts' device buffers, when that was made
    _failures = 0  # of its accelerator, at the last call

    def _use(self, generator: Generator) -> None:
        self._generator, source = generator, self._loop.source
        self._log = EpisodeLog(self._loop, self._infos)
        self._locked = host_locks(
            source.call, [self._loop.native, *source.locks], [generator._native, *source.components]
        )
        self._locked_on_device = core.Locks(source.call, [self._loop.native], [generator._native])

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
            return self._log.take()

    def _parts_in_python(self) -> list[str]:
        return [] if self._loop.source.is_native else ["env"]

    def _find_device(self) -> Accelerator | None:
        """That of its parts, to which it moves."""
        raise NotImplementedError

    def _op_attributes(self, trace: Trace, unused: str = "") -> dict[str, Any]:
        """What the op of a traced `collect` takes. The part `unused` need not be native."""
        source = self._loop.source
        if outside := [part for part in self._parts_in_python() if part != unused]:
            raise TypeError(
                f"jit: {source.call} cannot be traced, since its {outside[0]} runs in Python. Call it outside."
            )
        with untraced():
            if residency.moves.count and (device := self._find_device()):
                raise ValueError(f"jit: {source.call} cannot be traced on {device}. Call it outside the function.")
        for component in source.components:
            trace.use(component)
        parts = {
            "collector": self._loop.native,
            "environments": source.for_collector,
            "generator": self._generator._native,
        }
        return parts | {"running": self._loop.running, "call": source.call}

    def _move_to_parts(
        self, parts: dict[str, list[core.Lock]], streams: tuple[str, ...], *, on_host: bool = False
    ) -> Accelerator | None:
        """Moves its own memory to the device of the environment and the other `parts`; returns that, or None.

        Of its generator's state, only the `streams` move.
        """
        source, arrays, generator = self._loop.source, self._loop.arrays, self._generator._native
        everything = {"env": self._env._state_locks() if isinstance(self._env, NativeEnv) else [core.Lock()]} | parts
        device = CPU if on_host else residency.common_device(source.call, everything)
        now = [device, *(residency.buffers_of(lock) for locks in everything.values() for lock in locks)]
        if now != self._buffers:
            self._log.fetch()
            own = residency.host_arrays([source.for_collector] if source.is_native else [])
            own.append((self._loop.native, [arrays[name] for name in CARRIED if name in arrays]))
            own.append((generator, [generator.state[name] for name in streams]))
            residency.move(source.call, own, device)
            self._buffers, self._traced_loop = now, None
        if not isinstance(device, Accelerator):
            return None
        if device.failures != self._failures:
            self._failures, self._running = device.failures, False
        return device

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
