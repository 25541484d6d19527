"""GAE on CUDA tensors. torch allocates the results, converts what needs it, and names the stream."""

import functools
from typing import Any

import numpy as np

from rltools_py import _checks, _compile
from rltools_py._compile import templates
from rltools_py._cuda import driver
from rltools_py._native import core, native_dtype


class Arguments:
    """Checks tensors where they are. Only verdicts come to the host, and only where values must be looked at."""

    def __init__(self, call: str, rewards: Any, values: Any) -> None:
        self.call, self.torch = call, _checks.extra(f"{call} on CUDA tensors", "torch", "torch")
        self.device = self._as_tensor("rewards", rewards).device
        doubles = self.torch.float64 in (self.take("rewards", rewards).dtype, self.take("values", values).dtype)
        self.dtype = self.torch.float64 if doubles else self.torch.float32

    def _as_tensor(self, name: str, value: Any) -> Any:
        if self.torch.is_tensor(value):
            return value.detach()
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return self.torch.from_dlpack(value)
        return self.torch.tensor(np.ascontiguousarray(_checks.array(self.call, name, value)))

    def take(self, name: str, value: Any, shape: tuple[int, ...] | None = None, dtype: Any = None) -> Any:
        tensor = self._as_tensor(name, value)
        if tensor.device != self.device and name not in ("cu_seqlens", "bootstrap"):
            raise ValueError(f"{self.call}: {name} is on {tensor.device}, expected {self.device}, as rewards is.")
        if tensor.is_complex() or (name == "cu_seqlens" and tensor.is_floating_point()):
            raise TypeError(f"{self.call}: {name} has dtype {tensor.dtype}, which it cannot have.")
        if shape is not None and tuple(tensor.shape) != shape:
            raise ValueError(f"{self.call}: {name} has shape {tuple(tensor.shape)}, expected {shape}.")
        if dtype == self.torch.bool != tensor.dtype and ((tensor != 0) & (tensor != 1)).any():
            raise ValueError(f"{self.call}: {name} holds other numbers, expected bools, or 0 and 1.")
        return tensor if dtype is None else tensor.to(self.device, dtype).contiguous()

    def arrays(self, layout: core.Layout, given: list[Any]) -> tuple[int, int, list[Any]]:
        """The rows, the steps, and the input arrays of rl::Gae."""
        rewards, values, first, second, final_values, mask = given
        rewards = self.take("rewards", rewards, dtype=self.dtype)
        shape, flag = tuple(rewards.shape), self.torch.bool
        if len(shape) not in {core.Layout.TIME_FIRST: (1, 2), core.Layout.PACKED: (1,)}.get(layout, (2,)):
            raise ValueError(f"{self.call}: rewards has shape {shape}, which is the wrong number of axes.")
        if layout == core.Layout.PACKED:
            offsets = self.take("cu_seqlens", first, dtype=self.torch.int64)
            if (
                offsets.ndim != 1
                or not len(offsets)
                or (offsets[0] != 0) | (offsets[-1] != shape[0]) | (offsets.diff() < 0).any()
            ):
                raise ValueError(f"{self.call}: cu_seqlens must run from 0 to len(rewards), and never fall.")
            rows = len(offsets) - 1
            values, flags = (
                self.take("values", values, (shape[0] + rows,), self.dtype),
                self.take("bootstrap", second, (rows,), flag),
            )
            return rows, shape[0], [rewards, values, flags, None, None, None, offsets]
        if layout != core.Layout.TIME_FIRST:
            longer, name = (shape[0], shape[1] + 1), "done" if layout == core.Layout.OVERLAPPED else "on_reset"
            flags = self.take(name, first, longer, flag), self.take("truncated", second, longer, flag)
            return (
                shape[0],
                shape[1],
                [rewards, self.take("values", values, longer, self.dtype), *flags, None, None, None],
            )
        values, terminated = (
            self.take("values", values, (shape[0] + 1, *shape[1:]), self.dtype),
            self.take("terminated", first, shape, flag),
        )
        optional = (("truncated", second, flag), ("final_values", final_values, self.dtype), ("mask", mask, flag))
        truncated, final_values, mask = (v if v is None else self.take(n, v, shape, kind) for n, v, kind in optional)
        if truncated is not None and final_values is None:
            if (truncated & ~terminated & (True if mask is None else mask)).any():
                raise ValueError(f"{self.call}: final_values is None, expected an array, since a step is truncated.")
            truncated = None
        return (*shape, 1)[1], shape[0], [rewards, values, terminated, truncated, final_values, mask, None]


@functools.cache
def _kernels(call: str, dtype: str, device: int) -> Any:
    return _compile.load(templates.cuda_advantages(dtype, driver.architecture(call, device)))


def gae(call: str, layout: core.Layout, *arguments: Any) -> tuple[Any, Any]:
    """Takes what the extension's `gae` takes."""
    *given, out, gamma, lam = arguments
    rates = _checks.real(call, "gamma", gamma, 0, 1), _checks.real(call, "lam", lam, 0, 1)
    checked = Arguments(call, *given[:2])
    rows, steps, arrays = checked.arrays(layout, given)
    torch, rewards, index = checked.torch, arrays[0], checked.device.index
    for target in () if out is None else _checks.pair(call, "out", out):
        if not torch.is_tensor(target) or checked.take("out", target, tuple(rewards.shape)).dtype != rewards.dtype:
            raise ValueError(f"{call}: out must hold two tensors of the results' dtype, {rewards.dtype}.")
    results = torch.empty_like(rewards), torch.empty_like(rewards)
    dtype = np.dtype(str(rewards.dtype).removeprefix("torch."))
    addresses = core.Addresses(*(0 if array is None else array.data_ptr() for array in (*arrays, *results)))
    stream = torch.cuda.current_stream(index).cuda_stream
    kernels = _kernels(call, dtype.name, index)
    core.launch_gae(kernels, native_dtype(dtype), layout, rows, steps, addresses, *rates, index, stream)
    return results if out is None else (out[0].copy_(results[0]), out[1].copy_(results[1]))
