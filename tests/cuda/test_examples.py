"""The examples with --device."""

import numpy as np
import pytest

from examples.test_algorithms import small
from helpers import close, values
from rltools_py.examples import dqn, iql, mappo, ppo, ppo_recurrent, pqn, sac, self_play, td3, tdmpc, tqc

FEW = {"total_steps": 8, "warmup_steps": 4}


@pytest.mark.parametrize(
    ("example", "changes"),
    [
        (ppo, {"total_steps": 64, "steps": 8, "reward_scale": 0.5, "anneal_lr": True}),
        (ppo, {"total_steps": 64, "steps": 8, "env": "CartPole-v1"}),
        (ppo_recurrent, {"total_steps": 64, "steps": 8}),
        (sac, FEW),
        (td3, FEW),
        (tqc, FEW),
        (tdmpc, {"total_steps": 14, "warmup_steps": 12, "iterations": 1}),
        (dqn, {"total_steps": 16, "train_every": 8, "prioritized": False}),
        (iql, {"total_steps": 2, "eval_every": 1, "batch_size": 16}),
    ],
)
def test_it_trains_the_cpus_weights(example, changes, tmp_path):
    found, expected = (
        example.train(small(example, device=device, checkpoint=str(tmp_path / device), **changes))
        for device in ("cuda", "cpu")
    )
    assert found.policy.device == "cpu" and np.isfinite(found.evaluate()).all()
    close(values(found.policy), values(expected.policy), 1e-4)


@pytest.mark.parametrize(
    ("example", "changes"),
    [(pqn, {"minibatches": 2}), (self_play, {"hidden": (16,), "opponent_every": 30}), (mappo, {"hidden": (16,)})],
)
def test_a_games_example_trains_the_cpus_weights(example, changes):
    sizes = {"total_steps": 64, "num_envs": 4, "steps": 8, "epochs": 1, "progress": False}
    found, expected = (example.train(example.Config(device=device, **sizes, **changes)) for device in ("cuda", "cpu"))
    close(values(found.policy), values(expected.policy), 1e-3)
