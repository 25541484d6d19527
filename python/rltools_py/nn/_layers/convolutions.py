"""Convolutions, and their transpose."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator

from rltools_py import _checks
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site
from rltools_py.nn._layers.dense import Orthogonal, checked_init, initialize
from rltools_py.nn._layers.elementwise import ACTIVATIONS, activated, torch_activation
from rltools_py.nn._layers.sliding import LARGEST, Pair, Window, checked_pair


@dataclass(frozen=True, init=False)
class _Convolution(Layer):
    _op: ClassVar[str] = "convolution"
    _torch_name: ClassVar[str]
    _channels_last = True

    channels: int
    kernel: Any
    stride: Any
    padding: Any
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
        call = self._torch_name
        object.__setattr__(self, "channels", _checks.width(call, "channels", channels))
        object.__setattr__(self, "kernel", self._checked("kernel", kernel, 1))
        object.__setattr__(self, "stride", self._checked("stride", stride, 1))
        object.__setattr__(self, "padding", self._checked("padding", padding, 0))
        object.__setattr__(self, "activation", _checks.choice(call, "activation", activation, ACTIVATIONS))
        object.__setattr__(self, "init", checked_init(call, init))

    def _checked(self, name: str, value: object, low: int) -> Any:
        return checked_pair(self._torch_name, name, value, low)

    @property
    def _window(self) -> Window:
        return Window(self.kernel, self.stride, self.padding)

    def _image_shape(self, node: LayerNode) -> Shape:
        """Of the images that the window slides over."""
        return node.input_shape

    def _shapes(self, call: str, node: LayerNode) -> tuple[Shape, Shape]:
        """Those of its output and of its weights."""
        raise NotImplementedError

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape, weights = self._shapes(site.call, node)
        (channels, height, width), (above, beside) = self._image_shape(node), self._window.padding
        padded = channels * (height + 2 * above) * (width + 2 * beside)
        _checks.size(site.call, f"the size of layer {node.name}'s padded input", padded, high=_checks.MAX_IMAGE)
        node.activation, node.detail = self.activation, str(self._window)
        node.parameter_shapes = {"weights": weights, "biases": (self.channels,)}

    def _initialize(self, call: str, node: LayerNode, random: Generator) -> None:
        initialize(node, self.init, random)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        is_relu = self.activation == "relu"  # which the op has built in
        attributes = self._window.attributes(self._image_shape(node)) | {
            "output_channels": len(node.arrays["weights"]),
            "activation": ACTIVATIONS["relu" if is_relu else "identity"],
            "bfloat16": node.memory.bfloat16,
        }
        y = x.like(x.op(self._op, *node.tracers(x), **attributes), (*x.shape[:-1], node.outputs))
        return y if is_relu else activated(y, self.activation)

    def _saved(self) -> list[Any]:
        return [self.channels, *self._options(), self.activation]

    def _options(self) -> list[Any]:
        return [list(each) if isinstance(each, tuple) else each for each in (self.kernel, self.stride, self.padding)]

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        kind = getattr(parts.torch.nn, self._torch_name)
        convolution = kind(node.input_shape[0], self.channels, self.kernel, self.stride, self.padding, device="meta")
        convolution.weight, convolution.bias = tensors
        yield convolution
        yield from torch_activation(self.activation, parts)


class Conv2d(_Convolution):
    """torch's `Conv2d` on `(channels, height, width)`, and then an activation.

    Its weights are `[channels, input channels, kernel height, kernel width]`. Each side of an image becomes
    `(side + 2 * padding - kernel) // stride + 1`.

    Args:
        channels: Of the output.
        kernel: The window's side, or its (height, width).
        stride: How far the window moves: a number, or (height, width).
        padding: Zeros added at each edge: a number, or (height, width).
        activation: One of `Activation`'s names.
        init: `Orthogonal(gain)` or "orthogonal". By default the weights start as torch's do.
    """

    _kind, _torch_name = "conv2d", "Conv2d"

    def _shapes(self, call: str, node: LayerNode) -> tuple[Shape, Shape]:
        size = self._window.output_size(call, node)
        return (self.channels, *size), (self.channels, node.input_shape[0], *self.kernel)


class Conv1d(_Convolution):
    """torch's `Conv1d` on `(channels, length)`, and then an activation.

    Its weights are `[channels, input channels, kernel]`. The length becomes
    `(length + 2 * padding - kernel) // stride + 1`.

    Args:
        channels: Of the output.
        kernel: The window's length.
        stride: How far the window moves.
        padding: Zeros added at each end.
        activation: One of `Activation`'s names.
        init: `Orthogonal(gain)` or "orthogonal". By default the weights start as torch's do.
    """

    _kind, _torch_name = "conv1d", "Conv1d"

    def _checked(self, name: str, value: object, low: int) -> int:
        return _checks.size("Conv1d", name, value, low, LARGEST)

    @property
    def _window(self) -> Window:
        return Window((1, self.kernel), (1, self.stride), (0, self.padding))

    def _image_shape(self, node: LayerNode) -> Shape:
        return node.input_shape[0], 1, node.input_shape[1]

    def _shapes(self, call: str, node: LayerNode) -> tuple[Shape, Shape]:
        shape, least = node.input_shape, self._window.least_size()
        if len(shape) != 2 or shape[1] < least[1]:
            raise node.misfit(call, f"(channels, length) of at least {least}")
        return (self.channels, self._window.positions((1, shape[1]))[1]), (self.channels, shape[0], self.kernel)


class ConvTranspose2d(_Convolution):
    """torch's `ConvTranspose2d`, which makes images larger, and then an activation.

    Its weights are `[input channels, channels, kernel height, kernel width]`. Each side of an image becomes
    `(side - 1) * stride - 2 * padding + kernel`. So a kernel of 4, a stride of 2 and a padding of 1 double it.

    Args:
        channels: Of the output.
        kernel: The window's side, or its (height, width).
        stride: How far the window moves over the output: a number, or (height, width).
        padding: Cells cut from each edge of the output: a number, or (height, width).
        activation: One of `Activation`'s names.
        init: `Orthogonal(gain)` or "orthogonal". By default the weights start as torch's do.
    """

    _kind, _torch_name, _op = "conv_transpose2d", "ConvTranspose2d", "convolution_inputs"

    def _image_shape(self, node: LayerNode) -> Shape:
        return node.output_shape

    def _shapes(self, call: str, node: LayerNode) -> tuple[Shape, Shape]:
        if len(node.input_shape) != 3:
            advice = "To make an image of a row, use a model that takes the image as a layer"
            raise node.misfit(call, f"(channels, height, width). {advice}")
        sides = zip(node.input_shape[1:], *self._window, strict=True)
        size = [(side - 1) * stride - 2 * padding + kernel for side, kernel, stride, padding in sides]
        if min(size) < 1:
            raise node.misfit(call, "a larger one, or less padding: nothing is left of the image")
        return (self.channels, *size), (node.input_shape[0], self.channels, *self.kernel)
