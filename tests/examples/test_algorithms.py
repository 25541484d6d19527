"""What every example does alike, and that each one learns."""

import ast
import csv
import dataclasses
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import optional
import rltools_py as rlt
from helpers import close, gymnasium_score, same, values
from optional import h5py
from rltools_py.examples import dqn, iql, ppo, ppo_recurrent, sac, td3, tdmpc, tqc

OFF_POLICY = {"total_steps": 420, "warmup_steps": 380, "batch_size": 8, "capacity": 500}
SMALL = {
    ppo: {"total_steps": 1024, "steps": 64, "anneal_lr": False, "normalize_rewards": True, "value_clip": 0.2},
    ppo_recurrent: {"total_steps": 1024},
    sac: OFF_POLICY,
    td3: OFF_POLICY | {"dropout": 0.01, "update_ratio": 2},
    tqc: OFF_POLICY | {"dropout": 0.01, "update_ratio": 2},
    tdmpc: OFF_POLICY | {"samples": 12, "iterations": 2},
    dqn: {"total_steps": 1024, "warmup_steps": 0, "updates": 3, "n_step": 3, "prioritized": True},
    iql: {"total_steps": 20, "eval_every": 5},
}
every_example = pytest.mark.parametrize("example", SMALL, ids=lambda module: module.__name__.rpartition(".")[2])


def small(example, **changes):
    return example.Config(**{"hidden": (16,), "eval_episodes": 2, "progress": False} | SMALL[example] | changes)


