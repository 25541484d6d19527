"""Hybrid collection beside a torch loop, and GAE beside the card's memory bandwidth."""

import copy
import sys
from collections.abc import Iterator

import torch
from benchmarks.harness import Row, compare

import rltools_py as rlt
from rltools_py import envs, nn


def hybrid(count: int = 4096, steps: int = 32) -> Row:
    model, env = nn.MLP(3, [1024, 1024], 1), envs.Pendulum(count)
    runner, module = rlt.OnPolicyRunner(env, nn.GaussianPolicy(model), steps), copy.deepcopy(model.to_torch()).cuda()
    observations = env.reset()[0]

    @torch.no_grad()
    def torch_loop() -> None:
        nonlocal observations
        kept = []
        for _ in range(steps):
            normal = torch.distributions.Normal(module(torch.from_numpy(observations).cuda()), 1.0, validate_args=False)
            actions = normal.sample()
            observations, *results = env.step(actions.cpu())
            kept.append((observations, actions, normal.log_prob(actions), results))
        torch.cuda.synchronize()

    name = f"`collect_hybrid`, Pendulum, 3-1024-1024-1, {count:,} x {steps}; a step"
    return compare(name, runner.collect_hybrid, {"a torch loop": torch_loop}, None, per=count * steps)


def advantages(steps: int = 256, columns: int = 2**18) -> Row:
    rewards, values = torch.rand(steps, columns, device="cuda"), torch.rand(steps + 1, columns, device="cuda")
    terminated = rewards < 0.01
    moved = 17 * rewards.numel()  # two floats and a flag in, two floats out
    source = torch.empty(moved // 2, dtype=torch.uint8, device="cuda")
    peer = {"a copy that moves as many bytes": lambda: (source.clone(), torch.cuda.synchronize())}
    ours = lambda: (rlt.gae(rewards, values, terminated), torch.cuda.synchronize())  # noqa: E731
    row = compare(f"`gae` on CUDA; {steps} x {columns:,}", ours, peer, None)
    row.note = f"{moved / row.ours / 1e9:.0f} GB/s on {torch.cuda.get_device_name()}"
    return row


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("The GPU benchmarks are skipped: torch sees no GPU.", file=sys.stderr)
        return
    yield hybrid()
    yield advantages()
