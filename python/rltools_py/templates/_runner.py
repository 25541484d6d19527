"""rl-tools' OnPolicyRunner."""

import copy
import math
from typing import Any

import numpy as np

from rltools_py import _checks, _devices, _seeds, envs
from rltools_py._checks import Array, ArrayLike
from rltools_py._compile import objects
from rltools_py._saving.component import Peek, Pieces, Shapes, saveable_as
from rltools_py._types import DeviceLike
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._sequential import Sequential
from rltools_py.templates._dataset import Dataset
from rltools_py.templates._model import Model
from rltools_py.templates._object import WholeObject
from rltools_py.templates._translation import Translation

_CALL = "templates.OnPolicyRunner"
_OF_THE_ENVIRONMENTS = "states", "env_parameters", "instances"
_SAVED = (
    "all_observations",
    "all_observations_privileged",
    "scalar_data",
    "episode_step",
    "is_reset",
    "generator",
    "log_std",
)


def _network_of(policy: object, env: envs.NativeEnv) -> Sequential:
    model = (
        policy._sequential
        if isinstance(policy, Model)
        else policy.model
        if isinstance(policy, GaussianPolicy)
        else None
    )
    if not isinstance(model, Sequential):
        raise _checks.wrong_type(_CALL, "policy", policy, "a templates.Model, or a GaussianPolicy of an nn.Sequential")
    if (model.input_dim, model.output_dim) != (env.observation_dim, env.action_dim):
        raise ValueError(
            f"{_CALL}: the policy maps {model.input_dim} to {model.output_dim}, expected the environment's "
            f"{env.observation_dim} observations to its {env.action_dim} actions."
        )
    if model.state_dim and env.num_agents > 1:
        raise ValueError(f"{_CALL}: the policy is recurrent, which rl-tools' runner allows for only one agent.")
    return model


