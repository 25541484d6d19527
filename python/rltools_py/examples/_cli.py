"""What the examples' command lines share: a flag for each field of a config, and the plot."""

import argparse
import dataclasses
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import rltools_py as rlt

Config = TypeVar("Config")


def option(default: Any, help: str, **more: Any) -> Any:
    """A config's field, with the help of its flag."""
    return dataclasses.field(default=default, metadata={"help": help, **more})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a training runs."""

    threads: int | None = option(None, "threads to train with; unset, the process's setting", type=int)
    device: str = option("cpu", "where to train: cpu, or a GPU such as cuda")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Placement):
    """The settings that are no part of an algorithm."""

    eval_episodes: int = option(100, "episodes in the final evaluation")
    progress: bool = option(True, "show a progress bar")
    checkpoint: str | None = option(None, "a file to save to: now and then, at the end, and on Ctrl-C")
    checkpoint_every: int = option(10_000, "steps between two checkpoints")
    resume: str | None = option(None, "go on from this checkpoint, or from --checkpoint's", nargs="?", const="")
    csv: str | None = option(None, "a file to log to")
    tensorboard: str | None = option(None, "a folder to log to")


def setting(name: str, default: Any = None) -> Any:
    """One of those, for a config that takes it by position too."""
    field = Settings.__dataclass_fields__[name]
    return dataclasses.field(default=field.default if default is None else default, metadata=field.metadata)


def require_positive(config: object, *names: str) -> None:
    for name in names:
        if getattr(config, name) is not None and not getattr(config, name) > 0:
            raise ValueError(f"Config: {name} is {getattr(config, name)}, expected a number above 0.")


def _parser(config_type: Any, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for field in dataclasses.fields(config_type):
        how: dict[str, Any]
        if isinstance(field.default, bool):
            how = {"action": argparse.BooleanOptionalAction}
        elif isinstance(field.default, tuple):
            how = {"type": int, "nargs": "*"}
        else:
            how = {"type": str if field.default is None else type(field.default)}
        parser.add_argument(f"--{field.name.replace('_', '-')}", default=field.default, **how | dict(field.metadata))
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the learning curve, as in curve.png")
    return parser


def _check_plot(parser: argparse.ArgumentParser, path: Path) -> None:
    """Before the training, so that none is lost to a slip."""
    if importlib.util.find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib, which the extra 'plot' installs")
    from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        parser.error(f"--plot: {path} must end in one of {', '.join(formats)}")
    if path.is_dir() or not path.parent.is_dir():
        parser.error(f"--plot: {path} is not a file in a folder that exists")


def _plot(path: Path, curve: Sequence[tuple[int, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([steps for steps, _ in curve], [score for _, score in curve])
    axes.set(xlabel="environment steps", ylabel="mean return of training episodes")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def run(
    config_type: type[Config],
    train: Callable[[Config], Any],
    description: str | None,
    arguments: Sequence[str] | None,
) -> None:
    """Train with the config that the flags give, and report on the agent."""
    parser = _parser(config_type, description)
    flags = vars(parser.parse_args(arguments))
    if plot := flags.pop("plot"):
        _check_plot(parser, plot)
    try:
        agent = train(config_type(**{k: tuple(v) if isinstance(v, list) else v for k, v in flags.items()}))
        returns = agent.evaluate()
    except (
        ValueError,
        MemoryError,
        ImportError,
        OSError,
        rlt.CompileError,
        rlt.CheckpointError,
        rlt.DeviceError,
    ) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    print(f"Mean return over {len(returns)} episodes without noise: {returns.mean():.1f}")
    if plot:
        _plot(plot, agent.curve)
