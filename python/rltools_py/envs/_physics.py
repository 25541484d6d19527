"""MuJoCo as a call on batches, in plain Python or in a trace."""

import copy
import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Port
from rltools_py._native import core
from rltools_py._trace.creation import array
from rltools_py._trace.operands import constant, python_float
from rltools_py._trace.trace import FLOAT64, PRECISE, Trace, active
from rltools_py._trace.tracer import Tracer
from rltools_py.envs import _mujoco_library as library
from rltools_py.envs import _varying
from rltools_py.envs._physics_data import STATE, Data, VariedArrays

FORCES, MOMENTA = ("cacc", "cfrc_int", "cfrc_ext"), ("subtree_linvel", "subtree_angmom")
_MOST_STEPS = 10_000  # in a call, which cannot be stopped within one simulation
_WORK_OF_A_JOINT = 2e4  # in a step


def _floats(x: Any) -> Any:
    return constant(active.trace, x).astype(float).cast(PRECISE) if active.trace else np.asarray(x, FLOAT64)


def _converted(x: Any, like: Array) -> Any:
    """Float64 rows in the shape and the kind of one simulation's array."""
    x = x.reshape(len(x), *like.shape)
    return (x if like.dtype.kind == "f" else x.astype(like.dtype)).copy()


class Physics:
    """MuJoCo on many simulations at once. It needs the `mujoco` extra.

    It works in a `Functional` environment, in any traced function, and in plain Python. Its methods give data whose
    arrays are those of `MjData`, each `[count, ...]`.

    The state and the inputs can be written: `qpos`, `qvel`, `act`, `ctrl`, `qfrc_applied`, `xfrc_applied`, `mocap_pos`,
    `mocap_quat` and `eq_active`. So can the arrays of `data.model`. Any array of a fixed size can be read. In a trace,
    only those that are read cost anything. Floats, and what is computed from them, stay float64 until a model takes
    them.

    A simulation that goes unstable keeps the state that it had before that call, and its `data.unstable` stays true.

    Args:
        model: The path of an MJCF file, or an `MjModel`.
        vary: Names of the model's arrays, such as "body_mass", that each simulation has for itself, in `data.model`.
    """

    def __init__(self, model: Any, *, vary: Sequence[str] = ()) -> None:
        self._mujoco = mujoco = library.package("Physics")
        is_made = isinstance(model, mujoco.MjModel)
        self._model = model if is_made else library.load("Physics", _checks.path("Physics", "model", model))
        if not self._model.nv:
            raise ValueError("Physics: the model has no joint, expected something that can move.")
        library.require_whole_state("Physics", mujoco, self._model)
        self._vary = _varying.checked_names("Physics", self._model, vary)

    @property
    def model(self) -> Any:
        """The `MjModel`, which has the names. Make any edits to it before the first `start`."""
        return self._model

    def _new_data(self, model: Any) -> Any:
        with library.without_a_log(self._mujoco):
            return self._mujoco.MjData(model)

    @functools.cached_property
    def _blank(self) -> dict[str, Array]:
        """The arrays of new data: the state's, and then the fields."""
        data = self._new_data(self._model)
        fields = {name: x for name, x in library.arrays_of(data).items() if name not in (*STATE, "plugin_data")}
        return {name: np.array(getattr(data, name)) for name in STATE} | copy.deepcopy(fields)

    @property
    def _state_size(self) -> int:
        return sum(self._blank[name].size for name in STATE)

    @property
    def _fields(self) -> list[str]:
        return list(self._blank)[len(STATE) :]

    @functools.cached_property
    def _derived(self) -> _varying.Derived:
        return _varying.Derived(self._mujoco, self._model, self._vary)

    @functools.cached_property
    def _constants(self) -> Array:
        """Of the model as it is: see rl/mujoco.h."""
        arrays = [*(getattr(self._model, name) for name in self._vary), *self._derived.arrays(self._model)]
        joined = b"".join(x.tobytes() for x in arrays)
        return np.frombuffer(joined + bytes(-len(joined) % 8), np.float64)

    @functools.cached_property
    def _native(self) -> core.Mujoco:
        """With a slot for each thread. Only a model that varies is copied for it."""
        mujoco, model, kept, slots = self._mujoco, self._model, [], []
        library.require_whole_state("Physics", mujoco, model)
        for _ in range(max(os.cpu_count() or 1, core.threads())):
            own = copy.copy(model) if self._vary else model
            data, varied = self._new_data(own), [getattr(own, name) for name in self._vary]
            fields = [getattr(data, name) for name in self._fields]
            slots.append((own._address, data._address, varied, self._derived.arrays(own), fields))
            kept.append((own, data))
        try:
            native = core.Mujoco(
                library.library_path(mujoco),
                slots,
                fields=[(self._blank[name].tobytes(), name in FORCES, name in MOMENTA) for name in self._fields],
                state_size=self._state_size,
                moving_size=1 + model.nq + model.nv,
                signature=int(mujoco.mjtState.mjSTATE_INTEGRATION),
                step_work=_WORK_OF_A_JOINT * model.nv,
            )
        except ValueError as error:
            raise library.unfit("Physics", str(error)) from None
        vars(native)["_kept"] = kept
        return native

    def _key_index(self, call: str, keyframe: str | int) -> int:
        names = [self._model.key(index).name for index in range(self._model.nkey)]
        if isinstance(keyframe, str) and keyframe and keyframe in names:
            return names.index(keyframe)
        if isinstance(keyframe, int | np.integer) and 0 <= keyframe < len(names):
            return int(keyframe)
        raise _checks.wrong_value(call, "keyframe", keyframe, f"None, or a name or an index of the model's {names}")

    def start(self, count: int, keyframe: str | int | None = None) -> Data:
        """Starts simulations, as `mj_resetData` does. Nothing is derived yet: `forward` does that.

        Args:
            count: How many.
            keyframe: The name or index of a keyframe to start from.

        Returns:
            New data.
        """
        count, arrays = _checks.size("Physics.start", "count", count), dict(self._blank)
        if keyframe is not None:
            data = self._new_data(self._model)
            self._mujoco.mj_resetDataKeyframe(self._model, data, self._key_index("Physics.start", keyframe))
            arrays |= {name: np.array(getattr(data, name)) for name in STATE}
        arrays |= {"unstable": np.array(False), "_constants": self._constants}
        _checks.fits_in_memory("Physics.start", count * sum(x.nbytes for x in arrays.values()))

        def repeated(x: Array) -> Any:
            rows = np.repeat(x[None], count, 0)
            return array(rows.view(PRECISE) if x.dtype == FLOAT64 else rows) if active.trace else rows

        model = VariedArrays(**{name: repeated(getattr(self._model, name)) for name in self._vary})
        return Data(**{name: repeated(x) for name, x in arrays.items()}, model=model)

    def step(self, data: Data, steps: int = 1) -> Data:
        """Runs `mj_step`. As there, `xpos` and the sensors are from before the last integration.

        Args:
            data: From `start`, `forward` or an earlier step, with its `ctrl` set.
            steps: How many of MuJoCo's steps to take.

        Returns:
            New data.
        """
        return self._simulate("Physics.step", data, _checks.size("Physics.step", "steps", steps, high=_MOST_STEPS))

    def forward(self, data: Data) -> Data:
        """Runs `mj_forward`, so that `xpos`, the sensors and all else follow from the state.

        Args:
            data: From `start` or `step`.

        Returns:
            New data.
        """
        return self._simulate("Physics.forward", data, 0)

    def _rows(self, call: str, holder: Any, likes: dict[str, Array], count: int) -> Any:
        """Those of its arrays, side by side."""
        parts = []
        for name, like in likes.items():
            given, shape = getattr(holder, name), (count, *like.shape)
            if np.shape(given) != shape and like.size:
                raise ValueError(f"{call}: {name} has shape {np.shape(given)}, expected {shape}.")
            parts += [_floats(given).reshape(count, -1)] if like.size else []
        return np.concatenate(parts, -1)

    def _from_state(self, rows: Any) -> dict[str, Any]:
        """The arrays in rows of MuJoCo's integration state."""
        ends = np.cumsum([self._blank[name].size for name in STATE]).tolist()
        parts = zip(STATE, [0, *ends], ends, strict=False)
        return {name: _converted(rows[:, first:end], self._blank[name]) for name, first, end in parts}

    def _state(self, call: str, data: Data) -> Any:
        return self._rows(call, data, {name: self._blank[name] for name in STATE}, len(data.qpos))

    def _simulate(self, call: str, data: Data, steps: int, advice: str = "") -> Data:
        """With `advice`, an instability is an error that gives it."""
        if not isinstance(data, Data):
            raise _checks.wrong_type(call, "data", data, "what Physics.start gives")
        if odd := vars(data).keys() - {*self._blank, "unstable", "model", "_constants"}:
            raise ValueError(f"{call}: data has {sorted(odd)}, which is no array of this model's MjData.")
        count, varied = len(data.qpos), {name: getattr(self._model, name) for name in self._vary}
        inputs = [self._state(call, data), self._rows(call, data, {"unstable": np.zeros(())}, count)]
        if varied:
            inputs += [self._rows(call, data.model, varied, count)]
            inputs += [self._rows(call, data, {"_constants": self._constants}, count)]
        run = self._emit if active.trace else self._run
        state, unstable, *results = run(call, inputs, steps, advice)
        constants = results.pop(0) if varied else np.zeros((count, 0))
        fields = {name: _converted(x, self._blank[name]) for name, x in zip(self._fields, results, strict=True)}
        model = VariedArrays(**{name: _floats(getattr(data.model, name)).copy() for name in varied})
        return Data(
            **self._from_state(state), **fields, unstable=unstable[:, 0] != 0, _constants=constants, model=model
        )

    def _widths(self) -> list[int]:
        """Of the op's outputs."""
        first = [self._state_size, 1, *([self._constants.size] if self._vary else [])]
        return [*first, *(self._blank[name].size for name in self._fields)]

    def _emit_op(self, trace: Trace, inputs: list[int], steps: int, advice: str) -> range:
        trace.use(self._native)
        return trace.emit("mujoco", inputs, len(self._widths()), physics=self._native, advice=advice, usual_steps=steps)

    def _emit(self, call: str, inputs: list[Tracer], steps: int, advice: str) -> list[Any]:
        trace, count = inputs[0].trace, len(inputs[0])
        values = [python_float(trace, float(steps)).value, *(x.with_rows((0,)).value for x in inputs)]
        outputs = zip(self._emit_op(trace, values, max(steps, 1), advice), self._widths(), strict=True)
        return [Tracer(trace, value, (count, width), (0,), "f", PRECISE) for value, width in outputs]

    def _run(self, call: str, inputs: list[Array], steps: int, advice: str) -> list[Any]:
        programs = vars(self).setdefault("_programs", {})
        if advice not in programs:
            trace = Trace(FLOAT64)
            number, rows = trace.input(None, 1, 1), [trace.input(None, core.ANY_ROWS, x.shape[1]) for x in inputs]
            outputs = self._emit_op(trace, [number, *rows], 4, advice)
            given = [*(Port(x, core.Form.VECTORS) for x in rows), Port(number, core.Form.NUMBER, bounds=(0, math.inf))]
            programs[advice] = trace.compile(CPU, given, [Port(x, core.Form.VECTORS) for x in outputs])
        return list(programs[advice].run(call, [*inputs, float(steps)]))

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Physics, vary=self._vary), (self._model,)

    def __repr__(self) -> str:
        return f"Physics(nq={self._model.nq}, nu={self._model.nu}, vary={self._vary})"
