"""What is around a training loop: its settings and command line, its logs and its checkpoints."""

from rltools_py.experiment._agent import Agent, continuous_spec, evaluate
from rltools_py.experiment._checkpoints import resume
from rltools_py.experiment._cli import cli
from rltools_py.experiment._logger import Logger
from rltools_py.experiment._run import Callback, Run
from rltools_py.experiment._settings import Placement, Settings, option, require_positive, setting
from rltools_py.experiment._transitions import load_transitions

__all__ = [
    "Agent",
    "Callback",
    "Logger",
    "Placement",
    "Run",
    "Settings",
    "cli",
    "continuous_spec",
    "evaluate",
    "load_transitions",
    "option",
    "require_positive",
    "resume",
    "setting",
]
