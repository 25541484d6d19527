"""Which traced arrays share memory in NumPy's eyes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rltools_py._checks import Array


class View(NamedTuple):
    """`read` takes it from the tracer `base`, or from an array. `write(base, numbers)` gives the base with those."""

    base: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any] | None  # None if it is read-only
    may_copy: bool = False  # as a reshape does, for some strides
    key: Any = NotImplemented  # if it is `base[key]`
    axes: tuple[int, ...] | None = None  # if it is `base.transpose(axes)`

    def owner(self) -> Any:
        """The array that its chain of views starts at."""
        x = self.base
        while x.view:
            x = x.view.base
        return x

    def is_shared(self) -> bool | None:
        """None if that depends on strides that are not known."""
        if not self.may_copy:
            return True
        whole = _with_numpys_strides(self.base)
        return None if whole is None else bool(np.may_share_memory(self.read(whole), whole))


def _with_numpys_strides(x: Any) -> Array | None:
    if x.view is not None:
        whole = _with_numpys_strides(x.view.base)
        return None if whole is None else x.view.read(whole)
    if isinstance(x.source, np.ndarray):
        return x.source
    return np.empty(x.shape, bool) if x.is_c_contiguous or x.ndim < 2 else None
