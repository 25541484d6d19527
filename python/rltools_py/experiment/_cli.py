"""A command line with a flag for each field of a config."""

import argparse
import dataclasses
import importlib.util
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rltools_py._errors import CheckpointError, CompileError, DeviceError

Config = TypeVar("Config")


def _parser(config_type: Any, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for field in dataclasses.fields(config_type):
        how: dict[str, Any]
        if field.default is dataclasses.MISSING:
            raise TypeError(f"cli: the field {field.name} has no default, expected one that gives its flag's type.")
        if isinstance(field.default, bool):
            how = {"action": argparse.BooleanOptionalAction}
        elif isinstance(field.default, tuple):
            how = {"type": type(field.default[0]) if field.default else int, "nargs": "*"}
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


def cli(
    config_type: type[Config],
    train: Callable[[Config], Any],
    description: str | None = None,
    arguments: Sequence[str] | None = None,
) -> None:
    """Calls `train` with the config that the command line gives, or else `arguments`.

    `config_type` is a dataclass whose fields have defaults, and each is a flag: `total_steps` is `--total-steps`. If
    the result has `evaluate()`, its mean is printed, and `--plot` draws its `curve`. A bad setting ends the program
    with one line. The `description` for `--help` is by default the docstring of the module that `train` is in.
    """
    parser = _parser(config_type, description or inspect.getdoc(inspect.getmodule(train)))
    flags = vars(parser.parse_args(arguments))
    if plot := flags.pop("plot"):
        _check_plot(parser, plot)
    try:
        agent = train(config_type(**{k: tuple(v) if isinstance(v, list) else v for k, v in flags.items()}))
        returns = agent.evaluate() if hasattr(agent, "evaluate") else None
    except (ValueError, MemoryError, ImportError, OSError, CompileError, CheckpointError, DeviceError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
    if returns is not None:
        print(f"Mean return over {len(returns)} episodes without noise: {returns.mean():.1f}")
    if plot:
        _plot(plot, getattr(agent, "curve", agent))
