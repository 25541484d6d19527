"""Types of public arguments that several modules take. Those of optional packages exist for type checkers alone."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy.typing as npt

if TYPE_CHECKING:
    import torch

    DTypeLike: TypeAlias = npt.DTypeLike | torch.dtype
    DeviceLike: TypeAlias = str | torch.device
    TorchModule: TypeAlias = torch.nn.Module
else:
    DTypeLike, DeviceLike, TorchModule = npt.DTypeLike, str, Any

# An `nn.Sequential`, a torch module, or a function of a batch.
ModelLike: TypeAlias = Callable[..., Any]
Axes: TypeAlias = int | tuple[int, ...] | None
Size: TypeAlias = int | Sequence[int] | None


class EnvLike(Protocol):
    """A native environment, or one with Gymnasium's interface, vector or single."""

    def reset(self, *arguments: Any, **options: Any) -> Any: ...

    def step(self, *arguments: Any, **options: Any) -> Any: ...


PathLike = str | os.PathLike[str]
