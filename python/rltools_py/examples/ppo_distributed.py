"""Data-parallel PPO: torchrun --nproc-per-node 2 -m rltools_py.examples.ppo_distributed"""

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import distributed
from tqdm import trange

from rltools_py import nn
from rltools_py._checks import Array
from rltools_py.examples import _cli, _workers, ppo


def average(gradients: Sequence[Array]) -> None:
    """Replace each view's numbers by their mean over the workers, in place."""
    for view in gradients:
        distributed.all_reduce(torch.from_numpy(view))
        view /= distributed.get_world_size()


def train(config: ppo.Config) -> ppo.Agent:
    """Train in each process of the group. All end with the same agent; `total_steps` counts them together."""
    rank, workers = distributed.get_rank(), distributed.get_world_size()
    agent, optimizer = _workers.build(config)
    collector = _workers.Collector(agent, rank)
    gradients = [agent.policy.model.flat_gradients, agent.critic.flat_gradients]
    if isinstance(agent.policy, nn.GaussianPolicy):
        gradients.append(agent.policy.parameters()["log_std"].grad)

    size = workers * config.steps * config.num_envs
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
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line. Without torchrun, the group is this process alone."""

    def in_group(config: ppo.Config) -> ppo.Agent:
        alone: dict[str, Any] = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", **({} if "RANK" in os.environ else alone))
        agent, rank = train(config), distributed.get_rank()
        distributed.destroy_process_group()
        return sys.exit() if rank else agent  # the first worker reports

    _cli.run(ppo.Config, in_group, __doc__, arguments)


if __name__ == "__main__":
    main()