@every_example
def test_it_logs_and_resumes_exactly(example, tmp_path):
    config = small(example, checkpoint=str(tmp_path / "saved"), csv=str(tmp_path / "log.csv"))
    whole = example.train(dataclasses.replace(config, checkpoint=None))
    log = (tmp_path / "log.csv").read_text()
    example.train(
        dataclasses.replace(config, total_steps=400 if config.total_steps == 420 else config.total_steps // 2)
    )
    resumed = example.train(dataclasses.replace(config, resume="", threads=1))
    same(values(resumed.policy), values(whole.policy)), same(resumed.evaluate(), whole.evaluate())
    assert resumed.curve == whole.curve and (tmp_path / "log.csv").read_text() == log
    assert [int(row["steps"]) for row in csv.DictReader(log.splitlines())] == [steps for steps, _ in whole.curve] != []
    with pytest.raises(ValueError, match="lr was"):
        example.train(dataclasses.replace(config, resume="", lr=0.5))


@every_example
def test_it_takes_an_environment_and_a_callback(example):
    config, seen = small(example, env="no such name"), []
    env = rlt.envs.make(example.Config().env, 2)

    def callback(agent, steps):
        seen.append((agent, steps))
        return len(seen) == 2

    agent = example.train(config, env=env, callback=callback)
    assert seen == [(agent, seen[0][1]), (agent, 2 * seen[0][1])] and len(agent.evaluate()) == 2
    watched = example.train(config, env=env, callback=lambda agent, steps: None)
    unwatched = example.train(config, env=env)
    same(values(watched.policy), values(unwatched.policy))
    assert watched.curve == unwatched.curve


@pytest.mark.parametrize("example", [ppo, ppo_recurrent, sac, td3, tdmpc, tqc, dqn], ids=lambda module: module.__name__)
def test_its_traced_iteration_gives_the_bits_of_the_plain_one(example, monkeypatch):
    traced = example.train(small(example))
    for kind in (rlt.OnPolicyRunner, rlt.OffPolicyRunner):
        monkeypatch.setattr(kind, "_parts_in_python", lambda self: ["env"])
    plain = example.train(small(example))
    same(values(traced.policy), values(plain.policy))
    assert traced.curve == plain.curve


EXAMPLES = sorted(Path(ppo.__file__).parent.glob("[a-z]*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_copy_outside_the_package_uses_public_names_and_runs(path, tmp_path):
    tree = ast.parse(path.read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = [f"{getattr(node, 'module', '')}.{alias.name}" for node in imports for alias in node.names]
    names += [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    assert not [name for name in names if re.search(r"(?<!^self)\._[a-z]", name)]
    if "torch" in path.read_text():
        optional.require("torch")
    if path.stem == "locomotion":
        optional.require("mujoco")
    flags = ["--total-steps", "4", "--no-progress", *(["--eval-every", "2"] if path.stem == "iql" else [])]
    flags = {"finetune": flags[:2], "tdmpc": [*flags, "--eval-episodes", "1"]}.get(path.stem, flags)
    flags = ["--help"] if path.stem in ("ppo_ray", "ppo_distributed") else flags  # test_workers.py gives them a network
    done = subprocess.run(
        [sys.executable, shutil.copy(path, tmp_path / "mine.py"), *flags], capture_output=True, text=True
    )
    assert done.returncode == 0 and re.search("Mean return|usage: mine|unfrozen", done.stdout), done.stderr


SHORT = {
    "finetune": ["--total-steps", "9"],
    "iql": ["--total-steps", "4", "--eval-every", "2", "--eval-episodes", "2"],
    "locomotion": ["--total-steps", "2000", "--num-envs", "4", "--steps", "64", "--batch-size", "64"],
    "pqn": ["--total-steps", "4096"],
    "dqn": ["--total-steps", "1000"],
    **{name: ["--total-steps", "400", "--warmup-steps", "396"] for name in ("sac", "td3", "tqc", "tdmpc")},
}
IN_ONE_PROCESS = [path.stem for path in EXAMPLES if path.stem not in ("ppo_ray", "ppo_distributed")]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", IN_ONE_PROCESS)
def test_it_draws_the_iqm_of_several_seeds(name, tmp_path, capsys):
    optional.require("joblib")
    flags = ["--seeds", "2", "--plot", str(tmp_path / "curves.svg"), *SHORT.get(name, ["--total-steps", "8192"])]
    importlib.import_module(f"rltools_py.examples.{name}").main(flags)
    iqm, low, high, runs = map(float, capsys.readouterr().out.split()[-4:])
    assert low <= iqm <= high and runs == 2 and "IQM" in (tmp_path / "curves.svg").read_text()


@pytest.mark.unsanitized
def test_each_seed_has_files_of_its_own(tmp_path):
    optional.require("joblib")
    flags = ["--seed", "4", "--seeds", "2", "--csv", str(tmp_path / "log.csv"), "--checkpoint", str(tmp_path / "saved")]
    ppo.main([*flags, "--total-steps", "4096"]), ppo.main([*flags, "--total-steps", "8192", "--resume"])
    ppo.train(ppo.Config(seed=5, total_steps=8192, csv=str(tmp_path / "alone"), progress=False))
    assert sorted(os.listdir(tmp_path)) == ["alone", "log-seed4.csv", "log-seed5.csv", "saved-seed4", "saved-seed5"]
    assert (tmp_path / "log-seed5.csv").read_text() == (tmp_path / "alone").read_text()


@every_example
def test_its_command_line(example, capsys):
    before, steps = rlt.get_num_threads(), ["--eval-every", "2"] if example is iql else []
    example.main(["--total-steps", "4", "--eval-episodes", "2", "--no-progress", "--threads", "3", *steps])
    assert "Mean return over 2 episodes" in capsys.readouterr().out and rlt.get_num_threads() == before
    with pytest.raises(SystemExit, match="2"):
        example.main(["--device", "tpu"])


@pytest.mark.unsanitized
@pytest.mark.parametrize(("example", "steps"), [(td3, 20_000), (tqc, 12_000), (iql, 16_000)])
def test_it_learns_gymnasiums_pendulum(example, steps):
    configs = (example.Config(total_steps=steps, seed=seed, progress=False) for seed in range(3))
    assert min(gymnasium_score(example.train(config)) for config in configs) > -300  # acting at random gives -1,200


@pytest.mark.unsanitized
@pytest.mark.parametrize("options", [{}, {"n_step": 3, "prioritized": True}])
def test_dqn_learns_cart_pole(options):
    curve = dqn.train(dqn.Config(total_steps=25_000, hidden=(64, 64), progress=False, **options)).curve
    assert max(score for _, score in curve) > 150 > 5 * curve[0][1]


@pytest.mark.unsanitized
def test_a_recurrent_agent_counts_and_a_plain_one_cannot():
    agent, env = ppo_recurrent.train(ppo_recurrent.Config(progress=False)), rlt.envs.Memory(50, seed=0)
    observations, total = env.reset()[0], 0
    for step in range(20):
        observations, rewards, *_ = env.step(agent.act(observations, reset=step == 0 or None))
        total += rewards.mean()
    assert total > -8 > -15 > ppo.train(ppo.Config(env="memory", total_steps=100_000, progress=False)).evaluate().mean()


class Lamp(gymnasium.Env):
    """The lit channel says which action is rewarded."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, size, dtype):
        self.observation_space = gymnasium.spaces.Box(0, 1 if dtype is bool else 255, (size, size, 3), dtype)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lit, space = self.np_random.integers(3), self.observation_space
        return (space.high * (np.arange(3) == self.lit)).astype(space.dtype), {}

    def step(self, action):
        return self.observation_space.low, float(action == self.lit), True, False, {}


@pytest.mark.parametrize(("size", "dtype"), [(6, bool), (36, np.uint8)])
def test_dqn_learns_from_pixels_with_their_channels_last(size, dtype):
    gymnasium.register(name := f"Lamp{size}-v0", lambda: Lamp(size, dtype))
    agent = dqn.train(small(dqn, env=name, total_steps=512, updates=30, batch_size=16, capacity=512, eval_episodes=9))
    env = Lamp(size, dtype)
    assert "conv2d" in repr(agent.policy).lower() and agent.evaluate().mean() == 1
    assert all(agent.act(env.reset(seed=seed)[0]) == env.lit for seed in range(6))


def test_ppos_flags_each_do_their_part():
    def trained(**changes):
        return values(ppo.train(ppo.Config(total_steps=512, steps=64, progress=False, **changes)).policy)

    plain = trained()
    same(trained(target_kl=1e9, value_clip=1e9), plain), same(trained(target_kl=1e-12, epochs=9), trained(epochs=2))
    assert all(
        (trained(**{name: x}) != plain).any()
        for name, x in {"anneal_lr": True, "normalize_rewards": True, "value_clip": 1e-4}.items()
    )


def test_ppo_takes_only_legal_actions():
    agent = ppo.train(
        ppo.Config(env="Taxi-v4", mask_key="action_mask", total_steps=256, steps=64, eval_episodes=2, progress=False)
    )
    assert agent.evaluate().min() >= -200  # an illegal pick-up or drop costs 10
    assert agent.act(0, mask=np.arange(6) == 4) == 4


def transitions(random, count=50):
    arrays = {name: random.normal(size=(count, 3)) for name in ("observations", "next_observations")}
    return arrays | {
        "actions": random.uniform(-1, 1, (count, 1)),
        "rewards": random.normal(size=count),
        "terminated": np.arange(count) % 9 == 8,
    }


def test_iql_reads_files_as_they_come(tmp_path, random):
    clean = transitions(random)
    np.savez(tmp_path / "clean.npz", **clean)
    theirs = {name: x for name, x in clean.items() if name != "terminated"} | {"terminals": clean["terminated"] * 1.0}
    np.savez_compressed(tmp_path / "columns.npz", **theirs | {"rewards": clean["rewards"][:, None]})
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update(theirs | {"timeouts": np.zeros(50, bool), "infos/qpos": np.zeros((50, 2))})
    found = [values(iql.train(small(iql, data=str(path))).policy) for path in tmp_path.iterdir()]
    close(found[1], found[0], 0), close(found[2], found[0], 0)
    assert (found[0] != values(iql.train(small(iql)).policy)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"next_observations": None}, "lacks next_observations"),
        ({"goals": np.zeros(50)}, "also has goals"),
        ({"terminals": np.zeros(50)}, "also has terminals"),
        ({"rewards": np.full(50, np.nan)}, "NaN"),
        ({"actions": np.zeros((49, 1))}, r"action has shape \(49, 1\)"),
        ({"rewards": np.array(["a"] * 50)}, "real numbers"),
        (None, "no archive"),
    ],
)
def test_iql_refuses_a_file_that_it_cannot_use_whole(change, message, tmp_path, random):
    path = tmp_path / "data.npz"
    path.write_text("observations,actions")
    if change:
        np.savez(path, **{name: x for name, x in (transitions(random) | change).items() if x is not None})
    with pytest.raises(ValueError, match=message):
        iql.train(small(iql, data=str(path)))


@pytest.mark.unsanitized
def test_tdmpc_plans_on_gymnasiums_pendulum():
    agent = tdmpc.train(tdmpc.Config(total_steps=5000, progress=False))
    assert gymnasium_score(agent, 20) > -250  # acting at random gives -1,200
