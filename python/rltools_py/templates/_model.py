"""One of rl-tools' models, with its optimizer."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import objects
from rltools_py._compile.networks import SelectorTree
from rltools_py._export.their_layers import their_shape
from rltools_py._native import core, native_dtype
from rltools_py._saving.component import Peek, Pieces, saveable_as
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._selectors import Selection, as_selector
from rltools_py.nn._sequential import Sequential
from rltools_py.templates._object import WholeObject
from rltools_py.templates._optimizers import checked_settings
from rltools_py.templates._translation import Translation

_OF_A_PARAMETER = "grad", "first_moment", "second_moment", "velocity"


class ParameterView:
    """One of a `Model`'s arrays in rl-tools' layout, with the `groups`, `role` and `category` of an `nn.Parameter`."""

    __slots__ = ("_arrays", "category", "groups", "role")

    def __init__(self, arrays: dict[str, Array], ours: Parameter) -> None:
        self._arrays, self.groups, self.role, self.category = arrays, ours.groups, ours.role, ours.category

    def _assign(self, name: str, new: ArrayLike) -> None:
        view = self._arrays[name]
        view[...] = core.shaped("ParameterView", name, new, native_dtype(view.dtype), view.shape)

    @property
    def value(self) -> Array:
        """A view of the values. Assigning copies into it."""
        return self._arrays["value"].view()

    @value.setter
    def value(self, new: ArrayLike) -> None:
        self._assign("value", new)

    @property
    def grad(self) -> Array:
        """A view of the accumulated gradient. Assigning copies into it."""
        return self._arrays["grad"].view()

    @grad.setter
    def grad(self, new: ArrayLike) -> None:
        self._assign("grad", new)


def _by_parameter(fields: list[tuple[str, Array]]) -> Iterator[dict[str, Array]]:
    """Each parameter's fields follow its "value"."""
    for place, (name, value) in enumerate(fields):
        if name == "value":
            arrays = {name: value}
            for later, array in fields[place + 1 :]:
                if later not in _OF_A_PARAMETER:
                    break
                arrays[later] = array
            yield arrays


