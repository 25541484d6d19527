"""Layers that reduce each window of an image to one pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from rltools_py import _checks
from rltools_py._trace.tracer import Tracer
from rltools_py.nn._layers.base import ForwardContext, Layer, LayerNode, Site
from rltools_py.nn._layers.sliding import Pair, Window, checked_pair


@dataclass(frozen=True, init=False)
class _Pool(Layer):
    _op: ClassVar[str]
    _torch_name: ClassVar[str]
    _channels_last = True

    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)

    def __init__(self, kernel: int | Pair, stride: int | Pair | None = None, padding: int | Pair = 0) -> None:
        call = type(self).__name__
        object.__setattr__(self, "kernel", checked_pair(call, "kernel", kernel))
        object.__setattr__(self, "stride", checked_pair(call, "stride", kernel if stride is None else stride))
        object.__setattr__(self, "padding", checked_pair(call, "padding", padding, 0))
        if any(2 * each > side for each, side in zip(self.padding, self.kernel, strict=True)):
            raise _checks.wrong_value(call, "padding", padding, "at most half of the kernel")

    @property
    def _window(self) -> Window:
        return Window(self.kernel, self.stride, self.padding)

    def _size(self, node: LayerNode, site: Site) -> None:
        node.output_shape = (node.input_shape[0], *self._window.output_size(site.call, node))
        node.detail = str(self._window)

    def _emit(self, node: LayerNode, x: Tracer, context: ForwardContext) -> Tracer:
        return x.like(x.op(self._op, **self._window.attributes(node.input_shape)), (*x.shape[:-1], node.outputs))

    def _saved(self) -> list[Any]:
        return [list(pair) for pair in self._window if any(pair)]

    _options = _saved

    def _to_torch(self, node: LayerNode, tensors: list[Any], parts: Any) -> Iterator[Any]:
        yield getattr(parts.torch.nn, self._torch_name)(*self._window)


class MaxPool2d(_Pool):
    """The largest number of each window, as torch's.

    Each side of a `[channels, height, width]` image becomes `(side + 2 * padding - kernel) // stride + 1`.

    Args:
        kernel: The window's side, or its (height, width).
        stride: How far the window moves. By default it is the kernel.
        padding: Cells added at each edge. They never win.
    """

    _kind, _op, _torch_name = "max_pool2d", "max_pool", "MaxPool2d"


class AvgPool2d(_Pool):
    """The mean of each window, as torch's.

    Each side of a `[channels, height, width]` image becomes `(side + 2 * padding - kernel) // stride + 1`.

    Args:
        kernel: The window's side, or its (height, width).
        stride: How far the window moves. By default it is the kernel.
        padding: Cells added at each edge. They count, as zeros.
    """

    _kind, _op, _torch_name = "avg_pool2d", "average_pool", "AvgPool2d"
