"""Data-parallel PPO: torchrun --nproc-per-node 2 -m rltools_py.examples.ppo_distributed"""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import distributed
from tqdm import trange

from rltools_py import experiment, nn
from rltools_py.examples import ppo, ppo_ray


def average(gradients: Sequence[NDArray[Any]]) -> None:
    """Replace each view's numbers by their mean over the workers, in place."""
    for view in gradients:
        distributed.all_reduce(torch.from_numpy(view))
        view /= distributed.get_world_size()


def train(config: ppo.Config, *, env: Any = None, callback: experiment.Callback | None = None) -> ppo.Agent:
    """Train in each process of the group. All end with the same agent; `total_steps` counts them together.

    `env` replaces the config's. `callback(agent, steps)` follows each round; True in any process ends the training.
    """
    rank, workers = distributed.get_rank(), distributed.get_world_size()
    agent, optimizer = ppo_ray.build(config, env)
    collector = ppo_ray.Collector(agent, rank)
    gradients = [agent.policy.model.flat_gradients, agent.critic.flat_gradients]
    if isinstance(agent.policy, nn.GaussianPolicy):
        gradients.append(agent.policy.parameters()["log_std"].grad)

    size = workers * config.steps * agent.spec.num_envs
    for steps in trange(size, config.total_steps + size, size, disable=rank > 0 or not config.progress):
        rollout, seen = collector.collect()
        ppo.update(agent, optimizer, rollout, after_backward=lambda: average(gradients))
        if agent.normalizer:
            everyones: list[Any] = [None] * workers
            distributed.all_gather_object(everyones, seen)
            for normalizer in everyones:
                agent.normalizer.merge(normalizer)
        if len(rollout.episode_returns):
            agent.curve.append((steps, float(rollout.episode_returns.mean())))
        if callback:
            distributed.all_reduce(stops := torch.tensor(int(bool(callback(agent, steps)))))
            if stops:
                break
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line. Without torchrun, the group is this process alone."""

    def in_group(config: ppo.Config) -> ppo.Agent:
        alone: dict[str, Any] = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", **({} if "RANK" in os.environ else alone))
        agent, rank = train(config), distributed.get_rank()
        distributed.destroy_process_group()
        return sys.exit() if rank else agent  # the first worker reports

    experiment.cli(ppo.Config, in_group, __doc__, arguments)


if __name__ == "__main__":
    main()
