"""An environment's functions as the two programs of rl/traced_environments.h."""

import math
from typing import Any, NamedTuple

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._native import core
from rltools_py._random import Random
from rltools_py._trace.broadcasting import broadcast, in_float64
from rltools_py._trace.mapped import MappedTrace
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import BOOL, FLOAT64, UINT8
from rltools_py._trace.tracer import Shape, Tracer
from rltools_py.envs._action_spaces import ActionSpace
from rltools_py.envs._recipes import FunctionNames, Recipe, ResultChecks
from rltools_py.envs._states import Structure

_MOST_CHECKED = 256  # of a leaf's floats after each step. Of more, only those that it wrote are checked, if it can tell


class OwnRandom(Random):
    """A traced function's argument `random`: each environment draws from its own stream."""

    def __init__(self, trace: MappedTrace) -> None:
        self._trace, self._keys = trace, trace.keys()

    def _draw(self, shape: Shape, normal: bool = True) -> Any:
        _checks.width("random", "the number of draws", math.prod(shape))
        first: Any = self._trace.uniform(self._keys, shape, None)
        if not normal:
            return first
        return np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * self._draw(shape, normal=False))

    def _below(self, call: str, spans: Any, shape: Shape) -> Any:
        if not isinstance(spans, Tracer) and not ((spans > 0) & (spans <= 2**24)).all():
            raise _checks.wrong_value(call, "high - low", spans.tolist(), "from 1 to 2**24")
        shares = self._trace.uniform(self._keys, shape, FLOAT64)
        drawn = in_float64("floor", in_float64("multiply", shares, constant(self._trace, spans)))
        return Tracer(self._trace, drawn.value, shape, (), "i", FLOAT64)


class Functions(NamedTuple):
    """All that is traced. `call` and `names` are for errors."""

    call: str
    recipe: Recipe
    space: ActionSpace
    structure: Structure
    names: FunctionNames
    computes_in: np.dtype[Any] | None  # if not in the environment's dtype


class Programs(NamedTuple):
    reset: core.Program
    step: core.Program
    layout: dict[str, Any]  # the fields of TracedType::Layout
    bounds: tuple[Array, Array]  # of an agent's action
    names: FunctionNames
    native: core.TracedType


class _Half:
    """The trace of `reset` or of `step`, up to what is observed after it. Its results are values in every row."""

    def __init__(self, functions: Functions, dtype: np.dtype[Any]) -> None:
        self._functions, self._dtype, self._structure = functions, dtype, functions.structure
        self.trace = MappedTrace(functions.computes_in or dtype, keeps_dtypes=self._structure.is_structured)
        self._results = ResultChecks(functions.call, functions.recipe, sum(functions.space.sizes), 1)
        self.random = OwnRandom(self.trace)
        self.leaves: dict[str, int] = {}

    def _floats(self, x: Any, dtype: np.dtype[Any]) -> int:
        return self.trace.in_every_row(constant(self.trace, x).astype(float).promoted().cast(dtype).value)

    def _states(self, tracers: dict[str, Tracer]) -> Any:
        return self._structure.tree({path: x.as_new_array() for path, x in tracers.items()}, 1)

    def _observe(self, states: dict[str, Tracer]) -> None:
        trace, recipe, self.others = self.trace, self._functions.recipe, list[int]()
        for name in recipe.observers():
            trace.function = self._functions.names.observe if name == "observe" else name
            given = self._results.of_observer(name, recipe.observed(name, self._states(states), self.random))
            x = constant(trace, given)
            if name == "observe":
                is_bytes = self._structure.is_structured and x.dtype in (BOOL, UINT8)
                self.shape, self.byte_dtype = x.shape[1 + len(recipe.agents) :], x.dtype if is_bytes else None
                self._observations = {False: self._floats(x, self._dtype)}
                self._observations |= {True: trace.in_every_row(x.cast(x.dtype).value)} if is_bytes else {}
            elif name == "mask":
                self.others.append(trace.in_every_row(x.astype(bool).cast(BOOL).value))
            else:
                self.others.append(self._floats(x, self._dtype))

    def observed(self, as_bytes: bool) -> list[int]:
        return [self._observations[as_bytes], *self.others]

    def _keep(self, tracers: dict[str, Tracer]) -> dict[str, Tracer]:
        """Returns them as they will be read again: floats are rounded to the dtype that they are stored in."""
        leaves, trace = self._structure.leaves, self.trace
        stored = {path: leaves[path].stored(x) for path, x in tracers.items()}
        self.leaves |= {path: trace.in_every_row(value) for path, value in stored.items()}
        rounded = [path for path in tracers if leaves[path].dtype.kind == "f"]
        return tracers | {path: leaves[path].loaded(trace, stored[path]) for path in rounded}


