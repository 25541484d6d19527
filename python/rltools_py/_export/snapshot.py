"""A model as plain records with copies of its numbers: what every writer starts from."""

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rltools_py._checks import Array
from rltools_py._normalizer import RunningNormalizer

if TYPE_CHECKING:
    from rltools_py.nn._plan import Node
    from rltools_py.nn._sequential import Sequential


@dataclass
class Record:
    kind: str  # "dense", "gru", "standardize" or "parallel"
    arrays: dict[str, Array]
    activation: str = "identity"
    role: str = "normal"
    groups: tuple[str, ...] = ("default",)
    branches: list[tuple[slice, list["Record"]]] = field(default_factory=list)


def take(call: str, model: "Sequential", normalizer: RunningNormalizer | None = None) -> list[Record]:
    def record(node: "Node") -> Record:
        own = {name.rpartition(".")[2]: a.copy() for name, a in arrays.items() if name.rpartition(".")[0] == node.name}
        branches = [(columns, [record(n) for n in chain if n.kind != "copy"]) for columns, chain in node.branches]
        return Record(node.kind, own, node.activation, node.role, node.groups, branches)

    arrays = {name: parameter.value for name, parameter in model.parameters().items()} | model.statistics()
    with model._hold:
        records = [record(node) for node in model._plan.chain]
    if normalizer is None:
        return records
    constants = RunningNormalizer._constants(call, normalizer, model.input_dim)
    return [Record("standardize", {name: a.astype(model.dtype) for name, a in constants.items()}), *records]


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


def analytics(model: "Sequential") -> str:
    def listed(array: Array) -> Any:
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()

    def layers(chain: list["Node"]) -> dict[str, Any]:
        return {"layers": [entries.get(node.name, {}) | branches(node) for node in chain]}

    def branches(node: "Node") -> dict[str, Any]:
        return {"branches": [layers(chain) for _, chain in node.branches]} if node.branches else {}

    with model._hold:
        found = {
            name: {"parameters": listed(p.value), "gradient": listed(p.grad)} for name, p in model.parameters().items()
        }
        found |= {name: {"parameters": listed(array)} for name, array in model.statistics().items()}
    entries: dict[str, dict[str, Any]] = {}
    for name, entry in found.items():
        layer, _, own = name.rpartition(".")
        entries.setdefault(layer, {})[own] = entry
    return json.dumps(layers(model._plan.chain))
