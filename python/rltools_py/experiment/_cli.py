"""A command line with a flag for each field of a config."""

import argparse
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rltools_py import _checks
from rltools_py._errors import CheckpointError, CompileError, DeviceError
from rltools_py.experiment._results import check_picture, draw
from rltools_py.experiment._sweep import sweep

Config = TypeVar("Config")
_OWN_FILES = "checkpoint", "resume", "csv", "tensorboard", "export"  # of which each seed needs its own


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
    if {field.name for field in dataclasses.fields(config_type)} & {"seed", "seeds"} == {"seed"}:
        parser.add_argument("--seeds", dest="_seeds", type=int, metavar="N", help="train so many seeds, from --seed on")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the learning curve, as in curve.png")
    return parser


def _check_plot(parser: argparse.ArgumentParser, path: Path) -> None:
    """Before the training, so that none is lost to a slip."""
    try:
        check_picture("--plot", path)
    except (ImportError, ValueError) as error:
        parser.error(str(error))
    if path.is_dir() or not path.parent.is_dir():
        parser.error(f"--plot: {path} is not a file in a folder that exists")


def _for_one_seed(config: Any, seed: int) -> Any:
    """With files of its own, such as log-seed3.csv, and with no progress bar."""
    changes: dict[str, Any] = {"seed": seed, **({"progress": False} if hasattr(config, "progress") else {})}
    for name in _OWN_FILES:
        if isinstance(given := getattr(config, name, None), str) and given:
            changes[name] = str(Path(given).with_stem(f"{Path(given).stem}-seed{seed}"))
    return dataclasses.replace(config, **changes)


def _train_seeds(config: Any, train: Callable[[Any], Any], count: int, plot: Path | None) -> None:
    seeds = range(config.seed, config.seed + _checks.size("cli", "--seeds", count))
    threads = getattr(config, "threads", None)
    _checks.extra("--seeds", "scipy.stats", "sweep")
    workers = max(_checks.extra("--seeds", "joblib", "sweep").cpu_count() // max(threads or 1, 1), 1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "sweep: .* runs failed")
        results = sweep(lambda seed: train(_for_one_seed(config, seed)), seeds=seeds, workers=workers)
    failed = [run for run in results.runs if run.error]
    if len(failed) < count:
        print(f"The curves' last scores, with a 95% interval:\n{results.summary()}")
        if plot:
            results.plot(plot)
    if failed:
        cause = str(failed[0].error).splitlines()[-1]
        raise ValueError(f"{len(failed)} of {count} seeds failed, such as {failed[0].seed}: {cause}")


def _train_one(config: Any, train: Callable[[Any], Any], plot: Path | None) -> None:
    agent = train(config)
    if hasattr(agent, "evaluate"):
        returns = agent.evaluate()
        print(f"Mean return over {len(returns)} episodes without noise: {returns.mean():.1f}")
    if plot:
        draw("--plot", plot, [("", [getattr(agent, "curve", agent)])])


def cli(
    config_type: type[Config],
    train: Callable[[Config], Any],
    description: str | None = None,
    arguments: Sequence[str] | None = None,
) -> None:
    """Makes a flag of each field of a config, reads the command line, and trains.

    `--plot FILE` draws the learning curve. If the config has a `seed`, `--seeds N` trains that many in a `sweep`, and
    prints and draws their IQM. A bad setting ends the program with one line.

    Args:
        config_type: A dataclass whose fields have defaults. The field `total_steps` becomes `--total-steps`.
        train: A function of the config. It returns a list of `(steps, score)`, or an object with such a `curve`. If
            that has `evaluate()`, the mean of its result is printed.
        description: For `--help`. By default it is the docstring of the module that `train` is in.
        arguments: Words to read in place of the command line.
    """
    parser = _parser(config_type, description or inspect.getdoc(inspect.getmodule(train)))
    flags = vars(parser.parse_args(arguments))
    plot, seeds = flags.pop("plot"), flags.pop("_seeds", None)
    if plot:
        _check_plot(parser, plot)
    try:
        config = config_type(**{k: tuple(v) if isinstance(v, list) else v for k, v in flags.items()})
        if seeds is None:
            _train_one(config, train, plot)
        else:
            _train_seeds(config, train, seeds, plot)
    except (ValueError, MemoryError, ImportError, OSError, CompileError, CheckpointError, DeviceError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "interrupted\n")