class _ResetTrace(_Half):
    def __init__(self, functions: Functions, dtype: np.dtype[Any]) -> None:
        super().__init__(functions, dtype)
        with self.trace.tracing():
            self.trace.function = functions.names.reset
            states = self._structure.traced("reset", self.trace, functions.recipe.reset(self.random, 1))
            self._observe(self._keep(states))


class _StepTrace(_Half):
    """Its `leaves` are those that it changes."""

    def __init__(self, functions: Functions, dtype: np.dtype[Any]) -> None:
        super().__init__(functions, dtype)
        trace, structure, recipe = self.trace, self._structure, functions.recipe
        with trace.tracing():
            trace.function = functions.names.step
            self.inputs = {path: trace.input(x.storage, 1, x.size) for path, x in structure.leaves.items() if x.size}
            before = {path: structure.leaves[path].loaded(trace, value) for path, value in self.inputs.items()}
            given = recipe.step(self._states(before), self._actions(), self.random)
            states, rewards, terminated = self._results.of_step(given)
            after = structure.traced("step", trace, states)
            changed = {p: x for p, x in after.items() if x.value != before[p].value or not structure.is_structured}
            after |= self._keep(changed)
            self.written = {path: self._written_cells(path) for path in changed}
            ended = self._for_each_agent(constant(trace, terminated).astype(bool)[:, None])
            self.outcome = [self._floats(rewards, dtype), self._floats(ended, dtype)]
            self._observe(after)
            self._gather_infos(after)

    def _actions(self) -> Any:
        space = self._functions.space
        given = self.trace.argument((*self._functions.recipe.agents, *space.shape), self._dtype)
        self.actions = given.value
        if not space.sizes:
            return given.promoted().as_new_array()
        chosen = Tracer(self.trace, given.cast(FLOAT64).value, given.shape, (), "i", FLOAT64)
        return (chosen + space.start if space.start.any() else chosen).as_new_array()

    def _for_each_agent(self, x: Tracer) -> Tracer:
        """From `[1, width]`."""
        agents = self._functions.recipe.num_agents
        return x if agents == 1 else broadcast(x[:, None], (1, agents, x.shape[1]))

    def _gather_infos(self, states: dict[str, Tracer]) -> None:
        function, self.trace.function = self._functions.recipe.infos, "infos"
        given = {} if function is None else self._results.of_infos(function(self._states(states)))
        tracers = [constant(self.trace, x) for x in given.values()]
        self.info_dtypes = {name: self._dtype if x.dtype.kind == "f" else x.dtype for name, x in given.items()}
        self.infos: list[int] = []
        if tracers:
            columns = [self._floats(x, FLOAT64) if x.kind == "f" else x.cast(FLOAT64).value for x in tracers]
            joined = Tracer(self.trace, self.trace.emit("join", columns)[0], (1, len(columns)), (), "f", FLOAT64)
            self.infos = [self.trace.in_every_row(self._for_each_agent(joined).value)]

    def _written_cells(self, path: str) -> int | None:
        """Those of a large leaf of floats, if indexed writes alone have changed it."""
        leaf = self._structure.leaves[path]
        if leaf.dtype.kind != "f" or leaf.size <= _MOST_CHECKED:
            return None
        writes = {op.outputs[0]: op for op in self.trace.scope.ops if op.name == "write_cells"}
        value, cells = self.leaves[path], list[int]()
        while op := writes.get(value):
            cells += self.trace.emit("read_cells", [self.leaves[path], *op.inputs[2:]], **op.attributes)
            value = op.inputs[0]
        return self.trace.emit("join", cells)[0] if value == self.inputs[path] and cells else None


