"""A model as plain records with copies of its numbers: what rl-tools' formats are written from and read to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rltools_py._checks import Array

# Adding a bound up to this to a number, and taking it off again, costs a millionth at most.
_SMALL_CLIP = 10


@dataclass
class Record:
    kind: str  # "dense", "gru", "standardize" or "parallel"
    arrays: dict[str, Array]
    activation: str = "identity"
    role: str = "normal"
    groups: tuple[str, ...] = ("default",)
    branches: list[tuple[slice, list["Record"]]] = field(default_factory=list)


def _standardize(mean: Array, precision: Array) -> Record:
    running = {"running_mean": mean, "running_std": 1 / np.where(precision == 0, 1, np.abs(precision))}
    return Record("standardize", {"mean": mean, "precision": precision, **running})


def _clip(width: int, bound: Any) -> list[Record]:
    """rl-tools has no clip, so ReLU layers stand for it."""

    def layer(blocks: list[list[int]], biases: list[int], activation: str = "relu") -> Record:
        """On runs of `width` columns. The biases are multiples of the bound."""
        weights = np.kron(blocks, np.eye(width)).astype(bound.dtype)
        return Record(
            "dense", {"weights": weights, "biases": np.repeat(biases, width).astype(bound.dtype) * bound}, activation
        )

    if bound <= _SMALL_CLIP:  # c - relu(2 c - relu(x + c))
        return [
            layer([[1]], [1]),
            layer([[-1]], [2]),
            _standardize(np.full(width, bound), np.full(width, -1, bound.dtype)),
        ]
    # For each sign, with p = relu(x) and e = relu(x - c): min(p, c) is relu(p - 2 e) + relu(c - relu(c - e)).
    # Within the bound, the first term is p and the second is 0, both exactly.
    return [
        layer([[1], [-1], [1], [-1]], [0, 0, -1, -1]),
        layer([[1, 0, -2, 0], [0, 1, 0, -2], [0, 0, -1, 0], [0, 0, 0, -1]], [0, 0, 1, 1]),
        layer([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]], [0, 0, 1, 1]),
        layer([[1, -1, 1, -1]], [0], "identity"),
    ]


def _plain_chain(call: str, records: list[Record]) -> list[Record]:
    chain = []
    for record in records:
        if record.kind == "parallel":
            raise ValueError(f"{call}: rl-tools can only have a Parallel layer at a model's start, and not nested.")
        if record.kind == "gru":
            zeros = np.zeros_like(record.arrays["weights_hidden"][0])
            chain.append(replace(record, arrays=record.arrays | {"initial_hidden_state": zeros}))
        elif record.kind == "dense":
            chain.append(record)
        elif record.kind != "standardize":
            raise ValueError(f"{call}: rl-tools has no {record.kind} layer.")
        else:
            mean, precision, clip = record.arrays.values()
            chain.append(replace(_standardize(mean, precision), groups=record.groups))
            chain += _clip(len(mean), clip[0]) if np.isfinite(clip[0]) else []
    return chain


def for_rl_tools(call: str, records: list[Record], dtype: Any) -> tuple[list[tuple[slice, list[Record]]], list[Record]]:
    """`(branches, head)` in rl-tools' own layers. Without a Parallel layer, there are no branches."""
    place = next((i for i, record in enumerate(records) if record.kind != "standardize"), 0)
    if records[place].kind != "parallel":
        return [], _plain_chain(call, records)
    branches = []
    for columns, chain in records[place].branches:
        front = [
            replace(r, arrays={name: a if name == "clip" else a[columns] for name, a in r.arrays.items()})
            for r in records[:place]
        ]
        zeros = np.zeros(columns.stop - columns.start, dtype)
        branches.append((columns, _plain_chain(call, front + chain) or [_standardize(zeros, zeros + 1)]))
    return branches, _plain_chain(call, records[place + 1 :])
