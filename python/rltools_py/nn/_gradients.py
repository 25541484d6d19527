"""The gradient of a traced loss."""

from collections.abc import Iterable
from typing import Any

from rltools_py import _checks
from rltools_py._checks import ArrayLike
from rltools_py._native import core
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import Trace, active
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._parameters import Parameter, Trainable

_UNREACHED = -1


def checked_loss(call: str, loss: Any) -> Tracer:
    if isinstance(loss, Tracer):
        loss.trace.require_open()
    if active.trace is None:
        raise TypeError(f"{call} works only inside a function that rlt.jit traces, where a loss has a gradient.")
    traced = constant(active.trace, loss)
    if traced.size != 1:
        raise ValueError(f"{call}: loss has shape {traced.shape}, expected a scalar, such as its mean().")
    return traced.astype(float).promoted()


def add_gradients(call: str, trace: Trace, loss: Tracer, parameters: Iterable[Parameter]) -> None:
    """Emits the backward pass, and adds its results to the parameters' gradients."""
    # A parameter's outdated values are targets too, so that a pass through one is noticed, and refused.
    targets, gradients = [], []
    for parameter in parameters:
        values = parameter._view(parameter._store.values)
        trace.use(parameter._store, values.dtype)
        versions = trace.versions(values)
        targets += versions
        gradients += [parameter._view(parameter._store.gradients)] * len(versions)

    line = trace.source_line()

    def lowering(graph: core.Graph, values: list[int]) -> list[int]:
        result, seed, *rest = values
        try:
            found = graph.gradient([result], [seed], rest[: len(targets)], rest[len(targets) :])
            if all(value == _UNREACHED for value in found):
                raise ValueError("the loss reaches none of the parameters that it is to train")
        except ValueError as error:
            raise ValueError(f"{call}: {error}. {line}".rstrip()) from None
        for value, gradient in zip(found, gradients, strict=True):
            if value != _UNREACHED:
                graph.apply("accumulate", [value], {"into": gradient})
        return []

    trace.record("gradient", lowering, [loss.value, constant(trace, 1.0).value, *targets, *trace.outdated], 0)
    trace.effects += 1


def backward(loss: ArrayLike, *models: Trainable) -> None:
    """Inside `jit`: add the gradient of a scalar to the `.grad` of the models' parameters."""
    traced = checked_loss("backward", loss)
    for model in models:
        if not isinstance(model, Trainable):
            raise _checks.wrong_type("backward", "a model", model, "a model, a policy or a variable")
    parameters = {parameter._identity: parameter for model in models for parameter in model.parameters().values()}
    add_gradients("backward", traced.trace, traced, parameters.values())
