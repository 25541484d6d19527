import statistics

import numpy as np
import pytest

import optional
from helpers import gymnasium_score, same, values
from rltools_py.examples import ppo


@pytest.mark.unsanitized
def test_the_median_agent_solves_gymnasiums_pendulum():
    agents = [ppo.train(ppo.Config(seed=seed, progress=False)) for seed in range(5)]
    assert statistics.median(map(gymnasium_score, agents)) >= -200
    assert np.abs(agents[0].act(np.random.default_rng(0).normal(0, 9, (99, 3)))).max() == 1


def test_a_seed_repeats_a_training():
    config = ppo.Config(total_steps=10_000, progress=False)
    same(values(ppo.train(config).policy), values(ppo.train(config).policy))


def test_the_command_line_trains_evaluates_and_plots(tmp_path, capsys):
    optional.require("matplotlib")
    ppo.main(
        [
            "--total-steps",
            "9000",
            "--hidden",
            "256",
            "256",
            "--no-normalize",
            "--plot",
            str(tmp_path / "a.png"),
        ]
    )
    printed = capsys.readouterr()
    assert "Mean return over 100 episodes" in printed.out and "100%" in printed.err
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("flags", ["--epochs 0", "--lr -1", "--plot no/folder/a.png", "--plot a.txt"])
def test_a_bad_flag_is_one_clear_line(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        ppo.main(flags.split())
    assert flags.split()[0][2:] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.unsanitized
def test_cartpole_is_solved():
    settings = {"num_envs": 8, "steps": 128, "epochs": 10, "activation": "tanh", "gamma": 0.98, "reward_scale": 0.1}
    settings |= {"env": "CartPole-v1", "total_steps": 100_000, "eval_episodes": 10, "progress": False}
    agents = [ppo.train(ppo.Config(seed=seed, **settings)) for seed in range(3)]  # about one in six falls short
    assert np.median([agent.evaluate().mean() for agent in agents]) >= 475 and agents[0].act([0, 0, 0.2, 1]) == 1


@pytest.mark.parametrize("env", ["bottleneck", "quadrotor", "Pendulum-v1"])
def test_other_environments_train(env):
    assert np.isfinite(
        ppo.train(ppo.Config(env=env, total_steps=1, steps=64, eval_episodes=2, progress=False)).evaluate()
    ).all()


@pytest.mark.unsanitized
def test_the_torch_example_learns():
    from rltools_py.examples import ppo_torch

    assert gymnasium_score(ppo_torch.train(ppo_torch.Config(total_steps=200_000, progress=False))) > -400
