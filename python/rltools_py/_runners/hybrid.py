"""A policy's model on another device, for `collect_hybrid`."""

import abc
import contextlib
import sys
from collections.abc import Callable
from typing import Any

from rltools_py import _devices
from rltools_py._checks import Array
from rltools_py._devices import array, residency
from rltools_py._devices.interface import Accelerator, AcceleratorProgram, Port
from rltools_py._errors import DeviceError
from rltools_py._native import core
from rltools_py._runners.collection import Loop
from rltools_py._trace.trace import Trace
from rltools_py.envs._native import NativeSource
from rltools_py.nn._backends import Backend, NativeBackend, TorchBackend

CALL = "OnPolicyRunner.collect_hybrid"
# Called once a collect: it sends the weights, and returns the model as a function, or None for the policy's own.
ModelOnDevice = Callable[[], Callable[[Array], Any] | None]
# With fewer environments, a second trip costs more than the overlap saves.
_LEAST_HALF, _TILE = 512, 16


def parse(device: object) -> tuple[str, int | None]:
    return _devices.parse(CALL, device, ("mps", "xpu"))


class Halves(abc.ABC):
    """A model that reads `observations` and writes `outputs`, for each half of the environments in one trip.

    The collector steps one half on all threads while the device has the other: see Remote in bindings/rl/collector.h.
    Gymnasium's environments step all at once, and so it is a plain function to them.
    """

    observations: Array
    outputs: Array

    def __init__(self, loop: Loop) -> None:
        spec, arrays = loop.source.spec, loop.arrays
        half, rows = spec.num_envs // 2 // _TILE * _TILE, spec.num_envs * spec.num_agents
        can_split = isinstance(loop.source, NativeSource) and loop.source.columns == 1
        self.first_half = half if can_split and half >= _LEAST_HALF else 0
        middle = self.first_half * spec.num_agents
        self._rows = {index: part for index, part in enumerate((slice(middle), slice(middle, rows))) if part.stop}
        self._layouts = [
            ((rows, arrays[name].shape[-1]), arrays[name].dtype) for name in ("observations", "action_means")
        ]

    @abc.abstractmethod
    def send(self, half: int) -> None: ...

    @abc.abstractmethod
    def wait(self, half: int) -> None: ...

    def __call__(self, rows: Array) -> Array:
        self.observations[...] = rows
        self.send(1)
        self.wait(1)
        return self.outputs


class _NativeHalves(Halves):
    """Its kernels read and write pinned memory, with no call to copy."""

    def __init__(self, backend: NativeBackend, loop: Loop, device: Accelerator) -> None:
        super().__init__(loop)
        self._device, self._model, self._buffers = device, backend.model, None
        (self.observations, self._inputs), (self.outputs, self._results) = (
            array.pinned(device, *x) for x in self._layouts
        )
        self._events = {half: device.event() for half in self._rows}

    def _compiled(self, rows: slice) -> AcceleratorProgram:
        architecture, trace = self._model._architecture, Trace(self._model.dtype)
        architecture.use(trace)
        x = architecture.declare_inputs(trace, 1, self.observations.dtype).x
        outputs, _ = architecture.emit(x, None, None)
        inputs, results = [Port(x.value, array=self._inputs[rows])], [Port(outputs.value, array=self._results[rows])]
        return trace.compile(self._device, inputs, results, CALL, rows=len(self._inputs[rows]), steps=1, borrows=True)

    def ready(self) -> "_NativeHalves":
        now: Any = [*map(residency.buffers_of, self._model._locks)]
        if now != self._buffers:
            self._programs, self._buffers = {half: self._compiled(rows) for half, rows in self._rows.items()}, now
        elif not all(now):
            with core.Locks(CALL, [], self._model._locks):
                for program in self._programs.values():
                    program.refresh()
        return self

    def send(self, half: int) -> None:
        self._programs[half].run(CALL, ())
        self._events[half].mark()

    def wait(self, half: int) -> None:
        self._events[half].wait()


