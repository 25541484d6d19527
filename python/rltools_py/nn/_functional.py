"""A function as a model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._saving.component import Component, Shapes, saveable_as
from rltools_py._trace.trace import refuse_in_a_trace
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._ensemble import Ensemble
from rltools_py.nn._layers.function import Function, SharedVariable
from rltools_py.nn._layers.shared import Shared
from rltools_py.nn._recording import CALL, Evaluate, record
from rltools_py.nn._sequential import Sequential
from rltools_py.nn._variables import Variable

Part = Sequential | Ensemble | Variable


class _ModelPart:
    """What the function gets for a model. The next two are the same for an ensemble and for a variable."""

    def __init__(self, name: str, model: Sequential, evaluate: Evaluate) -> None:
        self.input_dim, self.output_dim, self.dtype = model.input_dim, model.output_dim, model.dtype
        self._name, self._architecture, self._evaluate = name, model._architecture, evaluate

    def __call__(self, x: Any) -> Any:
        architecture, given = self._architecture, x if isinstance(x, Tracer) else np.asarray(x)
        leading = architecture.leading(CALL, f"the input of {self._name}", given.shape)
        rows = given.reshape(*leading, architecture.inputs)
        return self._evaluate(self._name, rows, (*leading, *architecture.output_shape))


class _EnsemblePart(tuple[_ModelPart, ...]):
    def __call__(self, x: Any) -> Any:
        return np.stack([member(x) for member in self])


class _VariablePart:
    def __init__(self, name: str, variable: Variable, evaluate: Evaluate) -> None:
        self._name, self._variable, self._evaluate = name, variable, evaluate

    @property
    def value(self) -> Any:
        return self._evaluate(self._name, None, self._variable._parameter._shape)

    def __call__(self) -> Any:
        return self._variable._result(self.value)


def _as_argument(name: str, part: Part, evaluate: Evaluate) -> Any:
    if isinstance(part, Ensemble):
        return _EnsemblePart(_ModelPart(f"{name}.{index}", model, evaluate) for index, model in enumerate(part))
    return _VariablePart(name, part, evaluate) if isinstance(part, Variable) else _ModelPart(name, part, evaluate)


def _as_layers(name: str, part: object) -> Iterator[tuple[str, Shared | SharedVariable]]:
    if isinstance(part, Ensemble):
        for index, model in enumerate(part):
            yield from _as_layers(f"{name}.{index}", model)
    elif isinstance(part, Variable):
        yield name, SharedVariable(part)
    elif not isinstance(part, Sequential):
        raise _checks.wrong_type(CALL, name, part, "a model, an nn.Ensemble or an nn.Variable")
    elif part.state_dim:
        raise ValueError(
            f"{CALL}: {name} is recurrent, which a part cannot be. Put the recurrent layer beside the function, as in "
            "nn.Sequential(inputs, functional, nn.GRU(64))."
        )
    else:
        yield name, Shared(part)


@saveable_as("nn.Functional")
class Functional(Sequential):
    """A model that is a NumPy function of its input and of other models.

    It has all that a `Sequential` has, but `to_torch`. The function is traced when the model is made. A file cannot
    hold it, so `rlt.load` takes it, as `functions=[function]`.

    Args:
        function: Called as `function(x, **parts)`, with `x` of `[rows, input_dim]`. It returns one array,
            `[rows, ...]`. Each row of that must follow from the same row of `x` alone.
        input_dim: The width of an input, or its shape.
        **parts: Models, ensembles and `Variable`s, whose parameters it shares. Each one's name is a group, and starts
            the names of its parameters, as in "body.0.weights". A part is in training whenever the whole is.
    """

    def __init__(self, function: Callable[..., Any], input_dim: int | Shape, **parts: Part) -> None:
        refuse_in_a_trace("Making an nn.Functional")
        if not callable(function) or isinstance(function, type | Component):
            raise _checks.wrong_type(CALL, "function", function, "a function of a batch and the parts")
        for name in parts:
            if not name.isidentifier():
                raise _checks.wrong_value(CALL, "a part's name", name, "a name that an argument can have")
        shape = _checks.shape(CALL, "input_dim", input_dim)
        layers = dict(pair for name, part in parts.items() for pair in _as_layers(name, part))
        dtypes = {part.value.dtype if isinstance(part, Variable) else part.dtype for part in parts.values()}
        if len(dtypes) > 1:
            raise ValueError(f"{CALL}: the parts mix float32 and float64, expected one dtype.")
        dtype = dtypes.pop() if dtypes else np.dtype("float32")

        def run(x: Any, evaluate: Evaluate) -> Any:
            return function(x, **{name: _as_argument(name, part, evaluate) for name, part in parts.items()})

        layer = Function(getattr(function, "__name__", type(function).__name__), record(run, shape, dtype), layers)
        # A policy's seed is by default its model's.
        seed = next((each.model._seed for each in layers.values() if isinstance(each, Shared)), None)
        self._function, self._parts = function, parts
        super().__init__(shape, layer, dtype=dtype, seed=seed)

    @property
    def parts(self) -> dict[str, Part]:
        """As they were given."""
        return dict(self._parts)

    def _settings(self) -> dict[str, Any]:
        return {"function": self._function, "input_dim": self.input_dim, "parts": self._parts}

    def _construct(self, settings: dict[str, Any]) -> None:
        Functional.__init__(self, settings["function"], settings["input_dim"], **settings["parts"])

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        """Its parts have all of its arrays."""

    def _members(self) -> dict[str, Component]:
        return dict(self._parts)
