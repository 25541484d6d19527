"""The launches, waits and copies that docs/cuda-inside.md lists, and the plans for real cards."""

import re
from pathlib import Path

import numpy as np
import pytest

import emulating
import rltools_py as rlt
from helpers import on_gpu
from rltools_py import envs, nn, optim
from rltools_py._devices.cuda.gpu import Recording
from rltools_py.examples import ppo

PAGE = (Path(__file__).parents[2] / "docs" / "cuda-inside.md").read_text()


def parts(width, device):
    actor, critic = (nn.MLP(3, [width, width], 1, seed=seed).to(device) for seed in range(2))
    return nn.GaussianPolicy(actor).to(device), critic


def update(width, device, rows=256):
    policy, critic = parts(width, device)
    columns = dict.fromkeys(("log_probs", "advantages", "returns"), ()) | {"observations": (3,), "actions": (1,)}
    arrays = {name: on_gpu(np.ones((rows, *shape), np.float32), int(device[5:])) for name, shape in columns.items()}
    batch, optimizer = rlt.Minibatch(privileged=None, values=None, **arrays), optim.Adam([policy, critic])
    return lambda: ppo.learn(policy, critic, optimizer, batch, 0.2, 0.0, 0.5, 0.5)


def collect(device):
    return rlt.OnPolicyRunner(envs.Pendulum(32).to(device), parts(64, device)[0], 32).collect


def hybrid(width, device):
    runner = rlt.OnPolicyRunner(envs.Pendulum(16), parts(width, "cpu")[0], 32)
    return lambda: runner.collect_hybrid(device)


WORKS = {
    "a PPO update of 256 rows, 64 wide": lambda device: update(64, device),
    "the same, 256 wide": lambda device: update(256, device),
    "a `collect` of 32 steps, 64 wide": collect,
    "a `collect_hybrid` of 32 steps, 64 wide": lambda device: hybrid(64, device),
    "the same, 300 wide": lambda device: hybrid(300, device),
}


@pytest.mark.parametrize("name", WORKS)
def test_the_manuals_counts(name, emulator):
    work = WORKS[name](emulator.card("H100"))
    work()
    counts = emulator.counted(work)
    row = re.search(rf"\| {re.escape(name)} \|(.*)\|", PAGE)[1].replace(",", "")
    assert [*map(int, row.split("|"))] == list(counts.values())


def launches_of(work, monkeypatch):
    """Its plan, which does not run."""
    monkeypatch.setattr(Recording, "replay", lambda self: None)
    work()
    return ppo.learn._last._program._launches.planned


def test_a_small_update_has_few_barriers_and_its_optimizer_many_blocks(emulator, monkeypatch):
    launches = launches_of(update(64, emulator.card("H100")), monkeypatch)
    barriers = sum(len(launch.levels) for launch in launches)
    assert barriers <= 45 and f"has {barriers} barriers" in PAGE
    assert [each.kind for each in launches[-1].parallel] == ["update"] and launches[-1].blocks >= 13


@pytest.mark.parametrize(("card", "blocks"), [("H100", 132), ("T4", 40)])
def test_many_rows_get_large_tiles_on_every_multiprocessor(card, blocks, emulator, monkeypatch):
    launches = launches_of(update(64, emulator.card(card), 32_768), monkeypatch)
    multiplying = [x for x in launches if any(each.is_product for level in x.levels for each in level)]
    assert multiplying and all(x.tile_rows == 64 and x.blocks >= blocks for x in multiplying)
    assert all(0 < x.tile_bytes + x.code_bytes <= emulating.CARDS[card][2] for x in multiplying if card == "H100")


def test_a_card_with_little_shared_memory_keeps_its_tiles_large(emulator, monkeypatch):
    launch = max(launches_of(update(64, "cuda:0", 32_768), monkeypatch), key=lambda each: each.code_bytes)
    assert launch.tile_rows == 64 and 0 < launch.tile_bytes < emulator.shared_bytes
