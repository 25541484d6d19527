"""An environment of one's own, in NumPy."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices import residency
from rltools_py._native import core
from rltools_py._saving.component import saveable
from rltools_py._trace.trace import refuse_in_a_trace
from rltools_py._types import DTypeLike
from rltools_py.envs import _action_spaces
from rltools_py.envs._instances import Code
from rltools_py.envs._native import NativeEnv
from rltools_py.envs._probing import Probe
from rltools_py.envs._recipes import FunctionNames
from rltools_py.envs._recipes import Recipe as Recipe  # pickles name it by this module
from rltools_py.envs._states import Structure
from rltools_py.envs._traced import Functions, Programs, Traces

# By recipe and dtype. Copies of an environment share them, since its functions' arrays may have changed meanwhile.
_TRACES: "weakref.WeakKeyDictionary[Any, dict[str, Traces]]" = weakref.WeakKeyDictionary()


@saveable
class Functional(NativeEnv):
    """An environment of NumPy functions on batches. They are traced as by `jit`, and then run natively.

    The states are one array, `[count, width]`, or a nested dict of arrays of `[count, ...]`. Floats are converted to
    `dtype`, and so is the one array. In a dict, integers and bools keep their dtype, and so do observations of uint8 or
    bool.

    Each row of a result must follow from that row of the arguments. `random` is like `rlt.Random`, with a stream for
    each environment. `observe` and `privileged` get it too if they have a second parameter. The functions may read
    components, such as a `State` or a model, as they are at each step.

    A file holds the states, and `load` takes the functions from `env=`.

    Args:
        reset: `reset(random, count)` gives the states.
        step: `step(states, actions, random)` gives `(states, rewards, terminated)`, the last two `[count]`. It may
            write into the states.
        action_space: A number of choices, for integer actions of `[count]`. Or `(low, high)`, for actions of
            `[count, width]`, which are clipped to that. Or `Choices`, or one of Gymnasium's spaces.
        num_envs: How many environments step at once.
        observe: `observe(states)` gives the observations, `[count, ...]`. One array of states is by default its own
            observation.
        privileged: `privileged(states)` gives what a critic sees, `[count, ...]`.
        mask: `mask(states)` gives the legal actions, `[count, choices]`.
        infos: `infos(states)` gives a dict of `[count]` arrays, which are read at an episode's last step.
        render: `render(state)` gives a picture of one environment, in plain Python: uint8, `[height, width, 3]`.
        num_agents: With several, observations, masks, actions and rewards have an axis for them after the first. An
            episode ends for all at once.
        step_limit: An episode is truncated after that many steps.
        seed: Sets its random numbers. With None, they differ from run to run.
        dtype: "float32" or "float64".
    """

    _computes_in: np.dtype[Any] | None = None  # if not in its own dtype
    _recipe: Any  # what `load` takes from the environment that it is given

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        action_space: Any,
        num_envs: int,
        *,
        observe: Callable[..., Any] | None = None,
        privileged: Callable[..., Any] | None = None,
        mask: Callable[..., Any] | None = None,
        infos: Callable[..., Any] | None = None,
        render: Callable[..., Any] | None = None,
        num_agents: int = 1,
        step_limit: int | None = None,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        agents = _checks.width(type(self).__name__, "num_agents", num_agents)
        recipe = Recipe(reset, step, action_space, observe, privileged, mask, infos, render, agents)
        self._start(recipe, num_envs, dtype=dtype, seed=seed, step_limit=step_limit)

    def _start(self, recipe: Recipe, num_envs: int, **options: Any) -> None:
        call = type(self).__name__
        refuse_in_a_trace("Making an environment")
        space = _action_spaces.parsed(call, recipe.action_space)
        if recipe.mask is not None and not space.sizes:
            raise ValueError(f"{call}: mask was given, expected none for continuous actions.")
        if recipe.render is not None and not callable(recipe.render):
            raise _checks.wrong_type(call, "render", recipe.render, "a function")
        probe = Probe(call, recipe, space)
        if recipe.observe is None and (probe.structure.is_structured or recipe.agents):
            raise ValueError(f"{call}: observe is None, expected a function for a dict of states or several agents.")
        probe.check_the_others()
        names = FunctionNames("reset", "step", "step", "step" if recipe.observe is None else "observe")
        self._start_traced(recipe, Functions(call, recipe, space, probe.structure, names, self._computes_in))
        NativeEnv.__init__(self, num_envs, **options)

    def _start_traced(self, recipe: Any, functions: Functions) -> None:
        self._recipe, self._functions, self._action_space = recipe, functions, functions.space
        self._columns, self._traces = functions.recipe.num_agents, _TRACES.setdefault(recipe, {})

    def _traces_for(self, dtype: np.dtype[Any]) -> Traces:
        if dtype.name not in self._traces:
            structure: Structure = copy.copy(self._functions.structure)
            structure.leaves = dict(structure.leaves)
            self._traces[dtype.name] = Traces(self._functions._replace(structure=structure), dtype)
        return self._traces[dtype.name]

    def _code(self, dtype: np.dtype[Any], as_bytes: bool = False) -> Code:
        traces = self._traces_for(dtype)
        programs = traces.programs(as_bytes)
        shape = traces.observation_shape if len(traces.observation_shape) > 1 else ()
        return Code(programs.native.code, programs, traces.components, shape, traces.byte_dtype, traces.info_dtypes)

    def _state_arrays(self) -> dict[str, Array]:
        traces = self._traces_for(self._dtype)
        return traces.structure.views(self._native.part(core.Part.STATES), traces.stored, traces.floats)

    @property
    def state(self) -> Any:
        """Views of the states, each `[num_envs, ...]`, in the structure that `reset` gives."""
        views = {path: residency.current_view(view) for path, view in self._state_arrays().items()}
        return self._traces_for(self._dtype).structure.tree(views, self.num_envs)

    def _frame(self, index: int, observation: Array) -> Array:
        render, traces = self._functions.recipe.render, self._traces_for(self._dtype)
        if render is None:
            return super()._frame(index, observation)
        with residency.host_locks("render", [], [self._native]):
            own = {path: view[index].copy() for path, view in self._state_arrays().items()}
        return render(traces.structure.tree(own, 1))

    def _features(self) -> dict[str, str]:
        if self._traces_for(self._dtype).simulates:
            return {"environments on the host": f"envs.{self._name} with Physics"}
        return {"envs.Functional": f"envs.{self._name}"}

    def _step_kind(self, dtype: np.dtype[Any]) -> Programs:
        return self._traces_for(dtype).programs(as_bytes=False)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"env": self._recipe, "env_kind": self._kind()}

    def _recipe_in(self, given: Any, kind: type) -> Any:
        recipe = getattr(given, "_recipe", given)
        if not isinstance(recipe, kind):
            raise ValueError(f"env is {given!r}, expected an envs.{type(self).__name__} with the same functions")
        return recipe

    def _construct(self, settings: dict[str, Any]) -> None:
        options = {name: value for name, value in settings.items() if name not in ("env", "env_kind")}
        self._start(self._recipe_in(settings["env"], Recipe), **options)
        if settings["env_kind"] != self._kind():
            raise ValueError(f"env is {self._kind()}, expected {settings['env_kind']}")

    def _kind(self) -> Any:
        traces, sizes = self._traces_for(self._dtype), self._action_space.sizes
        leaves = traces.structure.leaves
        states = (
            {path: str(leaves[path]) for path in traces.stored} if traces.structure.is_structured else leaves[""].size
        )
        actions = f"{', '.join(map(str, sizes))} choices" if sizes else f"{self.action_dim} actions"
        actions += f" for each of {self.num_agents} agents" if self.num_agents > 1 else ""
        return f"a {self._dtype} Functional of {states} states, {self.observation_dim} observations and {actions}"
