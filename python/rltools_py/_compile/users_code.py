"""Checks of what a user gives to be compiled."""

import re
from pathlib import Path

from rltools_py import _checks
from rltools_py._compile.templates import UsersCode


def _checked_library(call: str, given: object) -> str | Path:
    path = _checks.path(call, "a library", given)
    if isinstance(given, str) and re.fullmatch(r"\w[\w+-]*(\.\d+)*", given, re.ASCII):
        return given
    if not path.is_file():
        raise FileNotFoundError(f"{call}: the library {path} is neither a name, such as 'z', nor a file.")
    return path.absolute()


def checked_name(call: str, name: object, expected: str) -> str:
    text = _checks.text(call, "name", name)
    if not re.fullmatch(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", text, re.ASCII):
        raise _checks.wrong_value(call, "name", name, expected)
    return text


def checked_code(call: str, header: object, include_dirs: object, libraries: object) -> UsersCode:
    path = _checks.path(call, "header", header).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{call}: header is {path}, which is not a file.")
    if not isinstance(include_dirs, list | tuple):
        raise _checks.wrong_type(call, "include_dirs", include_dirs, "a list of folders")
    if not isinstance(libraries, list | tuple):
        raise _checks.wrong_type(call, "libraries", libraries, "a list of names and files")
    folders = tuple(_checks.path(call, "include_dirs", folder).resolve() for folder in include_dirs)
    return UsersCode((path,), folders, tuple(_checked_library(call, each) for each in libraries))
