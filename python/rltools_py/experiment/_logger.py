"""Logs of numbers: CSV, TensorBoard, and Weights & Biases."""

import contextlib
import csv
import re
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Any

from rltools_py import _checks
from rltools_py._types import PathLike

# A spreadsheet runs a cell that starts so as a formula, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"


def _as_text(name: str) -> str:
    return f"'{name}" if re.match(_FORMULA, name) else name


class _Table:
    """A CSV file, which is written anew when it gets another column."""

    def __init__(self, path: Path, start: int) -> None:
        self._file = path.open("a+", newline="", encoding="utf-8", buffering=1)
        self.names = ["steps"]
        self._rewrite(lambda steps: start and steps.isdigit() and int(steps) <= start)

    def _rewrite(self, keeps: Any) -> None:
        self._file.seek(0)
        header = [re.sub(f"^'(?={_FORMULA})", "", name) for name in next(csv.reader(self._file), [])]
        rows = [row for row in csv.DictReader(self._file, header) if keeps(row.get("steps") or "")]
        self.names = list(dict.fromkeys([*self.names, *(name for row in rows[:1] for name in row if name)]))
        self._file.truncate(0)
        self._writer = csv.DictWriter(self._file, self.names, extrasaction="ignore")
        self._writer.writerow({name: _as_text(name) for name in self.names})
        self._writer.writerows(rows)

    def add_columns(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self.names]:
            self.names = [*self.names, *new]
            self._rewrite(bool)

    def write(self, step: int, numbers: dict[str, float]) -> None:
        self.add_columns(numbers)
        self._writer.writerow({"steps": step, **numbers})

    def close(self) -> None:
        self._file.close()


class Logger:
    """Writes numbers to any of three logs. Use it in a `with` statement, or call `close`.

    Args:
        csv: A CSV file.
        tensorboard: A folder for TensorBoard. It needs the `tensorboard` extra.
        wandb: The name of a Weights & Biases project, which needs the `wandb` extra. Or a run from `wandb.init`.
        start: For a resumed training, its steps so far. What the file and the folder have up to there is kept.
    """

    def __init__(
        self, csv: PathLike | None = None, tensorboard: PathLike | None = None, wandb: Any = None, *, start: int = 0
    ) -> None:
        call, start = "Logger", _checks.size("Logger", "start", start, 0)
        self._table, self._board, self._wandb = None, None, wandb
        with contextlib.ExitStack() as stack:
            if tensorboard:
                writer = _checks.extra(call, "tensorboardX", "tensorboard").SummaryWriter
                folder = str(_checks.path(call, "tensorboard", tensorboard))
                self._board = stack.enter_context(writer(folder, purge_step=start + 1))
            if isinstance(wandb, str):
                self._wandb = _checks.extra(call, "wandb", "wandb").init(project=wandb)
                stack.callback(self._wandb.finish)
            elif wandb is not None and not hasattr(wandb, "log"):
                raise _checks.wrong_type(call, "wandb", wandb, "a project's name or a run")
            if csv:
                self._table = stack.enter_context(contextlib.closing(_Table(_checks.path(call, "csv", csv), start)))
            self._open = stack.pop_all()

    def write(self, step: int, **numbers: Any) -> None:
        """Writes one row.

        Args:
            step: Its place on the x-axis. In the CSV file, this is the column "steps".
            **numbers: By name. The names may differ from row to row.
        """
        call = "Logger.write"
        if "steps" in numbers:
            raise ValueError(f"{call}: a number is named 'steps', which is the name of the first column.")
        step = _checks.size(call, "step", step, 0)
        row = {name: _checks.any_number(call, name, number) for name, number in numbers.items()}
        if self._table:
            self._table.write(step, row)
        if self._board:
            for name, number in row.items():
                self._board.add_scalar(name, number, step)
        if self._wandb is not None:
            self._wandb.log(row, step=step)

    def _declare(self, names: Iterable[str]) -> None:
        """So that a file has its header even with no row."""
        if self._table:
            self._table.add_columns(names)

    def close(self) -> None:
        """Finish the files, and a run that it started itself."""
        self._open.close()

    def __enter__(self) -> "Logger":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
