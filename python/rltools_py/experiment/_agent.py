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
    """Describes an environment, and refuses it unless it has one agent with bounded, continuous actions.

    Args:
        config: Its `env` names the environment in the error.
        env: The environment.

    Returns:
        Its `envs.Spec`.
    """
    spec = envs.describe(env)
    if spec.discrete or spec.num_agents > 1 or not np.isfinite([spec.action_low, spec.action_high]).all():
        raise ValueError(f"Config: env is {config.env!r}, expected one agent with bounded, continuous actions.")
    return spec


def evaluate(config: Any, policy: Any, env: Any = None, **options: Any) -> Array:
    """Plays `config.eval_episodes` new episodes without noise.

    Args:
        config: The training's settings.
        policy: One of `nn`'s policies.
        env: The environment. By default it makes `config.env`.
        **options: Keywords for `rlt.evaluate`.

    Returns:
        The episodes' returns.
    """
    episodes = settings_of(config).eval_episodes
    env = envs.make(config.env, min(episodes, 20)) if env is None else env
    return evaluation.evaluate(env, policy, episodes, seed=config.seed + 1, **options)


@dataclasses.dataclass
class Agent:
    """What a training returns: a policy, with what it takes to use it.

    Attributes:
        config: The training's settings.
        spec: The environment's sizes.
        policy: The trained policy.
        curve: A list of `(steps, mean return)`, for each round in which episodes ended.
        env: The environment that the training was given, or None if it made `config.env`.
    """

    config: Any
    spec: envs.Spec
    policy: Any
    curve: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    env: Any = dataclasses.field(default=None, kw_only=True)

    def act(self, observations: Any) -> Any:
        """Acts without noise.

        Args:
            observations: One or a batch, raw, as the environment gives them.

        Returns:
            The actions as the environment takes them, within its bounds.
        """
        rows = self.spec.flatten(observations)
        if isinstance(self.policy, Policy) and (shape := self.policy._backend.image_shape):
            rows = rows.reshape(*rows.shape[:-1], *shape)
        return self.spec.to_env(self.policy(rows))

    def evaluate(self) -> Any:
        """The returns, `[config.eval_episodes]`, of new episodes without noise."""
        return evaluate(self.config, self.policy, self.env)
