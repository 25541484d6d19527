"""rl-tools' networks and selectors as C++ types. The build loads this module on its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .templates import NUMBER_TYPES

# Ours that rl-tools has, with its names for them.
THEIR_ACTIVATIONS = {name: name.upper() for name in ("identity", "relu", "tanh", "fast_tanh", "sigmoid")}
THEIR_ACTIVATIONS["rl_tools_gelu"] = "GELU"
# An operator and its operands: ("all",), ("only", *groups), ("role", role), ("category", category), ("not", one),
# ("any", one, other) or ("every", one, other).
SelectorTree = tuple[Any, ...]

_NN, _MODELS = "rl_tools::nn::", "rl_tools::nn_models::"


class LayerType(NamedTuple):
    kind: str
    width: int = 0  # its outputs or channels
    activation: str = "identity"
    role: str = "normal"
    groups: tuple[str, ...] = ()
    window: tuple[int, ...] = ()  # the kernel, the stride and perhaps the padding, each down and across


class NetworkType(NamedTuple):
    """`branches` come before the `chain`, each with its columns of the input. Images have their channels last."""

    dtype: str
    input_shape: tuple[int, ...]
    chain: Sequence[LayerType]
    branches: Sequence[tuple[slice, Sequence[LayerType]]] = ()

    def tags(self) -> dict[str, int]:
        """A number for each group, in the order in which they first come."""
        layers = [*(layer for _, chain in self.branches for layer in chain), *self.chain]
        names = dict.fromkeys(name for layer in layers for name in layer.groups if name != "default")
        return {name: number for number, name in enumerate(names)}

    def ungrouped(self) -> "NetworkType":
        """The same without groups and roles, which only training needs."""

        def plain(chain: Sequence[LayerType]) -> list[LayerType]:
            return [layer._replace(role="normal", groups=()) for layer in chain]

        return self._replace(chain=plain(self.chain), branches=[(c, plain(chain)) for c, chain in self.branches])

    def _module(self, chain: Sequence[LayerType]) -> str:
        types, tags = [], self.tags()
        for layer in chain:
            spelled = _layer(self.dtype, layer)
            for name in reversed([name for name in layer.groups if name in tags]):
                spelled = f"{_MODELS}Group<{_tag(tags[name])}, {spelled}>"
            types.append(spelled)
        return f"{_MODELS}sequential::Module<{', '.join(types)}>" if types else "void"

    def spelled(self, steps: int, rows: int | str, parameters: str | None = None) -> str:
        """For batches of `[steps, rows]`. With the kind of its `parameters`, "Adam" or "SGD", it can be trained."""
        capability = f"{_NN}capability::" + (f"Gradient<{_NN}parameters::{parameters}>" if parameters else "Forward<>")
        last = self._module(self.chain)
        if not self.branches:
            return f"{_MODELS}sequential::Build<{capability}, {last}, {tensor_shape(steps, rows, *self.input_shape)}>"
        branches = (
            f"{_MODELS}parallel::Branch<{self._module(chain)}, {tensor_shape(steps, rows, part.stop - part.start)}>"
            for part, chain in self.branches
        )
        return f"{_MODELS}parallel::Build<{capability}, {last}, {', '.join(branches)}>"

    def selector(self, tree: SelectorTree) -> str:
        operator, *operands = tree
        if operator == "all":
            return f"{_NN}group::All"
        if operator == "only":
            tags = {name: _tag(number) for name, number in self.tags().items()} | {"default": f"{_NN}group::Default"}
            return f"{_NN}group::Only<{', '.join(sorted({tags[name] for name in operands}))}>"
        if operator == "role":
            return f"{_NN}group::ParameterGroup<{_role(*operands)}>"
        if operator == "category":
            if operands[0] not in ("weights", "biases"):  # no layer has another
                return self.selector(("only",))
            return f"{_NN}group::Category<{_NN}parameters::categories::{operands[0].title()}>"
        return f"{_NN}group::{operator.title()}<{', '.join(map(self.selector, operands))}>"


def type_policy(dtype: str) -> str:
    return f"rl_tools::numeric_types::Policy<{NUMBER_TYPES[dtype]}>"


def tensor_shape(*sizes: int | str) -> str:
    return f"rl_tools::tensor::Shape<size_t, {', '.join(map(str, sizes))}>"


def _tag(number: int) -> str:
    return f"rltools_py::components::Tag<{number}>"


def _role(role: str) -> str:
    return f"{_NN}parameters::groups::{role.title()}"


def _layer(dtype: str, layer: LayerType) -> str:
    home, types = f"{_NN}layers::{layer.kind}::", f"{type_policy(dtype)}, size_t"
    activation = f"{_NN}activation_functions::{THEIR_ACTIVATIONS[layer.activation]}"
    initializer, role = f"{home}DefaultInitializer<{types}>", _role(layer.role)
    by_kind: dict[str, Sequence[object]] = {
        "dense": [layer.width, activation, initializer, role],
        "conv2d": [layer.width, *layer.window, activation, f"{home}Normalization::NONE", initializer, role],
        "gru": [layer.width, role, str(layer.activation == "fast_tanh").lower()],
        "max_pool2d": layer.window,
    }
    settings = "".join(f", {each}" for each in by_kind.get(layer.kind, ()))
    return f"{home}BindConfiguration<{home}Configuration<{types}{settings}>>"
