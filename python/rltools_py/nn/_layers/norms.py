"""Layers that normalize, and then apply learned `weights` and `biases`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from rltools_py import _checks
from rltools_py._trace.operands import constant
from rltools_py._trace.reductions import count
from rltools_py._trace.trace import FLOAT64
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site

EPSILON = 1e-5


def layer_norm(x: Tracer, weights: Tracer, biases: Tracer, eps: float = EPSILON) -> Tracer:
    """On each run of `x` that is as long as the weights."""
    return x.like(x.op("layer_norm", weights, biases, constant(x.trace, eps)))


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Works out `(x - mean) / sqrt(variance + eps) * weights + biases`, as torch's.

    Args:
        axis: By default it normalizes all of a row or an image together. With -1, it normalizes each token by itself.
        eps: Is added to the variance.
    """

    _kind = "layer_norm"

    axis: int | None = None
    eps: float = field(default=EPSILON, kw_only=True)

    def __post_init__(self) -> None:
        if self.axis is not None and not (isinstance(self.axis, int | np.integer) and self.axis == -1):
            raise _checks.wrong_value("LayerNorm", "axis", self.axis, "None or -1")
        object.__setattr__(self, "eps", _checks.real("LayerNorm", "eps", self.eps, 0))

    def _size(self, node: LayerNode, site: Site) -> None:
        shape = node.input_shape[self.axis :]
        node.parameter_shapes = {"weights": shape, "biases": shape}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        node.arrays["weights"][...] = 1

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        weights, biases = node.tracers(x)
        return layer_norm(x, weights, biases, self.eps)

    def _saved(self) -> list[Any]:
        return [self.eps] if self.axis is None else [self.eps, -1]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        eps, *axis = saved
        return cls(*axis, eps=eps)

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        norm = parts.torch.nn.LayerNorm(node.input_shape[self.axis :], self.eps, device="meta")
        norm.weight, norm.bias = tensors
        yield norm


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Works out `(x - mean) / sqrt(variance + eps) * weights + biases` for each column or channel, as torch's.

    In training it uses the batch's mean and variance. Otherwise it uses `running_mean` and `running_var`, which the
    model's `statistics` shows.

    Args:
        momentum: The share of the way that each call in training moves the running statistics to the batch's.
        eps: Is added to the variance.
    """

    _kind = "batch_norm"
    _differs_in_training = True

    momentum: float = 0.1
    eps: float = field(default=EPSILON, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "momentum", _checks.real("BatchNorm", "momentum", self.momentum, 0, 1))
        object.__setattr__(self, "eps", _checks.real("BatchNorm", "eps", self.eps, 0))

    def _size(self, node: LayerNode, site: Site) -> None:
        channels = node.input_shape[:1]
        node.parameter_shapes = {"weights": channels, "biases": channels}
        node.constant_shapes = {"running_mean": channels, "running_var": channels}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        node.arrays["weights"][...] = node.arrays["running_var"][...] = 1

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        weights, biases, *running = node.tracers(x)
        grid = x.like(x.value, (*x.shape[:-1], weights.size, node.inputs // weights.size))
        axes = (*range(x.ndim - 1), x.ndim)
        if context.training:
            mean = grid.mean(axes)
            centered = grid - mean[:, None]
            variance = np.square(centered).mean(axes)
            self._track(node, count(grid, axes), mean, variance)
        else:  # copies, which a later pass in training leaves as they are for this one's gradient
            mean, variance = (each.like(each.op("copy")) for each in running)
            centered = grid - mean[:, None]
        y = centered * (weights / np.sqrt(variance + self.eps))[:, None] + biases[:, None]
        return x.like(y.with_rows(x.row_axes).value)

    def _track(self, node: LayerNode, numbers: Tracer, mean: Tracer, variance: Tracer) -> None:
        first, label = node.memory.offsets["running_mean"], f"Layer {node.name}, a BatchNorm,"
        running = node.memory.store.values[first : first + 2 * mean.size]
        inputs = [numbers.cast(FLOAT64).value, mean.with_rows(()).value, variance.with_rows(()).value]
        mean.trace.effect("track_moments", inputs, running=running, momentum=self.momentum, layer=label)
        mean.trace.overwrite(running)

    def _saved(self) -> list[Any]:
        return [self.momentum, self.eps]

    @classmethod
    def _from_saved(cls, *saved: Any) -> Layer:
        momentum, eps = saved
        return cls(momentum, eps=eps)

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        kind = getattr(parts.torch.nn, f"BatchNorm{max(len(node.input_shape) - 1, 1)}d")
        norm = kind(node.input_shape[0], self.eps, self.momentum)
        norm.weight, norm.bias, norm.running_mean, norm.running_var = tensors
        yield norm
