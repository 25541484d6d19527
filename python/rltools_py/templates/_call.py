"""Calls of a user's own C++."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import objects, users_code
from rltools_py._compile.templates import UsersCode
from rltools_py._native import core
from rltools_py._types import PathLike
from rltools_py.templates._object import CppObject

_CALL = "templates.call"


def _passed(index: int, given: object) -> tuple[str, Array]:
    """Its type in C++, and an array at its address."""
    if isinstance(given, CppObject):
        return given.cpp_type, given._fields["self"]
    if isinstance(given, bool | np.bool_):
        return "bool", np.array(given, bool)
    if isinstance(given, int | np.integer):
        return "int64_t", np.array(_checks.size(_CALL, f"argument {index}", int(given), -(2**63), 2**63 - 1), np.int64)
    if isinstance(given, float | np.floating):
        return "double", np.array(given, np.float64)
    raise _checks.wrong_type(_CALL, f"argument {index}", given, "a number, or an object of rltools_py.templates")


def call(
    header: PathLike,
    name: str,
    /,
    *arguments: Any,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    libraries: Sequence[str | os.PathLike[str]] = (),
) -> Any:
    """Runs a C++ function of yours, as `name(device, arguments...)`.

    It is compiled at its first use, and again whenever the header or the types have changed.

    Args:
        header: The C++ file.
        name: The function, with its namespace.
        *arguments: The objects of this module go by reference, as their `cpp_type`. A Python bool, int and float are a
            `bool`, an `int64_t` and a `double`.
        include_dirs: Folders for the compiler to search.
        libraries: Libraries to link: names, such as "z", or files.

    Returns:
        The function's number, or None.
    """
    own = users_code.checked_code(_CALL, header, include_dirs, libraries)
    name = users_code.checked_name(_CALL, name, "the name of a C++ function, such as 'lab::relabel'")
    passed = [*itertools.starmap(_passed, enumerate(arguments))]
    held = [each for each in arguments if isinstance(each, CppObject)]
    needed = [*(each._users for each in held if each._users), own]
    users = UsersCode(*(tuple(dict.fromkeys(itertools.chain(*parts))) for parts in zip(*needed, strict=True)))
    function = _compile.load(objects.call(name, [cpp_type for cpp_type, _ in passed], users))
    result = np.zeros(2, np.uint64)  # a CallResult
    with core.Locks(_CALL, list(dict.fromkeys(each._native for each in held)), []):
        core.call_template(f"{_CALL}: {name}", function, [result, *(array for _, array in passed)], math.inf)
    return result[1:].view(chr(result[0]))[0].item() if result[0] else None
