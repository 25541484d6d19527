"""The launches, waits and copies that docs/cuda.md lists."""

import re
from pathlib import Path

import pytest

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py.examples import ppo

PAGE = (Path(__file__).parents[2] / "docs" / "cuda.md").read_text()


def parts(width, device="cuda"):
    actor, critic = (nn.MLP(3, [width, width], 1, seed=seed).to(device) for seed in range(2))
    return nn.GaussianPolicy(actor).to(device), critic


def update(width):
    policy, critic = parts(width)
    rollout = rlt.OnPolicyRunner(envs.Pendulum(128).to("cuda"), policy, 2, critic=critic).collect()
    advantages, returns = rollout.gae()
    batch, optimizer = (
        next(rollout.minibatches(256, advantages=advantages, returns=returns)),
        optim.Adam([policy, critic]),
    )
    return lambda: ppo.learn(policy, critic, optimizer, batch, 0.2, 0.0, 0.5, 0.5)


def collect():
    return rlt.OnPolicyRunner(envs.Pendulum(32).to("cuda"), parts(64)[0], 32).collect


def hybrid(width):
    return rlt.OnPolicyRunner(envs.Pendulum(16), parts(width, "cpu")[0], 32).collect_hybrid


WORKS = {
    "a PPO update of 256 rows, 64 wide": lambda: update(64),
    "the same, 256 wide": lambda: update(256),
    "a `collect` of 32 steps, 64 wide": collect,
    "a `collect_hybrid` of 32 steps, 64 wide": lambda: hybrid(64),
    "the same, 300 wide": lambda: hybrid(300),
}


@pytest.mark.parametrize("name", WORKS)
def test_the_manuals_counts(name, emulator):
    work = WORKS[name]()
    work()
    counts = emulator.counted(work)
    row = re.search(rf"\| {re.escape(name)} \|(.*)\|", PAGE)[1].replace(",", "")
    assert [*map(int, row.split("|"))] == list(counts.values())
