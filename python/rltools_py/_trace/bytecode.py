"""Finds the expressions such as `self.config["gamma"]` in a function's bytecode."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


class Step(NamedTuple):
    key: Any
    is_item: bool = False  # else it is an attribute
    is_called: bool = False


class Path(NamedTuple):
    """A variable, and the attributes and constant items that are read from it in turn."""

    name: str | None  # None for any other expression, such as a call
    is_global: bool = False
    steps: tuple[Step, ...] = ()
    is_value: bool = True  # False if it only gets an attribute assigned


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _passes_on(instruction: dis.Instruction) -> bool:
    """`self.calls += 1` copies `self` before it reads the attribute."""
    return instruction.opname in ("EXTENDED_ARG", "DUP_TOP") or (instruction.opname, instruction.arg) == ("COPY", 1)


def _own_paths(code: CodeType) -> Iterator[Path]:
    path = Path(None)
    for this, following in itertools.pairwise(itertools.filterfalse(_passes_on, dis.get_instructions(code))):
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            is_called = this.opname == "LOAD_METHOD" or this.argrepr != this.argval  # "NULL|self + name"
            path = path._replace(steps=(*path.steps, Step(this.argval, is_called=is_called)))
        elif this.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _is_subscript(following):
            if isinstance(this.argval, int | str):
                path = path._replace(steps=(*path.steps, Step(this.argval, is_item=True)))
        elif not (_is_subscript(this) and path.steps and path.steps[-1].is_item):
            yield path._replace(is_value=this.opname != "STORE_ATTR")
            path = Path(None)
            if this.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                path = Path(this.argval, is_global=True)
            elif this.opname == "LOAD_SUPER_ATTR":
                path = Path(None, steps=(Step(this.argval),))
            elif this.opname == "LOAD_DEREF" or "LOAD_FAST" in this.opname:
                *earlier, name = this.argval if isinstance(this.argval, tuple) else [this.argval]
                yield from map(Path, earlier)
                path = Path(name)
    yield path


@functools.lru_cache(1024)
def paths_in(code: CodeType) -> tuple[Path, ...]:
    """Those of the functions and comprehensions inside it too."""
    inner = (path for each in code.co_consts if isinstance(each, CodeType) for path in paths_in(each))
    return tuple(dict.fromkeys([*_own_paths(code), *inner]))
