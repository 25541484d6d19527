import statistics

import pytest

from helpers import gymnasium_score
from rltools_py.examples import sac


@pytest.mark.unsanitized
def test_the_median_agent_solves_gymnasiums_pendulum():
    agents = [sac.train(sac.Config(seed=seed, progress=False)) for seed in range(3)]
    assert statistics.median(map(gymnasium_score, agents)) >= -200


def test_the_command_line_trains_and_evaluates(capsys):
    sac.main(["--total-steps", "300", "--eval-episodes", "3", "--no-progress"])
    assert "Mean return over 3 episodes" in capsys.readouterr().out


def test_actions_span_a_gymnasium_environments_bounds():
    agent = sac.train(sac.Config(env="Pendulum-v1", total_steps=250, eval_episodes=1, progress=False))
    agent.policy.parameters()["2.biases"].value[0] = 99
    assert agent.act([1, 0, 0]) == 2 and agent.evaluate() < 0
