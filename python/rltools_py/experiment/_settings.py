"""The settings of a training, as fields of a dataclass."""

import dataclasses
from typing import Any


def option(default: Any, help: str, **more: Any) -> Any:
    """Makes a field of a config, with the help of its flag.

    Args:
        default: The field's default, which also gives the flag's type.
        help: What `--help` says of it.
        **more: Keywords for argparse, such as `type=float`.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(default=default, metadata={"help": help, **more})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """Two fields for a config to inherit, which say where a training runs.

    Attributes:
        threads: The threads for the training. With None, it leaves the process's setting.
        device: "cpu", "cuda", or one such as "cuda:1".
    """

    threads: int | None = option(None, "threads to train with; unset, the process's setting", type=int)
    device: str = option("cpu", "where to train: cpu, or a GPU such as cuda")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Placement):
    """The fields that `Run` reads, for a config to inherit. They may change when a training is resumed.

    Attributes:
        threads: The threads for the training. With None, it leaves the process's setting.
        device: "cpu", "cuda", or one such as "cuda:1".
        eval_episodes: The episodes that `evaluate` plays.
        progress: Shows a progress bar.
        checkpoint: A file to save to: now and then, at the end, and on Ctrl-C.
        checkpoint_every: The environment steps between two saves.
        resume: A checkpoint to go on from. An empty text stands for the file `checkpoint`.
        csv: A CSV file to log to.
        tensorboard: A folder to log to.
    """

    eval_episodes: int = option(100, "episodes in the final evaluation")
    progress: bool = option(True, "show a progress bar")
    checkpoint: str | None = option(None, "a file to save to: now and then, at the end, and on Ctrl-C")
    checkpoint_every: int = option(10_000, "steps between two checkpoints")
    resume: str | None = option(None, "go on from this checkpoint, or from --checkpoint's", nargs="?", const="")
    csv: str | None = option(None, "a file to log to")
    tensorboard: str | None = option(None, "a folder to log to")


def setting(name: str, default: Any = None) -> Any:
    """Copies a field of `Settings`, for a config that takes it by position, or with another default.

    Args:
        name: The field.
        default: Its new default. With None, it keeps its own.

    Returns:
        A dataclass field.
    """
    field = Settings.__dataclass_fields__[name]
    return dataclasses.field(default=field.default if default is None else default, metadata=field.metadata)


def require_positive(config: object, *names: str) -> None:
    """Raises a `ValueError` unless each of some fields is above 0, or None.

    Args:
        config: A config.
        *names: The fields.
    """
    for name in names:
        if getattr(config, name) is not None and not getattr(config, name) > 0:
            raise ValueError(f"Config: {name} is {getattr(config, name)}, expected a number above 0.")


def settings_of(config: object) -> Settings:
    """With the defaults for those that it lacks."""
    return Settings(**{name: getattr(config, name) for name in Settings.__dataclass_fields__ if hasattr(config, name)})
