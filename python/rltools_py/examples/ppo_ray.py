"""PPO in which Ray actors collect, while a learner merges their normalizers and sends weights back."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

import rltools_py as rlt
from rltools_py import envs, experiment
from rltools_py.examples import ppo


@dataclass(frozen=True)
class Config(ppo.Config):
    """PPO's settings. Each worker has `num_envs` environments."""

    workers: int = experiment.option(2, "Ray actors that collect")

    def __post_init__(self) -> None:
        super().__post_init__()
        experiment.require_positive(self, "workers")


_FOR_ONE_PROCESS = (
    *("checkpoint", "resume", "csv", "tensorboard", "device"),
    *("anneal_lr", "target_kl", "normalize_rewards", "mask_key"),
)


def build(config: ppo.Config, env: Any = None) -> tuple[ppo.Agent, Any]:
    """An agent and its optimizer. Every worker's are the same."""
    plain = ppo.Config()
    if changed := [name for name in _FOR_ONE_PROCESS if getattr(config, name) != getattr(plain, name)]:
        raise ValueError(f"Config: {' and '.join(changed)} can only be set for the example with one process.")
    if config.threads is not None:
        rlt.set_num_threads(config.threads)
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    parts = ppo.build(config, env, spec := envs.describe(env))
    return ppo.Agent(config, spec, parts["policy"], parts["critic"], parts["normalizer"], env=given), parts["optimizer"]


class Collector:
    """Collects with an agent's models, on episodes of its own, and leaves the agent's normalizer alone."""

    def __init__(self, agent: ppo.Agent, worker: int) -> None:
        config, self.agent = agent.config, agent
        self._own = agent.normalizer and rlt.RunningNormalizer(agent.spec.observation_dim)
        env = envs.make(config.env, config.num_envs) if agent.env is None else agent.env
        seed = (config.seed << 16) + worker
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


def _shared(agent: ppo.Agent) -> list[Any]:
    return [part for part in (agent.policy, agent.critic, agent.normalizer) if part is not None]


class Worker:
    """The actor."""

    def __init__(self, config: ppo.Config, number: int, env: Any = None) -> None:
        self._collector = Collector(build(config, env)[0], number)

    def collect(self, states: list[dict[str, Any]]) -> tuple[rlt.Rollout, rlt.RunningNormalizer]:
        """Take the learner's weights and statistics, and collect with them."""
        for part, state in zip(_shared(self._collector.agent), states, strict=True):
            part.load_state_dict(state)
        return self._collector.collect()


def train(
    config: Config,
    each_round: Callable[[list[Any]], None] | None = None,
    *,
    env: Any = None,
    callback: experiment.Callback | None = None,
) -> ppo.Agent:
    """Train on the cluster that Ray is connected to, or on a local one. `each_round` gets the actors.

    A worker that is lost is replaced, and only its rollout is missed. Each gets a copy of `env`, if that is given.
    `callback(agent, steps)` follows each round; True ends the training.
    """
    import ray

    agent, optimizer = build(config, env)
    start: Any = ray.remote(num_cpus=0)(Worker).remote
    workers, started = [start(config, number, env) for number in range(config.workers)], config.workers
    steps = losses = 0
    with tqdm(total=config.total_steps, unit="step", unit_scale=True, disable=not config.progress) as bar:
        while steps < config.total_steps:
            if each_round:
                each_round(workers)
            states = ray.put([part.state_dict() for part in _shared(agent)])
            for place, result in enumerate([worker.collect.remote(states) for worker in workers]):
                try:
                    rollout, seen = ray.get(result)
                except ray.exceptions.RayActorError:
                    if (losses := losses + 1) > 3 * config.workers:  # in a row: new workers die too
                        raise
                    warnings.warn(f"Worker {place} was lost, and is replaced.", stacklevel=2)
                    workers[place], started = start(config, started, env), started + 1
                    continue
                ppo.update(agent, optimizer, rollout)
                if agent.normalizer:
                    agent.normalizer.merge(seen)
                steps, losses = steps + rollout.rewards.size, 0
                bar.update(rollout.rewards.size)
                if len(rollout.episode_returns):
                    agent.curve.append((steps, float(rollout.episode_returns.mean())))
            if callback and callback(agent, steps):
                break
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
