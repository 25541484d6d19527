"""Finds devices by their names, and by their arrays. No other module outside `cuda/` imports from it."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._devices import array
from rltools_py._devices.cpu import CPU
from rltools_py._devices.cuda.device import Cuda
from rltools_py._devices.interface import Accelerator, Device

ACCELERATORS: dict[str, type[Accelerator]] = {Cuda.kind: Cuda}


def parse(call: str, device: object, more_kinds: Collection[str] = ()) -> tuple[str, int | None]:
    """A name such as "cuda:1", or torch's device, as its kind and its index."""
    name = str(device) if type(device).__module__ == "torch" else _checks.text(call, "device", device)
    if not (match := re.fullmatch(rf"({'|'.join([CPU.name, *ACCELERATORS, *more_kinds])})(?::(\d{{1,3}}))?", name)):
        raise _checks.wrong_value(call, "device", device, "'cpu', 'cuda', or one such as 'cuda:1'")
    return match[1], None if match[2] is None else int(match[2])


def accelerator_kind_of(value: object) -> type[Accelerator] | None:
    """For any library's array; None for all that is on the host."""
    if type(value) is np.ndarray:
        return None
    return next((kind for kind in ACCELERATORS.values() if kind.index_of(value) is not None), None)


def device_of(call: str, value: Any) -> Device[Any]:
    kind = accelerator_kind_of(value)
    return kind.open(call, kind.index_of(value) or 0) if kind else CPU


def any_array(call: str, name: str, value: Any) -> Any:
    """An argument as a DeviceArray if it is on an accelerator, and else as an ndarray."""
    device = device_of(call, value)
    if isinstance(device, Accelerator):
        return array.imported(call, name, value, device)
    return _checks.array(call, name, value)
