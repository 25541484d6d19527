"""PPO in which Ray actors collect, while a learner merges their normalizers and sends weights back."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

import rltools_py as rlt
from rltools_py import _checks
from rltools_py.examples import _cli, _workers, ppo


@dataclass(frozen=True)
class Config(ppo.Config):
    """PPO's settings. Each worker has `num_envs` environments."""

    workers: int = _cli.option(2, "Ray actors that collect")

    def __post_init__(self) -> None:
        super().__post_init__()
        _cli.require_positive(self, "workers")


def _shared(agent: ppo.Agent) -> list[Any]:
    return [part for part in (agent.policy, agent.critic, agent.normalizer) if part is not None]


class Worker:
    """The actor."""

    def __init__(self, config: ppo.Config, number: int) -> None:
        self._collector = _workers.Collector(_workers.build(config)[0], number)

    def collect(self, states: list[dict[str, Any]]) -> tuple[rlt.Rollout, rlt.RunningNormalizer]:
        """Take the learner's weights and statistics, and collect with them."""
        for part, state in zip(_shared(self._collector.agent), states, strict=True):
            part.load_state_dict(state)
        return self._collector.collect()


def train(config: Config, each_round: Callable[[list[Any]], None] | None = None) -> ppo.Agent:
    """Train on the cluster that Ray is connected to, or on a local one. `each_round` gets the actors.

    A worker that is lost is replaced, and only its rollout is missed.
    """
    ray = _checks.extra("ppo_ray", "ray", "ray")
    agent, optimizer = _workers.build(config)
    start = ray.remote(num_cpus=0)(Worker).remote
    workers, started = [start(config, number) for number in range(config.workers)], config.workers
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
                    workers[place], started = start(config, started), started + 1
                    continue
                ppo.update(agent, optimizer, rollout)
                if agent.normalizer:
                    agent.normalizer.merge(seen)
                steps, losses = steps + rollout.rewards.size, 0
                bar.update(rollout.rewards.size)
                if len(rollout.episode_returns):
                    agent.curve.append((steps, float(rollout.episode_returns.mean())))
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    _cli.run(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
