"""Where components' numbers are.

A component always has its arrays on the host, and programs name those addresses. On an accelerator it also has a
device buffer for each array. The host's arrays are then out of date, so its native calls are refused. `host_locks`
brings the numbers back for a block of code, which is how saving and exporting work on any device.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rltools_py._checks import Array
from rltools_py._devices.array import DeviceArray
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Accelerator, Device, mixed_devices
from rltools_py._native import core

# Native components, each with its contiguous arrays.
HostArrays = list[tuple[core.Lock, Sequence[Array]]]


class DeviceBuffers:
    """A component owns these. So they keep addresses, and no views, which would keep that component alive."""

    def __init__(self, device: Accelerator, arrays: Sequence[Array]) -> None:
        self.device = device
        self._buffers = [(x.ctypes.data, x.nbytes, device.allocate(x.nbytes)) for x in arrays if x.nbytes]
        self.refusal = (
            f"works on the cpu, and a component of it is on {device}. "
            "Move them all to one device, and on a GPU call it inside rlt.jit."
        )

    def download(self, component: core.Lock) -> None:
        for address, size, buffer in self._buffers:
            self.device.download(core.bytes_at(self, address, size), buffer.address)
        self.device.check()
        if isinstance(component, core.Normalizer):
            component.forget_map()

    def upload(self) -> None:
        for address, size, buffer in self._buffers:
            self.device.upload(buffer.address, core.bytes_at(self, address, size))

    def view(self, host: Array) -> DeviceArray | None:
        """The same view of the buffer, if `host` is a view of one of the arrays."""
        address = host.ctypes.data
        for start, size, buffer in self._buffers:
            if start <= address < start + size:
                there = buffer.address + address - start
                return DeviceArray(self.device, buffer, there, host.shape, host.dtype, host.strides)
        return None


class _Moves:
    count = 0  # until the first, nothing need be looked up; after any, programs may be out of date


moves = _Moves()
_on_accelerators: "weakref.WeakValueDictionary[int, core.Lock]" = weakref.WeakValueDictionary()  # by identity
# Each moves with the component that is its `_first_store`, and has `_host_arrays()`.
optimizers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def buffers_of(component: core.Lock) -> DeviceBuffers | None:
    return getattr(component, "_device_buffers", None)


def device_of(component: core.Lock) -> Device[Any]:
    buffers = buffers_of(component)
    return buffers.device if buffers else CPU


def is_out_of_date(component: core.Lock) -> bool:
    """Whether its host arrays are: it is on an accelerator, and not under `host_locks`."""
    return bool(component._refusal)


def _bring_to_the_host(components: Sequence[core.Lock]) -> Callable[[], None]:
    """Returns the function that sends them back."""
    away = {id(x): (x, buffers) for x in components if is_out_of_date(x) and (buffers := buffers_of(x))}.values()
    for component, buffers in away:
        buffers.download(component)
    for component, _ in away:
        component._refusal = ""

    def send_back() -> None:
        for component, buffers in away:
            component._refusal = buffers.refusal
        for _, buffers in away:
            buffers.upload()

    return send_back


# `core.Locks`, during which the components' host arrays hold their numbers.
host_locks = functools.partial(core.Locks, lift=_bring_to_the_host)


def refuse_under_host_locks(call: str, components: Iterable[core.Lock]) -> None:
    """For work on the device buffers, which the end of `host_locks` would overwrite."""
    if any(buffers_of(component) and not is_out_of_date(component) for component in components):
        raise ValueError(f"{call}: called from inside a call that has the component on the host.")


def common_device(call: str, parts: Mapping[str, Iterable[core.Lock]]) -> Device[Any]:
    """Where all the named parts are."""
    found = [(name, device_of(component)) for name, components in parts.items() for component in components]
    first_name, first = found[0] if found else ("", CPU)
    for name, device in found:
        if device is not first:
            raise mixed_devices(call, name, device, "a part of it" if name == first_name else first_name, first)
    return first


def _find_view(host: Array, components: Iterable[core.Lock]) -> DeviceArray | None:
    views = (buffers.view(host) for buffers in map(buffers_of, components) if buffers)
    return next((view for view in views if view is not None), None)


def find_device_view(host: Array) -> DeviceArray | None:
    """The same view on the accelerator, if `host` is a view of a component there."""
    return _find_view(host, list(_on_accelerators.values()))


def device_view(host: Array) -> DeviceArray:
    view = find_device_view(host)
    assert view is not None
    return view


def current_view(host: Array) -> Any:
    """A component's view, wherever its numbers are now."""
    view = _find_view(host, filter(is_out_of_date, list(_on_accelerators.values()))) if moves.count else None
    if view is None:
        return host
    view._host_view = host
    return view


def host_arrays(components: Iterable[core.Lock]) -> HostArrays:
    """For the native components that own all their memory."""

    def arrays(component: Any) -> list[Array]:
        if isinstance(component, core.Store):
            return [component.values, component.gradients]
        if isinstance(component, core.Generator):
            return list(component.state.values())
        if isinstance(component, core.Normalizer):
            return [*component.memory, component.shown]
        if isinstance(component, core.Environments):
            return [component.part(part) for part in core.Part]
        return [*(moment for pair in component.moments for moment in pair), component.lr_view, component.age_view]

    return [(component, arrays(component)) for component in components]


def move(call: str, given: HostArrays, device: Device[Any]) -> None:
    """All memory is allocated before anything moves."""
    wanted = {id(component): (component, arrays) for component, arrays in given}
    for optimizer in [each for each in optimizers if id(each._first_store) in wanted]:
        wanted |= {id(component): (component, arrays) for component, arrays in optimizer._host_arrays()}
    components = [component for component, _ in wanted.values()]
    with core.Locks(call, [], components):
        refuse_under_host_locks(call, components)
        moving = [
            (
                component,
                buffers_of(component),
                DeviceBuffers(device, arrays) if isinstance(device, Accelerator) else None,
            )
            for component, arrays in wanted.values()
            if device_of(component) is not device
        ]
        for component, old, new in moving:
            if old:
                old.download(component)
            if new:
                new.upload()
        for component, _, new in moving:
            vars(component)["_device_buffers"], component._refusal = new, new.refusal if new else ""
            if new:
                _on_accelerators[id(component)] = component
            else:
                del _on_accelerators[id(component)]
            moves.count += 1
