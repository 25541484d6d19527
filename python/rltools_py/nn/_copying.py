"""`copy_from`: which numbers of a model move toward which of another's."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rltools_py._native import core
from rltools_py._trace.dispatch import traced_as
from rltools_py._trace.functions import float64_value, setting
from rltools_py._trace.trace import Trace
from rltools_py.nn._layers.base import LayerNode
from rltools_py.nn._selectors import Selection, SelectionFlags, as_selector


class _Move(NamedTuple):
    target: core.Store
    own: int
    source: core.Store
    others: int
    size: int


def _layout(model: Any) -> list[Any]:
    """What alike models have in common: not their groups, activations or dropout, nor which layers are shared."""
    nodes = [node for node in model._architecture.nodes if node.arrays or node.kind == "parallel"]
    sizes = [(n.kind, n.input_shape, n.output_shape, n.parameter_shapes, [c for c, _ in n.branches]) for n in nodes]
    return [model.dtype, model.input_dim, model.output_dim, *sizes]


def require_alike(call: str, name: str, model: Any, other: Any) -> None:
    if _layout(other) != _layout(model):
        raise ValueError(f"{call}: {name} is {other!r}, expected the sizes and dtype of {model!r}.")


def _move(node: LayerNode, other: LayerNode, name: str) -> _Move:
    own, others = node.memory, other.memory
    return _Move(own.store, own.offsets[name], others.store, others.offsets[name], node.arrays[name].size)


def _every_move(call: str, model: Any, other: Any) -> Iterator[_Move]:
    require_alike(call, "other", model, other)
    for node, source in zip(
        *([node for node in each._architecture.nodes if node.arrays] for each in (model, other)), strict=True
    ):
        yield from (_move(node, source, name) for name in node.arrays)


def _selected_moves(call: str, model: Any, other: Any, select: Selection) -> Iterator[_Move]:
    """The n-th that it selects here follows the n-th there. If it picks another number there, they go by name."""
    own, others = model.parameters(), other.parameters()
    names = [name for name, flag in zip(own, SelectionFlags(own).flags(call, "select", select), strict=True) if flag]
    sources = [name for name, parameter in others.items() if select(parameter)]
    nodes, other_nodes = ({node.name: node for node in each._architecture.nodes} for each in (model, other))
    for name, source in zip(names, sources if len(sources) == len(names) else names, strict=True):
        (layer, _, key), (other_layer, _, other_key) = name.rpartition("."), source.rpartition(".")
        node, fits = nodes[layer], source in others and key == other_key and other.dtype == model.dtype
        if not fits or (node.kind, own[name]._shape) != (other_nodes[other_layer].kind, others[source]._shape):
            raise ValueError(
                f"{call}: other has nothing like {name}, {model.dtype} {own[name]._shape}. It is {other!r}."
            )
        yield _move(node, other_nodes[other_layer], key)
        if all(f"{layer}.{each}" in names for each in node.parameter_shapes):
            yield from (_move(node, other_nodes[other_layer], constant) for constant in node.constant_shapes)


def _joined(moves: Sequence[_Move]) -> list[_Move]:
    """Each number moves once, though several members share it. Adjoining ones move together."""
    firsts = {(id(move.target), move.own): move for move in reversed(moves)}
    joined: list[_Move] = []
    for _, move in sorted(firsts.items()):
        last = joined[-1] if joined else None
        if last and move[:4] == (last.target, last.own + last.size, last.source, last.others + last.size):
            joined[-1] = last._replace(size=last.size + move.size)
        else:
            joined.append(move)
    return joined


class _CopyFrom:
    """A `copy_from` between two sets of models."""

    def __init__(self, call: str, moves: Sequence[_Move]) -> None:
        self._call, self._moves, self._native = call, moves, core.ParameterCopy(moves)

    def _state_locks(self) -> list[core.Store]:
        return [move.target for move in self._moves]

    def _emit(self, trace: Trace, tau: Any) -> None:
        for move in self._moves:
            trace.use(move.target)
            trace.use(move.source)
            if (move.target, move.own) != (move.source, move.others):
                trace.overwrite(move.target.values[move.own : move.own + move.size])
        trace.effect("copy_from", [float64_value(trace, tau)], ranges=self._native)

    @traced_as(_emit)
    def __call__(self, tau: Any) -> None:
        self._native.blend(self._call, tau)


class Copier:
    """Into some models. It remembers the moves for each source, since a target network is copied at every update."""

    def __init__(self, models: Sequence[Any]) -> None:
        self._models = [weakref.proxy(model) for model in models]
        self._known: weakref.WeakKeyDictionary[Any, dict[str, _CopyFrom]] = weakref.WeakKeyDictionary()

    def __call__(self, call: str, source: Any, others: Sequence[Any], tau: Any, select: Selection | None) -> None:
        """`others` are the source's models."""
        selector = None if select is None else as_selector(call, "select", select)
        known = self._known.setdefault(source, {}) if selector is None or selector._fixed else {}
        if (key := repr(selector)) not in known:
            moves: list[_Move] = []
            for pair in zip(self._models, others, strict=True):
                moves += _every_move(call, *pair) if selector is None else _selected_moves(call, *pair, selector)
            known[key] = _CopyFrom(call, _joined(moves))
        known[key](setting(call, "tau", tau, 0, 1))
