"""The built-in environments by name, for us and for Gymnasium."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Entry(NamedTuple):
    make: Callable[..., Any]  # takes num_envs, dtype and step_limit
    gymnasium_id: str
    step_limit: int | None = None  # if making one to ask would take long, or need an extra; 0 is none


BY_NAME: dict[str, Entry] = {}


def register(gymnasium: Any) -> None:
    """The entry points are text, so this imports nothing. Gymnasium applies the step limit, so it can be raised."""
    module = "rltools_py.integrations.gymnasium"
    for name, entry in BY_NAME.items():
        if (full := f"rltools_py/{entry.gymnasium_id}") not in gymnasium.registry:
            gymnasium.register(
                full,
                f"{module}:Env",
                vector_entry_point=f"{module}:VectorEnv",
                max_episode_steps=(entry.make(1).step_limit if entry.step_limit is None else entry.step_limit) or None,
                kwargs={"name": name, "step_limit": 0},
            )


def plain_mode(mode: Any) -> str:
    """An autoreset mode, however it is spelled, as "nextstep", "samestep" or "disabled"."""
    return str(getattr(mode, "value", mode)).replace("_", "").replace("-", "").lower()
