"""What the examples' checkpoints share."""

import dataclasses
import signal
import threading
from typing import Any

import rltools_py as rlt
from rltools_py.examples import _cli

# The settings that may differ when a training goes on.
_FREE = ("total_steps", *_cli.Settings.__dataclass_fields__)


def _fixed(config: Any) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(config).items() if name not in _FREE}


def resume(config: Any, **unsaved: Any) -> dict[str, Any] | None:
    """What was saved, if the config asks to resume. A bare `--resume` reads the `--checkpoint` file."""
    if config.resume in (None, False):
        return None
    if not (path := config.checkpoint if config.resume in ("", True) else config.resume):
        raise ValueError("Config: resume names no file, and checkpoint does not either.")
    saved = rlt.load(path, **unsaved)
    before, now = saved.pop("config", {}), _fixed(config)
    if not before or before.keys() - now.keys():
        raise ValueError(f"Config: {path} is not a checkpoint of this example.")
    before = _fixed(type(config)()) | before  # a setting that it lacks had its default
    if changed := [f"{name} was {before[name]!r}" for name in now if before[name] != now[name]]:
        raise ValueError(f"Config: to resume {path}, pass the settings that it was made with: {', '.join(changed)}.")
    return saved


class Saver:
    """Saves at the start, now and then, at the end, and on Ctrl-C, which waits for a point that resumes exactly."""

    def __init__(self, config: Any, parts: dict[str, Any]) -> None:
        self._config, self._parts = config, parts
        self._saved_at, self._interrupted = parts["steps"], False
        self._handles = config.checkpoint and threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "Saver":
        self._save()  # a path that cannot be written shows now, and not after the training
        if self._handles:
            self._previous = signal.signal(signal.SIGINT, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        if self._handles:
            signal.signal(signal.SIGINT, self._previous)

    def _interrupt(self, *_: object) -> None:
        if self._interrupted:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self._interrupted = True

    def _save(self) -> None:
        if self._config.checkpoint:
            rlt.save(self._config.checkpoint, config=_fixed(self._config), **self._parts)

    def reached(self, steps: int) -> None:
        """Call it between two rounds of the loop."""
        config = self._config
        if self._interrupted or steps >= min(config.total_steps, self._saved_at + config.checkpoint_every):
            self._parts["steps"] = steps
            self._save()
            self._saved_at = steps
        if self._interrupted:
            raise KeyboardInterrupt
