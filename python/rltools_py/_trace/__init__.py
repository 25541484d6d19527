"""Turns NumPy code into the extension's ops."""

# Each of these fills a part of the tracers' table of functions.
from rltools_py._trace import (  # noqa: F401
    arithmetic,
    assignment,
    creation,
    linear_algebra,
    mathematics,
    overrides,
    products,
    rearranging,
    searching,
    statistics,
)
