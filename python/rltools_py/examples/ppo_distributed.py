"""Data-parallel PPO: torchrun --nproc-per-node 2 -m rltools_py.examples.ppo_distributed"""

import dataclasses
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import distributed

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
    The first process alone reads and writes the checkpoint and the logs.
    """
    rank, workers = distributed.get_rank(), distributed.get_world_size()
    received = [None if rank else experiment.resume(config)]
    distributed.broadcast_object_list(received)
    agent, optimizer = ppo_ray.build(config, env, received[0])
    parts = received[0] or ppo_ray.parts_of(agent, optimizer)
    collector = ppo_ray.Collector(agent, parts["workers_started"] + rank)
    parts["workers_started"] += workers
    gradients = [agent.policy.model.flat_gradients, agent.critic.flat_gradients]
    if isinstance(agent.policy, nn.GaussianPolicy):
        gradients.append(agent.policy.parameters()["log_std"].grad)

    def stops(agent: ppo.Agent, steps: int) -> bool:
        distributed.all_reduce(votes := torch.tensor(int(bool(callback and callback(agent, steps)))))
        return bool(votes)

    quiet = dataclasses.replace(config, progress=False, checkpoint=None, csv=None, tensorboard=None)
    with experiment.Run(quiet if rank else config, parts, "approx_kl", agent=agent, callback=callback and stops) as run:
        for _ in run.rounds(workers * config.steps * agent.spec.num_envs):
            rollout, seen = collector.collect()
            loss = ppo.update(agent, optimizer, rollout, after_backward=lambda: average(gradients))
            everyones: list[Any] = [None] * workers
            distributed.all_gather_object(everyones, (seen, rollout.episode_returns.tolist()))
            if agent.normalizer:
                for normalizer, _ in everyones:
                    agent.normalizer.merge(normalizer)
            run.record([each for _, returns in everyones for each in returns], loss.approx_kl)
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line. Without torchrun, the group is this process alone."""

    launched = os.getpid()

    def in_group(config: ppo.Config) -> ppo.Agent:
        if "RANK" in os.environ and os.getpid() != launched:
            raise ValueError("--seeds trains each seed in one process, and so does not go with torchrun.")
        alone: dict[str, Any] = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", **({} if "RANK" in os.environ else alone))
        agent, rank = train(config), distributed.get_rank()
        distributed.destroy_process_group()
        return sys.exit() if rank else agent  # the first worker reports

    experiment.cli(ppo.Config, in_group, __doc__, arguments)


if __name__ == "__main__":
    main()
