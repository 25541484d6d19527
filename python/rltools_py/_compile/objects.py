"""The types of rl-tools' whole objects, and of the classes in bindings/rl_tools/objects/ that hold them.

The build loads this module on its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .networks import NetworkType, SelectorTree, tensor_shape, type_policy
from .templates import NUMBER_TYPES, Template, UsersCode

OPTIMIZERS = {"adam": "Adam", "sgd": "SGD", "lamb": "Lamb"}

_OURS, _COMPONENTS = "rltools_py::components::objects::", "rl_tools::rl::components::"
_BATCH = "rl_tools::rl::environments::batch::"
_MODES = {
    "freeze": "rl_tools::nn::optimizers::mode::Freeze",
    "update": "rl_tools::nn::optimizers::mode::Update",
    "skip": "rl_tools::nn_models::backpropagation::mode::SkipParameterGradients",
}


class ObjectType(NamedTuple):
    cpp_type: str  # rl-tools' own
    holder: str
    header: str
    label: str
    users: UsersCode | None = None

    def template(self) -> Template:
        return Template(f"{_OURS}Object<{self.holder}>", f"objects/{self.header}", self.label, users=self.users)


def replay_buffer(dtype: str, observations: int, actions: int, capacity: int) -> ObjectType:
    sizes = f"{type_policy(dtype)}, size_t, {observations}, 0, false, {actions}, {capacity}"
    theirs = f"{_COMPONENTS}ReplayBuffer<{_COMPONENTS}replay_buffer::Specification<{sizes}>>"
    label = (
        f"rl-tools' {dtype} ReplayBuffer of {capacity} steps, with {observations} observations and {actions} actions"
    )
    return ObjectType(theirs, f"{_OURS}ReplayBuffer<{theirs}>", "replay_buffer.h", label)


def running_normalizer(dtype: str, dim: int, batch_size: int) -> ObjectType:
    specification = f"{_COMPONENTS}running_normalizer::Specification<{type_policy(dtype)}, size_t, {dim}>"
    theirs = f"{_COMPONENTS}RunningNormalizer<{specification}>"
    label = f"rl-tools' {dtype} RunningNormalizer for batches of {batch_size} x {dim}"
    return ObjectType(theirs, f"{_OURS}RunningNormalizer<{theirs}, {batch_size}>", "running_normalizer.h", label)


def _columns(network: NetworkType) -> str:
    return "".join(f", {_OURS}Columns<{each.start}, {each.stop - each.start}>" for each, _ in network.branches)


def model(network: NetworkType, steps: int, batch_size: int, optimizer: str) -> ObjectType:
    theirs, name = network.spelled(steps, batch_size, "SGD" if optimizer == "sgd" else "Adam"), OPTIMIZERS[optimizer]
    inputs = tensor_shape(steps, batch_size, *network.input_shape) + _columns(network)
    holder = f"{_OURS}Model<{theirs}, {_OURS}{name}<{NUMBER_TYPES[network.dtype]}>, {inputs}>"
    return ObjectType(
        theirs, holder, "model.h", f"rl-tools' {network.dtype} model with {name}, for batches of {batch_size}"
    )


def selected(owner: ObjectType, network: NetworkType, argument: str, selector: SelectorTree) -> Template:
    """A model's `backward` with the argument "skip", or its `step` with "freeze" or "update"."""
    method = "backward" if argument == "skip" else "step"
    mode = f"{_MODES[argument]}<rl_tools::mode::Default<>, {network.selector(selector)}>"
    whole = f"{_OURS}Method<{owner.holder}, &{owner.holder}::{method}<{mode}>>"
    return Template(whole, "objects/model.h", f"a {method} with {argument}= for {owner.label}")


def built_in_environment(dtype: str, name: str) -> str:
    return f"rltools_py::components::{name}<{NUMBER_TYPES[dtype]}>"


class Environments(NamedTuple):
    cpp_type: str  # of one
    num_envs: int
    step_limit: int | None = None  # if it is not their own
    users: UsersCode | None = None


def on_policy_runner(environments: Environments, actor: NetworkType, steps: int) -> ObjectType:
    env, count, step_limit, users = environments
    network, number = actor.ungrouped().spelled(1, f"{count} * {env}::N_AGENTS"), NUMBER_TYPES[actor.dtype]
    batch = f"{_BATCH}Independent<{_BATCH}Specification<{env}, {count}>>"
    settings = f"{type_policy(actor.dtype)}, {batch}, {network}::State<>"
    if step_limit is not None:
        settings += f", {env}::Observation, {env}::ObservationPrivileged, {number}, {number}, {step_limit}"
    theirs = f"{_COMPONENTS}OnPolicyRunner<{_COMPONENTS}on_policy_runner::Specification<{settings}>>"
    holder = f"{_OURS}OnPolicyRunner<{theirs}, {steps}, {network}{_columns(actor)}>"
    label = f"rl-tools' {actor.dtype} OnPolicyRunner for {steps} steps of {count} environments"
    return ObjectType(theirs, holder, "on_policy_runner.h", label, users)


def dataset(runner: ObjectType, steps: int) -> str:
    home = f"{_COMPONENTS}on_policy_runner::"
    return f"{home}Dataset<{home}DatasetSpecification<{runner.cpp_type}::SPEC, {steps}>>"


def call(name: str, argument_types: Sequence[str], users: UsersCode) -> Template:
    """`name` has been checked to be a C++ name."""
    caller = f"""struct RltoolsPyCaller {{
    template <class... Arguments>
    static auto call(Arguments&... arguments) {{ return ::{name}(arguments...); }}
}};
"""
    whole = f"{_OURS}Call<{', '.join(['RltoolsPyCaller', *argument_types])}>"
    return Template(whole, "objects/call.h", f"a call of {name}", users=users, definitions=caller)
