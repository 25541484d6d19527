"""The built-in environments by name, for us and for Gymnasium."""

from typing import Any

BUILT_IN: dict[str, Any] = {}


def register(gymnasium: Any) -> None:
    """The entry points are text, so this imports nothing. Gymnasium applies the step limit, so it can be raised."""
    module = "rltools_py.integrations.gymnasium"
    for name, kind in BUILT_IN.items():
        full = f"rltools_py/{kind.__name__}-v0"
        if full not in gymnasium.registry:
            gymnasium.register(
                full,
                f"{module}:Env",
                vector_entry_point=f"{module}:VectorEnv",
                max_episode_steps=kind(1).step_limit or None,
                kwargs={"name": name, "step_limit": 0},
            )


def plain_mode(mode: Any) -> str:
    """An autoreset mode, however it is spelled, as "nextstep", "samestep" or "disabled"."""
    return str(getattr(mode, "value", mode)).replace("_", "").replace("-", "").lower()