@saveable_as("templates.OnPolicyRunner")
class OnPolicyRunner(WholeObject):
    """rl-tools' own `OnPolicyRunner`.

    Args:
        env: One of rl-tools' environments, or an `envs.Custom`. It gives the type, the number and the step limit of the
            runner's own instances.
        policy: A `GaussianPolicy`, or a `Model` whose outputs get noise. Its weights are read at each `collect`.
        steps: How many steps each environment takes in a `collect`.
        log_std: For a `Model`, the logarithm of the noise's deviation.
        seed: Sets the episodes' starts and the noise.
    """

    def __init__(
        self,
        env: envs.NativeEnv,
        policy: GaussianPolicy | Model,
        steps: int,
        *,
        log_std: ArrayLike = 0.0,
        seed: int | None = 0,
    ) -> None:
        if not isinstance(env, envs._InCpp):
            raise _checks.wrong_type(
                _CALL, "env", env, "one of rl-tools' environments, such as envs.Pendulum, or an envs.Custom"
            )
        if env._choices:
            raise ValueError(f"{_CALL}: env has discrete actions, and rl-tools' runner draws only Gaussian ones.")
        self._env, self._policy, self._network = env, policy, _network_of(policy, env)
        self._steps, seed = _checks.size(_CALL, "steps", steps), _seeds.resolve(_CALL, seed)
        start, dtype = self._checked_log_std(_CALL, log_std), self._network.dtype
        if start.any() and not isinstance(policy, Model):
            raise ValueError(f"{_CALL}: log_std was given, expected none: a GaussianPolicy has its own.")
        self._translation = translation = Translation(_CALL, self._network)
        self._rows, sizes = env.num_envs * env.num_agents, env._info
        row = sizes.observation_dim + (sizes.privileged_dim or sizes.observation_dim) + 2 * sizes.action_dim + 9
        numbers = (self._steps + 1) * env.num_envs * row + translation.count_numbers(self._rows)
        _checks.fits_in_memory(_CALL, numbers * dtype.itemsize + 2 * env.num_envs * sizes.instance_bytes)
        self._owned = env._instances(_CALL, dtype, 1, 0, 0)._owned  # the bytes of an instance that no copy takes
        limit = None if env.step_limit == sizes.step_limit else env.step_limit
        environments = objects.Environments(
            env._cpp_type(dtype.name), env.num_envs, limit, env._template(dtype.name).users
        )
        kind = objects.on_policy_runner(environments, translation.network, self._steps)
        fields = self._create(kind, dtype, _seeds.derive(seed, "runner"))
        self._values, self._policy_state = (
            [a for name, a in fields if name == each] for each in ("value", "policy_state")
        )
        translation.initialize(self._values)
        self._fields["log_std"][...] = start
        self._on_device: Sequential | None = None

    def _checked_log_std(self, call: str, given: ArrayLike) -> Array:
        log_std = _checks.array(call, "log_std", given)
        if log_std.shape not in ((), (1,), (self._env.action_dim,)):
            raise ValueError(f"{call}: log_std has shape {log_std.shape}, expected () or ({self._env.action_dim},).")
        if not (np.abs(log_std) <= _checks.LARGEST).all():
            raise _checks.wrong_value(call, "log_std", given, "finite numbers")
        return log_std

    @property
    def log_std(self) -> Array:
        """A view, `[action_dim]`, which can be set: the runner's own for a `Model`, and else the policy's."""
        policy = self._policy
        return self._fields["log_std"].view() if isinstance(policy, Model) else policy.parameters()["log_std"].value

    @log_std.setter
    def log_std(self, log_std: ArrayLike) -> None:
        self.log_std[...] = self._checked_log_std(self._name("log_std"), log_std)

    @property
    def dataset(self) -> Dataset:
        """What the last `collect` gave."""
        return Dataset(self, self._steps)

    def _read_policy(self, call: str) -> None:
        if isinstance(self._policy, Model):
            with self._policy._locked("collect"):
                for own, theirs in zip(self._values, self._policy._values, strict=True):
                    own[...] = theirs
        else:
            with self._policy._locked:
                self._translation.read(call, self._network, self._values)
                self._fields["log_std"][...] = self._policy._values

    def collect(self) -> Dataset:
        """Runs rl-tools' `collect`, without a critic. Episodes run on from one call to the next, also after Ctrl-C.

        Returns:
            The `Dataset`, which the next call overwrites.
        """
        with self._locked("collect"):
            self._read_policy(self._name("collect"))
            self._run("collect", "collect", work=self._steps * (self._translation.work(self._rows) + 1000))
        return self.dataset

    def collect_hybrid(self, device: DeviceLike = "cuda") -> Dataset:
        """Collects with the policy's model on our GPU kernels. The noise is that of `collect`.

        It runs rl-tools' `prologue`, and then for each step that model, `sample_actions` and `epilogue`.

        Args:
            device: Such as "cuda" or "cuda:1".

        Returns:
            The `Dataset`.
        """
        call, count = self._name("collect_hybrid"), self._env.num_envs
        _devices.parse(call, device)
        if self._network.state_dim:
            raise ValueError(f"{call}: the policy has a GRU, whose state is rl-tools' own. Use collect.")
        observations, means = self._fields["all_observations"], self._fields["actions_mean"]
        with self._locked("collect_hybrid"):
            self._read_policy(call)
            self._on_device = actor = (self._on_device or copy.deepcopy(self._network)).to(device)
            self._translation.write(call, actor, self._values)
            self._run("collect_hybrid", "prologue")
            for step in range(self._steps):
                rows = slice(step * count, (step + 1) * count)
                means[rows] = np.asarray(actor(observations[rows].reshape(self._rows, -1))).reshape(count, -1)
                self._run("collect_hybrid", "epilogue", np.array(step, np.uint64), work=1000 * count)
        return self.dataset

    def _settings(self) -> dict[str, Any]:
        return {"env": self._env, "policy": self._policy, "steps": self._steps, "env_kind": self._env._kind()}

    def _construct(self, settings: dict[str, Any]) -> None:
        env = settings["env"]
        if isinstance(env, envs.NativeEnv) and env._kind() != settings["env_kind"]:
            raise ValueError(f"env is {env._kind()}, expected {settings['env_kind']}")
        OnPolicyRunner.__init__(self, env, settings["policy"], settings["steps"])

    @staticmethod
    def _check_sizes(settings: dict[str, Any], shapes: Shapes) -> None:
        if shapes["scalar_data"][0] != (settings["steps"] + 1) * math.prod(shapes["is_reset"]):
            raise ValueError(f"scalar_data has shape {shapes['scalar_data']}, for {settings['steps']} steps")

    def _kind(self) -> Any:
        return [_CALL, self._env._kind(), self._steps]

    def _memory(self, incoming: Peek | None) -> dict[str, Pieces]:
        fields = self._fields
        if not all(name in fields for name in _OF_THE_ENVIRONMENTS):
            raise TypeError("The environment cannot be saved or copied: its C++ types are not trivially copyable.")
        memory: dict[str, Pieces] = {name: fields[name] for name in (*_SAVED, *_OF_THE_ENVIRONMENTS)}
        if self._owned.any():
            memory["instances"] = fields["instances"] * ~self._owned
        return memory | {f"policy_state.{place}": array for place, array in enumerate(self._policy_state)}

    def _validate(self, incoming: Peek) -> None:
        if (incoming("is_reset") > 1).any():
            raise ValueError("is_reset holds no bools")

    def _loaded(self, memory: dict[str, Any], linked: bool) -> None:
        if self._owned.any():
            self._fields["instances"][:, ~self._owned] = memory["instances"][:, ~self._owned]

    def __repr__(self) -> str:
        return f"{_CALL}({self._env!r}, steps={self._steps})"