@saveable_as("templates.Model")
class Model(WholeObject):
    """rl-tools' own model, with its optimizer.

    Args:
        sequential: An `nn.Sequential`, whose layers, groups and weights it copies.
        batch_size: Every batch has exactly that many rows.
        optimizer: "adam", "lamb" or "sgd".
        sequence_length: For a GRU. Inputs are then `[sequence_length, batch_size, ...]`.
        **settings: The optimizer's, with rl-tools' meanings and defaults. Adam and Lamb take `lr`, `betas`, `eps`,
            `eps_sqrt`, `weight_decay` and `bias_lr_factor`. SGD takes `lr`, `momentum`, `weight_decay` and `nesterov`.
    """

    def __init__(
        self,
        sequential: Sequential,
        batch_size: int,
        optimizer: str = "adam",
        *,
        sequence_length: int = 1,
        **settings: Any,
    ) -> None:
        call = "templates.Model"
        if not isinstance(sequential, Sequential):
            raise _checks.wrong_type(call, "sequential", sequential, "an nn.Sequential")
        self._leading = (
            _checks.size(call, "sequence_length", sequence_length),
            _checks.size(call, "batch_size", batch_size),
        )
        self._optimizer = _checks.choice(call, "optimizer", optimizer, objects.OPTIMIZERS)
        numbers = checked_settings(self._optimizer, settings)
        self._sequential = copy.deepcopy(sequential).to("cpu")
        self._translation = translation = Translation(call, self._sequential)
        rows = math.prod(self._leading)
        _checks.fits_in_memory(call, translation.count_numbers(rows) * sequential.dtype.itemsize)
        fields = self._create(objects.model(translation.network, *self._leading, self._optimizer), sequential.dtype)
        self._arrays = list(_by_parameter(fields))
        self._values = [arrays["value"] for arrays in self._arrays]
        translation.initialize(self._values)
        translation.read(call, self._sequential, self._values)
        for name, values in numbers.items():
            self._fields[name][...] = values
        self._optimizer_state = [name for name in ("settings", "nesterov", "age") if name in self._fields]
        self._work, self._has_forward = translation.work(rows), False
        self._selected: dict[tuple[str, SelectorTree], core.Instantiation] = {}

    @property
    def lr(self) -> float:
        """The learning rate. It can be set."""
        return float(self._fields["settings"][0])

    @lr.setter
    def lr(self, lr: float) -> None:
        self._fields["settings"][0] = _checks.real(self._name("lr"), "lr", lr, 0)

    def _leading_of(self, x: Array) -> tuple[int, ...]:
        """With one step, that axis may be left out."""
        has_steps = self._leading[0] > 1 or x.ndim == 2 + len(self._sequential._architecture.input_shape)
        return self._leading if has_steps else self._leading[1:]

    def _their_batch(
        self, method: str, name: str, given: ArrayLike, leading: tuple[int, ...], row: tuple[int, ...]
    ) -> Array:
        batch = self._shaped(method, name, given, (*leading, *row))
        return np.ascontiguousarray(np.moveaxis(batch, -3, -1)) if len(row) == 3 else batch

    def _evaluate(self, method: str, function: str, x: ArrayLike) -> Array:
        given, architecture = _checks.array(self._name(method), "x", x), self._sequential._architecture
        leading, row = self._leading_of(given), architecture.output_shape
        inputs = self._their_batch(method, "x", given, leading, architecture.input_shape)
        result = np.empty((*leading, *their_shape(row)), self._dtype)
        self._run(method, function, inputs, result, work=self._work)
        return np.moveaxis(result, -1, -3) if len(row) == 3 else result

    def __call__(self, x: ArrayLike) -> Array:
        """Runs rl-tools' `evaluate`.

        Args:
            x: `[batch_size, input_dim]`. Images have their channels first.

        Returns:
            `[batch_size, output_dim]`.
        """
        return self._evaluate("__call__", "evaluate", x)

    def forward(self, x: ArrayLike) -> Array:
        """Runs the model, and keeps what `backward` needs.

        Args:
            x: `[batch_size, input_dim]`.

        Returns:
            `[batch_size, output_dim]`.
        """
        result = self._evaluate("forward", "forward", x)
        self._has_forward = True
        return result

    def backward(self, x: ArrayLike, d_output: ArrayLike, skip: Selection | None = None) -> None:
        """Adds the gradients of the last `forward` to those of the parameters.

        Args:
            x: That call's input.
            d_output: The loss's gradient by its result, in that shape.
            skip: A selector of whole layers, which becomes a `SkipParameterGradients`.
        """
        call, architecture = self._name("backward"), self._sequential._architecture
        given = _checks.array(call, "x", x)
        leading = self._leading_of(given)
        inputs = self._their_batch("backward", "x", given, leading, architecture.input_shape)
        deltas = self._their_batch("backward", "d_output", d_output, leading, architecture.output_shape).copy()
        function = "backward" if skip is None else self._with_selection(call, "skip", skip)
        if not self._has_forward:
            raise ValueError(f"{call}: there is no forward pass to go back through: call forward first.")
        self._run("backward", function, inputs, deltas, work=2 * self._work)

    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        self._run("zero_grad", "zero_gradient")

    def step(self, freeze: Selection | None = None, update: Selection | None = None) -> None:
        """Updates the parameters from their gradients, which stay as they are.

        Args:
            freeze: A selector of parameters to leave alone, which becomes a `Freeze`.
            update: A selector of the only parameters to change, which becomes an `Update`.
        """
        call = self._name("step")
        given = {name: each for name, each in (("freeze", freeze), ("update", update)) if each is not None}
        if len(given) > 1:
            raise ValueError(f"{call}: freeze and update were both given, expected one of them.")
        function = self._with_selection(call, *given.popitem()) if given else "step"
        self._run("step", function, work=self._translation.work(16))

    def _with_selection(self, call: str, argument: str, selection: Selection) -> core.Instantiation:
        selector, network = as_selector(call, argument, selection), self._translation.network
        if selector._tree is None:
            raise ValueError(
                f"{call}: {argument} is {selector}, but Where has no type in C++. Use Only, Role or Category."
            )
        if (key := (argument, selector._tree)) not in self._selected:
            if argument == "skip" and selector._parts_layers:
                raise ValueError(f"{call}: skip is {selector}, expected whole layers, and so no Role or Category.")
            groups = {"default", *network.tags()}
            if unknown := set(selector._groups) - groups:
                raise ValueError(
                    f"{call}: {argument} names the group {min(unknown)!r}, expected some of {sorted(groups)}."
                )
            self._selected[key] = _compile.load(objects.selected(self._type, network, *key))
        return self._selected[key]

    def parameters(self) -> dict[str, ParameterView]:
        """By the names that the `Sequential` has for them, such as "0.weights"."""
        places = {f"{link.layer}.{link.name}": link.place for link in self._translation.links}
        return {
            name: ParameterView(self._arrays[places[name]], ours)
            for name, ours in self._sequential.parameters().items()
        }

    def to_sequential(self) -> Sequential:
        """A new `nn.Sequential`, with the same layers and groups, and a copy of the weights as they are now."""
        sequential = copy.deepcopy(self._sequential)
        sequential.zero_grad()
        with self._locked("to_sequential"):
            self._translation.write(self._name("to_sequential"), sequential, self._values)
        return sequential

    def _settings(self) -> dict[str, Any]:
        steps, batch_size = self._leading
        return {
            "sequential": self._sequential,
            "batch_size": batch_size,
            "optimizer": self._optimizer,
            "sequence_length": steps,
        }

    def _construct(self, settings: dict[str, Any]) -> None:
        Model.__init__(self, **settings)

    def _kind(self) -> Any:
        return ["templates.Model", self._optimizer, *self._sequential._kind()]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        arrays = {f"{place}.{name}": array for place, each in enumerate(self._arrays) for name, array in each.items()}
        return {**arrays, **{name: self._fields[name] for name in self._optimizer_state}}

    def _validate(self, incoming: Peek) -> None:
        if "nesterov" in self._fields and (incoming("nesterov") > 1).any():
            raise ValueError("nesterov is no bool")

    def _loading(self) -> None:
        self._has_forward = False

    def __repr__(self) -> str:
        return f"templates.Model(batch_size={self._leading[1]}, optimizer={self._optimizer!r}) of {self._sequential!r}"
