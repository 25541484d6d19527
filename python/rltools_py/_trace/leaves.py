"""The arrays and numbers that loops and branches pass on, and what must stay the same about them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._devices.array import DeviceArray
from rltools_py._trace import integers, trees
from rltools_py._trace.operands import constant, new_input, python_float
from rltools_py._trace.trace import BOOL, FLOAT64, INT64, PRECISE, StorageDtype, Trace
from rltools_py._trace.tracer import Shape, Tracer, is_empty, leading_axes

Leaves = dict[str, Any]  # by their paths in a tree


class LeafType(NamedTuple):
    """All floats count as float64. A Python number is weak: it takes on the dtype of what it meets."""

    shape: Shape
    dtype: np.dtype[Any]
    is_weak: bool = False
    is_array: bool = False

    @property
    def kind(self) -> str:
        return self.dtype.kind.replace("u", "i")

    @property
    def storage(self) -> StorageDtype:
        """As for an argument of `jit`."""
        floats = PRECISE if self.dtype is PRECISE else FLOAT64 if self.is_weak else None
        return {"f": floats, "i": INT64, "b": BOOL}[self.kind]

    def __str__(self) -> str:
        return f"{'floats' if self.kind == 'f' else self.dtype} of shape {self.shape}"

    def describe(self, x: Tracer) -> Tracer:
        """Gives a new tracer of this shape and storage the rest of this type."""
        x.integer_dtype = self.dtype if self.kind == "i" else INT64
        x.is_weak, x.is_python_float = self.is_weak, self.is_weak and self.kind == "f"
        x.is_array, x.is_c_contiguous = self.is_array, True
        return x

    def new_input(self, trace: Trace) -> Tracer:
        made = new_input(trace, self.shape, leading_axes(self.shape), self.storage)
        return self.describe(made)

    def tracer(self, trace: Trace, value: int) -> Tracer:
        return self.describe(Tracer(trace, value, self.shape, leading_axes(self.shape), self.kind, self.storage))

    def value_of(self, trace: Trace, leaf: Any) -> int:
        """The leaf's numbers, as `new_input` takes them."""
        is_number = self.kind == "f" and isinstance(leaf, int | float)
        x = python_float(trace, float(leaf)) if is_number else constant(trace, leaf)
        if self.kind == "i":
            integers.require_in_range([x], self.dtype)
        if x.kind != self.kind or (x.kind == "i" and x.dtype != self.dtype):
            x = x.astype(self.dtype)
        return x.with_rows(leading_axes(self.shape)).cast(self.storage).value


def has_numbers(leaf: Any) -> bool:
    """The other leaves, such as None, text and components, are passed on as they are."""
    return isinstance(leaf, int | np.integer | np.bool_) or (trees.is_run_time(leaf) and not is_empty(leaf))


def numeric(tree: Any) -> Leaves:
    return {path: leaf for path, leaf in trees.by_path(tree).items() if has_numbers(leaf)}


def type_of(call: str, leaf: Any) -> LeafType:
    if isinstance(leaf, Tracer):
        is_weak = leaf.is_python_float or leaf.is_weak
        floats = PRECISE if leaf.storage is PRECISE else FLOAT64
        return LeafType(leaf.shape, floats if leaf.kind == "f" else leaf.dtype, is_weak, leaf.is_array)
    array = leaf if isinstance(leaf, DeviceArray) else _checks.array(call, "a value", leaf)
    floats = PRECISE if array.dtype.metadata == PRECISE.metadata else FLOAT64
    dtype = floats if array.dtype.kind == "f" else np.dtype(array.dtype.name)
    return LeafType(
        array.shape, dtype, type(leaf) in (bool, int, float), not isinstance(leaf, int | float | np.generic)
    )


def types_of(call: str, leaves: Mapping[str, Any]) -> dict[str, LeafType]:
    return {path: type_of(call, leaf) for path, leaf in leaves.items()}


def _joint(first: LeafType, second: LeafType) -> LeafType | None:
    if first.shape != second.shape:
        return None
    if not first.is_weak and not second.is_weak:
        return None if first.dtype != second.dtype else second if second.dtype is PRECISE else first
    lower, higher = sorted((first, second), key=lambda each: ("bif".index(each.kind), not each.is_weak))
    return higher if lower.is_weak else None


class Expected:
    """The structure and the types that several trees must share. `name` is theirs in errors."""

    def __init__(self, call: str, name: str, tree: Any) -> None:
        self._call, self._name = call, name
        found = numeric(tree)
        self.types = types_of(call, found)
        self._template = trees.replaced(tree, dict.fromkeys(found))
        self._others = {path: leaf for path, leaf in trees.by_path(tree).items() if path not in found}

    def tree(self, leaves: Mapping[str, Any]) -> Any:
        return trees.replaced(self._template, leaves)

    def take(self, tree: Any) -> Leaves:
        """The numeric leaves of one more such tree. Weak types become those that they meet in it."""
        leaves = trees.by_path(tree)
        if odd := sorted(leaves.keys() ^ {*self.types, *self._others}):
            raise TypeError(f"{self._call}: {self._name} changes its structure, at {self._name}{odd[-1]}.")
        for path, old in self._others.items():
            new = leaves[path]
            if new is not old and not (is_empty(new) and is_empty(old)) and (has_numbers(new) or new != old):
                raise TypeError(f"{self._call}: {self._name}{path} changes from {old!r} to {new!r}.")
        for path, known in self.types.items():
            found = type_of(self._call, leaves[path]) if has_numbers(leaves[path]) else None
            if not (joint := found and _joint(known, found)):
                raise TypeError(
                    f"{self._call}: {self._name}{path} changes from {known} to {found or repr(leaves[path])}, "
                    "expected one shape and dtype."
                )
            self.types[path] = joint
        return {path: leaves[path] for path in self.types}
