"""What a training gives, and how that is scored."""

import dataclasses
from typing import Any

import numpy as np

from rltools_py import envs
from rltools_py._checks import Array
from rltools_py._runners import evaluation
from rltools_py.experiment._settings import settings_of
from rltools_py.nn._policy import Policy


def continuous_spec(config: Any, env: Any) -> envs.Spec:
    """`envs.describe(env)`, which must be one agent with bounded, continuous actions."""
    spec = envs.describe(env)
    if spec.discrete or spec.num_agents > 1 or not np.isfinite([spec.action_low, spec.action_high]).all():
        raise ValueError(f"Config: env is {config.env!r}, expected one agent with bounded, continuous actions.")
    return spec


def evaluate(config: Any, policy: Any, env: Any = None, **options: Any) -> Array:
    """The returns of `config.eval_episodes` new episodes without noise, on `env` or else on `config.env`.

    `options` go to `rlt.evaluate`.
    """
    episodes = settings_of(config).eval_episodes
    env = envs.make(config.env, min(episodes, 20)) if env is None else env
    return evaluation.evaluate(env, policy, episodes, seed=config.seed + 1, **options)


@dataclasses.dataclass
class Agent:
    """A trained policy. `curve` holds (steps, mean return) for each round in which episodes ended.

    `env` is the environment that the training was given, if it did not make `config.env`.
    """

    config: Any
    spec: envs.Spec
    policy: Any
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    env: Any = dataclasses.field(default=None, kw_only=True)

    def act(self, observations: Any) -> Any:
        """Noiseless actions for raw observations, in the environment's bounds."""
        rows = self.spec.flatten(observations)
        if isinstance(self.policy, Policy) and (shape := self.policy._backend.image_shape):
            rows = rows.reshape(*rows.shape[:-1], *shape)
        return self.spec.to_env(self.policy(rows))

    def evaluate(self) -> Any:
        """The returns of new episodes, without noise."""
        return evaluate(self.config, self.policy, self.env)
