"""The gradient of a traced loss."""

from collections.abc import Iterable

from rltools_py import _checks
from rltools_py._checks import ArrayLike
from rltools_py._native import core
from rltools_py._trace.gradients import UNREACHED, checked_scalar, emit_gradient
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._parameters import Parameter, Trainable


def add_gradients(call: str, loss: Tracer, parameters: Iterable[Parameter]) -> None:
    """Emits the backward pass, and adds its results to the parameters' gradients."""
    values, gradients = [], []
    for parameter in parameters:
        values.append(parameter._view(parameter._store.values))
        gradients.append(parameter._view(parameter._store.gradients))
        loss.trace.use(parameter._store, values[-1].dtype)

    def accumulate(graph: core.Graph, found: list[int]) -> list[int]:
        if all(value == UNREACHED for value in found):
            raise ValueError("the loss reaches none of the parameters that it is to train")
        for value, gradient in zip(found, gradients, strict=True):
            if value != UNREACHED:
                graph.apply("accumulate", [value], {"into": gradient})
        return []

    emit_gradient(call, loss, values, accumulate)
    loss.trace.effects += 1


def backward(loss: ArrayLike, *models: Trainable) -> None:
    """Adds a loss's gradient to the `.grad` of parameters. It works only inside `jit`.

    Args:
        loss: A scalar.
        *models: Those whose parameters get gradients.
    """
    traced = checked_scalar("backward", "loss", loss)
    for model in models:
        if not isinstance(model, Trainable):
            raise _checks.wrong_type("backward", "a model", model, "a model, a policy or a variable")
    parameters = {parameter._identity: parameter for model in models for parameter in model.parameters().values()}
    add_gradients("backward", traced, parameters.values())
