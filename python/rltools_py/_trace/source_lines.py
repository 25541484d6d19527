"""Finds the user's own line, for errors."""

import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, "<frozen", "<__array_function__")


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) or file.startswith(_PACKAGE + "examples")


def _first_of_users(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in frames:
        file = frame.f_code.co_filename
        if is_users(file):
            source = linecache.getline(file, line).strip()
            location = f"({os.path.basename(file)}:{line}, in {frame.f_code.co_name}{': ' if source else ''}{source})"
            return location.encode(errors="backslashreplace").decode()
    return ""


def users_line() -> str:
    """The innermost line on the stack that is not ours or NumPy's."""
    return _first_of_users(traceback.walk_stack(sys._getframe()))


def name_the_line(error: Exception) -> None:
    """Adds to an error's text the user's innermost line that it came through."""
    location = _first_of_users(reversed(list(traceback.walk_tb(error.__traceback__))))
    if len(error.args) == 1 and isinstance(error.args[0], str) and not error.args[0].endswith(location):
        error.args = (f"{error.args[0]} {location}",)
