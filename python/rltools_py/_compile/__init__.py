"""Finds a template's code: built in, in the cache, or compiled now."""

from rltools_py._compile import cache
from rltools_py._compile.templates import Template
from rltools_py._native import core

BUILT_IN = core.built_in()


def load(template: Template) -> core.Instantiation:
    return BUILT_IN.get(template.type) or cache.load(template)


def find(template: Template) -> core.Instantiation | None:
    """For those that have a path for any size besides: it compiles nothing."""
    return BUILT_IN.get(template.type) or cache.find(template)
