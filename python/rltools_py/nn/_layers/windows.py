"""Layers that slide a window over images, `(channels, height, width)`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site
from rltools_py.nn._layers.dense import Orthogonal, checked_init, initialize
from rltools_py.nn._layers.elementwise import ACTIVATIONS, activated, torch_activation

Pair = tuple[int, int]  # down, and across


def _pair(call: str, name: str, value: object, low: int = 1) -> Pair:
    down, across = _checks.pair(call, name, value) if isinstance(value, tuple | list) else (value, value)
    return _checks.size(call, name, down, low, 4096), _checks.size(call, name, across, low, 4096)


class _Window(NamedTuple):
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)

    def output_size(self, call: str, node: LayerNode) -> Shape:
        """The height and the width of its output."""
        shape = node.input_shape
        least = [max(kernel - 2 * padding, 1) for kernel, padding in zip(self.kernel, self.padding, strict=True)]
        if len(shape) != 3 or shape[1] < least[0] or shape[2] < least[1]:
            advice = ". Are its channels last? They must be first" if len(shape) == 3 and shape[2] < shape[1] else ""
            raise node.misfit(call, f"(channels, height, width) of at least {(1, *least)}{advice}")
        return tuple(
            (size + 2 * padding - kernel) // stride + 1
            for size, kernel, stride, padding in zip(shape[1:], *self, strict=True)
        )

    def attributes(self, node: LayerNode) -> dict[str, Any]:
        """As ops/window.h reads them."""
        return {"channels": node.input_shape[0], "size": node.input_shape[1:], **self._asdict()}

    def __str__(self) -> str:
        return ", ".join(f"{name} {pair[0]}x{pair[1]}" for name, pair in self._asdict().items() if any(pair))


@dataclass(frozen=True, init=False)
class Conv2d(Layer):
    """torch's `Conv2d`, and then `activation`. `kernel`, `stride` and `padding` are numbers, or (height, width).

    Its weights are `[channels, input channels, kernel height, kernel width]`. `init` is as for `Dense`.
    Each side of an image becomes `(side + 2 * padding - kernel) // stride + 1`.
    """

    _kind = "conv2d"

    channels: int
    kernel: Pair
    stride: Pair
    padding: Pair
    activation: str
    init: Orthogonal | None

    def __init__(
        self,
        channels: int,
        kernel: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        activation: str = "identity",
        *,
        init: Orthogonal | str | None = None,
    ) -> None:
        call = "Conv2d"
        object.__setattr__(self, "channels", _checks.width(call, "channels", channels))
        object.__setattr__(self, "kernel", _pair(call, "kernel", kernel))
        object.__setattr__(self, "stride", _pair(call, "stride", stride))
        object.__setattr__(self, "padding", _pair(call, "padding", padding, 0))
        object.__setattr__(self, "activation", _checks.choice(call, "activation", activation, ACTIVATIONS))
        object.__setattr__(self, "init", checked_init(call, init))

    @property
    def _window(self) -> _Window:
        return _Window(self.kernel, self.stride, self.padding)

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape = (self.channels, *self._window.output_size(site.call, node))
        channels, height, width = node.input_shape
        padded = channels * (height + 2 * self.padding[0]) * (width + 2 * self.padding[1])
        _checks.size(site.call, f"the size of layer {node.name}'s padded input", padded, high=_checks.MAX_IMAGE)
        node.activation, node.detail = self.activation, str(self._window)
        node.parameter_shapes = {"weights": (self.channels, channels, *self.kernel), "biases": (self.channels,)}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        initialize(node, self.init, random)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        is_relu = self.activation == "relu"  # which the op has built in
        attributes = self._window.attributes(node) | {
            "activation": ACTIVATIONS["relu" if is_relu else "identity"],
            "bfloat16": node.memory.bfloat16,
        }
        y = x.like(x.op("convolution", *node.tracers(x), **attributes), (*x.shape[:-1], node.outputs))
        return y if is_relu else activated(y, self.activation)

    def _saved(self) -> list[Any]:
        return [self.channels, *self._options(), self.activation]

    def _options(self) -> list[Any]:
        return [*map(list, self._window)]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        convolution = parts.torch.nn.Conv2d(node.input_shape[0], self.channels, *self._window, device="meta")
        convolution.weight, convolution.bias = tensors
        yield convolution
        yield from torch_activation(self.activation, parts)


@dataclass(frozen=True, init=False)
class _Pool(Layer):
    _op: ClassVar[str]
    _torch_name: ClassVar[str]

    kernel: Pair
    stride: Pair

    def __init__(self, kernel: int | Pair, stride: int | Pair | None = None) -> None:
        call = type(self).__name__
        object.__setattr__(self, "kernel", _pair(call, "kernel", kernel))
        object.__setattr__(self, "stride", _pair(call, "stride", kernel if stride is None else stride))

    def _size(self, node: LayerNode, site: Site) -> None:
        window = _Window(self.kernel, self.stride)
        node.output_shape, node.detail = (node.input_shape[0], *window.output_size(site.call, node)), str(window)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        attributes = _Window(self.kernel, self.stride).attributes(node)
        return x.like(x.op(self._op, **attributes), (*x.shape[:-1], node.outputs))

    def _saved(self) -> list[Any]:
        return [list(self.kernel), list(self.stride)]

    _options = _saved

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield getattr(parts.torch.nn, self._torch_name)(self.kernel, self.stride)


class MaxPool2d(_Pool):
    """Each window's largest number, as torch's. `stride` is by default the kernel.

    Each side of a `[channels, height, width]` image becomes `(side - kernel) // stride + 1`.
    """

    _kind, _op, _torch_name = "max_pool2d", "max_pool", "MaxPool2d"


class AvgPool2d(_Pool):
    """Each window's mean, as torch's. `stride` is by default the kernel.

    Each side of a `[channels, height, width]` image becomes `(side - kernel) // stride + 1`.
    """

    _kind, _op, _torch_name = "avg_pool2d", "average_pool", "AvgPool2d"
