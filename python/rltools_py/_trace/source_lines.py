"""Finds the user's own line, for errors."""

import functools
import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType

import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (_PACKAGE, os.path.dirname(np.__file__) + os.sep, "<frozen", "<__array_function__")

Line = tuple[CodeType, int]


@functools.lru_cache(1024)
def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) or file.startswith((_PACKAGE + "examples", _PACKAGE + "_games"))


def _first_of_users(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    return next(((frame.f_code, line) for frame, line in frames if is_users(frame.f_code.co_filename)), None)


def format_line(line: Line | None) -> str:
    if line is None:
        return ""
    code, number = line
    source = linecache.getline(code.co_filename, number).strip()
    location = f"({os.path.basename(code.co_filename)}:{number}, in {code.co_name}{': ' if source else ''}{source})"
    return location.encode(errors="backslashreplace").decode()


def users_frame() -> Line | None:
    """The innermost line on the stack that is not ours or NumPy's."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code, frame.f_lineno) if frame else None


def users_line() -> str:
    return format_line(users_frame())


def name_the_line(error: Exception) -> None:
    """Adds to an error's text the user's innermost line that it came through."""
    location = format_line(_first_of_users(reversed(list(traceback.walk_tb(error.__traceback__)))))
    if len(error.args) == 1 and isinstance(error.args[0], str) and not error.args[0].endswith(location):
        error.args = (f"{error.args[0]} {location}",)
