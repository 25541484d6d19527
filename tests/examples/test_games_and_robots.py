import dataclasses

import pytest

import optional
from helpers import same, values
from rltools_py import envs
from rltools_py.examples import locomotion, mappo, pqn, self_play

SMALL = {
    pqn: {"minibatches": 2},
    self_play: {"batch_size": 32, "opponent_every": 100},
    mappo: {"batch_size": 32},
    locomotion: {"batch_size": 32},
}


@pytest.mark.parametrize("example", SMALL, ids=lambda module: module.__name__.rpartition(".")[2])
def test_it_resumes_exactly(example, tmp_path):
    if example is locomotion:
        optional.require("mujoco")
    config = example.Config(total_steps=1500, num_envs=4, steps=16, progress=False, **SMALL[example])
    whole, saving = example.train(config), dataclasses.replace(config, checkpoint=str(tmp_path / "saved"))
    first = example.train(saving, callback=lambda agent, steps: steps > 500)
    assert (values(first.policy) != values(whole.policy)).any()
    resumed = example.train(dataclasses.replace(saving, resume="", threads=2))
    same(values(resumed.policy), values(whole.policy))
    assert resumed.curve == whole.curve


@pytest.mark.unsanitized
@pytest.mark.parametrize(("example", "steps", "least"), [(self_play, 200_000, 0.5), (mappo, 600_000, -21)])
def test_it_learns(example, steps, least):
    assert example.train(example.Config(total_steps=steps, eval_episodes=600, progress=False)).evaluate().mean() > least


def test_an_agent_acts_on_images():
    agent = pqn.train(pqn.Config(total_steps=4, num_envs=4, steps=16, progress=False))
    seen = envs.MinAtar("Breakout", 3).reset()[0]
    same(agent.act(seen), agent.policy(seen)), same(agent.act(seen[1]), agent.policy(seen)[1])
