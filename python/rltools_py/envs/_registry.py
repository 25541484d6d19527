"""The built-in environments by name, for us and for Gymnasium."""

from typing import Any

BUILT_IN: dict[str, Any] = {}


def register(gymnasium: Any) -> None:
    """The entry points are text, so this imports nothing."""
    module = "rltools_py.integrations.gymnasium"
    for name, kind in BUILT_IN.items():
        if (full := f"rltools_py/{kind.__name__}-v0") not in gymnasium.registry:
            gymnasium.register(full, f"{module}:Env", vector_entry_point=f"{module}:VectorEnv", kwargs={"name": name})
