"""What the examples with several workers share."""

from typing import Any

import rltools_py as rlt
from rltools_py import envs
from rltools_py.examples import ppo

_FOR_ONE_PROCESS = (
    *("checkpoint", "resume", "csv", "tensorboard", "device"),
    *("anneal_lr", "target_kl", "normalize_rewards", "mask_key"),
)


def build(config: ppo.Config) -> tuple[ppo.Agent, Any]:
    """An agent and its optimizer. Every worker's are the same."""
    plain = ppo.Config()
    if given := [name for name in _FOR_ONE_PROCESS if getattr(config, name) != getattr(plain, name)]:
        raise ValueError(f"Config: {' and '.join(given)} can only be set for the example with one process.")
    if config.threads is not None:
        rlt.set_num_threads(config.threads)
    env = envs.make(config.env, config.num_envs)
    parts = ppo.build(config, env, spec := envs.describe(env))
    return ppo.Agent(config, spec, parts["policy"], parts["critic"], parts["normalizer"]), parts["optimizer"]


class Collector:
    """Collects with an agent's models, on episodes of its own, and leaves the agent's normalizer alone."""

    def __init__(self, agent: ppo.Agent, worker: int) -> None:
        config, self.agent = agent.config, agent
        self._own = agent.normalizer and rlt.RunningNormalizer(agent.spec.observation_dim)
        env, seed = envs.make(config.env, config.num_envs), (config.seed << 16) + worker
        self._runner = rlt.OnPolicyRunner(
            env, agent.policy, config.steps, critic=agent.critic, normalizer=self._own, seed=seed
        )

    def collect(self) -> tuple[rlt.Rollout, rlt.RunningNormalizer]:
        """A rollout, and the statistics of its raw observations alone, for merging."""
        shared, seen = self.agent.normalizer, rlt.RunningNormalizer(self.agent.spec.observation_dim)
        if shared and self._own:
            self._own.load_state_dict(shared.state_dict())
        rollout = self._runner.collect()
        if shared:
            seen.update(shared.denormalize(rollout.observations[rollout.valid]))
        return rollout, seen
