import dataclasses
import statistics

import numpy as np
import pytest

import pinned
import pinned_34474bb
import rltools_py as rlt
from helpers import gymnasium_score, same, values
from rltools_py import envs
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


@pytest.mark.parametrize(
    ("path", "settings", "scale"),
    [
        (pinned.FOLDER / "sac.safetensors", pinned.SAC, 1),
        *(
            (pinned_34474bb.FOLDER / f"example_{name}.safetensors", pinned_34474bb.EXAMPLES[name][1], scale)
            for name, scale in {"sac": 1, "sac_gymnasium": 2}.items()
        ),
    ],
)
def test_a_checkpoint_with_no_runner_is_converted(path, settings, scale, tmp_path):
    old, new = rlt.load(path), str(tmp_path / "new")
    config = sac.Config(**settings | {"progress": False}, total_steps=32, resume=str(path), checkpoint=new)
    same(values(sac.train(config).policy), values(old["policy"]))
    agent = sac.train(dataclasses.replace(config, total_steps=210, resume=new))
    parts = rlt.load(new, env=envs.make(config.env, 1))
    assert [each.age for each in parts["optimizers"]] == [each.age + 178 for each in old["optimizers"]]
    assert [steps for steps, _ in agent.curve] == ([200] if "env" in old else [])

    sac.train(dataclasses.replace(config, total_steps=33))
    buffer = rlt.load(new, env=envs.make(config.env, 1))["buffer"]
    same(buffer.actions[0, :32], scale * old["buffer"].actions[0, :32])
    same(buffer.rewards[0, :32], old["buffer"].rewards[0, :32])
    goes_on = (buffer.observations[0, 32] == buffer.next_observations[0, 31]).all()
    assert goes_on == ("env" in old) != buffer.truncated[0, 31]


def test_its_helpers_make_the_same_update(random):
    config, spec = sac.Config(hidden=(8,)), envs.describe(envs.Pendulum(1))
    first, second = sac.build(config, spec), sac.build(config, spec)
    rows = random.normal(size=(2, 9, 1, 3))
    first["buffer"].extend(rows[0], rows[0, ..., :1], rows[1, ..., 0], rows[1], np.zeros((9, 1), bool))
    batch, before = first["buffer"].sample(8), values(first["policy"])
    agent = sac.Agent(config, spec, *(first[name] for name in ("policy", "critics", "targets", "temperature")))
    sac.update(agent, batch, *first["optimizers"])
    learn = sac.learner(
        second["policy"], second["temperature"], *second["optimizers"], *second["critics"], *second["targets"]
    )
    learn(
        batch.observations,
        batch.actions,
        batch.rewards,
        batch.next_observations,
        batch.terminated,
        batch.discounts,
        config.tau,
    )
    same(values(second["policy"]), values(first["policy"]))
    assert (values(first["policy"]) != before).any()
