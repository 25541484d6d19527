"""The states of environments that are written in NumPy: one array, or nested containers of arrays."""

import math
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._trace import trees
from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import FLOAT64, INT64, PRECISE, UINT64, StorageDtype
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.envs._physics_data import WHOLE_STATE, Data

# Up to so many int64 are computed on as float64, like any index. More are left as they are until they are indexed.
_MOST_CONVERTED = 64


def is_structured(states: Any) -> bool:
    return trees.ROLES[type(states)][0] is core.TypeRole.CONTAINER or hasattr(states, "_fields")


class Leaf(NamedTuple):
    """One array, as one environment has it. All floats count as float64, or as PRECISE."""

    shape: Shape
    dtype: np.dtype[Any]
    has_all_bits: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> StorageDtype:
        if self.dtype.kind == "f":
            return PRECISE if self.dtype is PRECISE else None
        return INT64 if self.dtype == UINT64 else self.dtype

    def stored_dtype(self, floats: np.dtype[Any]) -> np.dtype[Any]:
        return floats if self.storage is None else FLOAT64 if self.dtype is PRECISE else self.dtype

    def loaded(self, trace: MappedTrace, value: int) -> Tracer:
        """As the functions get it."""
        made = Tracer(trace, value, (1, *self.shape), (), self.dtype.kind.replace("u", "i"), self.storage)
        made.integer_dtype = self.dtype if made.kind == "i" else INT64
        is_converted = self.dtype == INT64 and not self.has_all_bits and self.size <= _MOST_CONVERTED
        return (made.cast(FLOAT64) if is_converted else made).as_new_array()

    def stored(self, x: Tracer) -> int:
        return (x.astype(float) if self.dtype.kind == "f" else x).cast(self.storage).value

    def __str__(self) -> str:
        return f"{'floats' if self.dtype.kind == 'f' else self.dtype} of shape {['count', *self.shape]}".replace(
            "'", ""
        )


def _leaf_of(x: Any) -> Leaf:
    if x.dtype.kind != "f":
        return Leaf(x.shape[1:], np.dtype(x.dtype.name), isinstance(x, Tracer) and x.has_all_bits)
    is_precise = x.storage is PRECISE if isinstance(x, Tracer) else x.dtype.metadata == PRECISE.metadata
    return Leaf(x.shape[1:], PRECISE if is_precise else FLOAT64)


class Structure:
    """What all the states of an environment have in common, from an example that `reset` has given."""

    def __init__(self, call: str, example: Any, count: int) -> None:
        self._call, self.is_structured = call, is_structured(example)
        arrays = self._arrays("reset", example, count)
        self.leaves = {path: self._leaf(x) for path, x in arrays.items()}
        self._template = trees.replaced(example, dict.fromkeys(arrays)) if self.is_structured else None
        simulations = trees.by_path(example, whole=(Data,)) if self.is_structured else {}
        # These are kept only if a step reads them.
        self.derived = {
            f"{path}.{name}"
            for path, data in simulations.items()
            if isinstance(data, Data)
            for name in vars(data).keys() - WHOLE_STATE
        }
        if not any(leaf.size for leaf in self.leaves.values()):
            raise ValueError(f"{call}: reset returns states with no numbers, expected at least one.")

    def _leaf(self, x: Any) -> Leaf:
        return _leaf_of(x) if self.is_structured else Leaf(x.shape[1:], FLOAT64)

    def _arrays(self, function: str, states: Any, count: int) -> dict[str, Any]:
        if is_structured(states) != self.is_structured:
            raise ValueError(f"{self._call}: {function} returns a {type(states).__name__} of states, unlike reset.")
        found = trees.by_path(states) if self.is_structured else {"": states}
        for path, x in found.items():
            name = f"states{path}"
            found[path] = x = x if isinstance(x, Tracer) else _checks.array(self._call, f"{function}'s {name}", x)
            if x.shape[:1] != (count,) or not (self.is_structured or (x.ndim == 2 and x.size)):
                raise ValueError(
                    f"{self._call}: {function} returns {name} of shape {x.shape} for a count of {count}, expected "
                    f"[count, {'...' if self.is_structured else 'width'}]."
                )
        return found

    def take(self, function: str, states: Any, count: int) -> dict[str, Any]:
        """The arrays of one more such tree. Its leaves become as precise as those."""
        arrays = self._arrays(function, states, count)
        for path in sorted(arrays.keys() ^ self.leaves.keys()):
            change = "without" if path in self.leaves else "with a new"
            raise ValueError(f"{self._call}: {function} returns states {change} {path}, expected the keys of reset's.")
        for path, known in self.leaves.items():
            found = self._leaf(arrays[path])
            if (found.shape, found.dtype) != (known.shape, known.dtype) and (found.size or known.size):
                raise ValueError(
                    f"{self._call}: {function} returns states{path} as {found} in every environment, expected {known}, "
                    "as reset gave."
                )
            dtype = PRECISE if found.dtype is PRECISE else known.dtype
            self.leaves[path] = Leaf(known.shape, dtype, known.has_all_bits or found.has_all_bits)
        return {path: arrays[path] for path in self.leaves}

    def traced(self, function: str, trace: MappedTrace, states: Any) -> dict[str, Tracer]:
        """`take` in a trace, without the arrays that are empty."""
        arrays = self.take(function, constant(trace, states) if isinstance(states, list) else states, 1)
        return {path: constant(trace, x) for path, x in arrays.items() if x.size}

    def signature(self) -> list[tuple[Any, ...]]:
        """It changes when `take` has made a leaf more precise."""
        return [(leaf.dtype is PRECISE, leaf.has_all_bits) for leaf in self.leaves.values()]

    def tree(self, arrays: dict[str, Any], count: int) -> Any:
        """With those arrays. The derived ones that are not among them are left out."""
        if not self.is_structured:
            return arrays[""]
        empty = {
            path: np.empty((count, *leaf.shape), leaf.dtype) for path, leaf in self.leaves.items() if not leaf.size
        }
        made = trees.replaced(self._template, empty | arrays)
        for data in trees.by_path(made, whole=(Data,)).values() if self.derived else ():
            for name in [name for name, x in vars(data).items() if x is None] if isinstance(data, Data) else ():
                delattr(data, name)
        return made

    def in_memory(self, paths: set[str], floats: np.dtype[Any]) -> list[str]:
        """In their order there. The widest items come first, so that all are aligned."""
        stored = [path for path in self.leaves if path in paths]
        return sorted(stored, key=lambda path: -self.leaves[path].stored_dtype(floats).itemsize)

    def views(self, memory: Array, paths: list[str], floats: np.dtype[Any]) -> dict[str, Array]:
        """Of the bytes of all the states, `[count, bytes]`, in which the leaves lie one after another."""
        count, rest, found = len(memory), memory.reshape(-1), {}
        for path in paths:
            leaf = self.leaves[path]
            dtype = leaf.stored_dtype(floats)
            own, rest = np.split(rest, [count * leaf.size * dtype.itemsize])
            found[path] = own.view(dtype).reshape(count, *leaf.shape)
        return found
