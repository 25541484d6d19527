"""`Logger`, `Run` and `cli`, for a training of one's own."""

import csv
import dataclasses
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import optional
import rltools_py as rlt
from helpers import offline_python
from rltools_py import envs, experiment


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_a_logger_takes_new_names_and_goes_on_from_a_step(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("of another run")
    with experiment.Logger(path) as log:
        log.write(1, loss=0.5)
        log.write(np.int64(2), **{"r\u00e9compense, mean": np.float32(2), "loss": np.nan})
        log.write(3, loss=np.array(1))
        for wrong in ({"loss": "text"}, {"loss": np.ones(2)}, {"steps": 1}):
            with pytest.raises((TypeError, ValueError), match=r"Logger\.write"):
                log.write(4, **wrong)
    expected = [["steps", "loss", "r\u00e9compense, mean"], ["1", "0.5", ""], ["2", "nan", "2.0"], ["3", "1.0", ""]]
    assert rows(path) == expected
    with experiment.Logger(path, start=2) as log:
        log.write(5, loss=7)
    assert rows(path) == [*expected[:3], ["5", "7.0", ""]]


def test_a_logger_writes_to_tensorboard_and_wandb(tmp_path, monkeypatch):
    optional.require("tensorboardX")
    calls = []
    run = SimpleNamespace(log=lambda row, step: calls.append((row, step)), finish=lambda: calls.append("finished"))
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=lambda project: calls.append(project) or run))
    for wandb in ("mine", run):
        with experiment.Logger(tensorboard=tmp_path, wandb=wandb) as log:
            log.write(3, entropy=0.25)
    assert calls == ["mine", ({"entropy": 0.25}, 3), "finished", ({"entropy": 0.25}, 3)]
    assert b"entropy" in next(tmp_path.iterdir()).read_bytes()


@pytest.mark.unsanitized
def test_wandb_stores_the_rows_in_its_offline_mode(tmp_path):
    code = """
        import os, sys
        folders = dict.fromkeys(["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"], sys.argv[1])
        os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **folders}
        import wandb
        from rltools_py import experiment
        with experiment.Logger(wandb="swing-up") as log:
            log.write(3, entropy=0.125)
            log.write(8, entropy=0.375)
            assert wandb.run.project == "swing-up" and wandb.run.step == 8
        assert wandb.run is None
    """
    offline_python(code, tmp_path)
    stored = next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert all(text in stored for text in (b"entropy", b"0.125", b"0.375"))


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "@A1", "-loss", "'+x", "'plain", 'a,"b"\nc']
    with experiment.Logger(csv=tmp_path / "log") as log:
        log.write(1, **dict.fromkeys(names, -1))
        log.write(2, **dict.fromkeys([*names, "later"], 2))
    header, first, second = rows(tmp_path / "log")
    assert header == ["steps", "'=1+1", "'@A1", "'-loss", "''+x", "'plain", 'a,"b"\nc', "later"]
    assert [float(cell) for cell in first[1:-1]] == [-1] * 6 and [float(cell) for cell in second] == [2] * 8


@dataclasses.dataclass
class Config:
    total_steps: int = 1000
    rates: tuple[float, ...] = (0.5,)
    progress: bool = False
    csv: str | None = None
    checkpoint: str | None = None
    resume: str | None = None


act = rlt.jit(lambda observations: np.zeros(len(observations), int))


def train(config):
    buffer = rlt.ReplayBuffer(4, 1, 2000, num_envs=2)
    fresh = {"buffer": buffer, "runner": rlt.OffPolicyRunner(envs.CartPole(2), act, buffer, seed=0)}
    parts = experiment.resume(config, act=act) or fresh

    def iteration(steps):
        parts["runner"].collect(1)
        return steps * config.rates[0]

    with experiment.Run(config, parts, "half") as run:
        run.repeat(iteration, 2)
    return parts


def test_a_run_records_each_episode_at_its_own_round(tmp_path):
    config = Config(csv=str(tmp_path / "log"), checkpoint=str(tmp_path / "saved"))
    train(dataclasses.replace(config, total_steps=333))
    parts = train(dataclasses.replace(config, resume=config.checkpoint))
    ends = 2 + 2 * np.flatnonzero(parts["buffer"].terminated.any(0))
    assert [steps for steps, _ in parts["curve"]] == ends.tolist() and parts["steps"] == len(parts["buffer"]) == 1000
    assert [(int(steps), float(half)) for steps, _, half in rows(tmp_path / "log")[1:]] == [
        (n, n / 2 - 1) for n in ends
    ]
    assert len(ends) > 50 and all(7 < score < 13 for _, score in parts["curve"])


def test_a_command_line_for_any_config():
    given = []
    experiment.cli(Config, given.append, arguments=["--total-steps", "7", "--rates", "0.1", "0.2", "--progress"])
    assert given == [Config(7, (0.1, 0.2), True)]
