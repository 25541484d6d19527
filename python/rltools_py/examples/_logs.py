"""The examples' logs: CSV and TensorBoard."""

import contextlib
import csv
import importlib
from pathlib import Path
from typing import Any


class Log(contextlib.ExitStack):
    """Writes rows of numbers to wherever the config says. A resumed training goes on from `start` steps."""

    def __init__(self, config: Any, start: int, *names: str) -> None:
        super().__init__()
        self._names, self._csv, self._board = names, None, None
        if config.tensorboard:
            try:
                board = importlib.import_module("tensorboardX")
            except ImportError:
                raise ImportError("--tensorboard needs tensorboardX, which the extra 'tensorboard' installs.") from None
            self._board = self.enter_context(board.SummaryWriter(config.tensorboard, purge_step=start + 1))
        if config.csv:
            path = Path(config.csv)
            earlier = list(csv.reader(path.read_text().splitlines())) if start and path.exists() else []
            self._csv = csv.writer(self.enter_context(path.open("w", newline="", buffering=1)))
            kept = [row for row in earlier if row and row[0].isdigit() and int(row[0]) <= start]
            self._csv.writerows([["steps", *names], *kept])

    def write(self, steps: int, *numbers: float) -> None:
        if self._csv:
            self._csv.writerow([steps, *numbers])
        if self._board:
            for name, number in zip(self._names, numbers, strict=True):
                self._board.add_scalar(name, number, steps)
