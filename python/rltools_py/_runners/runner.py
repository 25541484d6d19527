"""What the two runners share: going on with episodes, and being saved."""

from typing import Any

import numpy as np

from rltools_py._cuda import homes
from rltools_py._cuda.card import Card
from rltools_py._generator import Generator
from rltools_py._native import core
from rltools_py._runners.collection import Loop
from rltools_py._runners.on_device import CARRIED, DeviceLoop
from rltools_py._saving.component import Component, Peek, Pieces
from rltools_py.envs import Custom, NativeEnv


class Runner(Component):
    """Episodes run on from one `collect` to the next, unless something came between."""

    _label: str  # its class's name in a state
    _env: Any
    _loop: Loop
    _running = False
    _on_device: DeviceLoop | None = None
    _homes: list[Any] | None = None  # of its parts, when that was made
    _failures = 0  # of its GPU, at the last call

    def _use(self, generator: Generator) -> None:
        self._generator, source = generator, self._loop.source
        self._locked = core.Locks(source.call, [self._loop.native, *source.locks], [generator._native])
        self._locked_on_device = core.Locks(source.call, [self._loop.native], [generator._native], on_device=True)

    def _settle(
        self, parts: dict[str, list[core.Lock]], streams: tuple[str, ...], *, on_host: bool = False
    ) -> Card | None:
        """Goes where the environment and its other `parts` are, with those of its generator's `streams`."""
        source, arrays = self._loop.source, self._loop.arrays
        everything = {"env": self._env._state_locks() if isinstance(self._env, NativeEnv) else [core.Lock()]} | parts
        card = None if on_host else homes.common_card(source.call, everything)
        now = [card, *(lock._home for locks in everything.values() for lock in locks)]
        if now != self._homes:
            spans = homes.spans_of([source.for_collector] if source.is_native else [])
            spans.append((self._loop.native, [arrays[name] for name in CARRIED if name in arrays]))
            spans.append((self._generator._native, [self._generator._native.state[name] for name in streams]))
            homes.move(source.call, spans, card)
            self._homes, self._on_device = now, None
        if card and card.failures != self._failures:
            self._failures, self._running = card.failures, False
        return card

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
        return {
            "running": np.array(self._running),
            **{name: arrays[name] for name in carried},
        } | self._loop.source.memory()

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        self._running = bool(memory["running"])
        self._loop.source.loaded(memory, linked)

    def _state_locks(self) -> list[Any]:
        source = self._loop.source
        return [self._loop.native, *([source.for_collector] if source.is_native else [])]
