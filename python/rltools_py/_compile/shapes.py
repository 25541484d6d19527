"""Shapes, as the C++ types that implement them. The build loads this module on its own.

Only numbers and our own words go into a type, so no text of a user's reaches the compiler.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# In the order of the enum in interfaces/network.h.
ACTIVATIONS = ("identity", "relu", "tanh", "fast_tanh", "sigmoid", "rl_tools_gelu")
NUMBER_TYPES = {"float32": "float", "float64": "double"}


class Shape(NamedTuple):
    type: str  # also its name in the table of built-in shapes
    header: str
    label: str  # for people
    portable: bool = False  # it has no hot loop of its own, so one build serves every instruction set
    architecture: int = 0  # a GPU's compute capability, if it is CUDA code
    user_files: tuple[Path, ...] = ()  # a user's header, and then their include folders


def dense(number: str, index: int, width: int, activation: str) -> str:
    return f"Dense<{number}, {index}, {width}, Activation::{activation.upper()}>"


def network_of(dtype: str, widths: Sequence[int], types: Iterable[str], only_dense: bool) -> Shape:
    """`widths` starts with the input's."""
    name = f"Sequential<{NUMBER_TYPES[dtype]}, {widths[0]}, {', '.join(types)}>"
    label = f"a {dtype} {'-'.join(map(str, widths))} network"
    return Shape(name, "network.h" if only_dense else "layers.h", label, only_dense)


def network(dtype: str, inputs: int, layers: Sequence[tuple[int, str]]) -> Shape:
    """A network of dense layers, each given by its width and activation."""
    types = (dense(NUMBER_TYPES[dtype], index, *layer) for index, layer in enumerate(layers))
    return network_of(dtype, [inputs, *(width for width, _ in layers)], types, True)


def replay(dtype: str, observations: int, actions: int, privileged: int) -> Shape:
    label = f"a {dtype} replay buffer for {observations} observations and {actions} actions"
    return Shape(f"Replay<{NUMBER_TYPES[dtype]}, {observations}, {actions}, {privileged}>", "replay.h", label)


def update_rule(dtype: str, name: str) -> Shape:
    return Shape(f"{name}<{NUMBER_TYPES[dtype]}>", "optimizers.h", name)


def environment(dtype: str, name: str) -> Shape:
    tuned = name == "Pendulum"
    return Shape(
        f"Environment<{name}<{NUMBER_TYPES[dtype]}>>",
        "pendulum.h" if tuned else "zoo.h",
        f"a {dtype} {name}",
        not tuned,
    )


def custom_environment(dtype: str, name: str, header: Path, folders: Sequence[Path]) -> Shape:
    """`name` has been checked to be a C++ name. The paths go to the compiler as arguments, never as code."""
    whole = f"rltools_py::components::Environment<::{name}<{NUMBER_TYPES[dtype]}, size_t>>"
    return Shape(whole, "environment.h", f"a {dtype} {name}", user_files=(header, *folders))


def cuda_advantages(dtype: str, architecture: int) -> Shape:
    return Shape(
        f"cuda::Advantages<{NUMBER_TYPES[dtype]}>", "advantages.cuh", f"the {dtype} CUDA GAE", architecture=architecture
    )


def cuda_model(dtype: str, layers: Sequence[tuple[int, int, str]], architecture: int) -> Shape:
    """`layers` holds each one's inputs, outputs and activation."""
    chain = ", ".join(f"cuda::Dense<{i}, {o}, cuda::{a.removeprefix('rl_tools_').upper()}>" for i, o, a in layers)
    label = f"a {dtype} {'-'.join(map(str, [layers[0][0], *(o for _, o, _ in layers)]))} network for CUDA"
    return Shape(f"cuda::Model<{NUMBER_TYPES[dtype]}, {chain}>", "model.cuh", label, architecture=architecture)


def always_built() -> list[Shape]:
    """The components that have no sizes, and so are in every build."""
    rules = [update_rule(dtype, name) for dtype in NUMBER_TYPES for name in ("Adam", "SGD", "Lamb")]
    names = ("Pendulum", "Acrobot", "Reacher", "Flag", "Memory", "Quadrotor", "Bottleneck")
    return [*rules, environment("float64", "Pendulum"), *(environment("float32", name) for name in names)]


def preamble(shapes: Iterable[Shape]) -> str:
    headers = sorted({f"{'cuda' if shape.architecture else 'components'}/{shape.header}" for shape in shapes})
    return (
        "".join(f'#include "{header}"\n' for header in [*headers, "interfaces/shape.h"])
        + "\nnamespace rltools_py::components {}\n"
        + "using namespace rltools_py;\nusing namespace rltools_py::components;\n\n"
    )


def library_source(shape: Shape) -> str:
    return f"{preamble([shape])}RLTOOLS_PY_EXPORT_SHAPE({shape.type})\n"
