"""Shapes, as the C++ types that implement them. The build loads this module on its own.

Only numbers and our own words go into a type, so no text of a user's reaches the compiler.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

# In the order of the enum in interfaces/network.h.
ACTIVATIONS = ("identity", "relu", "tanh", "fast_tanh", "sigmoid", "rl_tools_gelu")
NUMBER_TYPES = {"float32": "float", "float64": "double"}


class Shape(NamedTuple):
    type: str  # also its name in the table of built-in shapes
    header: str
    label: str  # for people
    portable: bool = False  # it gains nothing from being built for an instruction set


def network(dtype: str, inputs: int, layers: Sequence[tuple[int, str]]) -> Shape:
    """`layers` holds each one's width and activation."""
    number = NUMBER_TYPES[dtype]
    chain = ", ".join(
        f"Dense<{number}, {index}, {width}, Activation::{activation.upper()}>"
        for index, (width, activation) in enumerate(layers)
    )
    label = "-".join([str(inputs), *(str(width) for width, _ in layers)])
    return Shape(f"Sequential<{number}, {inputs}, {chain}>", "network.h", f"a {dtype} {label} network", True)


def replay(dtype: str, observations: int, actions: int, privileged: int) -> Shape:
    label = f"a {dtype} replay buffer for {observations} observations and {actions} actions"
    return Shape(f"Replay<{NUMBER_TYPES[dtype]}, {observations}, {actions}, {privileged}>", "replay.h", label)


def update_rule(dtype: str, name: str) -> Shape:
    return Shape(f"{name}<{NUMBER_TYPES[dtype]}>", "optimizers.h", name)


def pendulum(dtype: str) -> Shape:
    return Shape(f"Environment<Pendulum<{NUMBER_TYPES[dtype]}>>", "pendulum.h", "Pendulum")


def always_built() -> list[Shape]:
    """The components that have no sizes, and so are in every build."""
    return [shape for dtype in NUMBER_TYPES for shape in (update_rule(dtype, "Adam"), pendulum(dtype))]


def preamble(shapes: Iterable[Shape]) -> str:
    headers = sorted({shape.header for shape in shapes} | {"device.h"})
    return (
        "".join(f'#include "components/{header}"\n' for header in headers)
        + '#include "interfaces/shape.h"\n\n'
        + "using namespace rltools_py;\nusing namespace rltools_py::components;\n\n"
    )


def library_source(shape: Shape) -> str:
    return f"{preamble([shape])}RLTOOLS_PY_EXPORT_SHAPE({shape.type})\n"
