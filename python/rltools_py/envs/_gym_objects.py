"""What lies behind a Gymnasium environment's wrappers: who stepped it last, its generators, and its workers."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from rltools_py._native import core
from rltools_py._saving.component import Component


class Use:
    """Of one simulator, for as long as a runner or `evaluate` has it."""

    def __init__(self, simulator: object) -> None:
        self.simulator = simulator  # which keeps its id its own
        self.lock = core.Lock()
        self.last_user: object = None


_uses: weakref.WeakValueDictionary[int, Use] = weakref.WeakValueDictionary()


def _unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _simulators(env: Any) -> list[Any]:
    """The innermost object, those that it steps, and a native environment behind any of them."""
    found = [_unwrapped(env), *map(_unwrapped, getattr(_unwrapped(env), "envs", ()))]
    return found + [each._native for each in found if isinstance(getattr(each, "_native", None), Component)]


def uses_of(env: Any) -> list[Use]:
    return [_uses.setdefault(id(each), Use(each)) for each in _simulators(env)]


@contextlib.contextmanager
def keeping_generators(env: Any) -> Iterator[None]:
    """Afterwards, the environment draws as if the block had not seeded it."""
    inner = _unwrapped(env)
    recover(inner)
    remote = inner.get_attr("np_random") if hasattr(inner, "parent_pipes") else None
    own = [
        (each, {name: vars(each).get(name) for name in ("_np_random", "_np_random_seed")})
        for each in _simulators(env)
        if hasattr(each, "_np_random") and hasattr(each, "__dict__")
    ]
    ours: list[Any] = [each for each in _simulators(env) if isinstance(each, Component)]
    native = [(part, part.copy()) for each in ours for part in each._generators()]
    try:
        yield
    finally:
        for each, attributes in own:
            vars(each).update(attributes)
        for part, before in native:
            part[...] = before
    if remote is not None:
        inner.set_attr("np_random", list(remote))


def recover(env: Any) -> None:
    """An `AsyncVectorEnv` that was interrupted is still waiting. Drop the answers that are under way."""
    inner = _unwrapped(env)
    state = getattr(inner, "_state", None)
    if not hasattr(inner, "parent_pipes") or state is None or state is type(state).DEFAULT:
        return
    # Nobody knows which workers have been heard, so each gets a question whose answer, a bool, comes last.
    try:
        for pipe in inner.parent_pipes:
            pipe.send(("_call", ("has_wrapper_attr", ("step",), {})))
        for pipe in inner.parent_pipes:
            while not isinstance(pipe.recv()[0], bool):
                pass
    except (OSError, EOFError, AttributeError):
        raise ValueError(
            "The AsyncVectorEnv has lost a worker, as Ctrl-C in a terminal makes it. Make a new one."
        ) from None
    inner._state = type(state).DEFAULT


_OWN_COPYING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__deepcopy__")


def is_copied_whole(env: Any, seen: set[int] | None = None) -> bool:
    """Whether a copy is known to be in the state of its original.

    One that copies itself in its own way may be built anew instead, as Gymnasium's MuJoCo and Box2D ones are.
    """
    seen = set() if seen is None else seen
    if isinstance(env, Component) or id(env) in seen:
        return True
    seen.add(id(env))
    if not hasattr(env, "__dict__") or any(
        name in vars(kind) for kind in type(env).__mro__[:-1] for name in _OWN_COPYING
    ):
        return False
    held = (item for value in vars(env).values() for item in (value if isinstance(value, list | tuple) else [value]))
    inner = (item for item in held if hasattr(item, "step") and hasattr(item, "reset") and not isinstance(item, type))
    return all(is_copied_whole(item, seen) for item in inner)
