"""What is around a training loop: its flags, logs and checkpoints, sweeps of many seeds, and video."""

from rltools_py.experiment._agent import Agent, continuous_spec, evaluate
from rltools_py.experiment._checkpoints import resume
from rltools_py.experiment._cli import cli
from rltools_py.experiment._logger import Logger
from rltools_py.experiment._results import Estimate, Results, Trial
from rltools_py.experiment._run import Callback, Run
from rltools_py.experiment._settings import Placement, Settings, option, require_positive, setting
from rltools_py.experiment._statistics import interval, iqm
from rltools_py.experiment._sweep import sweep
from rltools_py.experiment._transitions import load_transitions
from rltools_py.experiment._video import record

__all__ = [
    "Agent",
    "Callback",
    "Estimate",
    "Logger",
    "Placement",
    "Results",
    "Run",
    "Settings",
    "Trial",
    "cli",
    "continuous_spec",
    "evaluate",
    "interval",
    "iqm",
    "load_transitions",
    "option",
    "record",
    "require_positive",
    "resume",
    "setting",
    "sweep",
]
