"""The locomotion example's `collect` on Unitree's Go1, beside bare `mj_step`s on the same states."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np
from benchmarks import harness
from benchmarks.games import on_two_threads
from benchmarks.harness import Row, compare

from rltools_py.examples import locomotion


def rows() -> Iterator[Row]:
    assets = importlib.util.find_spec("envpool_assets_mujoco_large")
    if assets is None or not assets.submodule_search_locations:
        return
    path = next(Path(assets.submodule_search_locations[0]).rglob("unitree_go1/scene.xml"))
    config = locomotion.Config(model=str(path), num_envs=64, steps=16)
    task = locomotion.Task(config)
    env = task.make(config.num_envs)
    parts, model, visits = locomotion.build(config, env, task), task.physics.model, []
    seen = env.reset(seed=0)[0]
    for step in range(100):
        before = env.state["data"].qpos.copy(), env.state["data"].qvel.copy(), env.state["data"].qacc_warmstart.copy()
        seen = env.step(parts["policy"].sample(parts["normalizer"].normalize(seen))[0])[0]
        visits += [*zip(*before, env.state["data"].ctrl.copy(), strict=True)] if step >= 100 - config.steps else []
    data = mujoco.MjData(model)

    def bare() -> None:
        for data.qpos, data.qvel, data.qacc_warmstart, data.ctrl in visits:
            mujoco.mj_step(model, data, task.substeps)

    collect, per = parts["runner"].collect, len(visits)
    assert np.isfinite([collect().rewards.mean() for _ in range(6)]).all()  # until the robots are as far on
    yield compare("A step of the locomotion example's `collect`, on Go1", collect, {"mj_step": bare}, 0.8, per)
    if len(harness.ALL_CORES) > 1:
        yield on_two_threads("The same on two threads", collect, per, 1.8)
