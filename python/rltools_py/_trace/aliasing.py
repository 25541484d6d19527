"""Writes to a traced array. A program's values never change, so the array and its views get new values."""

from rltools_py._trace.storing import write_through
from rltools_py._trace.trace import PRECISE
from rltools_py._trace.tracer import Tracer


def target(x: object) -> Tracer:
    if not isinstance(x, Tracer):
        raise TypeError("jit: a plain array cannot be changed in place by a traced one. Make it with rlt.array.")
    return x


def require_fit(x: Tracer, numbers: Tracer) -> None:
    if "bif".index(numbers.kind) > "bif".index(x.kind):
        raise TypeError(f"jit: a result of {numbers.dtype} does not fit in an array of {x.dtype}. Use astype.")


def overwrite(x: Tracer, numbers: Tracer) -> None:
    """Gives `x` these numbers, of its shape and kind, and passes them on to the arrays that it is a view of."""
    numbers = numbers.like(numbers.value)  # before the write, since they may be a view of `x`
    numbers = numbers.cast(PRECISE) if x.storage is PRECISE else numbers
    view, is_shared = x.view, x.view.is_shared() if x.view else False
    if x.is_read_only or (view and is_shared is not False and (not view.write or view.owner().is_read_only)):
        raise TypeError(
            "jit: an argument, a read-only view or a broadcast array cannot be changed in place. Change its copy()."
        )
    if x.source is not None:
        return write_through(x, numbers)
    if view and view.write and is_shared:
        overwrite(view.base, view.write(view.base, numbers))
    else:
        if x.scope is not x.trace.scope:
            x.trace.scope.outer_arrays.setdefault(id(x), (x, vars(x).copy()))
        x.writes, x.view = x.version + 1, None
        if view and is_shared is None:
            view.owner().is_unknown = True
            view.owner().writes += 1
    x.become(numbers)