class _TorchHalves(Halves):
    """Copies through staging tensors, which for CUDA are pinned, and works on a stream of its own."""

    def __init__(self, backend: TorchBackend, loop: Loop, kind: str, index: int | None, graph: bool) -> None:
        super().__init__(loop)
        self._torch, self._backend, self._wanted, self._captures = sys.modules["torch"], backend, (kind, index), graph
        self._stream: Any = None
        self._staged: list[Any] = []
        self._graphs: dict[int, Any] = {}
        self._captured: list[Any] = []

    def ready(self) -> "_TorchHalves | None":
        torch, (kind, index), module = self._torch, self._wanted, self._backend.model
        if kind == "cuda" and not torch.cuda.is_available():
            _devices.ACCELERATORS[kind].describe(CALL, index or 0)
            raise DeviceError(f"{CALL}: this build of torch has no CUDA.")
        like = next(module.parameters(), None)
        self._device = torch.device(kind, index) if like is None else like.device
        self._dtype = getattr(torch, self._backend.dtype.name) if like is None else like.dtype
        if self._device.type != kind or index not in (None, self._device.index or 0):
            raise ValueError(f"{CALL}: the policy is on {self._device}, expected {kind}. Move it with `to`.")
        if self._backend.state_dim:  # its state goes by the host at each step
            return None
        with torch.cuda.device(self._device) if kind == "cuda" else contextlib.nullcontext():
            self._prepare(module, kind)  # which would otherwise make a context on the first GPU
        return self

    def _prepare(self, module: Any, kind: str) -> None:
        torch = self._torch
        if not self._staged:
            options = ({"dtype": getattr(torch, dtype.name), "size": shape} for shape, dtype in self._layouts)
            self._staged = [torch.zeros(**each, pin_memory=kind == "cuda") for each in options]
            self.observations, self.outputs = (each.numpy() for each in self._staged)
        if kind == "cuda":
            self._stream = self._stream or torch.cuda.Stream(self._device)
            self._events = {half: torch.cuda.Event() for half in self._rows}
            self._stream.wait_stream(torch.cuda.current_stream(self._device))  # for the last optimizer step
        if self._captures:
            self._capture([module.training, *(each.data_ptr() for each in module.state_dict().values())])

    def _capture(self, state: list[Any]) -> None:
        """Again if the module's mode or memory has changed. A few calls come first, as torch asks."""
        for half in self._rows if state != self._captured else ():
            with self._torch.cuda.stream(self._stream):
                for _ in range(3):
                    self._evaluate(half)
            self._graphs[half] = self._torch.cuda.CUDAGraph()
            with self._torch.cuda.graph(self._graphs[half], stream=self._stream):
                self._evaluate(half)
        self._captured = state

    def _evaluate(self, half: int) -> None:
        (inputs, outputs), queued = (each[self._rows[half]] for each in self._staged), self._stream is not None
        with self._torch.no_grad():
            x = inputs.to(self._device, non_blocking=queued, copy=True).to(self._dtype)
            result = self._backend.model(self._backend.as_given(x))
            if not self._torch.is_tensor(result) or result.shape not in (outputs.shape, outputs.squeeze(-1).shape):
                found = tuple(result.shape) if self._torch.is_tensor(result) else type(result).__name__
                raise ValueError(f"{CALL}: the policy's output is {found}, expected {tuple(outputs.shape)}.")
            outputs.copy_(result.reshape(outputs.shape).to(outputs.dtype), non_blocking=queued)

    def send(self, half: int) -> None:
        with self._torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            self._graphs[half].replay() if self._captures else self._evaluate(half)
            if self._stream:
                self._events[half].record()

    def wait(self, half: int) -> None:
        if self._stream:
            self._events[half].synchronize()


def model_on_device(backend: Backend, loop: Loop, kind: str, index: int | None, graph: bool) -> ModelOnDevice:
    if graph and (kind != "cuda" or backend.state_dim):
        raise ValueError(f"{CALL}: graph is set, which needs the device 'cuda' and a model that is not recurrent.")
    if isinstance(backend, TorchBackend):
        return _TorchHalves(backend, loop, kind, index, graph).ready
    if isinstance(backend, NativeBackend) and (accelerator := _devices.ACCELERATORS.get(kind)):
        backend.model._require_support(CALL, accelerator)
        if backend.state_dim:
            raise ValueError(f"{CALL}: a native model with a GRU or an LSTM cannot act from {kind}. Use collect.")
        return _NativeHalves(backend, loop, accelerator.open(CALL, index or 0)).ready
    if kind != "cpu":
        raise ValueError(f"{CALL}: device is {kind!r}, where only a torch module or, for CUDA, a native model can run.")
    return lambda: None
