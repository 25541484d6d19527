"""Off-policy collection on an accelerator: each step goes into a ReplayBuffer, as in bindings/rl/table_sink.h."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _devices
from rltools_py._devices import array
from rltools_py._devices.array import DeviceArray
from rltools_py._normalizer import RunningNormalizer
from rltools_py._replay.buffer import ReplayBuffer
from rltools_py._runners.actions import COLLECT, ActionSource
from rltools_py._runners.collection import Loop
from rltools_py._runners.episodes import Episodes
from rltools_py._runners.on_device import DeviceLoop, EndedEpisodes, LazyInfos
from rltools_py._trace.control import scan
from rltools_py._trace.jit import Jit
from rltools_py._trace.operands import constant
from rltools_py._trace.trace import FLOAT64, active
from rltools_py.nn._policy import Policy

# From the observations, the masks and the flags for an episode's first step to the actions.
Act = Callable[..., Any]


class DeviceFiller:
    def __init__(
        self,
        on_device: DeviceLoop,
        loop: Loop,
        buffer: ReplayBuffer,
        normalizer: RunningNormalizer | None,
        actions: ActionSource,
    ) -> None:
        self.on_device, self._loop, self._buffer = on_device, loop, buffer
        self._normalizer, self._actions = normalizer, actions
        self._traced_inputs, self._traced_step = Jit(self._inputs, name=COLLECT), Jit(self._step, name=COLLECT)

    def _view(self, name: str) -> Any:
        trace, host = active.trace, self._loop.arrays[name]
        assert trace is not None
        trace.use(self._buffer, self._buffer._dtype)
        trace.use(self._loop.native)
        return constant(trace, host) if host.size else None

    def _inputs(self) -> tuple[Any, Any, Any]:
        """What a function acts on."""
        raw, masks = self._view("next_observations").copy(), self._view("next_masks")
        seen = self._normalizer.normalize(raw) if self._normalizer else raw
        return seen, None if masks is None else masks.copy(), self._view("running_lengths") == 0

    def _step(self, actions: Any, policy: Policy | None = None) -> tuple[Any, Any]:
        """By the policy, or else with these actions. Gives the rows of episodes, and the normalizer's observations."""
        view, shape = self._view, self._actions.shape
        taken = view("actions")
        if policy is None:
            taken[...] = self._actions.checked(actions).reshape(taken.shape)
        episodes = self.on_device.emit(taken.trace, policy, self._normalizer, for_a_buffer=True)
        row = {"reward": view("rewards")[0], "terminated": view("terminated")[0], "truncated": view("truncated")[0]}
        row["action"], ended = taken.reshape(shape).clip(*self._actions.bounds), row["terminated"] + row["truncated"]
        for name, field in {"observations": "observation", "privileged": "privileged", "masks": "action_mask"}.items():
            if (like := self._buffer._storage.sampled_like(name)).size:
                both = view("raw_observations" if name == "observations" else name)
                reached = np.where(ended[:, None], view(f"final_{name}")[0], both[1])
                row[field], row[f"next_{field}"] = (x.reshape(shape[0], *like.shape[1:]) for x in (both[0], reached))
        self._buffer.add(**(row if self._buffer._index.is_vector else {name: x[0] for name, x in row.items()}))
        return episodes, view("raw_observations")[0] if self._normalizer else None

    def emit(self, steps: int, act: Policy | Act, lists: bool) -> Any:
        """With `lists`, it gives the rows of episodes."""

        def turn(carry: None, _: None) -> Any:
            episodes, seen = self._step(None, act) if isinstance(act, Policy) else self._step(act(*self._inputs()))
            return None, (episodes if lists else None, seen)

        episodes, seen = scan(turn, None, length=steps)[1]
        self._update_normalizer(seen)
        return episodes

    def _update_normalizer(self, seen: Any) -> None:
        if self._normalizer:
            self._normalizer.update(seen.reshape(-1, self._normalizer.dim))

    def fill_from_python(self, steps: int, act: Act) -> Episodes:
        """For a function that is not traced."""
        device, count = self.on_device.device, self._actions.shape[0]
        episodes = array.empty(device, (steps, 1, count, self.on_device.episode_width), FLOAT64)
        seen = array.empty(device, (steps, count, self._normalizer.dim if self._normalizer else 0), self._buffer._dtype)
        self.on_device.prepare()
        for step in range(steps):
            actions = _devices.any_array(COLLECT, "act's result", act(*self._traced_inputs()))
            episodes[step], raw = self._traced_step(actions)
            if self._normalizer:
                seen[step] = raw
        self._update_normalizer(seen)
        return self.listed(episodes)

    def listed(self, episodes: DeviceArray) -> Episodes:
        ended = EndedEpisodes(episodes)
        return Episodes(ended.column(0, self._buffer._dtype), ended.column(1, np.int64), LazyInfos(ended, self._loop))
