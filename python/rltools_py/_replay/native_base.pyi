"""For type checkers: the extension's class that ReplayBuffer derives from."""

from typing import Any

from rltools_py._saving.component import Component

class Replay(Component):
    _sample: Any
    _end_episode: Any
    _update_priorities: Any
    _clear: Any
    _rebuild: Any
    def __init__(self, *arguments: Any) -> None: ...
    def __len__(self) -> int: ...
    def add(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        privileged: Any = None,
        next_privileged: Any = None,
        state: Any = None,
        next_state: Any = None,
        mask: Any = None,
    ) -> None: ...
    extend = add
