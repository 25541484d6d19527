"""PettingZoo's parallel environments."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from rltools_py import _checks
from rltools_py._checks import Array, ArrayLike
from rltools_py._trace import trees
from rltools_py.envs import _infos
from rltools_py.envs._spaces import Keys

_CALL = "from_pettingzoo"


def _stacked(rows: list[Any]) -> Any:
    """Arrays, or containers of them, that are alike."""
    if isinstance(rows[0], dict):
        return {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return tuple(map(_stacked, map(list, zip(*rows, strict=True)))) if isinstance(rows[0], tuple) else np.array(rows)


class Columns:
    """A same-step vector environment with a column for each agent, which is how a runner takes them.

    Where they have a state or masks, an observation is a dict of "observation", "privileged" and "action_mask".
    """

    def __init__(self, envs: list[Any]) -> None:
        gymnasium, first = _checks.extra(_CALL, "gymnasium", "gym"), envs[0]
        self.envs, self.agents, spaces = envs, list(first.possible_agents), gymnasium.spaces
        self.num_envs, self.metadata = len(envs) * len(self.agents), {"autoreset_mode": "same_step"}
        observed, acted = first.observation_space(self.agents[0]), first.action_space(self.agents[0])
        for agent in self.agents:
            if first.observation_space(agent) != observed or first.action_space(agent) != acted:
                raise ValueError(f"{_CALL}: the spaces of {agent!r} differ from {self.agents[0]!r}'s, expected alike.")
        started = first.reset()
        if not isinstance(started, tuple) or not isinstance(started[0], dict):
            raise TypeError(f"{_CALL}: make gives {first!r}, expected a parallel environment, as from parallel_env().")
        self._has_mask_entry = isinstance(observed, spaces.Dict) and "action_mask" in observed.spaces
        self.extras = {"privileged": first.state_space} if self._has_state(first) else {}
        if self._has_mask_entry:
            others = {key: space for key, space in observed.items() if key != "action_mask"}
            self.extras["action_mask"] = observed["action_mask"]
            observed = others["observation"] if list(others) == ["observation"] else spaces.Dict(others)
        elif "action_mask" in (info := started[1].get(self.agents[0], {})):
            self.extras["action_mask"] = spaces.MultiBinary(np.size(info["action_mask"]))
        self.own_space, self.single_action_space = observed, acted
        self.single_observation_space = spaces.Dict(observation=observed, **self.extras) if self.extras else observed

    @staticmethod
    def _has_state(env: Any) -> bool:
        try:
            return hasattr(env, "state_space") and env.state() is not None
        except NotImplementedError:
            return False

    def _of_each(self, index: int, name: str, given: dict[Any, Any]) -> list[Any]:
        if missing := [agent for agent in self.agents if agent not in given]:
            raise ValueError(
                f"{_CALL}: environment {index} gives {missing[0]!r} no {name}, expected all agents to act."
            )
        return [given[agent] for agent in self.agents]

    def _rows(self, index: int, observations: dict[Any, Any], infos: dict[Any, Any]) -> list[Any]:
        rows = copy.deepcopy(self._of_each(index, "observation", observations))
        if not self.extras:
            return rows
        state = {"privileged": np.array(self.envs[index].state())} if "privileged" in self.extras else {}
        for place, (agent, own) in enumerate(zip(self.agents, rows, strict=True)):
            entries = dict(state)
            if self._has_mask_entry:
                entries["action_mask"] = own.pop("action_mask")
                own = own["observation"] if list(own) == ["observation"] else own
            elif "action_mask" in self.extras:
                entries["action_mask"] = infos[agent].get("action_mask", np.ones(self.extras["action_mask"].n))
            rows[place] = entries | {"observation": own}
        return rows

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        starts = [env.reset(seed=None if seed is None else seed + index) for index, env in enumerate(self.envs)]
        return _stacked([row for index, start in enumerate(starts) for row in self._rows(index, *start)]), {}

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, list[dict[str, Any]]]:
        rows, outcomes, infos = list[Any](), list[Any](), list[dict[str, Any]]()
        for index, env in enumerate(self.envs):
            first = index * len(self.agents)
            chosen = {agent: _infos.item(actions, first + place) for place, agent in enumerate(self.agents)}
            observations, *outcome, own_infos = env.step(chosen)
            own = self._rows(index, observations, own_infos)
            outcome = [self._of_each(index, "reward or flag", each) for each in outcome]
            ended = np.logical_or(*outcome[1:])
            if ended.any() != ended.all():
                raise ValueError(f"{_CALL}: in environment {index} only some agents have ended, expected all together.")
            last = [
                {"final_obs": row, "final_info": own_infos.get(a, {})} for a, row in zip(self.agents, own, strict=True)
            ]
            infos += last if ended.all() else [{} for _ in own]
            rows += self._rows(index, *env.reset()) if ended.all() else own
            outcomes += zip(*outcome, strict=True)
        rewards, terminated, truncated = np.array(outcomes, np.float64).T
        return _stacked(rows), rewards, terminated != 0, truncated != 0, infos


class PettingZoo:
    """What `from_pettingzoo` gives. Its `reset` and `step` are as those of a `Functional` with `num_agents`."""

    def __init__(self, envs: list[Any]) -> None:
        self._columns = Columns(envs)
        self.num_envs, self.num_agents = len(envs), len(self._columns.agents)

    def _as_columns(self, call: str, keys: Keys) -> tuple[Columns, Keys]:
        if keys.privileged is not None or keys.mask is not None:
            raise ValueError(f"{call}: a key was given, expected none: from_pettingzoo finds the state and the masks.")
        privileged, mask = (key if key in self._columns.extras else None for key in ("privileged", "action_mask"))
        return self._columns, Keys(privileged, mask)

    def _split(self, rows: Any) -> tuple[Any, dict[str, Any]]:
        """The observations, and the other entries as infos, by environment and agent."""
        shaped = trees.mapped(rows, lambda x: x.reshape(-1, self.num_agents, *x.shape[1:]))
        return (shaped.pop("observation"), shaped) if self._columns.extras else (shaped, {})

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes; returns `(observations, infos)`. Environment `i` gets `seed + i`."""
        return self._split(self._columns.reset(seed=seed)[0])

    def step(self, actions: ArrayLike) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Returns `(observations, rewards, terminated, truncated, infos)` for `[num_envs, num_agents, ...]`."""
        given, shape = _checks.array(f"{_CALL}: step", "actions", actions), (self.num_envs, self.num_agents)
        if given.shape[:2] != shape:
            raise ValueError(f"{_CALL}: step: actions has shape {given.shape}, expected it to start with {shape}.")
        rows, rewards, terminated, truncated, lasts = self._columns.step(given.reshape(-1, *given.shape[2:]))
        (observations, infos), terminated = self._split(rows), np.asarray(terminated.reshape(shape).all(-1))
        ended, final = terminated | truncated.reshape(shape).any(-1), np.full(self.num_envs, None, object)
        for index in np.flatnonzero(ended):
            own = [last["final_obs"] for last in lasts[index * self.num_agents :][: self.num_agents]]
            final[index] = _infos.item(self._split(_stacked(own))[0], 0)
        infos |= {"final_obs": final, "_final_obs": ended} if ended.any() else {}
        return observations, rewards.reshape(shape), terminated, ended & ~terminated, infos

    def close(self) -> None:
        """Closes each environment."""
        for env in self._columns.envs:
            env.close()


def from_pettingzoo(make: Callable[[], Any], num_envs: int) -> PettingZoo:
    """Makes PettingZoo's parallel environments fit the runners and `evaluate`.

    Their agents must have the same spaces, and end together. A runner makes a column of each agent. `state()` is the
    privileged observation. An "action_mask" in the observations or the infos marks the legal actions.

    Args:
        make: A function with no arguments, which gives one parallel environment.
        num_envs: How many environments step at once.

    Returns:
        A vector environment.
    """
    if not callable(make):
        raise _checks.wrong_type(_CALL, "make", make, "a function that makes one environment")
    envs = [make() for _ in range(_checks.size(_CALL, "num_envs", num_envs))]
    if not hasattr(envs[0], "possible_agents") or len({*map(id, envs)}) < len(envs):
        raise TypeError(f"{_CALL}: make gives {envs[0]!r}, expected a new parallel environment at each call.")
    return PettingZoo(envs)
