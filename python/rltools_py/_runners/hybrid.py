"""A policy's model on another device, for `collect_hybrid`."""

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._checks import Array
from rltools_py._compile import templates
from rltools_py._cuda import driver
from rltools_py._errors import DeviceError
from rltools_py._export.their_layers import THEIR_ACTIVATIONS, for_rl_tools
from rltools_py._native import core, native_dtype
from rltools_py.nn._backends import Backend, NativeBackend, TorchBackend
from rltools_py.nn._sequential import Sequential

CALL = "OnPolicyRunner.collect_hybrid"
# Called once a collect: it sends the weights, and returns the model as a function, or None for the policy's own.
OnDevice = Callable[[], Callable[[Array], Any] | None]


def parse(device: object) -> tuple[str, int | None]:
    name = str(device) if type(device).__module__ == "torch" else _checks.text(CALL, "device", device)
    if not (match := re.fullmatch(r"(cpu|cuda|mps|xpu)(?::(\d{1,3}))?", name)):
        raise _checks.wrong_value(CALL, "device", device, "'cpu', 'cuda', or one such as 'cuda:1'")
    return match[1], None if match[2] is None else int(match[2])


def dense_layers(model: Sequential) -> list[tuple[Array, Array, str]]:
    """The model as weights, biases and activations."""
    for node in model._plan.nodes:
        if node.kind not in ("dense", "standardize", "shared") or node.activation not in THEIR_ACTIVATIONS:
            raise ValueError(
                f"{CALL}: the model's layer {node} cannot run on CUDA, which takes Dense and Standardize, with the "
                f"activations {', '.join(THEIR_ACTIVATIONS)}."
            )
        if node.memory.rounds:
            raise ValueError(f"{CALL}: the model's layer {node} has bfloat16 products, which cannot run on CUDA.")
    layers = []
    for record in for_rl_tools(CALL, model._records(CALL), model._plan.input_shape, model.dtype)[1]:
        first, second, *_ = record.arrays.values()
        dense = record.kind == "dense"
        layers.append((first, second, record.activation) if dense else (np.diag(second), -first * second, "identity"))
    return layers


def _on_cuda(model: Sequential, rows: int, index: int) -> OnDevice:
    architecture = driver.architecture(CALL, index)
    made: dict[templates.Template, core.DeviceModel] = {}

    def upload() -> Any:
        layers = dense_layers(model)  # a clip that was set meanwhile adds some
        numbers = np.concatenate([array.ravel() for layer in layers for array in layer[:2]])
        template = templates.cuda_model(model.dtype.name, [(w.shape[1], len(w), a) for w, _, a in layers], architecture)
        if template not in made:
            sizes = rows, model.input_dim, model.output_dim, len(numbers)
            made[template] = core.DeviceModel(_compile.load(template), native_dtype(model.dtype), index, *sizes)
        made[template].upload(numbers)
        return made[template].evaluate

    return upload


class _TorchOnDevice:
    """Copies through staging buffers, pinned for CUDA, and waits on a stream of its own."""

    def __init__(self, backend: TorchBackend, kind: str, index: int | None) -> None:
        self._torch, self._backend, self._wanted = sys.modules["torch"], backend, (kind, index)
        self._buffers: dict[Any, Any] = {}
        self._stream: Any = None

    def __call__(self) -> Any:
        torch, (kind, index) = self._torch, self._wanted
        if kind == "cuda" and not torch.cuda.is_available():
            driver.architecture(CALL, index or 0)
            raise DeviceError(f"{CALL}: this build of torch has no CUDA.")
        like = next(self._backend.model.parameters(), None)
        self._device = torch.device(kind, index) if like is None else like.device
        self._dtype = None if like is None else like.dtype
        if self._device.type != kind or index not in (None, self._device.index or 0):
            raise ValueError(f"{CALL}: the policy is on {self._device}, expected {kind}. Move it with `to`.")
        if kind == "cuda":
            self._stream = self._stream or torch.cuda.Stream(self._device)
            self._stream.wait_stream(torch.cuda.current_stream(self._device))  # for the last optimizer step
        return None if self._backend.state_dim or self._backend.image_shape else self._evaluate  # those copy plainly

    def _staging(self, name: str, shape: Any) -> Any:
        if (name, shape) not in self._buffers:
            dtype = getattr(self._torch, self._backend.dtype.name)
            self._buffers[name, shape] = self._torch.empty(shape, dtype=dtype, pin_memory=self._stream is not None)
        return self._buffers[name, shape]

    def _evaluate(self, rows: Array) -> Array:
        inputs, queued = self._staging("inputs", rows.shape), self._stream is not None
        inputs.numpy()[...] = rows
        with self._torch.no_grad(), self._torch.cuda.stream(self._stream) if queued else contextlib.nullcontext():
            result = self._backend.model(inputs.to(self._device, self._dtype, non_blocking=queued))
            outputs = self._staging("outputs", result.shape).copy_(result, non_blocking=queued)
        if queued:
            self._stream.synchronize()
        return outputs.numpy()


def on_device(backend: Backend, rows: int, kind: str, index: int | None) -> OnDevice:
    if isinstance(backend, TorchBackend):
        return _TorchOnDevice(backend, kind, index)
    if isinstance(backend, NativeBackend) and kind == "cuda":
        return _on_cuda(backend.model, rows, index or 0)
    if kind != "cpu":
        raise ValueError(f"{CALL}: device is {kind!r}, where only a torch module or, for CUDA, a native model can run.")
    return lambda: None
