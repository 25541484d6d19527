"""The settings of a training, as fields of a dataclass."""

import dataclasses
from typing import Any


def option(default: Any, help: str, **more: Any) -> Any:
    """A field of a config, with the help of its flag. `more` goes to argparse, as `type=float` does."""
    return dataclasses.field(default=default, metadata={"help": help, **more})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """The fields `threads` and `device`, for a config to inherit."""

    threads: int | None = option(None, "threads to train with; unset, the process's setting", type=int)
    device: str = option("cpu", "where to train: cpu, or a GPU such as cuda")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Placement):
    """The settings that `Run` reads, for a config to inherit. They may change when a training is resumed."""

    eval_episodes: int = option(100, "episodes in the final evaluation")
    progress: bool = option(True, "show a progress bar")
    checkpoint: str | None = option(None, "a file to save to: now and then, at the end, and on Ctrl-C")
    checkpoint_every: int = option(10_000, "steps between two checkpoints")
    resume: str | None = option(None, "go on from this checkpoint, or from --checkpoint's", nargs="?", const="")
    csv: str | None = option(None, "a file to log to")
    tensorboard: str | None = option(None, "a folder to log to")


def setting(name: str, default: Any = None) -> Any:
    """A field of `Settings`, for a config that takes it by position, or with another default."""
    field = Settings.__dataclass_fields__[name]
    return dataclasses.field(default=field.default if default is None else default, metadata=field.metadata)


def require_positive(config: object, *names: str) -> None:
    """Raises a `ValueError` unless each of these fields is above 0, or None."""
    for name in names:
        if getattr(config, name) is not None and not getattr(config, name) > 0:
            raise ValueError(f"Config: {name} is {getattr(config, name)}, expected a number above 0.")


def settings_of(config: object) -> Settings:
    """With the defaults for those that it lacks."""
    return Settings(**{name: getattr(config, name) for name in Settings.__dataclass_fields__ if hasattr(config, name)})
