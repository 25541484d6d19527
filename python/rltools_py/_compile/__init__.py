"""Finds a shape's code: built in, in the cache, or compiled now."""

from typing import Any

from rltools_py._compile import cache
from rltools_py._compile.shapes import Shape
from rltools_py._native import core


def load(shape: Shape) -> Any:
    """The extension's handle on the shape."""
    return core.built_in_shape(shape.type) or cache.load(shape)
