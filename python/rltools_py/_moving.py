"""Components that can go to a GPU."""

from typing import Any, TypeVar

from rltools_py import _devices
from rltools_py._devices import residency
from rltools_py._devices.cpu import CPU
from rltools_py._devices.interface import Accelerator, Device
from rltools_py._saving.component import Component
from rltools_py._trace.trace import refuse_in_a_trace
from rltools_py._types import DeviceLike

Self = TypeVar("Self", bound="Movable")


class Movable(Component):
    """Has `to` and `device`."""

    def _host_arrays(self) -> residency.HostArrays:
        """What moves: the memory of each native component that it has."""
        return residency.host_arrays(self._state_locks())

    def _features(self) -> dict[str, str]:
        """What in it not every device supports: each feature's name, and the words for it in an error."""
        return {}

    def _require_support(self, call: str, kind: type[Accelerator]) -> None:
        for feature, words in self._features().items():
            if not kind.supports(feature):
                raise ValueError(f"{call}: {words} cannot run on a GPU.")

    @property
    def _device(self) -> Device[Any]:
        if not residency.moves.count:
            return CPU
        return residency.common_device(f"{type(self).__name__}.device", {"it": self._state_locks()})

    def _require_the_cpu(self, call: str) -> None:
        if self._device is not CPU:
            raise ValueError(f"{call} cannot run on {self.device}. Write the step in rlt.jit, or move it to the cpu.")

    @property
    def device(self) -> str:
        """Where its numbers are: "cpu", or a GPU such as "cuda:0"."""
        return self._device.name

    def to(self: Self, device: DeviceLike) -> Self:
        """Moves it to a device, in place. Its optimizers go with it.

        Views from before stay safe, but no longer follow it. If the GPU has no room, that is a `MemoryError`, and
        nothing has moved.

        Args:
            device: "cpu", "cuda", or one such as "cuda:1".

        Returns:
            Itself.
        """
        call = f"{type(self).__name__}.to"
        refuse_in_a_trace(call)
        name, index = _devices.parse(call, device)
        if kind := _devices.ACCELERATORS.get(name):
            self._require_support(call, kind)
            residency.move(call, self._host_arrays(), kind.open(call, index or 0))
        elif residency.moves.count:
            residency.move(call, self._host_arrays(), CPU)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        clone = Component.__deepcopy__(self, memo)
        return clone.to(self.device) if self._device is not CPU else clone
