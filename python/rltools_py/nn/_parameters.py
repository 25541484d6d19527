"""Parameters, and what has them."""

import abc
import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rltools_py import _devices
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._devices.array import DeviceArray
from rltools_py._moving import Movable
from rltools_py._native import core, native_dtype
from rltools_py._saving.component import Pieces
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.operands import as_traced
from rltools_py._trace.storing import write_view
from rltools_py._trace.trace import Trace, active
from rltools_py.nn._layers.base import LayerNode


class Parameter:
    """One array of a model's, with its gradient. `parameters()` gives them.

    `role` is "input", "normal" or "output"; `category` is "weights", "biases" or "log_std".
    """

    __slots__ = ("_category", "_groups", "_is_matrix", "_offset", "_role", "_shape", "_store")

    def __init__(
        self,
        store: core.Store,
        offset: int,
        shape: tuple[int, ...],
        role: str,
        category: str,
        groups: tuple[str, ...] = ("default",),
    ) -> None:
        self._store, self._offset, self._shape = store, offset, shape
        self._role, self._category, self._groups = role, category, groups
        self._is_matrix = False  # of a linear map, as a table or a layer norm's gains are not

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    @property
    def _identity(self) -> tuple[core.Store, int]:
        """The same for all models that share it, though its groups and its role may differ."""
        return self._store, self._offset

    def _in_groups(self, groups: tuple[str, ...]) -> "Parameter":
        made = copy.copy(self)
        made._groups = groups
        return made

    def _view(self, flat: Array) -> Array:
        return flat[self._offset : self._offset + self._size].reshape(self._shape)

    def _assign(self, name: str, host: Array, new: Any) -> None:
        if active.trace:
            if np.shape(new) != self._shape:
                raise ValueError(f"Parameter: {name} has shape {np.shape(new)}, expected {self._shape}.")
            return write_view(active.trace, host, new)
        view = residency.current_view(host)
        if not (isinstance(view, DeviceArray) and _devices.accelerator_kind_of(new)):
            new = core.shaped("Parameter", name, new, native_dtype(view.dtype), self._shape)
        elif tuple(new.shape) != self._shape:
            raise ValueError(f"Parameter: {name} has shape {tuple(new.shape)}, expected {self._shape}.")
        view[...] = new

    @property
    def value(self) -> Array:
        """A view of the values. Weights are `[output, input]`. Assigning copies into it."""
        return as_traced(self._view(self._store.values))

    @value.setter
    def value(self, new: Any) -> None:
        self._assign("value", self._view(self._store.values), new)
        if not active.trace:
            self._store.mark_changed()

    @property
    def grad(self) -> Array:
        """A view of the accumulated gradient. Assigning copies into it."""
        return as_traced(self._view(self._store.gradients))

    @grad.setter
    def grad(self, new: Any) -> None:
        self._assign("grad", self._view(self._store.gradients), new)

    @property
    def groups(self) -> tuple[str, ...]:
        """The groups that it is in, the outermost first."""
        return self._groups

    @property
    def role(self) -> str:
        """Where its layer lies in the model."""
        return self._role

    @property
    def category(self) -> str:
        """What it is within its layer."""
        return self._category

    def __repr__(self) -> str:
        return f"Parameter({self._category}, shape={self._shape}, role={self._role!r}, groups={self._groups})"


class Trainable(Movable, abc.ABC):
    """What an optimizer takes: a model or a policy."""

    @abc.abstractmethod
    def parameters(self) -> dict[str, Parameter]:
        """The parameters by name, in the order in which they lie in memory."""

    def _stores(self) -> list[core.Store]:
        return [each for each in self._state_locks() if isinstance(each, core.Store)]

    def _emit_zero_grad(self, trace: Trace) -> None:
        for store in self._stores():
            trace.effect("zero_grad", store=store)

    @traced_as(_emit_zero_grad)
    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        for store in self._stores():
            store.zero_grad(f"{type(self).__name__}.zero_grad")


def parameter_of(node: LayerNode, name: str) -> Parameter:
    memory, shape = node.memory, node.parameter_shapes[name]
    made = Parameter(memory.store, memory.offsets[name], shape, node.role, node.layer._category(name), node.groups)
    made._is_matrix = node.layer._has_matrices and len(shape) == 2
    return made


def distinct(named: Iterable[tuple[str, Parameter]]) -> dict[str, Parameter]:
    """A parameter that several models share comes once: with its first name and role, and all of its groups."""
    found: dict[tuple[core.Store, int], tuple[str, Parameter]] = {}
    for name, parameter in named:
        name, first = found.setdefault(parameter._identity, (name, parameter))
        if groups := [group for group in parameter.groups if group not in (*first.groups, "default")]:
            joined = *(group for group in first.groups if group != "default"), *groups
            found[first._identity] = name, first._in_groups(joined)
    return dict(found.values())


def memory_of(parameters: dict[str, Parameter]) -> dict[str, Pieces]:
    gradients = {f"{name}.grad": parameter.grad for name, parameter in parameters.items()}
    return {**{name: parameter.value for name, parameter in parameters.items()}, **gradients}
