"""C++ templates with their arguments. The build loads this module on its own.

Only numbers and our own words go into a type, so no text of a user's reaches the compiler.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

NUMBER_TYPES = {"float32": "float", "float64": "double"}
ENVIRONMENTS = ("Pendulum", "Acrobot", "Reacher", "Flag", "Memory", "Quadrotor", "Bottleneck")


class UsersCode(NamedTuple):
    """The paths go to the compiler as arguments, never as code."""

    headers: tuple[Path, ...]
    folders: tuple[Path, ...]  # to include from
    libraries: tuple[str | Path, ...]  # names and files, to link


class Toolkit(NamedTuple):
    command: tuple[str, ...]  # nvcc, with what it needs to find cuBLAS
    version: str


class Template(NamedTuple):
    type: str  # also its name among those that are built in
    header: str
    label: str  # for people. An environment's is also its kind in a checkpoint
    portable: bool = False  # it has no hot loop of its own, so one build serves every instruction set
    architecture: int = 0  # a GPU's compute capability, if it is CUDA code
    users: UsersCode | None = None
    definitions: str = ""  # C++ that the type needs beside the headers
    toolkit: Toolkit | None = None  # for CUDA code


def replay(dtype: str, observations: int, actions: int, privileged: int) -> Template:
    label = f"a {dtype} replay row for {observations} observations and {actions} actions"
    label += f" and {privileged} privileged numbers" if privileged else ""
    return Template(f"Replay<{NUMBER_TYPES[dtype]}, {observations}, {actions}, {privileged}>", "replay.h", label)


def normalizer(dim: int) -> Template:
    return Template(f"Normalizer<{dim}>", "normalizer.h", f"the normalizer's batch average for width {dim}", True)


def update_rule(dtype: str, name: str) -> Template:
    return Template(f"{name}<{NUMBER_TYPES[dtype]}>", "optimizers.h", f"a {dtype} {name} update")


def environment(dtype: str, name: str) -> Template:
    tuned = name == "Pendulum"
    whole = f"Environment<{name}<{NUMBER_TYPES[dtype]}>>"
    return Template(whole, "pendulum.h" if tuned else "zoo.h", f"a {dtype} {name}", not tuned)


def custom_environment(dtype: str, name: str, users: UsersCode) -> Template:
    """`name` has been checked to be a C++ name."""
    whole = f"rltools_py::components::Environment<::{name}<{NUMBER_TYPES[dtype]}, size_t>>"
    return Template(whole, "environment.h", f"a {dtype} {name}", users=users)


def cuda_library(architecture: int, toolkit: Toolkit | None) -> Template:
    label = f"the CUDA library for sm_{architecture}"
    return Template("cuda::Library", "library.cuh", label, architecture=architecture, toolkit=toolkit)


def always_built() -> list[Template]:
    """Those that have no sizes, and so are in every build."""
    rules = [update_rule(dtype, name) for dtype in NUMBER_TYPES for name in ("Adam", "SGD", "Lamb")]
    return rules + [environment(dtype, name) for dtype in NUMBER_TYPES for name in ENVIRONMENTS]


def preamble(templates: Iterable[Template]) -> str:
    headers = sorted({f"{'cuda' if each.architecture else 'rl_tools'}/{each.header}" for each in templates})
    return (
        "".join(f'#include "{header}"\n' for header in [*headers, "core/instantiation.h"])
        + "\nnamespace rltools_py::components {}\n"
        + "using namespace rltools_py;\nusing namespace rltools_py::components;\n\n"
    )


def library_source(template: Template) -> str:
    return f"{preamble([template])}{template.definitions}RLTOOLS_PY_EXPORT({template.type})\n"
