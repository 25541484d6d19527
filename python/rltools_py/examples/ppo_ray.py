"""PPO in which Ray actors collect, while a learner merges their normalizers and sends weights back."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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


_FOR_ONE_PROCESS = "device", "anneal_lr", "target_kl", "normalize_rewards", "mask_key"


def build(config: ppo.Config, env: Any = None, parts: dict[str, Any] | None = None) -> tuple[ppo.Agent, Any]:
    """An agent and its optimizer: new ones, which are the same in every worker, or those of a checkpoint's `parts`."""
    plain = ppo.Config()
    if changed := [name for name in _FOR_ONE_PROCESS if getattr(config, name) != getattr(plain, name)]:
        raise ValueError(f"Config: {' and '.join(changed)} can only be set for the example with one process.")
    if config.threads is not None:
        rlt.set_num_threads(config.threads)
    given, env = env, envs.make(config.env, config.num_envs) if env is None else env
    spec = envs.describe(env)
    parts = parts or ppo.build(config, env, spec)
    agent = ppo.Agent(config, spec, parts["policy"], parts["critic"], parts["normalizer"], parts["curve"], given)
    return agent, parts["optimizer"]


def parts_of(agent: ppo.Agent, optimizer: Any) -> dict[str, Any]:
    """What a checkpoint holds. The workers' episodes are not among it."""
    models = {"policy": agent.policy, "critic": agent.critic, "normalizer": agent.normalizer}
    return models | {"optimizer": optimizer, "curve": agent.curve, "steps": 0, "workers_started": 0}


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

    A worker that is lost is replaced by one that collects in its place. Each gets a copy of `env`, if that is given.
    `callback(agent, steps)` follows each round; True ends the training.
    """
    import ray

    saved = experiment.resume(config)
    agent, optimizer = build(config, env, saved)
    parts = saved or parts_of(agent, optimizer)

    def start() -> Any:
        parts["workers_started"] += 1  # so that each has episodes of its own
        return ray.remote(num_cpus=0)(Worker).remote(config, parts["workers_started"] - 1, env)

    def result_of(place: int, pending: Any, states: Any, tries: int = 4) -> Any:
        try:
            return ray.get(pending)
        except ray.exceptions.RayActorError:
            if tries == 1:  # new workers die too
                raise
        warnings.warn(f"Worker {place} was lost, and is replaced.", stacklevel=3)
        workers[place] = start()
        return result_of(place, workers[place].collect.remote(states), states, tries - 1)

    workers = [start() for _ in range(config.workers)]
    with experiment.Run(config, parts, "approx_kl", agent=agent, callback=callback) as run:
        for _ in run.rounds(config.workers * config.steps * agent.spec.num_envs):
            if each_round:
                each_round(workers)
            states, returns = ray.put([part.state_dict() for part in _shared(agent)]), []
            for place, pending in enumerate([worker.collect.remote(states) for worker in workers]):
                rollout, seen = result_of(place, pending, states)
                loss = ppo.update(agent, optimizer, rollout)
                if agent.normalizer:
                    agent.normalizer.merge(seen)
                returns += rollout.episode_returns.tolist()
            run.record(returns, loss.approx_kl)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
