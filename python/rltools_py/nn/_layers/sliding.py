"""What the layers share that slide a window over images, `(channels, height, width)`."""

from typing import Any, NamedTuple

from rltools_py import _checks
from rltools_py._trace.tracer import Shape
from rltools_py.nn._layers.base import LayerNode

Pair = tuple[int, int]  # down, and across
LARGEST = 4096  # of a kernel, a stride or a padding


def checked_pair(call: str, name: str, value: object, low: int = 1) -> Pair:
    down, across = _checks.pair(call, name, value) if isinstance(value, tuple | list) else (value, value)
    return _checks.size(call, name, down, low, LARGEST), _checks.size(call, name, across, low, LARGEST)


class Window(NamedTuple):
    kernel: Pair
    stride: Pair
    padding: Pair

    def positions(self, size: Shape) -> Shape:
        """How many it has on images of that height and width, down and across."""
        return tuple(
            (side + 2 * padding - kernel) // stride + 1
            for side, kernel, stride, padding in zip(size, *self, strict=True)
        )

    def least_size(self) -> Shape:
        return tuple(max(kernel - 2 * padding, 1) for kernel, padding in zip(self.kernel, self.padding, strict=True))

    def output_size(self, call: str, node: LayerNode) -> Shape:
        """The height and the width of its output."""
        shape = node.input_shape
        if len(shape) != 3 or min(self.positions(shape[1:])) < 1:
            advice = ". Are its channels last? They must be first" if len(shape) == 3 and shape[2] < shape[1] else ""
            raise node.misfit(call, f"(channels, height, width) of at least {(1, *self.least_size())}{advice}")
        return self.positions(shape[1:])

    def attributes(self, image_shape: Shape) -> dict[str, Any]:
        """As ops/window.h reads them."""
        return {"channels": image_shape[0], "size": image_shape[1:], **self._asdict()}

    def __str__(self) -> str:
        return ", ".join(f"{name} {pair[0]}x{pair[1]}" for name, pair in self._asdict().items() if any(pair))
