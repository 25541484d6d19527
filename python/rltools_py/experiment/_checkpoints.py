"""A training's checkpoints."""

import dataclasses
import math
import signal
import threading
from typing import Any

from rltools_py._saving.checkpoint import load, save
from rltools_py.experiment._settings import Settings, settings_of

# The settings that may differ when a training goes on.
_FREE = ("total_steps", *Settings.__dataclass_fields__)


def _fixed(config: Any) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(config).items() if name not in _FREE}


def resume(config: Any, **unsaved: Any) -> dict[str, Any] | None:
    """Loads the checkpoint that a config's `resume` names. A bare `--resume` reads the `--checkpoint` file.

    Args:
        config: The training's settings. The algorithm's own must be as they were.
        **unsaved: Keywords for `rlt.load`, such as `env=`.

    Returns:
        The parts that a `Run` saved, or None if the config does not ask to resume.
    """
    settings: Any = settings_of(config)
    if settings.resume in (None, False):
        return None
    if not (path := settings.checkpoint if settings.resume in ("", True) else settings.resume):
        raise ValueError("Config: resume names no file, and checkpoint does not either.")
    saved = load(path, **unsaved)
    before, now = saved.pop("config", {}), _fixed(config)
    if not before or before.keys() - now.keys():
        raise ValueError(f"Config: {path} is not a checkpoint of this training.")
    before = _fixed(type(config)()) | before  # a setting that it lacks had its default
    if changed := [f"{name} was {before[name]!r}" for name in now if before[name] != now[name]]:
        raise ValueError(f"Config: to resume {path}, pass the settings that it was made with: {', '.join(changed)}.")
    return saved


class Saver:
    """Saves at the start, now and then, at the end, and on Ctrl-C, which waits for a point that resumes exactly."""

    def __init__(self, config: Any, parts: dict[str, Any]) -> None:
        self._config, self._settings, self._parts = config, settings_of(config), parts
        self._saved_at, self._interrupted = parts["steps"], False
        self._handles = self._settings.checkpoint and threading.current_thread() is threading.main_thread()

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
        if self._settings.checkpoint:
            save(self._settings.checkpoint, config=_fixed(self._config), **self._parts)

    @property
    def due_at(self) -> float:
        """The steps after which it saves next."""
        due = self._saved_at + self._settings.checkpoint_every if self._settings.checkpoint else math.inf
        return min(self._config.total_steps, due)

    def reached(self, steps: int, is_last: bool) -> None:
        """Call it between two rounds of the loop."""
        self._parts["steps"] = steps
        if self._interrupted or is_last or steps >= self.due_at:
            self._save()
            self._saved_at = steps
        if self._interrupted:
            raise KeyboardInterrupt
