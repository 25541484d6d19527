"""A model as plain records with copies of its numbers: what rl-tools' formats are written from and read to."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rltools_py._checks import Array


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
            if np.isfinite(clip[0]):  # rl-tools has no clip, but it is c - relu(2 c - relu(x + c))
                eye, bound = np.eye(len(mean), dtype=mean.dtype), np.full_like(mean, clip[0])
                chain.append(Record("dense", {"weights": eye, "biases": bound}, "relu"))
                chain.append(Record("dense", {"weights": -eye, "biases": 2 * bound}, "relu"))
                chain.append(_standardize(bound, np.full_like(mean, -1)))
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
