"""A model as plain records with copies of its numbers: what other formats are written from and read to."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rltools_py._checks import Array

CONVOLUTIONS = ("conv1d", "conv2d", "conv_transpose2d")
_ON_ANY_SIZE = (*CONVOLUTIONS, "max_pool2d", "avg_pool2d", "embedding", "attention", "transformer_block")


@dataclass
class Record:
    kind: str  # a layer's
    arrays: dict[str, Array]
    activation: str = "identity"
    role: str = "normal"
    groups: tuple[str, ...] = ("default",)
    branches: list[tuple[slice, list["Record"]]] = field(default_factory=list)
    settings: list[Any] = field(default_factory=list)  # what neither its arrays nor its activation tell
    input_shape: tuple[int, ...] = ()  # where it is known
    label: str = ""  # for messages
    name: str = ""  # of the layer in our model, if it is one

    @property
    def input_weights(self) -> str | None:
        """The name of the weights whose axis 1 runs over its inputs, if it starts with such a product."""
        return {"dense": "weights", "conv2d": "weights", "gru": "weights_input"}.get(self.kind)

    def with_input_weights(self, change: Callable[[Array], Array]) -> "Record":
        assert self.input_weights
        return replace(self, arrays=self.arrays | {self.input_weights: change(self.arrays[self.input_weights])})


def input_width(records: list[Record]) -> int | None:
    """Of a chain on flat rows, if its arrays tell."""
    for record in records:
        if record.kind in _ON_ANY_SIZE:
            return None
        if record.kind == "parallel":
            return max(columns.stop for columns, _ in record.branches)
        if record.arrays:
            return next(iter(record.arrays.values())).shape[-1]
        if record.branches and (inner := input_width(record.branches[0][1])):
            return inner
    return None


def merged(records: list[Record]) -> list[Record]:
    """An activation joins the dense layer or the convolution before it, if that has none."""
    chain: list[Record] = []
    for record in records:
        is_free = chain and chain[-1].kind in ("dense", *CONVOLUTIONS) and chain[-1].activation == "identity"
        if record.kind == "activation" and is_free:
            chain[-1] = replace(chain[-1], activation=record.activation)
        else:
            chain.append(record)
    return chain