class Traces:
    """Both halves, for one dtype. `stored` lists the leaves that the state has, in their order in memory."""

    def __init__(self, functions: Functions, dtype: np.dtype[Any]) -> None:
        self._functions, self._dtype, structure = functions, dtype, functions.structure
        signature = None
        while signature != structure.signature():
            signature = structure.signature()
            self._reset, self._step = reset, step = _ResetTrace(functions, dtype), _StepTrace(functions, dtype)
        if (reset.shape, reset.byte_dtype) != (step.shape, step.byte_dtype):
            raise ValueError(f"{functions.call}: observe gives other shapes or dtypes after a step than after a reset.")
        self.structure, self.floats = structure, step.trace.dtype
        self.observation_shape, self.byte_dtype, self.info_dtypes = step.shape, step.byte_dtype, step.info_dtypes
        self.components = list({id(each): each for each in reset.trace.components + step.trace.components}.values())
        self.stored = structure.in_memory(self._kept_leaves(), self.floats)
        self._programs: dict[bool, Programs] = {}

    def _kept_leaves(self) -> set[str]:
        step, kept = self._step, self._step.inputs.keys() - self.structure.derived
        while True:
            changed = [value for path, value in step.leaves.items() if path in kept]
            needed = step.trace.needed_for([*changed, *step.outcome, *step.observed(False), *step.infos])
            read = {path for path, value in step.inputs.items() if value in needed}
            if read <= kept:
                return kept
            kept |= read

    @property
    def simulates(self) -> bool:
        """Whether its functions call MuJoCo."""
        return any(op.name == "mujoco" for half in (self._reset, self._step) for op in half.trace.scope.ops)

    def programs(self, as_bytes: bool) -> Programs:
        if as_bytes not in self._programs:
            self._programs[as_bytes] = self._compiled(as_bytes)
        return self._programs[as_bytes]

    def _compiled(self, as_bytes: bool) -> Programs:
        reset, step, (_, recipe, space, _, names, _) = self._reset, self._step, self._functions
        changed = [path for path in self.stored if path in step.leaves]
        outputs = [*(step.leaves[path] for path in changed), *step.outcome, *step.observed(as_bytes), *step.infos]
        checked = list(range(len(changed)))
        for index, path in enumerate(changed):
            if (cells := step.written[path]) is not None:
                checked[index] = len(outputs)
                outputs.append(cells)
        first = [*(reset.leaves[path] for path in self.stored), *reset.observed(as_bytes)]
        inputs = [*(step.inputs[path] for path in self.stored), step.actions, step.random._keys]
        programs = reset.trace.program([reset.random._keys], first), step.trace.program(inputs, outputs)
        low, high = space.low.astype(self._dtype), space.high.astype(self._dtype)
        layout: dict[str, Any] = dict(
            leaves=len(self.stored),
            agents=recipe.num_agents,
            changed=[self.stored.index(path) for path in changed],
            checked=checked,
            has_privileged=recipe.privileged is not None,
            has_infos=bool(step.infos),
            masked_choices=() if recipe.mask is None else space.sizes,
            step_draws=step.trace.drawn > 0,
            is_live=bool(self.components),
            low=low.tolist(),
            high=high.tolist(),
            **names._asdict(),
        )
        return Programs(*programs, layout, (low, high), names, core.TracedType(*programs, core.TracedLayout(**layout)))
